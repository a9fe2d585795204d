"""The commands, and how their errors end the process."""

import sys

import typer

from mlxq.errors import GaveUp, SetupError
from mlxq_api.cli.extract import extract
from mlxq_api.cli.generate import generate
from mlxq_api.cli.terminal import leave, say
from mlxq_api.cli.worker import worker

INTERRUPTED = 130

app = typer.Typer(
    help="Batch inference on MLX, behind a Celery queue.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(worker)
app.command()(generate)
app.command()(extract)


def main() -> None:
    try:
        app()
    except SetupError as error:
        say(f"mlxq: {error}")
        sys.exit(2)
    except GaveUp as error:
        say(f"mlxq: gave up: {error}")
        sys.exit(3)
    except SystemExit as ending:
        if ending.code == INTERRUPTED:
            leave(INTERRUPTED)
        raise
