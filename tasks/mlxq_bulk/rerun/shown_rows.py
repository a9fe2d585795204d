"""The rows that a table was written with, to find each again after sorting and saving."""

import json
import re
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from typing import Any, NamedTuple

from mlxq.text import folded, whole_text
from mlxq_bulk.cells import unguarded
from mlxq_bulk.layout import REPEATED
from mlxq_bulk.rows import digest

CANDIDATES = 50

_NUMBER = re.compile(r"[+-]?\d{1,30}([.,]\d{1,30})?")
_KEYS = ("exact", "whole", "prompt", "others")


class Shown(NamedTuple):
    place: int
    item: int | None
    cells: dict[str, Any]
    output: Any


class SavedRow(NamedTuple):
    place: str
    cells: dict[str, Any]
    """Each of our columns has the name that we gave it."""
    shown: Shown | None = None
    """The row that was written there, if any was."""
    is_tied: bool = False
    """Whether a row of another input was as likely to be that one."""
    has_other_text: bool = False
    """Whether its cells for the prompt were edited."""


class ShownRows:
    """A row is known by its input's cells and then its answers, as loosely as Excel keeps them."""

    def __init__(
        self, inputs: list[str], in_prompt: list[str], item: str | None, answers: list[str]
    ) -> None:
        """The arguments name the table's columns."""
        self._inputs, self._item, self._answers = inputs, item, answers
        self._in_prompt = [name in in_prompt for name in inputs]
        self._tied: set[int] = set()
        self._db = sqlite3.connect("")  # It moves to a temporary file once it is large.
        self._db.execute(f"CREATE TABLE shown ({', '.join(_KEYS)}, loose, line)")
        self._db.execute("CREATE TABLE unedited (saved_at INTEGER PRIMARY KEY, line)")

    def add(self, shown: Shown, cells: dict[str, Any]) -> None:
        loose = self._loose(cells)
        values = [*self._keys(*loose), json.dumps(loose), json.dumps(shown)]
        self._db.execute("INSERT INTO shown VALUES (?, ?, ?, ?, ?, ?)", values)

    def matched(self, read: Callable[[], Iterable[SavedRow]]) -> Iterator[SavedRow]:
        """Yield the saved rows, each with the row that was written there."""
        execute = self._db.execute
        for key in _KEYS:
            execute(f"CREATE INDEX by_{key} ON shown ({key})")
        # Among rows with the same input, an edited one must not take an unedited one's place.
        if execute("SELECT 1 FROM shown GROUP BY whole HAVING count(*) > 1").fetchone():
            for at, row in enumerate(read()):
                if shown := self._take(row, _KEYS[:1]).shown:
                    execute("INSERT INTO unedited VALUES (?, ?)", [at, json.dumps(shown)])
        for at, row in enumerate(read()):
            found = execute("SELECT line FROM unedited WHERE saved_at = ?", [at]).fetchone()
            yield row._replace(shown=_shown(found[0])) if found else self._take(row, _KEYS[1:])

    def close(self) -> None:
        self._db.close()

    def _take(self, row: SavedRow, by: tuple[str, ...]) -> SavedRow:
        """Find the row that has all these cells, or the prompt's, or as the only one the rest."""
        loose = self._loose(row.cells)
        for name, key in zip(_KEYS, self._keys(*loose), strict=True):
            if name not in by:
                continue
            most = {"exact": 1, "others": 2}.get(name, CANDIDATES)
            query = f"SELECT rowid, loose, line FROM shown WHERE {name} = ? LIMIT {most}"
            found = self._db.execute(query, [key]).fetchall()
            if found and (name != "others" or len(found) == 1):
                scores = [_likeness(json.loads(each[1]), loose) for each in found]
                top = max(scores)
                best = [
                    (number, _shown(line))
                    for (number, _, line), score in zip(found, scores, strict=True)
                    if score == top
                ]
                number, shown = best[0]
                if any(other.cells != shown.cells for _, other in best):
                    self._tied.update(other.place for _, other in best)
                self._db.execute("DELETE FROM shown WHERE rowid = ?", [number])
                is_tied, has_other_text = shown.place in self._tied, name == "others"
                return SavedRow(row.place, row.cells, shown, is_tied, has_other_text)
        return row

    def _loose(self, cells: dict[str, Any]) -> tuple[list[str], str, list[str]]:
        """Return the input's cells, the item's number and the answers."""
        inputs, answers = (
            [whole_text(unguarded(cells.get(name))) for name in names]
            for names in (self._inputs, self._answers)
        )
        item = _loosely(whole_text(cells.get(self._item))) if self._item else ""
        if item not in ("", "1"):  # Its long cells are left blank.
            inputs = [text if len(text) <= REPEATED else "" for text in inputs]
        return list(map(_loosely, inputs)), item, list(map(_loosely, answers))

    def _keys(self, inputs: list[str], item: str, answers: list[str]) -> list[bytes | None]:
        parts = (
            [text for text, is_in in zip(inputs, self._in_prompt, strict=True) if is_in == wanted]
            for wanted in (True, False)
        )
        wholes = digest([inputs, item, answers]), digest([inputs, item])
        return [*wholes, *(digest([part, item]) if any(part) else None for part in parts)]


def _shown(line: str) -> Shown:
    return Shown(*json.loads(line))


def _likeness(written: Any, saved: Any) -> tuple[int, int, int]:
    """Count the equal inputs, those with the same numbers, as in a date, and the equal answers."""
    inputs, answers = (list(zip(written[at], saved[at], strict=True)) for at in (0, 2))
    same_numbers = sum(_numbers(a) == _numbers(b) for a, b in inputs)
    return sum(a == b for a, b in inputs), same_numbers, sum(a == b for a, b in answers)


def _numbers(text: str) -> list[int]:
    return sorted(int(digits[-2:]) for digits in re.findall(r"[0-9]+", text[:40]))


def _loosely(text: str) -> str:
    """A spreadsheet drops a number's zeros, changes the case of `true`, and cuts a long text."""
    text = folded(text[:30_000]).removesuffix("t00:00:00")
    return f"{Decimal(text.replace(',', '.')).normalize():f}" if _NUMBER.fullmatch(text) else text
