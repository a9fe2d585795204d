"""`mlxq service`."""

import json
import os
import re
import sys
from enum import StrEnum, auto
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from mlxq.errors import SetupError
from mlxq_api.cli import options
from mlxq_api.cli.terminal import say

service = typer.Typer(help="Have the system keep a worker running.", no_args_is_help=True)

_PASSED_ON = ("HF_TOKEN", "HF_HOME", "HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_ENDPOINT", "PATH")


class System(StrEnum):
    launchd = auto()
    systemd = auto()


@service.command()
def install(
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
    label: Annotated[str, Option(help="Give each worker of one machine its own.")] = "mlxq-worker",
    system: Annotated[System | None, Option(show_default="this machine's")] = None,
    folder: Annotated[Path | None, Option(help="For both files.", show_default="the usual")] = None,
) -> None:
    """Write a unit, and a file with these flags and the MLXQ_* variables. It starts nothing."""
    from mlxq.connection import celery_app
    from mlxq.extras import require
    from mlxq.settings import read_settings
    from mlxq_api import units

    require("worker")
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]*", label):
        raise SetupError("--label takes letters, digits, and . _ -")
    if not str(Path.cwd()).isprintable():
        raise SetupError("a unit cannot name this folder: run the command from another")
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
    for given in filter(None, (settings.model, settings.adapter)):
        is_path = given is settings.adapter or given.startswith((".", "/", "~"))
        if is_path and not Path(given).expanduser().is_dir():
            raise SetupError(f"there is no folder {given}")
    celery_app(settings)  # A wrong URL is told now, and not in a log.
    variables = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    folder = folder and folder.absolute()
    secrets = (folder or Path(typer.get_app_dir("mlxq"))) / f"{label}.json"
    command = [sys.executable, "-P", "-m", "mlxq_api", "worker", "--env-file", str(secrets)]
    is_launchd = system is System.launchd or (system is None and sys.platform == "darwin")
    unit = (units.launchd if is_launchd else units.systemd)(
        label, command, int(settings.drain) + 20, folder
    )
    try:
        for path in (secrets, unit.path):
            path.parent.mkdir(parents=True, exist_ok=True)
        secrets.unlink(missing_ok=True)
        secrets.touch(mode=0o600, exist_ok=False)
        secrets.write_text(json.dumps(variables | settings.variables(), indent=2))
        unit.path.write_text(unit.text)
    except OSError as error:
        raise SetupError(f"cannot write {error.filename}: {error.strerror}") from None
    say(f"Wrote {unit.path}, and its settings to {secrets}, which only you can read.")
    say(f"Start it:  {unit.start}\nStop it:   {unit.stop}")
