"""Scores answers against known ones."""

import copy
import logging
import math
import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mlxq.errors import SetupError
from mlxq.text import as_text
from mlxq_bulk.answer import Answer
from mlxq_bulk.cells import says_none
from mlxq_bulk.equality import Rules, is_same, matching_items
from mlxq_bulk.fields import Field
from mlxq_bulk.plans.extraction import ExtractionPlan
from mlxq_bulk.rows import Row, unpacked
from mlxq_bulk.scoring.gold import KnownAnswers, decoded
from mlxq_bulk.scoring.labels import Labels, LabelScore
from mlxq_bulk.template import ColumnError, find_column

log = logging.getLogger("mlxq.bulk")

MISTAKES_KEPT = 10_000
FAILED = "(the row failed)"
Z = 1.96
"""The number of standard errors in an interval of 95%."""


@dataclass
class FieldScore:
    right: int = 0
    known: int = 0
    mistakes: Counter[tuple[str, str]] = field(default_factory=Counter)
    """The count of each pair of a known answer and the model's wrong one."""
    items_right: int = 0
    items_known: int = 0
    items_given: int = 0
    """For a list: the items that match in any order, the known ones, and the model's."""
    labels: dict[str, LabelScore] = field(default_factory=dict)
    """For a field that chooses among labels, the score of each that was known or given."""

    @property
    def precision(self) -> float | None:
        return self.items_right / self.items_given if self.items_given else None

    @property
    def recall(self) -> float | None:
        return self.items_right / self.items_known if self.items_known else None

    @property
    def accuracy(self) -> float:
        return self.right / self.known

    def interval(self, rows: int | None = None) -> tuple[float, float]:
        """Return Wilson's 95% interval for the accuracy, were it measured on so many rows."""
        return wilson(self.accuracy, rows or self.known)


def wilson(share: float, n: float) -> tuple[float, float]:
    middle, spread = (
        share + Z**2 / (2 * n),
        Z * math.sqrt(share * (1 - share) / n + Z**2 / (4 * n * n)),
    )
    low, high = ((middle + sign * spread) / (1 + Z**2 / n) for sign in (-1, 1))
    return max(0, low), min(1, high)


class Scorer:
    def __init__(self, gold: list[Any], plan: ExtractionPlan, only_checked: bool = False) -> None:
        """Each of `gold` is COLUMN, FIELD=COLUMN, or a file or a frame of answers."""
        self._gold = [each for each in gold if _is_column(each)]
        files, fields = [each for each in gold if not _is_column(each)], list(plan.fields)
        self._in_files = KnownAnswers(files, fields, plan.template, only_checked)
        self._locale, self._rules = plan.job.locale, Rules.of(plan.scoring)
        self._labels = {each: Labels(each, plan.job) for each in fields}
        self._fields = {each.name.casefold(): each for each in fields}
        self.scores: dict[str, FieldScore] = {}

    def check(self, rows: Iterable[Row]) -> None:
        """Raise `SetupError` unless some row has a known answer. Call this before the run."""
        if by_file := self._in_files.by_file:
            known = {name for name, _ in by_file}
            unmatched = self._in_files.match_files(rows)
            if unmatched == known:
                raise SetupError("--gold: it names none of the input's files")
            if unmatched:
                log.warning(
                    "--gold: %d file(s) are not in the input, such as %s",
                    len(unmatched),
                    min(unmatched),
                )
            return
        problem = "it holds no answer" + " for any row of the input" * bool(
            self._in_files.by_prompt
        )
        for row in rows:
            try:
                if self._known(row):
                    return
            except ColumnError as error:
                problem = str(error) if not row.problem else problem
        raise SetupError(f"--gold: {problem}")

    def unmatched(self) -> list[str]:
        """Return the places of the known answers whose text no row has had so far."""
        known = self._in_files
        return [rows[0].row.place for key, rows in known.by_prompt.items() if key not in known.met]

    def afresh(self) -> "Scorer":
        """Return a scorer that has the same known answers, and no scores."""
        other = copy.copy(self)
        other.scores = {}
        return other

    def add(self, row: Row, given: Answer) -> dict[str, bool]:
        """Score a line, and return whether each field whose answer is known is right."""
        return self.score(self.known(row), given)

    def score(self, known: dict[Field, Any], given: Answer) -> dict[str, bool]:
        verdicts = {}
        for each, expected in known.items():
            score = self.scores.setdefault(each.name, FieldScore())
            answer = FAILED if given.error else each.value(given.output)
            score.known += 1
            how = self._locale, self._rules.within(each.name)
            self._labels[each].count(
                score.labels,
                answer,
                expected,
                lambda own, other, how=how: is_same(own, other, type(own), *how),  # type: ignore[misc]
                bool(given.error),
            )
            if each.kind is list and isinstance(expected, list):
                items = answer if isinstance(answer, list) else []
                score.items_right += (right := matching_items(items, expected, *how))
                score.items_known += len(expected)
                score.items_given += len(items)
                is_right = right == len(items) == len(expected) and not given.error
            else:
                is_right = not given.error and is_same(answer, expected, each.kind, *how)
            verdicts[each.name] = is_right
            if is_right:
                score.right += 1
                continue
            score.mistakes[_shown(expected), _shown(answer)] += 1
            if len(score.mistakes) > 2 * MISTAKES_KEPT:
                score.mistakes = Counter(dict(score.mistakes.most_common(MISTAKES_KEPT)))
        return verdicts

    def known(self, row: Row) -> dict[Field, Any]:
        """A row that lacks a column that is named has no known answer."""
        try:
            return self._known(row)
        except ColumnError:
            return {}

    def _known(self, row: Row) -> dict[Field, Any]:
        """Raises `ColumnError` if a row lacks a column that is named."""
        known = self._members(self._in_files.of(row))
        for given in self._gold:
            name, _, column = ("", "", given) if given in row.cells else given.rpartition("=")
            value = decoded(row.cells.get(find_column(column, row.cells) or column))
            if not as_text(value).strip():
                continue
            if isinstance(value, dict) and not name and "output" not in self._fields:
                known |= self._members(value)
            else:
                known[self._field(name or column, is_named=bool(name))] = value
        return {
            each: _as_list(value) if each.kind is list else value for each, value in known.items()
        }

    def _members(self, answer: dict[str, Any]) -> dict[Field, Any]:
        values = {key.casefold(): decoded(inner) for key, inner in answer.items()}
        known = {}
        for name, each in self._fields.items():
            if name in values:
                known[each] = values[name]
            elif each.path and (top := each.path[0].casefold()) in values:
                known[each] = each.value({each.path[0]: values[top]})
        return known

    def _field(self, name: str, is_named: bool) -> Field:
        if name.casefold() in self._fields:
            return self._fields[name.casefold()]
        if len(self._fields) == 1 and not is_named:
            return next(iter(self._fields.values()))
        names = ", ".join(each.name for each in self._fields.values())
        raise ColumnError(f"{name!r} is none of the fields ({names}); give FIELD=COLUMN")


def _is_column(gold: Any) -> bool:
    return isinstance(gold, str) and not (Path(gold).suffix and os.path.isfile(gold))  # noqa: PTH113


def _as_list(known: Any) -> Any:
    return [] if says_none(known) else unpacked(known, True) if isinstance(known, str) else known


def _shown(value: Any) -> str:
    return "null" if value is None else as_text(value)[:80]
