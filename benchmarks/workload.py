"""The jobs that every contender runs, and what is measured of them."""

import json
import sys
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from mlxq.bulk.rows import read_rows
from mlxq.errors import SetupError
from mlxq.files import read_json, read_text

WARM_UP = {"prompt": "Count to five.", "max_tokens": 4}
"""Every contender runs this first, untimed: MLX compiles its kernels on first use."""


class Workload(BaseModel):
    model: str
    jobs: list[dict[str, Any]]
    gold: list[dict[str, Any]] = []


class Measurement(BaseModel):
    seconds: float
    texts: list[str]
    tokens: int
    peak_rss: int
    peak_mlx: int

    @property
    def rate(self) -> float:
        return len(self.texts) / self.seconds

    def agreement(self, other: "Measurement") -> float:
        return sum(a == b for a, b in zip(self.texts, other.texts, strict=True)) / len(self.texts)

    def accuracy(self, gold: list[dict[str, Any]]) -> float | None:
        """The share of gold fields matched, ignoring case."""
        hits = []
        for text, fields in zip(self.texts, gold, strict=False):
            try:
                answer = json.loads(text)
            except ValueError:
                hits += [False] * len(fields)
            else:
                hits += [str(answer.get(k)).lower() == str(v).lower() for k, v in fields.items()]
        return sum(hits) / len(hits) if hits else None


def extraction(model: str, folder: Path, count: int, max_tokens: int) -> Workload:
    rows = [row for row, _ in zip(read_rows(folder / "rows.jsonl"), range(count), strict=False)]
    for row in rows:
        if row.problem or "text" not in row.value:
            raise SetupError(f"rows.jsonl, line {row.line}: {row.problem or 'it has no text'}")
    system = folder / "system.txt"
    shared = {
        "system": read_text(system) if system.exists() else None,
        "json_schema": read_json(folder / "schema.json"),
        "show_schema": False,
        "max_tokens": max_tokens,
    }
    return Workload(
        model=model,
        jobs=[{"prompt": row.value["text"], **shared} for row in rows],
        gold=[row.value.get("gold", {}) for row in rows],
    )


def rss_bytes(maxrss: int) -> int:
    """getrusage counts bytes on macOS, and kilobytes on Linux."""
    return maxrss if sys.platform == "darwin" else maxrss * 1024
