"""Runs the peer, plain mlx-lm, in a process of its own."""

import resource
import sys
import time

from mlxq_worker.engine.tuning.recipe import Recipe  # First: it loads OpenBLAS.

# isort: split
import mlx.core as mx
from mlx_lm import stream_generate

from benchmarks.workload import WARM_UP, Measurement, Workload, rss_bytes


def main() -> None:
    workload, batch = Workload.model_validate_json(sys.stdin.read()), int(sys.argv[1])
    recipe, decoding = Recipe(workload.model), 0.0
    recipe.run([WARM_UP], batch)
    start = time.perf_counter()
    if workload.one_at_a_time:
        answers = []
        for job in workload.jobs:  # This is the loop that `mlx_lm.generate` runs.
            settings = {
                "max_tokens": job["max_tokens"],
                "logits_processors": recipe.processors(job),
            }
            stream = stream_generate(recipe.model, recipe.tokenizer, recipe.prompt(job), **settings)
            first, began = next(stream), time.perf_counter()
            answers.append(
                [each.token for each in (first, *stream) if each.finish_reason != "stop"]
            )
            decoding += time.perf_counter() - began
    else:
        answers = recipe.run(workload.jobs, batch)
    measurement = Measurement(
        seconds=time.perf_counter() - start,
        texts=[recipe.tokenizer.decode(answer, skip_special_tokens=True) for answer in answers],
        tokens=sum(map(len, answers)),
        peak_rss=rss_bytes(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss),
        peak_mlx=mx.get_peak_memory(),
        decoding=decoding,
    )
    print(measurement.model_dump_json())


if __name__ == "__main__":
    main()
