"""Keeps results until a row has used them: a long text's parts, or a sample's rows."""

import contextlib
import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from mlxq.job import AnyJob, Job
from mlxq.result import Result
from mlxq_bulk.runner import JobRunner, Model


class Shelf(Protocol):
    def read(self, key: str) -> str | None: ...

    def write(self, key: str, result: str) -> None: ...

    def remove(self, key: str) -> None: ...


class ResultFiles:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def read(self, key: str) -> str | None:
        with contextlib.suppress(FileNotFoundError):
            return (self._folder / f"{key}.json").read_text("utf-8")
        return None

    def write(self, key: str, result: str) -> None:
        (self._folder / f"{key}.json").write_text(result, "utf-8")

    def remove(self, key: str) -> None:
        (self._folder / f"{key}.json").unlink(missing_ok=True)


class KeptResults:
    """A runner that does not run a job again if an earlier run has left its result.

    A result is found by its job's fields and not by its id, which an interruption renews.
    """

    def __init__(
        self,
        runner: JobRunner,
        shelf: Shelf,
        model: Model,
        keeps: Callable[[AnyJob, Result], bool] = lambda job, result: False,
        is_for_later: bool = False,
    ) -> None:
        """If the results are for a later run, this one neither reads nor frees them."""
        self._runner, self._shelf, self._model = runner, shelf, model
        self._keeps, self._is_for_later = keeps, is_for_later
        self._keys: dict[str, str] = {}
        self._found: dict[str, str] = {}
        """The id of the job that has taken each result."""
        self.identify, self.start, self.showing = runner.identify, runner.start, runner.showing
        self.revoke, self.close = runner.revoke, runner.close
        self.found = 0

    def submit(self, job_id: str, job: AnyJob) -> Callable[[], Result]:
        key = self._key_of(job)
        if isinstance(job, Job) and job.thinking_budget == 0 and not self._shelf.read(key):
            # An earlier release's sample had no budget. It serves if its model did not think.
            earlier = self._key_of(job.model_copy(update={"thinking_budget": None}))
            kept = None if self._is_for_later else self._read(earlier)
            key = earlier if kept and not kept.usage.reasoning_tokens else key
        # Two sampled jobs may be equal, and must not share a result.
        if not self._is_for_later and key not in self._found:
            self._keys[job_id] = key
            if kept := self._read(key):
                self._found[key], self.found = job_id, self.found + 1
                return lambda: kept
        wait = self._runner.submit(job_id, job)

        def wait_and_keep() -> Result:
            if self._keeps(job, result := wait()):
                self._shelf.write(key, result.model_dump_json())
            return result

        return wait_and_keep

    def is_done(self, job_id: str) -> bool:
        is_found = self._found.get(self._keys.get(job_id, "")) == job_id
        return is_found or self._runner.is_done(job_id)

    def release(self, job_id: str) -> None:
        self._runner.release(job_id)
        if key := self._keys.pop(job_id, None):
            self._found.pop(key, None)
            self._shelf.remove(key)

    def _key_of(self, job: AnyJob) -> str:
        name = f"{json.dumps(self._model.place)} {_spelled(job)}"
        return hashlib.sha256(name.encode()).hexdigest()

    def _read(self, key: str) -> Result | None:
        with contextlib.suppress(ValueError):  # A power cut may have torn it.
            kept = Result.model_validate_json(self._shelf.read(key) or "")
            if len({kept.fingerprint, self._model.fingerprint} - {None}) < 2:
                return kept
        return None


def _spelled(job: AnyJob) -> str:
    """Stored keys are made of this, so it leaves out each field that was added after they were."""
    if isinstance(job, Job):
        job = job.model_copy(update={"as_printed": bool(job.as_printed)})
    unused = () if getattr(job, "adapter", None) else ("adapter",)
    return job.model_dump_json(exclude={"refused", "user", "shared_system", *unused})


def is_lasting(job: AnyJob, result: Result) -> bool:
    """Return whether a result is worth keeping. A failure may not happen again."""
    return bool(result.parts) or (result.ran_to_its_end and not result.error)


def is_of_a_part(job: AnyJob, result: Result) -> bool:
    """A text that fits in one job has nothing to resume."""
    return is_lasting(job, result) and bool(result.parts or not getattr(job, "split", None))
