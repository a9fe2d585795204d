"""Keeps the results of a long text's parts in the run's folder, until its row has been written."""

import contextlib
import functools
import hashlib
import shutil
from collections.abc import Callable
from pathlib import Path

from mlxq.bulk.runner import JobRunner
from mlxq.job import Job
from mlxq.result import Result


class KeptParts:
    """A runner that does not run a job again if an interrupted run has left its result.

    A result is found by its job's fields and not by its id, which an interruption renews.
    """

    def __init__(self, runner: JobRunner, folder: Path, model: str) -> None:
        self._runner, self._folder, self._model = runner, folder, model
        self._files: dict[str, Path] = {}
        self.identify, self.start = runner.identify, runner.start
        self.revoke, self.close = runner.revoke, runner.close

    def submit(self, job_id: str, job: Job) -> Callable[[], Result]:
        key = hashlib.sha256(f"{self._model} {job.model_dump_json()}".encode()).hexdigest()
        path = self._files[job_id] = self._folder / f"{key}.json"
        with contextlib.suppress(FileNotFoundError, ValueError):  # A power cut may have torn it.
            kept = Result.model_validate_json(path.read_bytes())
            return lambda: kept
        wait = self._runner.submit(job_id, job)

        @functools.cache
        def wait_and_keep() -> Result:
            result = wait()
            # A text that fits in one job has nothing to resume. A failure may not happen again.
            if result.parts or (result.ran_to_its_end and not (result.error or job.split)):
                self._folder.mkdir(exist_ok=True)
                path.write_text(result.model_dump_json(), encoding="utf-8")
            return result

        return wait_and_keep

    def release(self, job_id: str) -> None:
        self._runner.release(job_id)
        self._files.pop(job_id).unlink(missing_ok=True)

    def clear(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
