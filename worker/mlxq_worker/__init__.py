"""The worker: a Celery consumer in front of an MLX engine."""
