"""Compares a run's answers with an earlier run's, row by row."""

import contextlib
import json
import math
import sqlite3
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mlxq.errors import SetupError
from mlxq_bulk import migration
from mlxq_bulk.answer import KEYS, Answer, encoded
from mlxq_bulk.database.database import FILE, Database, folder_of
from mlxq_bulk.fields import Field
from mlxq_bulk.rows import Row, digest
from mlxq_bulk.scoring.score import FAILED, Scorer
from mlxq_bulk.template import prompt_cells

CHANGES_KEPT = 10_000


@dataclass
class FieldChange:
    changed: int = 0
    known: int = 0
    right_before: int = 0
    fixed: int = 0
    broken: int = 0

    @property
    def right_now(self) -> int:
        return self.right_before + self.fixed - self.broken

    @property
    def p_value(self) -> float:
        """How often chance alone would tilt `fixed` and `broken` so far, by McNemar's test."""
        gap = max(0, abs(self.fixed - self.broken) - 1)
        return 2 * statistics.NormalDist().cdf(-gap / math.sqrt(self.fixed + self.broken or 1))


@dataclass
class Comparison:
    rows: int = 0
    """How many rows are in both runs. Nothing else is counted."""
    changed_rows: int = 0
    fields: dict[str, FieldChange] = field(default_factory=dict)
    changes: list[dict[str, Any]] = field(default_factory=list)
    """The `row`, the `field`, and the value `before` and `now` of each of the first changes."""


class EarlierRun:
    """An earlier run's answers. They are read at once, since this run may replace them."""

    def __init__(self, output: Path, fields: list[Field], template: str, scorer: Scorer) -> None:
        self._fields, self._template = fields, template
        self._scorer = scorer.afresh()
        self.comparison = Comparison(fields={each.name: FieldChange() for each in fields})
        self._db = sqlite3.connect("")  # It moves to a temporary file once it is large.
        self._db.execute("CREATE TABLE earlier (prompt, cells, answer)")
        rows = (
            (*self._keys(c), answer) for c, answer in _answers_in(output) if isinstance(c, dict)
        )
        if not self._db.executemany("INSERT INTO earlier VALUES (?, ?, ?)", rows).rowcount:
            raise _foreign(output)
        self._db.execute("CREATE INDEX by_prompt ON earlier (prompt, cells)")

    def add(self, place: int, row: Row, answer: Answer, verdicts: dict[str, bool]) -> None:
        """Compare a line, whose fields the scorer has found right or wrong."""
        if row.problem:
            return
        keys, find = self._keys(json.loads(row.json)), "SELECT answer FROM earlier WHERE prompt = ?"
        found = self._db.execute(f"{find} AND cells = ?", keys).fetchone()
        if not (found := found or self._db.execute(find, keys[:1]).fetchone()):
            return
        earlier, whole, has_changed = Answer.decode(found[0]), self.comparison, False
        for name, was_right in self._scorer.add(row, earlier).items() if verdicts else ():
            counts = whole.fields[name]
            counts.known += 1
            counts.right_before += was_right
            counts.fixed += verdicts[name] > was_right
            counts.broken += verdicts[name] < was_right
        for each in self._fields:
            before, now = (
                FAILED if own.error else each.value(own.output) for own in (earlier, answer)
            )
            if before != now:
                has_changed = True
                whole.fields[each.name].changed += 1
                if len(whole.changes) < CHANGES_KEPT:
                    whole.changes.append(
                        {"row": place, "field": each.name, "before": before, "now": now}
                    )
        whole.rows += 1
        whole.changed_rows += has_changed

    def close(self) -> None:
        self._db.close()

    def _keys(self, cells: dict[str, Any]) -> tuple[bytes, bytes]:
        return digest(prompt_cells(self._template, cells)), digest(cells)


def _answers_in(output: Path) -> Iterator[tuple[Any, bytes]]:
    """Yield each row's cells with the model's own answer."""
    if migration.is_due(output):
        yield from ((_cells(line.input), line.answer) for line in migration.old_lines(output))
    elif (path := folder_of(output) / FILE).is_file():
        with contextlib.closing(Database(path)) as db:
            query = """
                SELECT cells, answer FROM places JOIN rows ON rows.id = places.row
                JOIN answers ON answers.row = rows.id AND setup = ?
            """
            yield from ((_cells(cells), own) for cells, own in db.execute(query, [db.state.setup]))
    elif not output.is_file():
        raise SetupError(f"--compare: there is no file {output}")
    else:
        with output.open("rb") as file:
            for text in (text for text in file if text.endswith(b"\n") and text.strip()):
                line = _cells(text)
                if not (
                    isinstance(line, dict) and line.keys() >= {"row", "input", "output", "error"}
                ):
                    raise _foreign(output)
                yield line["input"], encoded({key: line[key] for key in KEYS if key in line})


def _cells(text: str | bytes) -> Any:
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text)
    return None


def _foreign(output: Path) -> SetupError:
    return SetupError(
        f"--compare: {output} must be a run's JSONL, or a table with its folder beside it"
    )
