"""Reads a file of known answers, which names its rows by `file` or has the prompt's columns."""

import contextlib
import functools
import json
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import PurePath
from typing import Any

from mlxq.errors import SetupError
from mlxq.text import as_text, folded
from mlxq_bulk.cells import unguarded
from mlxq_bulk.fields import Field
from mlxq_bulk.readers.answer_rows import AnswerRow, answer_rows, lists_of, seen_by_a_person
from mlxq_bulk.readers.header import NoHeader
from mlxq_bulk.readers.opening import Input, name_of, open_source
from mlxq_bulk.respelling import loosely
from mlxq_bulk.rows import ReadOptions, Row
from mlxq_bulk.template import columns_of, prompt_cells

_MOST_ALIKE = 200
"""If no known row has all of a row's cells, the likest of so many with its prompt counts."""

Answers = dict[tuple[str, ...], dict[str, Any]]


class KnownAnswers:
    def __init__(
        self, paths: list[Input], fields: list[Field], template: str, only_checked: bool = False
    ) -> None:
        """With `only_checked`, a row of a run's output counts only if a person has approved it."""
        self._fields, self._template = fields, template
        self.by_file: Answers = {}
        """The keys are a file's name and its page."""
        self.by_prompt: dict[tuple[str, ...], list[AnswerRow]] = {}
        self.met: set[tuple[str, ...]] = set()
        """The keys of `by_prompt` that some row has had."""
        self._with_text: dict[tuple[str, ...], list[AnswerRow]] = {}
        """By the keys of `by_file`, the rows that have the prompt's columns too."""
        self._with_cells = functools.cache(self._index)
        for path in paths:
            rows = self._rows(path)
            try:
                given = list(answer_rows(rows, fields, template))
                for row in (
                    _checked(given)
                    if only_checked
                    else seen_by_a_person(given, template, name_of(path))
                ):
                    self._add(row)
            except SetupError as error:
                raise SetupError(f"--gold: {name_of(path)}, {error}") from None

    def match_files(self, rows: Iterable[Row]) -> set[str]:
        """Return the files that no row has. One that several have is known by its texts instead."""
        unmatched, counts = {name for name, _ in self.by_file}, Counter[tuple[str, ...] | None]()
        for row in rows:
            unmatched.difference_update(names_of(row))
            counts[self._file_key(row)] += 1
        for key in (key for key, count in counts.items() if key and count > 1):
            if key not in self._with_text:
                cause = f"several rows have the file {key[0]!r}, so it needs the prompt's columns"
                raise SetupError(f"--gold: {cause}")
            del self.by_file[key]
            for each in self._with_text[key]:
                self.by_prompt.setdefault(self._key(each.given), []).append(each)
        return unmatched

    def of(self, row: Row) -> dict[str, Any]:
        found = self.by_file[key] if (key := self._file_key(row)) else {}
        if found or not (rows := self.by_prompt and self.by_prompt.get(self._key(row.cells))):
            return found

        self.met.add(self._key(row.cells))
        # Rows with one prompt may have other answers, so the likest counts.
        names = tuple(name for name in map(folded, row.cells) if name in rows[0].cells)
        rows = self._with_cells(self._key(row.cells), names).get(
            _texts(row.cells, names), rows[:_MOST_ALIKE]
        )

        def unlike(known: AnswerRow) -> int:
            given = {folded(name): as_text(value) for name, value in known.given.items()}
            return sum(given.get(folded(n)) != as_text(cell) for n, cell in row.cells.items())

        likest: dict[int | None, AnswerRow] = {}
        for known in sorted(rows, key=unlike):
            likest.setdefault(known.item, known)
        for known in likest.values():
            self._merge(found, known)
        return found

    def _index(
        self, prompt: tuple[str, ...], names: tuple[str, ...]
    ) -> dict[tuple[str, ...], list[AnswerRow]]:
        """Return the rows that have a prompt, by their cells in some columns."""
        index: dict[tuple[str, ...], list[AnswerRow]] = {}
        for known in self.by_prompt[prompt]:
            index.setdefault(_texts(known.given, names), []).append(known)
        return index

    def _file_key(self, row: Row) -> tuple[str, ...] | None:
        keys = ((name, as_text(row.cells.get("page"))) for name in names_of(row))
        return next(filter(self.by_file.get, keys), None)

    def _rows(self, path: Input) -> list[Row]:
        with contextlib.suppress(SetupError), open_source(path, ReadOptions(("file",))) as source:
            return list(source.rows())
        try:
            with open_source(path, ReadOptions(columns_of(self._template))) as source:
                return list(source.rows())
        except SetupError as error:
            cause = error.cause if isinstance(error, NoHeader) else error
            raise SetupError(f"--gold needs a column `file`, or the prompt's: {cause}") from None

    def _add(self, row: AnswerRow) -> None:
        prompt = self._key(row.given)
        if file := as_text(row.cells.get("file")).strip():
            key = composed(file), as_text(row.cells.get("page"))
            self._merge(self.by_file.setdefault(key, {}), row)
            if any(prompt):
                self._with_text.setdefault(key, []).append(row)
        elif prompt:
            self.by_prompt.setdefault(prompt, []).append(row)
        else:
            raise SetupError(f"{row.row.place}: it names no file, and lacks the prompt's columns")

    def _merge(self, answer: dict[str, Any], row: AnswerRow) -> None:
        """A list may have a row for each item."""
        cells = {name: value for name, value in row.cells.items() if as_text(value).strip()}
        whole = (decoded(cells.get(name)) for name in ("gold", "answer", "output"))
        if "error" in row.cells and "error" not in cells:  # An output's blank cell is a null.
            cells = {name: cells.get(name) for name in row.cells}
        lists = lists_of([replace(row, cells=cells)], self._fields)
        lists = {name: [*(answer.get(name) or ()), *items] for name, items in lists.items()}
        answer |= next((each for each in whole if isinstance(each, dict)), cells) | lists

    def _key(self, cells: dict[str, Any]) -> tuple[str, ...]:
        return tuple(folded(unguarded(text)) for text in prompt_cells(self._template, cells))


def _checked(rows: list[AnswerRow]) -> list[AnswerRow]:
    checked = [row for row in rows if row.is_approved or not row.is_output]
    if rows and not checked:
        raise SetupError("it is a run's output, in which only approved rows count, and it has none")
    return checked


def _texts(cells: dict[str, Any], names: tuple[str, ...]) -> tuple[str, ...]:
    given = {folded(name): cell for name, cell in cells.items()}
    return tuple(loosely(as_text(given.get(name))) for name in names)


def names_of(row: Row) -> tuple[str, str]:
    """A known answer may name a file by its path in the folder, or by its own name alone."""
    name = composed(as_text(row.cells.get("file")))
    return name, PurePath(name).name


def composed(name: str) -> str:
    """A Mac stores a file's accents apart from their letters, and a keyboard does not."""
    return unicodedata.normalize("NFC", name)


def decoded(value: Any) -> Any:
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with contextlib.suppress(ValueError):
            return json.loads(value)
    return value
