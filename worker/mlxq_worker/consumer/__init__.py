"""The Celery side: it turns messages into jobs for the engine, and results into endings."""
