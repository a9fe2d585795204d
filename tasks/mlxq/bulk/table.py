"""The output as a table: the input's columns, one for each field, and one for errors."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mlxq.bulk.extraction import ExtractionPlan
from mlxq.bulk.fields import Field, fields_of
from mlxq.bulk.journal import Journal
from mlxq.bulk.plan import is_cut_off
from mlxq.bulk.rows import Row, folded
from mlxq.bulk.source import Source
from mlxq.bulk.template import ColumnError, values_for
from mlxq.bulk.writers import Column, Line
from mlxq.errors import SetupError
from mlxq.extras import require

log = logging.getLogger(__name__)

SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet")
EXCEL_ROWS = 1_048_576
EXCEL_COLUMNS = 16_384
DOUBT = 0.8


class ExtractionTable:
    def __init__(self, suffix: str, source: Source, plan: ExtractionPlan, doubt: float) -> None:
        self._suffix = suffix
        self._source = source
        self._plan = plan
        self._doubt = doubt
        self._fields = fields_of(plan.job.json_schema)
        self._inputs: list[str] = []
        self._columns: list[Column] = []
        if suffix in (".xlsx", ".parquet"):
            require("tables")

    def check(self, rows: int, columns: list[str]) -> None:
        self._inputs = columns
        self._columns = [Column(name) for name in columns]
        names = [self._add(each.name, each.kind, each.item_kind) for each in self._fields]
        self._add("error", str)
        if self._plan.job.constraint is None:
            self._add("cut_off", bool)
        if self._plan.job.confidence:
            self._add("lowest_confidence", float)
            self._add("not_in_source", str)
            for name in names:
                self._add(f"{name}_confidence", float)
        if self._suffix == ".xlsx" and (rows >= EXCEL_ROWS or len(self._columns) > EXCEL_COLUMNS):
            raise SetupError(
                f"a sheet holds {EXCEL_ROWS - 1:,} rows below its header and {EXCEL_COLUMNS:,} "
                f"columns, and this needs {rows:,} and {len(self._columns):,}; "
                "write .csv or .parquet"
            )

    def write(self, journal: Journal, path: Path) -> None:
        def lines() -> Iterator[Line]:
            return (self._line(row, rest or {}) for _, row, rest in journal.entries())

        if self._suffix == ".xlsx":
            from mlxq.bulk.writers.workbook import write_workbook

            write_workbook(path, self._columns, lines())
        elif self._suffix == ".parquet":
            from mlxq.bulk.writers.parquet import write_parquet

            original = self._source.path if self._source.format == "parquet" else None
            write_parquet(path, self._columns, lines, original)
        else:
            from mlxq.bulk.writers.delimited import write_delimited

            write_delimited(path, self._columns, lines(), "," if self._suffix == ".csv" else "\t")

    def _add(self, wish: str, kind: type | None, item_kind: type | None = None) -> str:
        name, taken = wish, {column.name.casefold() for column in self._columns}
        while name.casefold() in taken:
            name += "_extracted"
        if name != wish:
            log.warning("There is a column %r already, so the new one is %r.", wish, name)
        self._columns.append(Column(name, kind, item_kind))
        return name

    def _line(self, row: Row, rest: dict[str, Any]) -> Line:
        answers = [each.value(rest["output"]) for each in self._fields]
        error = rest["error"] and f"{rest['error']['code']}: {rest['error']['message']}"
        line = Line([*map(row.cells.get, self._inputs), *answers, error])
        if self._plan.job.constraint is None:
            line.values.append(is_cut_off(rest))
        if row.formats:
            line.formats = {
                i: row.formats[n] for i, n in enumerate(self._inputs) if n in row.formats
            }
        if self._plan.job.confidence:
            self._review(line, row, answers, rest["confidence"] or {})
        return line

    def _review(self, line: Line, row: Row, answers: list[Any], leaves: dict[str, float]) -> None:
        shares, text = [each.confidence(leaves) for each in self._fields], self._text_of(row)
        for number, (each, answer, share) in enumerate(
            zip(self._fields, answers, shares, strict=True)
        ):
            if share is not None and share < self._doubt:
                line.doubtful.add(len(self._inputs) + number)
            if _is_unsourced(each, answer, text):
                line.unsourced.add(len(self._inputs) + number)
        rounded = [None if share is None else round(share, 2) for share in shares]
        lowest = min((share for share in rounded if share is not None), default=None)
        names = ", ".join(self._columns[number].name for number in sorted(line.unsourced))
        line.values += [lowest, names or None, *rounded]

    def _text_of(self, row: Row) -> str:
        """Return the text of the cells that the prompt takes, without the prompt's own words."""
        with contextlib.suppress(ColumnError):
            return folded(" ".join(values_for(self._plan.template, row.cells).values()))
        return ""


def _is_unsourced(each: Field, answer: Any, text: str) -> bool:
    values = answer if isinstance(answer, list) else [answer]
    return each.is_quoted and any(isinstance(v, str) and folded(v) not in text for v in values)
