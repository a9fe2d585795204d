"""Checks the device and the model, and runs a short self-test on the two."""

import math
import os
import platform
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import Future

import psutil

from mlxq.errors import SetupError
from mlxq.job import EmbedJob, Job
from mlxq.result import Result
from mlxq.tasks import EMBEDDING
from mlxq_api.doctor import Finding
from mlxq_worker.engine import HAS_FAST_BLAS
from mlxq_worker.engine.base import BaseEngine
from mlxq_worker.engine.model.device import this_device
from mlxq_worker.engine.opening import open_engine
from mlxq_worker.engine.options import Options
from mlxq_worker.engine.output.feed import Feed

_PROMPTS = ("Count to ten.", "Name the days of the week.", "What is 2 + 2?", "List three colours.")
_SCHEMA = {
    "properties": {
        "age": {"type": "integer", "minimum": 0, "maximum": 120},
        "is_adult": {"type": "boolean"},
    },
    "required": ["age", "is_adult"],
}
_REPORT = ". Do not rely on this model here: try another, and report it with this output"
_SECONDS = 600


def check_device(options: Options) -> Iterator[Finding]:
    device, machine = this_device(), f"{platform.system()} on {platform.machine()}"
    if device.is_gpu:
        yield Finding("ok", "device", f"a GPU, {machine}")
    else:
        advice = "A Mac's GPU is far faster: run the worker there, outside Docker"
        text = f"{os.cpu_count()} CPU cores and no GPU, {machine}. {advice}"
        yield Finding("warn", "device", text)
    if device.is_gpu or HAS_FAST_BLAS:
        yield Finding("ok", "BLAS", "a GPU needs none" if device.is_gpu else "a fast one is loaded")
    else:
        yield Finding("FAIL", "BLAS", "MLX's own is 50 times slower. Install libopenblas0-pthread")
    budget, memory = options.memory or device.memory, psutil.virtual_memory()
    free = f"{memory.available / 1e9:.1f} of {memory.total / 1e9:.1f} GB are free"
    text = f"the budget is {budget / 1e9:.1f} GB, and {free}"
    if budget > max(memory.total, device.memory):
        yield Finding("FAIL", "memory", f"{text}. Lower --memory")
    elif budget > memory.available:
        yield Finding("warn", "memory", f"{text}. Close other programs, or lower --memory")
    else:
        yield Finding("ok", "memory", text)


def check_model(options: Options) -> Iterator[Finding]:
    try:
        engine = open_engine(options)
    except SetupError as error:
        yield Finding("FAIL", "model", f"{error}. Check --model")
        return
    with engine:
        text = f"{engine.source}, up to {engine.max_batch} jobs at once"
        tests = {"batch": _batch, "schema": _schema, "revoke": _revoke}
        if engine.kind == EMBEDDING:
            tests = {"batch": _batch_of_vectors}
            yield Finding("ok", "model", f"{text}, for embeddings")
        elif engine.statistics()["path"] == "packed":
            sight = ", and it sees images" * (engine.statistics()["images"] == "yes")
            yield Finding("ok", "model", f"{text}, on the packed path{sight}")
        else:
            advice = "That is right but slow: docs/reference/models.md lists the packed families"
            yield Finding("warn", "model", f"{text}, on the fallback path. {advice}")
        for subject, test in tests.items():
            has_passed, text = test(engine)
            yield Finding(
                "ok" if has_passed else "FAIL", subject, text + _REPORT * (not has_passed)
            )


def _submit(engine: BaseEngine, **fields: object) -> Future[Result]:
    return engine.submit(str(uuid.uuid4()), Job.parse({"raw": True, "max_tokens": 6, **fields}))


def _batch(engine: BaseEngine) -> tuple[bool, str]:
    alone = [_submit(engine, prompt=prompt, logprobs=5).result(_SECONDS) for prompt in _PROMPTS]
    futures = [_submit(engine, prompt=prompt, logprobs=5) for prompt in _PROMPTS]
    pairs = zip(alone, (future.result(_SECONDS) for future in futures), strict=True)
    agreeing = sum(_agree(*pair) for pair in pairs)
    text = f"{agreeing} of {len(alone)} batched answers agree with lone ones"
    return agreeing == len(alone), text


def _batch_of_vectors(engine: BaseEngine) -> tuple[bool, str]:
    def vectors(*texts: str) -> list[list[float]]:
        future = engine.submit(str(uuid.uuid4()), EmbedJob(input=list(texts), truncate=True))
        return future.result(_SECONDS).embeddings or []

    alone = [vector for prompt in _PROMPTS for vector in vectors(prompt)]
    pairs = zip(alone, vectors(*_PROMPTS), strict=False)
    agreeing = sum(math.dist(*pair) < 0.05 * math.hypot(*pair[0]) for pair in pairs)
    text = f"{agreeing} of {len(_PROMPTS)} batched vectors agree with lone ones"
    return agreeing == len(_PROMPTS), text


def _agree(alone: Result, batched: Result) -> bool:
    """Return whether two answers agree up to a near tie, since rounding differs with the batch."""
    for one, other in zip(alone.logprobs or (), batched.logprobs or (), strict=False):
        if one.token != other.token:
            return any(t.token == other.token and one.logprob - t.logprob < 0.3 for t in one.top)
    return not (alone.error or batched.error)


def _schema(engine: BaseEngine) -> tuple[bool, str]:
    result = _submit(
        engine, prompt="Ada is 36. JSON: ", json_schema=_SCHEMA, max_tokens=4096, thinking_budget=0
    ).result(_SECONDS)
    return not result.error, result.error.message if result.error else f"valid: {result.text}"


def _revoke(engine: BaseEngine) -> tuple[bool, str]:
    feed, endless = Feed(), Job(prompt="Once", raw=True, regex="[a-z ]{500}", thinking_budget=0)
    future = engine.submit("doctor", endless, feed=feed)
    future.add_done_callback(feed.close)
    next(iter(feed), None)
    start = time.monotonic()
    engine.stop("doctor")
    ending = future.result(_SECONDS).finish_reason
    milliseconds = (time.monotonic() - start) * 1e3
    return ending == "revoked", f"a running job ended as {ending} in {milliseconds:.0f} ms"
