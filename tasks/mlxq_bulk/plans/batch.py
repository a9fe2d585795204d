"""The plan for a file in OpenAI's Batch format, which `mlxq batch` and the API both run."""

import contextlib
import json
import logging
import uuid
from collections.abc import Iterable
from typing import Any

from mlxq.errors import JobError, SetupError
from mlxq.job import AnyJob
from mlxq.names import TASK, worker_name
from mlxq.openai_format.errors import ApiError
from mlxq.openai_format.parameters import refusal
from mlxq.openai_format.replies import whole_reply
from mlxq.openai_format.requests import BODIES, Request, read_request, route_of
from mlxq.result import Error
from mlxq.text import as_json
from mlxq_bulk.plans.plan import OneRound, Outcome, error_of
from mlxq_bulk.rows import Row

log = logging.getLogger("mlxq.bulk")

_UNANSWERED = ("revoked", "cut_short")
"""These get no HTTP status. An unfinished answer would get a 200, and pass for a success."""


class BatchPlan(OneRound):
    def __init__(self, notices_models: bool = True) -> None:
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

    def jobs(self, row: Row) -> list[AnyJob]:
        return _request(*call_of(row)).jobs

    def head(self, index: int, row: Row) -> str:
        return f'{{"id": "batch_req_{index}", "custom_id": {as_json(row.cells.get("custom_id"))}, '

    def rest(self, outcome: Outcome, row: Row) -> dict[str, Any]:
        request_id = outcome[0].id if isinstance(outcome, list) else str(uuid.uuid4())
        if error := error_of(outcome):
            if refused := _http_error(error, row):
                return _answered(refused.status, request_id, {"error": refused.error})
            return {"response": None, "error": error.model_dump()}
        assert isinstance(outcome, list)
        request, model = _request(*call_of(row)), outcome[0].model
        if self._notices_models and (asked := request.body.model) and worker_name(asked) != model:
            self._notices_models = False
            log.warning("The file asks for the model %r, and %s answers.", asked, model)
        return _answered(200, request_id, whole_reply(request, outcome, model))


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


def task_of(rows: Iterable[Row]) -> str:
    """Return the task of a file's jobs. It is generation unless every request is to embed."""
    task = TASK
    for row in rows:
        with contextlib.suppress(JobError):
            if (task := BODIES[call_of(row)[0]].job_type.task) == TASK:
                break
    return task


def _request(route: str, body: Any) -> Request:
    request = read_request(route, body)
    if body.get("stream"):
        raise refusal("stream", "a batch cannot stream")
    if request.body.priority is not None:
        raise refusal("priority", "the lines of a batch all have the lowest")
    return request


def _http_error(error: Error, row: Row) -> ApiError | None:
    """Return what the line's request would have got over HTTP, if it would have got an answer."""
    try:
        call = call_of(row)
    except JobError:
        return None
    try:
        _request(*call)
    except JobError as refused:
        return ApiError.with_code(error.code, error.message, refused.field)
    return None if error.code in _UNANSWERED else ApiError.with_code(error.code, error.message)


def _answered(status: int, request_id: str, body: dict[str, Any]) -> dict[str, Any]:
    response = {"status_code": status, "request_id": request_id, "body": body}
    return {"response": response, "error": None}
