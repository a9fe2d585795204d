"""The folder `OUT.mlxq` beside an output, which lets its run resume."""

import contextlib
import hashlib
import json
import os
import shutil
import uuid
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from mlxq.errors import SetupError
from mlxq.files import locked_folder
from mlxq_bulk.layout import Layout

VERSION = 1


class RunState(BaseModel):
    """The contents of state.json."""

    version: int = VERSION
    settings: dict[str, str] = {}
    """The model's name, and a digest of each other setting."""
    seed: str = Field(default_factory=lambda: uuid.uuid4().hex)
    """The jobs' ids are derived from this seed."""
    tables: list[str] = []
    """The digests of the tables that this run has written, which it may therefore replace."""
    layout: Layout | None = None
    earlier_layout: Layout | None = None
    """The columns of the last table, and of the one that `earlier.jsonl` is from."""
    ids_follow_rows: bool = False
    """Whether a job's id also depends on its row's cells. The first release's did not."""
    has_input_changed: bool = False
    """The input changed during a run, so some lines are of rows from before and some from after."""
    is_swapping: bool = False
    """The settings are already those of `updated.jsonl`, which has yet to replace the lines."""
    redo: str | None = None
    redone_until: int = 0
    """The digest of an unfinished `--redo`, and the row that it had reached."""


class RunFolder:
    """A run's folder, which stays locked until `close`."""

    def __init__(self, target: Path, is_table: bool, is_editable: bool = False) -> None:
        self.target = target
        self.path = Path(f"{target}.mlxq")
        self.lines = self.path / "rows.jsonl" if is_table else target
        self.updated = self.path / "updated.jsonl"
        self._shown = self.path / "shown.jsonl"
        self.earlier_lines = self.path / "earlier.jsonl"
        """The lines of the table before the last, which a spreadsheet may still have open."""
        self._is_editable = is_editable
        self._file = self.path / "state.json"
        self.accepted_table: str | None = None
        """The digest of an edited table whose corrections have been saved."""
        if (
            str(target) == "-"
            or (target.exists() and not target.is_file())
            or not target.parent.is_dir()
        ):
            raise SetupError(f"cannot write {target}: it must be a file in a folder that exists")
        if _has_content(target) and not self._file.exists():
            raise self.conflict()
        with contextlib.ExitStack() as stack:
            stack.enter_context(locked_folder(self.path, f"another run is writing {target}"))
            self.state = self._read()
            if is_table and not (is_editable and self.state.tables):
                self.check_table()
            elif (
                self.state.tables and not is_table
            ):  # The file is JSONL, but has a line for each item.
                raise SetupError(f"{target} was written with --explode; give that, or another -o")
            self._finish_swap()
            self._lock = stack.pop_all()

    def close(self) -> None:
        if not any(self.path.iterdir()):
            self.path.rmdir()
        self._lock.close()

    def changes(self, settings: dict[str, Any]) -> list[str]:
        before, now = self.state.settings, _digests(settings)
        names = [name for name in {**before, **now} if before.get(name) != now.get(name)]
        # Through the queue only a model's name is known.
        is_known = "weights" in before and "weights" in now and "model" not in names
        return [name for name in names if name != "weights" or is_known]

    def begin(self, settings: dict[str, Any]) -> None:
        self.state = RunState(settings=_digests(settings), ids_follow_rows=True)
        self._save()
        self._shown.unlink(missing_ok=True)
        self.earlier_lines.unlink(missing_ok=True)

    def note(self, **changes: Any) -> None:
        if (state := self.state.model_copy(update=changes)) != self.state:
            self.state = state
            self._save()

    def swap_in_update(self, settings: dict[str, Any], keeps_others: bool) -> None:
        """Make `updated.jsonl` the run's lines. After a kill, the next run completes the swap."""
        self.keep_shown_lines()
        with self.updated.open("rb") as file:
            os.fsync(file.fileno())
        digests = (self.state.settings if keeps_others else {}) | _digests(settings)
        self.note(settings=digests, is_swapping=True, has_input_changed=False, redo=None)
        self._finish_swap()

    @property
    def shown_lines(self) -> Path:
        """The lines from which the table was written, to which a person's edits are compared."""
        return self._shown if self._shown.exists() else self.lines

    def keep_shown_lines(self) -> None:
        """Call this before the lines change."""
        if self.state.tables and not self._shown.exists():
            replace(Path(shutil.copyfile(self.lines, self._shown.with_suffix(".new"))), self._shown)

    def edited_table(self) -> str | None:
        """Return the table's digest if it is not as this run wrote it."""
        digest = _file_digest(self.target) if _has_content(self.target) else None
        return None if digest in self.state.tables else digest

    def is_last_table(self) -> bool:
        return _has_content(self.target) and [_file_digest(self.target)] == self.state.tables[-1:]

    def seed(self, settings: dict[str, Any]) -> str:
        """Return a seed for job ids.

        It depends on the settings, so no row collects a stale answer.
        """
        return self.state.seed + digest_of(settings)

    def renew_ids(self) -> None:
        self.note(seed=uuid.uuid4().hex, ids_follow_rows=True)

    def check_table(self) -> None:
        if self.edited_table() not in (None, self.accepted_table):
            raise self.conflict()

    def install_table(self, draft: Path, layout: Layout | None) -> None:
        self.check_table()
        before = [_file_digest(self.target)] if self.target.exists() else []
        # An edited table is not listed: if the swap fails, it must not pass for one of ours.
        self.state.tables = [*(d for d in before if d in self.state.tables), _file_digest(draft)]
        self._save()
        if before:
            shutil.copymode(self.target, draft)
        replace(draft, self.target)
        if self._is_editable and self._shown.exists():
            self.note(earlier_layout=self.state.layout, layout=layout)
            self._shown.replace(self.earlier_lines)
        self.note(layout=layout)
        self._shown.unlink(missing_ok=True)

    def conflict(self) -> SetupError:
        return SetupError(
            f"{self.target} exists already, and is not as this run left it; "
            "move it away, or choose another with -o"
        )

    def _finish_swap(self) -> None:
        if self.state.is_swapping:
            if self.updated.exists():
                self.updated.replace(self.lines)
            self.note(is_swapping=False)

    def _read(self) -> RunState:
        if not self._file.exists():
            if any(path.name != "state.new" for path in self.path.iterdir()):
                raise SetupError(f"{self.path} is in the way; move it, or choose another -o")
            return RunState()
        try:
            state = RunState.model_validate_json(self._file.read_bytes())
        except ValidationError:
            raise SetupError(f"{self._file} is damaged; choose another output with -o") from None
        if state.version > VERSION:
            raise SetupError(f"{self.path} was written by a later mlxq; upgrade this one")
        return state

    def _save(self) -> None:
        draft = self._file.with_suffix(".new")
        draft.write_text(self.state.model_dump_json(indent=2))
        replace(draft, self._file)


def replace(draft: Path, path: Path) -> None:
    """Replace a file in such a way that a power cut leaves either the old one or the new one,
    whole.
    """
    with draft.open("rb") as file:
        os.fsync(file.fileno())
    draft.replace(path)


def _has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def digest_of(settings: dict[str, Any]) -> str:
    return _digest(sorted(_digests(settings).items()))


def _digests(settings: dict[str, Any]) -> dict[str, str]:
    return {name: value if name == "model" else _digest(value) for name, value in settings.items()}


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
