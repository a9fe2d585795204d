"""`mlxq up`."""

import logging
from pathlib import Path
from typing import Annotated, Any

from typer import Option, get_app_dir

from mlxq_api.cli import options
from mlxq_api.cli.terminal import log_to_terminal


def _port(server: str, usual: int) -> object:
    return Option(
        help=f"The port of {server}.",
        min=1,
        max=65535,
        show_default=f"{usual}, or any that is free",
    )


@options.with_flags(options.WORKER)
def up(
    data: Annotated[
        Path | None,
        Option(help="The folder for Redis's data and the logs.", show_default="mlxq's own folder"),
    ] = None,
    redis_port: Annotated[int | None, _port("Redis", 6379)] = None,
    port: Annotated[int | None, _port("the API", 8000)] = None,
    flower_port: Annotated[int | None, _port("Flower", 5555)] = None,
    **flags: Any,
) -> None:
    """Start a private Redis, a worker, the API and Flower, all on loopback."""
    from mlxq.settings import read_settings
    from mlxq_api.cli.several_models import settings_of_each
    from mlxq_api.stack import run_stack

    settings = read_settings(**flags)
    log_to_terminal(logging.INFO, settings.log_format)
    models = len(settings_of_each(settings))
    run_stack(settings, models, data or Path(get_app_dir("mlxq")), redis_port, port, flower_port)
