"""`mlxq extract` as a Python function."""

import contextlib
import logging
import os
import shutil
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, overload

from mlxq.cache import cache_folder, make_private
from mlxq.errors import SetupError
from mlxq.extras import require
from mlxq.frames import as_frame, library_of
from mlxq_api.bulk.arguments import Call, known_answers, sort_arguments, to_store, with_recipe
from mlxq_api.bulk.progress import progress_bar, staying_awake
from mlxq_bulk import migration
from mlxq_bulk.database.database import folder_of, writing
from mlxq_bulk.database.view import Entry
from mlxq_bulk.exporting import own_output
from mlxq_bulk.outputs.output import Output
from mlxq_bulk.plans.extraction import ExtractionPlan
from mlxq_bulk.plans.recipes import asks_for_thinking
from mlxq_bulk.readers.frame import FrameSource
from mlxq_bulk.readers.opening import open_source
from mlxq_bulk.readers.source import Source
from mlxq_bulk.reviewed import Review
from mlxq_bulk.running.run import Run, survey
from mlxq_bulk.running.run_folder import (
    is_from_a_release_without_settings,
    locked_run,
    point_to_other_runs,
    stored_settings,
)
from mlxq_bulk.scoring.comparison import Comparison
from mlxq_bulk.scoring.report import Report
from mlxq_bulk.scoring.sample import Sample, is_run, sample_folder, take_sample
from mlxq_bulk.scoring.score import FieldScore
from mlxq_bulk.tally import Tally
from mlxq_bulk.writers import database, tables
from mlxq_bulk.writers.explode import list_named
from mlxq_bulk.writers.frames import frame_of

log = logging.getLogger("mlxq.bulk")

_NOT_WRITTEN = (".json", ".xls", ".xlsm", ".ods", ".numbers", ".gz", ".zip")


@dataclass(frozen=True)
class Summary:
    tally: Tally
    scores: dict[str, FieldScore]
    """If `gold` was given, this has a score for each field."""
    comparison: Comparison | None = None
    frame: Any = None
    """If no output was written, this has the rows with their answers."""
    sample: Sample | None = None


@overload
def extract(source: Any, output: str | Path, **options: Any) -> Summary: ...
@overload
def extract(source: Any, output: None = None, **options: Any) -> Any: ...
def extract(source: Any, output: str | Path | None = None, **options: Any) -> Any:
    """Run a job for each row of a file, a folder, a frame or any iterable, or resume that run.

    With an `output`, write it and return a `Summary`. Without one, return the rows with their
    answers as new columns or, if `gold` or `compare` is given, a `Summary` whose `frame` has them.
    `options` are the command's flags, and any field of a job. Raises `SetupError` for a wrong call,
    and `GaveUp` for a run that cannot go on.
    """
    source, options = as_frame(source), with_recipe(options)
    kept: dict[str, Any] = {"thinking_budget": 0}
    if output is not None and (stored := stored_settings(Path(output))):
        # To leave one of these out by mistake would change answers, or set a person's work aside.
        kept = {"key": stored.key, "append": stored.append}
        kept |= {name: stored.job.get(name) for name in ("locale", "thinking_budget")}
    elif output is not None and (
        migration.is_due(path := Path(output)) or is_from_a_release_without_settings(path)
    ):
        kept = {}
    if asks_for_thinking(options) and kept.get("thinking_budget") == 0:
        del kept["thinking_budget"]
    options |= {name: value for name, value in kept.items() if options.get(name) is None}
    call = sort_arguments({"keep_loaded": bool(library_of(source)) or output is None} | options)
    summary = run_call(source, None if output is None else Path(output), call)
    is_scored = call.options.gold is not None or call.options.compare is not None
    return summary if output is not None or is_scored else summary.frame


def run_call(source: Any, output: Path | None, call: Call) -> Summary:
    options, settings = call.options, call.settings
    list_named(settings.explode, call.plan.fields)
    if output is None and not options.sample:
        if (
            options.update
            or options.redo
            or options.retry_failed
            or options.prune
            or settings.append
        ):
            raise SetupError("name an output, which an update, a redo and a retry all need")
        if (
            isinstance(source, list)
            and source
            and not library_of(source)
            and not os.path.exists(source[0])  # noqa: PTH110
        ):
            raise SetupError(
                'a list of strings names files, and its first is none; a text is {"text": "..."}'
            )
    if library_of(source) not in (None, "dicts") and (output is None or options.sample):
        require("tables")
    compare = None if options.compare is None else Path(options.compare)
    with contextlib.ExitStack() as stack:
        report = stack.enter_context(
            contextlib.closing(Report(call.plan, known_answers(options.gold), compare))
        )
        if library_of(source):
            rows: Source = FrameSource(
                source,
                call.reading,
                is_whole=bool(output or report.is_wanted or call.plan.expressions),
            )
        else:
            rows = stack.enter_context(open_source(source, call.reading, output))
        if options.sample:
            return _sample(source, rows, call, report)
        shows_bar = not options.on_progress and (output is None or library_of(source))
        on_progress = stack.enter_context(progress_bar()) if shows_bar else options.on_progress
        how = _Running(call, rows, report, on_progress or (lambda tally: None))
        return how.to_frame(source) if output is None else how.to_file(source, output)


@dataclass(frozen=True)
class _Running:
    call: Call
    rows: Source
    report: Report
    on_progress: Callable[[Tally], None]

    def to_file(self, source: Any, path: Path) -> Summary:
        call, report, suffix = self.call, self.report, path.suffix.lower()
        formats = ", ".join((".jsonl", *tables.SUFFIXES))
        if suffix in _NOT_WRITTEN:
            raise SetupError(f"cannot write {suffix}: the output is {formats}")
        is_database = suffix in (*database.SUFFIXES, ".duckdb")
        if is_database and not folder_of(path).exists():
            raise SetupError(
                f"cannot write a database. Write {formats}, and `mlxq export` that to SQLite"
            )
        output = own_output(path, call.plan, call.settings, self.rows, call.options.update)
        settings = to_store(call, source, path)
        point_to_other_runs(path, settings)
        options = call.run_options(self.on_progress, report.is_wanted)
        with (
            writing(path),
            locked_run(path) as db,
            contextlib.closing(Run(db, self.rows, call.plan, output, options, settings)) as run,
        ):
            report.check(run.input.rows())
            with call.runner() as runner, staying_awake():
                tally = run.complete(runner, sample_folder(self.rows))
            report.add(run.view.own_answers())
        return Summary(tally, report.scores, report.comparison)

    def to_frame(self, source: Any) -> Summary:
        """Until it ends, the run is in the user's cache, where the same call finds it again."""
        call, rows, report = self.call, self.rows, self.report
        if library_of(source) and not len(source):
            return Summary(
                Tally(0), {}, frame=frame_of(source, [], [], call.plan, call.settings, Tally(0))
            )
        deque(rows.rows(), maxlen=0)  # It gives the input its digest.
        options = replace(
            call.run_options(self.on_progress, report.is_wanted), update=True, name="a frame"
        )
        with call.runner() as runner, staying_awake():
            place = runner.identify(None).place

            def folder_for(plan: ExtractionPlan) -> Path:
                return cache_folder("frames", [rows.digest, plan.settings(), place])

            # A call that an earlier release began has no budget for thinking, and goes on so.
            if call.plan.job.thinking_budget == 0 and not asks_for_thinking(call.settings.job):
                earlier = call.with_job({"thinking_budget": None})
                call = earlier if folder_for(earlier.plan).exists() else call
            output = Output((folder := make_private(folder_for(call.plan))) / "rows.jsonl")
            with (
                writing(folder),
                locked_run(output.path) as db,
                contextlib.closing(Run(db, rows, call.plan, output, options)) as run,
            ):
                report.check(run.input.rows())
                tally = replace(run.complete(runner, sample_folder(rows)), reused=None)
                report.add(run.view.own_answers())
                entries = list(enumerate(run.view.entries()))
                frame = frame_of(source, entries, db.state.columns, call.plan, call.settings, tally)
        shutil.rmtree(folder)
        if tally.failed:
            log.warning(
                "%s row(s) failed. The first was %s", f"{tally.failed:,}", tally.first_failure
            )
        return Summary(tally, report.scores, report.comparison, frame)


def _sample(source: Any, rows: Source, call: Call, report: Report) -> Summary:
    options, plan = call.options, call.plan
    total = sum(is_run(plan, row) for row in survey(rows, plan))
    report.check(rows.rows())
    with call.runner() as runner:
        sample = take_sample(rows, total, plan, runner, options.sample or 0, options.seed)
    report.add(sample.rows)
    tally, entries = Tally(len(sample.rows), ran=len(sample.rows), seconds=sample.seconds), []
    for number, row, answer in sample.rows:
        tally.note(number, answer, row)
        entries.append((number, Entry(number, 0, 0, row, None, Review(answer, answer), False)))
    columns = list({name: None for each in sample.rows for name in each.row.cells})
    frame = frame_of(
        source, entries, columns, plan, call.settings, tally, is_quiet=bool(options.on_progress)
    )
    sample = replace(sample, explode=list_named(call.settings.explode, plan.fields))
    return Summary(tally, report.scores, report.comparison, frame, sample)
