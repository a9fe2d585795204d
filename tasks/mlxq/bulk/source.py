"""The input of a run, which is read several times and must stay the same."""

import codecs
import contextlib
import hashlib
import logging
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from mlxq.bulk.readers.delimited import delimited
from mlxq.bulk.readers.jsons import lines_of_json, whole_json
from mlxq.bulk.rows import ReadOptions, Row
from mlxq.errors import SetupError
from mlxq.extras import require
from mlxq.files import UTF8, encoding_of, opened, reading, spelled

log = logging.getLogger(__name__)

FORMATS = ("csv", "jsonl", "json", "parquet", "xlsx", "lines")
_BY_SUFFIX = {".csv": "csv", ".tsv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "json"}
_BY_MAGIC = {b"PK\x03\x04": "xlsx", b"PAR1": "parquet"}
_NOT_TEXT = (b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"%PDF")


class Source:
    def __init__(self, path: Path, name: str, how: ReadOptions, target: Path | None = None) -> None:
        """A folder's rows leave out `target`, and the files that are kept beside it."""
        self.path = path
        self.name = name
        self.digest: str | None = None
        """The digest of the rows, once all have been read.

        It does not depend on how they were saved.
        """
        self._how = how
        self._own = target and target.resolve()
        self._noticed: set[str] = set()
        self._encoding = _named(how.encoding) if how.encoding else None
        if how.format not in (None, *FORMATS):
            raise SetupError(f"--format must be one of {', '.join(FORMATS)}")
        if how.delimiter is not None and (len(how.delimiter) != 1 or how.delimiter in '"\r\n'):
            raise SetupError("--delimiter must be one character, or tab")
        with self._naming_errors():
            self.format = "folder" if path.is_dir() else how.format or self._format()

    def rows(self) -> Iterator[Row]:
        digest = hashlib.sha256()
        with self._naming_errors():
            for row in self._rows():
                digest.update(row.json.encode(errors="surrogatepass") + b"\n")
                yield row
        if self.digest not in (None, digest.hexdigest()):
            raise SetupError(f"{self.name} changed during the run; put it back as it was")
        self.digest = digest.hexdigest()

    def _rows(self) -> Iterator[Row]:
        if self.format == "folder":
            yield from self._files()
        elif self.format == "xlsx":
            require("tables")
            from mlxq.bulk.readers.workbook import workbook

            yield from workbook(self.path, self._how, self._notice)
        elif self.format == "parquet":
            require("tables")
            from mlxq.bulk.readers.parquet import parquet

            yield from parquet(self.path)
        else:
            with reading(self.path, self._encoding_of(self.path)) as file:
                if self.format == "csv":
                    yield from delimited(file, self._how, self._notice)
                elif self.format == "json":
                    yield from whole_json(file.read(), self._how)
                elif self.format == "jsonl":
                    yield from lines_of_json(file)
                else:
                    lines = ((n, line) for n, line in enumerate(file, start=1) if line.strip())
                    yield from (Row.of(f"line {n}", {"text": t.rstrip("\n")}) for n, t in lines)

    def _files(self) -> Iterator[Row]:
        folder = self.path.resolve()
        for path in sorted(folder.rglob("*")):
            inner = path.relative_to(folder)
            is_hidden = any(part.startswith(".") or part.endswith(".mlxq") for part in inner.parts)
            if path.is_file() and not is_hidden and path != self._own:
                text, problem = "", None
                try:
                    with reading(path, self._encoding_of(path)) as file:
                        text = file.read()
                    if "\0" in text:
                        raise UnicodeError
                except (SetupError, UnicodeError) as error:
                    text = ""
                    problem = str(error) if type(error) is SetupError else "it is not text"
                yield Row.of(str(inner), {"file": inner.as_posix(), "text": text}, problem=problem)

    def _format(self) -> str:
        with opened(self.path) as file:
            magic = file.read(4)
        if magic in _BY_MAGIC:
            return _BY_MAGIC[magic]
        if magic.startswith(_NOT_TEXT):
            raise SetupError(
                "it is an old or locked workbook, an archive or a PDF; save it as xlsx or CSV"
            )
        with reading(self.path, self._encoding_of(self.path)) as file:
            start = file.read(4096).lstrip()
        by_suffix = _BY_SUFFIX.get(self.path.suffix.lower())
        if by_suffix != "csv" and re.match(r"\[\s*[{\]]|\{\s*\n", start):
            return "json"
        return by_suffix or ("jsonl" if start.startswith("{") else "csv")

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


@contextlib.contextmanager
def open_source(
    given: str | Path, how: ReadOptions, target: Path | None = None
) -> Iterator[Source]:
    """Open an input. Standard input (`-`) or a pipe is first copied to a temporary file."""
    path = Path(given)
    if str(given) != "-" and (path.is_file() or path.is_dir() or not path.exists()):
        yield Source(path, str(path), how, target)
        return
    with tempfile.NamedTemporaryFile() as copy:
        with (
            contextlib.nullcontext(sys.stdin.buffer) if str(given) == "-" else opened(path) as pipe
        ):
            shutil.copyfileobj(pipe, copy)
        copy.flush()
        yield Source(Path(copy.name), "standard input" if str(given) == "-" else str(path), how)


def _named(encoding: str) -> str:
    try:
        return UTF8 if codecs.lookup(encoding).name == "utf-8" else encoding
    except LookupError:
        raise SetupError(f"--encoding: there is no encoding named {encoding!r}") from None
