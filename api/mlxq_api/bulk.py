"""`mlxq extract` as a Python function."""

import contextlib
import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlxq.bulk import window as windows
from mlxq.bulk.explode import ExplodedLines, list_named
from mlxq.bulk.extraction import ExtractionPlan
from mlxq.bulk.fields import fields_of
from mlxq.bulk.inputs import Input, open_source
from mlxq.bulk.rows import ReadOptions
from mlxq.bulk.run import BulkRun, RunOptions, Table
from mlxq.bulk.schema_argument import SchemaArgument, read_schema
from mlxq.bulk.score import FieldScore, Scorer
from mlxq.bulk.table import DOUBT, SUFFIXES, ExtractionTable
from mlxq.bulk.tally import Tally
from mlxq.bulk.template import columns_of
from mlxq.errors import SetupError
from mlxq.long.rounds import LongTexts
from mlxq.names import BULK_PRIORITY
from mlxq_api.runners import Where, take_options

__all__ = ["Summary", "extract"]

_NOT_WRITTEN = (".json", ".xls", ".xlsm", ".ods", ".numbers", ".gz", ".zip")


@dataclass(frozen=True)
class Summary:
    tally: Tally
    scores: dict[str, FieldScore]
    """If `gold` was given, this has a score for each field."""


def extract(
    source: Input,
    output: str | Path,
    *,
    schema: SchemaArgument | None = None,
    prompt: str = "{text}",
    gold: str | list[str] | None = None,
    explode: str | None = None,
    doubt_below: float = DOUBT,
    retry_failed: bool = False,
    keep_going: bool = False,
    window: int = windows.ROWS,
    on_progress: Callable[[Tally], None] = lambda tally: None,
    **options: Any,
) -> Summary:
    """Run a job for each row of `source`, or resume that run, and write `output`.

    `options` are the command's other flags, and any field of a job. Raises `SetupError` for a wrong
    call, and `GaveUp` for a run that cannot go on.
    """
    target = Path(output)
    if (suffix := target.suffix.lower()) in _NOT_WRITTEN:
        raise SetupError(f"cannot write {suffix}: the output is .jsonl, {', '.join(SUFFIXES)}")
    if window < 1:
        raise SetupError("--window must be 1 or more")
    plan, reading, where = sort_options(prompt, schema, options)
    scorer = Scorer(
        [gold] if isinstance(gold, str) else gold or [], fields_of(plan.job.json_schema)
    )
    items = None if explode is None else list_named(explode, plan.job.json_schema)
    with open_source(source, reading, target) as rows:
        table: Table | None = ExplodedLines(plan, items) if items else None
        if suffix in SUFFIXES:
            table = ExtractionTable(suffix, rows, plan, doubt_below, items)
        with contextlib.closing(BulkRun(rows, plan, target, table)) as run:
            if gold:
                scorer.check(rows.outline())
            with where.open(BULK_PRIORITY) as runner, staying_awake():
                tally = run.complete(
                    runner, RunOptions(retry_failed, keep_going, window, on_progress)
                )
            for _, row, rest in run.journal.entries() if gold else ():
                scorer.add(row, rest)
    return Summary(tally, scorer.scores)


def sort_options(
    prompt: str, schema: SchemaArgument | None, options: dict[str, Any]
) -> tuple[ExtractionPlan, ReadOptions, Where]:
    rest = dict(options)
    if rest.get("delimiter") in ("tab", "\\t"):
        rest["delimiter"] = "\t"
    if not (columns := columns_of(prompt)):
        raise SetupError("the prompt names no column; add one as {column}")
    long_texts, where = take_options(LongTexts, rest), take_options(Where, rest)
    reading = take_options(ReadOptions, rest, columns=columns, is_long=long_texts.cuts)
    examples, retries = rest.pop("examples", None), rest.pop("retries", None)
    described = None if schema is None else read_schema(schema)
    return ExtractionPlan(prompt, rest, described, examples, retries, long_texts), reading, where


@contextlib.contextmanager
def staying_awake() -> Iterator[None]:
    """Keep a Mac awake within the block. `caffeinate` also ends if this process is killed."""
    if (caffeinate := shutil.which("caffeinate")) is None:
        yield
        return
    with subprocess.Popen([caffeinate, "-i", "-w", str(os.getpid())]) as process:
        try:
            yield
        finally:
            process.terminate()
