"""An input whose rows are files, or their pages."""

import collections
import dataclasses
import hashlib
import io
import itertools
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mlxq.errors import SetupError
from mlxq.extras import require
from mlxq.files import opened, reading
from mlxq_bulk.readers.source import ALL, Reuse, Source, digested
from mlxq_bulk.rows import FileFacts, ReadOptions, Row
from mlxq_documents import kinds
from mlxq_documents.conversions import CONVERTER, Conversions, Converted, Document, Kept
from mlxq_documents.kinds import START, TEXT_SUFFIXES
from mlxq_documents.pages import MAX_BYTES, SECONDS, Options, Page

MOST_NOTES = 100
AHEAD = 64
"""This many documents are converted ahead of the rows that are in flight."""


class Folder(Source):
    def __init__(self, root: Path, names: list[str], name: str, how: ReadOptions) -> None:
        super().__init__(root, name, how)
        _check(how)
        self.format = "folder"
        self._names = names
        self._pending: collections.OrderedDict[str, Document] = collections.OrderedDict()
        self._reuse = ALL
        self._ahead = 1
        options = Options(how.convert, how.vision, how.ocr, self._encoding)
        self._conversions = Conversions(options, how.convert_timeout or SECONDS)
        self._last_boxed: tuple[str, Converted | None] = "", None

    def settings(self) -> dict[str, Any]:
        given = {
            "per": self._how.per if self._how.per == "page" else None,
            "convert": self._how.convert,
            "vision": self._how.vision,
            "ocr": self._how.ocr,
        }
        return {name: value for name, value in given.items() if value}

    def rows(self) -> Iterator[Row]:
        whole = hashlib.sha256()
        self._pending.clear()
        for name in self._names:
            rows, identity = self._read(name)
            whole.update(digested(identity))
            yield from rows
        self.digest = whole.hexdigest()
        if self._names and len(self._pending) == len(self._names):
            require("documents")

    def keep_in(self, kept: Kept, reuse: Reuse = ALL) -> None:
        self._conversions.kept, self._reuse, self._ahead = kept, reuse, AHEAD

    def convert(self, stand_in: Row) -> list[Row]:
        assert stand_in.file
        document = Document(
            self.path / (name := stand_in.cells["file"]), stand_in.file.digest, self._how.vision
        )
        self._conversions.start(document)
        self._pending.pop(name, None)
        for following in itertools.islice(self._pending.values(), self._ahead - 1):
            self._conversions.start(following)
        return self._rows_of(name, self._conversions.get(document), document.digest)

    def boxes(self, row: Row, start: int, end: int) -> list[list[float]]:
        if not (row.file and row.pages and "ocr" in row.cells):
            return []
        key = Document(Path(row.cells["file"]), row.file.digest, self._how.vision).key
        if key != self._last_boxed[0]:
            self._last_boxed = key, self._conversions.kept.get(key)
        converted, number = self._last_boxed[1], row.page_at(start)
        offset = next(at for at, each in row.pages if each == number)
        for page in converted.pages[number - 1 : number] if converted else ():
            # An archived row may have the text of an earlier converter.
            if row.cells["text"].startswith(page.text, offset):
                return page.boxes(start - offset, end - offset)
        return []

    def is_ready(self) -> bool:
        following = next(iter(self._pending.values()), None)
        return following is None or self._conversions.start(following).done()

    def close(self) -> None:
        self._conversions.close()

    def _read(self, name: str) -> tuple[list[Row], str]:
        """Return a file's rows without converting it, and a text that changes if the file does."""
        path, digest = self.path / name, ""
        try:
            with opened(path) as file:
                is_text = kinds.is_text(name, start := file.read(START), self._encoding)
                if (size := file.seek(0, io.SEEK_END)) > MAX_BYTES:
                    digest = f"{size} bytes"
                    raise SetupError(f"it has {size:,} bytes, and the limit is {MAX_BYTES:,}")
                file.seek(0)
                digest = hashlib.file_digest(file, "sha256").hexdigest()
        except SetupError as error:
            row = Row.of(name, {"file": name, "text": ""}, problem=str(error))
            return self._text_rows(row, digest), row.json
        # A text file counts alike whether or not --convert gets it, so that a retry can add that.
        row = self._as_text(name) if is_text else Row(name, f"{name} {digest}", {})
        converts = self._how.convert and start and self._reuse.converts_text
        is_plain = not converts or path.suffix.lower() in TEXT_SUFFIXES
        if is_text and is_plain:
            return self._text_rows(row, digest), row.json
        document = Document(path, digest, self._how.vision)
        if (kept := self._conversions.kept.get(document.key)) and self._is_current(kept, is_text):
            return self._rows_of(name, kept, digest), row.json
        self._pending[name] = document
        cells = {"file": name, **({"page": 1} if self._how.per == "page" else {})}
        facts = FileFacts(digest, is_pending=True)
        return [Row.of(name, cells | {"text": "…", "ocr": False}, file=facts)], row.json

    def _is_current(self, kept: Converted, is_text: bool) -> bool:
        """A text file is converted only by `--convert`, which no release of ours improves."""
        how, reuse = self._how, self._reuse
        if kept.converter < CONVERTER:
            is_same = reuse.earlier_converters or is_text
        else:
            is_same = kept.encoding == self._encoding
        has_flags = reuse.other_flags or (kept.command, kept.ocr) == (how.convert, how.ocr)
        return is_same and has_flags and (reuse.failures or not kept.problem)

    def _as_text(self, name: str) -> Row:
        path, text, problem = self.path / name, "", None
        try:
            with reading(path, self._encoding_of(path)) as file:
                text = file.read()
            if text.count("\0") > max(2, len(text) // 100):
                raise UnicodeError
            text = text.replace("\0", "")
        except (SetupError, UnicodeError) as error:
            text = ""
            problem = str(error) if type(error) is SetupError else "it is not text; see --encoding"
        problem = problem or (None if text.strip() else "it is empty")
        return Row.of(name, {"file": name, "text": text}, problem=problem)

    def _text_rows(self, row: Row, digest: str) -> list[Row]:
        """A form feed starts a new page."""
        pages = row.cells["text"].split("\f")
        if self._how.per == "page":
            converted = Converted(pages=list(map(Page, pages)), problem=row.problem)
            return self._rows_of(row.place, converted, digest)
        starts = itertools.accumulate((len(page) + 1 for page in pages[:-1]), initial=0)
        numbered = tuple(zip(starts, itertools.count(1)))
        return [dataclasses.replace(row, pages=numbered, file=FileFacts.of(digest, pages))]

    def _rows_of(self, name: str, converted: Converted, digest: str) -> list[Row]:
        if converted.is_plain:
            row = Row.of(name, {"file": name, "text": converted.pages[0].text})
            return self._text_rows(row, digest)
        facts = FileFacts.of(digest, [page.text for page in converted.pages])
        pages = [(n, page) for n, page in enumerate(converted.pages, start=1) if page.text.strip()]
        is_per_page = self._how.per == "page"
        is_split = is_per_page and pages
        rows = []
        for group in [[page] for page in pages] if is_split else [pages]:
            cells: dict[str, Any] = {"file": name}
            cells |= {"page": group[0][0] if is_split else None} if is_per_page else {}
            cells["text"] = "\n\n".join(page.text for _, page in group)
            cells["ocr"] = any(page.is_from_ocr for _, page in group)
            cells |= {"skipped": _listed(converted.skipped)} if converted.skipped else {}
            starts = itertools.accumulate((len(page.text) + 2 for _, page in group), initial=0)
            numbered = tuple(zip(starts, (number for number, _ in group), strict=False))
            place = f"{name}, page {group[0][0]}" if is_split else name
            images = {page.text: page.image for _, page in group if page.image}
            more = {"pages": numbered, "images": images, "file": facts}
            rows.append(Row.of(place, cells, problem=converted.problem, **more))
        return rows


def _listed(notes: list[str]) -> str:
    """A mailbox may leave out thousands of things, and a cell has to stay readable."""
    notes = list(dict.fromkeys(notes))
    more = f"; and {len(notes) - MOST_NOTES:,} more" * (len(notes) > MOST_NOTES)
    return "; ".join(notes[:MOST_NOTES]) + more


def _check(how: ReadOptions) -> None:
    if how.per not in (None, "file", "page"):
        raise SetupError("--per is file or page")
    if how.ocr not in (None, "always", "never"):
        raise SetupError("--ocr is always or never")
    if how.ocr and how.vision:
        raise SetupError("--ocr cannot go with --vision, which shows the pages to the model")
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
