"""`mlxq worker`."""

import logging
from typing import Annotated

import typer
from typer import Option

from mlxq.settings import read_settings
from mlxq_api.cli import options
from mlxq_api.cli.extras import require
from mlxq_api.cli.terminal import log_to_terminal


def worker(
    model: Annotated[str | None, Option(help="A Hugging Face id or a folder.")] = None,
    redis: Annotated[
        str | None,
        Option(metavar="URL", help="The broker and result backend.", show_default="localhost"),
    ] = None,
    name: Annotated[
        str | None,
        Option(help="It also reads the queue mlxq.NAME.", show_default="the model's last part"),
    ] = None,
    max_batch: options.MaxBatch = None,
    cpu_tuning: Annotated[bool, Option(hidden=True)] = True,
) -> None:
    """Keep a model loaded and run the jobs on the queue."""
    settings = read_settings()
    require("worker")
    from mlxq.connection import connect

    url = redis or settings.redis_url
    connect(url).close()  # Before the slow imports, and the slower model.
    from mlxq_worker.consumer.main import run_worker
    from mlxq_worker.engine.options import Options

    log_to_terminal(logging.INFO)
    engine = Options(
        model=model or settings.model,
        name=name or settings.name,
        max_batch=max_batch or settings.max_batch,
        cpu_tuning=cpu_tuning,
    )
    raise typer.Exit(run_worker(url, engine))
