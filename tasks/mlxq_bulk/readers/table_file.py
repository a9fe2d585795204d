"""An input that is one file of rows."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from mlxq.errors import SetupError
from mlxq.extras import require
from mlxq.files import opened, reading
from mlxq_bulk.readers.delimited import delimited
from mlxq_bulk.readers.jsons import lines_of_json, whole_json
from mlxq_bulk.readers.source import Source
from mlxq_bulk.rows import ReadOptions, Row
from mlxq_documents.kinds import WORKBOOK_SUFFIXES, kind_of

_BY_SUFFIX = {".csv": "csv", ".tsv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "json"}
_BY_KIND = dict.fromkeys(("xlsx", "workbook", "ole", "encrypted"), "xlsx") | {"parquet": "parquet"}
"""The format `xlsx` stands for any workbook."""


class TableFile(Source):
    def __init__(self, path: Path, name: str, how: ReadOptions, is_quiet: bool = False) -> None:
        super().__init__(path, name, how)
        self._is_quiet = is_quiet
        if how.delimiter is not None and (len(how.delimiter) != 1 or how.delimiter in '"\r\n'):
            raise SetupError("--delimiter must be one character, or tab")
        self._opened_as = self._stamp()
        with self._naming_errors():
            self.format = how.format or self._format()

    def has_changed(self) -> bool:
        return self._stamp() != self._opened_as

    def _stamp(self) -> tuple[int, int] | None:
        with contextlib.suppress(OSError):
            return (stat := self.path.stat()).st_size, stat.st_mtime_ns
        return None

    def _rows(self) -> Iterator[Row]:
        with self._naming_errors():
            yield from self._read()

    def _read(self) -> Iterator[Row]:
        if self.format == "xlsx":
            require("tables")
            from mlxq_bulk.readers.workbook import workbook

            yield from workbook(self.path, self._how, self._notice)
        elif self.format == "parquet":
            require("tables")
            from mlxq_bulk.readers.parquet import parquet

            yield from parquet(self.path)
        else:
            with reading(self.path, self._encoding_of(self.path)) as file:
                if self.format == "csv":
                    yield from delimited(file, self._how, self._notice)
                elif self.format == "json":
                    yield from whole_json(file.read(), self._how)
                elif self.format == "jsonl":
                    yield from lines_of_json(file, self._how.longest_line)
                else:
                    lines = ((n, line) for n, line in enumerate(file, start=1) if line.strip())
                    yield from (Row.of(f"line {n}", {"text": t.rstrip("\n")}) for n, t in lines)

    def _format(self) -> str:
        with opened(self.path) as file:
            # A table's name is no guide: many a "workbook" that is exported is CSV.
            kind = kind_of("", file, self._encoding)
        if kind in _BY_KIND:
            return _BY_KIND[kind]
        if kind == "zip" and self.path.suffix.lower() in WORKBOOK_SUFFIXES:
            return "xlsx"  # Its reader says how it is damaged.
        if kind in ("zip", "gzip", "7z", "rar", "tar"):
            raise SetupError("it is compressed, and not a table; unpack it first")
        if kind not in ("text", "unknown", "html", "mail", "mbox"):
            raise SetupError("it is a PDF or another document, and not a table; see --format")
        with reading(self.path, self._encoding_of(self.path)) as file:
            start = file.read(4096).lstrip()
        by_suffix = _BY_SUFFIX.get(self.path.suffix.lower())
        if by_suffix != "csv" and re.match(r"\[\s*[{\]]|\{\s*\n", start):
            return "json"
        return by_suffix or ("jsonl" if start.startswith("{") else "csv")
