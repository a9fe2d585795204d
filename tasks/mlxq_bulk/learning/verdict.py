"""Compares two models on the held-back rows. A row counts once, as its fields fail together."""

import math
import statistics
from typing import Literal

from pydantic import BaseModel

from mlxq_bulk.answer import Answer
from mlxq_bulk.learning.asking import Timed
from mlxq_bulk.learning.known import HELD_SHARE, MOST_HELD, Known
from mlxq_bulk.plans.extraction import ExtractionPlan
from mlxq_bulk.scoring.score import Scorer, Z, wilson

CHANCE = 0.05
_OF_THE_MODEL = ("context_exceeded", "cut_short", "constraint_failed", "value_unreadable")
_OF_THE_TEACHER = {
    "better": "The adapter agrees with the teacher more often than before",
    "worse": "The adapter agrees with the teacher less often than before",
}
_OF_CHECKED_ROWS = {"better": "The adapter is better", "worse": "The adapter is worse"}


class Estimate(BaseModel):
    """A figure with its 95% interval."""

    value: float
    low: float
    high: float


class Scores(BaseModel):
    model: str
    accuracy: Estimate
    fields: dict[str, Estimate]
    rows_a_second: Estimate
    failed_rows: int


class Compared(BaseModel):
    before: Scores
    after: Scores
    better_rows: int
    worse_rows: int
    verdict: Literal["better", "worse", "not shown"] = "not shown"
    rows_needed: int | None = None


class LearnSummary(Compared):
    """docs/reference/learning.md describes each key."""

    version: Literal[1] = 1
    learned: int
    from_teacher: int
    left_out: dict[str, int]
    held_back: int
    judged_by: Literal["checked rows", "teacher"]

    @property
    def is_better(self) -> bool:
        """To agree with a teacher is not yet to be right."""
        return self.verdict == "better" and self.judged_by == "checked rows"

    def sentences(self) -> list[str]:
        by_teacher = self.judged_by == "teacher"
        found = (_OF_THE_TEACHER if by_teacher else _OF_CHECKED_ROWS).get(self.verdict)
        lines = [
            f"{found or 'The test does not show that the adapter is better'}: of {self.held_back} "
            f"held-back rows, {self.better_rows} gained and {self.worse_rows} lost."
        ]
        before, after = self.before.failed_rows, self.after.failed_rows
        if before or after:
            lines.append(f"{before} failed before and {after} after, so their fields are wrong.")
        if self.rows_needed:
            lines.append(f"About {self.rows_needed:,} known rows would show a gain of this size.")
        if by_teacher:
            lines.append("Nobody has checked those rows. Approve 8 or more to test what is right.")
        return lines


def compare(held: list[Known], plan: ExtractionPlan, before: Timed, after: Timed) -> Compared:
    (old, old_rows), (new, new_rows) = (scores_of(held, plan, each) for each in (before, after))
    rows = zip(old_rows, new_rows, before.answers, after.answers, strict=True)
    gains = [now - then for then, now, *answers in rows if all(map(_has_run, answers))]
    better, worse = sum(each > 0 for each in gains), sum(each < 0 for each in gains)
    found = Compared(before=old, after=new, better_rows=better, worse_rows=worse)
    if _is_beyond_chance(better, worse) and sum(gains) * (better - worse) > 0:
        found.verdict = "better" if better > worse else "worse"
    elif better > worse and sum(gains) > 0:
        for size in range(len(held) + 1, MOST_HELD + 1):
            if _is_beyond_chance(size * better // len(held), size * worse // len(held)):
                found.rows_needed = round(size / HELD_SHARE)
                break
    return found


def scores_of(held: list[Known], plan: ExtractionPlan, run: Timed) -> tuple[Scores, list[int]]:
    """Also return how many fields each row has right."""
    scorer = Scorer([], plan)
    pairs = zip(held, run.answers, strict=True)
    rows = [list(scorer.score(known.right or {}, answer).values()) for known, answer in pairs]
    fields = {n: _share(each.accuracy, each.known) for n, each in scorer.scores.items()}
    scores = Scores(
        model=run.model,
        accuracy=accuracy_of(rows),
        fields=fields,
        rows_a_second=_rate(run),
        failed_rows=sum(bool(each.error) for each in run.answers),
    )
    return scores, list(map(sum, rows))


def accuracy_of(groups: list[list[bool]]) -> Estimate:
    """Wilson's interval, for as many independent values as would vary as much as the groups do."""
    values, count = sum(map(len, groups)), len(groups)
    share = sum(map(sum, groups)) / values
    spread = sum((sum(each) - share * len(each)) ** 2 for each in groups) / values**2
    size = share * (1 - share) / spread * (count - 1) / count if spread > 1e-12 else count
    return _share(share, min(max(size, count), values))


def _has_run(answer: Answer) -> bool:
    """A row that failed for lack of memory, or by an accident, says nothing of a model."""
    return not answer.error or answer.error["code"] in _OF_THE_MODEL


def _share(share: float, size: float) -> Estimate:
    low, high = wilson(share, size)
    return Estimate(value=share, low=low, high=high)


def _rate(run: Timed) -> Estimate:
    """The interval allows for which rows were drawn, and not for what else the machine did."""
    usages = (each.usage or {} for each in run.answers)
    work = [1 + u["prompt_tokens"] - u["cached_tokens"] + u["completion_tokens"] for u in usages]
    factor = math.exp(Z * statistics.stdev(work) / statistics.mean(work) / math.sqrt(len(work)))
    rate = len(work) / run.seconds
    return Estimate(value=rate, low=rate / factor, high=rate * factor)


def _is_beyond_chance(better: int, worse: int) -> bool:
    """The exact sign test, on both sides."""
    changed = better + worse
    ways = sum(math.comb(changed, count) for count in range(min(better, worse) + 1))
    return bool(2 * ways <= CHANCE * 2**changed)
