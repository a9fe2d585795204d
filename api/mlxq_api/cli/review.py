"""Prints the results of `--sample` and `--gold`."""

from typing import Any

import typer

from mlxq.bulk.fields import Field, fields_of
from mlxq.bulk.rows import as_text
from mlxq.bulk.run import survey
from mlxq.bulk.sample import take_sample
from mlxq.bulk.score import FieldScore, Scorer
from mlxq.bulk.source import open_source
from mlxq.bulk.template import find_column
from mlxq.names import BULK_PRIORITY
from mlxq_api.bulk import sort_options
from mlxq_api.cli.progress import duration
from mlxq_api.cli.terminal import say, show_table


def show_sample(
    count: int, source: str, prompt: str, schema: str | None, gold: list[str] | None, **options: Any
) -> None:
    plan, reading, where = sort_options(prompt, schema, options)
    fields = fields_of(plan.job.json_schema)
    scorer = Scorer(gold or [], fields)
    with open_source(source, reading) as rows:
        total, _ = survey(rows, plan)
        if gold:
            scorer.check(rows.rows())
        with where.open(BULK_PRIORITY) as runner:
            sample = take_sample(rows, plan, runner, count)

    table, errors = [], {}
    for index, (row, rest) in enumerate(sample.lines):
        scorer.add(row, rest)
        text = row.json
        if not rest["error"]:
            text = " ".join(
                as_text(row.cells.get(find_column(c, row.cells) or c)) for c in reading.columns
            )
        else:
            errors[index] = rest["error"]
        text = " ".join(text[:400].split())
        table.append(
            [str(index), text[:79] + "…" * (len(text) > 79), *(_cell(f, rest) for f in fields)]
        )
    show_table(["row", "input", *(each.name for each in fields)], table)
    for index, error in errors.items():
        say(f"row {index} failed as {error['code']}: {error['message']}")
    show_scores(scorer.scores)
    say(
        f"{len(table):,} rows took {duration(sample.seconds)}, so all {total:,} would take about "
        f"{duration(sample.projected_seconds(total))}. A sample that is smaller than the batch "
        "runs slower than the whole will. Nothing was written."
    )
    if errors:
        raise typer.Exit(1)


def show_scores(scores: dict[str, FieldScore]) -> None:
    if not scores:
        return
    whole = FieldScore(sum(s.right for s in scores.values()), sum(s.known for s in scores.values()))
    rows = [
        [
            name,
            f"{score.accuracy:.1%}",
            f"{score.right:,} of {score.known:,}",
            "\n".join(f"{a} → {b} ({n:,})" for (a, b), n in score.mistakes.most_common(3)),
        ]
        for name, score in [*scores.items(), ("all fields", whole)]
    ]
    show_table(["field", "accuracy", "right", "commonest mistakes: known → answer"], rows)


def _cell(field: Field, rest: dict[str, Any]) -> str:
    share = field.confidence(rest.get("confidence") or {})
    notes = [] if share is None else [f"{share:.0%}"]
    for key, note in (("ambiguous", "ambiguous: see --locale"), ("not_in_source", "not in source")):
        notes += [note] * any(map(field.covers, rest.get(key) or ()))
    return as_text(field.value(rest["output"])) + (f" ({', '.join(notes)})" if notes else "")
