"""The command line and the HTTP API, for users who do not call Celery themselves."""
