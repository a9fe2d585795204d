"""Reads the fonts, fills and number formats of xlsb."""

from collections import defaultdict

from openpyxl.styles.numbers import BUILTIN_FORMATS

from mlxq_documents.workbooks.looks.look import BLACK, WHITE, Colour, Font, Run, Style, runs_of
from mlxq_documents.workbooks.looks.package import Part
from mlxq_documents.workbooks.looks.palette import Palette
from mlxq_documents.workbooks.looks.xlsb_records import integer, records, string
from mlxq_documents.workbooks.sheets import LOCAL_FORMATS

_FONT, _FORMAT, _FILL, _STYLE, _INDEXED_COLOUR, _STYLES_OF_CELLS = 43, 44, 45, 47, 475, 617
_STRUCK, _RAISED, _SOLID, _HAS_RUNS = 0x08, 1, 1, 0x01
_AUTOMATIC, _INDEXED, _RGB, _THEMED = range(4)


class Styles:
    def __init__(self, workbook: Part) -> None:
        found: defaultdict[int, list[bytes]] = defaultdict(list)
        for kind, body in (each for part in workbook.linked("styles") for each in records(part)):
            found[kind].append(body)
            if kind == _STYLES_OF_CELLS:  # The styles before it are only their parents.
                found[_STYLE].clear()
        self._palette = Palette(workbook, [body[:3].hex() for body in found[_INDEXED_COLOUR]])
        self._fonts = dict(enumerate(map(self._font, found[_FONT])))
        fills = dict(enumerate(map(self._fill, found[_FILL])))
        own = {integer(body, 0, 2): string(body[2:])[0] for body in found[_FORMAT]}
        formats = BUILTIN_FORMATS | LOCAL_FORMATS | own
        self.of_cells = {
            at: Style(
                self._fonts.get(integer(body, 4, 2), Font()),
                fills.get(integer(body, 6, 2)),
                formats.get(integer(body, 2, 2)),
            )
            for at, body in enumerate(found[_STYLE])
        }

    def runs(self, rich: bytes, font: Font) -> list[Run]:
        """The text before the first run has the cell's font."""
        text, rest = string(rich[1:])
        places = range(4, len(rest), 4)[: integer(rest, 0, 4)]
        fonts = (self._fonts.get(integer(rest, at + 2, 2), Font()) for at in places)
        return runs_of(text, zip((integer(rest, at, 2) for at in places), fonts, strict=True), font)

    def _font(self, body: bytes) -> Font:
        is_struck, is_raised = integer(body, 2, 2) & _STRUCK, integer(body, 6, 2) == _RAISED
        return Font(self._colour(body[12:20]), bool(is_struck), is_raised)

    def _fill(self, body: bytes) -> Colour | None:
        """A gradient or a pattern has no one colour."""
        return {0: WHITE, _SOLID: self._colour(body[4:12])}.get(integer(body, 0, 4))

    def _colour(self, data: bytes) -> Colour | None:
        kind, number = integer(data, 0, 1) >> 1, str(integer(data, 1, 1))
        tint = max(-1, int.from_bytes(data[2:4], "little", signed=True) / 0x7FFF)
        if kind == _AUTOMATIC:
            return BLACK
        theme, index = number * (kind == _THEMED), number * (kind == _INDEXED)
        return self._palette.colour(tint, theme, data[4:7].hex() * (kind == _RGB), index)


def has_runs(rich: bytes) -> bool:
    return bool(integer(rich, 0, 1) & _HAS_RUNS)
