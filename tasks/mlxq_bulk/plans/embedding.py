"""The plan and the table of `mlxq embed`, which gives each row a vector."""

from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mlxq.errors import JobError, SetupError
from mlxq.extras import require
from mlxq.job import EmbedJob
from mlxq.result import total_usage
from mlxq_bulk.journal import Entries
from mlxq_bulk.plans.plan import OneRound, Outcome, error_of, head_of_row
from mlxq_bulk.readers.source import Source
from mlxq_bulk.rows import Row
from mlxq_bulk.table import free_name
from mlxq_bulk.tally import Tally
from mlxq_bulk.template import ColumnError, fill
from mlxq_bulk.writers import Column, Line


class EmbeddingPlan(OneRound):
    def __init__(self, template: str, fields: dict[str, Any]) -> None:
        """`fields` are the other fields of a job, except its input."""
        self._template = template
        try:
            self._fields = EmbedJob.parse({**fields, "input": "a row"}).fields()
        except JobError as error:
            raise SetupError(error.message) from None
        del self._fields["input"]

    def settings(self) -> dict[str, Any]:
        return {"command": "embed", "prompt": self._template, **self._fields}

    def jobs(self, row: Row) -> list[EmbedJob]:
        try:
            return [EmbedJob.parse({**self._fields, "input": fill(self._template, row.seen)})]
        except ColumnError as error:
            raise JobError("invalid_job", str(error)) from None

    def head(self, index: int, row: Row) -> str:
        return head_of_row(index, row)

    def rest(self, outcome: Outcome, row: Row) -> dict[str, Any]:
        error, results = error_of(outcome), outcome if isinstance(outcome, list) else []
        result = results[0] if results else None
        return {
            "output": result.embeddings[0] if result and result.embeddings else None,
            "error": error and error.model_dump(),
            "model": result and result.model,
            "usage": total_usage(results),
            **({"truncated": True} if result and result.truncated else {}),
        }


class EmbeddingTable:
    """A Parquet file with the input's columns, and then each row's vector."""

    def __init__(self, source: Source) -> None:
        require("tables")
        self._source = source
        self._inputs: list[str] = []

    def check(self, rows: int, columns: list[str]) -> None:
        self._inputs = columns

    def write(self, entries: Entries, path: Path, tally: Tally) -> None:
        from mlxq_bulk.writers.parquet import write_parquet

        inputs = list(dict.fromkeys([*self._inputs, *self._source.more_columns]))
        kinds = {"embedding": array, "truncated": bool, "error": str}
        columns = [
            *map(Column, inputs),
            *(Column(free_name(n, inputs), k) for n, k in kinds.items()),
        ]

        def lines() -> Iterator[Line]:
            for _, row, rest in entries():
                vector, error = rest["output"], rest["error"]
                cause = error and f"{error['code']}: {error['message']}"
                own = [vector and array("f", vector), "truncated" in rest, cause]
                yield Line([*map(row.cells.get, inputs), *own])

        is_copied = self._source.format == "parquet"
        write_parquet(path, columns, lines, self._source.path if is_copied else None)
