"""`mlxq learn`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from mlxq_api.cli import terminal
from mlxq_api.cli.review import Output
from mlxq_api.cli.terminal import say, show_table

if TYPE_CHECKING:
    from mlxq_bulk.learning.verdict import Estimate, LearnSummary


def learn(
    output: Output,
    folder: Annotated[
        Path,
        Option(
            "--output",
            "-o",
            metavar="FOLDER",
            help="The folder to write the adapter and its recipe to.",
        ),
    ],
    gold: Annotated[
        list[str] | None,
        Option(help="Learn from these known answers too.", metavar="[FIELD=]COLUMN|FILE"),
    ] = None,
    teacher: Annotated[
        str | None,
        Option(
            help="A larger model, whose answers to unchecked rows are learned too.", metavar="MODEL"
        ),
    ] = None,
    teacher_rows: Annotated[
        int | None, Option(help="How many rows the teacher answers.", show_default="256")
    ] = None,
    model: Annotated[
        str | None, Option(help="The model to train.", show_default="the run's")
    ] = None,
    memory: Annotated[
        str | None,
        Option(
            help="The most memory to use, such as 12GB.",
            metavar="SIZE",
            show_default="from the device",
        ),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print the figures as JSON.")] = False,
) -> None:
    """Train an adapter on a run's checked rows, and test it on rows that it has not seen."""
    from mlxq.recipe.files import LEARNED
    from mlxq_api.bulk import learning

    try:
        summary = learning.learn(output, folder, gold, teacher, model, memory, teacher_rows)
    except KeyboardInterrupt:
        say("Interrupted. The same command goes on from here.")
        raise
    if as_json:
        print(summary.model_dump_json())
        return
    _show(summary)
    command = shlex.join(["mlxq", "update", str(output), "--recipe", str(folder / LEARNED)])
    advice = "To use it" if summary.verdict == "better" else "To use it all the same"
    say(f"It is in {folder}. {advice}, run `{command}`.")


def _show(summary: "LearnSummary") -> None:
    taught = f", {summary.from_teacher:,} of them the teacher's" * bool(summary.from_teacher)
    say(f"Learned from {summary.learned:,} rows{taught}.", terminal.output)
    for cause, count in summary.left_out.items():
        say(f"Left out {count:,} row(s), because {cause}.", terminal.output)
    both = summary.before, summary.after
    rows = [[name, *(_cell(each.fields[name]) for each in both)] for name in summary.after.fields]
    rows.append(["all fields", *(_cell(each.accuracy) for each in both)])
    rows.append(["rows a second", *(_cell(each.rows_a_second) for each in both)])
    what = "agreement" if summary.judged_by == "teacher" else "accuracy"
    names = f"before: {summary.before.model}", f"after: {summary.after.model} + adapter"
    show_table([f"{what} (95% interval)", *names], rows)
    for sentence in summary.sentences():
        say(sentence, terminal.output)


def _cell(figure: "Estimate") -> str:
    return f"{figure.value:.2f} ({figure.low:.2f} to {figure.high:.2f})"
