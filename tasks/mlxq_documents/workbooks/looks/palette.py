"""The colours that an xlsx or xlsb file names by their number."""

import colorsys
from collections.abc import Sequence

from openpyxl.styles.colors import COLOR_INDEX

from mlxq_documents.workbooks.looks.look import BLACK, WHITE, Colour, colour_of
from mlxq_documents.workbooks.looks.package import Part

_THEME = ("lt1", "dk1", "lt2", "dk2", *(f"accent{n}" for n in range(1, 7)), "hlink", "folHlink")


class Palette:
    def __init__(self, workbook: Part, own: Sequence[str | None]) -> None:
        """`own` has the workbook's indexed colours, in hexadecimal digits, if it defines any."""
        self._theme: dict[str, Colour | None] = {"0": WHITE, "1": BLACK}
        for theme in map(Part.xml, workbook.linked("theme")):
            for index, name in enumerate(_THEME):
                for tag in theme.iterfind(f"*/{{*}}clrScheme/{{*}}{name}/*"):
                    self._theme[str(index)] = colour_of(tag.get("lastClr") or tag.get("val"))
        self._indexed = {str(at): colour_of(rgb) for at, rgb in enumerate(own or COLOR_INDEX)}
        self._indexed |= {"64": BLACK, "65": WHITE}

    def colour(self, tint: float, theme: str = "", rgb: str = "", index: str = "") -> Colour | None:
        """A tint of 1 makes any colour white, and one of -1 makes it black."""
        colour = self._theme.get(theme) or colour_of(rgb) or self._indexed.get(index)
        if not colour or not tint:
            return colour
        hue, light, saturation = colorsys.rgb_to_hls(*(channel / 255 for channel in colour))
        light = light * (1 - abs(tint)) + max(tint, 0)
        return tuple(round(255 * each) for each in colorsys.hls_to_rgb(hue, light, saturation))
