"""The user's folder for answers that have no output yet: a sample's, or a DataFrame's."""

import contextlib
import hashlib
import json
import shutil
import time
from pathlib import Path
from typing import Any, Literal, get_args

from platformdirs import user_cache_path

from mlxq.errors import SetupError
from mlxq.settings import RESULT_SECONDS, read_settings

Kind = Literal["samples", "frames", "digests"]


def cache_folder(kind: Kind, key: Any) -> Path:
    """Return the path of the folder for a key. Those that have long gone unused are removed."""
    root = (read_settings().cache or user_cache_path("mlxq")).expanduser()
    for folder in (each for own in get_args(Kind) for each in root.glob(f"{own}-v1/*")):
        with contextlib.suppress(OSError):
            changed = max(each.stat().st_mtime for each in (folder, *folder.iterdir()))
            if time.time() - changed > RESULT_SECONDS:
                shutil.rmtree(folder)
    digest = hashlib.sha256(json.dumps(key, default=str).encode()).hexdigest()
    return root / f"{kind}-v1" / digest[:32]


def make_private(folder: Path) -> Path:
    """Create a folder that only this user can read, since answers quote the user's text."""
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        message = f"cannot use {folder}: {error.strerror}; name another folder in MLXQ_CACHE"
        raise SetupError(message) from None
    return folder
