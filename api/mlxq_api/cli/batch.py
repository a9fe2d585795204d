"""`mlxq batch`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from mlxq.errors import SetupError
from mlxq_api.cli import options


@options.with_flags(options.RUN, options.WHERE)
def batch(
    source: Annotated[
        str, Argument(metavar="IN", help="A JSONL file of requests. Give - for standard input.")
    ],
    output: Annotated[Path, Option("--output", "-o", help="The JSONL file to write.")],
    encoding: Annotated[
        str | None, Option(help="The file's encoding, such as utf-8 or cp1252.")
    ] = None,
    **flags: Any,
) -> None:
    """Run a file of requests in OpenAI's Batch format.

    If the run is interrupted, the same command goes on from where it stopped.
    """
    from mlxq_api.bulk.plain import run_plan
    from mlxq_api.cli.progress import finish, showing_progress
    from mlxq_api.runners import Where, take_options
    from mlxq_bulk.outputs.lines import LinesOutput
    from mlxq_bulk.plans.batch import LONGEST_LINE, BatchPlan, kind_of, model_of
    from mlxq_bulk.readers.opening import open_source
    from mlxq_bulk.rows import ReadOptions
    from mlxq_bulk.writers.tables import SUFFIXES

    if output.suffix.lower() in SUFFIXES:
        raise SetupError(f"the output is JSONL: name it {output.with_suffix('.jsonl')}")
    where = take_options(Where, flags)
    with (
        open_source(
            source, ReadOptions(("custom_id",), encoding=encoding, longest_line=LONGEST_LINE)
        ) as rows,
        showing_progress() as on_progress,
    ):
        if not where.model:
            where = replace(where, asked_model=model_of(rows.rows()))
        kind, lines = kind_of(rows.rows()), LinesOutput(output)
        tally = run_plan(rows, BatchPlan(), lines, where, kind, **flags, on_progress=on_progress)
    finish(tally, output, max_tokens="max_tokens in their requests")
