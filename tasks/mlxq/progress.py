"""How far a run or a batch has got, as its command tells the operator."""

import hashlib
import os
import socket
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel

from mlxq.text import whole_text

NAMED_ROWS = 100
"""A run names this many of its failed rows for each code, and counts the others."""


def can_estimate(ran: int, to_run: int) -> bool:
    """A batch's rows end in bursts, so the first few say nothing about the time that is left."""
    return ran > 0 and ran >= min(64, to_run / 4)


def id_of_run(output: Path) -> str:
    return hashlib.sha256(os.fsencode(f"{socket.gethostname()} {output.resolve()}")).hexdigest()[:8]


class Failures(BaseModel):
    """The rows that have failed with one code."""

    count: int = 0
    rows: list[str] = []


@dataclass
class RunProgress:
    """The command writes to it, and another thread reads it."""

    id: str
    name: str
    rows: int = 0
    done: int = 0
    """The rows that have failed are counted too."""
    ran: int = 0
    """How many rows this command has run itself."""
    failures: dict[str, Failures] = field(default_factory=dict)
    is_cancelled: bool = False
    was_cancelled: bool = False
    """Whether the jobs that an earlier command of this run had sent were revoked by a cancel."""

    def __post_init__(self) -> None:
        self.name = whole_text(self.name)

    def fail(self, code: str, row: str) -> None:
        failures = self.failures.setdefault(code, Failures())
        failures.count += 1
        if len(failures.rows) < NAMED_ROWS:
            failures.rows.append(whole_text(row[:200]))
