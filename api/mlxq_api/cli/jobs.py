"""From flags to a job's fields, and to somewhere to run it."""

import contextlib
import logging
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mlxq.errors import SetupError
from mlxq.files import read_json, read_text
from mlxq.job import Job
from mlxq.result import Result
from mlxq.runner import JobRunner
from mlxq.settings import read_settings
from mlxq_api.cli.engine import engine_options
from mlxq_api.cli.terminal import log_to_terminal, say

if TYPE_CHECKING:
    from mlxq_worker.engine.engine import Engine


@dataclass(frozen=True)
class QueueFlags:
    redis_url: str | None
    remote: bool
    result_backend: str | None
    celery_config: str | None

    @property
    def is_wanted(self) -> bool:
        return self.remote or any(value is not None for value in self.settings().values())

    def settings(self) -> dict[str, str | None]:
        return {name: value for name, value in vars(self).items() if name != "remote"}


def job_fields(
    schema: Path | None, system: str | None, system_file: Path | None, **fields: Any
) -> dict[str, Any]:
    if system is not None and system_file is not None:
        raise SetupError("give --system or --system-file, not both")
    json_schema = read_json(schema) if schema else None
    if schema and not isinstance(json_schema, dict):
        raise SetupError(f"{schema} must hold a JSON Schema, which is an object")
    system = read_text(system_file) if system_file else system
    return {"json_schema": json_schema, "system": system, **fields}


@contextlib.contextmanager
def open_runner(
    queue: QueueFlags, model: str | None, priority: int = 0, **engine_flags: Any
) -> Iterator[JobRunner]:
    """The workers if a flag asks for them. Else this process, whatever the environment says."""
    settings = read_settings(model=model, **queue.settings(), **engine_flags)
    if queue.is_wanted:
        from mlxq.remote import QueueRunner

        if given := [name for name, value in engine_flags.items() if value is not None]:
            flag = given[0].replace("_", "-")
            raise SetupError(f"--{flag} has no effect through the queue: set it on the worker")
        with QueueRunner(settings, model, say, priority) as runner:
            yield runner
        return

    options = engine_options(settings)
    from mlxq_worker.engine.engine import Engine

    log_to_terminal(logging.WARNING)
    with Engine(options) as engine:
        yield _EngineRunner(engine)


class _EngineRunner:
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine

    def submit(self, job: Job) -> Callable[[], Result]:
        return self._engine.submit(str(uuid.uuid4()), job).result
