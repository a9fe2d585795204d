"""`mlxq service`."""

import json
import os
import re
import sys
from enum import StrEnum, auto
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from mlxq.errors import SetupError
from mlxq_api.cli import options
from mlxq_api.cli.terminal import say
from mlxq_api.processes import MLXQ

service = typer.Typer(help="Have the system keep a worker running.", no_args_is_help=True)

_PASSED_ON = (
    "HF_TOKEN",
    "HF_HOME",
    "HF_HUB_CACHE",
    "HF_HUB_OFFLINE",
    "HF_ENDPOINT",
    "PATH",
    "XDG_CONFIG_HOME",
)


class System(StrEnum):
    launchd = auto()
    systemd = auto()


@service.command()
@options.with_flags(options.WORKER, options.REDIS)
def install(
    label: Annotated[
        str, Option(help="The service's name. Give each worker of one machine its own.")
    ] = "mlxq-worker",
    system: Annotated[
        System | None, Option(help="Which kind of unit to write.", show_default="this machine's")
    ] = None,
    folder: Annotated[
        Path | None,
        Option(help="The folder for the unit and its file of settings.", show_default="the usual"),
    ] = None,
    at_boot: Annotated[bool, Option("--at-boot", help="Start before anyone logs in.")] = False,
    **flags: Any,
) -> None:
    """Write a launchd or systemd unit for a worker, and print the command that starts it.

    The worker gets these flags, and the MLXQ_* variables that are set now.
    """
    from mlxq.extras import require
    from mlxq.settings import read_settings
    from mlxq.store.connection import celery_app
    from mlxq_api import units
    from mlxq_api.cli.several_models import settings_of_each

    require("worker")
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]*", label):
        raise SetupError("--label takes letters, digits, and . _ -")
    if not str(Path.cwd()).isprintable():
        raise SetupError("a unit cannot name this folder: run the command from another")
    settings = read_settings(**flags)
    for given in filter(None, (settings.model, *settings.models, settings.adapter)):
        is_path = given is settings.adapter or given.startswith((".", "/", "~"))
        if is_path and not Path(given).expanduser().is_dir():
            raise SetupError(f"there is no folder {given}")
    settings_of_each(settings)
    celery_app(settings)  # This reports a wrong URL now, rather than later in a log.
    variables = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    folder = folder and folder.absolute()
    secrets = (folder or Path(typer.get_app_dir("mlxq"))) / f"{label}.json"
    command = [*MLXQ, "worker", "--env-file", str(secrets)]
    is_launchd = system is System.launchd or (system is None and sys.platform == "darwin")
    # Root installs a copy of a unit for boot. In a user's own folder it would also start at login.
    folder = secrets.parent if at_boot else folder
    described = units.Service(label, command, settings.stop_seconds, folder, at_boot)
    unit = (units.launchd if is_launchd else units.systemd)(described)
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
