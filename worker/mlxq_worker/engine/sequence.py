"""A job's whole state in the engine. Nothing about a job is kept in a list beside the batch."""

import secrets
import time
from concurrent.futures import Future
from dataclasses import dataclass, field

from mlxq.errors import JobError
from mlxq.job import Job
from mlxq.result import Error, FinishReason, Result, Timing, Usage
from mlxq_worker.engine.output.feed import Feed
from mlxq_worker.engine.output.generation import Generation


@dataclass(eq=False)
class Sequence:
    id: str
    job: Job
    rank: tuple[int, int]
    time_limit: float | None = None
    """Seconds from joining the batch. As in Celery, waiting for a slot does not count."""
    expires: float | None = None
    """The Unix time by which it must have joined the batch."""
    feed: Feed | None = None

    future: Future[Result] = field(default_factory=Future)
    random_seed: int = field(default_factory=lambda: secrets.randbits(64))
    taken_at: float = field(default_factory=time.monotonic)
    joined_at: float | None = None
    first_token_at: float | None = None

    # A helper thread sets these while the sequence waits, and `is_ready` last.
    generation: Generation = field(init=False)
    prompt_key: bytes = b""
    opening: int = 0
    is_ready: bool = False
    error: JobError | None = None

    is_new: bool = True
    computed: int = 0
    cached: int = 0
    marks: dict[int, bool] = field(default_factory=dict)
    """Lengths at which a step stops, to copy its cache; and whether another job wants the copy."""
    alone: bool = False
    failed_steps: int = 0
    tries: int = 1

    @property
    def priority(self) -> int:
        return self.rank[0]

    @property
    def seed(self) -> int:
        return self.random_seed if self.job.seed is None else self.job.seed % 2**64

    @property
    def pending(self) -> int:
        return min(self.marks, default=len(self.generation.tokens)) - self.computed

    @property
    def is_finished(self) -> bool:
        return self.is_ready and self.generation.finish is not None

    def is_expired(self) -> bool:
        return self.joined_at is None and self.expires is not None and time.time() > self.expires

    def is_overdue(self) -> bool:
        if self.joined_at is None or self.time_limit is None:
            return False
        return time.monotonic() - self.joined_at > self.time_limit

    @property
    def can_differ(self) -> bool:
        """Whether another try could give another answer."""
        return not self.job.is_greedy and self.first_token_at is not None

    def start_over(self) -> None:
        self.tries += 1
        self.generation = self.generation.afresh()

    def result(self, model: str, reason: FinishReason, error: JobError | None = None) -> Result:
        """Whatever has been written so far, under this ending."""
        first_token = self.first_token_at and self.first_token_at - self.taken_at
        result = Result(
            id=self.id,
            model=model,
            finish_reason=reason,
            error=Error(code=error.code, message=error.message) if error else None,
            timing=Timing(first_token=first_token, total=time.monotonic() - self.taken_at),
            metadata=self.job.metadata,
        )
        if self.is_ready and (self.joined_at is not None or reason != "revoked"):
            generation = self.generation
            generation.flush()
            result.text = generation.answer()
            result.reasoning = generation.reasoning()
            result.logprobs = None if self.job.logprobs is None else generation.logprobs
            result.usage = Usage(
                prompt_tokens=generation.prompt_length,
                completion_tokens=generation.generated,
                reasoning_tokens=len(generation.thinking.tokens),
                cached_tokens=self.cached,
            )
            if generation.generated and first_token is None:  # Every token was forced.
                result.timing.first_token = result.timing.total
        return result
