"""Writes CSV and TSV."""

import csv
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from mlxq.text import as_text
from mlxq_bulk.cells import FORMULA
from mlxq_bulk.writers import Column, Formula, Line

log = logging.getLogger("mlxq.bulk")


def write_delimited(
    path: Path, columns: list[Column], lines: Iterable[Line], delimiter: str
) -> None:
    guarded = 0

    def cell(value: Any) -> str:
        nonlocal guarded
        text = as_text(value)
        if isinstance(value, str) and FORMULA.match(text) and type(value) is not Formula:
            guarded += 1
            return f"'{text}"
        return text

    # Without the byte-order mark, Excel reads UTF-8 as a code page.
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerow(cell(column.name) for column in columns)
        writer.writerows(map(cell, line.values) for line in lines)
    if guarded:
        log.warning(
            "%s cell(s) would open as formulas, and have a ' in front. "
            "xlsx, Parquet and JSONL keep them as they are.",
            f"{guarded:,}",
        )
