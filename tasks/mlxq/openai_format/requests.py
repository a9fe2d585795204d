"""Reads one of OpenAI's requests, and makes the jobs that it asks for."""

import json
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from mlxq.errors import JobError
from mlxq.job import CONSTRAINTS, MAX_ITEMS, AnyJob, check_sizes, refusal_of
from mlxq.openai_format.completions import ChatBody, CompletionBody
from mlxq.openai_format.embeddings import EmbeddingsBody
from mlxq.openai_format.parameters import Body, Json, refusal
from mlxq.openai_format.responses import ResponsesBody
from mlxq.settings import MAX_JOB_BYTES

CHAT, COMPLETIONS, RESPONSES = "/v1/chat/completions", "/v1/completions", "/v1/responses"
EMBEDDINGS = "/v1/embeddings"
BODIES: dict[str, type[Body]] = {
    CHAT: ChatBody,
    COMPLETIONS: CompletionBody,
    RESPONSES: ResponsesBody,
    EMBEDDINGS: EmbeddingsBody,
}
MAX_CHOICES = 128


@dataclass(frozen=True)
class Request:
    body: Body
    given: Json
    jobs: list[AnyJob]
    """Each prompt has `body.jobs_per_prompt` of these in a row."""


def route_of(url: Any, parameter: str = "url") -> str:
    """Return the route that a batch names. Azure's files leave out the `/v1`."""
    route = f"/v1/{url.strip('/').removeprefix('v1/')}" if isinstance(url, str) else None
    if route not in BODIES:
        raise refusal(parameter, f"it must be one of {', '.join(BODIES)}")
    return route


def as_tenant(given: Any, tenant: str | None) -> Any:
    """Return a request's body, or a job's fields, with the tenant of its key."""
    if tenant is None or not isinstance(given, dict):
        return given
    if given.get("tenant") not in (None, tenant):
        raise JobError("other_tenant", "tenant: this key is another tenant's", "tenant")
    return given | {"tenant": tenant}


def read_request(route: str, given: Any) -> Request:
    """Raises a `JobError` whose `field` is the parameter that cannot be honoured."""
    if not isinstance(given, dict):
        raise JobError("invalid_job", "the body must be a JSON object")
    check_sizes(
        given, MAX_ITEMS | {"input": MAX_ITEMS["messages"], "functions": MAX_ITEMS["tools"]}
    )
    try:
        body = BODIES[route].model_validate(given)
    except ValidationError as error:
        raise refusal_of(error) from None
    fields, names = _shared_fields(body, given)
    names |= {"messages": "input"} if route == RESPONSES else {}
    prompts, each = body.prompts(), body.jobs_per_prompt
    jobs: list[AnyJob] = []
    if not 1 <= each * len(prompts) <= MAX_CHOICES:
        raise refusal("n", f"a request has from 1 to {MAX_CHOICES} choices")
    for prompt in prompts:
        job = body.job_type.parse(prompt | fields, names)
        if not jobs and each * len(prompts) > 1:
            _check_total_size(each, prompts, fields)
        job.require_sendable()
        seed = getattr(job, "seed", None)
        seeds = [{} if seed is None else {"seed": (seed + i) % 2**64} for i in range(each)]
        jobs += [job.model_copy(update=own) for own in seeds]
    return Request(body, given, jobs)


def _shared_fields(body: Body, given: Json) -> tuple[Json, dict[str, str]]:
    """Return the fields that all of a request's jobs have, and the request's name for each."""
    fields: Json = {"on_error": "return"}
    names: dict[str, str] = {}
    for field, name, value in body.settings(given):
        if fields.setdefault(field, value) != value:
            raise refusal(name, f"it differs from {names[field]}, which is the same setting")
        names[field] = name
    # A stop string within a constrained answer would leave it invalid, so there it has no effect.
    if not fields.keys().isdisjoint(CONSTRAINTS) or fields.get("stop") == "":
        fields.pop("stop", None)
    return fields, names


def _check_total_size(choices: int, prompts: list[Json], shared: Json) -> None:
    """Refuse a request that would be large once each of its choices has its own copy."""
    size = choices * (len(json.dumps(prompts)) + len(prompts) * len(json.dumps(shared)))
    if size > MAX_JOB_BYTES:
        message = f"its {choices * len(prompts)} choices would be {size / 2**20:,.0f} MiB of jobs"
        limit = f"the limit is {MAX_JOB_BYTES >> 20} MiB. Ask for fewer choices at a time"
        raise JobError("too_large", f"n: {message}; {limit}", "n")
