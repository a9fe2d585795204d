"""What `extract` itself costs. As a program, it runs one file through a runner with no model."""

import contextlib
import csv
import itertools
import json
import resource
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks.fake_runner import FakeRunner
from benchmarks.report import print_table
from benchmarks.workload import Workload, rss_bytes
from mlxq.job import Job
from mlxq_api.bulk import extract
from mlxq_api.runners import Where

SCHEMA = "name, stars:int, kind:pub|cafe"
CASES = [
    *((suffix, rows) for suffix in ("jsonl", "csv", "parquet") for rows in (100_000, 1_000_000)),
    ("xlsx", 100_000),
]


def without_a_model() -> None:
    table = []
    for suffix, count in CASES:
        with tempfile.TemporaryDirectory() as folder:
            _write_input(source := Path(folder) / f"in.{suffix}", count)
            command = [sys.executable, "-m", "benchmarks.bulk", str(source)]
            seconds, peak = json.loads(subprocess.check_output(command))
        table.append(
            [suffix, f"{count:,}", f"{seconds:.1f}", f"{count / seconds:,.0f}", f"{peak / 1e6:.0f}"]
        )
    print_table(["in and out", "rows", "seconds", "rows/s", "peak MB"], table)


def beside_the_engine(workload: Workload) -> None:
    """Both on one warm engine, whose prefix cache serves both."""
    fields = {name: value for name, value in workload.jobs[0].items() if name != "prompt"}
    jobs = workload.jobs
    with Where(workload.model).open() as runner, tempfile.TemporaryDirectory() as folder:
        source = Path(folder) / "in.jsonl"
        source.write_text("".join(json.dumps({"text": job["prompt"]}) + "\n" for job in jobs))
        runner.start()

        def engine(count: int | None = None) -> None:
            for wait in [runner.submit(uuid.uuid4().hex, Job.parse(job)) for job in jobs[:count]]:
                wait()

        def command() -> None:
            with mock.patch.object(Where, "open", return_value=contextlib.nullcontext(runner)):
                extract(source, Path(folder) / f"{uuid.uuid4().hex}.xlsx", **fields)

        engine(2)
        rates = []
        for contender in (engine, command, command, engine):
            start = time.perf_counter()
            contender()
            rates.append(len(jobs) / (time.perf_counter() - start))
    ratio = (rates[1] + rates[2]) / (rates[0] + rates[3])
    header = ["engine", "extract", "extract", "engine", "ratio"]
    print_table(header, [[f"{figure:.2f}" for figure in (*rates, ratio)]])


def _write_input(path: Path, count: int) -> None:
    text = (
        "The Mill, number {}, is a pub by the river. It is cheap, and children are welcome there."
    )
    rows: Any = ([f"{i:07}", text.format(i)] for i in range(count))
    header = ["id", "text"]
    if path.suffix == ".xlsx":
        import openpyxl

        book = openpyxl.Workbook(write_only=True)
        sheet = book.create_sheet()
        for row in itertools.chain([header], rows):
            sheet.append(row)
        book.save(path)
    elif path.suffix == ".parquet":
        import pyarrow.parquet

        pyarrow.parquet.write_table(
            pyarrow.table(list(map(list, zip(*rows, strict=True))), header), path
        )
    else:
        with path.open("w", newline="") as file:
            if path.suffix == ".csv":
                csv.writer(file).writerows(itertools.chain([header], rows))
            else:
                file.writelines(
                    json.dumps(dict(zip(header, row, strict=True))) + "\n" for row in rows
                )


def peak_bytes() -> int:
    """On Linux, getrusage carries the parent's peak over."""
    with contextlib.suppress(OSError):
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    return rss_bytes(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)


if __name__ == "__main__":
    given, fake = Path(sys.argv[1]), FakeRunner()
    fake.answer = lambda job: {"name": "The Mill", "stars": 4, "kind": "pub"}
    began = time.perf_counter()
    with mock.patch.object(Where, "open", return_value=contextlib.nullcontext(fake)):
        extract(given, given.with_stem("out"), schema=SCHEMA)
    print(json.dumps([time.perf_counter() - began, peak_bytes()]))
