"""The folder of files and batches. Several processes may use it at once, and any may be killed."""

import contextlib
import json
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import BinaryIO, Generic, TypeVar

from mlxq.files import replace_file
from mlxq_api.batches.records import BatchRecord, FileRecord, Record, now

R = TypeVar("R", bound=Record)

CONTENT = "content.jsonl"
"""A file's bytes. A batch has a copy of its input, so that file can be deleted while it runs."""
TENANTS = "tenants.json"
"""In the folder of an operator's batch, the `custom_id`s of each tenant that its lines name."""
_RECORD = "record.json"
_CANCEL = "cancel"
_ABANDONED_SECONDS = 24 * 3600


class Records(Generic[R]):
    """Each record has a folder, named by its id, which appears whole or not at all."""

    def __init__(self, root: Path, kind: type[R]) -> None:
        self._root = root
        self._kind = kind
        self.id_pattern = re.compile(f"{kind.prefix}[0-9a-f]{{32}}")

    def folder(self, record_id: str) -> Path:
        return self._root / record_id

    def ids(self) -> list[str]:
        return sorted(
            path.name for path in self._root.glob("*") if self.id_pattern.fullmatch(path.name)
        )

    def has(self, record_id: str) -> bool:
        return (self.folder(record_id) / _RECORD).exists()

    def read(self, record_id: str) -> R | None:
        """Return None for any text that is not a live record's id, so a caller's is safe here."""
        record = self._stored(record_id)
        return record if record and now() < record.kept_until else None

    def add(self, record: R, fill: Callable[[BinaryIO], object]) -> R:
        """Store a record with the content that `fill` writes, unless its id is there already."""
        self._root.parent.mkdir(0o700, parents=True, exist_ok=True)
        self._root.mkdir(0o700, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._root, prefix=".") as scratch:
            (draft := Path(scratch) / "draft").mkdir()
            with (draft / CONTENT).open("wb") as file:
                fill(file)
                file.flush()
                os.fsync(file.fileno())
                if isinstance(record, FileRecord):
                    record.bytes = file.tell()
            _write(record, draft)
            try:
                draft.rename(self.folder(record.id))
            except OSError:
                if (earlier := self._stored(record.id)) is None:
                    raise
                return earlier
        return record

    def make_private(self) -> None:
        """Close a folder that an earlier release has left open to the machine's other users."""
        with contextlib.suppress(OSError):
            self._root.chmod(0o700)

    def save(self, record: R) -> None:
        _write(record, self.folder(record.id))

    def remove(self, record_id: str) -> None:
        (self.folder(record_id) / _RECORD).unlink(missing_ok=True)
        shutil.rmtree(self.folder(record_id), ignore_errors=True)

    def remove_expired(self) -> None:
        """This also removes what a process that was killed has left half made or half removed."""
        for path in self._root.glob("*"):
            with contextlib.suppress(FileNotFoundError):
                if record := self._stored(path.name):
                    is_over = record.kept_until <= now()
                else:
                    is_ours = path.name.startswith(".") or self.id_pattern.fullmatch(path.name)
                    is_old = time.time() - path.stat().st_mtime > _ABANDONED_SECONDS
                    is_over = bool(is_ours and is_old and not (path / _RECORD).exists())
                if is_over and path.is_dir():
                    self.remove(path.name)

    def _stored(self, record_id: str) -> R | None:
        """A record that is damaged, or of a later version, is left alone."""
        if self.id_pattern.fullmatch(record_id):
            with contextlib.suppress(FileNotFoundError, ValueError):
                stored = (self.folder(record_id) / _RECORD).read_bytes()
                return self._kind.model_validate(json.loads(stored))
        return None


class Storage:
    """Only the process that has locked a batch's folder saves its record."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.files = Records(root / "files", FileRecord)
        self.batches = Records(root / "batches", BatchRecord)

    def ask_to_cancel(self, batch_id: str) -> None:
        with contextlib.suppress(FileExistsError, FileNotFoundError):
            (self.batches.folder(batch_id) / _CANCEL).touch(exist_ok=False)

    def cancelling_at(self, batch_id: str) -> int | None:
        with contextlib.suppress(FileNotFoundError):
            return int((self.batches.folder(batch_id) / _CANCEL).stat().st_mtime)
        return None

    def add_file(self, record: FileRecord, blocks: Iterable[bytes]) -> FileRecord:
        return self.files.add(record, lambda file: file.writelines(blocks))


def _write(record: Record, folder: Path) -> None:
    draft = folder / "record.new"
    draft.write_text(json.dumps(record.model_dump()))  # pydantic would refuse a lone surrogate.
    replace_file(draft, folder / _RECORD)
