"""An input that is a DataFrame, an Arrow table or a list of dicts."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mlxq.errors import SetupError
from mlxq.frames import column_names, rows_of, with_named_index
from mlxq_bulk.readers.header import NoHeader
from mlxq_bulk.readers.source import Source
from mlxq_bulk.rows import ReadOptions, Row
from mlxq_bulk.template import ColumnError, find_column


class FrameSource(Source):
    def __init__(self, frame: Any, how: ReadOptions, is_whole: bool) -> None:
        """Unless `is_whole`, the rows have only the prompt's columns."""
        super().__init__(Path(), "the frame", how)
        if how != ReadOptions(how.columns, is_long=how.is_long):
            raise SetupError("the options for reading a file do not apply to a frame")
        self._frame = with_named_index(frame) if is_whole else frame
        self.columns = column_names(self._frame)
        if len(frame) and not self.columns:
            raise SetupError("the frame has rows, but no columns")
        every = dict.fromkeys(self.columns)
        try:
            needed = {find_column(name, every) for name in how.columns} if every else set()
        except ColumnError as error:
            raise NoHeader(str(error), ". Name one in the prompt") from None
        self._names = [name for name in every if is_whole or name in needed]

    def _rows(self) -> Iterator[Row]:
        for place, cells in enumerate(rows_of(self._frame, self._names)):
            yield Row.of(f"row {place}", cells)
