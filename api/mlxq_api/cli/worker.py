"""`mlxq worker`."""

import logging
from typing import Annotated

import typer
from typer import Option

from mlxq.settings import read_settings
from mlxq_api.cli import options
from mlxq_api.cli.engine import engine_options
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
    memory: options.Memory = None,
    adapter: options.Adapter = None,
    without: Annotated[list[str] | None, Option(hidden=True)] = None,
) -> None:
    """Keep a model loaded and run the jobs on the queue."""
    settings = read_settings(
        model=model, redis_url=redis, name=name, max_batch=max_batch, memory=memory, adapter=adapter
    )
    # The benchmark turns optimisations off by name.
    engine = engine_options(settings, **dict.fromkeys(without or (), False))
    from mlxq.connection import connect

    connect(settings.redis_url).close()  # Before the slow imports, and the slower model.
    from mlxq_worker.consumer.main import run_worker

    log_to_terminal(logging.INFO)
    raise typer.Exit(run_worker(settings.redis_url, engine))
