"""Lists the files that a folder, a glob or several paths stand for."""

import fnmatch
import glob
import os
from collections.abc import Sequence
from pathlib import Path

from mlxq.errors import SetupError


def is_glob(given: str) -> bool:
    return any(mark in given for mark in "*?[") and not os.path.lexists(given)


def list_files(
    given: Sequence[str], include: Sequence[str], target: Path | None
) -> tuple[Path, list[str]]:
    """Return a folder, and the files' names within it, in order. `target` is left out."""
    found = [_expanded(each) for each in given]
    root = Path(os.path.commonpath([folder for folder, _ in found]))
    own = target and target.resolve()
    paths = sorted({path for _, paths in found for path in paths if path != own})
    names = [path.relative_to(root).as_posix() for path in paths]
    patterns = [each.strip().lower() for several in include for each in several.split(",")]
    kept = [name for name in names if not patterns or any(_matches(name, p) for p in patterns)]
    if names and not kept:
        raise SetupError(f"--include matches none of the files, such as {names[0]}")
    return root, kept


def _expanded(given: str) -> tuple[Path, list[Path]]:
    path = Path(given).expanduser()
    if is_glob(given):
        fixed = next(each for each in path.parents if not glob.has_magic(str(each)))
        folder, pattern = fixed.resolve(), str(path.relative_to(fixed))
    elif path.is_dir():
        folder, pattern = path.resolve(), "**/*"
    elif path.exists():
        return path.parent.resolve(), [path.parent.resolve() / path.name]
    else:
        raise SetupError(f"cannot read {given}: No such file or directory")
    paths = [each for each in folder.glob(pattern) if each.is_file() and _is_shown(each, folder)]
    if is_glob(given) and not paths:
        raise SetupError(f"no file matches {given}")
    return folder, paths


def _is_shown(path: Path, folder: Path) -> bool:
    """Office puts a file whose name starts with `~$` beside each one that it has open."""
    parts = path.relative_to(folder).parts
    return not any(part.startswith((".", "~$")) or part.endswith(".mlxq") for part in parts)


def _matches(name: str, pattern: str) -> bool:
    """A pattern may match from any folder on, and a bare `pdf` or `.pdf` means that suffix."""
    pattern = pattern.removeprefix("**/")
    forms = [pattern, f"*/{pattern}", f"*.{pattern.lstrip('.')}"]
    return any(fnmatch.fnmatchcase(name.lower(), form) for form in forms)
