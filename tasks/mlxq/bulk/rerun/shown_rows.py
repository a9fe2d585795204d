"""The rows that a table was written with, to find each again after sorting and saving."""

import json
import re
import sqlite3
from decimal import Decimal
from typing import Any, NamedTuple

from mlxq.bulk.cells import unguarded
from mlxq.bulk.rows import digest, folded, whole_text
from mlxq.bulk.table import REPEATED

_NUMBER = re.compile(r"[+-]?\d{1,30}([.,]\d{1,30})?")
_KEYS = ("whole", "prompt", "others")
CANDIDATES = 50


class Shown(NamedTuple):
    place: int
    item: int | None
    cells: dict[str, Any]
    output: Any


class ShownRows:
    """A row is known by its input's cells, as loosely as a spreadsheet keeps them."""

    def __init__(self, inputs: list[str], in_prompt: list[str]) -> None:
        self._inputs = inputs
        self._in_prompt = [name in in_prompt for name in inputs]
        self.has_other_text = False
        """Whether a row has been found whose cells for the prompt were edited."""
        self._tied: set[int] = set()
        self._db = sqlite3.connect("")  # It moves to a temporary file once it is large.
        self._db.execute(f"CREATE TABLE shown ({', '.join(_KEYS)}, loose, line)")
        self._db.execute("CREATE TABLE every (exact, place, PRIMARY KEY (exact, place))")

    def add(self, shown: Shown) -> None:
        loose, exact = self._loose(shown.cells, shown.item), digest(shown.cells)
        values = [*self._keys(loose), json.dumps(loose), json.dumps(shown)]
        self._db.execute("INSERT INTO shown VALUES (?, ?, ?, ?, ?)", values)
        self._db.execute("INSERT OR IGNORE INTO every VALUES (?, ?)", [exact, shown.place])

    def index(self) -> None:
        for key in _KEYS:
            self._db.execute(f"CREATE INDEX by_{key} ON shown ({key})")

    def take(self, cells: dict[str, Any], item: Any) -> Shown | None:
        """Return the row that has all these cells, or the prompt's, or as the only one the rest."""
        loose = self._loose(cells, item)
        for name, key in zip(_KEYS, self._keys(loose), strict=True):
            most = {"whole": 1, "prompt": CANDIDATES, "others": 2}[name]
            query = f"SELECT rowid, loose, line FROM shown WHERE {name} = ? LIMIT {most}"
            found = self._db.execute(query, [key]).fetchall()
            if found and (name != "others" or len(found) == 1):
                scores = [_likeness(json.loads(each[1]), loose) for each in found]
                likest = [
                    each for each, score in zip(found, scores, strict=True) if score == max(scores)
                ]
                if len({each[1] for each in likest}) > 1:
                    self._tied.update(json.loads(each[2])[0] for each in likest)
                number, _, line = likest[0]
                self._db.execute("DELETE FROM shown WHERE rowid = ?", [number])
                self.has_other_text |= name == "others"
                return Shown(*json.loads(line))
        return None

    def was_tied(self, shown: Shown) -> bool:
        """Return whether another row, with other cells, was as likely to be the one."""
        return shown.place in self._tied

    def twins_before(self, shown: Shown) -> int:
        query = "SELECT count(*) FROM every WHERE exact = ? AND place < ?"
        return int(self._db.execute(query, [digest(shown.cells), shown.place]).fetchone()[0])

    def close(self) -> None:
        self._db.close()

    def _loose(self, cells: dict[str, Any], item: Any) -> list[str]:
        texts = [whole_text(unguarded(cells.get(name))) for name in self._inputs]
        if (item := _loosely(whole_text(item))) not in ("", "1"):  # Its long cells are left blank.
            texts = [text if len(text) <= REPEATED else "" for text in texts]
        return [*map(_loosely, texts), item]

    def _keys(self, loose: list[str]) -> list[bytes | None]:
        *cells, item = loose
        parts = (
            [text for text, is_in in zip(cells, self._in_prompt, strict=True) if is_in == wanted]
            for wanted in (True, False)
        )
        return [digest(loose), *(digest([part, item]) if any(part) else None for part in parts)]


def _likeness(written: list[str], saved: list[str]) -> tuple[int, int]:
    """Count the cells that are equal, and those with the same numbers, as a respelled date has."""
    pairs = list(zip(written, saved, strict=True))
    return sum(a == b for a, b in pairs), sum(_numbers(a) == _numbers(b) for a, b in pairs)


def _numbers(text: str) -> list[int]:
    return sorted(int(digits[-2:]) for digits in re.findall(r"[0-9]+", text[:40]))


def _loosely(text: str) -> str:
    """A spreadsheet drops a number's zeros, changes the case of `true`, and cuts a long text."""
    text = folded(text[:30_000]).removesuffix("t00:00:00")
    return f"{Decimal(text.replace(',', '.')).normalize():f}" if _NUMBER.fullmatch(text) else text
