"""The commands, and how their errors end the process."""

import sys
from typing import Any

import typer

from mlxq.errors import GaveUp, SetupError
from mlxq_api.cli.api import api
from mlxq_api.cli.batch import batch
from mlxq_api.cli.doctor import doctor
from mlxq_api.cli.embed import embed
from mlxq_api.cli.export import export
from mlxq_api.cli.extract import extract
from mlxq_api.cli.flower import flower
from mlxq_api.cli.generate import generate
from mlxq_api.cli.jobs import jobs, retry
from mlxq_api.cli.keys import keys
from mlxq_api.cli.learn import learn
from mlxq_api.cli.pausing import cancel, pause, resume
from mlxq_api.cli.recipes import push, recipes
from mlxq_api.cli.review import audit, review
from mlxq_api.cli.service import service
from mlxq_api.cli.status import result, status
from mlxq_api.cli.stopping import forget, revoke
from mlxq_api.cli.terminal import exit_now, say, show_notices
from mlxq_api.cli.tune import tune
from mlxq_api.cli.up import up
from mlxq_api.cli.update import update
from mlxq_api.cli.usage import usage
from mlxq_api.cli.worker import worker
from mlxq_api.network import raise_open_files_limit

INTERRUPTED = 130

app = typer.Typer(
    help="Run language models on MLX over tables, documents and the jobs of a Celery queue.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
_GROUPS: dict[str, list[Any]] = {
    "Turn files into answers": [extract, update, export, embed, batch, generate],
    "Check the answers, and learn from them": [review, audit, learn],
    "Serve an app": [up, worker, api, push, recipes],
    "Watch and control the queues": [
        status,
        jobs,
        result,
        pause,
        resume,
        retry,
        revoke,
        cancel,
        flower,
    ],
    "Serve several customers": [usage, forget],
    "Set up a machine": [doctor, tune],
}
_PASSES_FLAGS_ON = {"allow_extra_args": True, "ignore_unknown_options": True}

for title, commands in _GROUPS.items():
    for command in commands:
        settings = _PASSES_FLAGS_ON if command is flower else None
        app.command(rich_help_panel=title, context_settings=settings)(command)
app.add_typer(keys, name="keys", rich_help_panel="Serve several customers")
app.add_typer(service, name="service", rich_help_panel="Set up a machine")


def main() -> None:
    show_notices()
    raise_open_files_limit()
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
            exit_now(INTERRUPTED)
        raise
