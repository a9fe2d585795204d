"""Checks a batch's input as a whole. A request with a wrong parameter fails later, by itself."""

import codecs
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from mlxq.errors import JobError, SetupError
from mlxq.files import encoding_of, opened
from mlxq.names import worker_name
from mlxq.openai_format.requests import BODIES, route_of
from mlxq.store.store import Store
from mlxq.store.workers import WorkerRegister, default_names
from mlxq_api.batches.records import BatchRecord, Problem
from mlxq_bulk.plans.batch import BatchPlan, call_of
from mlxq_bulk.readers.source import Source
from mlxq_bulk.rows import Row

MAX_REQUESTS = 50_000
MAX_PROBLEMS = 100

_CODES = {
    None: "invalid_json_line",
    "custom_id": "missing_required_parameter",
    "method": "invalid_method",
    "url": "invalid_url",
}


class InvalidBatch(Exception):
    def __init__(self, *problems: Problem) -> None:
        self.problems = list(problems)


def require_unicode(path: Path) -> None:
    """A code page could only be guessed, and a caller cannot be told of a guess or correct it."""
    with opened(path) as file:
        if encoding_of(file).startswith(("utf-16", "utf-32")):
            return
        file.seek(0)
        decoder, number = codecs.getincrementaldecoder("utf-8")(), 1
        try:
            for piece in iter(lambda: file.readline(1 << 20), b""):  # A line may be very long.
                decoder.decode(piece)
                number += piece.endswith(b"\n")
            decoder.decode(b"", final=True)
        except UnicodeError:
            message = f"line {number}: it is not UTF-8; save the file as JSON Lines in UTF-8"
            problem = Problem(code="invalid_json_line", message=message, line=number)
            raise InvalidBatch(problem) from None


def validate(batch: BatchRecord, source: Source) -> dict[str, list[str]]:
    """Note the batch's model and its number of requests, or raise `InvalidBatch`.

    Return the `custom_id`s of each tenant that its requests name.
    """
    plan, count, tenants = BatchPlan(), 0, defaultdict(list)
    problems: list[Problem] = []
    try:
        for count, row in enumerate(source.rows(), start=1):
            if count > MAX_REQUESTS:
                message = f"the file has more than {MAX_REQUESTS:,} requests; split it"
                raise InvalidBatch(Problem(code="too_many_tasks", message=message))
            line = int(row.place.removeprefix("line "))
            for code, message, param in _problems(batch, plan, row):
                problems.append(Problem(code=code, message=message, param=param, line=line))
            match row.cells:
                case {"custom_id": str(custom_id), "body": {"tenant": str(tenant)}}:
                    tenants[tenant].append(custom_id)
            if len(problems) >= MAX_PROBLEMS:
                break
    except SetupError:
        message = "the file is not text; save it as JSON Lines in UTF-8"
        problems.append(Problem(code="invalid_json_line", message=message))
    if problems or not count:
        empty = Problem(code="empty_file", message="the file has no requests")
        raise InvalidBatch(*problems or [empty])
    batch.request_counts.total = count
    return tenants


def _problems(
    batch: BatchRecord, plan: BatchPlan, row: Row
) -> Iterator[tuple[str, str, str | None]]:
    try:
        route, body = call_of(row)
        plan.inspect(row)
    except JobError as error:
        yield _CODES[error.field], f"{row.place}: {error.message}", error.field
        return
    except SetupError as error:
        yield "duplicate_custom_id", str(error), "custom_id"
        return
    if route != route_of(batch.endpoint):
        yield "url_mismatch", f"{row.place}: its url is not the batch's, {batch.endpoint}", "url"
    if isinstance(body, dict) and isinstance(model := body.get("model"), str):
        batch.model = batch.model or model[:1000]
        if model[:1000] != batch.model:
            message = f"{row.place}: a batch has one model, and an earlier line asks for another"
            yield "mismatched_model", message, "body.model"


def bind_to_workers(batch: BatchRecord, store: Store) -> None:
    """Note the batch's workers, if some worker has shown itself, and any adapter that it names."""
    model, names = batch.model, store.workers.known_names()
    try:
        found = model and store.adapters.as_a_model(model, batch.tenant, names)
    except JobError as error:
        raise InvalidBatch(
            Problem(code=error.code, message=error.message, param="body.model")
        ) from None
    if found:
        batch.adapter, model = batch.adapter or found[0].digest, found[1]
    batch.worker = _worker_for(batch, model, names, store.workers)


def _worker_for(
    batch: BatchRecord, model: str | None, names: list[str], workers: WorkerRegister
) -> str | None:
    if model:
        found = [name for name in (model, worker_name(model)) if name in names][:1]
        message = f"no worker runs the model {model!r:.200}; the models are {', '.join(names)}"
    else:
        found = names = default_names(
            workers.live(), BODIES[route_of(batch.endpoint)].job_type.task.kind
        )
        message = f"the requests name no model; choose among {', '.join(names)}"
    if names and len(found) != 1:
        raise InvalidBatch(Problem(code="model_not_found", message=message, param="body.model"))
    return found[0] if names else None
