"""Keeps a run's folder that came from someone else from running the code that it names.

A run stores a signature of those settings, made with a key that only this user has.
"""

import contextlib
import hmac
import json
import secrets
import tempfile
from collections.abc import Collection
from pathlib import Path

from platformdirs import user_data_path

from mlxq.errors import SetupError
from mlxq_bulk.settings import RunSettings


def signed(settings: RunSettings) -> RunSettings:
    signatures = {name: _signature(name, code) for name, code in _code_of(settings).items()}
    return settings.model_copy(update={"signatures": signatures})


def require_own_code(settings: RunSettings, given: Collection[str]) -> None:
    """Refuse stored code that this user has not named, unless a `given` argument replaces it."""
    for name, code in _code_of(settings).items():
        is_own = (own := _signature(name, code)) and own == settings.signatures.get(name)
        if not (is_own or name in given):
            flag = f"--{name.replace('_', '-')} {code!r}"
            raise SetupError(
                f"this run was made by another user or on another machine, and it runs code. If "
                f"you trust that code, give it to `mlxq update` once yourself: {flag:.500}"
            )


def _code_of(settings: RunSettings) -> dict[str, str]:
    """Return each stored command or module, by the argument that named it."""
    named = {"convert": settings.convert, "schema": settings.validators}
    named["celery_config"] = settings.where.get("celery_config")
    return {name: code for name, code in named.items() if code}


def _signature(name: str, code: str) -> str:
    """It is empty for a user with no folder to keep a key in."""
    try:
        key = _key(user_data_path("mlxq", ensure_exists=True) / "signing-key")
    except OSError:
        return ""
    return hmac.new(key, json.dumps([name, code]).encode(), "sha256").hexdigest()


def _key(path: Path) -> bytes:
    """Of two commands that make the key at once, both get the one that is linked first."""
    if not path.exists():
        with tempfile.NamedTemporaryFile(buffering=0, dir=path.parent) as draft:
            draft.write(secrets.token_bytes(32))
            with contextlib.suppress(FileExistsError):
                path.hardlink_to(draft.name)
    return path.read_bytes()
