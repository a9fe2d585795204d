"""Runs a trial on some rows, and projects the duration of the whole run."""

import itertools
import statistics
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

from mlxq.cache import cache_folder, make_private
from mlxq_bulk.journal import Entry
from mlxq_bulk.plans.extraction import ExtractionPlan
from mlxq_bulk.plans.plan import Plan
from mlxq_bulk.readers.source import Source
from mlxq_bulk.running.kept_results import KeptResults, is_lasting
from mlxq_bulk.running.runner import JobRunner
from mlxq_bulk.running.window import Window
from mlxq_bulk.template import fill, without_late_instructions


@dataclass(frozen=True)
class Sample:
    lines: list[Entry]
    seconds: float

    def typical(self, count: str) -> int:
        """Return a median count of tokens. The row that computed the shared ones is left out."""
        usages = [rest["usage"] for *_, rest in self.lines if rest["usage"]["prompt_tokens"]]
        usages.sort(key=lambda usage: usage["cached_tokens"])
        return int(statistics.median([usage[count] for usage in usages[1:] or usages] or [0]))

    def projected_seconds(self, rows: int) -> float:
        """Project by tokens, since one row has paid for the instruction that the others share."""
        usages = (rest["usage"] for *_, rest in self.lines)
        work: list[int] = sorted(
            u["prompt_tokens"] - u["cached_tokens"] + u["completion_tokens"] for u in usages
        )
        if not sum(work) or rows <= len(work):
            return self.seconds * rows / len(work)
        return self.seconds * (
            1 + statistics.mean(work[:-1] or work) * (rows - len(work)) / sum(work)
        )


def sample_folder(source: Source) -> Path:
    """Return where a sample's results wait for the full run of the same input."""
    return cache_folder(
        "samples", source.name if source.name == "standard input" else source.path.resolve()
    )


def take_sample(
    source: Source, plan: Plan, runner: JobRunner, count: int, drawn: set[int] | None
) -> Sample:
    """Run the rows that were `drawn`, or else the first."""
    every = enumerate(source.rows()) if drawn is None else source.only(drawn)
    rows = list(itertools.islice(every, count))
    folder = make_private(sample_folder(source))
    keeping = KeptResults(runner, folder, runner.identify(None), is_lasting, is_for_later=True)
    runner.start()
    window, start = Window(plan, keeping, uuid.uuid4().hex), time.monotonic()
    try:
        lines = [(at, row, plan.rest(outcome, row)) for at, row, outcome in window.outcomes(rows)]
    except KeyboardInterrupt:
        window.revoke()
        raise
    return Sample(lines, time.monotonic() - start)


def late_tokens(sample: Sample, plan: ExtractionPlan, runner: JobRunner) -> int:
    """Count the tokens of instruction that follow a column, by running a row without them."""
    ran = [
        (row, rest)
        for _, row, rest in sample.lines
        if not (rest["error"] or rest.get("parts") or row.images)
    ]
    if not ran:
        return 0
    row, _ = min(ran, key=lambda line: line[1]["usage"]["prompt_tokens"])
    if (shorter := without_late_instructions(plan.template, row.seen)) == plan.template:
        return 0
    job, lengths = plan.jobs(row)[0].model_copy(update={"max_tokens": 1, "split": None}), []
    for template in (plan.template, shorter):
        wait = runner.submit(
            job_id := uuid.uuid4().hex, job.with_source_text(fill(template, row.seen))
        )
        lengths.append(wait().usage.prompt_tokens)
        runner.release(job_id)
    return lengths[0] - lengths[1] if all(lengths) else 0
