"""Runs a trial on the first rows, and projects the duration of the whole run."""

import itertools
import statistics
import time
import uuid
from dataclasses import dataclass
from typing import Any

from mlxq.bulk.plan import Plan
from mlxq.bulk.rows import Row
from mlxq.bulk.runner import JobRunner
from mlxq.bulk.source import Source
from mlxq.bulk.window import Window


@dataclass(frozen=True)
class Sample:
    lines: list[tuple[Row, dict[str, Any]]]
    seconds: float

    def projected_seconds(self, rows: int) -> float:
        """Project by tokens, since one row has paid for the instruction that the others share."""
        usages = (rest["usage"] for _, rest in self.lines)
        work: list[int] = sorted(
            u["prompt_tokens"] - u["cached_tokens"] + u["completion_tokens"] for u in usages
        )
        if not sum(work) or rows <= len(work):
            return self.seconds * rows / len(work)
        return self.seconds * (
            1 + statistics.mean(work[:-1] or work) * (rows - len(work)) / sum(work)
        )


def take_sample(source: Source, plan: Plan, runner: JobRunner, count: int) -> Sample:
    rows = list(itertools.islice(enumerate(source.rows()), count))
    runner.identify(None)
    runner.start()
    window, start = Window(plan, runner, uuid.uuid4().hex), time.monotonic()
    try:
        lines = [(row, plan.rest(outcome, row)) for _, row, outcome in window.outcomes(rows)]
    except KeyboardInterrupt:
        window.revoke()
        raise
    return Sample(lines, time.monotonic() - start)
