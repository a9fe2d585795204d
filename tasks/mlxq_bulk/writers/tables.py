"""Writes an extraction's table in the format that its file's name asks for."""

import logging
from pathlib import Path

from mlxq.errors import SetupError
from mlxq.extras import require
from mlxq_bulk.database.exports import Export
from mlxq_bulk.fields import Field
from mlxq_bulk.plans.extraction import ExtractionPlan
from mlxq_bulk.tally import Tally
from mlxq_bulk.writers import EXCEL_ROWS
from mlxq_bulk.writers.contents import Contents
from mlxq_bulk.writers.delimited import write_delimited
from mlxq_bulk.writers.table import Table

log = logging.getLogger("mlxq.bulk")

SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet")
EXCEL_COLUMNS = 16_384


class TableWriter:
    def __init__(
        self, suffix: str, plan: ExtractionPlan, doubt: float, explode: Field | None
    ) -> None:
        self._suffix, self._settings = suffix, (plan, doubt, explode)
        self.choices = [plan.reading, doubt, explode and explode.path]
        if suffix in (".xlsx", ".parquet"):
            require("tables")

    def check(self, rows: int, columns: list[str]) -> None:
        contents = Contents(lambda: iter(()), Tally(rows), columns, Export(path=""))
        width = len(Table(*self._settings, contents).columns)
        if self._suffix == ".xlsx" and (rows >= EXCEL_ROWS or width > EXCEL_COLUMNS):
            raise SetupError(
                f"a sheet holds {EXCEL_ROWS - 1:,} rows below its header and {EXCEL_COLUMNS:,} "
                f"columns, and this needs {rows:,} and {width:,}; write .csv or .parquet"
            )

    def write(self, path: Path, contents: Contents) -> None:
        # A CSV that a spreadsheet has not saved holds no formula but those typed into it.
        has_formulas = self._suffix == ".xlsx" or (
            self._suffix != ".parquet" and contents.is_output
        )
        table = Table(*self._settings, contents, has_formulas)
        assert contents.export
        contents.export.layout = table.layout
        if self._suffix == ".xlsx":
            from mlxq_bulk.writers.workbook import write_workbook

            write_workbook(path, table, contents)
        elif self._suffix == ".parquet":
            from mlxq_bulk.writers.parquet import write_parquet

            is_copied = (
                not self._settings[2]
                and table.layout.columns[: len(contents.inputs)] == contents.inputs
            )
            write_parquet(
                path, table.columns, table.lines, contents.original if is_copied else None
            )
        else:
            write_delimited(
                path, table.columns, table.lines(), "," if self._suffix == ".csv" else "\t"
            )
        report(table)
        if table.warnings and contents.saved:
            contents.saved.needs_a_copy = True


def report(table: Table) -> None:
    for wish, name in table.renamed.items():
        log.warning("There is a column %r already, so the new one is %r.", wish, name)
    if table.by_position and table.have_rows_moved:
        cause = "refers to other rows by their numbers, and the rows have moved; check it"
        table.warnings[cause] = table.by_position
    for warning, cell in table.warnings.items():
        log.warning("The formula in %s, and any like it, %s.", cell, warning)
