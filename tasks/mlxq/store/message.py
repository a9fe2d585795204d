"""Turns the bytes on a queue into a Celery request. Only JSON is ever decoded."""

import base64
import bz2
import json
import lzma
import re
import zlib
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import UTC
from typing import Annotated, Any, Literal

from celery.app.task import Context
from celery.utils.time import maybe_iso8601, maybe_make_aware
from kombu.utils.json import loads
from pydantic import BaseModel, Field, ValidationError

from mlxq.celery_internals.calls import custom_headers
from mlxq.errors import Code, JobError
from mlxq.names import valid_name
from mlxq.settings import MAX_JOB_BYTES

_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "application/x-gzip": zlib.decompressobj,
    "application/x-bz2": bz2.BZ2Decompressor,
    "application/x-lzma": lzma.LZMADecompressor,
}

Id = Annotated[str, Field(min_length=1, max_length=1000)]


class BadMessage(JobError):
    """A message that cannot run. If it names a task id, `request` holds what could be read."""

    def __init__(self, reason: str, code: Code = "invalid_job") -> None:
        super().__init__(code, reason)
        self.request: Any = None


class _Headers(BaseModel):
    """The headers that the worker itself relies on."""

    id: Id
    task: str
    eta: str | None = None
    expires: str | None = None
    timelimit: tuple[Any, Any] | None = None
    group: Id | None = None
    group_index: int | None = None
    stamps: dict[str, Any] | None = None


class _Workflow(BaseModel):
    callbacks: list[dict[str, Any]] | None = None
    errbacks: list[dict[str, Any]] | None = None
    chain: list[dict[str, Any]] | None = None
    chord: dict[str, Any] | None = None


class _Payload(BaseModel):
    args: list[Any]
    keywords: dict[str, Any]
    workflow: _Workflow | None


@dataclass(frozen=True)
class TaskMessage:
    request: Any
    """The headers and the arguments, as a Celery `Context`."""
    first_lease: str | None
    """A requeued message carries the id of the lease under which it was first taken."""
    size: int
    eta: float | None
    expires: float | None
    headers: dict[str, Any]
    """The sender's own headers, which the job passes on to its follow-ups."""

    @property
    def due(self) -> float:
        """When the job starts or, if that is sooner, expires. It is 0 for a job with no eta."""
        return min(self.eta, self.expires or self.eta) if self.eta else 0


def request_in(raw: bytes, tasks: Collection[str]) -> Any:
    """Return as much as can be read of a message, or None. Its faults are reported once it runs."""
    try:
        return read_message(raw, tasks, UTC).request
    except BadMessage as error:
        return error.request


def name_in(request: Any, field: Literal["tenant", "user"] = "tenant") -> str | None:
    return valid_name(request.kwargs.get(field)) if request and request.kwargs else None


def marks_of(field: str, value: str = "") -> list[str]:
    """Return some texts, one of which is in every message that has this field and value."""
    is_spelled_one_way = re.fullmatch(r"[\w .:@-]{3,}", value, re.ASCII)
    text = f'"{value}"' if is_spelled_one_way else f'"{field}":'
    # In base64 a text gives other characters at each of three offsets.
    groups = (text[skip:][: (len(text) - skip) // 3 * 3] for skip in range(3))
    plain, compressed = json.dumps(text)[1:-1], '"application/x-'
    return [*(base64.b64encode(each.encode()).decode() for each in groups), plain, compressed]


def read_message(raw: bytes, tasks: Collection[str], timezone: Any) -> TaskMessage:
    try:
        envelope = json.loads(raw)
        headers = {**(envelope["headers"] or {})}
        properties = {**envelope["properties"]}
    except (ValueError, RecursionError):
        raise BadMessage("it is not JSON") from None
    except (KeyError, TypeError):
        raise BadMessage("it is not a Celery message: it lacks headers or properties") from None
    try:
        return _read(envelope, headers, properties, tasks, timezone)
    except BadMessage as error:
        refusal = error
    except ValidationError as error:
        problem = error.errors()[0]
        refusal = BadMessage(f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}")
    except Exception as error:  # Each decoder has errors of its own, and they may quote the text.
        refusal = BadMessage(f"its body cannot be decoded ({type(error).__name__})")
    job_id = headers.get("id")
    if not refusal.request and isinstance(job_id, str) and job_id and job_id.isprintable():
        refusal.request = Context(id=job_id, ignore_result=bool(headers.get("ignore_result")))
        refusal.request.task = str(headers.get("task"))[:200]
    raise refusal


def _read(
    envelope: Any, headers: dict[str, Any], properties: Any, tasks: Collection[str], timezone: Any
) -> TaskMessage:
    body = _body(envelope, headers.get("compression"), properties.get("body_encoding"))
    payload, custom = loads(body), custom_headers(headers)
    if isinstance(payload, dict):  # Celery's first protocol has everything in the body.
        headers = {**payload, **headers}
        workflow = {name: payload.get(name) for name in _Workflow.model_fields}
        payload = payload.get("args", []), payload.get("kwargs", {}), workflow
    known = _Headers.model_validate(headers)
    parts = _Payload.model_validate(dict(zip(_Payload.model_fields, payload, strict=True)))
    delivery = {**properties.get("delivery_info", {}), "priority": properties.get("priority")}
    request = Context({**headers, **vars(known), **vars(parts.workflow or _Workflow())})
    request.update(args=parts.args, kwargs=parts.keywords, children=[], delivery_info=delivery)
    request.message_tag = str(
        properties.get("delivery_tag") or ""
    )  # kombu makes one for each send.
    try:
        if known.task not in tasks:
            names = " and ".join(tasks)
            raise BadMessage(
                f"its task is {known.task[:200]!r}, and this queue is for {names} alone"
            )
        eta, expires = (_moment(n, getattr(known, n), timezone) for n in ("eta", "expires"))
    except BadMessage as refusal:
        refusal.request = request
        raise
    first_lease = envelope.get("mlxq_v1")
    return TaskMessage(request, first_lease and str(first_lease), len(body), eta, expires, custom)


def _body(envelope: Any, compression: Any, encoding: Any) -> bytes:
    kind = envelope.get("content-type")
    if kind != "application/json":
        raise BadMessage(f"its content type is {kind!r:.100}; send the job with serializer='json'")
    body: bytes = envelope["body"].encode()
    if encoding == "base64":
        body = base64.b64decode(body)
    if compression:
        if compression not in _DECOMPRESSORS:
            raise BadMessage(
                f"its compression is {compression!r:.100}; use zlib, bzip2, lzma or none"
            )
        body = _DECOMPRESSORS[compression]().decompress(body, 4 * MAX_JOB_BYTES + 1)
    # One that is merely too large is still read, so that its chain and its chord can be ended.
    if len(body) > 4 * MAX_JOB_BYTES:
        raise BadMessage(f"it is far past the limit of {MAX_JOB_BYTES >> 20} MiB", "too_large")
    return body


def _moment(name: str, text: str | None, timezone: Any) -> float | None:
    try:
        return maybe_make_aware(maybe_iso8601(text), timezone).timestamp() if text else None
    except (ValueError, OverflowError):
        raise BadMessage(f"{name}: it is not a date and time") from None
