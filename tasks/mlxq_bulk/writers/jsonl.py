"""Writes JSONL whole: an export, or a run's output if that has a line for each item."""

from pathlib import Path

from mlxq.text import as_json
from mlxq_bulk.fields import Field
from mlxq_bulk.notes import joined, place_notes
from mlxq_bulk.plans.plan import Plan
from mlxq_bulk.writers.contents import Contents
from mlxq_bulk.writers.explode import exploded
from mlxq_bulk.writers.table import value_of


class LinesWriter:
    def __init__(self, plan: Plan, explode: Field | None) -> None:
        self._plan, self._explode = plan, explode
        self.choices = [plan.reading, explode and explode.path]

    def check(self, rows: int, columns: list[str]) -> None:
        """JSONL holds any number of both."""

    def write(self, path: Path, contents: Contents) -> None:
        plan, explode = self._plan, self._explode
        with path.open("wb") as file:
            for index, entry in enumerate(contents.unrecorded()):
                head = plan.head(index, entry.row.json.encode())
                ids = entry.review.item_ids(explode.path) if explode and entry.review.notes else []
                placed = place_notes(entry.review.notes, ids)
                for item, answer in exploded(entry.answer, explode):
                    more: dict[str, object] = {"item": item} if explode else {}
                    if notes := placed[(item or 1) - 1] if entry.review.notes else None:
                        cells = {
                            name: value_of(joined(each), entry) for name, each in notes.items()
                        }
                        more["notes"] = cells
                    start = as_json(more)[1:-1].encode(errors="backslashreplace") + b", " * bool(
                        more
                    )
                    file.write(head + start + plan.encode(answer)[1:] + b"\n")
