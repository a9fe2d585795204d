"""`mlxq doctor`."""

from collections.abc import Iterator
from typing import Annotated, Any

import typer
from typer import Option

from mlxq_api.cli import options
from mlxq_api.doctor import Finding


@options.with_flags(options.MODEL, options.REDIS)
def doctor(
    load: Annotated[
        bool, Option(help="Load the model and test it. This takes memory beside any worker's.")
    ] = True,
    **flags: Any,
) -> None:
    """Check this machine, the model, Redis and the producer's settings."""
    from mlxq.settings import read_settings

    has_failed = False
    for finding in _findings(read_settings(**flags), load):
        print(f"{finding.verdict:<5} {finding.subject:<9} {finding.text}", flush=True)
        has_failed |= finding.verdict == "FAIL"
    raise typer.Exit(int(has_failed))


def _findings(settings: Any, load: bool) -> Iterator[Finding]:
    from mlxq.errors import SetupError
    from mlxq_api.doctor.queue import check_queue
    from mlxq_api.runners import engine_options

    yield from check_queue(settings)
    try:
        engine = engine_options(settings)
    except SetupError as error:
        yield Finding("warn", "device", f"not checked: {error}")
        return
    from mlxq_api.doctor.machine import check_device, check_model

    yield from check_device(engine)
    if load:
        yield from check_model(engine)
