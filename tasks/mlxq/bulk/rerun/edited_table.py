"""Reads what a person has changed in an output workbook or CSV."""

import contextlib
import datetime
import json
import logging
import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from mlxq.bulk.cells import CellReader, unguarded
from mlxq.bulk.explode import exploded
from mlxq.bulk.extraction import ExtractionPlan
from mlxq.bulk.fields import Field, fields_of
from mlxq.bulk.journal import stored_lines
from mlxq.bulk.rerun.corrections import Correction, Corrections, with_value
from mlxq.bulk.rerun.shown_rows import Shown, ShownRows
from mlxq.bulk.rows import ReadOptions, Row, as_json, as_text, folded, whole_text
from mlxq.bulk.run_folder import RunFolder
from mlxq.bulk.table import MARKS, free_name
from mlxq.bulk.table_file import TableFile
from mlxq.bulk.template import ColumnError, columns_of
from mlxq.bulk.writers import SHEET
from mlxq.errors import SetupError
from mlxq.result import Path
from mlxq.values.printed import read

log = logging.getLogger(__name__)

_ADDED_ENDING = re.compile(r"(_extracted|_confidence|_source)+$")
_DAY_ZERO = datetime.date(1899, 12, 30)
_CUT = re.compile(r" \[cut: [\d,]+ characters in all\]$")


class EditedTable:
    def __init__(
        self, folder: RunFolder, plan: ExtractionPlan, explode: Field | None, kept: Corrections
    ) -> None:
        self._folder, self._explode, self._kept = folder, explode, kept
        self._is_text = folder.target.suffix.lower() != ".xlsx"
        self._reader = CellReader(plan.job)
        inputs: dict[str, None] = {}
        self._ours = {*MARKS, "output"}
        for cells, rest in self._lines():
            inputs |= dict.fromkeys(cells)
            self._ours.update(
                map(folded, rest["output"] if isinstance(rest["output"], dict) else ())
            )
        self._inputs, taken = list(inputs), list(inputs)
        self._fields: dict[str, Field] = {}
        for each in fields_of(plan.job.json_schema, explode):
            taken.append(free_name(each.name, taken))
            self._fields[taken[-1]] = each
            self._ours.add(folded(each.name))
        self._item = free_name("item", taken)
        wanted = set(map(folded, columns_of(plan.template)))
        self._in_prompt = [name for name in inputs if folded(name) in wanted] or self._inputs[:1]
        self._placed = kept.placed(cells for cells, _ in self._lines())
        self._misfits: list[str] = []
        self._date_order: int | None = None

    def save_corrections(self) -> None:
        """Add the table's edits to those that are kept. Raises `SetupError` if one has no row."""
        if self._is_text and any(each.kind is datetime.date for each in self._fields.values()):
            self._date_order = self._usual_date_order()
        is_told = False
        for row, cells, shown, rows in self._matches():
            self._take_edits(row, cells, shown, rows)
            if rows.has_other_text and not is_told:
                message = "%s, %s: the input's own cells are not corrected here, but in the input."
                log.warning(message, self._folder.target, row.place)
                is_told = True
        if self._misfits:
            message = "%d corrected cell(s) are kept as they were typed. The first is in %s"
            log.warning(message, len(self._misfits), self._misfits[0])
        self._kept.save()

    def _matches(self) -> Iterator[tuple[Row, dict[str, Any], Shown, ShownRows]]:
        """Yield each row of the table with its cells, and with the row that was written there."""
        with contextlib.closing(ShownRows(self._inputs, self._in_prompt)) as shown_rows:
            for place, (cells, rest) in enumerate(self._lines()):
                rest = self._kept.applied(rest, self._placed.get(place))
                for line in exploded(rest, self._explode) if self._explode else [rest]:
                    shown_rows.add(Shown(place, line.get("item"), cells, rest["output"]))
            shown_rows.index()
            for row, cells in self._rows():
                item = cells.get(self._item) if self._explode else None
                if shown := shown_rows.take(cells, item):
                    yield row, cells, shown, shown_rows
                elif any(as_text(cells.get(name)).strip() for name in self._in_prompt):
                    raise SetupError(
                        f"{self._folder.target}, {row.place}, is none of this run's rows. A row is "
                        "added or changed in the input; undo that here, or move the row elsewhere"
                    )

    def _usual_date_order(self) -> int | None:
        """Return which reading a spreadsheet meant when it respelled our dates, as in 03/04/26."""
        orders: Counter[int] = Counter()
        for _, cells, shown, _ in self._matches():
            for name, field in self._fields.items():
                if field.kind is datetime.date:
                    readings = read(as_text(cells.get(name)), "date", None).likely
                    written = _at(shown.output, self._path(field, shown.item))
                    if len(readings) == 2 and written in readings:
                        orders[readings.index(written)] += 1
        return max(orders, key=orders.__getitem__, default=None)

    def _lines(self) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
        return stored_lines(self._folder.shown_lines, self._folder.conflict())

    def _rows(self) -> Iterator[tuple[Row, dict[str, Any]]]:
        """Yield the table's rows, with each of our columns under the name that we gave it."""
        target = self._folder.target
        names = [*self._inputs, *self._fields, self._item]
        spelled = {folded(name): name for name in names} | {name.strip(): name for name in names}
        how = ReadOptions(tuple(self._in_prompt), sheet=None if self._is_text else SHEET)
        try:
            for row in TableFile(target, str(target), how).rows():
                if row.problem:
                    raise SetupError(f"{row.place}: {row.problem}")
                given = ((unguarded(name), value) for name, value in row.cells.items())
                yield row, {spelled.get(n) or spelled.get(folded(n), n): v for n, v in given}
        except SetupError as error:
            cause = re.split(r"\. Name one|; give --", str(error))[0]
            raise SetupError(
                f"{self._folder.conflict()}. Its edits cannot be read: {cause}"
            ) from None

    def _take_edits(self, row: Row, cells: dict[str, Any], shown: Shown, rows: ShownRows) -> None:
        correction = self._placed.get(shown.place) or Correction(input={})
        for name, field in self._fields.items():
            path = self._path(field, shown.item)
            cell = unguarded(cells.get(name)) if self._is_text else cells.get(name)
            cell = self._as_date(cell) if field.kind is datetime.date else cell
            if name not in cells or self._is_unchanged(cell, _at(shown.output, path), field):
                continue
            value, whole = self._typed(row, cell, path), self._explode.path if self._explode else ()
            if path == field.path:
                correction.set(path, value, path)
            else:
                items = dict(correction.values).get(whole, _at(shown.output, whole))
                correction.set(whole, with_value(items, path[len(whole) :], value), path)
        notes = {
            name: json.loads(as_json(unguarded(value)))
            for name, value in cells.items()
            if as_text(value).strip() and self._is_added(name)
        }
        correction.notes = {
            item: each
            for item, each in (correction.notes | {str(shown.item): notes}).items()
            if each
        }
        if correction.values or correction.notes:
            if shown.place not in self._placed:
                self._kept.rows.append(self._placed.setdefault(shown.place, correction))
            correction.input, correction.twin = shown.cells, rows.twins_before(shown)

    def _as_date(self, cell: Any) -> Any:
        """A date that has lost its format is the number of its day."""
        if re.fullmatch(r"[1-9]\d{4}", text := as_text(cell)):
            return _DAY_ZERO + datetime.timedelta(int(text))
        readings = read(text, "date", None).likely
        is_settled = len(readings) == 2 and self._date_order is not None
        return readings[self._date_order or 0] if is_settled else cell

    def _is_added(self, name: str) -> bool:
        stem = _ADDED_ENDING.sub("", folded(name))
        is_ours = not self._ours.isdisjoint({folded(name), stem, stem.partition(".")[0]})
        return not (
            is_ours or name in self._inputs or folded(name).removesuffix("_extracted") in MARKS
        )

    def _path(self, field: Field, item: int | None) -> Path:
        if self._explode and field.path[: len(whole := self._explode.path)] == whole:
            return (*whole, (item or 1) - 1, *field.path[len(whole) :])
        return field.path

    def _is_unchanged(self, cell: Any, written: Any, field: Field) -> bool:
        """Saving a CSV respells numbers, dates and truths, and that is no edit."""
        text, before = ("\n".join(whole_text(each).splitlines()) for each in (cell, written))
        if text == before or (_CUT.search(text) and before.startswith(_CUT.sub("", text)[:-8])):
            return True
        if isinstance(written, bool):
            return folded(text) == before
        if field.kind is datetime.date:
            return read(text, "date", None).likely == [before]
        if isinstance(written, str) and not (
            self._is_text and re.fullmatch(r"[\d.]{1,30}", before)
        ):
            return False
        if isinstance(written, str) and (len(text) > len(before) or not text[-1:].isdigit()):
            return False  # Only the loss of a code's zeros is the spreadsheet's doing.
        readings = read(text, "number", None).likely
        with contextlib.suppress(ValueError):
            return any(math.isclose(each, float(before), rel_tol=1e-14) for each in readings)
        return False

    def _typed(self, row: Row, cell: Any, path: Path) -> Any:
        if not as_text(cell).strip():
            return None
        try:
            return self._reader.value(cell, path)
        except ColumnError as error:
            self._misfits.append(f"{row.place}, where {error}")
            return as_text(cell)


def _at(whole: Any, path: Path) -> Any:
    with contextlib.suppress(LookupError, TypeError):
        for key in path:
            whole = whole[key]
        return whole
    return None
