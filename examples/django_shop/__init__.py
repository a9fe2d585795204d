"""A Django project with its Celery results in its database. See docs/reference/celery.md."""
