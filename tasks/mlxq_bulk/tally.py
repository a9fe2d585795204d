"""Counts what a run's lines say."""

from dataclasses import dataclass, field, replace
from typing import Any

from mlxq_bulk.plans.plan import failure_of, is_cut_off


@dataclass
class Tally:
    """How far a run has got. Rows that were done before it resumed are counted too."""

    rows: int
    done: int = 0
    failed: int = 0
    first_failure: str | None = None
    to_run: int = 0
    ran: int = 0
    """`to_run` and `ran` count only the rows of this invocation."""
    cut_off: int = 0
    """How many answers with no constraint stopped at `max_tokens`."""
    seconds: float = 0
    ambiguous: int = 0
    """How many values have several readings, between which no locale has chosen."""
    split: int = 0
    truncated: int = 0
    disputed: int = 0
    """How many rows were run in parts, were truncated, and have parts that disagree."""
    reused: int | None = None
    """After an update, how many rows kept their answers. `ran` counts the others."""
    from_sample: int = 0
    """How many of the jobs that `ran` counts had their results from a sample."""
    kept: int = 0
    """How many rows failed when they were redone, and kept their earlier answers."""
    redone: int = 0
    edited: int = 0
    models: set[str] = field(default_factory=set)
    notes: dict[str, None] = field(default_factory=dict)
    """The names of the columns that a person has added to the table."""

    def after(self, work: "Tally") -> "Tally":
        """Return these counts of the lines, with another tally's counts of what was run."""
        names = ("to_run", "ran", "seconds", "reused", "kept")
        return replace(self, **{name: getattr(work, name) for name in names})

    def note(self, index: int, rest: dict[str, Any]) -> None:
        self.done += 1
        self.redone += "redone" in rest
        self.edited += "edited" in rest
        self.models.update(filter(None, [rest.get("model")]))
        for notes in rest.get("notes", {}).values():
            self.notes |= dict.fromkeys(notes)
        self.cut_off += is_cut_off(rest)
        self.ambiguous += len(rest.get("ambiguous", ()))
        self.truncated += "truncated" in rest
        self.split += "parts" in rest and "truncated" not in rest
        self.disputed += "disagreements" in rest
        if error := failure_of(rest):
            self.failed += 1
            self.first_failure = (
                self.first_failure or f"row {index}: {error['code']}: {error['message']}"
            )
