"""`mlxq worker`."""

import logging
import os
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from mlxq.errors import SetupError
from mlxq_api.cli import options
from mlxq_api.cli.terminal import exit_now, log_to_terminal


@options.with_flags(options.WORKER, options.REDIS)
def worker(
    env_file: Annotated[
        Path | None, Option(help="A JSON object of variables, as `mlxq service install` writes.")
    ] = None,
    without: Annotated[list[str] | None, Option(hidden=True)] = None,
    **flags: Any,
) -> None:
    """Keep a model loaded and run the jobs on the queue."""
    from mlxq.files import read_json
    from mlxq.settings import read_settings
    from mlxq_api.runners import engine_options

    if env_file:
        if not isinstance(variables := read_json(env_file), dict):
            raise SetupError(f"{env_file} must hold a JSON object")
        os.environ.update({name: str(value) for name, value in variables.items()})
    settings = read_settings(**flags)
    if paired := [alias for alias in settings.aliases if "=" in alias]:
        raise SetupError(f"--alias {paired[0]}: only `mlxq up` takes a model there; give the name")
    # The benchmark turns optimisations off by name.
    engine = engine_options(settings, **dict.fromkeys(without or (), False))
    from mlxq_worker.consumer.worker import Worker

    log_to_terminal(logging.INFO, settings.log_format)
    exit_now(Worker(settings, engine).run())
