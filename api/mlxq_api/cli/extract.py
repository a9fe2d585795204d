"""`mlxq extract`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from mlxq_api.cli import options

_INPUT, _CHECKING = "Reading the input", "Before and after the run"


def _reading(help: str, **more: Any) -> Any:
    return Option(help=help, rich_help_panel=_INPUT, **more)


def _checking(help: str, **more: Any) -> Any:
    return Option(help=help, rich_help_panel=_CHECKING, **more)


def extract(
    source: Annotated[
        str, Argument(metavar="IN", help="CSV, TSV, JSONL, JSON, Parquet, xlsx, a folder, or -.")
    ],
    output: Annotated[
        Path | None, Option("--output", "-o", help="A .jsonl, .csv, .tsv, .parquet or .xlsx file.")
    ] = None,
    schema: options.Schema = None,
    prompt: Annotated[str, Option(help="Each {column} is filled from the row.")] = "{text}",
    show_schema: options.ShowSchema = True,
    system: options.System = None,
    system_file: options.SystemFile = None,
    max_tokens: options.MaxTokens = None,
    temperature: options.Temperature = None,
    seed: options.Seed = None,
    thinking_budget: options.ThinkingBudget = None,
    confidence: options.Confidence = False,
    format: Annotated[str | None, _reading("csv, jsonl, json, parquet, xlsx or lines.")] = None,
    encoding: Annotated[str | None, _reading("Such as utf-8, cp1252 or mac-roman.")] = None,
    delimiter: Annotated[str | None, _reading("One character, or tab.")] = None,
    header_row: Annotated[int | None, _reading("Counted from 1.", min=1)] = None,
    sheet: Annotated[str | None, _reading("A workbook's sheet, by name.")] = None,
    quotes: Annotated[bool, _reading("Whether quotes enclose cells.")] = True,
    sample: Annotated[
        int | None, _checking("Show the first N rows, and write nothing.", min=1, metavar="N")
    ] = None,
    gold: Annotated[
        list[str] | None, _checking("Score against known answers.", metavar="[FIELD=]COLUMN")
    ] = None,
    doubt_below: Annotated[
        float, _checking("In xlsx, shade cells below this confidence.", min=0, max=1)
    ] = 0.8,
    retry_failed: options.RetryFailed = False,
    keep_going: options.KeepGoing = False,
    window: options.Window = 512,
    max_batch: options.MaxBatch = None,
    model: options.Model = None,
    adapter: options.Adapter = None,
    memory: options.Memory = None,
    redis: options.Redis = None,
    remote: options.Remote = False,
    result_backend: options.ResultBackend = None,
    celery_config: options.CeleryConfig = None,
) -> None:
    """Run one job for each row of a file. The same command resumes a broken run."""
    flags = dict(locals())
    from mlxq.errors import SetupError
    from mlxq_api import bulk
    from mlxq_api.cli.progress import finish, showing_progress
    from mlxq_api.cli.review import show_sample, show_scores

    flags["system"] = options.system_message(system, flags.pop("system_file"))
    del flags["sample"]
    if sample:
        for name in ("output", "doubt_below", "retry_failed", "keep_going", "window"):
            del flags[name]
        show_sample(sample, **flags)
        return
    if output is None:
        raise SetupError("name the output with -o, or try some rows with --sample N")
    with showing_progress() as on_progress:
        summary = bulk.extract(**flags, on_progress=on_progress)
    show_scores(summary.scores)
    finish(summary.tally, output)
