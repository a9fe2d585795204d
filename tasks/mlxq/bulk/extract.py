"""One job for each row of a file, and one line of output for each row, in order."""

import json
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlxq.bulk.rows import TABLE_SUFFIXES, Row, read_rows
from mlxq.bulk.template import ColumnError, fill
from mlxq.errors import GaveUp, JobError, SetupError
from mlxq.job import Job
from mlxq.result import Error, Result, Usage
from mlxq.runner import JobRunner

WINDOW = 512
"""Most rows that are out at once: several batches' worth, yet little memory here or in Redis."""


@dataclass(frozen=True)
class Outcome:
    error: Error | None
    is_cut_off: bool


@dataclass(frozen=True)
class Extraction:
    source: Path
    target: Path
    template: str
    fields: dict[str, Any]
    """The job's fields, less its prompt."""

    def check(self) -> int:
        """Find what is wrong with the call before any model loads. Return the number of rows."""
        try:
            Job.parse({**self.fields, "prompt": "a row"})
        except JobError as error:
            raise SetupError(error.message) from None
        if self.source.exists() and not self.source.is_file():
            raise SetupError(f"{self.source} is not a file")
        self._check_target()

        count, is_usable, first_problem = 0, False, None
        for row in read_rows(self.source):
            count += 1
            if not is_usable:
                try:
                    self._job(row)
                    is_usable = True
                except JobError as error:
                    first_problem = first_problem or error.message
        if not is_usable:
            raise SetupError(f"{self.source} has no row to run: {first_problem or 'it is empty'}")
        return count

    def run(self, runner: JobRunner) -> Iterator[Outcome]:
        """Append a line to the target for each row, and yield its outcome as it is written."""
        try:
            with self.target.open("a", encoding="utf-8", errors="backslashreplace") as target:
                for index, (row, result) in enumerate(self._results(runner)):
                    error = _error_of(result)
                    if error and error.code == "schema_refused":  # Every row would say the same.
                        raise GaveUp(error.message)
                    target.write(self._line(index, row, result, error))
                    target.flush()
                    yield Outcome(
                        error, isinstance(result, Result) and result.finish_reason == "length"
                    )
        except OSError as failure:
            raise GaveUp(f"cannot write {self.target}: {failure.strerror}") from None

    def _check_target(self) -> None:
        target = self.target
        if target.suffix.lower() in TABLE_SUFFIXES:
            raise SetupError(f"the output is JSONL: name it {target.with_suffix('.jsonl')}")
        if target.is_dir() or not target.parent.is_dir():
            raise SetupError(f"cannot write {target}: it must be a file in a folder that exists")
        if target.is_file() and target.stat().st_size:
            raise SetupError(f"{target} exists already; remove it, or choose another with -o")

    def _results(self, runner: JobRunner) -> Iterator[tuple[Row, Result | JobError]]:
        window: deque[tuple[Row, Callable[[], Result] | JobError]] = deque()
        rows = read_rows(self.source)
        while True:
            for row in rows:
                try:
                    window.append((row, runner.submit(self._job(row))))
                except JobError as error:
                    window.append((row, error))
                if len(window) >= WINDOW:
                    break
            if not window:
                return
            row, outcome = window.popleft()
            yield row, outcome if isinstance(outcome, JobError) else outcome()

    def _job(self, row: Row) -> Job:
        problem = row.problem
        if problem is None:
            try:
                return Job.parse({**self.fields, "prompt": fill(self.template, row.value)})
            except (ColumnError, JobError) as error:
                problem = str(error)
        raise JobError("invalid_job", f"line {row.line}: {problem}")

    def _line(self, index: int, row: Row, result: Result | JobError, error: Error | None) -> str:
        output, model, usage = None, None, Usage()
        if isinstance(result, Result):
            model, usage = result.model, result.usage
            if error is None:
                output = result.text if self.fields.get("json_schema") is None else result.parsed
        rest = {
            "output": output,
            "error": error and error.model_dump(),
            "model": model,
            "usage": usage.model_dump(),
        }
        # The input goes back as it was written: a number read and written again may change.
        return (
            f'{{"row": {index}, "input": {row.json}, {json.dumps(rest, ensure_ascii=False)[1:]}\n'
        )


def _error_of(result: Result | JobError) -> Error | None:
    if isinstance(result, JobError):
        return Error(code=result.code, message=result.message)
    if result.finish_reason == "revoked":
        return Error(code="revoked", message="the job was revoked")
    return result.error
