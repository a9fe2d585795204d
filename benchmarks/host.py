"""The host's share of a step, on a model with 36 layers that are too narrow to take long.

The CPU tuning is off, so the host runs the code that it would run beside a GPU.
"""

import gc
import json
import statistics
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

from mlxq_worker.engine.loop import Loop  # First: it loads OpenBLAS.

# isort: split
import mlx.core as mx

from benchmarks.queue_load import tiny_model
from mlxq import Job
from mlxq_worker.engine.engine import Engine
from mlxq_worker.engine.model.packed import PackedRunner
from mlxq_worker.engine.options import Options
from mlxq_worker.engine.planning import Step
from mlxq_worker.engine.tuning.recipe import Recipe

STEPS = 32
JOB = {"prompt": "a", "raw": True, "max_tokens": STEPS}
KINDS: dict[str, dict[str, Any]] = {
    "free text": {"logit_bias": {"2": -100}},
    "under a grammar": {"regex": "[a-z ]{400}"},
}

_evaluating = 0.0


def _not_counted(evaluate: Callable[..., Any]) -> Callable[..., Any]:
    def timed(*arrays: Any) -> None:
        global _evaluating
        start = time.thread_time()
        evaluate(*arrays)
        _evaluating += time.thread_time() - start

    return timed


def _host_time() -> float:
    """MLX's evaluation is left out, since it differs wholly between its back ends."""
    return time.thread_time() - _evaluating


def mlxq(model: str, jobs: int, fields: dict[str, Any]) -> tuple[float, float]:
    """Return the median milliseconds of the host in a step, and between two steps.

    The second runs from reading a step until the next is begun. It is 0 if that was begun earlier.
    """
    busy: list[float] = []
    gaps: list[float] = []
    read_at, step, forward, apply = 0.0, Loop.step, PackedRunner.forward, Loop._apply

    def timed_step(loop: Loop) -> bool:
        start, is_busy = _host_time(), step(loop)
        busy.append(_host_time() - start)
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
        Engine(Options(model, max_batch=128, cpu_tuning=False, drafts=False)) as engine,
        mock.patch.multiple(Loop, step=timed_step, _apply=timed_apply),
        mock.patch.object(PackedRunner, "forward", timed_forward),
    ):
        gc.freeze()
        for future in [engine.submit(str(n), Job.parse(JOB | fields)) for n in range(jobs)]:
            future.result()
    return 1e3 * statistics.median(busy[-STEPS:]), 1e3 * statistics.median(gaps[-STEPS:])


def mlx_lm(model: str, jobs: int) -> tuple[float]:
    recipe, start = Recipe(model), _host_time()
    answers = recipe.run([JOB] * jobs, jobs)
    return (1e3 * (_host_time() - start) / (len(answers[0]) + 1),)


if __name__ == "__main__":
    mx.eval, mx.async_eval = _not_counted(mx.eval), _not_counted(mx.async_eval)
    figures: dict[str, tuple[float, ...]] = {}
    with tiny_model("qwen3", "36") as folder:
        for count in (1, 128):
            figures[f"mlx-lm, {count} job(s), free text"] = mlx_lm(folder, count)
            for kind, given in KINDS.items():
                figures[f"mlxq, {count} job(s), {kind}"] = mlxq(folder, count, given)
    print(json.dumps(figures))
