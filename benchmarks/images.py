"""Scans shown to a model that sees, beside mlx-vlm. As a program, it is that peer."""

import json
import resource
import shutil
import sys
import tempfile
import time
from pathlib import Path

from mlxq_worker.engine.model.folders import folder_of  # First: it loads OpenBLAS.

# isort: split
from benchmarks import through_queue
from benchmarks.report import print_comparison
from benchmarks.workload import Measurement, Workload, rss_bytes, run_child
from mlxq.files import read_json
from mlxq.images import url_of

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
QUESTION = {"prompt": "Which shop is this receipt from, and what is its total?", "max_tokens": 32}
EDGE = 512
"""The longest edge at which both see a scan. At the model's own 2,048, mlx-vlm takes minutes."""


def beside_mlx_vlm(scans: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        model = _with_smaller_images(Path(scratch, "smolvlm"))
        paths = sorted(scans.iterdir())
        jobs = [{**QUESTION, "images": [str(path)]} for path in paths]
        workload = Workload(model=model, jobs=jobs)
        peer = run_child("benchmarks.images", workload)
        comparison = {"mlx-vlm": Measurement.model_validate_json(peer)}
        workload.jobs = [{**QUESTION, "images": [url_of(path)]} for path in paths]
        print_comparison(workload, comparison | through_queue.tuned_and_not(workload))


def _with_smaller_images(folder: Path) -> str:
    shutil.copytree(folder_of(MODEL), folder)
    settings = read_json(path := folder / "preprocessor_config.json")
    path.write_text(json.dumps(settings | {"size": {"longest_edge": EDGE}}))
    return str(folder)


def main() -> None:
    import mlx.core as mx
    from mlx_vlm import batch_generate, load

    workload = Workload.model_validate_json(sys.stdin.read())
    model, processor = load(workload.model)
    if mx.default_device() == mx.cpu:  # OpenBLAS multiplies no other type.
        model.set_dtype(mx.float32)
    batch_generate(model, processor, prompts=["Count to five."], max_tokens=4)
    start = time.perf_counter()
    answered = batch_generate(
        model,
        processor,
        images=[job["images"][0] for job in workload.jobs],
        prompts=[job["prompt"] for job in workload.jobs],
        max_tokens=workload.jobs[0]["max_tokens"],
    )
    measured = Measurement(
        seconds=time.perf_counter() - start,
        texts=answered.texts,
        tokens=answered.stats.generation_tokens,
        peak_rss=rss_bytes(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss),
        peak_mlx=mx.get_peak_memory(),
    )
    print(measured.model_dump_json())


if __name__ == "__main__":
    main()
