"""The ways in for those who do not speak Celery."""
