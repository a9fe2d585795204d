"""Opens the files that a user names, with an error that says what is wrong with one."""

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

from charset_normalizer import from_bytes

from mlxq.errors import SetupError

log = logging.getLogger(__name__)

UTF8 = "utf_8_sig"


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


def encoding_of(file: BinaryIO) -> str:
    """Return a file's encoding, judged by its first megabyte that is not plain ASCII."""
    sample = next(
        (block for block in iter(lambda: file.read(1 << 20), b"") if not block.isascii()), b""
    )
    while sample and (len(sample) % 2 or sample[-1] > 127) and (byte := file.read(1)):
        sample += byte  # The sample must end at the end of a character.
    # The library takes a table full of symbols for noise, and short UTF-8 for a code page.
    matches = from_bytes(sample, threshold=1.0, cp_isolation=["utf_8", "utf_16", "cp1252"])
    names = [match.encoding for match in matches]
    return UTF8 if "utf_8" in names or not names else names[0]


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
    names = {"utf_16": "UTF-16", "cp1252": "Windows-1252 (cp1252)"}
    return names.get(encoding, encoding)
