"""Converts documents in other processes, ahead of the model, and keeps their text."""

import os
import subprocess
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

from pydantic import BaseModel

from mlxq.errors import SetupError
from mlxq.extras import require
from mlxq_documents.known_pictures import KnownPictures
from mlxq_documents.pages import MEMORY, Options, Page, Word

if TYPE_CHECKING:
    from mlxq.helpers import Helper

PROCESSES = min(4, max(1, (os.cpu_count() or 1) // 3))
"""The other cores are left to the engine, and to whatever else the machine does."""
CONVERTER = 2
"""Raise this whenever a reader gives a better text, so that an update converts documents again."""
_START_SECONDS = 60


class Document(NamedTuple):
    path: Path
    digest: str
    """The SHA-256 of its bytes."""
    vision: bool = False

    @property
    def key(self) -> str:
        """The same bytes are read in the same way only under the same suffix."""
        return f"{self.digest}{self.path.suffix.lower()[:16]}{'.vision' * self.vision}"


class Converted(BaseModel):
    """A document's text, or the reason why it has none."""

    version: int = 1
    pages: list[Page] = []
    skipped: list[str] = []
    problem: str | None = None
    command: str | None = None
    ocr: str | None = None
    encoding: str | None = None
    """These are the flags of the run that converted it."""
    converter: int = 1
    """The `CONVERTER` that made it."""
    is_plain: bool = False
    """Whether the file was read as plain text, so that its one page is all that it holds."""


class Kept(Protocol):
    """Where converted documents are stored by their keys. Any thread may store one."""

    def get(self, key: str, /) -> Converted | None: ...

    def __setitem__(self, key: str, converted: Converted, /) -> None: ...


class Conversions:
    def __init__(self, options: Options, seconds: float) -> None:
        self.kept: Kept = {}
        self._options, self._seconds = options, seconds
        self._pictures = KnownPictures()
        self._threads = ThreadPoolExecutor(PROCESSES, "mlxq-convert")
        self._started: dict[str, Future[None]] = {}
        self._helpers: dict[int, Helper] = {}
        self._lock = threading.Lock()
        self._is_closed = False

    def start(self, document: Document) -> Future[None]:
        """Begin to convert a document, unless one with the same bytes has been begun."""
        if document.key not in self._started:
            self._started[document.key] = self._threads.submit(self._convert, document)
        return self._started[document.key]

    def get(self, document: Document) -> Converted:
        self.start(document).result()
        converted = self.kept.get(document.key)
        assert converted
        return converted

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for helper in self._helpers.values():
                helper.kill()
        self._threads.shutdown(cancel_futures=True)

    def _convert(self, document: Document) -> None:
        command, _, ocr, encoding = self._options
        converted = Converted(command=command, ocr=ocr, encoding=encoding, converter=CONVERTER)
        try:
            require("documents")
            self._read(document, converted)
        except SetupError as error:
            converted.problem = " ".join(str(error).split())
        finally:
            self._pictures.settle(None)
        if converted.problem:
            converted.pages = []
        if not self._is_closed:  # Otherwise it was this process that killed the converter.
            self.kept[document.key] = converted

    def _read(self, document: Document, converted: Converted) -> None:
        from mlxq.helpers import Died, OverLimit, TooSlow

        try:
            helper = self._helper()
            limits = self._seconds, MEMORY
            reply = helper.ask([str(document.path), document.digest, self._options], *limits)
            while "problem" not in reply:
                match reply:
                    case {"picture": digest}:
                        reply = helper.ask(self._pictures.claim(digest), *limits)
                        continue
                    case {"scan": scan}:
                        self._pictures.settle(scan)
                    case {"skipped": note}:
                        converted.skipped.append(note)
                    case {"page": [text, is_from_ocr, image, words]}:
                        boxed = [Word(*each) for each in words]
                        converted.pages.append(Page(text, is_from_ocr, image, boxed))
                reply = helper.receive(*limits)
            converted.problem = reply["problem"]
        except OverLimit as limit:
            page = f"reading page {len(converted.pages) + 1}"
            cure = "; see --convert-timeout" * isinstance(limit, TooSlow)
            converted.problem = (
                f"{page} {'crashed the parser' if type(limit) is Died else limit}{cure}"
            )
            with self._lock:
                if ended := self._helpers.pop(threading.get_ident(), None):
                    ended.kill()

    def _helper(self) -> "Helper":
        """Return this thread's own process."""
        from mlxq.helpers import Died, Helper

        with self._lock:
            if self._is_closed:
                raise Died
            if helper := self._helpers.get(threading.get_ident()):
                return helper
            helper = Helper("mlxq_documents.converter", stderr=subprocess.DEVNULL)
            self._helpers[threading.get_ident()] = helper
        helper.ask("start", _START_SECONDS, MEMORY)
        return helper
