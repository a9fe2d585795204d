"""The files that have launchd or systemd keep a worker running."""

import os
import plistlib
import pwd
import shlex
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Unit:
    path: Path
    text: str
    start: str
    stop: str
    """`start` and `stop` are the shell commands that the user is told to run."""


@dataclass(frozen=True)
class Service:
    label: str
    command: list[str]
    stop_seconds: int
    folder: Path | None
    """Where the unit is written. With None, it goes where the system looks for a user's units."""
    at_boot: bool
    """It starts before anyone logs in, so root has to install it. It still runs as this user."""


def launchd(service: Service) -> Unit:
    path = (service.folder or Path.home() / "Library/LaunchAgents") / f"{service.label}.plist"
    log = str(Path.home() / "Library/Logs" / f"{service.label}.log")
    job = {
        "Label": service.label,
        "ProgramArguments": service.command,
        "WorkingDirectory": str(Path.cwd()),
        "RunAtLoad": True,
        "KeepAlive": True,
        "ThrottleInterval": 10,
        "ExitTimeOut": service.stop_seconds,
        "ProcessType": "Interactive",  # Any other kind has its CPU and its disk throttled.
        "StandardOutPath": log,
        "StandardErrorPath": log,
    }
    if service.at_boot:
        job |= {"UserName": _user(), "EnvironmentVariables": {"HOME": str(Path.home())}}
        installed = f"/Library/LaunchDaemons/{path.name}"
        start = f"{_install(path, installed)} && sudo launchctl bootstrap system {installed}"
        stop = f"sudo launchctl bootout system {installed} && sudo rm {installed}"
    else:
        target = f"gui/$(id -u) {shlex.quote(str(path))}"
        start, stop = f"launchctl bootstrap {target}", f"launchctl bootout {target}"
    return Unit(path, plistlib.dumps(job).decode(), start, stop)


def systemd(service: Service) -> Unit:
    path = (service.folder or Path.home() / ".config/systemd/user") / f"{service.label}.service"
    network = "Wants=network-online.target\nAfter=network-online.target\n" * service.at_boot
    user = f"User={_user()}\n" * service.at_boot
    text = f"""\
[Unit]
Description=mlxq worker
StartLimitIntervalSec=0
{network}
[Service]
{user}ExecStart={" ".join(map(_quoted, service.command))}
WorkingDirectory={str(Path.cwd()).replace("%", "%%")}
Restart=always
RestartSec=10
KillMode=mixed
TimeoutStopSec={service.stop_seconds}

[Install]
WantedBy={"multi-user" if service.at_boot else "default"}.target
"""
    if service.at_boot:
        install = _install(path, f"/etc/systemd/system/{path.name}")
        start = f"{install} && sudo systemctl enable --now {path.name}"
        return Unit(path, text, start, f"sudo systemctl disable --now {path.name}")
    start = f"systemctl --user enable --now {shlex.quote(str(path))} && loginctl enable-linger"
    return Unit(path, text, start, f"systemctl --user disable --now {path.name}")


def _install(path: Path, target: str) -> str:
    return f"sudo install -m 644 {shlex.quote(str(path))} {target}"


def _user() -> str:
    return pwd.getpwuid(os.getuid()).pw_name


def _quoted(word: str) -> str:
    escapes = {"\\": "\\\\", '"': '\\"', "%": "%%", "$": "$$", "\n": "\\n"}
    return f'"{word.translate(str.maketrans(escapes))}"'
