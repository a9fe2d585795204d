"""What each kind of document gives as its text."""

import email
import email.policy
import random
import re
import socket

import pytest
from PIL import Image

from mlxq_documents.pages import Page, Skipped, Unreadable
from mlxq_documents.reading import Reading
from tests import documents as make

ROWS = ["Item Qty Price", "Rope 2 450.00", "Brass lamp 11 8.25"]


def pages(name, data):
    return list(Reading().file(name, data if isinstance(data, bytes) else data.encode()))


def text(name, data):
    return "\n".join(page[0] for page in pages(name, data))


def assert_has_the_table(found):
    lines = [" ".join(line.replace("|", " ").split()) for line in found.splitlines()]
    assert [line for line in lines if line in (make.LETTER, *ROWS)] == [make.LETTER, *ROWS], found
    assert "2 450" not in found  # That would read as one number.


def sideways(canvas):
    canvas.translate(800, 0)
    canvas.rotate(90)
    make.table_by_columns(canvas, 400)


FILES = {
    "a.pdf": lambda: make.pdf(make.table_by_columns),
    "turned.pdf": lambda: make.pdf(sideways),
    "a.docx": make.docx,
    "a.pptx": make.pptx,
    "a.html": make.html,
    "a.xlsx": lambda: make.xlsx([[make.LETTER], *make.TABLE]),
    "a.xls": lambda: make.xls([[make.LETTER], *make.TABLE]),
    "a.ods": lambda: make.ods([[make.LETTER], *make.TABLE]),
    "body.eml": lambda: make.eml(make.html(), "html"),
    "a.eml": lambda: make.eml(order_pdf=make.pdf(make.table_by_columns)),
    "forwarded.eml": lambda: make.eml(first_eml=make.eml(order_docx=make.docx())),
    "a.msg": lambda: make.msg("See the attachment.", "order.docx", make.docx()),
}


@pytest.mark.parametrize("name", FILES)
def test_a_table_keeps_its_rows_under_any_name(name):
    data = FILES[name]()
    for called in (name, name.upper(), "download"):
        assert_has_the_table(found := text(called, data))
        assert "teal" not in found


SCANS = {
    "a.png": lambda scan: make.image(scan),
    "skewed.jpg": lambda scan: make.image(scan.rotate(4, expand=True, fillcolor="white"), "JPEG"),
    "sideways.png": lambda scan: make.image(scan.rotate(90, expand=True)),
    "a.pdf": lambda scan: make.pdf(scan),
    "pasted.docx": lambda scan: make.docx(make.image(scan)),
}


@pytest.mark.parametrize("name", SCANS)
@pytest.mark.long
def test_a_scan_goes_through_ocr(name):
    (page,) = (page for page in pages(name, SCANS[name](make.scan())) if page.text)
    assert page.is_from_ocr
    assert_has_the_table(page.text)


def test_only_the_pages_without_a_text_layer_go_through_ocr():
    def stamped(canvas):
        canvas.drawInlineImage(make.scan(), 0, 0)
        canvas.drawString(9, 9, "p. 3")

    found = pages("a.pdf", make.pdf("One", "", stamped, pagesize=(600, 820)))
    assert [page.is_from_ocr for page in found] == [False, False, True]
    assert (found[0].text, found[1].text) == ("One", "")


def test_each_page_of_a_tiff_is_read():
    scan = make.scan().convert("L")
    data = make.image(Image.new("L", (50, 50), 255), "TIFF", save_all=True, append_images=[scan])
    first, second = pages("fax.tif", data)
    assert first.text == ""
    assert_has_the_table(second.text)


def test_columns_of_prose_are_read_one_after_the_other():
    words = "the tenant shall keep these rooms in order {}"

    def draw(canvas):
        canvas.drawString(200, 800, "Lease of the rooms over the bakery in the square")
        for number in range(16):
            column, row = divmod(number, 8)
            canvas.drawString(50 + 260 * column, 770 - 14 * row - 5 * column, words.format(number))

    lines = list(filter(None, text("a.pdf", make.pdf(draw)).splitlines()))
    assert lines[1:] == [words.format(number) for number in range(16)]


def test_what_was_typed_into_a_form_is_read():
    def draw(canvas):
        canvas.drawString(60, 705, "Name:")
        canvas.acroForm.textfield(value="Ada Byron", x=120, y=700, height=18)

    assert text("a.pdf", make.pdf(draw)).split() == ["Name:", "Ada", "Byron"]


def test_text_in_a_word_document_stays_as_it_is():
    assert text("a.docx", make.docx()).endswith("Pay <soon> & well.")


@pytest.mark.parametrize(
    ("name", "data", "expected"),
    [
        ("a.html", '<meta charset="shift_jis"><p>請求書'.encode("shift_jis"), "請求書"),
        ("a.html", "<p>Café, £5".encode(), "Café, £5"),
        ("a.html", "<p>The café asks £5".encode("cp1252"), "The café asks £5"),
        ("a.html", '<?xml version="1.0" encoding="utf-8"?><html><p>Café'.encode(), "Café"),
        ("a.rtf", rb"{\rtf1\ansi{\fonttbl{\f0 Arial;}}Caf\'e9}", "Café"),
        ("a.eml", "Subject: a\n\nCafé".encode(), "Subject: a\n\nCafé"),
        ("a.eml", make.eml("Café"), "From: Zoë <zoe@example.com>\nSubject: Your order\n\nCafé"),
        ("BMW.txt", b"BMW, <html> and all", "BMW, <html> and all"),
    ],
)
def test_text_is_decoded_as_its_reader_would(name, data, expected):
    assert text(name, data) == expected


def test_mail_shows_one_of_its_alternatives_and_names_what_it_could_not_read():
    message = email.message_from_bytes(
        make.eml("Use a better program."), policy=email.policy.default
    )
    message.add_alternative("<p>Total: 9.50</p>", subtype="html")
    logo = make.image(Image.new("RGB", (40, 40)))
    message.add_attachment(logo, maintype="image", subtype="png", filename="logo.png")
    message.add_attachment(b"\0\1", maintype="application", subtype="x", filename="a.bin")
    message.add_attachment(email.message_from_bytes(make.eml("Older"), policy=email.policy.default))
    first, skipped, older = pages("a.eml", message.as_bytes())
    assert first == Page("From: Zoë <zoe@example.com>\nSubject: Your order\n\nTotal: 9.50")
    assert skipped == Skipped("a.bin: mlxq does not know its format; see --convert")
    assert older.text.endswith("Older")


def test_nothing_that_a_document_links_to_is_fetched(tmp_path):
    (secret := tmp_path / "secret").write_text("hunter2")
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/"
        page = make.html(f'<img src="{url}"><iframe src="{url}"></iframe><link href="{url}">')
        found = text("a.html", page) + text("a.eml", make.eml(page, "html"))
        entity = f'<!DOCTYPE d [<!ENTITY e SYSTEM "{secret.as_uri()}">]><w:document '
        data = make.edited(
            make.edited(make.docx(), b"<w:document ", entity.encode()), b"Pay", b"&e;"
        )
        with pytest.raises(Unreadable, match="damaged"):
            text("a.docx", data)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert url not in found


BAD = {
    "locked.pdf": (lambda: make.pdf("a", encrypt="secret"), "encrypted"),
    "locked.docx": (lambda: make.compound({"EncryptedPackage": b"a" * 5000}), "encrypted"),
    "locked.eml": (lambda: b"Content-Type: application/pkcs7-mime\n\nabcd", "encrypted"),
    "torn.pdf": (lambda: make.pdf("a")[:300], "damaged, or is not a PDF"),
    "words.pdf": (lambda: b"Just words", "damaged, or is not a PDF"),
    "torn.docx": (lambda: make.docx()[:3000], "damaged"),
    "torn.png": (lambda: make.image(make.scan())[:3000], "damaged, or is not an image"),
    "words.eml": (lambda: b"Just words", "no headers"),
    "empty.pdf": (lambda: b"", "it is empty"),
    "noise.txt": (lambda: random.Random(0).randbytes(900).replace(b"\0", b"a"), "see --convert"),
    "old.doc": (lambda: make.compound({"WordDocument": b"a" * 5000}), "see --convert"),
    "a.ps": (lambda: b"%!PS\n0 0 moveto", "see --convert"),
    "thick.pdf": (lambda: make.pdf(*[""] * 2001), "limit of 2,000 pages"),
    "huge.png": (lambda: make.image(Image.new("1", (15_000, 15_000))), "pixels"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_file_that_cannot_be_read_names_the_cause(name):
    data, cause = BAD[name]
    with pytest.raises(Unreadable, match=re.escape(cause)):
        pages(name, data())


def drawn(*pieces):
    """Return the text of a PDF that has each of (x, y, text) or (x, y, text, size)."""

    def draw(canvas):
        for x, y, words, *size in pieces:
            canvas.setFontSize(*size or [12])
            canvas.drawString(x, y, words)

    return text("a.pdf", make.pdf(draw))


def test_raised_cents_stay_apart_from_their_price():
    assert drawn((60, 700, "$49", 24), (100, 708, "99", 12)).split() == ["$49", "99"]
    assert text("a.html", "<p>$49<sup>99</sup>") == "$49 99"


def test_an_empty_cell_keeps_its_place():
    table = [["Item", "Debit", "Credit"], ["Fee", "5.00", ""], ["Refund", "", "7.00"]]
    cells = [
        (60 + 99 * x, 700 - 16 * y, c) for y, row in enumerate(table) for x, c in enumerate(row)
    ]
    rows = "".join(f"<tr><td>{'<td><td>'.join(row)}" for row in table)
    expected = "Item  Debit  Credit\nFee  5.00\nRefund  _  7.00"
    assert drawn(*cells) == text("a.html", f"<table>{rows}</table>") == expected


def test_a_table_of_wrapped_prose_is_not_taken_for_columns():
    cells = [
        (x, 700 - 14 * n, f"line {n} of some words in a wrapped cell")
        for n in range(6)
        for x in (30, 270)
    ]
    prices = [(520, 700 - 28 * n, f"{n}.50") for n in range(3)]
    assert drawn(*cells, *prices).splitlines()[0].endswith("0.50")


def test_a_forms_ticks_and_choices_are_read():
    def draw(canvas):
        for y, label in ((700, "Paid"), (680, "Late")):
            canvas.drawString(60, y, label)
            canvas.acroForm.checkbox(checked=label == "Paid", x=100, y=y, size=12)

    assert text("a.pdf", make.pdf(draw)) == "Paid  [x]\nLate  [ ]"
    form = (
        '<input value="Ada"><input type=checkbox checked><select><option>Red<option selected>Blue'
    )
    assert text("a.html", f"<html>{form}</select></html>End").split() == [
        "Ada",
        "[x]",
        "Blue",
        "End",
    ]


def test_a_word_document_gives_what_word_shows():
    hidden = "<w:r><w:rPr><w:vanish/></w:rPr><w:t>teal</w:t></w:r>"
    moved = "".join(
        f"<w:{way}><w:r><w:t>chair</w:t></w:r></w:{way}>" for way in ("moveFrom", "moveTo")
    )
    runs = f"<w:r><w:noBreakHyphen/><w:t>450</w:t></w:r>{hidden}{moved}<w:r><w:t>Pay"
    data = make.edited(make.docx(), b"<w:r><w:t>Pay", runs.encode())
    assert pages("a.docx", data)[0].text.endswith("-450chairPay <soon> & well.")


def test_careless_mail_is_read_and_a_damaged_picture_is_named():
    head = 'From: "Müller" <a@>\nTo: a@\n'.encode("latin-1")
    body = "Content-Type: text/plain; charset=us-ascii\n\nZoë £5".encode()
    assert text("a.eml", head + body) == 'From: "Müller" <a@>\nTo: a@\n\nZoë £5'
    message = email.message_from_bytes(make.eml("The body"), policy=email.policy.default)
    message.add_alternative("<html></html>", subtype="html")
    message.add_attachment("Привет", charset="koi8-r", filename="a.txt")
    message.add_attachment(b"\xff\xd8\xff", maintype="image", subtype="jpeg", filename="b.jpg")
    first, attached, skipped = pages("a.eml", message.as_bytes())
    assert (first.text.split("\n")[-1], attached.text.split()[-1]) == ("The body", "Привет")
    assert skipped.note.startswith("b.jpg: it is damaged")
