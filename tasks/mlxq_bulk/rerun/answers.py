"""Finds each row's earlier answer by its prompt, in SQLite so that memory stays flat."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from mlxq_bulk.rows import Row, digest
from mlxq_bulk.template import prompt_cells

_TABLES = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA user_version = 1;
CREATE TABLE IF NOT EXISTS main.finished (settings, prompt, cells, rest);
ATTACH ? AS work;
PRAGMA work.journal_mode = OFF;
PRAGMA work.synchronous = OFF;
CREATE TABLE work.earlier (prompt, cells, rest, is_taken DEFAULT 0);
CREATE TABLE work.chosen (place INTEGER PRIMARY KEY, rest)
"""
_FIND = "SELECT rowid, rest FROM earlier WHERE prompt = ? AND is_taken = ?"


class Answers:
    """The answers of an update.

    A new one is stored in `update.sqlite` as soon as it comes, so a kill loses none. All else is
    worked out afresh each time, from those and from the run's lines.
    """

    def __init__(self, folder: Path, settings: str, template: str, is_greedy: bool) -> None:
        self._settings, self._template, self._is_greedy = settings, template, is_greedy
        self._scratch = folder / "matching.sqlite"
        self._scratch.unlink(missing_ok=True)
        self._db = sqlite3.connect(folder / "update.sqlite")
        for statement in _TABLES.split(";"):
            self._db.execute(statement, [str(self._scratch)] * statement.count("?"))

    def load(self, lines: Iterable[tuple[dict[str, Any], dict[str, Any]]]) -> None:
        """Take in the lines that are still good, and the answers of an interrupted update."""
        rows = (
            (
                *self._keys(cells, rest.get("shown", {}), rest.get("model") is not None),
                json.dumps(rest),
            )
            for cells, rest in lines
        )
        self._db.executemany("INSERT INTO earlier VALUES (?, ?, ?, 0)", rows)
        self._db.execute(
            "INSERT INTO earlier SELECT prompt, cells, rest, 0 FROM finished WHERE settings = ?",
            [self._settings],
        )
        self._db.execute("CREATE INDEX work.by_prompt ON earlier (prompt, is_taken, cells)")

    def reuse(self, place: int, row: Row) -> bool:
        """Give a row the earlier answer to its prompt, or return False if there is none.

        Rows with one prompt may have different answers, so each first looks for its own.
        """
        prompt, cells = self._keys_of(row)
        execute = self._db.execute
        own = execute(f"{_FIND} AND cells = ?", [prompt, 0, cells]).fetchone()
        found = own or execute(_FIND, [prompt, 0]).fetchone()
        if self._is_greedy:  # One answer serves any number of rows.
            found = found or execute(_FIND, [prompt, 1]).fetchone()
        if own or (found and not self._is_greedy):
            execute("UPDATE earlier SET is_taken = 1 WHERE rowid = ?", [found[0]])
        if found:
            execute("INSERT INTO chosen VALUES (?, ?)", [place, found[1]])
        return bool(found)

    def has(self, place: int) -> bool:
        return bool(self._db.execute("SELECT 1 FROM chosen WHERE place = ?", [place]).fetchone())

    def add(self, place: int, row: Row, rest: dict[str, Any]) -> None:
        with self._db:
            stored = [self._settings, *self._keys_of(row), text := json.dumps(rest)]
            self._db.execute("INSERT INTO finished VALUES (?, ?, ?, ?)", stored)
            self._db.execute("INSERT INTO chosen VALUES (?, ?)", [place, text])

    def in_order(self) -> Iterator[dict[str, Any]]:
        found = self._db.execute("SELECT rest FROM chosen ORDER BY place")
        return (json.loads(rest) for (rest,) in found)

    def close(self) -> None:
        self._db.close()
        self._scratch.unlink(missing_ok=True)

    @staticmethod
    def remove(folder: Path) -> None:
        for path in folder.glob("update.sqlite*"):
            path.unlink()

    def _keys_of(self, row: Row) -> tuple[bytes, bytes]:
        """A row is read back from its JSON, so that its cells are spelled as a line's are."""
        if row.problem:
            return self._keys(row.cells, {}, is_valid=False)
        cells = json.loads(row.json)
        is_valid = any(text.strip() for text in prompt_cells(self._template, cells))
        return self._keys(cells, row.shown, is_valid)

    def _keys(
        self, cells: dict[str, Any], shown: dict[str, str], is_valid: bool
    ) -> tuple[bytes, bytes]:
        prompt = [is_valid, prompt_cells(self._template, cells | shown)]
        return digest(prompt), digest(cells)
