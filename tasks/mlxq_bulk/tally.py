"""Counts what a run's answers say."""

from dataclasses import dataclass, field

from mlxq_bulk.answer import Answer
from mlxq_bulk.rows import Row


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
    """How many texts or lists stopped at `max_tokens`, and were kept."""
    seconds: float = 0
    ambiguous: int = 0
    need_locale: int = 0
    """How many values are in doubt, and how many of those a locale would settle."""
    not_in_source: int = 0
    """How many values should have been copied from their text, which does not hold them."""
    flagged: int = 0
    not_selected: int = 0
    """How many rows fail a check, and how many `--where` has left out."""
    retried: int = 0
    """How many rows were asked for again, because a class refused their first answer."""
    split: int = 0
    truncated: int = 0
    disputed: int = 0
    """How many rows were run in parts, were truncated, and have parts that disagree."""
    reused: int | None = None
    """After an update or a redo, how many rows had a stored answer. `ran` counts the others."""
    from_sample: int = 0
    """How many of the jobs that `ran` counts had their results from a sample."""
    kept: int = 0
    """How many rows failed when they were redone, and kept their earlier answers."""
    redone: int = 0
    edited: int = 0
    approved: int = 0
    shortened: int = 0
    """How many rows have corrections, are approved, and have had an item deleted."""
    duplicates: int = 0
    """How many rows are of a file that repeats another."""
    skipped: int = 0
    """How many rows are of a document whose text leaves something out."""
    archived: int = 0
    """How many rows are no longer in the input, and are kept by `append`."""
    models: set[str] = field(default_factory=set)

    def note(self, index: int, answer: Answer, row: Row | None = None) -> None:
        self.done += 1
        self.skipped += bool(row and row.file and row.cells.get("skipped"))
        self.redone += bool(answer.redone)
        self.edited += bool(answer.edited or answer.deleted_items)
        self.approved += bool(answer.approved)
        self.shortened += bool(answer.deleted_items)
        self.duplicates += bool(answer.duplicate_of)
        self.cut_off += answer.is_cut_off
        self.ambiguous += len(answer.ambiguous or ())
        reasons = (
            answer.printed[at].get("reason") for at in answer.ambiguous or () if answer.printed
        )
        self.need_locale += sum(each in (None, "order", "decimal_mark") for each in reasons)
        self.not_in_source += len(answer.not_in_source or ())
        self.flagged += bool(answer.failed_checks)
        self.not_selected += not answer.is_selected
        self.retried += bool(answer.retries)
        self.truncated += bool(answer.truncated)
        self.split += bool(answer.parts and not answer.truncated)
        self.disputed += bool(answer.disagreements)
        if answer.model:
            self.models.add(answer.model)
        if answer.error:
            self.failed += 1
            place = f" ({row.place})" if row and row.place not in (answer.cause or "") else ""
            self.first_failure = self.first_failure or f"row {index}{place}: {answer.cause}"
