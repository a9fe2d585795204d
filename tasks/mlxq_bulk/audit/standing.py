"""Says of each value whether it is approved, accepted by an audit, or still to review."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal, NamedTuple

from mlxq.extras import require
from mlxq_bulk.answer import STATUSES
from mlxq_bulk.audit.records import NEVER, Audit, audits_of, digest_of_answer, own_answer
from mlxq_bulk.audit.sample import Sample
from mlxq_bulk.database.view import Entry, View
from mlxq_bulk.decisions import is_equal
from mlxq_bulk.doubts.values import Key, Shape, Value, evidence_of

if TYPE_CHECKING:
    from mlxq_bulk.audit.bound import Bounds

Status = Literal["approved", "confirmed", "accepted", "to_review"]
"""A value is approved if a person typed it or approved its row, and confirmed if it was in the
sample and equals its known answer."""


@dataclass
class Finding:
    """What an audit's sample shows."""

    audit: Audit
    sample: Sample
    checked: int = 0
    """The size of the sample that counts."""
    bounds: "Bounds | None" = None
    level: int = -1
    """The last threshold that meets the bound, if any does."""


class Coverage(NamedTuple):
    """What an audit says of a row."""

    audit: int
    statuses: dict[Key, Status]
    refuted: frozenset[Key]
    """The values that differ from their known answers."""
    turn: int | None
    """Its number in the sample, if it is there for a person to check."""


class RowStanding(NamedTuple):
    values: list[Value]
    statuses: list[Status]
    coverage: Coverage | None

    @property
    def audit(self) -> int | None:
        return self.coverage.audit if self.coverage else None

    @property
    def turn(self) -> int | None:
        return self.coverage.turn if self.coverage else None


@dataclass
class Standing:
    """It works each audit's finding out anew, so that a late correction in a sample counts."""

    view: View
    shape: Shape
    findings: dict[int, Finding] = field(init=False)

    def __post_init__(self) -> None:
        self.findings = {e.id: self._finding(e) for e in audits_of(self.view.db) if e.rows}

    def of(self, entry: Entry) -> RowStanding:
        answer = entry.answer
        is_left_out = not (answer.is_selected or answer.edited)
        values = [] if is_left_out else self.shape.values(answer, entry.review)
        coverage = self._coverage(entry, values)
        if answer.approved:
            return RowStanding(values, ["approved"] * len(values), coverage)
        given = coverage.statuses if coverage else {}
        statuses = [given.get(each.key, "to_review") for each in values]
        if answer.edited or answer.flagged:
            for at, own in enumerate(evidence_of(answer, values)):
                kinds = {each.kind for each in own}
                if "edited" in kinds and not values[at].slot.is_list:
                    statuses[at] = "approved"
                elif "flagged" in kinds and statuses[at] == "accepted":  # The check is newer.
                    statuses[at] = "to_review"
        return RowStanding(values, statuses, coverage)

    def statuses(self) -> list[str]:
        """Return the statuses that a table has a column for."""
        has_known = self.view.db.value("SELECT 1 FROM sample WHERE is_known")
        return [each for each in STATUSES if self.findings and (has_known or each != "confirmed")]

    def marking(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        """Give each answer the pointers that an export has, if the run has an audit."""
        for entry in entries:
            if self.findings:
                values, statuses, _ = self.of(entry)
                found: dict[Status, list[str]] = {"accepted": [], "confirmed": [], "to_review": []}
                for value, status in zip(values, statuses, strict=True):
                    found.get(status, []).append(value.pointer)
                entry.review.answer = replace(
                    entry.answer,
                    accepted=found["accepted"],
                    confirmed=found["confirmed"] or None,
                    to_review=found["to_review"],
                )
            yield entry

    def _finding(self, audit: Audit) -> Finding:
        found = Finding(audit, Sample(self.view, self.shape, audit))
        found.sample.follow_decisions()
        if audit.thresholds is not None and (size := found.sample.checked_size()):
            require("review")
            from mlxq_bulk.audit.bound import Bounds

            found.checked = size
            found.bounds = Bounds(audit.thresholds, audit.size, found.sample.testing(size))
            points = enumerate(found.bounds.points)
            found.level = max((at for at, e in points if e.meets(audit.max_error)), default=-1)
        return found

    def _coverage(self, entry: Entry, values: list[Value]) -> Coverage | None:
        if not (self.findings and (answer := own_answer(entry))):
            return None
        query = """
            SELECT audit, levels, number, iif(is_known, wrong, NULL)
            FROM covered LEFT JOIN sample USING (lasting, audit)
            WHERE lasting = ? AND answer = ?
        """
        key = entry.lasting, digest_of_answer(entry, answer)
        for audit, levels, number, wrong in self.view.db.execute(query, key).fetchall():
            if not (finding := self.findings.get(audit)):
                continue
            own = self.shape.values(answer) if entry.is_decided else values
            status: Status = "confirmed" if wrong else "accepted"
            refuted = frozenset(e.key for e, is_so in zip(own, wrong or b"", strict=False) if is_so)
            if wrong:
                own = [each for each in own if each.key not in refuted]
            else:
                pairs = zip(own, levels or bytes([NEVER]), strict=False)
                is_outside = number is None or number >= finding.checked
                own = [each for each, level in pairs if level <= finding.level and is_outside]
            if entry.is_decided:
                now = {each.key: each.value for each in values}
                own = [e for e in own if e.key in now and is_equal(now[e.key], e.value)]
            turn = None if wrong or entry.answer.approved else number
            return Coverage(audit, {each.key: status for each in own}, refuted, turn)
        return None
