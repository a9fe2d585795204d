"""`mlxq update`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from mlxq_api.cli import options
from mlxq_api.cli.extract import FLAGS, show_run

_FLAGS = {name: flag for name, flag in FLAGS.items() if name != "update"}


@options.with_flags(_FLAGS)
def update(
    context: Context,
    output: Annotated[Path, Argument(metavar="OUTPUT", help="The output of an earlier run.")],
    source: Annotated[
        list[str] | None,
        Argument(metavar="[IN]", help="The new input.", show_default="the last one"),
    ] = None,
    prompt: Annotated[
        str | None,
        Option(help="What the model reads for a row. Each {column} is filled from that row."),
    ] = None,
    **flags: Any,
) -> None:
    """Run the rows that are new or have changed, with an earlier run's settings.

    A flag that you type overrides the stored setting.
    """
    from mlxq_api import bulk

    given = options.given_flags(context, flags)
    show_run(
        lambda **more: bulk.update(output, source or None, prompt=prompt, **more), output, given
    )
