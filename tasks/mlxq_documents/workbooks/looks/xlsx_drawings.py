"""Reads the text boxes, the pictures and the titles of charts that lie on a sheet of xlsx."""

import io
from collections.abc import Iterator
from pathlib import PurePosixPath
from xml.etree.ElementTree import Element

from PIL import Image

from mlxq_documents.pages import MAX_PIXELS
from mlxq_documents.workbooks.looks.look import Font, Label, LeftOut, Look, Run
from mlxq_documents.workbooks.looks.package import Part, is_on, name_of


def add_drawing(drawing: Part, look: Look) -> None:
    for shape, is_hidden in _shapes(drawing.xml(), look, False):
        runs = _runs(shape)
        if is_hidden:
            look.left_out[LeftOut.DRAWING] += bool(runs) or name_of(shape) != "sp"
        elif name_of(shape) == "graphicFrame":
            charts = [drawing.named_by(tag) for tag in shape.iterfind(".//{*}chart")]
            look.left_out[LeftOut.CHART if charts else LeftOut.OBJECT] += 1
            for chart in filter(None, charts):
                look.labels += map(_title, chart.xml().iterfind(".//{*}title"))
        else:
            look.labels.append(Label("Text box", runs))
            for fill in shape.iterfind(".//{*}blipFill"):
                _add_picture(drawing, fill, look)


def _shapes(parent: Element, look: Look, is_hidden: bool) -> Iterator[tuple[Element, bool]]:
    is_hidden |= any(is_on(tag.get("hidden")) for tag in parent.iterfind("*/{*}cNvPr"))
    if name_of(parent) in ("sp", "pic", "graphicFrame"):
        yield parent, is_hidden
    elif name_of(parent) != "Fallback":  # It repeats the shape beside it, for older programs.
        is_hidden |= _is_folded(parent, "row", look.hidden_rows)
        is_hidden |= _is_folded(parent, "col", look.hidden_columns)
        for child in parent:
            yield from _shapes(child, look, is_hidden)


def _is_folded(anchor: Element, axis: str, hidden: set[int]) -> bool:
    """A shape that is sized with its cells vanishes with them."""
    first, last = (anchor.findtext(f"{{*}}{end}/{{*}}{axis}") for end in ("from", "to"))
    if not first or not last or anchor.get("editAs", "twoCell") != "twoCell":
        return False
    return all(at in hidden for at in range(int(first), max(int(last), int(first) + 1)))


def _runs(shape: Element) -> list[Run]:
    runs = []
    for paragraph in shape.iterfind(".//{*}p"):
        for tag in paragraph:
            own = next((each.attrib for each in tag.iterfind("{*}rPr")), {})
            is_raised = not own.get("baseline", "0").startswith(("0", "-"))
            font = Font(None, own.get("strike", "noStrike") != "noStrike", is_raised)
            runs.append(Run("\n" if name_of(tag) == "br" else tag.findtext("{*}t", ""), font))
        runs.append(Run("\n", Font()))
    return runs if any(run.text.strip() for run in runs) else []


def _title(title: Element) -> Label:
    from_cells = [Run(tag.text or "", Font()) for tag in title.iterfind(".//{*}v")]
    return Label("Chart title", _runs(title) or from_cells)


def _add_picture(drawing: Part, fill: Element, look: Look) -> None:
    for blip in fill.iterfind("{*}blip"):
        if part := drawing.named_by(blip, "embed"):
            data = _cropped(part.archive.read(part.name), fill.find("{*}srcRect"))
            look.pictures.append((PurePosixPath(part.name).name, data))
        else:
            look.left_out[LeftOut.PICTURE] += 1


def _cropped(data: bytes, crop: Element | None) -> bytes:
    if crop is None or not crop.attrib:
        return data
    try:
        left, top, right, bottom = (max(0, int(crop.get(side, 0))) / 100_000 for side in "ltrb")
        with Image.open(io.BytesIO(data)) as image:
            width, height = image.size
            if width * height > MAX_PIXELS:
                return data
            box = left * width, top * height, (1 - right) * width, (1 - bottom) * height
            image.crop(box).convert("RGBA").save(file := io.BytesIO(), "PNG")
            return file.getvalue()
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return data  # The reader of pictures says what is wrong with it.
