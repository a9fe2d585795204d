"""Chooses where a command's jobs run: on the workers, or on an engine in this process."""

import contextlib
import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import typer

from mlxq.bulk.runner import JobRunner
from mlxq.errors import GaveUp, SetupError
from mlxq.extras import require
from mlxq.job import Job
from mlxq.names import worker_name
from mlxq.result import Result
from mlxq.settings import Settings, read_settings

if TYPE_CHECKING:
    from mlxq_worker.engine.engine import Engine
    from mlxq_worker.engine.options import Options

T = TypeVar("T")


@dataclass(frozen=True)
class Where:
    model: str | None = None
    redis: str | None = None
    remote: bool = False
    result_backend: str | None = None
    celery_config: str | None = None
    adapter: str | None = None
    memory: str | None = None
    max_batch: int | None = None

    def open(self, priority: int = 0) -> contextlib.closing[JobRunner]:
        """Return a runner on the workers if a flag asks for them, and else one in this process.

        Environment variables do not affect the choice.
        """
        queue = {"redis_url": self.redis, "result_backend": self.result_backend}
        queue["celery_config"] = self.celery_config
        engine = {"adapter": self.adapter, "memory": self.memory, "max_batch": self.max_batch}
        settings = read_settings(model=self.model, **queue, **engine)
        if not self.remote and all(value is None for value in queue.values()):
            return contextlib.closing(_EngineRunner(engine_options(settings)))
        if given := [name for name, value in engine.items() if value is not None]:
            flag = given[0].replace("_", "-")
            raise SetupError(f"--{flag} has no effect through the queue: set it on the worker")
        from mlxq.bulk.queue_runner import QueueRunner

        return contextlib.closing(QueueRunner(settings, self.model, priority))


def take_options(kind: type[T], options: dict[str, Any], **more: Any) -> T:
    """Build a dataclass from the options that are its fields, and remove those from `options`."""
    names = [field.name for field in dataclasses.fields(kind)]  # type: ignore[arg-type]
    return kind(**{name: options.pop(name) for name in names if name in options} | more)


def engine_options(settings: Settings, **switches: Any) -> "Options":
    require("worker")
    from mlxq_worker.engine.options import Options

    shared = {field.name for field in dataclasses.fields(Options)}
    given = settings.model_dump(include=shared)
    given["tuning"] = settings.tuning or Path(typer.get_app_dir("mlxq")) / "tuning"
    return Options(**given, **switches)


class _EngineRunner:
    def __init__(self, options: "Options") -> None:
        self._options = options
        self._engine: Engine | None = None

    def identify(self, earlier_name: str | None) -> dict[str, str]:
        from mlxq_worker.engine.model.device import this_device

        options = self._options
        model = options.model or this_device().model
        parts = (
            str(Path(p).resolve()) if Path(p).exists() else p for p in (model, options.adapter) if p
        )
        return {"model": options.name or worker_name(model), "weights": " ".join(parts)}

    def start(self) -> None:
        from mlxq_worker.engine.engine import Engine

        self._engine = self._engine or Engine(self._options)

    def submit(self, job_id: str, job: Job) -> Callable[[], Result]:
        from mlxq_worker.engine.stops import HandedBack

        assert self._engine
        future = self._engine.submit(job_id, job)

        def wait() -> Result:
            try:
                return future.result()
            except HandedBack as reason:
                raise GaveUp(f"{reason}. The same command goes on from here") from None

        return wait

    def release(self, job_id: str) -> None:
        """Do nothing, since the engine keeps no result."""

    def revoke(self, job_ids: list[str]) -> None:
        """Do nothing, since closing the engine ends its jobs."""

    def close(self) -> None:
        if self._engine:
            self._engine.close()
