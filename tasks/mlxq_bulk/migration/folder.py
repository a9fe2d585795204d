"""Reads the files of a run's folder of version 1, without changing any.

state.json        digests of the settings, and of the tables that the run wrote
rows.jsonl        a line for each row; a run whose output is JSONL has that in its place
updated.jsonl     the lines of a complete update, which were about to replace those
retry.jsonl       the first lines again, as an unfinished retry or redo has revised them
shown.jsonl       the lines that the table was written from, if they have changed since
earlier.jsonl     the lines of the table before that
corrections.json  a person's corrections
update.sqlite     the answers of an unfinished update
documents/        converted documents
parts/            the results of a long text's parts
"""

import contextlib
import itertools
import json
import re
import shutil
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel

from mlxq.errors import SetupError
from mlxq_bulk.database.database import folder_of

_FILES = (
    *("rows.jsonl", "updated.jsonl", "retry.jsonl", "shown.*", "earlier.jsonl", "table.*"),
    *("corrections.json", "corrections.new", "update.sqlite*", "matching.sqlite"),
    *("documents", "parts", "state.new", "state.json"),
)
_HEAD = re.compile(r'\{"row": \d+, "input": |\{"id": "batch_req_\d+", "custom_id": ')


class OldLayout(BaseModel):
    fields: dict[str, tuple[str, ...]] = {}
    exploded: tuple[str, ...] | None = None
    item: str | None = None
    marks: list[str] = []
    notes: dict[str, str] = {}


class OldState(BaseModel):
    version: int = 1
    settings: dict[str, str] = {}
    """The model's name, and a digest of each other setting."""
    seed: str = ""
    tables: list[str] = []
    layout: OldLayout | None = None
    earlier_layout: OldLayout | None = None
    ids_follow_rows: bool = False
    """It is False in a folder of 7766342, whose job ids do not depend on their rows' cells."""
    has_input_changed: bool = False
    is_swapping: bool = False
    redo: str | None = None
    redone_until: int = 0


class OldLine(NamedTuple):
    input: str
    """The row's cells as JSON or, in a batch, its `custom_id`."""
    answer: bytes


class OldFolder:
    def __init__(self, output: Path) -> None:
        self.output, self.path = output, folder_of(output)
        self.state = OldState.model_validate(read_json(self.path / "state.json"))
        self.is_table = bool(self.state.tables) or (self.path / "rows.jsonl").exists()

    def lines(self, name: str | None = None) -> Iterator[OldLine]:
        """Yield the lines of one of the files or, by default, the run's present ones."""
        if name:
            return self._read(self.path / name)
        if self.state.is_swapping and (self.path / "updated.jsonl").exists():
            return self.lines("updated.jsonl")
        whole = self._read(self.path / "rows.jsonl" if self.is_table else self.output)
        return itertools.chain(
            self.lines("retry.jsonl"), itertools.islice(whole, self.revised, None)
        )

    @property
    def revised(self) -> int:
        return sum(1 for _ in self.lines("retry.jsonl"))

    def updated_answers(self) -> Iterator[tuple[str, bytes, bytes]]:
        """Yield the digests of the settings and of the cells of each, with the answer."""
        if not (path := self.path / "update.sqlite").exists():
            return
        with contextlib.closing(sqlite3.connect(path)) as db:
            try:
                if db.execute("PRAGMA user_version").fetchone()[0] > 1:
                    raise _later(path)
                if db.execute("SELECT 1 FROM sqlite_master WHERE name = 'finished'").fetchone():
                    yield from db.execute(
                        "SELECT settings, cells, CAST(rest AS BLOB) FROM finished"
                    )
            except sqlite3.DatabaseError as error:
                raise SetupError(
                    f"{path} is damaged ({error}); remove it to run those rows again"
                ) from None

    def kept(self, name: str) -> Iterator[tuple[str, str]]:
        """Yield the key and the JSON of each file in `documents` or `parts`."""
        for path in sorted((self.path / name).glob("*.json")):
            with contextlib.suppress(ValueError):  # A power cut may have torn it.
                if json.loads(text := path.read_text("utf-8")).get("version", 1) > 1:
                    raise _later(path)
                yield path.stem, text

    def remove(self) -> None:
        """The state goes last, since it says that the others have yet to."""
        for path in (path for name in _FILES for path in self.path.glob(name)):
            (shutil.rmtree if path.is_dir() else Path.unlink)(path)

    def _read(self, path: Path) -> Iterator[OldLine]:
        with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
            for line in file:
                if line.endswith(b"\n") and line.strip():  # The last may be torn.
                    yield _parsed(line, path)


def _parsed(line: bytes, path: Path) -> OldLine:
    with contextlib.suppress(ValueError):
        if head := _HEAD.match(text := line.decode()):
            try:
                end = json.JSONDecoder().raw_decode(text, head.end())[1]
            except (RecursionError, ValueError):  # Such a row was never run.
                end = text.rindex(', "output": null, "error": {')
            if "error" in json.loads(answer := "{" + text[end + 1 :].strip()):
                return OldLine(text[head.end() : end], answer.encode())
    raise SetupError(
        f"{path} has a line that its run did not write; move it away, or choose another -o"
    )


def read_json(path: Path) -> Any:
    try:
        found = json.loads(path.read_bytes())
        is_later = found.get("version", 1) > 1
    except (ValueError, AttributeError, TypeError):
        raise SetupError(
            f"{path} is damaged; restore it from a backup, or choose another -o"
        ) from None
    if is_later:
        raise _later(path)
    return found


def _later(path: Path) -> SetupError:
    return SetupError(f"{path} was written by a later mlxq; upgrade this one")


def is_due(output: Path) -> bool:
    return (folder_of(output) / "state.json").exists()


def model_name(output: Path) -> str | None:
    return OldFolder(output).state.settings.get("model") if is_due(output) else None


def old_lines(output: Path) -> Iterator[OldLine]:
    return OldFolder(output).lines()
