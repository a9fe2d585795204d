"""Messages for the person at the terminal. Standard output is kept for results."""

import json
import logging
import os
import re
import sys
from collections.abc import Container
from datetime import UTC, datetime
from typing import NoReturn

from rich.console import Console
from rich.table import Table
from rich.text import Text

console = Console(stderr=True)
output = Console(width=None if sys.stdout.isatty() else 250)


def say(message: str, on: Console = console) -> None:
    on.print(_escaped(message), markup=False, highlight=False, emoji=False, soft_wrap=True)


def show_table(
    header: list[str], rows: list[list[str]], whole: Container[str] = (), is_ruled: bool = True
) -> None:
    """The columns in `whole` are never wrapped, so that their cells can be copied."""
    table = Table() if is_ruled else Table(box=None, pad_edge=False)
    for name in header:
        table.add_column(Text(_escaped(name)), overflow="fold", no_wrap=name in whole)
    for row in rows:
        table.add_row(*(Text(_escaped(cell)) for cell in row))
    output.print(table)


def _escaped(text: str) -> str:
    """Escape control characters, since a user's text could hold commands to the terminal."""
    return re.sub("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda m: ascii(m[0])[1:-1], text)


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(self.format(record))


def show_notices() -> None:
    """Print warnings as plain lines, which a progress bar makes room for."""
    logging.basicConfig(level=logging.WARNING, format="%(message)s", handlers=[_Notices()])


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": time, "level": record.levelname, "message": super().format(record)}
        return json.dumps(line | getattr(record, "fields", {}))


def log_to_terminal(level: int, form: str) -> None:
    """Log mlxq from `level` up, and libraries from warnings up. Celery's info quotes results."""
    handler = logging.StreamHandler()
    plain = logging.Formatter("%(asctime)s %(levelname)s %(message)s")
    handler.setFormatter(_JsonLines() if form == "json" else plain)
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for name in ("mlxq", "mlxq_worker", "mlxq_api"):
        logging.getLogger(name).setLevel(level)


def exit_now(status: int) -> NoReturn:
    """Exit without waiting for threads. One that loads a model aborts if Python shuts down."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
