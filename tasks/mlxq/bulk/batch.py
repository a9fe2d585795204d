"""The plan for a file in OpenAI's Batch format."""

import json
import logging
from typing import Any

from mlxq.bulk.plan import Outcome, error_of
from mlxq.bulk.rows import Row, as_json
from mlxq.errors import JobError, SetupError
from mlxq.job import Job
from mlxq.names import worker_name
from mlxq.openai_format.replies import Reply
from mlxq.openai_format.requests import Request, read_request
from mlxq.result import Result

log = logging.getLogger(__name__)


class BatchPlan:
    revises = False

    def __init__(self) -> None:
        self._places: dict[str, str] = {}
        self._has_noticed = False

    def settings(self) -> dict[str, Any]:
        return {"command": "batch"}

    def inspect(self, row: Row) -> None:
        custom_id = row.cells.get("custom_id")
        if not isinstance(custom_id, str):
            return
        if (first := self._places.setdefault(custom_id, row.place)) != row.place:
            raise SetupError(f"{first} and {row.place} have one custom_id, {custom_id!r:.100}")

    def jobs(self, row: Row) -> list[Job]:
        return _request(row).jobs

    def more_jobs(self, jobs: list[Job], results: list[Result]) -> list[Job]:
        return []

    def outcome(self, jobs: list[Job], results: list[Result]) -> list[Result]:
        return results

    def revised(self, rest: dict[str, Any], row: Row) -> dict[str, Any]:
        return rest

    def head(self, index: int, row: Row) -> str:
        return f'{{"id": "batch_req_{index}", "custom_id": {as_json(row.cells.get("custom_id"))}, '

    def rest(self, outcome: Outcome, row: Row) -> dict[str, Any]:
        if error := error_of(outcome):
            return {"response": None, "error": error.model_dump()}
        assert isinstance(outcome, list)
        request, model = _request(row), outcome[0].model
        if request.model and worker_name(request.model) != model and not self._has_noticed:
            self._has_noticed = True
            log.warning("The file asks for the model %r, and %s answers.", request.model, model)
        body = Reply(request, model).whole(outcome)
        response = {"status_code": 200, "request_id": outcome[0].id, "body": body}
        return {"response": response, "error": None}


def _request(row: Row) -> Request:
    line = json.loads(row.json)  # The row's own cells hold decimals, and a job needs floats.
    if not isinstance(line.get("custom_id"), str):
        raise JobError("invalid_job", "it needs a custom_id, which is a string")
    if str(line.get("method", "POST")).upper() != "POST":
        raise JobError("invalid_job", "its method must be POST")
    request = read_request(line.get("url"), line.get("body"))
    if request.jobs[0].stream:
        raise JobError("invalid_job", "stream: a batch cannot stream")
    if request.priority is not None:
        raise JobError("invalid_job", "priority: the lines of a batch all have the lowest")
    return request
