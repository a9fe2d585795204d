"""`mlxq export`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from mlxq_api.cli.terminal import say


def export(
    output: Annotated[Path, Argument(metavar="OUTPUT", help="The output of a run.")],
    file: Annotated[
        Path,
        Option(
            "--output",
            "-o",
            help="The .xlsx, .csv, .tsv, .parquet, .jsonl or .sqlite file to write.",
        ),
    ],
    explode: Annotated[
        str | None,
        Option(
            help="Write a row for each item of this list. Give '' to keep lists in one cell.",
            metavar="FIELD",
            show_default="as the run has it",
        ),
    ] = None,
) -> None:
    """Write a run's answers with your corrections, in another format. No model runs."""
    from mlxq_api import bulk

    tally = bulk.export(output, file, explode).tally
    counts = {"corrected": tally.edited, "approved": tally.approved, "failed": tally.failed}
    more = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
    say(f"Exported the answers of {tally.rows:,} row(s) to {file}" + f": {more}" * bool(more))
    if tally.done < tally.rows:
        say(f"{tally.rows - tally.done:,} have no answer yet, and have the error not_run")
        raise typer.Exit(1)
