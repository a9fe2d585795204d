"""Reads what Word and PowerPoint both hold: charts, SmartArt and embedded objects."""

import contextlib
import io
from collections import defaultdict

import olefile
from openpyxl.styles.numbers import is_date_format
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel

from mlxq_documents.office.content import Content, block
from mlxq_documents.office.package import NOTHING, Element, Part, first, is_on, whole
from mlxq_documents.pages import table_text

Points = dict[int, str]


def chart(part: Part) -> str:
    """Return a chart's titles, and the values that it was last drawn from as a table."""
    root = part.root
    is_1904 = is_on(first(root, "date1904"))
    data = {each.get("id"): each for each in root.iterfind("chartData/data")}
    tables: dict[tuple[tuple[int, str], ...], list[tuple[str, Points]]] = defaultdict(list)
    for series in root.xpath("chart/plotArea/*/ser | chart/plotArea/*/series"):
        source = data.get(first(series, "dataId").get("val"), series)
        labels, values = (
            _points(next(iter(source.xpath(path)), NOTHING), is_1904)
            for path in ("cat | xVal | strDim", "val | yVal | numDim")
        )
        tables[tuple(labels.items())].append((_words(first(series, "tx")), values))
    lines = [_words(title) for title in root.iter("title")]
    for shared, columns in tables.items():
        labels = dict(shared)
        places = sorted({place for _, values in columns for place in values})
        rows = [[labels.get(at, ""), *(v.get(at, "") for _, v in columns)] for at in places]
        lines.append(table_text([["", *(name for name, _ in columns)], *rows]))
    return block("\n".join(filter(None, lines)))


def _points(source: Element, is_1904: bool) -> Points:
    code, found = source.findtext(".//formatCode") or "", dict[int, str]()
    for point in source.iter("pt"):
        text, place = point.findtext("v") or point.text or "", whole(point.get("idx"))
        if source.find(".//numCache") is not None:
            text = _number(text, point.get("formatCode", code), is_1904)
        found[place] = f"{text} {found.get(place, '')}".strip()  # Labels may have several levels.
    return found


def _number(text: str, code: str, is_1904: bool) -> str:
    with contextlib.suppress(ValueError, OverflowError):
        number = float(text)
        if is_date_format(code):
            moment = from_excel(number, MAC_EPOCH if is_1904 else WINDOWS_EPOCH)
            return str(moment).removesuffix(" 00:00:00")
        return f"{number * 100:.13g}%" if code.endswith("%") else f"{number:.15g}"
    return text


def _words(element: Element) -> str:
    lines = ("".join(line.xpath("*/t/text() | self::v/text()")) for line in element.iter("p", "v"))
    return " ".join(dict.fromkeys(filter(None, lines)))


def smart_art(part: Part) -> str:
    """Return a line for each box, with a parent before its children."""
    texts = {point.get("modelId"): _words(point) for point in part.root.iterfind("ptLst/pt")}
    links = part.root.xpath("cxnLst/cxn[not(@type) or @type='parOf']")
    children = defaultdict(list)
    for link in sorted(links, key=lambda link: -whole(link.get("srcOrd"))):
        children[link.get("srcId")].append(link.get("destId"))
    lines, waiting = [], [*reversed(texts), *part.root.xpath("ptLst/pt[@type='doc']/@modelId")]
    while waiting:
        lines.append(texts.pop(point := waiting.pop(), ""))
        waiting += children.pop(point, [])
    return block("\n".join(filter(None, lines)))


def embedded(part: Part, content: Content) -> str:
    """Office wraps a PDF, and the files of some other programs, in a compound file."""
    data = part.data
    if data.startswith(olefile.MAGIC):
        with contextlib.suppress(OSError), olefile.OleFileIO(io.BytesIO(data)) as wrapper:
            for stream in filter(wrapper.exists, ("Package", "CONTENTS", "package_stream")):
                data = wrapper.openstream(stream).read()
    return content.file(part.name, data)
