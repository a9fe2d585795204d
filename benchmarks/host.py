"""The host's share of a step, on a model with 36 layers that are too narrow to take long.

The CPU tuning is off, so the host does what it would do beside a GPU.
"""

import gc
import itertools
import json
import statistics
import time
from typing import Any
from unittest import mock

from mlxq_worker.engine.loop import Loop  # First: it loads OpenBLAS.

# isort: split
from benchmarks.queue_load import tiny_model
from mlxq import Job
from mlxq_worker.engine.engine import Engine
from mlxq_worker.engine.model.packed import PackedRunner
from mlxq_worker.engine.options import Options
from mlxq_worker.engine.planning import Step

KINDS: dict[str, dict[str, object]] = {
    "free text": {"logit_bias": {"2": -100}},
    "under a grammar": {"regex": "[a-z ]{400}"},
}


def measure(engine: Engine, jobs: int, fields: dict[str, object]) -> tuple[float, float]:
    """Return the median milliseconds of the engine's thread in a step, and between two steps.

    The second runs from reading a step until the next is begun. It is 0 if that was begun earlier.
    """
    busy: list[float] = []
    gaps: list[float] = []
    read_at, step, forward, apply = 0.0, Loop.step, PackedRunner.forward, Loop._apply

    def timed_step(loop: Loop) -> bool:
        start, is_busy = time.thread_time(), step(loop)
        busy.append(time.thread_time() - start)
        return is_busy

    def timed_apply(loop: Loop, done: Step) -> None:
        nonlocal read_at
        done.read()
        read_at = time.perf_counter() if len(gaps) == loop.scheduler.counts["steps"] + 1 else 0
        apply(loop, done)

    def timed_forward(*args: Any) -> Any:
        gaps.append(read_at and time.perf_counter() - read_at)
        return forward(*args)

    with (
        mock.patch.multiple(Loop, step=timed_step, _apply=timed_apply),
        mock.patch.object(PackedRunner, "forward", timed_forward),
    ):
        job = Job.parse({"prompt": "a", "raw": True, "max_tokens": 24, **fields})
        for future in [engine.submit(str(number), job) for number in range(jobs)]:
            future.result()
    return 1e3 * statistics.median(busy[-20:]), 1e3 * statistics.median(gaps[-20:])


if __name__ == "__main__":
    figures = {}
    with tiny_model("qwen3", "36") as model:
        for count, (kind, given) in itertools.product((1, 128), KINDS.items()):
            with Engine(Options(model, max_batch=128, cpu_tuning=False, drafts=False)) as running:
                gc.freeze()
                figures[f"{count} job(s), {kind}"] = measure(running, count, given)
    print(json.dumps(figures))
