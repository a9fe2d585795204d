"""Reads the fonts and fills of xlsx. openpyxl's stylesheet refuses what many programs write."""

from xml.etree.ElementTree import Element

from mlxq_documents.workbooks.looks.look import BLACK, WHITE, Colour, Font, Run, Style
from mlxq_documents.workbooks.looks.package import Part, is_on
from mlxq_documents.workbooks.looks.palette import Palette
from mlxq_documents.workbooks.xlsx import number_formats, unescaped


class Styles:
    def __init__(self, workbook: Part) -> None:
        sheet = next((part.xml() for part in workbook.linked("styles")), Element(""))
        own = [tag.get("rgb") for tag in sheet.iterfind("*/{*}indexedColors/*")]
        self._palette = Palette(workbook, own)
        fonts = {str(at): self._font(tag) for at, tag in enumerate(sheet.iterfind("{*}fonts/*"))}
        fills = {str(at): self._fill(tag) for at, tag in enumerate(sheet.iterfind("{*}fills/*"))}
        formats = number_formats(sheet)
        self.of_cells = {
            str(at): Style(
                fonts.get(tag.get("fontId", "0"), Font()),
                fills.get(tag.get("fillId", "0")),
                formats.get(at),
            )
            for at, tag in enumerate(sheet.iterfind("{*}cellXfs/*"))
        }

    def runs(self, text: Element, font: Font) -> list[Run]:
        """A run that has no font of its own has the cell's."""
        return [
            Run(unescaped(words), font if (own := run.find("{*}rPr")) is None else self._font(own))
            for run in (text, *text.iterfind("{*}r"))
            if (words := run.findtext("{*}t"))
        ]

    def _font(self, font: Element) -> Font:
        colour = font.find("{*}color")
        return Font(
            BLACK if colour is None else self._colour(colour),
            any(is_on(tag.get("val", "1")) for tag in font.iterfind("{*}strike")),
            font.find("{*}vertAlign[@val='superscript']") is not None,
        )

    def _fill(self, fill: Element) -> Colour | None:
        """A gradient or a pattern has no one colour."""
        if (solid := fill.find("{*}patternFill[@patternType='solid']")) is not None:
            return next(map(self._colour, solid.iterfind("{*}fgColor")), BLACK)
        is_empty = all(tag.get("patternType", "none") == "none" for tag in fill)
        return WHITE if is_empty and fill.find("{*}gradientFill") is None else None

    def _colour(self, tag: Element) -> Colour | None:
        names = (tag.get(name, "") for name in ("theme", "rgb", "indexed"))
        return self._palette.colour(float(tag.get("tint") or 0), *names)
