"""What OCR reads of scans, and of the pictures on a page of text."""

import random

import numpy as np
import pytest
from PIL import Image, ImageDraw

from mlxq_documents import ocr
from mlxq_documents.pages import Options, Unreadable
from mlxq_documents.reading import Reading
from mlxq_documents.recognized import OTHER_SCRIPT, Line, Scan
from tests import documents as make
from tests.documents_pdf.reading import pages, paste, picture, read, rows


def with_a_receipt(canvas):
    rows(canvas, ["The receipt for the claim is below."])
    paste(canvas, picture("Corner Cafe", "Total 14.80"), 60, 560)
    rows(canvas, ["Approved by the office."], top=500)


def line(text, confidence=0.99, marks=None):
    marks = len(text.replace(" ", "")) if marks is None else marks
    corners = [(0, 0), (90, 0), (90, 9), (0, 9)]
    return Line(text=text, confidence=confidence, corners=corners, words=[], marks=marks)


def scan(*lines):
    return Scan(lines=lines, size=(100, 100), turns=0, skew=0)


def test_a_picture_is_read_where_it_stands_and_its_words_keep_their_confidence():
    (page,), notes = pages(make.pdf(with_a_receipt))
    lines = list(filter(None, page.text.splitlines()))
    assert (lines[1:], notes) == (["Corner Cafe", "Total 14.80", "Approved by the office."], [])
    scored = [page.text[w.start : w.end] for w in page.words if (w.confidence or 0) > 0.5]
    assert (scored, page.is_from_ocr) == (["Corner", "Cafe", "Total", "14.80"], True)


def test_without_ocr_a_picture_is_named_and_a_scan_fails():
    lines, (note,) = read(make.pdf(with_a_receipt), ocr="never")
    assert (len(lines), "--ocr never" in note) == (2, True)
    with pytest.raises(Unreadable, match="--ocr never"):
        read(make.image(picture("A")), "a.png", ocr="never")


def test_ocr_can_be_made_to_read_a_page_that_has_text():

    data = make.pdf(lambda c: rows(c, ["Due 8.40"], top=40), pagesize=(200, 80))
    ((page,), _), ((forced,), _) = pages(data), pages(data, ocr="always")
    assert (forced.text, forced.is_from_ocr, page.is_from_ocr) == (page.text, True, False)


def test_an_icon_and_a_rule_are_not_given_to_ocr():
    def draw(canvas):
        rows(canvas, ["Text"])
        paste(canvas, Image.effect_noise((32, 32), 60), 60, 600)
        paste(canvas, Image.effect_noise((900, 4), 60), 60, 500)

    def refuse(digest, recognize):
        raise AssertionError

    assert [page.text for page in Reading(Options(), refuse).file("a", make.pdf(draw))] == ["Text"]


@pytest.mark.long
def test_the_covered_part_of_a_picture_is_not_read():
    def draw(canvas):
        with_a_receipt(canvas)
        canvas.rect(70, 596, 150, 17, fill=1)

    assert read(make.pdf(draw))[0][1:] == ["Corner Cafe", "Approved by the office."]


@pytest.mark.long
def test_a_scan_in_a_scaled_form_is_read_beside_its_stamp():
    def draw(canvas):
        canvas.beginForm("scan", 0, 0, 30, 9)
        canvas.scale(0.1, 0.1)
        paste(canvas, picture("Corner Cafe", "Total 14.80"), 0, 0)
        canvas.endForm()
        canvas.drawString(20, 120, "Received on 4 May")
        canvas.scale(10, 10)
        canvas.doForm("scan")

    lines, _ = read(make.pdf(draw, pagesize=(300, 140)))
    assert lines == ["Received on 4 May", "Corner Cafe", "Total 14.80"]


@pytest.mark.long
def test_a_table_of_more_than_a_thousand_cells_keeps_its_top():
    dice = random.Random(0)
    table = [[str(dice.randrange(200, 999)) for _ in range(18)] for _ in range(60)]
    data = make.pdf(
        lambda c: rows(c, *table, xs=range(20, 900, 50), top=1090), pagesize=(930, 1120)
    )
    lines, _ = read(data, ocr="always")
    assert (lines[0].split(), lines[-1].split(), len(lines)) == (table[0], table[-1], 60)


@pytest.mark.long
def test_shapes_that_ocr_has_no_letters_for_give_no_stray_digits():
    dice, image = random.Random(0), picture("", "", size=(300, 120))
    pen = ImageDraw.Draw(image)
    for y in (40, 100, 160):
        for x in range(30, 400, 22):
            pen.line([(x + dice.randrange(16), y + dice.randrange(26)) for _ in range(6)], 0, 3)
        pen.text((430, y), "5400", 0, font_size=26)
    assert read(make.image(image), "a.png") == ([], [OTHER_SCRIPT])


def test_a_line_of_which_only_the_digits_were_read_is_left_out_and_counted():
    found = scan(line("Invoice for the month of May"), line("5400", marks=16))
    assert [each.text for each in found.read] == ["Invoice for the month of May"]
    assert "could not read 1 line" in found.left_out


def test_a_row_of_asterisks_is_not_taken_for_ideographs_but_a_sentence_is():
    western = line("Goods that were sold cannot be returned after seven days")
    found = scan(western, line("家家冰家 Tax 家家家", 0.7), line("货物出门恕不退还", 0.7))
    assert [each.text for each in found.read][1:] == ["Tax", "货物出门恕不退还"]


def test_boxes_that_share_a_letter_are_joined_and_neighbouring_cells_are_not():
    spans = [(0, 100, 0), (85, 200, 0), (196, 260, 0), (50, 300, 22)]
    boxes = np.array([[(a, y), (b, y), (b, y + 20), (a, y + 20)] for a, b, y in spans], float)
    joined, _ = ocr._without_overlaps(boxes)
    assert joined[:, :2, 0].tolist() == [[0, 200], [196, 260], [50, 300]]


def test_ocr_is_not_shown_what_the_text_layer_has_struck_out():
    def draw(canvas):
        canvas.drawString(20, 40, "Deposit 900750")
        start, end = (20 + canvas.stringWidth(each) for each in ("Deposit ", "Deposit 900"))
        canvas.line(start, 43.5, end, 43.5)

    found = read(make.pdf(draw, pagesize=(200, 80)), ocr="always")
    assert found == (["Deposit 750"], ["page 1: struck-out text"])


def test_words_of_the_text_layer_that_ocr_misses_are_named():
    nothing = Scan(lines=[], size=(100, 100), turns=0, skew=0).model_dump_json()
    reading = Reading(Options(ocr="always"), lambda digest, read: nothing)
    _, skipped = reading.file("a.pdf", make.pdf("Total 528.00"))
    assert skipped.note == "page 1: words that the page shows and OCR did not read"
