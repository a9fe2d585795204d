"""Makes documents in each format, with the libraries that users' own programs write them with."""

import io
import struct
import uuid
import zipfile
from email.message import EmailMessage

LETTER = "Harbour Supplies"
TABLE = [["Item", "Qty", "Price"], ["Rope", "2", "450.00"], ["Brass lamp", "11", "8.25"]]


def saved(save):
    save(file := io.BytesIO())
    return file.getvalue()


def pdf(*pages, **options):
    """A page is a text, an image, or a function that draws on reportlab's canvas."""
    from reportlab.lib.utils import ImageReader
    from reportlab.pdfgen.canvas import Canvas

    canvas = Canvas(file := io.BytesIO(), invariant=True, **options)
    for page in pages:
        if callable(page):
            page(canvas)
        elif isinstance(page, str):
            for number, line in enumerate(page.splitlines()):
                canvas.drawString(60, 780 - 16 * number, line)
        else:
            canvas.drawImage(ImageReader(page), 0, 0, 595, 842, preserveAspectRatio=True)
        canvas.showPage()
    canvas.save()
    return file.getvalue()


def table_by_columns(canvas, top=740):
    """Draws from the last cell to the first, so that only their places give the order."""
    for column in reversed(range(3)):
        for row in reversed(range(3)):
            canvas.drawString(60 + 110 * column, top - 20 * row, TABLE[row][column])
    canvas.drawString(60, top + 22, LETTER)


def scan():
    import pypdfium2

    data = pdf(lambda canvas: table_by_columns(canvas, 90), pagesize=(400, 150))
    return pypdfium2.PdfDocument(data)[0].render(scale=1.5).to_pil()


def image(picture, format="PNG", **options):
    return saved(lambda file: picture.save(file, format, **options))


def docx(picture=None):
    from docx import Document

    document = Document()
    if picture:
        document.add_picture(io.BytesIO(picture))
        return saved(document.save)
    document.sections[0].header.paragraphs[0].text = LETTER
    table = document.add_table(3, 3)
    for row, cells in zip(table.rows, TABLE, strict=True):
        for cell, text in zip(row.cells, cells, strict=True):
            cell.text = text
    document.add_paragraph("Pay <soon> & well.")
    return saved(document.save)


def pptx():
    from pptx import Presentation

    deck = Presentation()
    deck.slides.add_slide(deck.slide_layouts[5]).shapes.title.text = LETTER
    table = (
        deck.slides.add_slide(deck.slide_layouts[6]).shapes.add_table(3, 3, 0, 0, 900, 900).table
    )
    for row, cells in enumerate(TABLE):
        for column, text in enumerate(cells):
            table.cell(row, column).text = text
    return saved(deck.save)


def html(more=""):
    rows = "".join(f"<tr>{''.join(f'<td>{c}</td>' for c in cells)}</tr>" for cells in TABLE)
    return (
        "<!doctype html><head><style>p {color: teal}</style><script>var teal</script></head>"
        f'<h1>{LETTER}</h1><p style="display: none">teal</p><p hidden>teal</p>'
        f"<table>{rows}</table>{more}"
    )


def eml(body="See the attachment.", subtype="plain", **attachments):
    message = EmailMessage()
    message["From"], message["Subject"] = "Zoë <zoe@example.com>", "Your order"
    message.set_content(body, subtype=subtype, cte="base64")
    for name, data in attachments.items():
        kind = {"maintype": "application", "subtype": "octet-stream"}
        message.add_attachment(data, filename=name.replace("_", "."), **kind)
    return message.as_bytes()


def compound(streams):
    from pycfb import CFBWriter

    streams = {name.rpartition("/")[0]: None for name in streams if "/" in name} | streams
    return bytes(CFBWriter(list(streams), list(streams.values()), uuid.UUID(int=0)).data)


def msg(body, name, data):
    """Outlook's format has a stream for each property, and a stream that lists them."""

    def storage(folder, header, properties):
        streams, listing = {}, header
        for number, value in properties.items():
            tag = number << 16 | (0x1F if isinstance(value, str) else 0x102)
            raw = value.encode("utf-16-le") if isinstance(value, str) else value
            streams[f"{folder}__substg1.0_{tag:08X}"] = raw
            listing += struct.pack("<IIQ", tag, 6, len(raw))
        return streams | {f"{folder}__properties_version1.0": listing}

    said = {0x37: "Your order", 0x1000: body, 0xC1F: "zoe@example.com"}
    return compound(
        storage("", struct.pack("<8x4I8x", 0, 1, 0, 1), said)
        | storage("__attach_version1.0_#00000000/", bytes(8), {0x3707: name, 0x3701: data})
    )


def xlsx(rows):
    """A cell is a value, or a value with its number format."""
    import openpyxl

    book = openpyxl.Workbook()
    for row, column, value, code in _cells(rows):
        book.active.cell(row + 1, column + 1, value).number_format = code
    return saved(book.save)


def xls(rows):
    import xlwt

    book = xlwt.Workbook()
    sheet = book.add_sheet("Data")
    for row, column, value, code in _cells(rows):
        sheet.write(row, column, value, xlwt.easyxf(num_format_str=code))
    return saved(book.save)


def ods(rows):
    """A cell is a text, or a number with the text that the sheet shows. Both ends are padded."""

    def cell(value):
        kind = "string" if isinstance(value, str) else f'float" office:value="{value[0]}'
        text = value if isinstance(value, str) else value[1]
        inner = f"<text:p>{text}</text:p>"
        return f'<table:table-cell office:value-type="{kind}">{inner}</table:table-cell>'

    padding = '<table:table-cell table:number-columns-repeated="1000"/>'
    lines = [
        f"<table:table-row>{''.join(map(cell, row))}{padding}</table:table-row>" for row in rows
    ]
    empty = f'<table:table-row table:number-rows-repeated="{{}}">{padding}</table:table-row>'
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    content = (
        f"<office:document-content {spaces}><office:body><office:spreadsheet>"
        f'<table:table table:name="Data">{empty.format(2)}{"".join(lines)}{empty.format(1_000_000)}'
        "</table:table></office:spreadsheet></office:body></office:document-content>"
    )
    kind = "application/vnd.oasis.opendocument.spreadsheet"
    return zipped({"mimetype": kind, "content.xml": content, "META-INF/manifest.xml": "<a/>"})


def zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def edited(data, old, new):
    """Return a zip file with a text replaced in each of its members."""
    archive = zipfile.ZipFile(io.BytesIO(data))
    members = {name: archive.read(name) for name in archive.namelist()}
    assert any(old in member for member in members.values())
    return zipped({name: member.replace(old, new) for name, member in members.items()})


def _cells(rows):
    for row, cells in enumerate(rows):
        for column, cell in enumerate(cells):
            yield row, column, *(cell if isinstance(cell, tuple) else (cell, "General"))
