"""Reads a web app's Celery settings, and keeps those that mlxq has to share with it."""

import logging
import os
import pkgutil
import runpy
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from celery import Celery
from celery.app.defaults import DEFAULTS

from mlxq.celery_internals.task_options import declared_options
from mlxq.errors import SetupError
from mlxq.files import read_json

log = logging.getLogger(__name__)

SHARED = (
    # Where Redis is, and how its keys and channels are named.
    "broker_url",
    "broker_user",
    "broker_password",
    "broker_use_ssl",
    "broker_transport_options",
    "result_backend",
    "result_backend_transport_options",
    "redis_host",
    "redis_port",
    "redis_db",
    "redis_username",
    "redis_password",
    "redis_backend_use_ssl",
    "control_exchange",
    "event_exchange",
    # How results are kept.
    "result_serializer",
    "result_compression",
    "result_expires",
    "result_extended",
    # Where the task after a job goes.
    "task_routes",
    "task_queues",
    "task_default_queue",
    "task_default_exchange",
    "task_default_exchange_type",
    "task_default_routing_key",
    "task_default_priority",
    "task_inherit_parent_priority",
    "timezone",
    "enable_utc",
)

_OLD_NAMES = {
    "result_expires": "TASK_RESULT_EXPIRES",
    "task_routes": "ROUTES",
    "task_queues": "QUEUES",
    **{n: n.removeprefix("task_").upper() for n in SHARED if n.startswith("task_default_")},
    "task_inherit_parent_priority": "INHERIT_PARENT_PRIORITY",
}


def read_celery_config(source: str) -> dict[str, Any]:
    """Read a .py or .json file, a module, or the `module:name` of an app or of its settings."""
    try:
        given = _load(source)
    except SetupError:
        raise
    except Exception as error:  # It is the user's program. Its message could quote a password.
        cause = str(error) if isinstance(error, ImportError | OSError) else _without_values(error)
        if isinstance(error, ImportError):
            cause = f"{cause}. Name a file of settings that imports less, or use --redis and "
            cause += "--result-backend"
        raise SetupError(f"--celery-config: cannot load {source}: {cause}") from None
    shared = {
        name: given[spelling]
        for name in SHARED
        for spelling in reversed(_spellings(name))
        if spelling in given
    }
    if not shared:
        raise SetupError(f"--celery-config: {source} has no Celery setting, such as broker_url")
    if shared.get("result_serializer", "json") != "json":
        raise SetupError(f"--celery-config: result_serializer in {source} must be json")
    return shared | {name: given[name] for name in ["mlxq_task_options"] if name in given}


def shared_settings(app: Celery) -> dict[str, Any]:
    return {name: app.conf[name] for name in SHARED if app.conf.get(name) != DEFAULTS.get(name)}


def _without_values(error: Exception) -> str:
    """Return an error's kind and its place, or the name that `module:name` did not find."""
    if isinstance(error, SyntaxError):
        return f"SyntaxError in {error.filename}, line {error.lineno}"
    *_, last = (f for f in traceback.extract_tb(error.__traceback__) if f.filename[0] != "<")
    if last.filename == pkgutil.__file__:
        return str(error)
    return f"{type(error).__name__} in {last.filename}, line {last.lineno}"


def _load(source: str) -> Mapping[str, Any]:
    if source.lower().endswith(".json"):
        return dict(read_json(Path(source)))
    sys.path.append(os.getcwd())  # noqa: PTH109 (as `celery -A` does, to find the app's modules)
    found = runpy.run_path(source) if source.endswith(".py") else pkgutil.resolve_name(source)
    if not isinstance(found, Celery | Mapping):
        found = {name: getattr(found, name) for name in dir(found)}
    values = found.values() if isinstance(found, Mapping) else [found]
    app = next((value for value in values if isinstance(value, Celery)), None)
    if app is None:
        return found
    return shared_settings(app) | _task_options(app)


def _task_options(app: Celery) -> dict[str, Any]:
    """Import the app's tasks, as its own worker does, for the options on their decorators."""
    try:
        app.loader.import_default_modules()
        tasks = {name: task for name, task in app.tasks.items() if not name.startswith("celery.")}
    except Exception as error:  # They may need libraries that only the app has.
        cause = error if isinstance(error, ImportError) else type(error).__name__
        log.warning("--celery-config: the options of the app's tasks are unknown: %s", cause)
        return {}
    return {"mlxq_task_options": {name: declared_options(task) for name, task in tasks.items()}}


def _spellings(name: str) -> list[str]:
    """Return a setting's names: Celery's own, Django's, and the one from before Celery 4."""
    names = [name, f"CELERY_{name.upper()}"]
    if name.startswith("broker_") or name in ("control_exchange", "enable_utc"):
        names.append(name.upper())
    if name in _OLD_NAMES:
        names.append(f"CELERY_{_OLD_NAMES[name]}")
    return names
