"""The output as a table: the input's columns, one for each field, and one for errors."""

import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from mlxq.errors import SetupError
from mlxq.extras import require
from mlxq.text import as_text
from mlxq_bulk.explode import exploded
from mlxq_bulk.fields import Field, fields_of
from mlxq_bulk.journal import Entries
from mlxq_bulk.layout import REPEATED, Layout
from mlxq_bulk.notes import notes_by_row
from mlxq_bulk.plans.evidence import in_context
from mlxq_bulk.plans.extraction import ExtractionPlan
from mlxq_bulk.plans.plan import is_cut_off
from mlxq_bulk.readers.source import Source
from mlxq_bulk.rows import Row
from mlxq_bulk.tally import Tally
from mlxq_bulk.writers import EXCEL_ROWS, Column, Line

log = logging.getLogger("mlxq.bulk")

SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet")
EXCEL_COLUMNS = 16_384
DOUBT = 0.8
MARKS = (
    *("item", "error", "cut_off", "lowest_confidence", "not_in_source", "ambiguous", "parts"),
    *("truncated", "disagreements", "model", "edited"),
)
"""The columns that a table can have beside the input's and the fields'."""


class ExtractionTable:
    def __init__(
        self, suffix: str, source: Source, plan: ExtractionPlan, doubt: float, explode: Field | None
    ) -> None:
        self._explode = explode
        self._suffix = suffix
        self._source = source
        self._plan = plan
        self._doubt = doubt
        self._fields = fields_of(plan.job.json_schema, explode)
        self._reviews = plan.job.confidence or plan.job.cite
        self.reserved: list[str] = []
        """Names that no new column may take, besides those of the input's columns."""
        self._inputs: list[str] = []
        self._columns: list[Column] = []
        self._layout = Layout()
        if suffix in (".xlsx", ".parquet"):
            require("tables")

    def check(self, rows: int, columns: list[str]) -> None:
        self._lay_out(columns)
        if self._suffix == ".xlsx" and (rows >= EXCEL_ROWS or len(self._columns) > EXCEL_COLUMNS):
            raise SetupError(
                f"a sheet holds {EXCEL_ROWS - 1:,} rows below its header and {EXCEL_COLUMNS:,} "
                f"columns, and this needs {rows:,} and {len(self._columns):,}; "
                "write .csv or .parquet"
            )

    def lay_out(
        self, entries: Entries, tally: Tally
    ) -> tuple[list[Column], Callable[[], Iterator[Line]]]:
        """Return the columns of a finished run, and what yields its lines."""
        if more := [name for name in self._source.more_columns if name not in self._inputs]:
            self._lay_out([*self._inputs, *more])
        wanted: list[tuple[str, type | None, int, Callable[[Line, dict[str, Any]], Any]]] = [
            ("ambiguous", str, tally.ambiguous, self._ambiguities),
            ("parts", int, tally.split, lambda line, rest: len(rest.get("parts", "1"))),
            ("truncated", bool, tally.truncated, lambda line, rest: "truncated" in rest),
            ("disagreements", str, tally.disputed, self._disagreements),
            ("model", str, tally.redone or len(tally.models) > 1, lambda line, rest: rest["model"]),
            ("edited", str, tally.edited, self._edits),
        ]
        marks = [(self._add(name, kind), mark) for name, kind, count, mark in wanted if count]
        layout = self._layout
        layout.marks = [
            each.name for each in self._columns[len(self._inputs) + len(self._fields) :]
        ]
        layout.notes = {self._add(name, None): name for name in tally.notes}

        def lines() -> Iterator[Line]:
            for place, row, whole in entries():
                if self._reviews and "not_in_source" not in whole:  # An older run wrote it.
                    whole = self._plan.cited(whole, row)
                items = self._explode and self._explode.value(whole["output"])
                notes = notes_by_row(whole["notes"], items) if "notes" in whole else {}
                for rest in exploded(whole, self._explode) if self._explode else [whole]:
                    line = self._line(row, rest)
                    line.values += [mark(line, rest) for _, mark in marks]
                    line.values += map(notes.get(str(rest.get("item")), {}).get, tally.notes)
                    line.place = place
                    yield line

        return self._columns, lines

    def write(self, entries: Entries, path: Path, tally: Tally) -> Layout:
        _, lines = self.lay_out(entries, tally)
        if self._suffix == ".xlsx":
            from mlxq_bulk.writers.workbook import write_workbook

            write_workbook(path, self._columns, lines())
        elif self._suffix == ".parquet":
            from mlxq_bulk.writers.parquet import write_parquet

            is_copied = self._source.format == "parquet" and not self._explode
            write_parquet(path, self._columns, lines, self._source.path if is_copied else None)
        else:
            from mlxq_bulk.writers.delimited import write_delimited

            write_delimited(path, self._columns, lines(), "," if self._suffix == ".csv" else "\t")
        return self._layout

    def _lay_out(self, columns: list[str]) -> None:
        self._inputs = columns
        self._columns = [Column(name) for name in columns]
        names = [self._add(each.name, each.kind, each.item_kind) for each in self._fields]
        self._layout = Layout(fields={n: f.path for n, f in zip(names, self._fields, strict=True)})
        if self._explode:
            self._layout.exploded, self._layout.item = self._explode.path, self._add("item", int)
        self._add("error", str)
        if self._plan.job.constraint is None:
            self._add("cut_off", bool)
        if self._plan.job.confidence:
            self._add("lowest_confidence", float)
        if self._reviews:
            self._add("not_in_source", str)
        for name in names if self._plan.job.confidence else ():
            self._add(f"{name}_confidence", float)
        for name in names if self._plan.job.cite else ():
            self._add(f"{name}_source", str)

    def _add(self, wish: str, kind: type | None, item_kind: type | None = None) -> str:
        if (name := free_name(wish, [*self.reserved, *(c.name for c in self._columns)])) != wish:
            log.warning("There is a column %r already, so the new one is %r.", wish, name)
        self._columns.append(Column(name, kind, item_kind))
        return name

    def _line(self, row: Row, rest: dict[str, Any]) -> Line:
        answers = [each.value(rest["output"]) for each in self._fields]
        error = rest["error"] and f"{rest['error']['code']}: {rest['error']['message']}"
        item = [rest["item"]] if self._explode else []
        inputs = list(map(row.cells.get, self._inputs))
        if (rest.get("item") or 0) > 1:
            inputs = [None if len(as_text(each)) > REPEATED else each for each in inputs]
        line = Line([*inputs, *answers, *item, error])
        if self._plan.job.constraint is None:
            line.values.append(is_cut_off(rest))
        if row.formats:
            line.formats = {
                i: row.formats[n] for i, n in enumerate(self._inputs) if n in row.formats
            }
        if self._reviews:
            self._review(line, row, rest)
        return line

    def _review(self, line: Line, row: Row, rest: dict[str, Any]) -> None:
        job = self._plan.job
        shares = [each.confidence(rest.get("confidence") or {}) for each in self._fields]
        for number, share in enumerate(shares, start=len(self._inputs)):
            if share is not None and share < self._doubt:
                line.doubtful.add(number)
        rounded = [None if share is None else round(share, 2) for share in shares]
        if job.confidence:
            line.values.append(min((share for share in rounded if share is not None), default=None))
        line.unsourced = {self._column_of(leaf) for leaf in rest["not_in_source"] or ()}
        line.values.append(", ".join(self._columns[n].name for n in sorted(line.unsourced)) or None)
        if job.confidence:
            line.values += rounded
        for each in self._fields if job.cite else ():
            own = (
                at for leaf, at in (rest.get("citations") or {}).items() if at and each.covers(leaf)
            )
            quotes = (in_context(at, as_text(row.seen[at["column"]])) for at in own)
            line.values.append("\n".join(quotes) or None)

    def _ambiguities(self, line: Line, rest: dict[str, Any]) -> Any:
        notes = []
        for leaf in rest.get("ambiguous", ()):
            line.doubtful.add(number := self._column_of(leaf))
            text, (first, second, *_) = rest["printed"][leaf].values()
            notes.append(f"{self._columns[number].name}: {text} may be {first} or {second}")
        return "; ".join(notes) or None

    def _disagreements(self, line: Line, rest: dict[str, Any]) -> Any:
        notes = []
        for leaf, candidates in rest.get("disagreements", {}).items():
            number, (best, *others) = self._column_of(leaf), candidates
            values = " or ".join(map(_candidate, candidates))
            if isinstance(best["value"], list):
                values = f"left out {values}"
            elif not best["citation"] or any(each["citation"] for each in others):
                line.doubtful.add(number)
            notes.append(f"{self._columns[number].name}: {values}")
        return "\n".join(notes) or None

    def _edits(self, line: Line, rest: dict[str, Any]) -> Any:
        line.edited = set(map(self._column_of, rest.get("edited", ())))
        return ", ".join(self._columns[number].name for number in sorted(line.edited)) or None

    def _column_of(self, leaf: str) -> int:
        numbers = (number for number, each in enumerate(self._fields) if each.covers(leaf))
        return len(self._inputs) + next(numbers, 0)


def free_name(wish: str, taken: list[str]) -> str:
    names = {name.casefold() for name in taken}
    while wish.casefold() in names:
        wish += "_extracted"
    return wish


def _candidate(candidate: dict[str, Any]) -> str:
    at = candidate["citation"]
    place = (
        "not in source" if not at else f"p. {at['page']}" if "page" in at else f"at {at['start']:,}"
    )
    return f"{as_text(candidate['value'])} ({place}, {candidate['confidence']:.0%})"
