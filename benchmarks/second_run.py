"""What a second run costs: an update of a million rows, and a large model for the doubts.

As a program, it updates one file through a runner with no model.
"""

import contextlib
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks.bulk import SCHEMA, peak_bytes
from benchmarks.commits import checked_out
from benchmarks.fake_runner import FakeRunner
from benchmarks.report import print_table
from benchmarks.workload import Workload
from mlxq_api.bulk import Summary, extract
from mlxq_api.runners import Where


def update(against: str | None) -> None:
    """With `against`, that commit's own benchmark makes the first run too."""
    table = []
    for suffix, count in (("jsonl", 100_000), ("jsonl", 1_000_000), ("csv", 1_000_000)):
        for name in (*filter(None, [against]), "The first run", "--update"):
            if name != "--update":
                folder = tempfile.TemporaryDirectory()
            _write_input(source := Path(folder.name, f"in.{suffix}"), count, name == "--update")
            command = [sys.executable, "-m", "benchmarks.second_run", str(source)]
            with checked_out(name) if name == against else contextlib.nullcontext() as root:
                jobs, seconds, peak = json.loads(subprocess.check_output(command, cwd=root))
            table.append(
                [suffix, f"{count:,}", name, f"{jobs:,}", f"{seconds:.0f}", f"{peak / 1e6:.0f}"]
            )
        folder.cleanup()
    print_table(["in and out", "rows", "", "jobs", "seconds", "peak MB"], table)


def _write_input(path: Path, count: int, is_second: bool) -> None:
    """The second input is the first in reverse, and 1% of it is new."""
    with path.open("w") as file:
        file.write("id,text\n" * (path.suffix == ".csv"))
        for n in reversed(range(count)) if is_second else range(count):
            text = f"The Mill, number {n}, is a pub." + "!" * (is_second and n % 100 == 0)
            line = f'{n},"{text}"' if path.suffix == ".csv" else json.dumps({"id": n, "text": text})
            file.write(line + "\n")


def redo(workload: Workload, large: str, chart: Path | None) -> None:
    """The thresholds are those that a quarter and a half of the rows fall below."""
    job = {name: value for name, value in workload.jobs[0].items() if name != "prompt"}
    points: dict[str, tuple[int, float, float]] = {}
    with tempfile.TemporaryDirectory() as folder:
        rows = [
            {"text": j["prompt"], "gold": g}
            for j, g in zip(workload.jobs, workload.gold, strict=True)
        ]

        def run(name: str, model: str, **options: Any) -> Summary:
            asked = {**job, "confidence": True, "gold": "gold", "on_progress": lambda _: None}
            return extract(rows, Path(folder, name, "out.jsonl"), model=model, **asked | options)

        def note(name: str, summary: Summary, rows: int, before: float = 0) -> None:
            scores = summary.scores.values()
            accuracy = sum(each.right for each in scores) / sum(each.known for each in scores)
            points[name] = rows, before + summary.tally.seconds, accuracy

        for name in ("small", "large"):
            Path(folder, name).mkdir()
        note("The small model", first := run("small", workload.model), 0)
        lines = Path(folder, "small/out.jsonl").read_text(encoding="utf-8").splitlines()
        lowest = [min((json.loads(line)["confidence"] or {"": 0}).values()) for line in lines]
        for doubt in statistics.quantiles(lowest, n=4)[:2]:
            shutil.copytree(Path(folder, "small"), Path(folder, str(doubt)))
            again = run(str(doubt), large, redo="doubtful", doubt_below=doubt)
            note(f"Redone below {doubt:.2f}", again, again.tally.ran, first.tally.seconds)
        note("The large model", run("large", large, confidence=False), len(rows))
    table = [
        [name, str(n), f"{time:.0f}", f"{share:.3f}"] for name, (n, time, share) in points.items()
    ]
    print_table([f"{len(rows)} rows", "by the large model", "seconds", "accuracy"], table)
    if chart:
        _draw(points, chart)


def _draw(points: dict[str, tuple[int, float, float]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 3.6), layout="constrained")
    panel = figure.subplots()
    _, seconds, shares = zip(*points.values(), strict=True)
    panel.plot(seconds[:-1], shares[:-1], "o-", color="#1f6feb")
    panel.plot(seconds[-1], shares[-1], "o", color="#999999")
    for name, (_, *place) in points.items():
        panel.annotate(name, (place[0], place[1]), (0, 7), textcoords="offset points", ha="center")
    panel.margins(0.18)
    panel.set(xlabel="seconds", ylabel="field accuracy")
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    given, fake = Path(sys.argv[1]), FakeRunner()
    fake.answer = lambda job: {"name": "The Mill", "stars": 4, "kind": "pub"}
    began = time.perf_counter()
    with mock.patch.object(Where, "open", return_value=contextlib.nullcontext(fake)):
        extract(given, given.with_stem("out"), schema=SCHEMA, update=True)
    print(json.dumps([fake.submitted, time.perf_counter() - began, peak_bytes()]))
