"""The input of a run, which is read once into the run's database."""

import codecs
import contextlib
import hashlib
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from mlxq.errors import SetupError
from mlxq.files import UTF8, encoding_of, opened, spelled
from mlxq_bulk.rows import ReadOptions, Row
from mlxq_documents.conversions import Kept

log = logging.getLogger("mlxq.bulk")


class Reuse(NamedTuple):
    """Which of the documents that a run has read before it takes as they are."""

    failures: bool = True
    other_flags: bool = True
    """Those that were converted under another `--convert` or `--ocr`."""
    earlier_converters: bool = True
    """Those that an earlier release converted. Only an update replaces them."""
    converts_text: bool = True
    """Whether `--convert` gets the text files, and not only those that could not be read."""


ALL = Reuse()


class Source:
    """The methods that do nothing here matter only for documents, which are slow to convert."""

    def __init__(self, path: Path, name: str, how: ReadOptions) -> None:
        self.path = path
        self.name = name
        self.format = ""
        self.digest: str | None = None
        """The digest of the rows, once all have been read. It ignores how they were saved."""
        self._how = how
        self._is_quiet = False
        self._noticed: set[str] = set()
        self._encoding = codec_named(how.encoding) if how.encoding else None

    def rows(self) -> Iterator[Row]:
        """Yield the rows. A document that has yet to be converted has one that stands in for it."""
        digest = hashlib.sha256()
        for row in self._rows():
            digest.update(digested(row.json))
            yield row
        self.digest = digest.hexdigest()

    def settings(self) -> dict[str, Any]:
        """Return the options that change the rows, but not their digest."""
        return {}

    def has_changed(self) -> bool:
        """Return whether the input is known to have been edited since it was opened."""
        return False

    def keep_in(self, kept: Kept, reuse: Reuse = ALL) -> None:
        """Keep converted documents in this store, and use those that it has."""

    def convert(self, stand_in: Row) -> list[Row]:
        """Return the rows of a document that had yet to be converted."""
        return [stand_in]

    def boxes(self, row: Row, start: int, end: int) -> list[list[float]]:
        """Return where a span of a document's text stands on the page on which it begins."""
        return []

    def is_ready(self) -> bool:
        """Return whether the next call of `convert` would return without waiting."""
        return True

    def close(self) -> None:
        """End any process that was started."""

    def _rows(self) -> Iterator[Row]:
        raise NotImplementedError

    def _encoding_of(self, path: Path) -> str:
        with opened(path) as file:
            encoding = encoding_of(file, self._encoding)
        if encoding != UTF8 and not self._encoding:
            what = "it" if path == self.path else "a file in it"
            self._notice(f"{what} is not UTF-8, and is read as {spelled(encoding)}; see --encoding")
        return encoding

    def _notice(self, message: str) -> None:
        if not (self._is_quiet or message in self._noticed):
            self._noticed.add(message)
            log.warning("%s: %s", self.name, message)

    @contextlib.contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except SetupError as error:
            error.args = (f"{self.name}: {error}",)
            raise
        except UnicodeError as error:
            message = f"{self.name} cannot be decoded; name its --encoding ({error})"
            raise SetupError(message) from None
        except Exception as error:  # Each library has errors of its own for a damaged file.
            raise SetupError(f"{self.name} cannot be read: {error!r:.300}") from None


def digested(row: str) -> bytes:
    return row.encode(errors="surrogatepass") + b"\n"


def codec_named(encoding: str) -> str:
    try:
        "".encode(encoding)  # Some codecs, such as hex, are not for text.
        return UTF8 if codecs.lookup(encoding).name == "utf-8" else encoding
    except LookupError:
        raise SetupError(f"--encoding: there is no encoding named {encoding!r}") from None
