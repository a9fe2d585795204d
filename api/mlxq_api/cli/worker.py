"""`mlxq worker`."""

import logging
from typing import Annotated

from typer import Option

from mlxq.settings import read_settings
from mlxq_api.cli import options
from mlxq_api.cli.engine import engine_options
from mlxq_api.cli.terminal import leave, log_to_terminal


def worker(
    model: Annotated[str | None, Option(help="A Hugging Face id or a folder.")] = None,
    redis: Annotated[
        str | None,
        Option(metavar="URL", help="The broker.", show_default="localhost"),
    ] = None,
    name: Annotated[
        str | None,
        Option(help="It also reads the queue mlxq.NAME.", show_default="the model's last part"),
    ] = None,
    max_batch: options.MaxBatch = None,
    memory: options.Memory = None,
    adapter: options.Adapter = None,
    result_backend: options.ResultBackend = None,
    result_expires: Annotated[
        int | None,
        Option(
            metavar="SECONDS", help="How long results stay; 0 is for ever.", show_default="7 days"
        ),
    ] = None,
    celery_config: options.CeleryConfig = None,
    drain: Annotated[
        float | None,
        Option(
            metavar="SECONDS", help="How long running jobs get after SIGTERM.", show_default="10"
        ),
    ] = None,
    lease: Annotated[
        float | None,
        Option(
            metavar="SECONDS", help="How long a silent worker keeps its jobs.", show_default="15"
        ),
    ] = None,
    step_timeout: Annotated[
        float | None,
        Option(metavar="SECONDS", help="A longer step counts as a hang.", show_default="300"),
    ] = None,
    without: Annotated[list[str] | None, Option(hidden=True)] = None,
) -> None:
    """Keep a model loaded and run the jobs on the queue."""
    settings = read_settings(
        model=model,
        redis_url=redis,
        name=name,
        max_batch=max_batch,
        memory=memory,
        adapter=adapter,
        result_backend=result_backend,
        result_expires=result_expires,
        celery_config=celery_config,
        drain=drain,
        lease=lease,
        step_timeout=step_timeout,
    )
    # The benchmark turns optimisations off by name.
    engine = engine_options(settings, **dict.fromkeys(without or (), False))
    from mlxq_worker.consumer.worker import Worker

    log_to_terminal(logging.INFO)
    leave(Worker(settings, engine).run())
