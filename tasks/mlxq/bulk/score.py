"""Scores answers against known ones."""

import contextlib
import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import Decimal, InvalidOperation
from typing import Any

from mlxq.bulk.fields import Field
from mlxq.bulk.rows import Row, as_text
from mlxq.bulk.template import ColumnError, find_column
from mlxq.errors import SetupError

MISTAKES_KEPT = 10_000
FAILED = "(the row failed)"


@dataclass
class FieldScore:
    right: int = 0
    known: int = 0
    mistakes: Counter[tuple[str, str]] = field(default_factory=Counter)
    """The count of each pair of a known answer and the model's wrong one."""

    @property
    def accuracy(self) -> float:
        return self.right / self.known


class Scorer:
    def __init__(self, gold: list[str], fields: list[Field]) -> None:
        """Each of `gold` is COLUMN, or FIELD=COLUMN."""
        self._gold = gold
        self._fields = {each.name.casefold(): each for each in fields}
        self.scores: dict[str, FieldScore] = {}

    def check(self, rows: Iterable[Row]) -> None:
        """Raise `SetupError` unless some row has a known answer. Call this before the run."""
        problem = "it holds no answer"
        for row in rows:
            try:
                if self._known(row):
                    return
            except ColumnError as error:
                problem = str(error) if not row.problem else problem
        raise SetupError(f"--gold: {problem}")

    def add(self, row: Row, rest: dict[str, Any]) -> None:
        known = {}
        with contextlib.suppress(ColumnError):
            known = self._known(row)
        for each, expected in known.items():
            score = self.scores.setdefault(each.name, FieldScore())
            answer = FAILED if rest["error"] else each.value(rest["output"])
            score.known += 1
            if _comparable(answer, each) == _comparable(expected, each):
                score.right += 1
                continue
            score.mistakes[_shown(expected), _shown(answer)] += 1
            if len(score.mistakes) > 2 * MISTAKES_KEPT:
                score.mistakes = Counter(dict(score.mistakes.most_common(MISTAKES_KEPT)))

    def _known(self, row: Row) -> dict[Field, Any]:
        known: dict[Field, Any] = {}
        for given in self._gold:
            name, _, column = ("", "", given) if given in row.cells else given.rpartition("=")
            value = row.cells.get(find_column(column, row.cells) or column)
            if not as_text(value).strip():
                continue
            if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
                with contextlib.suppress(ValueError):
                    value = json.loads(value)
            if isinstance(value, dict) and not name and "output" not in self._fields:
                value = {key.casefold(): inner for key, inner in value.items()}
                for each in self._fields.values():
                    if (top := each.path[0].casefold()) in value:
                        known[each] = each.value({each.path[0]: value[top]})
            else:
                known[self._field(name or column, is_named=bool(name))] = value
        return known

    def _field(self, name: str, is_named: bool) -> Field:
        if name.casefold() in self._fields:
            return self._fields[name.casefold()]
        if len(self._fields) == 1 and not is_named:
            return next(iter(self._fields.values()))
        names = ", ".join(each.name for each in self._fields.values())
        raise ColumnError(f"{name!r} is none of the fields ({names}); give FIELD=COLUMN")


def _comparable(value: Any, each: Field) -> Any:
    """Return a value in a form that ignores letter case, outer spaces and a number's spelling."""
    text = as_text(value).removesuffix("T00:00:00").strip().casefold()
    if each.kind in (int, float):
        with contextlib.suppress(InvalidOperation):
            return number if (number := Decimal(text)).is_finite() else text
    spellings = {"yes": "true", "1": "true", "no": "false", "0": "false"}
    return spellings.get(text, text) if each.kind is bool else text


def _shown(value: Any) -> str:
    return "null" if value is None else as_text(value)[:80]
