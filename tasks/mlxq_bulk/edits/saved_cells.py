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
from mlxq_bulk.respelling import MISSING, is_respelled, is_retyped, is_rounded
from mlxq_bulk.template import ColumnError

_CUT = re.compile(r" \[cut: [\d,]+ characters in all\]$")
_DAY = re.compile(r"\d{4}-(\d\d)-(\d\d)")
_CODE = re.compile(r"[+0]\d{1,14}")
"""A spreadsheet changes every such cell of a CSV."""
_BRACKETS = re.compile(r"\s*\[(.*)\]\s*", re.DOTALL)


class Edit(NamedTuple):
    value: Any
    misfit: str | None = None
    """Why the value does not fit its field, in which case it is as it was typed."""


class Respelled(NamedTuple):
    """A cell that may have been edited, but is what a spreadsheet or pandas would make of it."""

    before: str
    now: str
    on_purpose: str
    """What a person types who means that edit."""

    @classmethod
    def of(cls, written: Any, cell: Any) -> "Respelled":
        return cls(as_text(written), as_text(cell), f"[{as_text(cell)}]")


def meant(cell: Any, written: Any) -> str | None:
    """Return what is in a cell's square brackets, if it could pass for a respelling without."""
    found = _BRACKETS.fullmatch(cell) if isinstance(cell, str) else None
    if not found or isinstance(written, list | dict) or is_same_text(cell, written):
        return None
    text, before = found[1], as_text(written)
    if not text:
        return text if before in MISSING else None
    digits, earlier = (re.sub(r"\D", "", each) for each in (text, before))
    is_alike = is_respelled(text, before) or is_retyped(text, before) or digits == earlier != ""
    return text if is_alike else None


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
        """The columns that still have a cell which a spreadsheet or pandas would have changed."""
        self._has_missing: set[str] = set()
        """The columns that still have a text which pandas would have read as an empty cell."""

    def learn(self, column: str, kind: str | None, cell: Any, written: Any) -> None:
        if isinstance(cell, str) and cell == written and cell in MISSING:
            self._has_missing.add(column)
        if not self._is_csv:  # pandas makes numbers of all of a column's texts, or of none.
            if isinstance(cell, str) and cell and cell == written:
                self._intact.add(column)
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
        if not text and before in MISSING:
            return column not in self._has_missing
        if not self._is_csv:
            if type(cell) in (int, float) and type(written) in (int, float, Decimal):
                is_same = is_rounded(Decimal(text), Decimal(before), is_scientific=False)
                return is_same or is_retyped(text, before)
            if type(cell) in (int, float, bool) or text in ("inf", "-inf"):
                text = (
                    str(float(cell)) if 16 < len(text) < 300 else text
                )  # A workbook holds floats.
                truth = str(bool(cell)) if cell in (0, 1) else text
                is_same = is_retyped(text, before) or is_retyped(truth, before)
                return is_same and column not in self._intact
            return isinstance(cell, datetime.date) and text == before.removesuffix("T00:00:00")
        if column in self._intact and _CODE.fullmatch(before):
            return False
        return text == unguarded(before) or is_respelled(text, before) or is_retyped(text, before)

    def edit(
        self,
        column: str,
        reader: CellReader,
        path: Path,
        cell: Any,
        shown: str | None,
        written: Any,
    ) -> Edit | Respelled | None:
        """Return None unless a field's cell has changed. `shown` is how a workbook formats it."""
        if is_same_text(cell, written) or (is_blank(cell) and is_blank(written)):
            return None
        kind, inner = reader.kind(path), meant(cell, written)
        typed = cell = cell if inner is None else inner
        if kind == "date" and not is_blank(cell):
            if isinstance(cell := self._day(cell, written), Respelled):
                return cell
        elif kind in NUMBERS and isinstance(cell, str):
            if inner is None and (same := self._same_amount(cell, written)):
                return same if isinstance(same, Respelled) else None
            cell = amounts[0] if len(amounts := self._amounts(cell)) == 1 else cell
        elif inner is None and self.is_unchanged(column, cell, written):
            return Respelled.of(written, cell) if isinstance(written, str) else None
        if is_blank(cell):
            return Edit(None)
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
            return Respelled(written, cell, readings[1 - order])
        return readings[order]

    def _amounts(self, text: str) -> list[Decimal]:
        """A table is written with a decimal point, unless a spreadsheet has changed that."""
        has_point = "." in text and "," not in text
        locale = "en_US" if has_point else "de_DE" if self._has_decimal_commas else self._locale
        return amounts_in(text, locale)

    def _same_amount(self, text: str, written: Any) -> Respelled | bool:
        """Return whether a cell has the amount that was written, or that it may have."""
        if type(written) not in (int, float):
            return False
        # Where the comma is the decimal mark, a spreadsheet takes our 1.125 for 1125.
        is_grouped = self._has_decimal_commas and re.search(r"\.\d{3}( |$)", f"{written} {text}")
        is_a_day = (
            self._has_decimal_commas and is_respelled(text, str(written)) and text.count(".") == 2
        )
        if is_a_day or (is_grouped and text.replace(".", "") == str(written).replace(".", "")):
            return Respelled.of(written, text)
        amounts, is_scientific = self._amounts(text), bool(re.search(r"\d[eE][-+]\d", text))
        is_same = any(is_rounded(each, Decimal(str(written)), is_scientific) for each in amounts)
        is_same |= is_scientific and abs(written) < 1e300 and float(written) in map(float, amounts)
        if is_same and len(amounts) > 1:
            other = max(amounts, key=lambda each: abs(each - Decimal(str(written))))
            return Respelled(str(written), text, f"[{other}]")
        return is_same or (not self._has_decimal_commas and is_retyped(text, str(written)))
