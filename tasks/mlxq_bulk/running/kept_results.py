"""Keeps results in a folder until a row has used them: a long text's parts, or a sample's rows."""

import contextlib
import functools
import hashlib
import json
import shutil
from collections.abc import Callable
from pathlib import Path

from mlxq.job import AnyJob
from mlxq.result import Result
from mlxq_bulk.running.runner import JobRunner


class KeptResults:
    """A runner that does not run a job again if an earlier run has left its result.

    A result is found by its job's fields and not by its id, which an interruption renews.
    """

    def __init__(
        self,
        runner: JobRunner,
        folder: Path,
        model: dict[str, str],
        keeps: Callable[[AnyJob, Result], bool] = lambda job, result: False,
        is_for_later: bool = False,
    ) -> None:
        """If the results are for a later run, this one neither reads nor frees them."""
        self._runner, self._folder, self._model = runner, folder, json.dumps(model)
        self._keeps, self._is_for_later = keeps, is_for_later
        self._files: dict[str, Path] = {}
        self.identify, self.start = runner.identify, runner.start
        self.revoke, self.close = runner.revoke, runner.close
        self.found = 0

    def submit(self, job_id: str, job: AnyJob) -> Callable[[], Result]:
        key = hashlib.sha256(f"{self._model} {job.model_dump_json()}".encode()).hexdigest()
        path = self._folder / f"{key}.json"
        if not self._is_for_later:
            self._files[job_id] = path
            with contextlib.suppress(FileNotFoundError, ValueError):  # A power cut may tear it.
                kept = Result.model_validate_json(path.read_bytes())
                self.found += 1
                return lambda: kept
        wait = self._runner.submit(job_id, job)

        @functools.cache
        def wait_and_keep() -> Result:
            if self._keeps(job, result := wait()):
                self._folder.mkdir(exist_ok=True)
                path.write_text(result.model_dump_json(), encoding="utf-8")
            return result

        return wait_and_keep

    def release(self, job_id: str) -> None:
        self._runner.release(job_id)
        if path := self._files.pop(job_id, None):
            path.unlink(missing_ok=True)

    def clear(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)


def is_lasting(job: AnyJob, result: Result) -> bool:
    """Return whether a result is worth keeping. A failure may not happen again."""
    return bool(result.parts) or (result.ran_to_its_end and not result.error)


def is_of_a_part(job: AnyJob, result: Result) -> bool:
    """A text that fits in one job has nothing to resume."""
    return is_lasting(job, result) and bool(result.parts or not getattr(job, "split", None))
