"""A table as a run wrote it, held against the file that a person has saved in its place."""

import contextlib
import datetime
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path as File
from typing import Any, NamedTuple

from mlxq.bulk.cells import unguarded
from mlxq.bulk.explode import exploded
from mlxq.bulk.extraction import ExtractionPlan
from mlxq.bulk.fields import Field, fields_of
from mlxq.bulk.journal import stored_lines
from mlxq.bulk.rerun.corrections import Corrections
from mlxq.bulk.rerun.respelling import is_unchanged
from mlxq.bulk.rerun.shown_rows import Shown, ShownRows
from mlxq.bulk.rows import ReadOptions, as_text, folded
from mlxq.bulk.run_folder import RunFolder
from mlxq.bulk.table import MARKS, free_name
from mlxq.bulk.table_file import TableFile
from mlxq.bulk.tally import Tally
from mlxq.bulk.template import columns_of
from mlxq.bulk.writers import SHEET
from mlxq.errors import SetupError
from mlxq.result import Path
from mlxq.values.printed import read

_ADDED_ENDING = re.compile(r"(_extracted|_confidence|_source)+$")
_DAY_ZERO = datetime.date(1899, 12, 30)


class SavedRow(NamedTuple):
    place: str
    cells: dict[str, Any]
    """Each of our columns has the name that we gave it."""
    shown: Shown | None
    """The row that was written there, if any was."""
    rows: ShownRows


class WrittenTable:
    def __init__(
        self, folder: RunFolder, lines: File, plan: ExtractionPlan, kept: Corrections
    ) -> None:
        """The table was written from these lines, and with the corrections `kept.written`."""
        self._folder, self._file, self._kept = folder, lines, kept
        self._is_csv = folder.target.suffix.lower() != ".xlsx"
        self.explode = None if (path := folder.state.exploded) is None else Field(path, list)
        inputs: dict[str, None] = {}
        self._tally, self._is_cited = Tally(0), False
        self._keys: dict[str, bool] = {}  # For each key of an answer, whether it has inner ones.
        for cells, rest in self.lines():
            inputs |= dict.fromkeys(cells)
            self._tally.note(0, rest)
            self._is_cited |= "citations" in rest
            for key, value in rest["output"].items() if isinstance(rest["output"], dict) else ():
                self._keys[folded(key)] = self._keys.get(folded(key)) or _has_parts(value)
        self._inputs, taken = list(inputs), list(inputs)
        self.fields: dict[str, Field] = {}
        for each in fields_of(plan.job.json_schema, self.explode):
            taken.append(free_name(each.name, taken))
            self.fields[taken[-1]] = each
        self.item = free_name("item", taken)
        wanted = set(map(folded, columns_of(plan.template)))
        self.in_prompt = [name for name in inputs if folded(name) in wanted] or self._inputs[:1]
        self.corrections = kept.placed((cells for cells, _ in self.lines()), kept.written)
        self._date_order = self._usual_date_order()

    def lines(self) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
        return stored_lines(self._file, self._folder.conflict())

    def saved_rows(self) -> Iterator[SavedRow]:
        with contextlib.closing(ShownRows(self._inputs, self.in_prompt)) as rows:
            for number, (cells, rest) in enumerate(self.lines()):
                rest = self._kept.applied(rest, self.corrections.get(number))
                for line in exploded(rest, self.explode) if self.explode else [rest]:
                    rows.add(Shown(number, line.get("item"), cells, rest["output"]))
            rows.index()
            for place, cells in self._read():
                item = cells.get(self.item) if self.explode else None
                yield SavedRow(place, cells, rows.take(cells, item), rows)

    def edits(self, cells: dict[str, Any], shown: Shown) -> dict[Path, Any]:
        """Return each cell of a row that is not as it was written, by its path in the answer."""
        edits = {}
        for name, field in self.fields.items():
            path = self._path(field, shown.item)
            cell = unguarded(cells.get(name)) if self._is_csv else cells.get(name)
            cell = self._as_date(cell) if field.kind is datetime.date else cell
            written = value_at(shown.output, path)
            if name in cells and not is_unchanged(cell, written, field.kind, self._is_csv):
                edits[path] = cell
        return edits

    def is_added(self, name: str) -> bool:
        """Return whether a column's name is neither the input's nor one that a run would give."""
        stem = _ADDED_ENDING.sub("", folded(name))
        ours = {"output", *self._keys, *(folded(each.name) for each in self.fields.values())}
        is_ours = not ours.isdisjoint({folded(name), stem}) or self._keys.get(stem.split(".")[0])
        is_mark = folded(name).removesuffix("_extracted") in MARKS
        return not (is_ours or is_mark or name in self._inputs)

    def is_misnamed(self, name: str) -> bool:
        """Return whether a person has added a column under a name that a run would give."""
        if name in self._inputs or name in self.fields or folded(name) in self._keys:
            return False
        tally = self._tally
        has = {"model": tally.redone or len(tally.models) > 1, "parts": tally.split}
        is_source = folded(name).endswith("_source") and folded(name) not in MARKS
        was_written = self._is_cited if is_source else has.get(folded(name), True)
        return not (was_written or self.is_added(name))

    def former_fields(self) -> list[str]:
        """Return the keys of the answers that the schema no longer has."""
        now = {folded(each.path[0]) if each.path else None for each in self.fields.values()}
        return [] if None in now else [key for key in self._keys if key not in now]

    def _read(self) -> Iterator[tuple[str, dict[str, Any]]]:
        target = self._folder.target
        names = [*self._inputs, *self.fields, self.item]
        spelled = {folded(name): name for name in names} | {name.strip(): name for name in names}
        how = ReadOptions(tuple(self.in_prompt), sheet=None if self._is_csv else SHEET)
        try:
            for row in TableFile(target, str(target), how).rows():
                if row.problem:
                    raise SetupError(f"{row.place}: {row.problem}")
                given = ((unguarded(name), value) for name, value in row.cells.items())
                yield row.place, {spelled.get(n) or spelled.get(folded(n), n): v for n, v in given}
        except SetupError as error:
            cause = re.split(r"\. Name one|; give --", str(error))[0]
            raise SetupError(
                f"{self._folder.conflict()}. Its edits cannot be read: {cause}"
            ) from None

    def _usual_date_order(self) -> int | None:
        """Return which reading a spreadsheet meant when it respelled our dates, as in 03/04/26."""
        dates = {name: each for name, each in self.fields.items() if each.kind is datetime.date}
        orders: Counter[int] = Counter()
        for _, cells, shown, _ in self.saved_rows() if dates and self._is_csv else ():
            for name, field in dates.items():
                readings = read(as_text(cells.get(name)), "date", None).likely
                written = shown and value_at(shown.output, self._path(field, shown.item))
                if len(readings) == 2 and written in readings:
                    orders[readings.index(written)] += 1
        return max(orders, key=orders.__getitem__, default=None)

    def _as_date(self, cell: Any) -> Any:
        """A date that has lost its format is the number of its day."""
        if re.fullmatch(r"[1-9]\d{4}", text := as_text(cell)):
            return _DAY_ZERO + datetime.timedelta(int(text))
        readings = read(text, "date", None).likely
        is_settled = len(readings) == 2 and self._date_order is not None
        return readings[self._date_order or 0] if is_settled else cell

    def _path(self, field: Field, item: int | None) -> Path:
        if self.explode and field.path[: len(whole := self.explode.path)] == whole:
            return (*whole, (item or 1) - 1, *field.path[len(whole) :])
        return field.path


def value_at(whole: Any, path: Path) -> Any:
    with contextlib.suppress(LookupError, TypeError):
        for key in path:
            whole = whole[key]
        return whole
    return None


def _has_parts(value: Any) -> bool:
    return isinstance(value, dict | list)
