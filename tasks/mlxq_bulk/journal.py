"""The journal holds a run's output as one JSON line for each row. For JSONL it is the output."""

import contextlib
import itertools
import json
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from mlxq_bulk.plans.plan import Plan
from mlxq_bulk.readers.source import InputChanged, Source
from mlxq_bulk.rows import Row
from mlxq_bulk.run_folder import RunFolder, replace

SYNC_SECONDS = 5

Entry = tuple[int, Row, dict[str, Any]]
"""A row's index, the row, and the keys of its line that follow its input."""
Entries = Callable[[], Iterator[Entry]]
Write = Callable[[int, Row, dict[str, Any]], None]


class Journal:
    def __init__(self, folder: RunFolder, source: Source, plan: Plan) -> None:
        self._folder = folder
        self._source = source
        self._plan = plan
        self._path = folder.lines
        self._revision = folder.path / "retry.jsonl"

    def has_lines(self) -> bool:
        if not self._path.exists():
            return False
        with self._path.open("rb") as file:
            return file.readline().endswith(b"\n")

    def check_start(self) -> None:
        """Refuse to start over a file that has no whole line, unless it holds our own torn first
        line.
        """
        if self._path.exists() and not self.has_lines() and not _is_torn(self._path.read_bytes()):
            raise self._folder.conflict()

    def entries(self) -> Iterator[Entry]:
        """Yield each row of the input that has a line, with its index and the line's own keys."""
        with self._path.open("rb") as file:
            for index, row in enumerate(self._source.rows()):
                if not (line := file.readline()).endswith(b"\n"):
                    return
                yield index, *self._entry(line, index, row)
            if (line := file.readline()).endswith(b"\n"):
                raise self._mismatch(line)

    def repair(self) -> bool:
        """Cut off a torn last line, and merge a retry's lines.

        Return whether a retry had left any.
        """
        _cut_torn_line(self._path)
        if is_revised := self._revision.exists():
            done, state = _cut_torn_line(self._revision), self._folder.state
            if state.redo:
                self._folder.note(redone_until=max(done, state.redone_until))
            with self._path.open("rb") as old, self._revision.open("ab") as new:
                new.writelines(itertools.islice(old, done, None))
            replace(self._revision, self._path)
        return is_revised

    def clear(self) -> None:
        self._revision.unlink(missing_ok=True)
        self._path.write_bytes(b"")

    @contextlib.contextmanager
    def appending(self) -> Iterator[Write]:
        with self._path.open("ab", buffering=0) as file:
            yield self._writer(file)
            os.fsync(file.fileno())

    @contextlib.contextmanager
    def revising(self) -> Iterator[Write]:
        """Yield a function that replaces lines in order, in a copy that becomes the journal."""
        with self._path.open("rb") as old, self._revision.open("wb", buffering=0) as new:
            append, lines = self._writer(new), enumerate(old)

            def write(index: int, row: Row, rest: dict[str, Any]) -> None:
                self._folder.keep_shown_lines()
                for _, line in itertools.takewhile(lambda pair: pair[0] < index, lines):
                    _write_all(new, line)
                append(index, row, rest)

            yield write
        self.repair()

    def _writer(self, file: BinaryIO) -> Write:
        synced = time.monotonic()

        def write(index: int, row: Row, rest: dict[str, Any]) -> None:
            nonlocal synced
            _write_all(file, line_of(self._plan.head(index, row), rest))
            if time.monotonic() - synced > SYNC_SECONDS:
                os.fsync(file.fileno())
                synced = time.monotonic()

        return write

    def _entry(self, line: bytes, index: int, row: Row) -> tuple[Row, dict[str, Any]]:
        head = _encode(self._plan.head(index, row))
        with contextlib.suppress(ValueError, LookupError, TypeError):
            if line.startswith(head):
                if "error" in (rest := json.loads(b"{" + line[len(head) :])):
                    return row, rest
            elif row.pages is not None:
                # A file's bytes are known to be the same, but converting again can give other text.
                rest = json.loads(line)
                number, cells = rest.pop("row"), rest.pop("input")
                names = [name for name in ("file", "page") if name in row.cells]
                if number == index and all(cells[name] == row.cells[name] for name in names):
                    return row if rest["error"] else Row.of(row.place, cells), rest
        raise self._mismatch(line)

    def _mismatch(self, line: bytes) -> Exception:
        if stored_line(line) is None:
            return self._folder.conflict()
        return InputChanged(
            f"the lines of {self._folder.target} are not those of {self._source.name}"
        )


def stored_line(line: bytes) -> tuple[dict[str, Any], dict[str, Any]] | None:
    """Return the input's cells and the other keys of an extraction's line, or else None."""
    try:
        rest = json.loads(line)
        _, cells, _, _ = rest.pop("row"), rest.pop("input"), rest["output"], rest["error"]
    except RecursionError:  # Such a row was never run.
        return {}, {"output": None, "error": {}}
    except (ValueError, LookupError, TypeError, AttributeError):
        return None
    return cells if isinstance(cells, dict) else {"line": cells}, rest


def stored_lines(path: Path, foreign: Exception) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Yield an extraction's lines without its input. A torn last line is passed over."""
    with path.open("rb") as file:
        for line in file:
            if found := stored_line(line):
                yield found
            elif line.endswith(b"\n") and line.strip():
                raise foreign


def line_of(head: str, rest: dict[str, Any]) -> bytes:
    return _encode(f"{head}{json.dumps(rest, ensure_ascii=False)[1:]}\n")


def _encode(text: str) -> bytes:
    # This writes a lone surrogate as JSON would spell it.
    return text.encode(errors="backslashreplace")


def _write_all(file: BinaryIO, data: bytes) -> None:
    while data:
        data = data[file.write(data) :]


def _is_torn(line: bytes) -> bool:
    """Return whether these bytes could be the start of a line of ours.

    A power cut can leave zeros.
    """
    start = line.strip(b"\0")[:7]
    return any(head.startswith(start) for head in (b'{"row":', b'{"id": '))


def _cut_torn_line(path: Path) -> int:
    """Remove a last line that has no line break, and return the number of whole lines."""
    count = size = 0
    with path.open("r+b") as file:
        for line in file:
            if line.endswith(b"\n"):
                count, size = count + 1, size + len(line)
            else:
                file.truncate(size)
    return count
