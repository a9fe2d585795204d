"""Finds a table's header, and names the cells below it."""

from collections.abc import Sequence
from typing import Any

from mlxq.errors import SetupError
from mlxq.text import as_text, folded
from mlxq_bulk.rows import ReadOptions

TOP_ROWS = 100
"""The header is looked for among this many rows."""

Cells = Sequence[Any]


class NoHeader(SetupError):
    """No row has the columns that were asked for. `cause` says so without advice on flags."""

    def __init__(self, cause: str, advice: str = "") -> None:
        super().__init__(cause + advice)
        self.cause = cause


def find_header(top: list[Cells], reading: ReadOptions) -> int | None:
    """Return the index of the first row with the prompt's columns. Raises if that is ambiguous."""
    wanted = set(map(folded, reading.columns))
    found = [i for i, cells in enumerate(top) if wanted <= set(_folded(cells)) and filled(cells)]
    if reading.header_row:
        return reading.header_row - 1 if reading.header_row - 1 in found else None
    if not found:
        return None
    at = found[0]
    if wider := [i for i in found[1:2] if filled(top[i]) > filled(top[at])]:
        # A title may be the very word that names a column.
        if filled(top[at]) > 1 or any(map(filled, top[at + 1 : wider[0]])):
            raise _in_doubt(f"its header could be row {at + 1} or row {wider[0] + 1}")
        at = wider[0]
    if at and filled(top[at - 1]) >= max(2, filled(top[at])):
        names = _names(max(top[: at + 1], key=filled))
        raise _in_doubt(f"row {at + 1} has the prompt's columns, but they may be {names} above it")
    return at


def no_header(top: list[Cells], reading: ReadOptions) -> NoHeader:
    """Return the error for a missing column. It lists the row that looks most like a header."""
    rows = top[reading.header_row - 1 : reading.header_row] if reading.header_row else top
    likeliest = max(rows, key=filled, default=())
    if not filled(likeliest):
        return NoHeader("it is empty" if not reading.header_row else "--header-row is empty")
    missing = [column for column in reading.columns if folded(column) not in _folded(likeliest)]
    return NoHeader(
        f"there is no column {(missing or reading.columns)[0]!r}. The columns are: "
        f"{_names(likeliest)}",
        ". Name one in --prompt. If those are not its columns, give "
        "--header-row. For plain text, give --format lines, or --format document if it is one text",
    )


def _in_doubt(why: str) -> SetupError:
    return SetupError(f"{why}; give --header-row with the header's number")


def _names(cells: Cells) -> str:
    return ", ".join(as_text(cell).strip()[:60] for cell in cells[:50] if filled([cell]))


def filled(cells: Cells) -> int:
    return sum(
        cell is not None and (not isinstance(cell, str) or bool(cell.strip())) for cell in cells
    )


class Header:
    def __init__(self, cells: Cells, reading: ReadOptions) -> None:
        given = [as_text(cell).strip() for cell in cells]
        firsts = {name: index for index, name in reversed(list(enumerate(given)))}
        for column in reading.columns:
            if given.count(column) > 1:
                raise SetupError(f"it has two columns named {column!r}; rename one")
        self._taken = set(given)
        self._named = [bool(name) for name in given]
        self.names = [
            name if name and firsts[name] == i else self._free(name or "column", i)
            for i, name in enumerate(given)
        ]
        self.width = len(given)

    def name(self, cells: Cells, blank: Any) -> dict[str, Any]:
        """Return a row's cells by name.

        A column with no name is included only if its cell is filled.
        """
        while len(self.names) < len(cells):
            self.names.append(self._free("column", len(self.names)))
            self._named.append(False)
        padded = [*cells, *[blank] * (self.width - len(cells))]
        columns = zip(self.names, self._named, padded, strict=False)
        return {name: cell for name, is_named, cell in columns if is_named or filled([cell])}

    def _free(self, stem: str, index: int) -> str:
        name = f"{stem}_{index + 1}"
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name


def _folded(cells: Cells) -> list[str]:
    return [folded(as_text(cell)) for cell in cells]
