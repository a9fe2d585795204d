"""The input of a run, which is read several times and must stay the same."""

import codecs
import contextlib
import logging
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from mlxq.errors import SetupError
from mlxq.files import UTF8, encoding_of, opened, spelled
from mlxq_bulk.rows import ReadOptions, Row

log = logging.getLogger("mlxq.bulk")


class InputChanged(SetupError):
    """The input's rows are not those that the run has read before."""


class Source:
    """The methods that do nothing here matter only for rows that are slow to make."""

    def __init__(self, path: Path, name: str, how: ReadOptions) -> None:
        self.path = path
        self.name = name
        self.format = ""
        self.digest: str | None = None
        """The digest of the rows, once all have been read. It ignores how they were saved."""
        self.more_rows = 0
        self.more_columns: dict[str, None] = {}
        """The rows and the columns that `rows` has found so far, beyond those of `outline`."""
        self._how = how
        self._noticed: set[str] = set()
        self._encoding = _named(how.encoding) if how.encoding else None

    def rows(self) -> Iterator[Row]:
        raise NotImplementedError

    def outline(self) -> Iterator[Row]:
        """Yield the rows as far as they can be known quickly, to check them before a run."""
        return self.rows()

    def only(self, places: set[int]) -> Iterator[tuple[int, Row]]:
        """Yield the rows at these places of the outline, each with its place."""
        return ((place, row) for place, row in enumerate(self.rows()) if place in places)

    def settings(self) -> dict[str, Any]:
        """Return the options that change the rows, but not their digest."""
        return {}

    def digest_as_text(self) -> str | None:
        """Return the digest under which the first release knew this input."""
        return self.digest

    def is_ready(self) -> bool:
        """Return whether `rows` can give its next row without waiting."""
        return True

    def keep_in(self, folder: Path) -> None:
        """Keep what was costly to read in a run's folder."""

    def start_afresh(self) -> None:
        """Forget whatever was kept that a new run should read again."""

    def forget_the_gone(self) -> None:
        """Remove whatever was kept for rows that the input no longer has."""

    def retry_failures(self, first_settings: Collection[str]) -> None:
        """Read again what could not be read before. The run began with the settings so named."""

    def close(self) -> None:
        """End any process that was started."""

    def _settle(self, digest: str) -> None:
        if self.digest not in (None, digest):
            raise self._changed()
        self.digest = digest

    def _changed(self) -> SetupError:
        return InputChanged(f"{self.name} changed during the run")

    def _encoding_of(self, path: Path) -> str:
        if self._encoding:
            return self._encoding
        with opened(path) as file:
            encoding = encoding_of(file)
        if encoding != UTF8:
            what = "it" if path == self.path else "a file in it"
            self._notice(f"{what} is not UTF-8, and is read as {spelled(encoding)}; see --encoding")
        return encoding

    def _notice(self, message: str) -> None:
        if message not in self._noticed:
            self._noticed.add(message)
            log.warning("%s: %s", self.name, message)

    @contextlib.contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except SetupError as error:
            named = str(error) if self.name in str(error) else f"{self.name}: {error}"
            raise SetupError(named) from None
        except UnicodeError as error:
            message = f"{self.name} cannot be decoded; name its --encoding ({error})"
            raise SetupError(message) from None
        except Exception as error:  # Each library has errors of its own for a damaged file.
            raise SetupError(f"{self.name} cannot be read: {error!r:.300}") from None


def digested(row: str) -> bytes:
    return row.encode(errors="surrogatepass") + b"\n"


def _named(encoding: str) -> str:
    try:
        return UTF8 if codecs.lookup(encoding).name == "utf-8" else encoding
    except LookupError:
        raise SetupError(f"--encoding: there is no encoding named {encoding!r}") from None
