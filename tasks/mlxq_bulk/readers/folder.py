"""An input whose rows are files, or their pages."""

import collections
import dataclasses
import hashlib
import io
import itertools
import shlex
import shutil
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from mlxq.errors import SetupError
from mlxq.extras import require
from mlxq.files import opened, reading
from mlxq_bulk.readers.source import Source, digested
from mlxq_bulk.rows import ReadOptions, Row
from mlxq_documents.conversions import PROCESSES, Conversions, Converted, Document
from mlxq_documents.kinds import START, TEXT_SUFFIXES, kind_of
from mlxq_documents.pages import MAX_BYTES, SECONDS, Page

AHEAD = 64
"""This many documents are converted ahead of the rows that are in flight."""


class Folder(Source):
    def __init__(self, root: Path, names: list[str], name: str, how: ReadOptions) -> None:
        super().__init__(root, name, how)
        _check(how)
        self.format = "folder"
        self._names = names
        self._digests: dict[str, str] = {}
        """The digest of each file that needs converting. Any other is read again at each pass."""
        self._digest_of_texts = ""
        self._refusals: dict[str, str] = {}
        self._converts_text = how.convert is not None
        self._counted = 0
        self._next: Document | None = None
        self._ahead = PROCESSES
        self._scratch = tempfile.TemporaryDirectory()
        seconds = how.convert_timeout or SECONDS
        self._conversions = Conversions(Path(self._scratch.name), how.convert, seconds)

    def settings(self) -> dict[str, Any]:
        given = {
            "per": self._how.per if self._how.per == "page" else None,
            "convert": self._how.convert,
            "vision": self._how.vision,
        }
        return {name: value for name, value in given.items() if value}

    def outline(self) -> Iterator[Row]:
        """Yield a row for each file without converting any, and note what each file holds."""
        whole, texts = hashlib.sha256(), hashlib.sha256()
        for name in self._names:
            row, identity = self._outlined(name)
            whole.update(digested(identity))
            texts.update(b"" if name in self._digests else digested(identity))
            yield row
        self._settle(whole.hexdigest())
        self._digest_of_texts = texts.hexdigest()
        if self._names and len(self._digests) == len(self._names):
            require("documents")

    def only(self, places: set[int]) -> Iterator[tuple[int, Row]]:
        """Leave the other files out from now on, so that they are never converted."""
        chosen = {self._names[place]: place for place in sorted(places)}
        self._names, self.digest = list(chosen), None
        return ((chosen[row.cells["file"]], row) for row in self.rows())

    def digest_as_text(self) -> str:
        digest = hashlib.sha256()
        for name in self._names:
            digest.update(digested(self._as_text(name).json))
        return digest.hexdigest()

    def keep_in(self, folder: Path) -> None:
        self._conversions.folder, self._ahead = folder / "documents", AHEAD

    def start_afresh(self) -> None:
        self._conversions.forget_stale()

    def forget_the_gone(self) -> None:
        self._conversions.keep_only(map(self._document, self._digests))

    def retry_failures(self, first_settings: Collection[str]) -> None:
        self._conversions.retries_failures = True
        if self._converts_text and "convert" not in first_settings:
            # The text files have their rows already, and a new command is not meant for them.
            self._converts_text, self._digests = False, {}
            collections.deque(self.outline(), maxlen=0)

    def is_ready(self) -> bool:
        return self._next is None or self._conversions.is_ready(self._next)

    def close(self) -> None:
        self._conversions.close()
        self._scratch.cleanup()

    def rows(self) -> Iterator[Row]:
        if self.digest is None:
            collections.deque(self.outline(), maxlen=0)
        texts = hashlib.sha256()
        ahead = (self._document(name) for name in self._names if name in self._digests)
        for document in itertools.islice(ahead, self._ahead):
            self._conversions.start(document)
        for index, name in enumerate(self._names):
            if name in self._digests:
                for document in itertools.islice(ahead, 1):
                    self._conversions.start(document)
                rows = self._rows_of(name, self._conversions.get(self._document(name)))
            else:
                rows = self._text_rows(row := self._unconverted(name))
                texts.update(digested(row.json))
            if index == self._counted:
                self._counted, self.more_rows = index + 1, self.more_rows + len(rows) - 1
            self._next = None
            yield from rows[:-1]
            following = self._names[index + 1 : index + 2]
            self._next = next((self._document(n) for n in following if n in self._digests), None)
            yield rows[-1]
        if texts.hexdigest() != self._digest_of_texts:
            raise self._changed()

    def _document(self, name: str) -> Document:
        return Document(self.path / name, self._digests[name], self._how.vision)

    def _outlined(self, name: str) -> tuple[Row, str]:
        """Return a stand-in for a file's rows, and a text that changes if the file does."""
        path, cells = self.path / name, dict[str, Any](file=name)
        try:
            with opened(path) as file:
                is_text = kind_of(name, start := file.read(START), self._encoding) == "text"
                if (size := file.seek(0, io.SEEK_END)) > MAX_BYTES:
                    raise SetupError(f"it has {size:,} bytes, and the limit is {MAX_BYTES:,}")
                is_plain = (
                    not (self._converts_text and start) or path.suffix.lower() in TEXT_SUFFIXES
                )
                if not (is_text and is_plain):
                    file.seek(0)
                    self._digests[name] = hashlib.file_digest(file, "sha256").hexdigest()
        except SetupError as error:
            self._refusals[name] = str(error)
        if name not in self._digests:
            row = self._unconverted(name)
            return self._text_rows(row)[0], row.json
        cells |= {"page": 1} if self._how.per == "page" else {}
        row = Row.of(name, cells | {"text": "Its text.", "ocr": False})
        # A text file counts alike whether or not --convert gets it, so that a retry can add that.
        return row, self._as_text(name).json if is_text else f"{name} {self._digests[name]}"

    def _unconverted(self, name: str) -> Row:
        if problem := self._refusals.get(name):
            return Row.of(name, {"file": name, "text": ""}, problem=problem)
        return self._as_text(name)

    def _as_text(self, name: str) -> Row:
        path, text, problem = self.path / name, "", None
        try:
            with reading(path, self._encoding_of(path)) as file:
                text = file.read()
            if "\0" in text:
                raise UnicodeError
        except (SetupError, UnicodeError) as error:
            text = ""
            problem = str(error) if type(error) is SetupError else "it is not text; see --encoding"
        problem = problem or (None if text.strip() else "it is empty")
        return Row.of(name, {"file": name, "text": text}, problem=problem)

    def _text_rows(self, row: Row) -> list[Row]:
        """A form feed starts a new page."""
        pages = row.cells["text"].split("\f")
        if self._how.per == "page":
            converted = Converted(pages=list(map(Page, pages)), problem=row.problem)
            return self._rows_of(row.place, converted)
        starts = itertools.accumulate((len(page) + 1 for page in pages[:-1]), initial=0)
        return [dataclasses.replace(row, pages=tuple(zip(starts, itertools.count(1))))]

    def _rows_of(self, name: str, converted: Converted) -> list[Row]:
        pages = [(n, page) for n, page in enumerate(converted.pages, start=1) if page.text.strip()]
        if converted.skipped:
            self._notice("some attachments could not be read; the column `skipped` says why")
        is_per_page = self._how.per == "page"
        is_split = is_per_page and pages and not converted.has_failed_before
        rows = []
        for group in [[page] for page in pages] if is_split else [pages]:
            cells: dict[str, Any] = {"file": name}
            cells |= {"page": group[0][0] if is_split else None} if is_per_page else {}
            cells["text"] = "\n\n".join(page.text for _, page in group)
            cells["ocr"] = any(page.is_from_ocr for _, page in group)
            cells |= {"skipped": "; ".join(converted.skipped)} if converted.skipped else {}
            starts = itertools.accumulate((len(page.text) + 2 for _, page in group), initial=0)
            numbered = tuple(zip(starts, (number for number, _ in group), strict=False))
            place = f"{name}, page {group[0][0]}" if is_split else name
            images = {page.text: page.image for _, page in group if page.image}
            rows.append(
                Row.of(place, cells, problem=converted.problem, pages=numbered, images=images)
            )
        self.more_columns |= dict.fromkeys(rows[0].cells)
        return rows


def _check(how: ReadOptions) -> None:
    if how.per not in (None, "file", "page"):
        raise SetupError("--per is file or page")
    if how.convert is None:
        return
    require("documents")
    try:
        program, *arguments = shlex.split(how.convert)
    except ValueError:
        raise SetupError("--convert is empty, or has a quote that is not closed") from None
    if not shutil.which(program):
        raise SetupError(f"--convert: there is no program named {program}")
    if any(
        word in ("|", ">", "<", "&&", ";") or ("{}" in word and word != "{}") for word in arguments
    ):
        raise SetupError(
            "--convert runs no shell, and {} must be an argument by itself. For a pipe, write "
            """sh -c 'one "$1" | other' sh {}"""
        )
