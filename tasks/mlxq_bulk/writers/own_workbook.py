"""Opens a workbook that a person has saved, so that a new table can take the old one's place."""

import logging
import re
import warnings
import zipfile
from collections import Counter
from pathlib import Path
from typing import Any

import openpyxl

from mlxq_bulk import formulas
from mlxq_bulk.edits.intake import Saved
from mlxq_bulk.writers.table import Table

log = logging.getLogger("mlxq.bulk")

MOST_ROWS = 100_000
"""A larger table is written as a stream if its workbook has no other sheet, to save memory."""

_PARTS = {
    "slicers": r"xl/slicers/",
    "threaded comments": r"xl/threadedComments/",
    "embedded objects": r"xl/embeddings/",
    "form controls": r"xl/ctrlProps/",
    "queries": r"xl/connections\.xml",
    "pivot tables": r"xl/pivotTables/pivot",
    "charts": r"xl/charts/chart",
    "pictures": r"xl/media/",
}
_OUR_FILLS: tuple[str, ...] = ("00000000", "FFFFFFFF")
_OUR_FILLS += tuple(a + rgb for a in ("00", "FF") for rgb in ("FFF2CC", "DDEBF7", "F8CBAD"))


class OwnWorkbook:
    def __init__(self, path: Path, saved: Saved, table: Table) -> None:
        """`book` is None if the workbook cannot be kept. Its table's `sheet` has been emptied."""
        self._path, self._saved, self._table = path, saved, table
        self._lost: list[str] = []
        self.book: Any = None
        if not saved.other_sheets and len(saved.rows) > MOST_ROWS:
            self._lost.append(f"formats, since the table has more than {MOST_ROWS:,} rows")
            return
        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                self.book = openpyxl.load_workbook(path, rich_text=True)
            except Exception as error:  # openpyxl refuses what some programs write.
                self._lost.append(
                    f"other sheets and formats, which cannot be read ({error!r:.100})"
                )
                return
        self._lost += dict.fromkeys(
            f"a part of which openpyxl says: {each.message}" for each in caught or ()
        )
        self.sheet = self.book[saved.frame.title]
        self._follow_references()
        self._empty_the_sheet()

    def fit(self, cells: str) -> bool:
        """Make any Excel table on the sheet cover these cells, and return whether there is one."""
        for each in self.sheet.tables.values():
            each.ref, each.tableColumns, each.totalsRowCount, each.sortState = cells, [], None, None
            each.autoFilter = None
        return bool(self.sheet.tables)

    def report(self, written: Path) -> None:
        before, after = (_parts_of(path) for path in (self._path, written))
        self._lost += [f"some {name}" for name in before if before[name] > after[name]]
        self._saved.needs_a_copy |= bool(self._lost or after["charts"])
        if self._lost:
            log.warning("%s cannot keep its %s.", self._path, "; ".join(self._lost))
        if after["charts"]:
            log.warning(
                "The charts in %s are drawn again, and may have lost some styling.", self._path
            )

    def _follow_references(self) -> None:
        """Keep the formulas, names and charts that read the table pointing at the same cells."""
        for sheet in self.book.worksheets:
            for cell in sheet._cells.values() if sheet is not self.sheet else ():  # noqa: SLF001
                where = f"{sheet.title}!{cell.coordinate}"
                if cell.data_type == "f" and isinstance(cell.value, str):
                    cell.value = self._moved(cell.value, where)
                elif cell.data_type == "f" and getattr(cell.value, "text", None):
                    cell.value.text = self._moved(cell.value.text, where)
            for chart in sheet._charts:  # noqa: SLF001
                for series in chart.series:
                    for data in (
                        getattr(series, n, None) for n in ("val", "cat", "xVal", "yVal", "tx")
                    ):
                        for each in filter(
                            None, (getattr(data, n, None) for n in ("numRef", "strRef"))
                        ):
                            each.f = self._moved(each.f, f"a chart on {sheet.title}")
        for name, defined in self.book.defined_names.items():
            defined.attr_text = self._moved(defined.attr_text, f"the name {name}")

    def _moved(self, formula: str, where: str) -> str:
        return str(
            self._table.placed(formulas.portable(formula, self._saved.frame, None), 0, where)
        )

    def _empty_the_sheet(self) -> None:
        sheet, frame = self.sheet, self._saved.frame
        cells = list(sheet._cells.values())  # noqa: SLF001
        if comments := [cell.coordinate for cell in cells if cell.comment]:
            self._lost.append(
                f"{len(comments):,} comment(s) in the table, the first in {comments[0]}"
            )
        if link := next((cell for cell in cells if cell.hyperlink), None):
            self._lost.append(f"links in the table, as in {link.coordinate}")
        rows = (cell for cell in cells if cell.row > frame.header and cell.has_style)
        if colour := next(
            (c for c in rows if c.font.b or c.fill.fgColor.rgb not in _OUR_FILLS), None
        ):
            self._lost.append(f"colours and fonts in the table, as in {colour.coordinate}")
        # Rules name their cells by position, and Excel refuses a table whose header is not its own.
        has_moved = (
            frame.header > 1 or frame.columns != self._table.layout.columns[: len(frame.columns)]
        )
        if has_moved and (sheet.conditional_formatting or sheet.data_validations.dataValidation):
            self._lost.append(
                "conditional formats and validation, since the table's columns have moved"
            )
            sheet.conditional_formatting = type(sheet.conditional_formatting)()
            sheet.data_validations.dataValidation = []
        for name in list(sheet.tables)[1:]:
            self._lost.append(f"Excel table {name}")
            del sheet.tables[name]
        for merged in list(sheet.merged_cells.ranges):
            sheet.unmerge_cells(str(merged))
        sheet.delete_rows(1, sheet.max_row)
        sheet.row_dimensions.clear()
        sheet.auto_filter = type(sheet.auto_filter)()
        self.widths = {
            frame.columns[at - 1]: each.width
            for each in sheet.column_dimensions.values()
            for at in range(each.min or 1, min(each.max or 0, len(frame.columns)) + 1)
        }
        sheet.column_dimensions.clear()
        self.book.calculation.fullCalcOnLoad = True


def _parts_of(path: Path) -> Counter[str]:
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        found = Counter(kind for n in names for kind, start in _PARTS.items() if re.match(start, n))
        drawings = (archive.read(n) for n in names if re.fullmatch(r"xl/drawings/\w+\.xml", n))
        found["shapes and text boxes"] = sum(
            len(re.findall(rb"<(\w+:)?sp[ >]", each)) for each in drawings
        )
    return found
