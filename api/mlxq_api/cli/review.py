"""`mlxq review` and `mlxq audit`."""

import contextlib
import shlex
import sys
import threading
import webbrowser
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from mlxq_api.cli import terminal
from mlxq_api.cli.terminal import say

Output = Annotated[Path, Argument(metavar="OUTPUT", help="The output of a run.")]


def _share(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < (share := float(text.removesuffix("%")) / (100 if "%" in text else 1)) < 1:
            return share
    raise BadParameter("give a share between 0 and 1, such as 0.02, or a percentage such as 2%")


def review(
    output: Output,
    port: Annotated[
        int, Option(help="The port of the page.", min=0, max=65535, show_default="a free one")
    ] = 0,
    browser: Annotated[
        bool | None, Option(help="Open the page in your browser.", show_default="on a terminal")
    ] = None,
    documents: Annotated[
        list[Path] | None,
        Option(exists=True, file_okay=False, help="A folder to which the run's files have moved."),
    ] = None,
) -> None:
    """Check and correct a run's answers in your browser, each beside its source."""
    from mlxq.extras import require

    require("review")
    from mlxq_api.review.chores import updated_table
    from mlxq_api.review.server import serve
    from mlxq_bulk.running.run_folder import viewing

    def show(address: str) -> None:
        print(address, flush=True)
        say(f"Review {output} at that address. Each decision is stored at once. Ctrl-C stops it.")
        if sys.stdout.isatty() if browser is None else browser:
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()

    if serve(output, port, [each.resolve() for each in documents or ()], show):
        say(f"Your decisions are stored. Writing them into {output}.")
        with viewing(output) as (view, settings):
            say(updated_table(output, view, settings))


def audit(
    output: Output,
    max_error: Annotated[
        float | None,
        Option(
            help="The share of the accepted values that may be wrong, as 0.02 or 2%.",
            parser=_share,
            metavar="SHARE",
            show_default="the last one, or 0.02",
        ),
    ] = None,
    sample: Annotated[
        int | None,
        Option(
            help="How many rows to check in all. A larger number extends the sample.",
            show_default="by --max-error",
        ),
    ] = None,
    gold: Annotated[
        list[str] | None,
        Option(
            help="Check the sample against known answers, in place of a person.",
            metavar="[FIELD=]COLUMN|FILE",
        ),
    ] = None,
    again: Annotated[
        bool, Option("--again", help="Set the earlier audits aside, and draw a new sample.")
    ] = False,
    report: Annotated[
        Path | None,
        Option(help="Write the report to this .html file.", show_default="in OUTPUT.mlxq"),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print the figures as JSON.")] = False,
) -> None:
    """Check a random sample, and get a bound on the errors in the rest of a run."""
    from mlxq_api.bulk import auditing

    with _progress() as on_progress:
        summary = auditing.audit(output, max_error, sample, gold, again, report, on_progress)
    if as_json:
        print(summary.model_dump_json())
        return
    for sentence in summary.sentences():
        say(sentence, terminal.output)
    if summary.waiting:
        quoted = shlex.quote(str(output))
        say(f"Check them with `mlxq review {quoted}`, which then shows the result.")
    else:
        say(f"The report is {auditing.report_path(output, report)}")


@contextlib.contextmanager
def _progress() -> Iterator[Callable[[str, int, int], None]]:
    with terminal.console.status("Reading the run") as status:
        yield lambda doing, done, rows: status.update(f"{doing}: {done:,} of {rows:,} rows")
