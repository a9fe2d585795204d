"""Chooses where a command's jobs run: on the workers, or on an engine in this process."""

import atexit
import contextlib
import dataclasses
import hashlib
import threading
import uuid
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import typer

from mlxq.errors import GaveUp, JobError, SetupError
from mlxq.extras import require
from mlxq.job import AnyJob, Job, wrong_kind
from mlxq.names import worker_name
from mlxq.progress import RunProgress
from mlxq.result import Result
from mlxq.settings import Settings, read_settings
from mlxq.tasks import LANGUAGE
from mlxq_bulk.runner import JobRunner, Model
from mlxq_documents import pages
from mlxq_documents.file_parts import with_files_as_text
from mlxq_documents.known_pictures import KnownPictures
from mlxq_documents.process import Converted, ConverterProcess, Request

if TYPE_CHECKING:
    from mlxq_worker.engine.base import BaseEngine
    from mlxq_worker.engine.options import Options

T = TypeVar("T")

EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
"""It embeds in this process if no flag names another."""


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
    keep_loaded: bool = False
    asked_model: str | None = None
    """The model that a file names. It answers if a worker has that name, and `model` is not set."""

    @property
    def is_remote(self) -> bool:
        given = self.redis, self.result_backend, self.celery_config
        return self.remote or any(value is not None for value in given)

    def open(
        self, priority: int = 0, kind: str = LANGUAGE, tenant: str | None = None
    ) -> contextlib.closing[JobRunner]:
        """Return a runner on the workers if a flag asks for them, and else one in this process.

        Environment variables do not affect the choice.
        """
        usual_model = None if kind == LANGUAGE else EMBEDDING_MODEL
        queue = {"redis_url": self.redis, "result_backend": self.result_backend}
        queue["celery_config"] = self.celery_config
        engine = {"adapter": self.adapter, "memory": self.memory, "max_batch": self.max_batch}
        settings = read_settings(model=self.model or usual_model, **queue, **engine)
        if not self.is_remote:
            return contextlib.closing(
                _EngineRunner(engine_options(settings), self.keep_loaded, kind)
            )
        if given := [
            name for name, value in engine.items() if value is not None and name != "adapter"
        ]:
            flag = given[0].replace("_", "-")
            raise SetupError(f"--{flag} has no effect through the queue: set it on the worker")
        from mlxq_bulk.running.queue_runner import QueueRunner

        whose: dict[str, Any] = {"adapter": self.adapter, "tenant": tenant}
        return contextlib.closing(
            QueueRunner(settings, self.model, priority, kind=kind, asked=self.asked_model, **whose)
        )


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


class _Loaded:
    """The engine of this process. It can outlive a run, so that the next need not load a model."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._engines: dict[Options, BaseEngine] = {}
        self._users: Counter[Options] = Counter()

    def open(self, options: "Options") -> "BaseEngine":
        from mlxq_worker.engine.model.fingerprint import fingerprint_of
        from mlxq_worker.engine.opening import open_engine

        with self._lock:
            kept = self._engines.get(options)
            if kept and kept.fingerprint != fingerprint_of(kept.source, options.adapter):
                self.close_idle()  # It has been trained since it was loaded.
            if options not in self._engines:
                self.close_idle()
                atexit.unregister(self.close_idle)  # MLX aborts if Python exits under an engine.
                self._engines[options] = open_engine(options)
                atexit.register(self.close_idle)
            self._users[options] += 1
            return self._engines[options]

    def release(self, options: "Options", keeps: bool) -> None:
        with self._lock:
            self._users[options] -= 1
            if not keeps:
                self.close_idle()

    def close_idle(self) -> None:
        for options in [each for each in self._engines if not self._users[each]]:
            self._engines.pop(options).close()


_loaded = _Loaded()
free_idle_engines = _loaded.close_idle


class _EngineRunner:
    def __init__(self, options: "Options", keep_loaded: bool, kind: str) -> None:
        self._kind = kind
        self._options = options
        self._keeps = keep_loaded
        self._converter = ConverterProcess()
        self._engine: BaseEngine | None = None
        self._jobs: dict[str, tuple[str, Future[Result]]] = {}
        """The engine remembers a stop by its id, so it gets a new one for each job."""

    def identify(self, earlier_name: str | None) -> Model:
        from mlxq_worker.engine.model.device import this_device
        from mlxq_worker.engine.model.fingerprint import fingerprint_of

        options = self._options
        model = options.model or this_device().model
        fingerprint = fingerprint_of(model, options.adapter)
        parts = (
            str(Path(p).resolve()) if Path(p).exists() else p for p in (model, options.adapter) if p
        )
        return Model(options.name or worker_name(model), " ".join(parts), fingerprint)

    def start(self) -> None:
        self._engine = self._engine or _loaded.open(self._options)
        if self._engine.kind != self._kind:
            raise SetupError(f"--{wrong_kind(self._kind, self._engine.name).message}")

    def showing(self, progress: RunProgress) -> contextlib.nullcontext[None]:
        return contextlib.nullcontext()

    def submit(self, job_id: str, job: AnyJob) -> Callable[[], Result]:
        from mlxq_worker.engine.stops import HandedBack

        assert self._engine
        own_id, facts, future = str(uuid.uuid4()), dict[str, Any](), Future[Result]()
        try:
            if isinstance(job, Job) and job.files:
                job, facts = with_files_as_text(job, self._converted)
            future = self._engine.submit(own_id, job)
        except JobError as error:
            future.set_result(Result.refusal(own_id, self._engine.name, error))
        self._jobs[job_id] = own_id, future

        def wait() -> Result:
            try:
                return future.result().model_copy(update=facts) if facts else future.result()
            except HandedBack as reason:
                self._keeps = False
                raise GaveUp(f"{reason}. The same command goes on from here") from None

        return wait

    def _converted(self, name: str, data: bytes) -> Converted:
        request = Request(
            name, hashlib.sha256(data).hexdigest(), pages.Options(), pages.SECONDS, data
        )
        return self._converter.convert(request, KnownPictures())

    def is_done(self, job_id: str) -> bool:
        return self._jobs[job_id][1].done()

    def release(self, job_id: str) -> None:
        self._jobs.pop(job_id, None)

    def revoke(self, job_ids: list[str]) -> None:
        """Do nothing, since `close` stops every job."""

    def close(self) -> None:
        self._converter.kill()
        if engine := self._engine:
            for job_id, _ in self._jobs.values():
                engine.stop(job_id)
            self._engine = None
            _loaded.release(self._options, self._keeps)
