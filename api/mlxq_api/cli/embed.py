"""`mlxq embed`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from mlxq.errors import SetupError
from mlxq_api.cli import options
from mlxq_api.cli.options import flag

_JOB = {
    "prompt_name": flag(str, "One of the model's own prefixes, such as query.", metavar="NAME"),
    "truncate": flag(bool, "Cut a text that is too long, and mark its row.", "--truncate"),
    "dimensions": flag(int, "Keep only the first N numbers of each vector.", metavar="N"),
}
_WHERE = {name: given for name, given in options.WHERE.items() if name != "adapter"}


@options.with_flags(_JOB, options.READING, options.DOCUMENTS, options.RUN, _WHERE)
def embed(
    source: Annotated[
        list[str],
        Argument(
            metavar="IN", help="A table, documents, a folder or a glob. Give - for standard input."
        ),
    ],
    output: Annotated[Path, Option("--output", "-o", help="The .parquet or .jsonl file to write.")],
    prompt: Annotated[
        str, Option(help="What the model reads for a row. Each {column} is filled from that row.")
    ] = "{text}",
    **flags: Any,
) -> None:
    """Compute an embedding for each row or document.

    If the run is interrupted, the same command goes on from where it stopped.
    """
    from mlxq.tasks import EMBEDDING
    from mlxq_api.bulk.plain import run_plan
    from mlxq_api.cli.progress import finish, showing_progress
    from mlxq_api.runners import Where, take_options
    from mlxq_bulk.outputs.lines import LinesOutput
    from mlxq_bulk.outputs.tables import TableOutput
    from mlxq_bulk.plans.embedding import EmbeddingPlan
    from mlxq_bulk.readers.opening import open_source
    from mlxq_bulk.settings import ReadSettings
    from mlxq_bulk.writers.embeddings import EmbeddingWriter

    if (suffix := output.suffix.lower()) not in (".parquet", ".jsonl"):
        raise SetupError(
            f"the output is Parquet or JSONL: name it {output.with_suffix('.parquet')}"
        )
    plan = EmbeddingPlan(prompt, {name: flags.pop(name) for name in _JOB})
    flags["prompt"] = prompt
    where, reading = take_options(Where, flags), ReadSettings.take(flags).read_options()
    with open_source(source, reading, output) as rows, showing_progress() as on_progress:
        is_table = suffix == ".parquet"
        written = TableOutput(output, EmbeddingWriter(), rows) if is_table else LinesOutput(output)
        tally = run_plan(rows, plan, written, where, EMBEDDING, **flags, on_progress=on_progress)
    finish(tally, output, cure_for_cuts="")
