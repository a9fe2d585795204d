"""Reads a cell that a person has typed as the value that the schema asks for."""

import datetime
import functools
import math
import re
import unicodedata
from decimal import Decimal
from typing import Any

from mlxq.result import Path
from mlxq.schemas import Subschemas, listed_values, named_types
from mlxq.text import TRUTHS, as_text, folded
from mlxq.values.printed import NUMBERS, kind_of, read
from mlxq_bulk.rows import unpacked
from mlxq_bulk.template import ColumnError

APPROVALS = TRUTHS | dict.fromkeys(
    ("ok", "okay", "x", "y", "approved", "ja", "oui", "sí", "si"), True
)
APPROVALS |= dict.fromkeys("✓✔☑✅", True) | dict.fromkeys(
    ("", "n", "nein", "non", "rejected"), False
)
"""Whether each mark in the column `approved` says yes."""
FORMULA = re.compile(r"\s*(=|@|[+-](?![\d.,\s]*([eE][+-]?\d+)?%?\Z))")
"""It matches a text that a spreadsheet would open as a formula."""
_ABSENT = object()
_CURRENCY = r"^[A-Z]{3}\b|^(?:RM|Rs\.?|Rp|kr\.?)(?=[\s\d])|\b(?:[A-Z]{3}|kr|zł|Kč)$"
_DAY_ZERO = datetime.date(1899, 12, 30)


def says_none(cell: Any) -> bool:
    """Return whether a cell says that there is no value. A blank one says nothing."""
    return isinstance(cell, str) and folded(cell) in ("none", "null", "(none)")


def day_of_serial(cell: Any) -> datetime.date | None:
    """A date that has lost its format in a spreadsheet is the number of its day."""
    found = re.fullmatch(r"([1-9]\d{4})(\.0*)?", as_text(cell).strip())
    return _DAY_ZERO + datetime.timedelta(int(found[1])) if found else None


def amounts_in(text: str, locale: str | None) -> list[Decimal]:
    """Return the readings of a cell that holds a number, and at most a currency beside it."""
    bare = "".join(
        each for each in unicodedata.normalize("NFKC", text) if unicodedata.category(each) != "Sc"
    )
    bare = re.sub(_CURRENCY, "", bare).strip().replace("\u2212", "-")
    if found := re.fullmatch(r"([-+]?\d(?:[.,]\d{1,30})?[eE][-+]?\d{1,3})|([-+]?\d{1,400})", bare):
        return [Decimal(found[0].replace(",", "."))]
    if not (found := re.fullmatch(r"([-+(]?)\s*([\d.,'\u2019\s]+?)\s*([-)]?)", bare)):
        return []
    sign = -1 if found[1] in ("-", "(") or found[3] else 1
    return [sign * Decimal(str(each)) for each in read(found[2], "number", locale).stated]


def unguarded(cell: Any) -> Any:
    """Remove the mark that keeps a cell of our CSV from opening as a formula."""
    is_guarded = isinstance(cell, str) and cell.startswith("'") and FORMULA.match(cell[1:])
    return cell[1:] if is_guarded else cell


class CellReader:
    def __init__(self, schema: dict[str, Any] | None, locale: str | None, is_strict: bool) -> None:
        """With `is_strict`, a number or a date does not fit if its cell says more, as >5 does."""
        self._locale, self._is_strict = locale, is_strict
        self._subschemas = Subschemas(schema or {})
        self.kind = functools.cache(self._kind)

    def value(self, value: Any, path: Path, is_required: bool = True) -> Any:
        """Raises `ColumnError` if the value does not fit, or has two readings."""
        nodes = self._subschemas.at(path)
        types, listed = named_types(nodes), listed_values(nodes)
        name = ".".join(map(str, path)) or "the answer"
        is_none = says_none(value) and folded(value) not in map(folded, map(as_text, listed))
        if path and (is_blank(value) or (is_none and types & {"null", "array"})):
            if "null" in types:
                return None
            if "array" in types or not is_required or (value == "" and not self.kind(path)):
                return [] if "array" in types else value if is_required else _ABSENT
            raise ColumnError(f"{name} is missing or empty, and the schema needs a value")
        if isinstance(value, str) and "string" not in types and types & {"array", "object"}:
            value = unpacked(value, is_list="array" in types)
        if isinstance(value, dict):
            return self._members(value, path, nodes)
        if isinstance(value, list):
            return [self.value(item, (*path, index)) for index, item in enumerate(value)]
        readings = self._readings(value, path, types, listed)
        if len(readings) != 1:
            cure = "type it as 2026-03-04 or 1250.5" if self._is_strict else "give --locale"
            cause = f"is ambiguous: {cure}" if readings else "does not fit the schema"
            raise ColumnError(f"{name} is {as_text(value)!r:.100}, which {cause}")
        return readings[0]

    def _members(
        self, given: dict[str, Any], path: Path, nodes: list[dict[str, Any]]
    ) -> dict[str, Any]:
        described = [node for node in nodes if isinstance(node.get("properties"), dict)]
        # Among the branches of a union, the keys that were given have to do.
        keys = list(described[0]["properties"]) if len(described) == 1 else list(given)
        required = described[0].get("required", ()) if len(described) == 1 else keys
        values = {folded(key): value for key, value in given.items()}
        members = {
            key: self.value(values.get(folded(key)), (*path, key), key in required) for key in keys
        }
        return {key: value for key, value in members.items() if value is not _ABSENT}

    def _readings(self, value: Any, path: Path, types: set[str], listed: list[Any]) -> list[Any]:
        text = as_text(value).strip()
        if alike := [each for each in listed if folded(as_text(each)) == folded(text)]:
            return alike[:1]
        if kind := self.kind(path):
            return self._printed(value, text, kind)
        if "boolean" in types and folded(text) in TRUTHS:
            return [TRUTHS[folded(text)]]
        if listed or (types and "string" not in types):
            return []
        return [text if types else value]

    def _printed(self, value: Any, text: str, kind: str) -> list[Any]:
        is_typed = isinstance(value, int | float | Decimal) and not isinstance(value, bool)
        if kind in NUMBERS and (is_typed or self._is_strict):
            amounts = [Decimal(text)] if is_typed else amounts_in(text, self._locale)
            finite = [each for each in amounts if math.isfinite(each)]
            whole = [int(each) for each in finite if each == each.to_integral_value()]
            return (
                whole if kind == "integer" or len(whole) == len(finite) else [*map(float, finite)]
            )
        found = read(text, kind, self._locale)
        says_more = kind == "date" and text[: found.start] + text[found.end :].strip(".")
        return [] if self._is_strict and says_more else found.stated

    def _kind(self, path: Path) -> str | None:
        return next(filter(None, map(kind_of, self._subschemas.at(path))), None)


def is_blank(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(is_blank, value.values()))
    return not as_text(value).strip()
