"""What a sheet hides and what it shows beside its cells, whichever format it is in."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

Colour = tuple[int, ...]
"""It has red, green and blue, from 0 to 255."""
Place = tuple[int, int]
"""A row and a column, counted from 0."""

BLACK, WHITE = (0, 0, 0), (255, 255, 255)
ROWS, COLUMNS = 1 << 20, 1 << 14
"""No sheet has more than these."""
_PRINT_CODE = re.compile(r'&(?:(&)|"[^"]*"|K.{6}|\d+|([LCR])|.)')
_PAGE_NUMBER = re.compile(r"\bpage\s*(?:(?:of|/)\s*)?$", re.IGNORECASE)


class LeftOut(Enum):
    """Each kind of thing that a workbook's text leaves out has a noun, and any reason it needs."""

    SHEET = "hidden sheet", ""
    ROW = "hidden or filtered row", ""
    COLUMN = "hidden column", ""
    DRAWING = "hidden picture or shape", ""
    COMMENT = "hidden comment", ""
    STRUCK = "struck-out text", ""
    FAINT = "text in the colour of its background", ""
    BLANKED = "hidden value", "the format of the cell shows nothing"
    MERGED = "covered value", "a merged range shows only its first cell"
    UNCOMPUTED = (
        "formula",
        "the file holds 0 or nothing for a formula that was never computed;"
        " open and save it in a spreadsheet",
    )
    CHART = "chart", "mlxq does not read what a chart plots"
    OBJECT = "embedded object", "mlxq does not read a sheet's diagrams, controls or embedded files"
    PICTURE = "picture", "mlxq cannot get at a picture that is linked, in a cell or in an xls file"
    XLSB = "drawing or comment list", "mlxq reads only the cells of xlsb; save it as xlsx"

    def note(self, count: int) -> str:
        noun, reason = self.value
        plural = "s" * (count != 1)
        if self in (LeftOut.STRUCK, LeftOut.FAINT):
            return f"{noun} in {count:,} place{plural}"
        return f"{count:,} {noun}{plural}" + f": {reason}" * bool(reason)


class Font(NamedTuple):
    colour: Colour | None = None
    """It is None where it cannot be told."""
    is_struck: bool = False
    is_raised: bool = False


class Run(NamedTuple):
    text: str
    font: Font


class Style(NamedTuple):
    font: Font = Font()
    background: Colour | None = None
    format: str | None = None
    """The number format, for the cells of strict xlsx, which are read without one."""


class Range(NamedTuple):
    """The last row and the last column are part of it."""

    top: int
    left: int
    bottom: int
    right: int


class Label(NamedTuple):
    """A text outside the cells, such as a text box or a comment."""

    name: str
    runs: list[Run]
    cell: Place | None = None

    @classmethod
    def comment(cls, cell: Place, author: str | None, runs: list[Run]) -> "Label":
        author = (author or "").strip()
        return cls(f"Comment by {author}" if author else "Comment", runs, cell)

    @classmethod
    def margin(cls, name: str, coded: str) -> "Label":
        """Return a printed header or footer, without Excel's codes for its fonts and fields."""
        text = _PRINT_CODE.sub(lambda code: code[1] or " " * bool(code[2]), coded)
        return cls(name, [Run(_PAGE_NUMBER.sub("", text), Font())])


@dataclass
class Look:
    hidden_rows: set[int] = field(default_factory=set)
    hidden_columns: set[int] = field(default_factory=set)
    merged: list[Range] = field(default_factory=list)
    repainted: list[Range] = field(default_factory=list)
    """Here a rule or a table's style may give a cell other colours than its own."""
    styles: dict[Place, Style] = field(default_factory=dict)
    runs: dict[Place, list[Run]] = field(default_factory=dict)
    """The text of each cell that has more than one font."""
    unseen: dict[Place, LeftOut] = field(default_factory=dict)
    labels: list[Label] = field(default_factory=list)
    pictures: list[tuple[str, bytes]] = field(default_factory=list)
    left_out: Counter[LeftOut] = field(default_factory=Counter)


def colour_of(digits: str | None) -> Colour | None:
    """Read the last six hexadecimal digits, which may follow an alpha or a `#`."""
    try:
        return tuple(bytes.fromhex(digits[-6:])) if digits and len(digits) >= 6 else None
    except ValueError:
        return None


def runs_of(text: str, starts: Iterable[tuple[int, Font]], first: Font) -> list[Run]:
    """Split a text where each font starts. Excel counts those places in the units of UTF-16."""
    units = text.encode("utf-16-le", "replace")
    fonts = itertools.pairwise([(0, first), *starts, (len(units), first)])
    return [
        Run(units[2 * start : 2 * end].decode("utf-16-le", "replace"), font)
        for (start, font), (end, _) in fonts
    ]
