"""The jobs that every contender runs, and what is measured of them."""

import itertools
import json
import random
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from mlxq.errors import SetupError
from mlxq.files import read_json, read_text
from mlxq_bulk.readers.table_file import TableFile
from mlxq_bulk.rows import ReadOptions, Row

WARM_UP = {"prompt": "Count to five.", "max_tokens": 4}
"""Every contender runs this first, untimed: MLX compiles its kernels on first use."""


class Workload(BaseModel):
    model: str
    jobs: list[dict[str, Any]]
    gold: list[dict[str, Any]] = []
    one_at_a_time: bool = False


class Measurement(BaseModel):
    seconds: float
    texts: list[str]
    tokens: int
    peak_rss: int
    peak_mlx: int | None = None
    decoding: float = 0.0
    """For jobs that ran one at a time, the seconds from their first tokens to their last."""
    counts: dict[str, int] = {}
    """mlxq's own statistics: what the run added to each counter, and each level at its end."""

    @property
    def rate(self) -> float:
        return len(self.texts) / self.seconds

    def agreement(self, other: "Measurement") -> float:
        """Leading space aside, which mlx-lm's detokenizer drops."""
        pairs = zip(self.texts, other.texts, strict=True)
        return sum(a.lstrip() == b.lstrip() for a, b in pairs) / len(self.texts)

    def accuracy(self, gold: list[dict[str, Any]]) -> float | None:
        """The share of gold fields matched, ignoring case."""
        hits = []
        for text, fields in zip(self.texts, gold, strict=False):
            try:
                answer = json.loads(text)
            except ValueError:
                hits += [False] * len(fields)
            else:
                hits += [is_right(answer.get(key), value) for key, value in fields.items()]
        return sum(hits) / len(hits) if hits else None


class Workloads:
    """Every workload is made from the rows of one folder. They repeat if there are too few."""

    def __init__(self, model: str, folder: Path) -> None:
        self.model = model
        self.folder = folder
        self._rows = []
        for row in itertools.islice(read_rows(folder / "rows.jsonl"), 10_000):
            if row.problem or "text" not in row.cells:
                raise SetupError(f"rows.jsonl, {row.place}: {row.problem or 'it has no text'}")
            self._rows.append(row.cells)
        if not self._rows:
            raise SetupError("rows.jsonl is empty")

    def __len__(self) -> int:
        return len(self._rows)

    def extraction(self, count: int, max_tokens: int = 200) -> Workload:
        system = self.folder / "system.txt"
        shared = {
            "system": read_text(system) if system.exists() else None,
            "json_schema": read_json(self.folder / "schema.json"),
            "show_schema": False,
            "max_tokens": max_tokens,
        }
        rows = self._first(count)
        return Workload(
            model=self.model,
            jobs=[{"prompt": row["text"], **shared} for row in rows],
            gold=[row.get("gold", {}) for row in rows],
        )

    def free_text(self, count: int = 64, max_tokens: int = 64) -> Workload:
        prompts = [
            f"Review {i}. {row['text']} On my visit," for i, row in enumerate(self._first(count))
        ]
        return self._raw(prompts, max_tokens)

    def long_inputs(self, count: int = 8, words: int = 1200) -> Workload:
        prompts = []
        for i in range(count):
            texts = random.Random(i).choices([row["text"] for row in self._rows], k=words)
            prompts.append(f"Page {i}. {' '.join(' '.join(texts).split()[:words])}\nIn short,")
        return self._raw(prompts, 16)

    def alone(self) -> Workload:
        return self.free_text(4, 128).model_copy(update={"one_at_a_time": True})

    def _first(self, count: int) -> list[dict[str, Any]]:
        return list(itertools.islice(itertools.cycle(self._rows), count))

    def _raw(self, prompts: list[str], max_tokens: int) -> Workload:
        """With no chat template, so that the prompts share nothing."""
        jobs = [{"prompt": prompt, "raw": True, "max_tokens": max_tokens} for prompt in prompts]
        return Workload(model=self.model, jobs=jobs)


def read_rows(path: Path) -> Iterator[Row]:
    return TableFile(path, str(path), ReadOptions()).rows()


def is_right(answer: Any, gold: Any) -> bool:
    return str(answer).lower() == str(gold).lower()


def chat_of(job: dict[str, Any]) -> list[dict[str, str]]:
    system = [{"role": "system", "content": job["system"]}] if job.get("system") else []
    return [*system, {"role": "user", "content": job["prompt"]}]


def rss_bytes(maxrss: int) -> int:
    """getrusage counts bytes on macOS, and kilobytes on Linux."""
    return maxrss if sys.platform == "darwin" else maxrss * 1024


def run_child(module: str, workload: Workload, *args: str) -> str:
    command = [sys.executable, "-m", module, *args]
    done = subprocess.run(command, input=workload.model_dump_json(), capture_output=True, text=True)
    if done.returncode:
        raise SetupError(f"{module} failed:\n{done.stderr[-2000:]}")
    return done.stdout
