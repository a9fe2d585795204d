"""Opens the files that a user names, with an error that says what is wrong with one."""

import codecs
import contextlib
import hashlib
import io
import json
import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from mlxq.errors import SetupError

log = logging.getLogger(__name__)

UTF8 = "utf_8_sig"
DETECTED_BYTES = 16 << 20
"""chardet is given this much of a file, so that a big table is not held in memory."""

_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp1251", "cp932", "gb18030", "cp949"),
)
"""Among all the encodings that it knows, chardet misreads short Western text."""
_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


@contextlib.contextmanager
def opened(path: Path) -> Iterator[io.BufferedReader]:
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror or error}") from None


@contextlib.contextmanager
def locked_folder(folder: Path, in_use: str, mode: int = 0o777) -> Iterator[None]:
    """Create a folder and lock it. If another process has it, raise `SetupError(in_use)`."""
    import fcntl  # Windows lacks it, and a producer there reads files too.

    with contextlib.ExitStack() as stack:
        try:
            folder.mkdir(mode, parents=True, exist_ok=True)
            stack.callback(os.close, lock := os.open(folder, os.O_RDONLY))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SetupError(in_use) from None
        except OSError as error:
            raise SetupError(f"cannot use {folder}: {error.strerror}") from None
        yield


def replace_file(draft: Path, path: Path) -> None:
    """Replace a file so that a power cut leaves either the old one or the new one, whole."""
    with draft.open("rb") as file:
        os.fsync(file.fileno())
    draft.replace(path)


def digest_of_file(path: Path) -> str | None:
    """Return a file's SHA-256, or None if it is missing or empty."""
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
        return digest if file.tell() else None
    return None


def encoding_of(file: BinaryIO, given: str | None = None) -> str:
    """Return a file's encoding. A byte-order mark comes before the one that is given."""
    import chardet

    start = file.read(4)
    if given and not start.startswith(_MARKS):
        return given
    found = chardet.detect(
        start + file.read(DETECTED_BYTES),
        max_bytes=DETECTED_BYTES,
        include_encodings=_ENCODINGS,
        compat_names=False,
    )["encoding"]
    return UTF8 if found in (None, "ascii", "utf-8", "utf-8-sig") else str(found)


@contextlib.contextmanager
def reading(path: Path, encoding: str) -> Iterator[TextIO]:
    with opened(path) as file:
        yield io.TextIOWrapper(file, encoding)


def read_text(path: Path) -> str:
    with opened(path) as file:
        return _decode(file.read(), str(path))


def read_standard_input() -> str:
    return _decode(sys.stdin.buffer.read(), "standard input")


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{path} is not JSON: {error}") from None


def _decode(data: bytes, name: str) -> str:
    if (encoding := encoding_of(io.BytesIO(data))) != UTF8:
        log.warning("%s is not UTF-8, and is read as %s", name, spelled(encoding))
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding).read()
    except UnicodeError:
        raise SetupError(f"{name} is not text; save it as UTF-8") from None


def spelled(encoding: str) -> str:
    names = {
        "cp1252": "Windows-1252",
        "cp1251": "Windows-1251",
        "cp932": "Shift JIS",
        "cp949": "Korean",
    }
    return f"{names[encoding]} ({encoding})" if encoding in names else encoding.upper()
