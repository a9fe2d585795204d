"""Turns what a person types, or selects in the source, into a value of a field's type."""

import datetime
import json
import re
from typing import Any

from mlxq.result import REASONS, Path
from mlxq.text import as_text, folded, has_phrase
from mlxq.values.printed import NUMBERS, read
from mlxq.values.source import Source
from mlxq_bulk.cells import CellReader, amounts_in, is_blank
from mlxq_bulk.doubts.values import Slot, Value
from mlxq_bulk.plans.extraction import ExtractionPlan
from mlxq_bulk.template import ColumnError

AROUND = 20_000
"""So many characters on each side of a selection show how its text writes dates and amounts."""
_WANTED = {
    "date": "a date, such as 2026-03-04",
    "integer": "a whole number",
    "number": "a number, such as 1250.5",
}


class Unclear(Exception):
    """No value was stored. The person may choose among `readings`, if there are any."""

    def __init__(self, message: str, readings: list[Any]) -> None:
        super().__init__(message)
        self.readings = readings


class Typed:
    def __init__(self, plan: ExtractionPlan) -> None:
        self._locale, job = plan.job.locale, plan.job
        plain: dict[str, Any] = {"enum": job.choices} if job.choices else {"type": "string"}
        self._reader = CellReader(job.json_schema or plain, self._locale, is_strict=True)

    def exact(self, slot: Slot, spelled: str) -> Any:
        """Read a value that the page was given as JSON, such as a rival reading."""
        try:
            value = json.loads(spelled)
        except (ValueError, RecursionError):
            raise Unclear("That value is not JSON.", []) from None
        return None if value is None else self._fitting(slot, value)

    def text(self, slot: Slot, text: str) -> Any:
        """An empty text is null, as an empty cell of the workbook is."""
        if is_blank(text):
            return None
        kind, readings = self._reader.kind(_path(slot)), list[Any]()
        if kind in NUMBERS:
            # The page shows every number with a decimal point, whatever the locale is.
            locales = [self._locale, *["en_US"] * ("." in text and "," not in text)]
            readings = [each for locale in locales for each in amounts_in(text, locale)]
        elif kind:
            readings = read(text, kind, self._locale).stated
        if len(readings := self._distinct(slot, readings)) > 1:
            raise Unclear(f'"{text}" has several readings. Which do you mean?', readings)
        return readings[0] if readings and kind in NUMBERS else self._fitting(slot, text.strip())

    def misfit_in(self, own: Value) -> str | None:
        """A workbook takes any text in a cell. A field that the source lacks may stay empty."""
        slot, value = own.slot, own.value
        if value is None or slot.is_list:
            return None
        is_number = type(value) in (int, float)
        fits = {
            int: is_number and not value % 1,
            float: is_number,
            bool: isinstance(value, bool),
            datetime.date: bool(re.fullmatch(r"\d{4}-\d\d-\d\d", as_text(value))),
        }.get(slot.kind or object, True)
        is_listed = not slot.labels or value in slot.labels
        return None if fits and is_listed else str(self._misfit(slot, as_text(value)))

    def selection(self, slot: Slot, text: str, spans: list[tuple[int, int]]) -> Any:
        """Read words as the engine reads a copy: by the conventions of the text around them."""
        start, end, pieces = spans[0][0], spans[0][0], []
        for first, last in spans:
            first = max(first, end)
            pieces += [" " * (first > end), text[first:last]]
            end = max(end, last)
        if not (words := " ".join("".join(pieces).split())):
            raise Unclear("Nothing is selected.", [])
        if not (kind := self._reader.kind(_path(slot))):
            named = (e for e in slot.labels if _holds(words, as_text(e)))
            longest = sorted(named, key=lambda each: -len(as_text(each)))
            if any(not _holds(as_text(longest[0]), as_text(each)) for each in longest):
                raise Unclear("Those words name several labels. Which do you mean?", longest)
            return self._fitting(slot, longest[0] if longest else words)
        if kind in NUMBERS and len(spans) == 1:  # A double click leaves out a sign or a point.
            before, after = text[max(0, start - 12) : start], text[end : end + 12]
            words = _with_its_sign(words, before, after)
        around = Source(text[max(0, start - AROUND) : start + AROUND], self._locale)
        found = read(words, kind, around.conventions)
        if not (readings := self._distinct(slot, found.likely)):
            raise self._misfit(slot, words)
        if found.reason or len(readings) > 1:
            cause = REASONS.get(found.reason or "", "it has several readings")
            raise Unclear(f'"{words}" is not certain: {cause}. Which do you mean?', readings)
        return readings[0]

    def _distinct(self, slot: Slot, readings: list[Any]) -> list[Any]:
        found = []
        for each in readings:
            try:
                found.append(self._reader.value(each, _path(slot)))
            except ColumnError:
                continue
        return list(dict.fromkeys(found))

    def _fitting(self, slot: Slot, value: Any) -> Any:
        try:
            return self._reader.value(value, _path(slot))
        except ColumnError:
            raise self._misfit(slot, as_text(value)) from None

    def _misfit(self, slot: Slot, text: str) -> Unclear:
        labels = ", ".join(map(as_text, slot.labels[:12])) + ", …" * (len(slot.labels) > 12)
        kind = self._reader.kind(_path(slot))
        wanted = (
            f"one of {labels}" if labels else _WANTED.get(kind or "", f"a {kind or 'JSON value'}")
        )
        return Unclear(f'{slot.name} needs {wanted}, and "{text[:100]}" is not that.', [])


def _path(slot: Slot) -> Path:
    is_of_item = slot.field.kind is list
    return (*slot.field.path, 0, *slot.inner) if is_of_item else slot.field.path


def _with_its_sign(words: str, before: str, after: str) -> str:
    if not re.fullmatch(r"[\d.,'\u2019 ]+", words):
        return words
    if words.isdigit() and re.search(r"(?<![\w.,])[.,]\Z", before):  # As in .12
        words, before = before[-1] + words, before[:-1]
    unit = r"(?:[A-Z]{2,3} ?|[^\w\s(),.:;-] ?)?"
    if re.search(rf"\({unit}\Z", before) and re.match(rf" ?{unit}\)", after):
        return f"({words})"
    if re.search(rf"(?<![\w-])[-\u2212]{unit}\Z", before):
        return f"-{words}"
    closing = re.match(r"-(?![\w-])| ?CR\b", after)
    return words + closing[0] if closing else words


def _holds(text: str, phrase: str) -> bool:
    return has_phrase(folded(text), folded(phrase))
