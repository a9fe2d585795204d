"""Converts documents in other processes, ahead of the model, and keeps their text in a folder."""

import contextlib
import os
import subprocess
import threading
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pydantic import BaseModel, ValidationError

from mlxq.errors import SetupError
from mlxq.extras import require
from mlxq_documents.pages import MEMORY, Page

if TYPE_CHECKING:
    from mlxq.helpers import Helper

PROCESSES = min(4, max(1, (os.cpu_count() or 1) // 3))
"""The other cores are left to the engine, and to whatever else the machine does."""
_START_SECONDS = 60


class Document(NamedTuple):
    path: Path
    digest: str
    """The SHA-256 of its bytes."""
    vision: bool = False

    @property
    def key(self) -> str:
        """The same bytes are read in the same way only under the same suffix."""
        return f"{self.digest}{self.path.suffix.lower()[:16]}{'.vision' * self.vision}.json"


class Converted(BaseModel):
    """The contents of one file in the folder."""

    version: int = 1
    pages: list[Page] = []
    skipped: list[str] = []
    problem: str | None = None
    command: str | None = None
    """The `--convert` of the run that converted it."""
    has_failed_before: bool = False
    """It has one row already, so it cannot become a row for each page."""


class Conversions:
    def __init__(self, folder: Path, command: str | None, seconds: float) -> None:
        self.folder = folder
        self.retries_failures = False
        self._command, self._seconds = command, seconds
        self._threads = ThreadPoolExecutor(PROCESSES, "mlxq-convert")
        self._pending: dict[str, Future[None]] = {}
        self._retried: set[str] = set()
        self._helpers: dict[int, Helper] = {}
        self._lock = threading.Lock()
        self._is_closed = False

    def start(self, document: Document) -> None:
        """Begin to convert a document, unless its text is kept already."""
        key = document.key
        if key in self._pending or key in self._retried:
            return
        if not (self.folder / key).exists():
            self._pending[key] = self._threads.submit(self._convert, document, False)
        elif self.retries_failures and (kept := self._kept(key)) and kept.problem:
            self._retried.add(key)
            self._pending[key] = self._threads.submit(self._convert, document, True)

    def is_ready(self, document: Document) -> bool:
        return document.key not in self._pending or self._pending[document.key].done()

    def get(self, document: Document) -> Converted:
        self.start(document)
        if pending := self._pending.pop(document.key, None):
            pending.result()
        if (kept := self._kept(document.key)) is None:  # A power cut has torn it.
            self._threads.submit(self._convert, document, False).result()
        return kept or self.get(document)

    def forget_stale(self) -> None:
        """For a run that starts afresh, keep only the text that this one would get too."""
        for path in self.folder.glob("*.json"):
            kept = self._kept(path.name)
            if not kept or kept.problem or kept.has_failed_before or kept.command != self._command:
                path.unlink()

    def keep_only(self, documents: Iterable[Document]) -> None:
        keys = {document.key for document in documents}
        for path in self.folder.glob("*.json"):
            if path.name not in keys:
                path.unlink()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for helper in self._helpers.values():
                helper.kill()
        self._threads.shutdown(cancel_futures=True)

    def _kept(self, key: str) -> Converted | None:
        with contextlib.suppress(FileNotFoundError, ValidationError):
            return Converted.model_validate_json((self.folder / key).read_bytes())
        return None

    def _convert(self, document: Document, has_failed_before: bool) -> None:
        converted = Converted(command=self._command, has_failed_before=has_failed_before)
        try:
            require("documents")
            self._read(document, converted)
        except SetupError as error:
            converted.problem = " ".join(str(error).split())
        if converted.problem:
            converted.pages = []
        if not self._is_closed:  # Otherwise it was this process that killed the converter.
            self.folder.mkdir(exist_ok=True)
            draft = self.folder / f"{document.key}.new"
            draft.write_text(converted.model_dump_json(), encoding="utf-8")
            draft.replace(self.folder / document.key)

    def _read(self, document: Document, converted: Converted) -> None:
        from mlxq.helpers import Died, OverLimit

        try:
            helper = self._helper()
            reply = helper.ask(
                [str(document.path), document.digest, self._command, document.vision],
                self._seconds,
                MEMORY,
            )
            while "problem" not in reply:
                converted.pages += [Page(*reply["page"])] if "page" in reply else []
                converted.skipped += [reply["skipped"]] if "skipped" in reply else []
                reply = helper.receive(self._seconds, MEMORY)
            converted.problem = reply["problem"]
        except OverLimit as limit:
            page = f"reading page {len(converted.pages) + 1}"
            cure = "; see --convert-timeout" * str(limit).endswith("seconds")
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
