"""A Django project that keeps its Celery results in its database. docs/celery.md runs it."""
