"""A citation's boxes lie on its ink, however the page is turned, cropped or skewed."""

import pytest
from PIL import Image

from tests import documents as make
from tests.documents_pdf.reading import changed, ink, pages, paste, picture, rows, shown

SIZE = (400, 240)


def bill(total):
    """Return a function that draws a page with everything, or with nothing but its total."""

    def draw(canvas):
        canvas.drawString(200, 120, "318.25")
        if not total:
            rows(canvas, ["Harbour Supplies, Quay Street"], ["Invoice for the rope"], top=180)
            canvas.drawString(60, 120, "Amount due")

    return make.pdf(draw, pagesize=SIZE)


def assert_is_boxed(data, name, expected, slack=0.03):
    (page,), _ = pages(data, name)
    (box,) = page.boxes(start := page.text.index("318.25"), start + 6)
    assert box == pytest.approx(expected, abs=slack)


@pytest.mark.parametrize("crop", [None, (40, 60, 330, 220)])
@pytest.mark.parametrize("turn", [0, 90, 180, 270])
def test_a_word_of_a_text_layer(turn, crop):
    def change(document):
        document[0].set_rotation(turn)
        if crop:
            document[0].set_cropbox(*crop)

    assert_is_boxed(changed(bill(False), change), "a.pdf", ink(shown(changed(bill(True), change))))


@pytest.mark.long
@pytest.mark.parametrize("angle", [0, 5, -3, 90, 180, 272])
def test_a_word_of_a_scan(angle):
    whole, alone = (
        shown(bill(total), 2).rotate(angle, Image.BICUBIC, expand=True, fillcolor="white")
        for total in (False, True)
    )
    assert_is_boxed(make.image(whole), "a.png", ink(alone))


@pytest.mark.long
@pytest.mark.parametrize("turn", [0, 90])
def test_a_word_of_a_picture_on_a_page(turn):
    def page(total):
        def draw(canvas):
            paste(canvas, picture("" if total else "Corner Cafe", "318.25"), 80, 30)
            rows(canvas, [] if total else ["The receipt is below."], top=200)

        return changed(make.pdf(draw, pagesize=SIZE), lambda each: each[0].set_rotation(turn))

    assert_is_boxed(page(False), "a.pdf", ink(shown(page(True))))


def test_a_span_over_two_lines_has_a_box_for_each():
    (page,), _ = pages(bill(False))
    first, second = page.boxes(page.text.index("Quay"), page.text.index(" for"))
    assert second[0] < first[0]
    assert first[1] < second[1]
