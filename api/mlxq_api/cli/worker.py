"""`mlxq worker`."""

import logging
import os
from pathlib import Path
from typing import Annotated

from typer import Option

from mlxq_api.cli import options
from mlxq_api.cli.terminal import leave, log_to_terminal


def worker(
    model: options.OwnModel = None,
    redis: options.Broker = None,
    name: options.Name = None,
    max_batch: options.MaxBatch = None,
    memory: options.Memory = None,
    adapter: options.Adapter = None,
    result_backend: options.ResultBackend = None,
    result_expires: options.ResultExpires = None,
    celery_config: options.CeleryConfig = None,
    drain: options.Drain = None,
    lease: options.Lease = None,
    step_timeout: options.StepTimeout = None,
    log_format: options.LogFormat = None,
    env_file: Annotated[
        Path | None, Option(help="A JSON object of variables, as `mlxq service install` writes.")
    ] = None,
    without: Annotated[list[str] | None, Option(hidden=True)] = None,
) -> None:
    """Keep a model loaded and run the jobs on the queue."""
    from mlxq.errors import SetupError
    from mlxq.files import read_json
    from mlxq.settings import read_settings
    from mlxq_api.runners import engine_options

    if env_file:
        if not isinstance(variables := read_json(env_file), dict):
            raise SetupError(f"{env_file} must hold a JSON object")
        os.environ.update({name: str(value) for name, value in variables.items()})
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
        log_format=log_format,
    )
    # The benchmark turns optimisations off by name.
    engine = engine_options(settings, **dict.fromkeys(without or (), False))
    from mlxq_worker.consumer.worker import Worker

    log_to_terminal(logging.INFO, settings.log_format)
    leave(Worker(settings, engine).run())
