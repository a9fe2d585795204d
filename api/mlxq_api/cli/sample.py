"""Runs `--sample`, and prints its rows and what they say of the whole run."""

from contextlib import closing
from pathlib import Path
from random import Random
from typing import Any

import typer

from mlxq.names import BULK_PRIORITY
from mlxq.text import as_text
from mlxq_api.bulk import Summary, sort_options
from mlxq_api.cli.progress import duration
from mlxq_api.cli.scores import show_review
from mlxq_api.cli.terminal import say, show_table
from mlxq_bulk.explode import exploded, list_named
from mlxq_bulk.fields import Field, fields_of
from mlxq_bulk.readers.opening import open_source
from mlxq_bulk.running.run import survey
from mlxq_bulk.scoring.review import Review
from mlxq_bulk.scoring.sample import Sample, late_tokens, take_sample
from mlxq_bulk.tally import Tally
from mlxq_bulk.template import cells_for

_NOTES = {
    "ambiguous": "ambiguous: see --locale",
    "not_in_source": "not in source",
    "disagreements": "the parts disagree",
}


def show_sample(
    count: int,
    draw: int | None,
    source: list[str],
    prompt: str,
    as_json: bool,
    schema: str | None,
    gold: list[str] | None,
    compare: Path | None,
    explode: str | None,
    **options: Any,
) -> None:
    """With `draw` as a seed, the rows are drawn at random."""
    plan, reading, where = sort_options(prompt, schema, options)
    items = None if explode is None else list_named(explode, plan.job.json_schema)
    with closing(Review(plan, gold, compare)) as review, open_source(source, reading) as rows:
        total, _ = survey(rows, plan)
        review.check(rows)
        drawn = None if draw is None else set(Random(draw).sample(range(total), min(count, total)))
        with where.open(BULK_PRIORITY) as runner:
            sample = take_sample(rows, plan, runner, count, drawn)
            late = late_tokens(sample, plan, runner)
        # Under --per page, the other files are taken to have as many pages as these.
        files = len({row.cells.get("file") for _, row, _ in sample.lines})
        total += total * rows.more_rows // files
        review.add(sample.lines)

    tally = Tally(len(sample.lines), ran=len(sample.lines), seconds=sample.seconds)
    for index, _, rest in sample.lines:
        tally.note(index, rest)
    if not as_json:
        _show_rows(sample, prompt, fields_of(plan.job.json_schema, items), items)
    answers = [{"row": at, "output": r["output"], "error": r["error"]} for at, _, r in sample.lines]
    show_review(Summary(tally, review.scores, review.comparison), as_json, answers=answers)
    _show_sharing(sample, late)
    say(
        f"{len(sample.lines):,} rows took {duration(sample.seconds)}, so all {total:,} would take "
        f"about {duration(sample.projected_seconds(total))}. A sample that is smaller than the "
        "batch runs slower than the whole will. No output was written, and a full run with the "
        "same settings will use these answers."
    )
    if tally.failed:
        raise typer.Exit(1)


def _show_rows(sample: Sample, prompt: str, fields: list[Field], items: Field | None) -> None:
    table, errors = [], {}
    for index, row, rest in sample.lines:
        text = row.json
        if row.pages is not None:
            text = f"{row.place}: {row.cells['text']}"
        elif not rest["error"]:
            text = " ".join(cells_for(prompt, row.seen).values())
        if rest["error"]:
            errors[index] = rest["error"]
        text = " ".join(text[:400].split())
        text = text[:79] + "…" * (len(text) > 79)
        for line in exploded(rest, items) if items else [rest]:
            table.append([str(index), text, *(_cell(each, line) for each in fields)])
            text = ""
    show_table(["row", "input", *(each.name for each in fields)], table)
    for index, error in errors.items():
        say(f"row {index} failed as {error['code']}: {error['message']}")


def _show_sharing(sample: Sample, late: int) -> None:
    prompt, shared, answer = (
        sample.typical(f"{n}_tokens") for n in ("prompt", "cached", "completion")
    )
    if prompt and len(sample.lines) > 1:
        say(
            f"A typical row has {prompt:,} tokens of prompt, of which {shared:,} are shared with "
            f"the other rows and computed once, and {answer:,} tokens of answer."
        )
    if late > 0:
        say(
            f"{late:,} tokens of the prompt come after a column, so each row computes them again. "
            f"Moving them before the first column, or into --system, would save about "
            f"{late / max(late, prompt - shared + answer):.0%} of the work."
        )


def _cell(field: Field, rest: dict[str, Any]) -> str:
    share = field.confidence(rest.get("confidence") or {})
    notes = [] if share is None else [f"{share:.0%}"]
    notes += ["truncated"] * ("truncated" in rest)
    for key, note in _NOTES.items():
        notes += [note] * any(map(field.covers, rest.get(key) or ()))
    return as_text(field.value(rest["output"])) + (f" ({', '.join(notes)})" if notes else "")
