"""`mlxq up`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from mlxq_api.cli import options


def _port(usual: int) -> object:
    return Option(min=1, max=65535, show_default=f"{usual}, or any that is free")


def up(
    model: options.OwnModel = None,
    name: options.Name = None,
    max_batch: options.MaxBatch = None,
    memory: options.Memory = None,
    adapter: options.Adapter = None,
    data: Annotated[
        Path | None, Option(help="For Redis's data and the logs.", show_default="mlxq's own folder")
    ] = None,
    redis_port: Annotated[int | None, _port(6379)] = None,
    port: Annotated[int | None, _port(8000)] = None,
    flower_port: Annotated[int | None, _port(5555)] = None,
    log_format: options.LogFormat = None,
) -> None:
    """Start a private Redis, a worker, the API and Flower, all on loopback."""
    import logging

    import typer

    from mlxq.settings import read_settings
    from mlxq_api.cli.terminal import log_to_terminal
    from mlxq_api.stack import run_stack

    settings = read_settings(
        model=model,
        name=name,
        max_batch=max_batch,
        memory=memory,
        adapter=adapter,
        log_format=log_format,
    )
    log_to_terminal(logging.INFO, settings.log_format)
    run_stack(settings, data or Path(typer.get_app_dir("mlxq")), redis_port, port, flower_port)
