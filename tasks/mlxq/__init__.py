"""What a producer may import. It needs none of it: plain Celery can send a job."""

from mlxq.job import Job
from mlxq.result import Result

__all__ = ["Job", "Result"]
