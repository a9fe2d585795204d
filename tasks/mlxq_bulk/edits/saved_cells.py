"""Decides whether a saved cell differs from the value that was written there, and reads it."""

import datetime
import re
from collections import Counter
from decimal import Decimal
from typing import Any, NamedTuple
from unicodedata import normalize

from mlxq.result import Path
from mlxq.text import as_text, whole_text
from mlxq.values.printed import NUMBERS, read
from mlxq_bulk.cells import CellReader, amounts_in, day_of_serial, is_blank, unguarded
from mlxq_bulk.decisions import is_equal
from mlxq_bulk.respelling import is_respelled, is_rounded
from mlxq_bulk.template import ColumnError

_CUT = re.compile(r" \[cut: [\d,]+ characters in all\]$")
_DAY = re.compile(r"\d{4}-(\d\d)-(\d\d)")
_CODE = re.compile(r"[+0]\d{1,14}")
"""A spreadsheet changes every such cell of a CSV."""


class Edit(NamedTuple):
    value: Any
    misfit: str | None = None
    """Why the value does not fit its field, in which case it is as it was typed."""


def is_same_text(cell: Any, written: Any) -> bool:
    """Line breaks may be of another kind, and a workbook cuts a long text."""
    if (text := as_text(cell)) == (before := as_text(written)):
        return True
    text, before = (
        normalize("NFC", "\n".join(whole_text(each).splitlines())) for each in (text, before)
    )
    return text == before or bool(_CUT.search(text) and before.startswith(_CUT.sub("", text)[:-8]))


class SavedCells:
    """The cells of one saved table. Its first rows show how it spells numbers and dates."""

    def __init__(self, is_csv: bool, has_decimal_commas: bool, locale: str | None) -> None:
        self._is_csv, self._locale = is_csv, locale
        self._orders: Counter[int | None] = Counter()
        """How many dates have their day first (0), their month first (1), or their own form."""
        self._has_decimal_commas = has_decimal_commas
        self._intact: set[str] = set()
        """The columns that still have a cell which a spreadsheet would have changed."""
        self._made_numbers: Counter[str] = Counter()
        """How many codes of each column have become numbers in a workbook, as pandas makes them."""
        self.respelled: list[tuple[str, str]] = []
        """The last cell that may have been edited, but is what a spreadsheet would make of it."""

    def learn(self, column: str, kind: str | None, cell: Any, written: Any) -> None:
        if not self._is_csv:
            if isinstance(written, str) and _CODE.fullmatch(written):
                self._intact.update([column] * (cell == written))
                self._made_numbers[column] += type(cell) is int and cell == int(written)
            return
        if written is None:
            return
        if kind == "date" and cell == written:
            self._orders[None] += 1
        elif kind == "date" and (day := _DAY.fullmatch(as_text(written))) and day[1] != day[2]:
            if found := re.fullmatch(r"(\d\d?)\D(\d\d?)\D\d+", cell):
                parts = [found[1].zfill(2), found[2].zfill(2)]
                self._orders[0] += parts == [day[2], day[1]]
                self._orders[1] += parts == [day[1], day[2]]
        elif type(written) is float and re.search(r",(\d\d?|\d{4,})$", cell):
            self._has_decimal_commas |= cell.replace(",", ".") == str(written)
        elif cell == written and _CODE.fullmatch(cell):
            self._intact.add(column)

    def is_unchanged(self, column: str, cell: Any, written: Any) -> bool:
        """Compare a cell that has no type, as those of the input and a person's own have not."""
        if is_same_text(cell, written):
            return True
        text, before = as_text(cell).removesuffix("T00:00:00"), as_text(written)
        if not self._is_csv:
            if type(cell) in (int, float) and type(written) in (int, float, Decimal):
                return is_rounded(Decimal(text), Decimal(before), is_scientific=False)
            if type(cell) is int and _CODE.fullmatch(before) and column not in self._intact:
                return self._made_numbers[column] > 1 and cell == int(before)
            return isinstance(cell, datetime.date) and text == before.removesuffix("T00:00:00")
        if column in self._intact and _CODE.fullmatch(before):
            return False
        return text == unguarded(before) or is_respelled(text, before)

    def edit(
        self,
        column: str,
        reader: CellReader,
        path: Path,
        cell: Any,
        shown: str | None,
        written: Any,
    ) -> Edit | None:
        """Return None unless a field's cell was edited. `shown` is how a workbook formats it."""
        if is_same_text(cell, written) or (is_blank(cell) and is_blank(written)):
            return None
        if is_blank(cell):
            return Edit(None)
        kind, typed = reader.kind(path), cell
        if kind == "date":
            cell = self._day(cell, written)
        elif kind in NUMBERS and isinstance(cell, str):
            if self._is_same_amount(cell, written):
                return None
            cell = amounts[0] if len(amounts := self._amounts(cell)) == 1 else cell
        elif self.is_unchanged(column, cell, written):
            if isinstance(written, str):
                self.respelled = [(written, cell)]
            return None
        try:
            value = reader.value(cell if kind else shown or cell, path)
        except ColumnError as error:
            is_number = type(typed) in (int, float) and kind == "integer" and not shown
            return Edit(typed if is_number else shown or as_text(typed), str(error))
        return None if is_equal(value, written) else Edit(value)

    def _day(self, cell: Any, written: Any) -> Any:
        """A date with two readings has the order of the others, if most of those were respelled."""
        if isinstance(cell, datetime.datetime):
            return cell.date()
        if day := day_of_serial(cell):
            return day
        readings = read(as_text(cell), "date", None).likely  # The first has the day first.
        order = max((None, 0, 1), key=self._orders.__getitem__)
        if len(readings) != 2 or order is None:
            return cell
        if self._orders[order] == 1 and readings[order] == written:  # It is its own only witness.
            self.respelled = [(written, cell)]
        return readings[order]

    def _amounts(self, text: str) -> list[Decimal]:
        """A table is written with a decimal point, unless a spreadsheet has changed that."""
        has_point = "." in text and "," not in text
        locale = "en_US" if has_point else "de_DE" if self._has_decimal_commas else self._locale
        return amounts_in(text, locale)

    def _is_same_amount(self, text: str, written: Any) -> bool:
        if type(written) not in (int, float):
            return False
        # Where the comma is the decimal mark, a spreadsheet takes our 1.125 for 1125.
        is_grouped = self._has_decimal_commas and re.search(r"\.\d{3}( |$)", f"{written} {text}")
        is_a_day = (
            self._has_decimal_commas and is_respelled(text, str(written)) and text.count(".") == 2
        )
        if is_a_day or (is_grouped and text.replace(".", "") == str(written).replace(".", "")):
            self.respelled = [(str(written), text)]
            return True
        amounts, is_scientific = self._amounts(text), bool(re.search(r"\d[eE][-+]\d", text))
        is_same = any(is_rounded(each, Decimal(str(written)), is_scientific) for each in amounts)
        is_same |= is_scientific and abs(written) < 1e300 and float(written) in map(float, amounts)
        if is_same and len(amounts) > 1:
            self.respelled = [(str(written), text)]
        return is_same
