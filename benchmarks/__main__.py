import os
import platform
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer
from rich import box
from rich.console import Console
from rich.table import Table
from typer import Option

from benchmarks import through_queue
from benchmarks.workload import Measurement, Workload, extraction
from mlxq.errors import SetupError

console = Console(width=110)


def run_recipe(workload: Workload, batch: int) -> Measurement:
    process = subprocess.run(
        [sys.executable, "-m", "benchmarks.recipe", str(batch)],
        input=workload.model_dump_json(),
        capture_output=True,
        text=True,
    )
    if process.returncode:
        raise SetupError(f"the peer failed:\n{process.stderr[-2000:]}")
    return Measurement.model_validate_json(process.stdout)


def report(workload: Workload, measurements: dict[str, Measurement]) -> None:
    """The first measurement is the peer that the others are held against."""
    peer = next(iter(measurements.values()))
    table = Table(
        *("", "jobs/s", "ratio", "tokens/s", "peak GB", "of it MLX", "same answers", "accuracy"),
        box=box.MARKDOWN,
    )
    for name, measured in measurements.items():
        accuracy = measured.accuracy(workload.gold)
        table.add_row(
            name,
            f"{measured.rate:.2f}",
            f"{measured.rate / peer.rate:.2f}",
            f"{measured.tokens / measured.seconds:.0f}",
            f"{measured.peak_rss / 1e9:.2f}",
            f"{measured.peak_mlx / 1e9:.2f}",
            f"{measured.agreement(peer):.1%}",
            "" if accuracy is None else f"{accuracy:.3f}",
        )
    console.print(table)


def main(
    data: Annotated[Path, Option(help="A folder with rows.jsonl, schema.json and system.txt.")],
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct",
    rows: Annotated[int, Option(min=1)] = 128,
    max_tokens: int = 200,
    peer_batch: Annotated[int, Option(help="The batch size of mlx-lm's BatchGenerator.")] = 32,
) -> None:
    """Extract rows through mlxq's queue, and with the best plain use of mlx-lm."""
    workload = extraction(model, data, rows, max_tokens)
    console.print(
        f"{len(workload.jobs)} rows, {model}, {platform.platform()}, {os.cpu_count()} cores"
    )

    with through_queue.serving(model) as app:
        tuned = through_queue.measure(app, workload)
        load = (workload.jobs * 2000)[:2000]
        delays = {
            "alone": through_queue.revoke_delays(app, []),
            "in a full batch": through_queue.revoke_delays(app, load),
        }
    with through_queue.serving(model, "--without", "cpu_tuning") as app:
        untuned = through_queue.measure(app, workload)
    peer = run_recipe(workload, peer_batch)

    report(workload, {"mlx-lm recipe": peer, "mlxq": tuned, "mlxq, CPU file off": untuned})
    for case, seconds in delays.items():
        console.print(
            f"A revoke ends a running job {case} in {statistics.median(seconds):.3f} s "
            f"(median of {len(seconds)}; slowest {max(seconds):.3f} s)."
        )


if __name__ == "__main__":
    try:
        typer.run(main)
    except SetupError as error:
        sys.exit(f"bench: {error}")
