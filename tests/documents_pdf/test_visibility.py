"""A PDF's text is what its pages show, and the rest is named."""

import pytest

from tests import documents as make
from tests.documents_pdf.reading import (
    FONT,
    by_hand,
    changed,
    paste,
    picture,
    read,
    rows,
    stream,
    words,
)

HIDDEN = "page 1: text that is covered or invisible"
STRUCK = "page 1: struck-out text"


def painted_over(canvas):
    canvas.drawString(100, 700, "912.00")
    canvas.setFillGray(1)
    canvas.rect(98, 695, 60, 18, stroke=0, fill=1)
    canvas.setFillGray(0)


def in_white(canvas):
    canvas.setFillGray(1)
    canvas.drawString(300, 700, "912.00")
    canvas.setFillGray(0)


def in_its_cells_colour(canvas):
    canvas.setFillColor("teal")
    canvas.rect(290, 690, 90, 30, stroke=0, fill=1)
    canvas.drawString(300, 700, "912.00")
    canvas.setFillGray(0)


def blacked_out(canvas):
    canvas.drawString(300, 700, "912.00")
    canvas.rect(298, 695, 60, 18, fill=1)


def under_a_picture(canvas):
    canvas.drawString(300, 700, "912.00")
    paste(canvas, picture(), 280, 660)


def clipped(canvas):
    canvas.saveState()
    (path := canvas.beginPath()).rect(0, 0, 200, 200)
    canvas.clipPath(path, stroke=0)
    canvas.drawString(300, 700, "912.00")
    canvas.restoreState()


def transparent(canvas):
    canvas.setFillAlpha(0)
    canvas.drawString(300, 700, "912.00")
    canvas.setFillAlpha(1)


def not_drawn(canvas):
    canvas.saveState()
    canvas.drawString(300, 700, "912.00", mode=3)
    canvas.restoreState()


@pytest.mark.parametrize("turn", [0, 90])
@pytest.mark.parametrize(
    "hide",
    [
        *(painted_over, in_white, in_its_cells_colour, blacked_out),
        *(under_a_picture, clipped, transparent, not_drawn),
    ],
)
def test_text_that_leaves_no_ink_is_left_out_and_named(hide, turn):
    def draw(canvas):
        hide(canvas)
        rows(canvas, ["Total", "77.10"], xs=(60, 100))

    data = changed(make.pdf(draw), lambda document: document[0].set_rotation(turn))
    assert read(data) == (["Total 77.10"], [HIDDEN])


@pytest.mark.parametrize(
    "amounts",
    [
        *(["480.00", "365.00"], ["1,200.00", "1,250.00"], ["100.00", "100.00"], ["15.50", "15.5"]),
        *(["90.00", "900.00"], ["110.00", "120.00", "130.00"], ["110.00", "120.00", "110.00"]),
    ],
)
@pytest.mark.parametrize("has_one_line", [False, True])
def test_an_amount_that_replaces_a_covered_one_keeps_the_digits_that_they_share(
    amounts, has_one_line
):
    def draw(canvas):
        x = 60 + canvas.stringWidth("Total due ")
        canvas.drawString(60, 700, "Total due " + amounts[0] * has_one_line)
        canvas.drawString(x, 700, amounts[0] * (not has_one_line))
        for amount in amounts[1:]:
            canvas.setFillGray(1)
            canvas.rect(x - 1, 695, 80, 18, stroke=0, fill=1)
            canvas.setFillGray(0)
            canvas.drawString(x, 700, amount)
        canvas.drawString(60, 680, "Thank you")

    assert read(make.pdf(draw))[0] == [f"Total due {amounts[-1]}", "Thank you"]


def test_text_is_read_on_a_dark_cell_in_pale_grey_and_under_a_highlight():
    def draw(canvas):
        canvas.drawString(60, 660, "Marked")
        canvas.rect(50, 690, 200, 30, fill=1)
        canvas.setFillGray(1)
        canvas.drawString(60, 700, "Heading")
        canvas.setFillGray(0.85)
        canvas.drawString(60, 678, "Pale")
        canvas.setFillColor("yellow", alpha=0.5)
        canvas.rect(50, 655, 200, 18, stroke=0, fill=1)

    assert read(make.pdf(draw)) == (["Heading", "Pale", "Marked"], [])


def test_a_layer_that_is_switched_off_is_not_read():
    data = by_hand(
        words(60, 700, "Final") + "/Fm Do",
        catalog="/OCProperties<</OCGs[5 0 R]/D<</OFF[5 0 R]>>>>",
        more=[
            "<</Type/OCG/Name(Draft)>>",
            stream(words(60, 600, "Draft"), "/Subtype/Form/BBox[0 0 600 800]/OC 5 0 R"),
        ],
    ).replace(b"/Resources<<", b"/Resources<</XObject<</Fm 6 0 R>>")
    assert read(data)[0] == ["Final"]


def test_what_a_crop_cuts_off_is_not_read():
    data = by_hand(words(60, 700, "Kept 12") + words(60, 100, "Cut 34"), "/CropBox[0 400 600 800]")
    assert read(data) == (["Kept 12"], ["page 1: text outside the page"])


@pytest.mark.parametrize("line", ["Rent 815 940 a month", "Rent 815940 a month"])
def test_a_line_through_words_takes_out_just_those(line):
    def draw(canvas):
        canvas.drawString(60, 700, line)
        start, end = (60 + canvas.stringWidth(each) for each in ("Rent ", "Rent 815"))
        canvas.line(start, 703.5, end, 703.5)

    assert read(make.pdf(draw)) == (["Rent 940 a month"], [STRUCK])


def test_a_reviewers_strike_counts_too():
    note = "<</Subtype/StrikeOut/Rect[59 697 82 711]/QuadPoints[59 711 82 711 59 697 82 697]>>"
    assert read(by_hand(words(60, 700, "815 940"), f"/Annots[{note}]")) == (["940"], [STRUCK])


def test_an_underline_and_a_tables_rule_strike_nothing():
    def draw(canvas):
        rows(canvas, ["Underlined"], ["Crossed by a rule"])
        canvas.line(60, 698, 120, 698)
        canvas.line(20, 685.5, 580, 685.5)

    assert read(make.pdf(draw)) == (["Underlined", "Crossed by a rule"], [])


def test_a_word_that_is_printed_twice_is_read_once_and_a_repeated_cell_twice():
    def draw(canvas):
        rows(canvas, ["Net", "5.00", "5.00"])
        canvas.drawString(60, 600, "Signed")
        canvas.translate(0.4, 0.3)
        rows(canvas, ["Net", "5.00", "5.00"])

    assert read(make.pdf(draw))[0] == ["Net 5.00 5.00", "Signed"]


@pytest.mark.parametrize("is_below", [False, True])
def test_a_scans_own_text_layer_is_read_with_no_ocr(is_below):
    def draw(canvas):
        scan = picture("Due 61.20")
        if not is_below:
            paste(canvas, scan, 0, 0)
        canvas.drawString(20, 60, "Due 61.20", mode=0 if is_below else 3)
        if is_below:
            paste(canvas, scan, 0, 0)

    assert read(make.pdf(draw, pagesize=(300, 90)), ocr="never") == (["Due 61.20"], [])


def test_one_note_names_all_the_pages_with_the_same_cause():
    def draw(canvas):
        in_white(canvas)
        canvas.drawString(60, 700, "Seen")

    _, (note,) = read(make.pdf("Plain", *[draw] * 12))
    assert note.startswith("pages 2, 3, 4, 5, 6, 7, 8, 9, 10, 11 and 2 more: text that is covered")


@pytest.mark.parametrize(("size", "grey", "page"), [(6, 0, (3370, 2384)), (4, 0.9, (595, 842))])
def test_small_type_is_read_whole_on_a_plan_and_in_pale_grey(size, grey, page):
    def draw(canvas):
        canvas.setFontSize(size)
        canvas.setFillGray(grey)
        canvas.drawString(100, 100, "Drawing no 1,111.10")

    assert read(make.pdf(draw, pagesize=page)) == (["Drawing no 1,111.10"], [])


def test_invisible_text_on_a_tables_rules_is_not_taken_for_an_ocr_layer():
    def draw(canvas):
        rows(canvas, ["Total", "77.10"])
        canvas.grid([50, 190, 315, 400], [702, 730])
        not_drawn(canvas)

    assert read(make.pdf(draw)) == (["Total 77.10"], [HIDDEN])


@pytest.mark.parametrize("flags", [2, 36])
def test_a_stamp_that_is_hidden_or_only_for_print_is_left_out_and_named(flags):
    stamp = f"<</Subtype/Stamp/F {flags}/Rect[60 600 260 620]/AP<</N 5 0 R>>>>"
    look = stream(words(2, 5, "Void"), f"/Subtype/Form/BBox[0 0 200 20]{FONT}")
    notes = f"/Annots[{stamp}<</Subtype/Square/C[1 0 0]/Rect[5 5 20 20]>>]"
    data = by_hand(words(60, 700, "Paid"), notes, more=[look])
    assert read(data) == (["Paid"], ["page 1: a hidden field or stamp"])


@pytest.mark.parametrize("turn", [0, 90, 180])
def test_one_line_strikes_words_whose_boxes_differ_in_height(turn):
    def draw(canvas):
        text = canvas.beginText(60, 300)
        for word, size in ("Fee ", 12), ("the ", 11), ("client ", 12), ("pays ", 13), ("900 ", 11):
            text.setFont("Helvetica", size)
            text.textOut(word)
        canvas.line(83, 303.3, text.getX() - 3, 303.3)
        text.textOut("750")
        canvas.drawText(text)

    data = changed(make.pdf(draw), lambda document: document[0].set_rotation(turn))
    assert read(data) == (["Fee 750"], [STRUCK])


@pytest.mark.parametrize("rise", [-5, -2, 1, 3, 5])
def test_a_slanted_strike_leaves_no_fragment_and_a_stamps_edge_strikes_nothing(rise):
    def draw(canvas):
        rows(canvas, ["Rent", "400.00", "650.00"], ["", "77.10"], xs=(60, 200, 300))
        canvas.line(199, 704 - rise / 2, 238, 704 + rise / 2)
        canvas.line(140, 686 - 2 * rise, 290, 686 + 2 * rise)

    assert read(make.pdf(draw)) == (["Rent 650.00", "77.10"], [STRUCK])
