"""Sends the texts of many rows in one job, since a job costs more than a short text's vector."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field

from mlxq.job import AnyJob, EmbedJob
from mlxq.result import Result, Usage
from mlxq_bulk.runner import JobRunner, job_id_of

USUAL_ROWS, MOST_ROWS = 48, 128
MOST_CHARACTERS = 1 << 18


@dataclass
class _Merged:
    jobs: dict[str, EmbedJob] = field(default_factory=dict)
    characters: int = 0
    id: str | None = None
    """It has an id once it is sent."""
    wait: Callable[[], Result] | None = None
    rows: dict[str, Callable[[], Result]] | None = None
    """Once it has ended, this gives each row's result."""
    is_split: bool = False
    released: int = 0


class MergedEmbeddings:
    """Wraps a runner. The jobs that it is given have one text each, and differ in nothing else."""

    def __init__(self, runner: JobRunner) -> None:
        self._runner = runner
        self.identify, self.start, self.close = runner.identify, runner.start, runner.close
        self.showing = runner.showing
        self._open = _Merged()
        self._merged: dict[str, _Merged] = {}

    def submit(self, job_id: str, job: AnyJob) -> Callable[[], Result]:
        assert isinstance(job, EmbedJob)
        if self._open.jobs and self._open.characters + len(job.input[0]) > MOST_CHARACTERS:
            self._send()
        self._merged[job_id] = merged = self._open
        merged.jobs[job_id] = job
        merged.characters += len(job.input[0])
        # The ids decide where a job ends, so a run that resumes asks for the jobs that were sent.
        if len(merged.jobs) == MOST_ROWS or not zlib.crc32(job_id.encode()) % USUAL_ROWS:
            self._send()
        return lambda: self._rows_of(merged)[job_id]()

    def is_done(self, job_id: str) -> bool:
        merged = self._merged[job_id]
        return self._runner.is_done(job_id) if merged.is_split else merged.rows is not None

    def release(self, job_id: str) -> None:
        merged = self._merged.pop(job_id)
        merged.released += 1
        if merged.is_split:
            self._runner.release(job_id)
        if merged.id and merged.released == len(merged.jobs):
            self._runner.release(merged.id)

    def revoke(self, job_ids: list[str]) -> None:
        found = {job_id: self._merged.get(job_id, self._open) for job_id in job_ids}
        sent = {job_id if merged.is_split else merged.id for job_id, merged in found.items()}
        self._runner.revoke([job_id for job_id in sent if job_id])

    def _send(self) -> None:
        merged, self._open = self._open, _Merged()
        jobs = list(merged.jobs.values())
        merged.id = job_id_of(" ".join(merged.jobs))
        whole = jobs[0].model_copy(update={"input": [job.input[0] for job in jobs]})
        merged.wait = self._runner.submit(merged.id, whole)

    def _rows_of(self, merged: _Merged) -> dict[str, Callable[[], Result]]:
        if merged.rows is None:
            if merged is self._open:
                self._send()
            assert merged.wait
            whole = merged.wait()
            is_over = whole.token_counts or whole.finish_reason == "revoked"
            # One text can fail the whole job. Each then runs alone, and gets its own ending.
            merged.is_split = not is_over and len(merged.jobs) > 1
            merged.rows = {
                job_id: self._runner.submit(job_id, job) if merged.is_split else _part(whole, place)
                for place, (job_id, job) in enumerate(merged.jobs.items())
            }
        return merged.rows


def _part(whole: Result, place: int) -> Callable[[], Result]:
    if not (whole.embeddings and whole.token_counts):
        return lambda: whole
    own = {
        "embeddings": [whole.embeddings[place]],
        "truncated": [0] * (place in (whole.truncated or ())),
        "usage": Usage(prompt_tokens=whole.token_counts[place]),
    }
    return lambda: whole.model_copy(update=own)
