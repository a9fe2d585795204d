"""The files that have launchd or systemd keep a worker running."""

import plistlib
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


def launchd(label: str, command: list[str], stop_seconds: int, folder: Path | None) -> Unit:
    path = (folder or Path.home() / "Library/LaunchAgents") / f"{label}.plist"
    log = str(Path.home() / "Library/Logs" / f"{label}.log")
    job = {
        "Label": label,
        "ProgramArguments": command,
        "WorkingDirectory": str(Path.cwd()),
        "RunAtLoad": True,
        "KeepAlive": True,
        "ThrottleInterval": 10,
        "ExitTimeOut": stop_seconds,
        "ProcessType": "Interactive",  # Any other kind has its CPU and its disk throttled.
        "StandardOutPath": log,
        "StandardErrorPath": log,
    }
    target = f"gui/$(id -u) {shlex.quote(str(path))}"
    text = plistlib.dumps(job).decode()
    return Unit(path, text, f"launchctl bootstrap {target}", f"launchctl bootout {target}")


def systemd(label: str, command: list[str], stop_seconds: int, folder: Path | None) -> Unit:
    path = (folder or Path.home() / ".config/systemd/user") / f"{label}.service"
    text = f"""\
[Unit]
Description=mlxq worker
StartLimitIntervalSec=0

[Service]
ExecStart={" ".join(map(_quoted, command))}
WorkingDirectory={str(Path.cwd()).replace("%", "%%")}
Restart=always
RestartSec=10
KillMode=mixed
TimeoutStopSec={stop_seconds}

[Install]
WantedBy=default.target
"""
    start = f"systemctl --user enable --now {shlex.quote(str(path))} && loginctl enable-linger"
    return Unit(path, text, start, f"systemctl --user disable --now {path.name}")


def _quoted(word: str) -> str:
    escapes = {"\\": "\\\\", '"': '\\"', "%": "%%", "$": "$$", "\n": "\\n"}
    return f'"{word.translate(str.maketrans(escapes))}"'
