"""Gives one leaf that a model has written the value that its schema asks for, or a mark."""

import datetime
import re
from decimal import Decimal
from typing import Any

from mlxq.partial import Leaf
from mlxq.result import Printed
from mlxq.values import CHOICES
from mlxq.values.copies.reading import Copies
from mlxq.values.labels import names_a_unit
from mlxq.values.printed import FORMATS, NUMBERS
from mlxq_worker.engine.grammar.schema.as_printed import LONGEST_COPY
from mlxq_worker.engine.grammar.schema.shapes import KEYWORDS, Shape

_SAYS_NONE = re.compile(
    r"(?i)\W*(?:n\W?a|none|null|nil|unknown|missing|not"
    r" (?:given|stated|specified|available|provided"
    r"|applicable|mentioned|found|known)|no (?:date|value|data)(?: \w+)?)\W*"
)


class LeafValue:
    def __init__(self, leaf: Leaf, spelling: str, shapes: list[Shape], copies: Copies) -> None:
        self._spelling = spelling
        self._worked_out: list[Any] | None = None
        self._leaf, self._shapes, self._copies = leaf, shapes, copies
        self._key = next((key for key in reversed(leaf.path) if isinstance(key, str)), "")
        self._kinds = [(shape, kind) for shape in shapes if (kind := _kind(shape))]

    @property
    def may_be_read(self) -> bool:
        """Whether one of the leaf's shapes is that of a number, a date or a time."""
        return bool(self._kinds)

    @property
    def may_change(self) -> bool:
        """Whether the leaf is a copy, or may yet turn out to be one. This reads nothing."""
        value = self._leaf.value
        if type(value) in (int, float):
            described = [text for shape in self._shapes for text in shape.values("description")]
            is_number = any(kind in NUMBERS for _, kind in self._kinds)
            return is_number and not names_a_unit(self._key, described)
        if not isinstance(value, str):
            return False
        plain = [s for s in self._shapes if "string" in s.types() and not _kind(s, of_strings=True)]
        if not self._leaf.is_finished:
            return bool(self._kinds) and all(shape.restricts("string") for shape in plain)
        return bool(self._kinds) and not any(shape.admits(value) for shape in plain)

    @property
    def may_be_null(self) -> bool:
        return any("null" in shape.types() and shape.admits(None) for shape in self._shapes)

    @property
    def says_none(self) -> bool:
        """Whether the model has said that there is no value. A blank may also be a false start."""
        text = str(self._leaf.value).strip()
        is_date = not any(kind in NUMBERS for _, kind in self._kinds)
        is_blank = not text.strip("-?/ ") and (is_date or self.may_be_null)
        return is_blank or bool(_SAYS_NONE.fullmatch(text))

    @property
    def schema(self) -> dict[str, Any]:
        """A schema for this leaf alone, with its own type."""
        own = KEYWORDS["number"] | KEYWORDS["string"] | {"type", "enum", "const"}
        scalar = {"type": ["string", "number", "boolean", "null"]}
        ways = (
            [{k: rule for k, rule in part.keywords.items() if k in own} for part in shape.parts]
            for shape in self._shapes
        )
        return {"anyOf": [{"allOf": [scalar, *parts]} for parts in ways]}

    def read(self) -> Printed | None:
        """Return the leaf's readings, or None if it has no valid one."""
        value = self._leaf.value
        written = value if isinstance(value, str) else Decimal(self._spelling)
        if len(str(value)) >= LONGEST_COPY and not str(value).isdecimal():  # It was cut off.
            return None
        likely, unlikely, text, reason = list[Any](), list[Any](), str(value), None
        for shape, kind in self._kinds:
            if isinstance(value, str) or kind in NUMBERS:
                spelled, found, is_own_work = self._copies.read(written, kind, self._key)
                if is_own_work:  # A model works a number out better without the quotes.
                    self._worked_out = found.likely
                    return None
                if (own := [*filter(shape.admits, found.likely)]) and not likely:
                    text, reason = spelled, found.reason
                likely += own
                unlikely += filter(shape.admits, found.unlikely)
        if not (readings := list(dict.fromkeys(likely + unlikely))):
            return None
        if not likely:  # The text's own conventions gave a value that the schema does not admit.
            reason = "miscopied"
        elif reason in CHOICES and len(set(likely)) == 1:
            reason = None
        return Printed(text=text, readings=readings, ambiguous=bool(reason), reason=reason)

    def rewritten(self, value: Any) -> Printed:
        """Mark the value that the model gave in place of a copy that could not be read.

        If it contradicts a copy that the source holds, it is dropped, and there are no readings.
        """
        text = str(self._leaf.value)
        if value in (self._worked_out or ()):
            return Printed(text=text, readings=[value])
        is_copy = self._worked_out is None and self._copies.holds(text)
        is_kept = value is not None and (not is_copy or self._agrees(text, value))
        reason = "rewritten" if is_kept else "unreadable"
        return Printed(text=text, readings=[value] * is_kept, ambiguous=True, reason=reason)

    def _agrees(self, text: str, value: Any) -> bool:
        """A date has each number of its copy, and a year that the text or this one gives."""
        copied = [int(each) for each in re.findall(r"\d{1,100}", text)]
        if not isinstance(value, str):
            numbers = re.findall(r"\d+(?:[.,]\d+)*", text)
            digits = {re.sub(r"\D", "", each).strip("0") for each in numbers}
            return not copied or re.sub(r"\D", "", repr(value)).strip("0") in digits
        parts = [int(each) for each in re.findall(r"\d+", value)]
        year = parts[0] if re.match(r"\d{4}-", value) else None
        known = {*parts, *(each % 12 or 12 for each in parts[-3:]), year and year % 100}
        is_near = year is None or abs(year - datetime.date.today().year) <= 1
        is_given = year and (year % 100 in copied or self._copies.holds(str(year)))
        return known.issuperset(copied) and bool(is_near or is_given)


def _kind(shape: Shape, of_strings: bool = False) -> str | None:
    """Return the format or the type by which a shape's values are read, if they are."""
    if shape.values("enum") or shape.values("const"):
        return None
    formats = [
        name for name in shape.values("format") if name in FORMATS and "string" in shape.types()
    ]
    numbers = [kind for kind in NUMBERS if kind in shape.types() and shape.values("type")]
    return next(iter(formats + numbers * (not of_strings)), None)
