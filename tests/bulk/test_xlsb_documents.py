"""The text of an xlsb file is what its reader sees. No library writes one, so these tests do."""

import io
import struct
import zipfile

from tests.bulk.test_workbook_documents import seen

AUTOMATIC, THEMES_WHITE = bytes(8), bytes([3 << 1, 0, 0, 0, 0, 0, 0, 0])
NAVY = bytes([2 << 1 | 1, 0, 0, 0, 0, 0, 128, 255])
FONTS = {"plain": (0, AUTOMATIC), "struck": (0x08, AUTOMATIC), "white": (0, THEMES_WHITE)}
STYLES = {
    "plain": (0, 0, 0),
    "struck": (0, 1, 0),
    "white": (0, 2, 0),
    "white on navy": (0, 2, 1),
    "blanked": (164, 0, 0),
    "percent": (9, 0, 0),
}
"""Each has a number format, a font and a fill."""


def record(kind, body=b""):
    code = [kind] if kind < 128 else [kind & 127 | 128, kind >> 7]
    return bytes([*code, len(body)]) + body


def text(value):
    return struct.pack("<I", len(units := value.encode("utf-16-le")) // 2) + units


def row(number, *cells, flags=0, height=300):
    """A cell is a style and a value. An `int` stands for the shared string of that number."""
    records = record(0, struct.pack("<2IH3BI", number, 0, height, 0, flags, 0, 0))
    for column, (style, value) in enumerate(cells):
        head = struct.pack("<2I", column, list(STYLES).index(style))
        if isinstance(value, str):
            records += record(6, head + text(value))
        else:
            kind, form = (7, "<I") if isinstance(value, int) else (5, "<d")
            records += record(kind, head + struct.pack(form, value))
    return records


def links(**targets):
    schemas = "http://schemas.openxmlformats.org"
    each = "".join(
        f'<Relationship Id="{kind}" Target="{target}" '
        f'Type="{schemas}/officeDocument/2006/relationships/{kind}"/>'
        for kind, target in targets.items()
    )
    return f'<Relationships xmlns="{schemas}/package/2006/relationships">{each}</Relationships>'


def styles():
    def count(items):
        return struct.pack("<I", len(items))

    found = record(615, count([164])) + record(44, struct.pack("<H", 164) + text(";;;"))
    for flags, colour in FONTS.values():
        found += record(43, struct.pack("<4H4x", 220, flags, 400, 0) + colour)
    found += record(45, bytes(20)) + record(45, struct.pack("<I", 1) + NAVY + AUTOMATIC)
    found += record(47, struct.pack("<4H8x", 0xFFFF, 0, 1, 0)) + record(617, count(STYLES))
    return found + b"".join(record(47, struct.pack("<4H8x", 0, *each)) for each in STYLES.values())


def workbook(rows, before=b"", after=b""):
    sheet = record(148, struct.pack("<4I", 0, 2, 0, 5)) + before
    sheet += record(145) + rows + record(146) + after
    book = record(156, bytes(8) + text("worksheet") + text("March")) + record(144) + record(132)
    rich = b"\1" + text("🏠 Rent secret 725") + struct.pack("<I4H", 2, 8, 1, 15, 0)
    parts = {"styles": "styles.bin", "sharedStrings": "sharedStrings.bin"}
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("_rels/.rels", links(officeDocument="xl/workbook.bin"))
        archive.writestr("xl/workbook.bin", book)
        archive.writestr(
            "xl/_rels/workbook.bin.rels", links(worksheet="worksheets/sheet1.bin", **parts)
        )
        archive.writestr("xl/worksheets/sheet1.bin", sheet)
        archive.writestr("xl/styles.bin", styles())
        shared = record(159, struct.pack("<2I", 1, 1)) + record(19, rich)
        archive.writestr("xl/sharedStrings.bin", shared)
    return file.getvalue()


def test_hidden_rows_and_columns_are_left_out():
    rows = row(0, ("plain", "a"), ("plain", "secret"), ("plain", "b"))
    rows += row(1, ("plain", "secret"), flags=0x10) + row(2, ("plain", "secret"), height=0)
    data = workbook(rows, before=record(60, struct.pack("<4IH", 1, 1, 2000, 0, 1)))
    assert seen(data) == (
        ["Sheet: March", "a | b"],
        ["2 hidden or filtered rows", "1 hidden column"],
    )


def test_text_that_is_struck_out_or_invisible_is_left_out():
    rows = row(0, ("white on navy", "Total"), ("percent", 0.15), ("plain", 0))
    rows += row(1, ("struck", "secret"), ("white", "secret"), ("blanked", "secret"))
    lines, notes = seen(workbook(rows))
    assert lines == ["Sheet: March", "Total | 15% | 🏠 Rent 725"]
    assert notes == [
        "struck-out text in 2 places",
        "text in the colour of its background in 1 place",
        "1 hidden value",
    ]


def test_white_text_stays_where_a_rule_may_paint_its_cell():
    rules = record(461, struct.pack("<7I", 1, 0, 1, 0, 0, 1, 1))
    data = workbook(row(0, ("white", "secret"), ("white", "Due")), after=rules)
    assert seen(data)[0] == ["Sheet: March", "Due"]
