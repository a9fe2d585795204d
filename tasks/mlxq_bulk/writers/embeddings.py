"""Writes the table of `mlxq embed`: the input's columns, and then each row's vector."""

from array import array
from collections.abc import Iterator
from pathlib import Path

from mlxq.extras import require
from mlxq_bulk.writers import Column, Line, free_name
from mlxq_bulk.writers.contents import Contents


class EmbeddingWriter:
    choices = None

    def check(self, rows: int, columns: list[str]) -> None:
        require("tables")

    def write(self, path: Path, contents: Contents) -> None:
        from mlxq_bulk.writers.parquet import write_parquet

        inputs, kinds = contents.inputs, {"embedding": array, "truncated": bool, "error": str}
        own = [Column(free_name(name, inputs), kind) for name, kind in kinds.items()]

        def lines() -> Iterator[Line]:
            for entry in contents.unrecorded():
                answer = entry.answer
                cells = [
                    answer.output and array("f", answer.output),
                    bool(answer.truncated),
                    answer.cause,
                ]
                yield Line([*map(entry.row.cells.get, inputs), *cells])

        write_parquet(path, [*map(Column, inputs), *own], lines, contents.original)
