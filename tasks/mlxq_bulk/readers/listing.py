"""Lists the files that a folder, a glob or several paths stand for."""

import fnmatch
import glob
import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from mlxq.errors import SetupError

log = logging.getLogger("mlxq.bulk")


def is_glob(given: str) -> bool:
    return any(mark in given for mark in "*?[") and not os.path.lexists(given)


def list_files(
    given: Sequence[str], include: Sequence[str], target: Path | None
) -> tuple[Path, list[str]]:
    """Return a folder, and the files' names within it, in order. `target` is left out."""
    found = [_expanded(each) for each in given]
    root = Path(os.path.commonpath([folder for folder, _ in found]))
    own = target and target.resolve()
    paths = sorted({path for _, paths in found for path in paths if not _is_at(path, own)})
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
    paths = list(_matching(folder, Path(pattern).parts, frozenset()))
    if is_glob(given) and not paths:
        raise SetupError(f"no file matches {given}")
    return folder, paths


def _matching(folder: Path, parts: Sequence[str], above: frozenset[Path]) -> Iterator[Path]:
    """Yield the files that a glob's parts match. `Path.glob` would not follow links under `**`.

    A broken link counts as a file, so that its row says what is wrong with it. `Path`'s own
    checks would raise on a link to a place that may not be read.
    """
    real = folder.resolve()
    if any(each.is_relative_to(real) for each in above):
        log.warning("%s is left out, as it links to a folder that it is in", folder)
        return
    try:
        paths = sorted(path for path in folder.iterdir() if _is_shown(path.name))
    except OSError as error:
        log.warning("%s is left out: %s", folder, error.strerror)
        return
    part, *rest = parts
    if part == "**":
        yield from _matching(folder, rest or ["*"], above)
    for path in paths:
        if part != "**" and not fnmatch.fnmatchcase(path.name, part):
            continue
        if os.path.isdir(path):  # noqa: PTH112
            if following := parts if part == "**" else rest:
                yield from _matching(path, following, above | {real})
        elif part != "**" and not rest and (not os.path.exists(path) or path.is_file()):  # noqa: PTH110
            yield path


def _is_at(path: Path, place: Path | None) -> bool:
    return place is not None and path.name == place.name and os.path.realpath(path) == str(place)


def _is_shown(name: str) -> bool:
    """Office puts a file whose name starts with `~$` beside each one that it has open."""
    return not name.startswith((".", "~$")) and not name.endswith(".mlxq")


def _matches(name: str, pattern: str) -> bool:
    """A pattern may match from any folder on, and a bare `pdf` or `.pdf` means that suffix."""
    pattern = pattern.removeprefix("**/")
    forms = [pattern, f"*/{pattern}", f"*.{pattern.lstrip('.')}"]
    return any(fnmatch.fnmatchcase(name.lower(), form) for form in forms)
