"""Reading a JSONL file's rows."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from mlxq.errors import SetupError
from mlxq.files import reading


@dataclass(frozen=True)
class Row:
    line: int
    value: Any
    """What the line holds; its text, if that is not JSON."""
    problem: str | None = None


def read_rows(path: Path) -> Iterator[Row]:
    """A row for each line that is not blank. A bad line is a row with a problem."""
    if path.suffix.lower() in (".csv", ".tsv", ".xlsx", ".parquet"):
        raise SetupError(f"{path} is a table, and only JSONL can be read: one object on each line")
    with reading(path) as lines:
        for number, line in enumerate(lines, start=1):
            if line.strip():
                yield _parse(number, line.rstrip("\n"))


def _parse(number: int, line: str) -> Row:
    try:
        value = json.loads(line, parse_constant=_refuse)
    except json.JSONDecodeError as error:
        return Row(number, line, f"it is not JSON: {error.msg} at column {error.colno}")
    except (ValueError, RecursionError) as error:
        return Row(number, line, f"it is not JSON: {error}")
    if not isinstance(value, dict):
        return Row(number, value, 'it is not an object such as {"text": "..."}')
    return Row(number, value)


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not a JSON value")
