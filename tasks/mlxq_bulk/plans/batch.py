"""The plan for a file in OpenAI's Batch format, which `mlxq batch` and the API both run."""

import contextlib
import json
import logging
import uuid
from collections.abc import Iterable
from typing import Any

from mlxq.errors import JobError, SetupError
from mlxq.names import worker_name
from mlxq.openai_format.errors import ApiError
from mlxq.openai_format.parameters import refusal
from mlxq.openai_format.replies import whole_reply
from mlxq.openai_format.requests import BODIES, Request, as_tenant, read_request, route_of
from mlxq.rounds import Rounds
from mlxq.settings import MAX_JOB_BYTES, require_small
from mlxq.tasks import LANGUAGE
from mlxq_bulk.answer import Answer, encoded
from mlxq_bulk.plans.plan import Plan, Task, answer_of
from mlxq_bulk.rows import Row

log = logging.getLogger("mlxq.bulk")

_UNANSWERED = ("revoked", "cut_short")
"""These get no HTTP status. An unfinished answer would get a 200, and pass for a success."""


LONGEST_LINE = 2 * MAX_JOB_BYTES
"""A longer line cannot be a job that fits, so it is not read."""


class BatchPlan(Plan):
    def __init__(self, notices_models: bool = True, tenant: str | None = None) -> None:
        """With a tenant, every job is that tenant's."""
        self._tenant = tenant
        self._places: dict[str, str] = {}
        self._notices_models = notices_models

    def settings(self) -> dict[str, Any]:
        return {"command": "batch"}

    def inspect(self, row: Row) -> None:
        custom_id = row.cells.get("custom_id")
        if not isinstance(custom_id, str):
            return
        if (first := self._places.setdefault(custom_id, row.place)) != row.place:
            raise SetupError(f"{first} and {row.place} have one custom_id, {custom_id!r:.100}")

    def head(self, index: int, cells: bytes) -> bytes:
        custom_id = None
        with contextlib.suppress(AttributeError, RecursionError):  # The line may be no object.
            custom_id = json.loads(cells).get("custom_id")
        return b'{"id": "batch_req_%d", "custom_id": %b, ' % (index, encoded(custom_id))

    def encode(self, answer: Answer) -> bytes:
        """An answer's output is the HTTP response, which holds any error that has a status."""
        return encoded(
            {"response": answer.output, "error": None if answer.output else answer.error}
        )

    def decode(self, stored: bytes) -> Answer:
        line = json.loads(stored)
        if not (response := line["response"]):
            return Answer(error=line["error"])
        if response["status_code"] != 200:
            return Answer(response, response["body"]["error"])
        return Answer(response, finish_reason=_finish_reason(response["body"]))

    def _task(self, row: Row) -> Task:
        call = route, body = call_of(row)
        if row.too_large:
            require_small(row.too_large)
        request = _request(route, as_tenant(body, self._tenant))
        # Equal requests share one job, unless a tenant is billed for each.
        is_greedy = all(job.is_greedy and not job.tenant for job in request.jobs)
        return Task(json.dumps(call), is_greedy, self._rounds(request))

    def _rounds(self, request: Request) -> Rounds[Answer]:
        results = yield request.jobs
        answer, request_id, model = answer_of(results), results[0].id, results[0].model
        if error := answer.error:
            if error["code"] not in _UNANSWERED:
                answer.output = _refusal(
                    request_id, ApiError.with_code(error["code"], error["message"])
                )
            return answer
        if self._notices_models and (asked := request.body.model) and worker_name(asked) != model:
            self._notices_models = False
            log.warning("The file asks for the model %r, and %s answers.", asked, model)
        answer.output = _response(200, request_id, body := whole_reply(request, results, model))
        answer.finish_reason = _finish_reason(body)
        return answer

    def _refused(self, error: JobError, row: Row) -> Answer:
        """A request gets what it would have got over HTTP. A line that is no request gets none."""
        answer = super()._refused(error, row)
        with contextlib.suppress(JobError):
            call_of(row)
            refused = ApiError.with_code(error.code, f"{row.place}: {error.message}", error.field)
            answer.output = _refusal(str(uuid.uuid4()), refused)
        return answer


def call_of(row: Row) -> tuple[str, Any]:
    """Return a line's route and body. Raises `JobError` if the line is no request at all."""
    if row.problem:
        raise JobError("invalid_job", row.problem)
    line = json.loads(row.json)  # The row's own cells hold decimals, and a job needs floats.
    if not isinstance(line.get("custom_id"), str):
        raise JobError("invalid_job", "it needs a custom_id, which is a string", "custom_id")
    if str(line.get("method", "POST")).upper() != "POST":
        raise JobError("invalid_job", "its method must be POST", "method")
    return route_of(line.get("url")), line.get("body")


def kind_of(rows: Iterable[Row]) -> str:
    """Return the kind of model for a file: a language model, unless every request is to embed."""
    kind = LANGUAGE
    for row in rows:
        with contextlib.suppress(JobError):
            if (kind := BODIES[call_of(row)[0]].job_type.task.kind) == LANGUAGE:
                break
    return kind


def model_of(rows: Iterable[Row]) -> str | None:
    """Return the model that a file's requests name. Raises `SetupError` if they name several."""
    first: tuple[str, str] | None = None
    for row in rows:
        with contextlib.suppress(JobError):
            match call_of(row)[1]:
                case {"model": str(model)} if model:
                    first = first or (model, row.place)
                    if worker_name(model) != worker_name(first[0]):
                        raise SetupError(
                            f"{first[1]} asks for the model {first[0]!r:.100}, and {row.place} for "
                            f"{model!r:.100}. Give each model a file of its own, or name the one "
                            "that is to answer them all with --model"
                        )
    return first[0] if first else None


def _request(route: str, body: Any) -> Request:
    request = read_request(route, body)
    if body.get("stream"):
        raise refusal("stream", "a batch cannot stream")
    if request.body.priority is not None:
        raise refusal("priority", "the lines of a batch all have the lowest")
    return request


def _finish_reason(body: dict[str, Any]) -> str:
    reasons = [each.get("finish_reason") for each in body.get("choices", ())]
    return "length" if "length" in reasons or body.get("status") == "incomplete" else "stop"


def _refusal(request_id: str, refused: ApiError) -> dict[str, Any]:
    return _response(refused.status, request_id, {"error": refused.error})


def _response(status: int, request_id: str, body: dict[str, Any]) -> dict[str, Any]:
    return {"status_code": status, "request_id": request_id, "body": body}
