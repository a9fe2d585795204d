import contextlib
import sqlite3
import sys
import time
from pathlib import Path

import psutil

MLXQ = str(Path(sys.executable).with_name("mlxq"))
ROOT = Path(__file__).parents[1]

PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 12},
        "age": {"type": "integer", "minimum": 0, "maximum": 120},
        "pet": {"enum": ["cat", "dog", None]},
    },
    "required": ["name", "age", "pet"],
    "additionalProperties": False,
}

EOS = 2

ENDLESS = {"prompt": "Go on.", "max_tokens": 1_000_000, "logit_bias": {str(EOS): -100}}
"""On a tiny model, a job that runs until it is stopped."""

ONLY_MLXQ = {"pattern": "mlxq-*", "matcher": "glob", "limit": 1, "timeout": 30}
"""Sends a control command to the mlxq worker, and not to the web app's."""


def whole_lines(path):
    """A log's text, without a last line that is still being written."""
    written = path.read_bytes()
    return written[: written.rfind(b"\n") + 1].decode()


def is_alive(pid):
    """Whether a process runs. It asks once, as the process may end between two questions."""
    try:
        return psutil.Process(pid).status() not in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)
    except psutil.NoSuchProcess:
        return False


def stored(output, table):
    """How many records a table of a run's database has so far."""
    with (
        contextlib.suppress(sqlite3.Error),
        contextlib.closing(
            sqlite3.connect(f"file:{output}.mlxq/run.sqlite?mode=ro", uri=True)
        ) as db,
    ):
        return db.execute(f"SELECT count(*) FROM {table}").fetchone()[0]
    return 0


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)
    return value
