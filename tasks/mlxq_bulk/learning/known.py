"""Gathers a run's rows whose answers are known, and holds some back for the test."""

import logging
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from mlxq.errors import SetupError
from mlxq.text import folded
from mlxq_bulk.answer import Answer
from mlxq_bulk.database.view import IS_DECIDED, Entry, View
from mlxq_bulk.fields import Field, value_at
from mlxq_bulk.learning.from_gold import FromGold
from mlxq_bulk.plans.extraction import ExtractionPlan
from mlxq_bulk.rows import Row, digest
from mlxq_bulk.scoring.score import Scorer
from mlxq_bulk.template import ColumnError, fill, prompt_cells

log = logging.getLogger("mlxq.bulk")

FEWEST, MOST = 20, 5000
"""The limits on the number of different texts. Of more, those that were checked come first."""
HELD_SHARE = 1 / 8
FEWEST_HELD, MOST_HELD = 8, 250

Origin = Literal["checked", "corrected", "teacher", "unknown"]
_BEST_FIRST = ("checked", "corrected", "teacher", "unknown")


@dataclass(frozen=True)
class Known:
    key: bytes
    """Repeats of one text have the same key, whatever their case, spacing and punctuation."""
    row: Row
    origin: Origin
    """A `checked` row is approved or has known answers. A `corrected` one may have more errors."""
    answer: Any = None
    right: dict[Field, Any] | None = None
    """The fields by which the row can test a model."""
    unknown: frozenset[Field] = frozenset()
    """The fields in which `answer` is the run's own, which is not learned."""

    @property
    def taught_paths(self) -> list[tuple[str, ...]] | None:
        """The paths of the fields to learn, unless those are all of them."""
        return [each.path for each in self.right or ()] if self.unknown else None


class Gathering:
    def __init__(self, view: View, gold: list[Any]) -> None:
        assert isinstance(view.plan, ExtractionPlan)
        self._view, self._plan = view, view.plan
        self._scorer = Scorer(gold, view.plan, only_checked=True) if gold else None
        self._from_gold = FromGold(view.plan.job)
        self._unfit: list[str] = []
        self._missing, self._given = Counter[str](), set[str]()

    def rows(self, unknown: int) -> list[Known]:
        """Return one row for each text, with up to `unknown` rows whose answers nobody knows."""
        if self._scorer:
            self._scorer.check(each.row for each in self._view.entries())
        entries = self._view.entries("TRUE" if unknown or self._scorer else IS_DECIDED)
        best: dict[bytes, Known] = {}
        for each in filter(None, map(self._known, entries)):
            best[each.key] = min(best.get(each.key, each), each, key=_rank)
            if len(best) > 4 * MOST:
                best = {e.key: e for e in sorted(best.values(), key=_rank)[:MOST]}
        self._report()
        ranked = sorted(best.values(), key=_rank)
        return ranked[: min(MOST, sum(each.origin != "unknown" for each in ranked) + unknown)]

    def _report(self) -> None:
        if unfit := self._unfit:
            log.warning(
                "--gold: %d row(s) are left out, such as the input's %s", len(unfit), unfit[0]
            )
        if never := [name for name in self._missing if name not in self._given]:
            log.warning(
                "--gold has no column or no answer at all for %s. Name its columns as the fields "
                "are named.",
                ", ".join(never),
            )
        if self._scorer and (unmatched := self._scorer.unmatched()):
            log.warning(
                "--gold: %d row(s) match no text of the run, such as %s",
                len(unmatched),
                unmatched[0],
            )
        if gaps := {name: n for name, n in self._missing.items() if name in self._given}:
            log.warning(
                "--gold has no answer for %d value(s) of %s, which are neither learned nor "
                "tested. Type none where a text has no value.",
                *(sum(gaps.values()), ", ".join(gaps)),
            )

    def _known(self, entry: Entry) -> Known | None:
        row, own, plan = entry.row, entry.answer, self._plan
        text = " ".join(prompt_cells(plan.template, row.seen))
        given = self._scorer.known(row) if self._scorer else {}
        if row.problem or not text.strip() or not (own.is_selected or own.edited):
            return None
        key = digest(re.findall(r"[^\W_]+", folded(text)) or text)
        if own.approved and not own.error:
            return Known(key, row, "checked", own.output, right_in(own, plan))
        if given:
            return self._with_gold(key, entry, given)
        is_corrected = (own.edited or own.deleted_items) and not own.error
        return (
            Known(key, row, "corrected", own.output) if is_corrected else Known(key, row, "unknown")
        )

    def _with_gold(self, key: bytes, entry: Entry, given: dict[Field, Any]) -> Known | None:
        """A person's correction comes before a known answer."""
        own = entry.answer
        given = {e: cell for e, cell in given.items() if not any(map(e.covers, own.edited or ()))}
        edited = (each for each in self._plan.fields if any(map(each.covers, own.edited or ())))
        right = given | {each: value_at(own.output, each.path) for each in edited}
        try:
            answer = self._from_gold.answer(own.output, given)
        except ColumnError as error:
            self._unfit.append(f"{entry.row.place}: {error}")
            return None
        wanted = right_in(Answer(answer), self._plan)
        if (missing := [each for each in wanted if each not in right]) and own.error:
            cause = f"it has failed, and {missing[0].name} is not known"
            self._unfit.append(f"{entry.row.place}: {cause}")
            return None
        if not (right := {each: right[each] for each in wanted if each in right}):
            self._unfit.append(f"{entry.row.place}: no field of its class is known")
            return None
        self._missing.update(each.name for each in missing)
        self._given.update(each.name for each in given)
        return Known(key, entry.row, "checked", answer, right, frozenset(missing))


def right_in(answer: Answer, plan: ExtractionPlan) -> dict[Field, Any]:
    names = plan.fields_of(answer)
    own = (each for each in plan.fields if names is None or each.path[0] in names)
    return {each: value_at(answer.output, each.path) for each in own}


def require_enough(count: int, what: str) -> None:
    if count < FEWEST:
        raise SetupError(
            f"{what} {count} different text(s), and learning needs {FEWEST}. A hundred or more "
            "would do better. More can come from `mlxq review`, --gold or --teacher"
        )


def require_every_field(rows: list[Known], plan: ExtractionPlan) -> None:
    """The student gets no instruction, so it can only guess at a field that no row teaches."""
    never = {each for row in rows for each in row.unknown}
    for row in rows:
        never -= right_in(Answer(row.answer), plan).keys() - row.unknown
    if never:
        names = ", ".join(sorted(each.name for each in never))
        raise SetupError(
            f"no row to learn from has a known answer for {names}. Give some with --gold, approve "
            "rows with `mlxq review`, or use --teacher"
        )


def held_back(rows: list[Known], plan: ExtractionPlan) -> tuple[list[Known], list[Known]]:
    """Return the rows to learn from and those to test on, of which no prompt has an example."""
    shown = set(plan.example_prompts)
    fair = [each for each in rows if fill(plan.template, each.row.seen) not in shown]
    count = min(max(round(HELD_SHARE * len(rows)), FEWEST_HELD), MOST_HELD)
    for origin in ("checked", "teacher"):
        if len(held := _first(fair, origin)[:count]) >= FEWEST_HELD:
            keys = {each.key for each in held}
            return [each for each in rows if each.key not in keys], held
    raise SetupError(
        f"the test needs {FEWEST_HELD} approved rows, and has {len(_first(fair, 'checked'))}. "
        "A row that is only corrected may have more errors, so approve it with `mlxq review`"
    )


def _first(rows: Iterable[Known], origin: Origin) -> list[Known]:
    return sorted((each for each in rows if each.origin == origin), key=_rank)


def _rank(known: Known) -> tuple[int, bytes]:
    """The keys are in no order of the input's, so the first of them are a random sample."""
    return _BEST_FIRST.index(known.origin), known.key
