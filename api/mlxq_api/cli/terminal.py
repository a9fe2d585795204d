"""Messages for the person at the terminal. Standard output is kept for results."""

import logging
import os
import sys
from typing import NoReturn

from rich.console import Console

console = Console(stderr=True)


def say(message: str) -> None:
    console.print(message, markup=False, highlight=False, emoji=False, soft_wrap=True)


def log_to_terminal(level: int) -> None:
    """Our own logs from `level` up. Libraries give only warnings: Celery's info quotes results."""
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("mlxq_worker").setLevel(level)


def leave(status: int) -> NoReturn:
    """Exit now. An engine's thread that is loading or hung aborts if Python shuts down under it."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
