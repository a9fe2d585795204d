"""How much one heavy caller delays another. Each case is timed without that caller, and with it."""

import json
import time
from collections.abc import Callable
from typing import Any

import psutil
from celery.result import denied_join_result

from benchmarks.through_queue import send, serving, statistics_of

ENDLESS = {"prompt": "Go on.", "max_tokens": 90_000, "logit_bias": {"2": -100}}
SHORT = {**ENDLESS, "max_tokens": 20}

Case = Callable[[Any, bool], float]


def stop_behind_a_mass_revoke(app: Any, is_heavy: bool) -> float:
    handle = _started(send(app, ENDLESS))
    if is_heavy:
        app.control.revoke([f"{handle.id[:28]}{number:08}" for number in range(100_000)])
    start = time.perf_counter()
    handle.revoke()
    return _seconds_until_ready(handle, start)


def job_behind_oversized_prompts(app: Any, is_heavy: bool) -> float:
    others = [send(app, {"prompt": "word " * 1_000_000}, 9) for _ in range(4 * is_heavy)]
    return _time(app, SHORT, others)


def job_beside_long_stop_strings(app: Any, is_heavy: bool) -> float:
    stops = [f"{number:04}" * 250 for number in range(256 if is_heavy else 1)]
    other = _started(send(app, {**ENDLESS, "stream": True, "stop": stops}))
    return _time(app, {**ENDLESS, "max_tokens": 300}, [other])


def new_choices_behind_new_schemas(app: Any, is_heavy: bool) -> float:
    def schema(number: int) -> dict[str, Any]:
        keys = (f"key {time.time()} {number} {key}" for key in range(30))
        return {"properties": {key: {"type": "string", "maxLength": 40} for key in keys}}

    others = [send(app, {**SHORT, "json_schema": schema(n)}, 9) for n in range(100 * is_heavy)]
    return _time(app, {"prompt": "a", "choices": [json.dumps(time.time())]}, others)


def job_behind_another_tenant(app: Any, is_heavy: bool) -> float:
    others = [send(app, {**ENDLESS, "max_tokens": 100}) for _ in range(1000 * is_heavy)]
    return _time(app, {**SHORT, "tenant": "late"}, others)


CASES: dict[str, Case] = {
    "A stop, behind a revoke of 100,000 ids": stop_behind_a_mass_revoke,
    "A job, behind four prompts of 5 MB": job_behind_oversized_prompts,
    "A job, beside one with 256 stop strings of 1,000 characters": job_beside_long_stop_strings,
    "New `choices`, behind 100 new schemas of a lower priority": new_choices_behind_new_schemas,
    "A tenant's job, behind another's 1,000": job_behind_another_tenant,
}


def measure(model: str, case: Case) -> tuple[float, float, int]:
    """Return the seconds without the heavy caller and with it, and the worker's growth in bytes."""
    with serving(model, "--max-batch", "4") as app:
        size = psutil.Process(statistics_of(app)["pid"]).memory_info
        with denied_join_result():  # The producer subscribes to no result.
            case(app, False)
            alone, before = case(app, False), size().rss
            return alone, case(app, True), size().rss - before


def _started(handle: Any) -> Any:
    while handle.state == "PENDING":
        time.sleep(0.005)
    return handle


def _seconds_until_ready(handle: Any, start: float) -> float:
    while not handle.ready():
        time.sleep(0.005)
    return time.perf_counter() - start


def _time(app: Any, job: dict[str, Any], others: list[Any]) -> float:
    start = time.perf_counter()
    seconds = _seconds_until_ready(send(app, job), start)
    app.control.revoke([other.id for other in others])
    return seconds
