"""A table as a run wrote it, held against the file that a person has saved in its place."""

import contextlib
import datetime
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path as File
from typing import Any

from mlxq.errors import SetupError
from mlxq.result import Path
from mlxq.text import as_text, folded
from mlxq.values.printed import read
from mlxq_bulk.cells import unguarded
from mlxq_bulk.explode import exploded
from mlxq_bulk.fields import Field, fields_of
from mlxq_bulk.journal import stored_lines
from mlxq_bulk.layout import Layout
from mlxq_bulk.plans.extraction import ExtractionPlan
from mlxq_bulk.readers.table_file import TableFile
from mlxq_bulk.rerun.corrections import Corrections, value_at
from mlxq_bulk.rerun.respelling import is_unchanged
from mlxq_bulk.rerun.shown_rows import SavedRow, Shown, ShownRows
from mlxq_bulk.rows import ReadOptions
from mlxq_bulk.run_folder import RunFolder
from mlxq_bulk.table import MARKS, free_name
from mlxq_bulk.template import columns_of
from mlxq_bulk.writers import SHEET

_DAY_ZERO = datetime.date(1899, 12, 30)


class WrittenTable:
    def __init__(
        self,
        folder: RunFolder,
        lines: File,
        layout: Layout | None,
        plan: ExtractionPlan,
        kept: Corrections,
    ) -> None:
        """The table was written from these lines, and with the corrections `kept.written`."""
        self._folder, self._file, self._kept = folder, lines, kept
        self._is_csv = folder.target.suffix.lower() != ".xlsx"
        self._inputs = list({name: None for cells in self.input_rows() for name in cells})
        self.layout = layout = layout or _first_layout(self._inputs, plan)
        self._explode = None if layout.exploded is None else Field(layout.exploded, list)
        kinds = {each.path: each.kind for each in fields_of(plan.job.json_schema, self._explode)}
        self._fields = {name: Field(path, kinds.get(path)) for name, path in layout.fields.items()}
        self.former_fields = [name for name, path in layout.fields.items() if path not in kinds]
        self.columns = [*self._inputs, *layout.fields, *layout.marks]
        """The columns that a person did not add."""
        wanted = set(map(folded, columns_of(plan.template)))
        self.in_prompt = [n for n in self._inputs if folded(n) in wanted] or self._inputs[:1]
        self.corrections = kept.placed(self.input_rows(), kept.written)
        self._date_order = self._usual_date_order()

    def input_rows(self) -> Iterator[dict[str, Any]]:
        return (cells for cells, _ in stored_lines(self._file, self._folder.conflict()))

    def saved_rows(self) -> Iterator[SavedRow]:
        item, roots = self.layout.item, set(map(self.root_of, self.layout.fields.values()))
        rows = ShownRows(self._inputs, self.in_prompt, item, list(self._fields))
        with contextlib.closing(rows):
            lines = stored_lines(self._file, self._folder.conflict())
            for place, (cells, rest) in enumerate(lines):
                rest = self._kept.applied(rest, self.corrections.get(place), roots)
                for line in exploded(rest, self._explode) if self._explode else [rest]:
                    own = {name: each.value(line["output"]) for name, each in self._fields.items()}
                    own |= {item: line["item"]} if item else {}
                    rows.add(Shown(place, line.get("item"), cells, rest["output"]), cells | own)
            yield from rows.matched(self._read)

    def paths(self, cells: dict[str, Any], shown: Shown) -> dict[str, Path]:
        """Return the path in the answer of each field whose column a saved row still has."""
        paths: dict[str, Path] = {}
        for name, path in self.layout.fields.items():
            root = self.root_of(path)
            index = [(shown.item or 1) - 1] if root == self.layout.exploded else []
            paths[name] = (*root, *index, *path[len(root) :])
        return {name: path for name, path in paths.items() if name in cells}

    def edits(self, cells: dict[str, Any], shown: Shown) -> dict[Path, Any]:
        """Return each cell of a row that is not as it was written, by its path in the answer."""
        edits = {}
        for name, path in self.paths(cells, shown).items():
            kind = self._fields[name].kind
            cell = unguarded(cells[name]) if self._is_csv else cells[name]
            cell = self._as_date(cell) if kind is datetime.date else cell
            if not is_unchanged(cell, value_at(shown.output, path), kind, self._is_csv):
                edits[path] = cell
        return edits

    def root_of(self, path: Path) -> Path:
        """Return the exploded list's path if this one lies within it, and else this one."""
        whole = self.layout.exploded
        return whole if whole is not None and path[: len(whole)] == whole else path

    def _read(self) -> Iterator[SavedRow]:
        target, names = self._folder.target, [*self.columns, *self.layout.notes]
        spelled = {folded(name): name for name in names} | {name.strip(): name for name in names}
        how = ReadOptions(tuple(self.in_prompt), sheet=None if self._is_csv else SHEET)
        try:
            for row in TableFile(target, str(target), how).rows():
                if row.problem:
                    raise SetupError(f"{row.place}: {row.problem}")
                given = ((unguarded(name), value) for name, value in row.cells.items())
                cells = {spelled.get(n) or spelled.get(folded(n), n): v for n, v in given}
                yield SavedRow(row.place, cells)
        except SetupError as error:
            cause = re.split(r"\. Name one|; give --", str(error))[0]
            raise SetupError(
                f"{self._folder.conflict()}. Its edits cannot be read: {cause}"
            ) from None

    def _usual_date_order(self) -> int | None:
        """Return which reading a spreadsheet meant when it respelled our dates, as in 03/04/26."""
        dates = {name for name, each in self._fields.items() if each.kind is datetime.date}
        orders: Counter[int] = Counter()
        for _, cells, shown, *_ in self.saved_rows() if dates and self._is_csv else ():
            if shown:
                for name in dates & (paths := self.paths(cells, shown)).keys():
                    readings = read(as_text(cells[name]), "date", None).likely
                    day = value_at(shown.output, paths[name])
                    if len(readings) == 2 and day in readings:
                        orders[readings.index(day)] += 1
        return max(orders, key=orders.__getitem__, default=None)

    def _as_date(self, cell: Any) -> Any:
        """A date that has lost its format is the number of its day."""
        if re.fullmatch(r"[1-9]\d{4}", text := as_text(cell)):
            return _DAY_ZERO + datetime.timedelta(int(text))
        readings = read(text, "date", None).likely
        is_settled = len(readings) == 2 and self._date_order is not None
        return readings[self._date_order or 0] if is_settled else cell


def _first_layout(inputs: list[str], plan: ExtractionPlan) -> Layout:
    """Return the layout of a table from the first release, which stored none."""
    layout = Layout()
    for each in fields_of(plan.job.json_schema):
        layout.fields[free_name(each.name, [*inputs, *layout.fields])] = each.path
    for wish in (*MARKS, *(f"{name}_confidence" for name in layout.fields)):
        layout.marks.append(free_name(wish, [*inputs, *layout.fields]))
    return layout
