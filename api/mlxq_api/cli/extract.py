"""`mlxq extract`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from mlxq.errors import SetupError
from mlxq_api.cli import options
from mlxq_api.cli.options import flag, panel

_DOCUMENTS = {
    "vision": flag(
        bool, "Show the model the pages themselves, with no OCR.", "--vision", default=False
    ),
    "long": flag(
        str,
        "What to do with a text that is too long for the model.",
        metavar="fail|split|truncate",
        show_default="fail",
    ),
    "chunk_tokens": flag(
        int,
        "The most tokens in each part of a text that is split.",
        metavar="N",
        show_default="what fits",
    ),
    "explode": flag(str, "Write a row for each item of this list.", metavar="FIELD"),
}
_CHECKING = {
    "sample": flag(int, "Show the first N rows, and write no output.", min=1, metavar="N"),
    "random": flag(bool, "Draw the sample's rows at random.", "--random", default=False),
    "random_seed": flag(
        int, "Give another number to draw other random rows.", metavar="N", show_default="0"
    ),
    "compare": flag(Path, "Show what has changed since an earlier run.", metavar="OUTPUT"),
    "json": flag(bool, "Print the counts and the scores as JSON.", "--json", default=False),
    "check": flag(
        list[str],
        "Flag the rows for which this is false, such as 'total > 0'.",
        metavar="EXPRESSION",
    ),
    "gold": flag(list[str], "Score against known answers.", metavar="[FIELD=]COLUMN|FILE"),
    "doubt_below": flag(
        float,
        "Mark a value as doubtful if its confidence is below this.",
        min=0,
        max=1,
        default=0.8,
    ),
}
_TEACHING = {
    "recipe": flag(
        Path, "A YAML file of settings. A flag that you type overrides the file.", metavar="FILE"
    ),
    "where": flag(
        str,
        "Run only the rows for which this is true, such as 'status == \"open\"'.",
        metavar="EXPRESSION",
    ),
    "examples": flag(
        Path, "Rows with known answers, which the model is shown first.", metavar="FILE"
    ),
    "retries": flag(
        int, "Run a pydantic class's validators, and ask again up to N times.", metavar="N"
    ),
}
_AGAIN = {
    "update": flag(
        bool, "Run only the rows that are new or have changed.", "--update", default=False
    ),
    "redo": flag(
        list[str],
        "Run again the rows that are failed, doubtful, flagged or not-in-source, or that "
        "match a condition such as 'total>100'.",
        metavar="CONDITION",
    ),
    "key": flag(
        list[str],
        "The column that identifies a row, so that its other cells may change.",
        metavar="COLUMN",
    ),
    "append": flag(bool, "Keep the rows that the input no longer has.", "--append/--no-append"),
    "drop": flag(
        list[str], "Drop a row that --append keeps, by its file or its key.", metavar="NAME"
    ),
    "prune": flag(
        bool, "Erase the dropped rows, and the answers to other settings.", "--prune", default=False
    ),
}
_OWN = (
    panel("What to ask", _TEACHING)
    | options.READING
    | options.DOCUMENTS
    | panel("Documents", _DOCUMENTS)
)
_OWN |= panel("Checking the answers", _CHECKING) | panel("Running again", _AGAIN)
FLAGS = options.JOB | _OWN | options.RUN | options.WHERE


@options.with_flags(FLAGS)
def extract(
    context: Context,
    source: Annotated[
        list[str],
        Argument(
            metavar="IN", help="A table, documents, a folder or a glob. Give - for standard input."
        ),
    ],
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="The .jsonl, .csv, .tsv, .parquet or .xlsx file to write."),
    ] = None,
    prompt: Annotated[
        str | None,
        Option(
            help="What the model reads for a row. Each {column} is filled from that row.",
            show_default="{text}",
        ),
    ] = None,
    **flags: Any,
) -> None:
    """Extract fields from each row of a table, or from each document in a folder.

    If the run is interrupted, the same command goes on from where it stopped.
    """
    from mlxq_api import bulk

    flags = options.given_flags(context, flags)
    if output is None and not flags.keys() & {"sample", "random"}:
        raise SetupError("name the output with -o, or try some rows with --sample N")
    # A sample writes no output, but only a call that names one returns its summary.
    target = output or Path("-")
    show_run(lambda **more: bulk.extract(source, target, prompt=prompt, **more), target, flags)


def show_run(call: Callable[..., Any], output: Path, flags: dict[str, Any]) -> None:
    """Make a call with these flags, and print its progress and its summary."""
    from mlxq_api.cli.progress import finish, showing_progress
    from mlxq_api.cli.sample import show_sample
    from mlxq_api.cli.scores import show_review

    as_json = flags.pop("json", False)
    with showing_progress() as on_progress:
        summary = call(on_progress=on_progress, **flags)
    if summary.sample:
        show_sample(summary, as_json)
    else:
        show_review(summary, as_json)
        finish(summary.tally, output, is_redo=bool(flags.get("redo")))
