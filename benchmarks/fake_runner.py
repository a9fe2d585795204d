"""A runner with no model, to measure and test what is around the engine."""

import contextlib
import json
from collections.abc import Callable
from typing import Any

from mlxq.errors import JobError
from mlxq.job import Job
from mlxq.progress import RunProgress
from mlxq.result import Printed, Result, Usage
from mlxq_bulk.runner import Model


class FakeRunner:
    def __init__(self) -> None:
        self.name = "fake"
        self.fingerprint: str | None = None
        self.answer: Callable[[Job], Any] = lambda job: job.prompt
        """It gives a text, a parsed value or a `JobError`."""
        self.finish_reason = "stop"
        self.confidence: dict[str, float] | None = None
        self.printed: dict[str, Printed] | None = None
        self.submitted = self.most_out = 0
        self.out: set[str] = set()
        self.revoked: list[str] = []

    def identify(self, earlier_name: str | None) -> Model:
        return Model(self.name, fingerprint=self.fingerprint)

    def start(self) -> None:
        """There is nothing to load."""

    def showing(self, progress: RunProgress) -> contextlib.nullcontext[None]:
        return contextlib.nullcontext()

    def submit(self, job_id: str, job: Job) -> Callable[[], Result]:
        self.out.add(job_id)
        self.submitted, self.most_out = self.submitted + 1, max(self.most_out, len(self.out))

        def wait() -> Result:
            if isinstance(answer := self.answer(job), JobError):
                return Result.refusal(job_id, self.name, answer)
            return Result(
                id=job_id,
                model=self.name,
                fingerprint=self.fingerprint,
                text=answer if isinstance(answer, str) else json.dumps(answer),
                parsed=answer,
                finish_reason=self.finish_reason,
                usage=Usage(prompt_tokens=10, completion_tokens=5),
                confidence=self.confidence,
                printed=self.printed,
            )

        return wait

    def is_done(self, job_id: str) -> bool:
        return True

    def release(self, job_id: str) -> None:
        self.out.discard(job_id)

    def revoke(self, job_ids: list[str]) -> None:
        self.revoked += job_ids

    def close(self) -> None:
        """There is nothing to free."""
