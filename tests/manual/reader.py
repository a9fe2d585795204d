"""Follows a page of the manual as its reader would. `python -m tests.manual.reader PAGE` shows how.

It saves each block that comes after the words "as `NAME`:", and runs each command of a `console`
block. The usual ports become free ones, and the hub's address becomes loopback. A command must
succeed, and print the first words that the page shows for it.
"""

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from mlxq_api.processes import free_port
from tests.models import smol_folder
from tests.support import ROOT, wait_for

_BLOCK = re.compile(r"(?:as `([\w.]+)`:\n\n)?^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)
_COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
_SERVER = re.compile(r"mlxq (up|worker|api|flower|review)\b|celery .* worker|redis-server")
_HUB = "192.168.1.20"


def _words(text):
    """A text's words, without those that differ between machines and between runs."""
    return [word for word in text.split() if not re.search(r"[\d@/]", word)]


def _shows(output, line):
    return " ".join(_words(line)[:3]) in " ".join(_words(output))


def _prose(shown):
    return [line for line in shown.splitlines() if line.strip() and line[0] not in ".┏┃┡│└"]


class Reader:
    def __init__(self, folder, on_output=lambda command, output: None):
        self._folder, self._on_output = folder, on_output
        self._ports = {usual: str(free_port()) for usual in ("6379", "8000", "5555")}
        self._servers = contextlib.ExitStack()
        (folder / "examples").symlink_to(ROOT / "examples")
        self._env = os.environ | {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "MLXQ_MODEL": str(self._named_model()),
            "MLXQ_REDIS_URL": self._own("redis://localhost:6379/0"),
            "PYTHONUNBUFFERED": "1",
            "C_FORCE_ROOT": "1",
        }

    def follow(self, page):
        with self._servers:
            for name, language, text in _BLOCK.findall(page.read_text()):
                if name:
                    (self._folder / name).write_text(self._own(text))
                for command, shown in _COMMAND.findall(text) if language == "console" else ():
                    run = self._start if _SERVER.search(command) else self.run
                    self._on_output(command, run(self._own(command), _prose(shown)))

    def _named_model(self):
        (link := self._folder / ".models" / "SmolLM2-360M-Instruct").parent.mkdir()
        link.symlink_to(smol_folder())
        return link

    def _own(self, text):
        text = re.sub(r"\b(6379|8000|5555)\b", lambda usual: self._ports[usual[0]], text)
        redis, api, flower = self._ports.values()
        flags = f"--data=data --redis-port={redis} --port={api} --flower-port={flower}"
        return re.sub(r"^mlxq up\b", f"mlxq up {flags}", text).replace(_HUB, "127.0.0.1")

    def run(self, command, shown=()):
        script = f"set -e\n{command}\nenv -0 > .env"
        done = subprocess.run(["bash", "-c", script], stdout=subprocess.PIPE, **self._options())
        assert done.returncode == 0, (command, done.stdout)
        assert not shown or _shows(done.stdout, shown[0]), (command, done.stdout)
        variables = (self._folder / ".env").read_text().split("\0")[:-1]
        self._env = dict(each.split("=", 1) for each in variables)
        return done.stdout

    def _start(self, command, shown):
        """A server is ready once it has printed the last line that the page shows."""
        log = self._servers.enter_context(tempfile.NamedTemporaryFile())  # noqa: SIM115
        server = subprocess.Popen(["bash", "-c", command], stdout=log, **self._options())

        def stop():
            server.send_signal(signal.SIGINT)
            server.wait(60)

        def is_ready():
            assert server.poll() is None, (command, Path(log.name).read_text())
            return _shows(Path(log.name).read_text(), shown[-1])

        self._servers.callback(stop)
        wait_for(is_ready, 240)
        if "review" in command:
            stop()
        return Path(log.name).read_text()

    def _options(self):
        return {"cwd": self._folder, "env": self._env, "stderr": subprocess.STDOUT, "text": True}


if __name__ == "__main__":
    for each in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as scratch:
            reader = Reader(
                Path(scratch), lambda *said: print("$ {}\n{}".format(*said), flush=True)
            )
            reader.follow(Path(each))
