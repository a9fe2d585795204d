"""A run stores each path as seen from its output's folder, so that a project can be moved."""

import os
from pathlib import Path
from typing import Any


def as_stored(path: Any, output: Path) -> str:
    return "./" + os.path.relpath(Path(path).expanduser().absolute(), output.parent.absolute())


def located(stored: Any, output: Path) -> Any:
    """Return a stored setting, with the whole path if it is one."""
    is_path = isinstance(stored, str) and stored.startswith("./")
    return os.path.normpath(output.parent.absolute() / stored) if is_path else stored
