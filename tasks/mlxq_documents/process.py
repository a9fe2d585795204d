"""One converter's process, as its owner sees it."""

import subprocess
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from pydantic import BaseModel

from mlxq.errors import SetupError
from mlxq.extras import require
from mlxq_documents.known_pictures import KnownPictures
from mlxq_documents.pages import MEMORY, Options, Origin, Page, Word

if TYPE_CHECKING:
    from mlxq.helpers import Helper

CONVERTER = 4
"""Raise this whenever a reader gives a better text, so that an update converts documents again."""
_START_SECONDS = 60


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


class Request(NamedTuple):
    path: str
    digest: str
    options: Options
    seconds: float
    """How long one page may take."""
    data: bytes | None = None
    """With these, the path is only a name."""
    on_page: Callable[[int], None] = lambda pages: None


class ConverterProcess:
    """One thread converts with it, and any may kill it. It starts again after a crash."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._helper: Helper | None = None
        self.is_killed = False

    def convert(self, request: Request, pictures: KnownPictures) -> Converted:
        command, _, ocr, encoding = request.options
        converted = Converted(command=command, ocr=ocr, encoding=encoding, converter=CONVERTER)
        try:
            require("documents")
            self._read(request, pictures, converted)
        except SetupError as error:
            converted.problem = " ".join(str(error).split())
        finally:
            pictures.settle(None)
        if converted.problem:
            converted.pages = []
        return converted

    def kill(self) -> None:
        self.is_killed = True
        self._end()

    def _read(
        self, request: Request, pictures: KnownPictures, converted: Converted, tries: int = 2
    ) -> None:
        """A death is tried again, since something other than this document may have caused it."""
        from mlxq.helpers import Died, OverLimit, TooSlow

        try:
            helper, limits, data = self._started(), (request.seconds, MEMORY), request.data
            reply = helper.ask([*request[:3], data is not None], *limits, data)
            while "problem" not in reply:
                match reply:
                    case {"picture": digest}:
                        reply = helper.ask(pictures.claim(digest), *limits)
                        continue
                    case {"scan": scan}:
                        pictures.settle(scan)
                    case {"skipped": note}:
                        converted.skipped.append(note)
                    case {"page": [text, is_from_ocr, image, words, origin]}:
                        boxed, origin = [Word(*each) for each in words], origin and Origin(*origin)
                        converted.pages.append(Page(text, is_from_ocr, image, boxed, origin))
                        request.on_page(len(converted.pages))
                reply = helper.receive(*limits)
            converted.problem = reply["problem"]
        except OverLimit as limit:
            self._end()
            if isinstance(limit, Died) and tries > 1:
                converted.pages, converted.skipped = [], []
                return self._read(request, pictures, converted, tries - 1)
            page = f"reading page {len(converted.pages) + 1}"
            cure = "; see --convert-timeout" * isinstance(limit, TooSlow)
            converted.problem = (
                f"{page} {'crashed the parser' if type(limit) is Died else limit}{cure}"
            )

    def _started(self) -> "Helper":
        from mlxq.helpers import Died, Helper

        with self._lock:
            if self.is_killed:
                raise Died
            if self._helper and self._helper.is_alive():
                return self._helper
            helper = self._helper = Helper("mlxq_documents.converter", stderr=subprocess.DEVNULL)
        helper.ask("start", _START_SECONDS, MEMORY)
        return helper

    def _end(self) -> None:
        with self._lock:
            if self._helper:
                self._helper.kill()
            self._helper = None
