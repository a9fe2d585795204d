"""`mlxq worker`."""

import functools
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
        Path | None, Option(help="Read settings from a file that `mlxq service install` wrote.")
    ] = None,
    without: Annotated[list[str] | None, Option(hidden=True)] = None,
    **flags: Any,
) -> None:
    """Run the jobs on the queue, with one model or with several that it loads on demand."""
    from mlxq.files import read_json
    from mlxq.settings import read_settings
    from mlxq_api.cli.several_models import settings_of_each
    from mlxq_api.runners import engine_options

    if env_file:
        if not isinstance(variables := read_json(env_file), dict):
            raise SetupError(f"{env_file} must hold a JSON object")
        os.environ.update({name: str(value) for name, value in variables.items()})
    settings = read_settings(**flags)
    # The benchmark turns optimisations off by name.
    switches = dict.fromkeys(without or (), False)
    each = [(own, engine_options(own, **switches)) for own in settings_of_each(settings)]
    from mlxq_worker.consumer.on_demand.supervisor import Supervisor
    from mlxq_worker.consumer.worker import Worker

    (set_up_log := functools.partial(log_to_terminal, logging.INFO, settings.log_format))()
    exit_now((Supervisor(each, set_up_log) if each[1:] else Worker(*each[0])).run())
