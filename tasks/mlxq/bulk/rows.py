"""Reading a JSONL file's rows."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from mlxq.errors import SetupError
from mlxq.files import reading

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet")


@dataclass(frozen=True)
class Row:
    line: int
    json: str
    """The line as it was written, or as a JSON string if it is not JSON itself."""
    value: Any = None
    problem: str | None = None


def read_rows(path: Path) -> Iterator[Row]:
    """A row for each line that is not blank. A bad line is a row with a problem."""
    if path.suffix.lower() in TABLE_SUFFIXES:
        raise SetupError(f"{path} is a table, and only JSONL can be read: one object on each line")
    with reading(path) as lines:
        filled = ((n, line.strip()) for n, line in enumerate(lines, start=1) if line.strip())
        for index, (number, line) in enumerate(filled):
            if index == 0 and line.startswith("["):
                raise SetupError(f"{path} holds a JSON array; give JSONL, an object on each line")
            yield _parse(number, line)


def _parse(number: int, line: str) -> Row:
    try:
        value = json.loads(line, parse_constant=_refuse)
    except (ValueError, RecursionError) as error:
        cause = str(error).replace(": line 1 column", " at column").partition(" (char")[0]
        return Row(number, json.dumps(line), problem=f"it is not JSON: {cause}")
    if not isinstance(value, dict):
        return Row(number, line, problem='it is not an object such as {"text": "..."}')
    return Row(number, line, value)


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not a JSON value")
