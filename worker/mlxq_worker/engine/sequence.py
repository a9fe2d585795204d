"""A job's whole state in the engine. Nothing about a job is kept in a list beside the batch."""

import secrets
import time
from concurrent.futures import Future
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, NamedTuple

from mlxq.errors import JobError
from mlxq.job import Job
from mlxq.result import Error, FinishReason, Result, Timing, Usage
from mlxq_worker.engine.adapters.weights import AdapterSource, Weights
from mlxq_worker.engine.cache.prefixes import NO_PROMPT, PromptKey
from mlxq_worker.engine.prompt.images import ChunkImages
from mlxq_worker.engine.prompt.parts import TooLong
from mlxq_worker.engine.turns import Caller

if TYPE_CHECKING:
    from mlxq_worker.engine.output.converter import Converter
    from mlxq_worker.engine.output.feed import Feed
    from mlxq_worker.engine.output.generation import Generation


class Status(Enum):
    """Where a sequence is in its life. Only the scheduler changes it, on the engine's thread."""

    PREPARING = auto()  # Helper threads are tokenizing its prompt and compiling its grammar.
    WAITING = auto()  # It waits for a slot, for memory or for a shared prefix.
    RUNNING = auto()  # It has a cache, and takes part in steps.
    PREEMPTED = auto()  # It has lost its cache, and computes its tokens again once it is admitted.
    FINISHED = auto()  # It generates nothing more. A stop can still revoke it until it is retired.


_NEXT = {
    Status.PREPARING: {Status.WAITING, Status.FINISHED},
    Status.WAITING: {Status.RUNNING, Status.FINISHED},
    Status.RUNNING: {Status.PREEMPTED, Status.FINISHED},
    Status.PREEMPTED: {Status.RUNNING, Status.FINISHED},
    Status.FINISHED: {Status.PREPARING},  # Its answer failed the final check, so it tries again.
}


class Kind(NamedTuple):
    """One tenant's jobs under one grammar and one adapter, whose answers are likely to be alike."""

    tenant: str | None
    grammar: int
    adapter: str = ""


@dataclass(frozen=True)
class Copied:
    """What is kept of an answer as printed, while the model works out the values that are left."""

    first: Result
    """The result so far. Its text is the model's own, and its confidence lacks the open values."""
    ask: dict[str, Any] | None
    """A schema that dictates the rest of the answer. With None, the model starts afresh."""


@dataclass(eq=False)
class Sequence:
    """One job, from its submission to its result. Only the engine's thread writes to it."""

    id: str
    job: Job
    rank: tuple[int, int]
    """The job's priority, and then its order of arrival. The lowest rank goes first."""
    time_limit: float | None = None
    """Seconds from the first admission. As in Celery, waiting for a slot does not count."""
    expires: float | None = None
    """The Unix time by which the sequence must have been admitted."""
    feed: "Feed | None" = None
    adapter_source: AdapterSource | None = None
    adapter: Weights | None = None
    """It is set before the first try, and goes with each of the sequence's chunks."""

    future: Future[Result] = field(default_factory=Future)
    random_seed: int = field(default_factory=lambda: secrets.randbits(64))
    submitted_at: float = field(default_factory=time.monotonic)
    admitted_at: float | None = None
    first_token_at: float | None = None

    status: Status = Status.PREPARING
    prepared: "Generation | None" = None
    """This try's generation, once the helper threads have built it."""
    error: JobError | None = None
    tries: int = 1
    converter: "Converter | None" = None
    """It has one if its answer has dates or amounts to read as printed."""
    copied: Copied | None = None
    prompt_key: PromptKey = NO_PROMPT
    computed: int = 0
    """How many of its tokens are in its cache."""
    cached: int = 0
    """How many of its prompt's tokens came from a shared prefix."""
    checkpoints: dict[int, bool] = field(default_factory=dict)
    """Lengths at which its cache is copied as a prefix, and whether another job wants each copy."""
    is_isolated: bool = False
    """It was in a step that raised, and runs by itself to show whether it was the cause."""
    failed_steps: int = 0
    sat_out: int = 0
    """The number of the last step that it sat out, so that the others' rows made whole tiles."""
    gives_way: bool = False
    """It keeps its cache, but better priorities have all the slots in this step."""
    last_step: int = 0
    """The last step in which it had a slot."""
    seconds_aside: float = 0
    """How long it has waited for better priorities since admission. Its time limit omits that."""
    seconds_without_cache: float = 0

    def move_to(self, status: Status) -> None:
        assert status in _NEXT[self.status], f"job {self.id} went from {self.status} to {status}"
        self.status = status

    @property
    def generation(self) -> "Generation":
        assert self.prepared, f"job {self.id} has not been prepared"
        return self.prepared

    @property
    def priority(self) -> int:
        return self.rank[0]

    @property
    def caller(self) -> Caller:
        return Caller(self.priority, self.job.tenant, self.job.user)

    @property
    def kind(self) -> Kind:
        constraint = self.generation.constraint
        return Kind(
            self.job.tenant, hash(constraint and constraint.grammar.source), self.adapter_digest
        )

    @property
    def adapter_digest(self) -> str:
        return self.adapter.digest if self.adapter else ""

    @property
    def seed(self) -> int:
        return self.random_seed if self.job.seed is None else self.job.seed % 2**64

    @property
    def length(self) -> int:
        """How many tokens are known: the prompt, and all that has been generated."""
        return len(self.generation.tokens)

    @property
    def pending(self) -> int:
        """How many tokens the next step may compute. A step stops at a checkpoint."""
        return min(self.checkpoints, default=self.length) - self.computed

    def images_in(self, start: int, count: int) -> ChunkImages | None:
        images = self.generation.prompt.images
        return images.of_chunk(start, count) if images else None

    def block_around(self, position: int) -> tuple[int, int] | None:
        """Return the start and the stop of an image within which no chunk may stop, if any."""
        images = self.generation.prompt.images
        return images.block_around(position) if images else None

    def is_expired(self) -> bool:
        return self.admitted_at is None and self.expires is not None and time.time() > self.expires

    def is_overdue(self) -> bool:
        if self.admitted_at is None or self.time_limit is None:
            return False
        return time.monotonic() - self.admitted_at - self.seconds_aside > self.time_limit

    def result(self, model: str, reason: FinishReason, error: JobError | None = None) -> Result:
        """Return a result with this ending, and with whatever has been generated so far."""
        now, start = time.monotonic(), self.submitted_at
        first_token = self.first_token_at and self.first_token_at - start
        queued = (self.admitted_at or now) - start
        result = Result(
            id=self.id,
            model=model,
            tenant=self.job.tenant,
            finish_reason=reason,
            error=Error(code=error.code, message=error.message) if error else None,
            timing=Timing(first_token=first_token, total=now - start, queued=queued),
            parts=error.parts if isinstance(error, TooLong) else None,
            metadata=self.job.metadata,
        )
        if (generation := self.prepared) and (self.admitted_at is not None or reason != "revoked"):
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
