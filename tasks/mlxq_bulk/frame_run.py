"""Runs an extraction on a frame, and returns the frame with the answers as new columns."""

import contextlib
import logging
import shutil
from collections.abc import Iterator
from typing import Any

from mlxq.cache import cache_folder, make_private
from mlxq.extras import require
from mlxq.frames import extended, library_of
from mlxq_bulk.fields import Field
from mlxq_bulk.journal import Entry
from mlxq_bulk.plans.extraction import ExtractionPlan
from mlxq_bulk.readers.frame import FrameSource
from mlxq_bulk.running.run import BulkRun, RunOptions
from mlxq_bulk.running.runner import JobRunner
from mlxq_bulk.table import DOUBT, ExtractionTable
from mlxq_bulk.tally import Tally

log = logging.getLogger("mlxq.bulk")


def extract_frame(
    frame: Any,
    source: FrameSource,
    plan: ExtractionPlan,
    explode: Field | None,
    runner: JobRunner,
    options: RunOptions,
) -> Any:
    """Until it ends, the run is kept in the user's cache, where the same call finds it again."""
    if not (is_listed := library_of(frame) == "dicts"):
        require("tables")
    table = ExtractionTable("", source, plan, DOUBT, explode)
    table.reserved = source.columns
    table.check(len(frame), [])
    with _finished(source, plan, runner, options) as (tally, entries):
        columns, make_lines = table.lay_out(lambda: iter(entries), tally)
        lines = list(make_lines())
    if tally.failed:
        log.warning("%s row(s) failed. The first was %s", f"{tally.failed:,}", tally.first_failure)
    if is_listed:
        names = [column.name for column in columns]
        return [
            {**frame[line.place], **dict(zip(names, line.values, strict=True))} for line in lines
        ]
    from mlxq_bulk.writers.parquet import arrays_of

    places = [line.place for line in lines] if explode and lines else None
    return extended(frame, places, arrays_of(columns, lines))


@contextlib.contextmanager
def _finished(
    source: FrameSource, plan: ExtractionPlan, runner: JobRunner, options: RunOptions
) -> Iterator[tuple[Tally, list[Entry]]]:
    if not sum(1 for _ in source.rows()):
        yield Tally(0), []
        return
    key = [source.digest, plan.settings(), runner.identify(None)]
    folder = make_private(cache_folder("frames", key))
    with contextlib.closing(BulkRun(source, plan, folder / "rows.jsonl", None)) as run:
        yield run.complete(runner, options), list(run.journal.entries())
    shutil.rmtree(folder)
