"""Carries a run's audit as far as it can go: it draws, asks the known answers, and scores."""

import contextlib
import fcntl
import itertools
import logging
import math
import random
from array import array
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from mlxq_bulk.audit.bound import thresholds_for
from mlxq_bulk.audit.examples import approved_examples, sampled_examples
from mlxq_bulk.audit.records import RISK, Audit, audits_of, digest_of_answer, own_answer
from mlxq_bulk.audit.sample import Judge, NotKnown, Sample
from mlxq_bulk.audit.standing import Standing
from mlxq_bulk.audit.summary import AuditSummary, Counts, summary_of
from mlxq_bulk.database.view import Entry, View
from mlxq_bulk.doubts.score import LIKELY_WRONG, MOST_ROWS, Score, fit
from mlxq_bulk.doubts.signs import RowSigns, SignReader
from mlxq_bulk.plans.extraction import ExtractionPlan
from mlxq_bulk.settings import Checked

log = logging.getLogger("mlxq.bulk")

MAX_ERROR = 0.02
FITTING_ROWS = 100
"""A third of a sample fits the score, until so many reviewed rows do."""
LEAST_TESTING_ROWS = 150
_BATCH = 2000
_BARRED = 2.0

OnProgress = Callable[[str, int, int], None]
"""It gets what is being done, and how many of how many rows have been read."""


class AuditOptions(Checked):
    max_error: Annotated[float, Field(gt=0, lt=1)] | None = None
    sample: Annotated[int, Field(ge=1)] | None = None
    again: bool = False


class Auditor:
    def __init__(
        self, view: View, on_progress: OnProgress | None = None, chance: random.Random | None = None
    ) -> None:
        """`chance` is for simulations. Nobody can choose or foresee a real audit's sample."""
        assert isinstance(view.plan, ExtractionPlan)
        self._view, self._db = view, view.db
        self._reader = SignReader(view.db, view.plan)
        self._shape, self._on_progress = self._reader.shape, on_progress
        self._chance = chance or random.SystemRandom()

    def audit(self, options: AuditOptions, judge: Judge | None = None) -> AuditSummary:
        """Draw a sample of the rows that no audit covers or, if there are none, extend the last."""
        with self._alone():
            earlier = audits_of(self._db)
            max_error = options.max_error or (earlier[-1].max_error if earlier else MAX_ERROR)
            attempt = max((each.attempt for each in earlier), default=1)
            audits = self._lasting(earlier, options.again)
            for each in (each for each in audits if each.max_error != max_error):
                each.max_error = max_error
                each.save(self._db)
            new = Audit(max_error=max_error, attempt=attempt + bool(options.again and earlier))
            if self._cover(new):
                self._draw(new, options.sample)
                audits.append(new)
            elif options.sample:
                self._extend(audits, options.sample)
            if judge:
                for each in audits:
                    self._ask(each, judge)
            return self._concluded()

    def conclude(self) -> AuditSummary:
        """Take in what has been checked, and draw nothing."""
        with self._alone():
            return self._concluded()

    def _concluded(self) -> AuditSummary:
        for each in (each for each in audits_of(self._db) if each.rows and each.thresholds is None):
            (sample := self._sample(each)).follow_decisions()
            if sample.checked_size():
                self._score(each, sample)
        standing = Standing(self._view, self._shape)
        return summary_of(standing, self._counts(standing))

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        assert self._db.path
        with self._db.path.with_name("audit.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self._db.reload()
            yield

    def _entries(self, doing: str) -> Iterator[Entry]:
        rows = self._db.value("SELECT count(*) FROM places")
        for done, entry in enumerate(self._view.entries()):
            if self._on_progress and not done % 256:
                self._on_progress(doing, done, rows)
            yield entry

    def _sample(self, audit: Audit) -> Sample:
        return Sample(self._view, self._shape, audit)

    def _counts(self, standing: Standing) -> Counts:
        counts = Counts()
        for entry in self._entries("Counting"):
            counts.add(entry, standing.of(entry))
        return counts

    def _lasting(self, audits: list[Audit], is_again: bool) -> list[Audit]:
        """Delete each audit that was cut short, or that has lost most of its rows unconcluded."""
        is_open = not is_again and any(each.rows and each.thresholds is None for each in audits)
        covered = self._counts(Standing(self._view, self._shape)).covered if is_open else Counter()
        kept = []
        for each in audits:
            is_spoiled = each.thresholds is None and 2 * covered[each.id] <= each.rows
            if is_again or is_spoiled:
                each.delete(self._db)
            else:
                kept.append(each)
        return kept

    def _cover(self, audit: Audit) -> bool:
        """Store the rows that need an audit, and return whether there are any."""
        standing, batch, count = Standing(self._view, self._shape), list[tuple[Any, ...]](), 0

        def store() -> None:
            with self._db.transaction():
                self._db.executemany("INSERT INTO covered VALUES (?, ?, ?, ?, ?, NULL)", batch)
            batch.clear()

        for entry in self._entries("Drawing"):
            answer = None if entry.answer.approved else own_answer(entry)
            if not answer or (standing.findings and standing.of(entry).audit):
                continue
            if not audit.id:
                audit.save(self._db)
            count += 1
            size = len(self._shape.values(answer))
            # The least of such numbers is a row's with a chance in proportion to its size.
            turn = self._chance.expovariate(size)
            batch.append((entry.lasting, audit.id, digest_of_answer(entry, answer), size, turn))
            if len(batch) == _BATCH:
                store()
        store()
        audit.rows = count
        return bool(count)

    def _draw(self, audit: Audit, size: int | None) -> None:
        approved = approved_examples(self._view, self._reader, audit.id)
        wanted = FITTING_ROWS - sum(1 for _ in itertools.islice(approved, FITTING_ROWS))
        # With no mistake among them, log(2 / RISK) / max_error rows would just do.
        testing = max(LEAST_TESTING_ROWS, 1.6 * math.log(2 / RISK) / audit.max_error)
        size = min(audit.rows, size or 10 * math.ceil((testing + wanted) / 10))
        audit.sizes, audit.fitting = [size], min(wanted, size // 3)
        with self._db.transaction(is_durable=True):
            self._sample(audit).draw(size)
            audit.save(self._db)

    def _extend(self, audits: list[Audit], size: int) -> None:
        for audit in [each for each in audits if each.sizes[-1] < each.rows][-1:]:
            if size < audit.sizes[-1]:
                log.warning("The sample has %s rows, and cannot shrink.", f"{audit.sizes[-1]:,}")
            elif size > audit.sizes[-1]:
                audit.sizes.append(min(size, audit.rows))
                with self._db.transaction(is_durable=True):
                    self._sample(audit).draw(size)
                    audit.save(self._db)

    def _ask(self, audit: Audit, judge: Judge) -> None:
        (sample := self._sample(audit)).follow_decisions()
        unknown, verdicts = list[tuple[str, NotKnown]](), []
        for drawn, entry, answer in sample.waiting(with_known=True):
            try:
                wrong = judge(entry.row, answer)
                verdicts.append((drawn, sample.with_corrections(entry, answer, wrong)))
            except NotKnown as field:
                unknown += [] if drawn.is_known else [(entry.row.place, field)]
        with self._db.transaction(is_durable=True):
            for drawn, are_wrong in verdicts:
                sample.store(drawn, are_wrong, is_known=True)
            audit.save(self._db)
        if unknown:
            message = (
                "--gold must have every field of a sampled row, so %s row(s) are left for you to "
                "check. The first is %s, where it has no answer for the field %s."
            )
            log.warning(message, f"{len(unknown):,}", *unknown[0])

    def _score(self, audit: Audit, sample: Sample) -> None:
        """Fit the score on rows that the audit does not test, and give every value its level."""
        db, fitting = self._db, sample.rows(f"number < {audit.fitting}")
        examples = itertools.chain(
            sampled_examples(sample, self._reader, fitting),
            approved_examples(self._view, self._reader, audit.id),
        )
        read = itertools.count()
        score = fit(each for each, _ in zip(examples, read, strict=False))
        apart = {each.lasting for each in fitting}
        risks, counts, rows = array("d"), array("q"), array("q")
        query = "SELECT answer FROM covered WHERE lasting = ? AND audit = ?"
        for entry in self._entries("Scoring"):
            covered, answer = db.value(query, entry.lasting, audit.id), own_answer(entry)
            if answer and entry.lasting not in apart and covered == digest_of_answer(entry, answer):
                risks.extend(own := _risks(score, self._reader.read(entry.row, answer)))
                counts.append(len(own))
                rows.append(entry.lasting)
        sizes = np.array(counts, np.int64)
        audit.thresholds, levels = thresholds_for(np.array(risks), sizes, audit.max_error)
        audit.fitted_on = min(next(read), MOST_ROWS)
        audit.size = db.value("SELECT sum(size) FROM covered WHERE audit = ?", audit.id)
        audit.size -= sum(each.size for each in fitting)
        spans = itertools.pairwise(itertools.accumulate(counts, initial=0))
        with db.transaction(is_durable=True):
            db.executemany(
                "UPDATE covered SET levels = ? WHERE lasting = ? AND audit = ?",
                ((levels[a:b], row, audit.id) for row, (a, b) in zip(rows, spans, strict=True)),
            )
            audit.save(db)


def _risks(score: Score, signs: RowSigns) -> list[float]:
    """A failed check bars its values, and so does being more likely wrong than right.

    A list is accepted no sooner than each of its values.
    """
    risks, worst = score.risks(signs), 0.0
    for at, each in enumerate(signs.values):
        risks[at] = _BARRED if each.is_flagged or risks[at] > LIKELY_WRONG else risks[at]
        if each.of.item:
            worst = max(worst, risks[at])
        elif each.of.slot.is_list:
            risks[at], worst = max(worst, risks[at]), 0
    return risks
