"""Keeps a run's folder that came from someone else from using the code and servers that it names.

A run stores a signature of those settings, made with a key that only this user has.
"""

import contextlib
import hmac
import json
import logging
import secrets
import shlex
import tempfile
from collections.abc import Collection
from dataclasses import fields
from pathlib import Path

from platformdirs import user_data_path

from mlxq.errors import SetupError
from mlxq.job import Job
from mlxq_api.bulk.stored_paths import located
from mlxq_api.runners import Where
from mlxq_bulk.settings import RunSettings

log = logging.getLogger("mlxq.bulk")

KEY_BYTES = 32
OF_THE_QUEUE = ("redis", "result_backend", "celery_config")


def signed(settings: RunSettings, output: Path) -> RunSettings:
    try:
        code = _code_of(settings, output).items()
        signatures = [each for pair in code for each in _signatures(*pair)]
    except SetupError as error:
        log.warning("%s. So each update of this run will ask for those flags again.", error)
        return settings
    return settings.model_copy(update={"signatures": signatures})


def require_own_code(settings: RunSettings, output: Path, given: Collection[str]) -> None:
    """Refuse stored code that this user has not named, unless a `given` argument replaces it."""
    # These become arguments too, so one of another name could be code that nobody has signed.
    strays = settings.job.keys() - Job.model_fields
    if strays := strays | settings.where.keys() - {each.name for each in fields(Where)}:
        raise SetupError(f"{output} has a stored setting that mlxq did not write: {min(strays)}")
    if flags := [
        f"--{name.replace('_', '-')} {shlex.quote(code)}"
        for name, code in _code_of(settings, output).items()
        if name not in given and set(settings.signatures).isdisjoint(_signatures(name, code))
    ]:
        raise SetupError(
            "this run names code or a server that was chosen by another user or on another "
            f"machine. If you trust it, give it to `mlxq update` once yourself: {' '.join(flags)}"
        )


def _code_of(settings: RunSettings, output: Path) -> dict[str, str]:
    """Return each stored command, module or URL, as the argument of that name would give it."""
    named = {"convert": settings.convert, "schema": located(settings.validators, output)}
    named |= {name: located(settings.where.get(name), output) for name in OF_THE_QUEUE}
    return {name: str(code) for name, code in named.items() if code}


def _signatures(name: str, code: str) -> list[str]:
    """A file is signed by its path and by its content, so its owner may edit it or move it."""
    key, messages = _key(), [json.dumps([name, code]).encode()]
    file = Path(code.rpartition(":")[0] if name == "schema" else code)
    if name in ("schema", "celery_config") and file.is_absolute():
        with contextlib.suppress(OSError):
            messages.append(json.dumps([name, Path(code).name]).encode() + file.read_bytes())
    return [hmac.new(key, each, "sha256").hexdigest() for each in messages]


def _key() -> bytes:
    """Of two commands that make the key at once, both get the one that is linked first."""
    path = user_data_path("mlxq") / "signing-key"
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(buffering=0, dir=path.parent) as draft:
                draft.write(secrets.token_bytes(KEY_BYTES))
                with contextlib.suppress(FileExistsError):
                    path.hardlink_to(draft.name)
        key = path.read_bytes()
    except OSError as error:
        raise SetupError(f"cannot use the signing key {path}: {error.strerror}") from None
    if len(key) != KEY_BYTES:
        raise SetupError(f"the signing key {path} is damaged; remove it")
    return key
