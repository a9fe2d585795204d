"""Shows a bulk run's progress as a bar or as plain lines, and its tally at the end."""

import contextlib
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from pathlib import Path

import typer
from rich.progress import BarColumn, Progress, TextColumn

from mlxq.progress import can_estimate
from mlxq_api.cli.terminal import console, say
from mlxq_bulk.tally import Tally

LINE_SECONDS = 10


@contextlib.contextmanager
def showing_progress() -> Iterator[Callable[[Tally], None]]:
    bar = Progress(BarColumn(), TextColumn("{task.description}"), console=console, transient=True)
    task = bar.add_task("")
    interval, shown_at = 0.1 if console.is_terminal else LINE_SECONDS, -float("inf")

    def show(tally: Tally) -> None:
        nonlocal shown_at
        if time.monotonic() - shown_at < interval and tally.ran < tally.to_run:
            return
        shown_at = time.monotonic()
        if console.is_terminal:
            bar.update(task, description=_line(tally), total=tally.rows, completed=tally.done)
            bar.start()
        else:
            say(_line(tally))

    try:
        yield show
    except KeyboardInterrupt:
        say("Interrupted. The same command goes on from here.")
        raise
    finally:
        if console.is_terminal:
            bar.stop()


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 60 else str(timedelta(seconds=round(seconds)))


def finish(
    tally: Tally,
    output: Path,
    is_redo: bool = False,
    cure_for_cuts: str = "; see --long split",
    max_tokens: str = "--max-tokens",
) -> None:
    if tally.reused is not None:
        say(f"{tally.reused:,} reused, {tally.ran:,} new")
    if is_redo:
        kept = f"; {tally.kept:,} failed, and kept their earlier answers" * bool(tally.kept)
        say(f"{tally.ran:,} row(s) matched, and ran again in {duration(tally.seconds)}{kept}")
    if tally.from_sample:
        say(f"{tally.from_sample:,} answer(s) came from the sample")
    if tally.edited:
        say(f"{tally.edited:,} row(s) have corrections, which are kept")
    if tally.approved:
        say(f"{tally.approved:,} row(s) are approved, and stay as they are")
    if tally.archived:
        say(f"{tally.archived:,} row(s) are no longer in the input, and are kept; see --no-append")
    if tally.duplicates:
        say(f"{tally.duplicates:,} row(s) are of a file that repeats another; see duplicate_of")
    took = f" in {duration(tally.seconds)}" if tally.ran == tally.rows else ""
    good, chosen = (count - tally.not_selected for count in (tally.done - tally.failed, tally.rows))
    succeeded = f"{good:,} of {chosen:,} rows succeeded{took}"
    say(f"{succeeded}; the output is {output}")
    if tally.not_selected:
        say(f"{tally.not_selected:,} other row(s) were left out by --where, and have no answer")
    if tally.flagged:
        say(f"{tally.flagged:,} row(s) fail a check, and are flagged")
    if tally.skipped:
        say(f"{tally.skipped:,} row(s) leave out something of their document; see skipped")
    if tally.cut_off:
        say(f"{tally.cut_off:,} answer(s) were cut off before their end; see {max_tokens}")
    if tally.ambiguous:
        say(f"{tally.ambiguous:,} value(s) are marked as ambiguous{_advice(tally)}")
    if tally.not_in_source:
        say(f"{tally.not_in_source:,} value(s) are not in their text; see not_in_source")
    if tally.retried:
        say(f"{tally.retried:,} answer(s) were refused at first, and asked for again; see retries")
    if tally.truncated:
        say(f"{tally.truncated:,} text(s) were truncated, and are marked{cure_for_cuts}")
    if tally.split:
        disputes = f"; the parts of {tally.disputed:,} have disagreements" * bool(tally.disputed)
        say(f"{tally.split:,} text(s) were run in parts{disputes}")
    if tally.failed:
        say(f"{tally.failed:,} failed; see --retry-failed. The first was {tally.first_failure}")
    if tally.done < tally.rows:
        say(f"{tally.rows - tally.done:,} have not run yet: resume without --retry-failed")
    if tally.failed or tally.done < tally.rows:
        raise typer.Exit(1)


def _advice(tally: Tally) -> str:
    if not tally.need_locale:
        return "; the output says why"
    which = (
        f"the {tally.need_locale:,} that are" if tally.need_locale < tally.ambiguous else "those"
    )
    return (
        f". Add --locale, such as en_US or de_DE, to settle {which} like 03/04/21 or 1.250 "
        "without running the model again"
    )


def _line(tally: Tally) -> str:
    line = f"{tally.done:,} of {tally.rows:,} rows done, {tally.failed:,} failed"
    if not (tally.seconds and can_estimate(tally.ran, tally.to_run)):
        return line
    rate = tally.ran / tally.seconds
    return f"{line}, {rate:,.2f} rows/s, {duration((tally.to_run - tally.ran) / rate)} left"
