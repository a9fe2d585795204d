"""Tick boxes and radio buttons that are drawings, and no fields of a form."""

import pytest

from tests import documents as make
from tests.documents_pdf.reading import changed, read


def box(canvas, x, label, is_ticked=False, fill=0):
    canvas.rect(x, 699, 10, 10, fill=fill)
    if is_ticked:
        canvas.lines([(x + 2, 704, x + 4, 701), (x + 4, 701, x + 8, 707)])
    canvas.drawString(x + 15, 700, label)


@pytest.mark.parametrize("turn", [0, 90])
def test_drawn_boxes_and_buttons_are_read(turn):
    def draw(canvas):
        box(canvas, 60, "Card", is_ticked=True)
        box(canvas, 140, "Cash")
        for x, label in (220, "Monthly"), (300, "Yearly"):
            canvas.circle(x + 5, 704, 5)
            canvas.drawString(x + 15, 700, label)
        canvas.circle(305, 704, 2.5, stroke=0, fill=1)

    data = changed(make.pdf(draw), lambda document: document[0].set_rotation(turn))
    assert read(data) == (["[x] Card [ ] Cash [ ] Monthly [x] Yearly"], [])


def test_a_mark_that_could_be_an_icon_is_named():
    note = "page 1: a small drawing beside a word, which may be a ticked box"
    assert read(make.pdf(lambda c: box(c, 60, "Agreed", is_ticked=True))) == (["Agreed"], [note])


def test_the_key_of_a_chart_is_no_tick():
    assert read(make.pdf(lambda c: box(c, 60, "Sales", fill=1))) == (["Sales"], [])


def test_the_empty_cells_of_a_grid_are_no_ticks():
    def draw(canvas):
        box(canvas, 60, "Week")
        canvas.rect(50, 699, 10, 10)

    assert read(make.pdf(draw)) == (["Week"], [])
