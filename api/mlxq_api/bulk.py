"""`mlxq extract` as a Python function, which is also `mlxq.extract`."""

import contextlib
import os
import shutil
import subprocess
from collections.abc import Callable, Iterator, Sized
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, cast, overload

from tqdm import tqdm

from mlxq.errors import SetupError
from mlxq.frames import library_of
from mlxq.long.rounds import LongTexts
from mlxq.names import BULK_PRIORITY
from mlxq.text import folded
from mlxq_api.runners import Where, take_options
from mlxq_bulk.explode import ExplodedLines, list_named
from mlxq_bulk.frame_run import extract_frame
from mlxq_bulk.plans.extraction import ExtractionPlan
from mlxq_bulk.readers.frame import FrameSource
from mlxq_bulk.readers.opening import BY_FRAME, open_source
from mlxq_bulk.readers.source import Source
from mlxq_bulk.rerun.conditions import Conditions
from mlxq_bulk.rerun.run import ExtractionRun, Rerun
from mlxq_bulk.rows import ReadOptions
from mlxq_bulk.running import window as windows
from mlxq_bulk.running.run import RunOptions, Table
from mlxq_bulk.schema_argument import SchemaArgument, read_schema
from mlxq_bulk.scoring.comparison import Comparison
from mlxq_bulk.scoring.review import Review
from mlxq_bulk.scoring.sample import sample_folder
from mlxq_bulk.scoring.score import FieldScore
from mlxq_bulk.table import DOUBT, SUFFIXES, ExtractionTable
from mlxq_bulk.tally import Tally
from mlxq_bulk.template import columns_of

__all__ = ["Summary", "extract"]

PROMPT = "{text}"
_NOT_WRITTEN = (".json", ".xls", ".xlsm", ".ods", ".numbers", ".gz", ".zip")
_DATABASES = (".sqlite", ".sqlite3", ".db", ".duckdb")

Frame = TypeVar("Frame")


@dataclass(frozen=True)
class Summary:
    tally: Tally
    scores: dict[str, FieldScore]
    """If `gold` was given, this has a score for each field."""
    comparison: Comparison | None = None


@overload
def extract(source: Any, output: str | Path, **options: Any) -> Summary: ...
@overload
def extract(source: Frame, output: None = None, **options: Any) -> Frame: ...
def extract(
    source: Any,
    output: str | Path | None = None,
    *,
    schema: SchemaArgument | None = None,
    prompt: str = PROMPT,
    gold: str | Path | list[str] | None = None,
    compare: str | Path | None = None,
    explode: str | None = None,
    doubt_below: float = DOUBT,
    update: bool = False,
    redo: str | list[str] | None = None,
    retry_failed: bool = False,
    keep_going: bool = False,
    window: int = windows.ROWS,
    on_progress: Callable[[Tally], None] | None = None,
    **options: Any,
) -> Any:
    """Run a job for each row of a file, a folder or a frame, or resume that run.

    Write `output` and return a summary or, without one, return the frame with the answers as new
    columns. `options` are the command's other flags, and any field of a job. Raises `SetupError`
    for a wrong call, and `GaveUp` for a run that cannot go on.
    """
    if window < 1:
        raise SetupError("--window must be 1 or more")
    if redo and retry_failed:
        raise SetupError("give --redo or --retry-failed, not both; --redo failed is a condition")
    is_frame = library_of(source) is not None
    if not (is_frame or isinstance(source, str | os.PathLike | list | tuple)):
        raise SetupError(
            f"cannot read a {type(source).__name__}: give a path, a pandas or polars DataFrame, an "
            "Arrow table or a list of dicts"
        )
    files = {"gold": gold, "compare": compare, "examples": options.get("examples")}
    for name, given in files.items():
        if library_of(given) and len(cast(Sized, given)):
            raise SetupError(f"{name} cannot be a frame: save it, and give the file's path")
    plan, reading, where = sort_options(prompt, schema, {"keep_loaded": is_frame} | options)
    items = None if explode is None else list_named(explode, plan.job.json_schema)
    with contextlib.ExitStack() as stack:
        on_progress = on_progress or (stack.enter_context(_bar()) if is_frame else lambda _: None)
        running = RunOptions(retry_failed, keep_going, window, on_progress)
        if output is None:
            if not is_frame and isinstance(source, list | tuple):
                raise SetupError('a list of paths needs an output, and a text is {"text": "..."}')
            if not is_frame or gold or compare or update or redo or retry_failed:
                raise SetupError("name an output, which a path, gold, compare and a rerun all need")
            frame = FrameSource(source, reading, is_whole=False)
            with where.open(BULK_PRIORITY) as runner, staying_awake():
                return extract_frame(source, frame, plan, items, runner, running)

        target, conditions = _target(output), [redo] if isinstance(redo, str) else redo
        rerun = Rerun(
            update, Conditions(conditions, plan, doubt_below) if conditions else None, items
        )
        review = stack.enter_context(contextlib.closing(Review(plan, gold, compare)))
        rows: Source = (
            FrameSource(source, reading, is_whole=True)
            if is_frame
            else stack.enter_context(open_source(source, reading, target))
        )
        table: Table | None = ExplodedLines(plan, items) if items else None
        if (suffix := target.suffix.lower()) in SUFFIXES:
            table = ExtractionTable(suffix, rows, plan, doubt_below, items)
        run = stack.enter_context(
            contextlib.closing(ExtractionRun(rows, plan, target, table, rerun))
        )
        review.check(rows)
        with where.open(BULK_PRIORITY) as runner, staying_awake():
            tally = run.complete(runner, running, sample_folder(rows))
        review.add(run.journal.entries())
        return Summary(tally, review.scores, review.comparison)


def _target(output: str | Path) -> Path:
    suffix, formats = (target := Path(output)).suffix.lower(), ", ".join((".jsonl", *SUFFIXES))
    if suffix in _NOT_WRITTEN:
        raise SetupError(f"cannot write {suffix}: the output is {formats}")
    if suffix in _DATABASES and not Path(f"{target}.mlxq").exists():
        raise SetupError(f"cannot write a database. Write {formats} and import it, or {BY_FRAME}")
    return target


@contextlib.contextmanager
def _bar() -> Iterator[Callable[[Tally], None]]:
    """Show progress in a notebook or a terminal, from the moment that rows begin to run."""
    with contextlib.ExitStack() as stack:
        bars: list[Any] = []

        def show(tally: Tally) -> None:
            if not bars:
                bars.append(
                    stack.enter_context(tqdm(total=tally.rows, initial=tally.done, unit="row"))
                )
            bars[0].set_postfix(failed=tally.failed, refresh=False)
            bars[0].update(tally.done - bars[0].n)

        yield show


def sort_options(
    prompt: str, schema: SchemaArgument | None, options: dict[str, Any]
) -> tuple[ExtractionPlan, ReadOptions, Where]:
    rest = dict(options)
    match rest.get("messages"):
        # The messages come before each row's own. Without a prompt, the last may be the prompt.
        case [*turns, {"role": "user", "content": str(last)}] if prompt == PROMPT and columns_of(
            last
        ):
            prompt, rest["messages"] = last, turns
    long_texts, where = take_options(LongTexts, rest), take_options(Where, rest)
    reading = read_options(prompt, rest, long_texts.cuts)
    if reading.vision and (flag := "cite" if rest.get("cite") else long_texts.cuts and "long"):
        raise SetupError(f"--{flag} needs a document's text, so it cannot go with --vision")
    if reading.vision and "text" not in map(folded, reading.columns):
        raise SetupError("with --vision, the prompt needs {text} where the pages are to go")
    examples, retries = rest.pop("examples", None), rest.pop("retries", None)
    described = None if schema is None else read_schema(schema)
    return ExtractionPlan(prompt, rest, described, examples, retries, long_texts), reading, where


def read_options(prompt: str, options: dict[str, Any], is_long: bool = False) -> ReadOptions:
    """Take the options for reading the input out of a command's."""
    if not (columns := columns_of(prompt)):
        raise SetupError("the prompt names no column; add one as {column}")
    if options.get("delimiter") in ("tab", "\\t"):
        options["delimiter"] = "\t"
    return take_options(ReadOptions, options, columns=columns, is_long=is_long)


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
