"""What the client and its async twin share: all that needs no waiting."""

import logging
import threading
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar, cast

from celery import Celery
from celery.canvas import Signature
from pydantic import BaseModel, Field, PositiveFloat, ValidationError

from mlxq.connection import celery_app
from mlxq.errors import Code, JobError
from mlxq.job import Job
from mlxq.link import HIDDEN, Link, Wire
from mlxq.names import QUEUE, TASK
from mlxq.outage import is_outage
from mlxq.result import JobRevoked, Result
from mlxq.schemas import schema_of
from mlxq.settings import read_settings

log = logging.getLogger(__name__)

WINDOW = 256
REVOKE_SECONDS = 600
"""How long the revoke of an abandoned job waits for Redis."""

M = TypeVar("M", bound=BaseModel)
T = TypeVar("T")

Input = str | Job | Mapping[str, Any]
"""A prompt, a job, or a job's fields."""
Schema = type[BaseModel] | dict[str, Any] | None


_Seconds = Annotated[float, Field(ge=0, le=1e9)]


class _Options(BaseModel, strict=True, allow_inf_nan=False):
    priority: Annotated[int, Field(ge=0, le=9)] = 0
    countdown: _Seconds | None = None
    expires: _Seconds | None = None
    time_limit: PositiveFloat | None = None
    show_prompt: bool = False


@dataclass(frozen=True)
class Order:
    id: str
    job: Job
    options: dict[str, Any]


class BaseClient:
    def __init__(self, redis: str | Celery | None = None, **defaults: Any) -> None:
        """`redis` is a URL, or the app's own Celery. Without it the `MLXQ_*` variables count.

        `defaults` are fields and options for every job, such as `model`.
        """
        self._owns_app = not isinstance(redis, Celery)
        app = celery_app(read_settings(redis_url=redis)) if self._owns_app else redis
        self._wire: Wire = Link(app)
        self._defaults = defaults

    def signature(self, prompt: str | None = None, *, schema: Schema = None, **fields: Any) -> Any:
        """A job for a chain or a chord. `{input}` in its prompt stands for the result before."""
        has_own = prompt is not None or "messages" in fields
        order = self._order(prompt if has_own else "{input}", schema, fields)
        options = {name: value for name, value in order.options.items() if value}
        if not options.pop("show_prompt", False):
            options |= {"kwargsrepr": HIDDEN, "argsrepr": "(...)"}
        return Signature(
            TASK,
            kwargs=order.job.fields(),
            options={"queue": QUEUE, "serializer": "json", **options},
            immutable="{input}" not in (order.job.prompt or ""),
            app=self._wire.app,
        )

    def _order(self, given: Input | None, schema: Schema, fields: Mapping[str, Any]) -> Order:
        """Or raise `JobError`, before anything is sent."""
        if isinstance(given, Job):
            given = given.model_dump(exclude_unset=True)
        own = given if isinstance(given, Mapping) else {} if given is None else {"prompt": given}
        if isinstance(schema, type) and not issubclass(schema, BaseModel):
            raise JobError("invalid_job", "schema must be a pydantic class or a JSON Schema")
        described = schema_of(schema) if isinstance(schema, type) else schema
        merged: dict[str, Any] = {}
        for part in (own, fields, {} if described is None else {"json_schema": described}):
            for name, value in part.items():
                if merged.setdefault(name, value) is not value and merged[name] != value:
                    raise JobError("invalid_job", f"{name} is given twice, with two values")
        merged = self._defaults | merged
        try:
            options = _Options(**{n: merged.pop(n) for n in _Options.model_fields if n in merged})
        except ValidationError as error:
            problem = error.errors()[0]
            raise JobError("invalid_job", f"{problem['loc'][0]}: {problem['msg']}") from None
        job = Job.parse(merged)
        try:
            job.model_dump_json()
        except ValueError:
            raise JobError("invalid_job", "metadata or the schema is not JSON") from None
        return Order(str(uuid.uuid4()), job, dict(options))

    def _abandon(self, handles: Iterable[Any]) -> None:
        """Revoke what nobody waits for any more, without hiding the reason why."""
        job_ids = [handle.id for handle in handles if not isinstance(handle, JobError)]
        deadline = time.monotonic() + REVOKE_SECONDS

        def revoke() -> None:
            try:
                looks = self._wire.follow([(job_id, None) for job_id in job_ids])
                if out := [i for i, look in zip(job_ids, looks, strict=True) if not look[0].result]:
                    self._wire.revoke(out)
            except Exception as error:
                if not is_outage(error) or time.monotonic() > deadline:
                    log.warning(
                        "%d job(s) could not be revoked, and run on: %s", len(job_ids), error
                    )
                    return
                again = threading.Timer(1, revoke)
                again.daemon = True
                again.start()

        if job_ids:
            revoke()

    def _close(self) -> None:
        if self._owns_app:
            self._wire.app.close()


def value_of(result: Result, schema: Schema, is_returned: bool) -> Any:
    """`is_returned` is true of a failure under `on_error="return"`."""
    if result.finish_reason == "revoked":
        raise JobRevoked(result)
    if result.error and (isinstance(schema, type) or not is_returned):
        raise JobError(cast(Code, result.error.code), result.error.message)
    if not isinstance(schema, type):
        return result
    try:
        return schema.model_validate_json(result.text)
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"]))
        raise JobError(
            "constraint_failed", f"{schema.__name__} refuses the answer at {place!r}"
        ) from error


def ids_of(job: Any) -> Iterator[str]:
    """Of an id, a handle, or Celery's result for a chain, a group or a chord."""
    if isinstance(job, str):
        yield job
        return
    if isinstance(job, list | tuple | set):
        yield from (job_id for each in job for job_id in ids_of(each))
        return
    while job is not None:
        if (members := getattr(job, "results", None)) is None:
            yield job.id
        for member in members or ():
            yield from ids_of(member)
        job = getattr(job, "parent", None)
