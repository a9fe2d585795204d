"""Reads the file that a person has saved in a table's place."""

import contextlib
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mlxq.errors import SetupError
from mlxq.files import opened
from mlxq.text import as_text, folded
from mlxq_bulk.cells import unguarded
from mlxq_bulk.database.exports import ID, Export, Layout
from mlxq_bulk.formulas import Frame
from mlxq_bulk.readers.header import TOP_ROWS, Header, NoHeader, filled
from mlxq_bulk.readers.table_file import TableFile
from mlxq_bulk.respelling import is_garbled
from mlxq_bulk.rows import ReadOptions

if TYPE_CHECKING:
    from mlxq_documents.workbooks.sheets import Sheet


_FORMULA = re.compile(r"""=\s*[\w("$+-]""")


@dataclass(slots=True)
class SavedLine:
    number: int
    """Its row in a spreadsheet."""
    label: str
    cells: dict[str, Any]
    shown: dict[str, str] = field(default_factory=dict)
    formats: dict[str, str] = field(default_factory=dict)
    formulas: dict[str, str] = field(default_factory=dict)


class Unreadable(SetupError):
    """The file is no table of this run's, or is damaged."""


class SavedTable:
    """Each of the run's columns has the name that it was written with, in any letter case."""

    def __init__(self, path: Path, exports: Sequence[Export]) -> None:
        self.path, self.is_csv = path, path.suffix.lower() != ".xlsx"
        self._exports = exports
        names = [name for each in exports for name in each.layout.columns][::-1]
        self._spelled = {_bare(name): name for name in names} | {n.strip(): n for n in names}
        # A reader numbers a column that has no name.
        columns = enumerate(exports[0].layout.columns, start=1)
        self._spelled |= {f"column_{at}": name for at, name in columns if not name.strip()}
        self.frame = Frame()
        """Where the table is in its sheet. It is complete once the lines have been read."""
        self.other_sheets = 0
        self.has_title = False
        """Whether there is anything above the header."""

    @property
    def has_semicolons(self) -> bool:
        """A spreadsheet separates a CSV's cells by those where the comma is the decimal mark."""
        with opened(self.path) as file:
            header = file.readline(1 << 16)
        return self.is_csv and header.count(b";") > header.count(b",")

    def lines(self) -> Iterator[SavedLine]:
        try:
            yield from self._delimited() if self.is_csv else self._workbook()
        except Unreadable:
            raise
        except NoHeader as error:
            raise Unreadable(error.cause) from None
        except OSError:
            raise
        except Exception as error:  # Each library has errors of its own for a damaged file.
            raise Unreadable(str(error) if isinstance(error, SetupError) else repr(error)) from None

    def require_names(self, layout: Layout) -> None:
        """Raise `SetupError` if a field's column seems renamed. Call it once the lines are read."""
        saved = self.frame.columns
        known = {*layout.inputs, *layout.fields, *layout.marks.values(), *layout.own}
        for name, found in zip(layout.columns, saved, strict=False):
            if name in layout.fields and name not in saved and found not in known:
                raise SetupError(
                    f"{self.path} has {found!r} where the column {name!r} was, so its cells may be"
                    " corrections. Give it its name back, or move it. The file is as you left it"
                )

    def _landmarks(self) -> list[str]:
        """Return the columns that show which row is the header, the surest first."""
        layouts = [each.layout for each in self._exports]
        ids = [each.marks[ID] for each in layouts if ID in each.marks]
        return list(dict.fromkeys([*ids, *layouts[0].fields, *layouts[0].inputs]))

    def _named(self, name: str) -> str:
        name = unguarded(name.removeprefix("ï»¿"))  # That is a byte-order mark in a code page.
        if name in self._spelled:
            return self._spelled[name]
        garbled = (own for own in self._spelled.values() if is_garbled(name, own))
        return self._spelled.get(_bare(name)) or next(garbled, name)

    def _names(self, given: Sequence[str]) -> list[str]:
        """If two columns have one name but for its case, only the first or exact one is ours."""
        taken = {name for name in given if self._named(name) == name}
        names = []
        for name in given:
            own = self._named(name)
            names.append(name if own != name and own in taken else own)
            taken.add(own)
        return names

    def _delimited(self) -> Iterator[SavedLine]:
        for landmark in (landmarks := self._landmarks()):
            source = TableFile(self.path, "it", ReadOptions((landmark,), "csv"), is_quiet=True)
            with contextlib.suppress(*[NoHeader] * (landmark != landmarks[-1])):
                first = list(itertools.islice(rows := source.rows(), 1))
                break
        given: list[str] = []
        for number, row in enumerate(itertools.chain(first, rows), start=2):
            if row.problem:
                raise Unreadable(f"{row.place}: {row.problem}")
            if list(row.cells) != given:
                names = self._names(given := list(row.cells))
                self.frame.columns += [name for name in names if name not in self.frame.columns]
            cells = dict(zip(names, row.cells.values(), strict=True))
            formulas = {name: cell for name, cell in cells.items() if _FORMULA.match(cell)}
            cells = {name: unguarded(cell) for name, cell in cells.items()}
            yield SavedLine(number, f"row {number}", cells, formulas=formulas)

    def _workbook(self) -> Iterator[SavedLine]:
        from mlxq_documents.workbooks.opening import sheets_of

        with opened(self.path) as file:
            sheets = sheets_of(file, lambda notice: None)
            sheet, at = self._find(sheets)
            self.other_sheets, frame = len(sheets) - 1, self.frame
            frame.title, frame.header = sheet.title, at + 1
            for number, cells in enumerate(sheet.rows(), start=1):
                values = [cell.value for cell in cells]
                if number < frame.header:
                    self.has_title |= bool(filled(values))
                elif number == frame.header:
                    header = Header(values, ReadOptions())
                    frame.columns = self._names(header.names)
                elif filled(values) or any(cell.formula for cell in cells):
                    if len(cells) > len(frame.columns):
                        header.name(values, None)  # It names the columns that have no header.
                        frame.columns = self._names(header.names)
                    line = SavedLine(number, f"row {number}", dict.fromkeys(frame.columns))
                    for name, cell in zip(frame.columns, cells, strict=False):
                        line.cells[name] = cell.value
                        line.shown |= {name: cell.shown} if cell.shown else {}
                        line.formats |= {name: cell.format} if cell.format else {}
                        line.formulas |= {name: cell.formula} if cell.formula else {}
                    yield line

    def _find(self, sheets: list["Sheet"]) -> tuple["Sheet", int]:
        """Return the sheet that holds the table, and the index of its header."""
        landmarks, layout = self._landmarks(), self._exports[0].layout
        found = []
        for sheet in sheets:
            for at, cells in enumerate(itertools.islice(sheet.rows(), TOP_ROWS)):
                names = {self._named(as_text(cell.value).strip()) for cell in cells}
                if marks := [name for name in landmarks if name in names]:
                    has_ids = marks[0] not in (*layout.fields, *layout.inputs)
                    is_ours = has_ids and sheet.title == self._exports[0].sheet
                    found.append(((has_ids, is_ours, len(names & {*layout.columns})), sheet, at))
        if not found:
            raise Unreadable(
                f"none of its sheets has a column {landmarks[0]!r}, or another of ours"
            )
        best = max(score for score, _, _ in found)
        tied = {sheet.title: (sheet, at) for score, sheet, at in found[::-1] if score == best}
        if own := tied.get(self._exports[0].sheet or ""):
            return own
        if len(tied) > 1:
            titles = " and ".join(map(repr, sorted(tied)))
            name = self._exports[0].sheet
            raise Unreadable(f"the table could be on {titles}; name the right sheet {name!r}")
        return next(iter(tied.values()))


def _bare(name: str) -> str:
    return folded(name.replace("_", " "))
