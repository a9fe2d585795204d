"""Turns a client's arguments into a job and Celery's options, and a result into a value."""

import inspect
import traceback
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any, cast

from celery.canvas import Signature
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    InstanceOf,
    JsonValue,
    PositiveFloat,
    ValidationError,
)

from mlxq.celery_internals.calls import custom_headers
from mlxq.client.extracted import Extracted, answer_class
from mlxq.errors import AmbiguousValueWarning, Code, FailedCheckWarning, JobError
from mlxq.frames import column_names, library_of, rows_of
from mlxq.images import url_of
from mlxq.job import AnyJob, EmbedJob, ExtractJob, Job, refusal_of
from mlxq.result import JobRevoked, Result
from mlxq.schemas import schema_of

Input = str | AnyJob | Mapping[str, Any]
"""A prompt, a job, or a job's fields."""
Schema = type[BaseModel] | dict[str, Any] | None

_OF_ROUNDS = {"retries", "long", "chunk_tokens"}
_Seconds = Annotated[float, Field(ge=0, le=1e9)]


class _SendOptions(BaseModel, strict=True, allow_inf_nan=False):
    priority: Annotated[int, Field(ge=0, le=9)] = 0
    countdown: _Seconds | None = None
    expires: _Seconds | None = None
    time_limit: PositiveFloat | None = None
    show_prompt: bool = False


def _only_custom(headers: dict[str, Any]) -> dict[str, Any]:
    if taken := sorted(headers.keys() - custom_headers(headers).keys()):
        raise ValueError(f"Celery or mlxq uses the header {taken[0]!r}; give it another name")
    return headers


_Links = Annotated[
    list[InstanceOf[Signature]],
    BeforeValidator(lambda links: list(links) if isinstance(links, list | tuple) else [links]),
]


class _MessageOptions(BaseModel, strict=True, allow_inf_nan=False):
    """An input cannot set these, since it may be a stranger's and a link runs any task."""

    task_id: Annotated[str, Field(min_length=1, max_length=1000)] | None = None
    headers: Annotated[dict[str, JsonValue], AfterValidator(_only_custom)] | None = None
    link: _Links | None = None
    link_error: _Links | None = None


_OF_ANY_JOB = {*_SendOptions.model_fields, *_MessageOptions.model_fields, "tenant", "user"}


def submission_of(
    given: Input | None,
    schema: Schema,
    fields: Mapping[str, Any],
    defaults: dict[str, Any],
    kind: type[AnyJob] = Job,
) -> tuple[AnyJob, dict[str, Any]]:
    """Return the job and its options. Raises `JobError` if any of the arguments is wrong."""
    kind = type(given) if isinstance(given, EmbedJob | ExtractJob) else kind
    if kind is not Job:  # The client's other fields are meant for generation.
        kept = _OF_ANY_JOB | ({"model"} if kind.task.kind == Job.task.kind else set())
        defaults = {name: value for name, value in defaults.items() if name in kept}
    if isinstance(schema, type) and issubclass(schema, Extracted):
        defaults = {"confidence": True, "cite": True} | defaults
    if "task_id" in defaults:
        raise JobError("invalid_job", "task_id cannot be a default, since each job has its own")
    defaults = {name: value for name, value in defaults.items() if name not in _OF_ROUNDS}
    fields = dict(_with_image_urls(fields, takes_text_as_path=True))
    of_message = _take(_MessageOptions, defaults) | _take(_MessageOptions, fields)
    merged = defaults | _joined(_fields_of(given), fields, _schema_field(schema))
    for name in sorted(merged.keys() & _OF_ROUNDS):
        raise JobError("invalid_job", f"{name} goes with generate or map, which wait for an answer")
    try:
        message_options = {name: value for name, value in _MessageOptions(**of_message) if value}
        options = _SendOptions(**_take(_SendOptions, merged))
    except ValidationError as error:
        raise refusal_of(error) from None
    job = kind.parse(merged)
    try:
        job.model_dump_json()
        job.require_sendable()
    except ValueError:
        raise JobError("invalid_job", "metadata or the schema is not JSON") from None
    return job, dict(options) | message_options


def _take(options: type[BaseModel], fields: dict[str, Any]) -> dict[str, Any]:
    """Remove these options from the fields, and return them."""
    return {name: fields.pop(name) for name in options.model_fields if name in fields}


def _fields_of(given: Input | None) -> Mapping[str, Any]:
    if isinstance(given, AnyJob):
        return given.model_dump(exclude_unset=True, warnings=False)
    if isinstance(given, Mapping):
        return _with_image_urls(given, takes_text_as_path=False)
    return {} if given is None else {"prompt": given}


def _schema_field(schema: Schema) -> dict[str, Any]:
    if not isinstance(schema, type):
        return {} if schema is None else {"json_schema": schema}
    if not issubclass(schema, BaseModel):
        raise JobError("invalid_job", "schema must be a pydantic class or a JSON Schema")
    if schema is Extracted:
        raise JobError("invalid_job", "Extracted needs a class, as in Extracted[Person]")
    return {"json_schema": schema_of(answer_class(schema))}


def _joined(*parts: Mapping[str, Any]) -> dict[str, Any]:
    joined: dict[str, Any] = {}
    for part in parts:
        for name, value in part.items():
            if joined.setdefault(name, value) is not value and joined[name] != value:
                raise JobError("invalid_job", f"{name} is given twice, with two values", name)
    return joined


def _with_image_urls(fields: Mapping[str, Any], takes_text_as_path: bool) -> Mapping[str, Any]:
    """Text within an input is never taken for a path, since the input may be a stranger's."""
    if (images := fields.get("images")) is None:
        return fields
    images = images if isinstance(images, list | tuple) else [images]
    urls = [i if isinstance(i, str) and not takes_text_as_path else url_of(i) for i in images]
    return {**fields, "images": urls}


def value_of(result: Result, schema: Schema, has_succeeded: bool, warns: bool = True) -> Any:
    """Return what `get` gives, or raise. Under `on_error="return"` a failed job also succeeds."""
    if result.finish_reason == "revoked":
        raise JobRevoked(result)
    if result.error and (isinstance(schema, type) or not has_succeeded):
        raise JobError(cast(Code, result.error.code), result.error.message)
    if not isinstance(schema, type):
        return result
    try:
        value = answer_class(schema).model_validate_json(result.text)
    except ValidationError as error:
        place = ".".join(map(str, (first := error.errors()[0])["loc"]))
        message = f"{answer_class(schema).__name__} refuses the answer at {place!r}"
        if first["type"] == "missing":
            message += f": job {result.id} was not asked for that field, or has left it out"
        raise JobError("constraint_failed", message) from error
    if issubclass(schema, Extracted):
        return schema.model_construct(value=value, result=result)
    if warns:
        _warn_of_marks(result, schema.__name__)
    return value


def _warn_of_marks(result: Result, name: str) -> None:
    """Warn at the caller's line, for each answer. A log may get it, so it quotes no value."""
    marks = [f"{at} is ambiguous, since {each.doubt}" for at, each in result.ambiguous.items()]
    made_up = (at for at in result.not_in_source or () if at not in result.ambiguous)
    marks += [f"{at} is not in the text" for at in made_up]
    failed = [f"the check {each.check!r:.200} failed" for each in result.failed_checks]
    if not (marks := marks + failed):
        return
    more = f", and {len(marks) - 3} more" * bool(marks[3:])
    rest = f"Extracted[{name}] has the {'checks' if failed else 'readings'}"
    message = f"job {result.id}: {'; '.join(marks[:3])}{more}. {rest}"
    kind = FailedCheckWarning if failed else AmbiguousValueWarning
    stack = list(traceback.walk_stack(inspect.currentframe()))
    modules = [str(frame.f_globals.get("__name__")) for frame, _ in stack]
    at = next((n for n, module in enumerate(modules) if not module.startswith("mlxq.")), 0)
    # Unlike `warn`, this keeps no list of the messages so far, which would grow with each job.
    file, line = stack[at][0].f_code.co_filename, stack[at][1]
    warnings.warn_explicit(message, kind, file, line, modules[at])


def ids_of(job: Any) -> Iterator[str]:
    """Yield the ids in an id, a handle, or Celery's result for a chain, a group or a chord."""
    if isinstance(job, str):
        yield job
    elif isinstance(job, list | tuple | set):
        yield from (job_id for each in job for job_id in ids_of(each))
    else:
        while job is not None:
            members = getattr(job, "results", None)
            yield from [job.id] if members is None else ids_of(members)
            job = getattr(job, "parent", None)


def inputs_of(given: Any) -> Iterable[Any]:
    """Return the inputs of `map`. A loop over a DataFrame would give the names of its columns."""
    if library_of(given) in (None, "dicts"):
        return cast(Iterable[Any], given.to_pylist() if hasattr(given, "to_pylist") else given)
    names = column_names(given)
    if len(names) == 1 and names != ["messages"]:
        return (row[names[0]] for row in rows_of(given, names))
    if {"prompt", "messages"}.isdisjoint(names) or not set(names) <= Job.model_fields.keys():
        raise ValueError(
            "map takes a frame with one column, or whose columns are a job's fields, and this has "
            f"{', '.join(names[:20])}. Give it one column, or use mlxq.extract(frame, prompt=...)"
        )
    return ({k: v for k, v in row.items() if v is not None} for row in rows_of(given, names))
