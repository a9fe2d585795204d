"""Leaves half-finished runs over a folder and a workbook, whose rows later releases read otherwise.

Run it as `python -m tests.released.record_inputs FOLDER`, on the released commit.
"""

import contextlib
import datetime
import sys
from pathlib import Path
from unittest import mock

import openpyxl

from benchmarks.fake_runner import FakeRunner
from mlxq_api.bulk import extract
from mlxq_api.runners import Where

FILES = {"a.html": "<p>One</p>", "b.txt": "Two", "c.html": "<p>Three</p>", "d.txt": "Four"}


def interrupt(tally):
    if tally.done == 2:
        raise KeyboardInterrupt


def record(folder):
    (folder / "pages").mkdir(parents=True)
    for name, text in FILES.items():
        (folder / "pages" / name).write_text(text)
    book = openpyxl.Workbook()
    book.active.append(["text", "day", "at", "code", "sum", "error", None, "flag"])
    for number in range(3):
        day, at = datetime.date(2026, 1, 2), datetime.datetime(2026, 1, 2)
        book.active.append([0.15 + number, day, at, 7, "=1+1", "#N/A", "x" * number, True])
        book.active.cell(number + 2, 1).number_format = "0%"
        book.active.cell(number + 2, 4).number_format = "000"
    book.save(folder / "book.xlsx")
    for name in ("pages", "book.xlsx"):
        with (
            mock.patch.object(Where, "open", return_value=contextlib.nullcontext(FakeRunner())),
            contextlib.suppress(KeyboardInterrupt),
        ):
            extract(folder / name, folder / f"{name}.jsonl", on_progress=interrupt)


if __name__ == "__main__":
    record(Path(sys.argv[1]))
