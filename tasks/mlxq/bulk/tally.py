"""Counts what a run's lines say."""

from dataclasses import dataclass
from typing import Any

from mlxq.bulk.plan import is_cut_off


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

    def note(self, index: int, rest: dict[str, Any]) -> None:
        self.done += 1
        self.cut_off += is_cut_off(rest)
        self.ambiguous += len(rest.get("ambiguous", ()))
        self.truncated += "truncated" in rest
        self.split += "parts" in rest and "truncated" not in rest
        self.disputed += "disagreements" in rest
        if error := rest["error"]:
            self.failed += 1
            self.first_failure = (
                self.first_failure or f"row {index}: {error['code']}: {error['message']}"
            )
