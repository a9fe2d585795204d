"""Scores a run or a sample, and compares it with an earlier run."""

from collections.abc import Iterable
from pathlib import Path

from mlxq_bulk.fields import fields_of
from mlxq_bulk.journal import Entry
from mlxq_bulk.plans.extraction import ExtractionPlan
from mlxq_bulk.readers.source import Source
from mlxq_bulk.scoring.comparison import Comparison, EarlierRun
from mlxq_bulk.scoring.score import Scorer


class Review:
    def __init__(
        self, plan: ExtractionPlan, gold: str | Path | list[str] | None, compare: str | Path | None
    ) -> None:
        self._gold = gold if isinstance(gold, list) else [str(gold)] if gold else []
        fields = fields_of(plan.job.json_schema)
        self._scorer = Scorer(self._gold, fields, plan.template)
        self.scores = self._scorer.scores
        self._earlier = None
        if compare is not None:
            self._earlier = EarlierRun(Path(compare), fields, plan.template, self._scorer)

    @property
    def comparison(self) -> Comparison | None:
        return self._earlier.comparison if self._earlier else None

    def check(self, source: Source) -> None:
        if self._gold:
            self._scorer.check(source.outline())

    def add(self, entries: Iterable[Entry]) -> None:
        """Take the model's own answers, without a person's corrections."""
        for place, row, rest in entries if self._gold or self._earlier else ():
            verdicts = self._scorer.add(row, rest)
            if self._earlier:
                self._earlier.add(place, row, rest, verdicts)

    def close(self) -> None:
        if self._earlier:
            self._earlier.close()
