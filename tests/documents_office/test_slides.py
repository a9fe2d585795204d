"""A presentation gives what its audience sees."""

import io

from pptx import Presentation
from pptx.chart.data import CategoryChartData
from pptx.dml.color import RGBColor
from pptx.enum.chart import XL_CHART_TYPE
from pptx.enum.dml import MSO_THEME_COLOR
from pptx.enum.shapes import MSO_SHAPE
from pptx.util import Inches

from tests import documents as make
from tests.documents_office.reading import pages, picture, read


def blank(deck):
    return deck.slides.add_slide(deck.slide_layouts[6])


def box(slide, text, left=1, top=1):
    shape = slide.shapes.add_textbox(*map(Inches, (left, top, 2, 0.5)))
    shape.text_frame.text = text
    return shape


def font(shape):
    return shape.text_frame.paragraphs[0].runs[0].font


def test_a_hidden_slide_is_named_and_the_others_keep_their_numbers():
    deck = Presentation()
    for text in ("One", "Secret", "Three"):
        box(blank(deck), text)
    deck.slides[1].element.set("show", "0")
    data = make.edited(make.saved(deck.save), b"presentation.main", b"slideshow.main")
    found, notes = pages("a.ppsx", data)
    assert ([page.text for page in found], notes) == (["One", "", "Three"], ["slide 2 is hidden"])


def test_what_the_audience_does_not_see_is_left_out_and_named():
    slide = blank(deck := Presentation())
    box(slide, "Seen", left=-1)
    box(slide, "Hidden").element.nvSpPr.cNvPr.set("hidden", "1")
    box(slide, "Parked", left=20)
    font(box(slide, "Struck", top=2))._element.set("strike", "dblStrike")
    font(box(slide, "Pale", top=3)).color.theme_color = MSO_THEME_COLOR.BACKGROUND_1
    slide.shapes.add_shape(MSO_SHAPE.RECTANGLE, *map(Inches, (0, 5, 9, 1)))
    font(box(slide, "On a band", top=5.2)).color.rgb = RGBColor(255, 255, 255)
    assert read("a.pptx", make.saved(deck.save)) == (
        ["Seen", "On a band"],
        [
            "a hidden shape in 1 place",
            "a shape off the slide in 1 place",
            "struck-out text in 1 place",
            "text in the colour of its background in 1 place",
        ],
    )


def test_a_shape_under_a_solid_rectangle_is_not_read():
    box(slide := blank(deck := Presentation()), "480.00")
    cover = slide.shapes.add_shape(MSO_SHAPE.RECTANGLE, 0, 0, Inches(5), Inches(2))
    cover.fill.solid()
    cover.fill.fore_color.rgb = RGBColor(255, 255, 255)
    box(slide, "365.00")
    notes = ["a shape that another covers in 1 place"]
    assert read("a.pptx", make.saved(deck.save)) == (["365.00"], notes)


def test_a_rectangle_covers_in_any_colour_unless_it_is_transparent():
    slide = blank(deck := Presentation())
    covers = []
    for top, text in enumerate(["Styled", "Darker", "Tinted"]):
        box(slide, text, top=top + 0.2)
        covers.append(slide.shapes.add_shape(MSO_SHAPE.RECTANGLE, *map(Inches, (0, top, 5, 1))))
    for cover, brightness in zip(covers[1:], (-0.05, -0.5), strict=True):
        cover.fill.solid()
        cover.fill.fore_color.theme_color = MSO_THEME_COLOR.BACKGROUND_1
        cover.fill.fore_color.brightness = brightness
    data = make.edited(make.saved(deck.save), b'lumMod val="50000"', b'alpha val="50000"')
    assert read("a.pptx", data) == (["Tinted"], ["a shape that another covers in 2 places"])


def test_a_group_brings_its_shapes_onto_the_slide():
    group = blank(deck := Presentation()).shapes.add_group_shape()
    box(group, "Grouped", left=50)
    group.left = 0
    assert read("a.pptx", make.saved(deck.save)) == (["Grouped"], [])


def test_a_chart_and_a_picture_are_read_beside_the_text():
    slide = blank(deck := Presentation())
    box(slide, "Sales", top=0)
    values = CategoryChartData(number_format="0%")
    values.categories = ["North", "South"]
    values.add_series("2023", (None, 0.07))
    values.add_series("2024", (0.5, 0.25))
    place = map(Inches, (1, 1, 4, 3))
    chart = slide.shapes.add_chart(XL_CHART_TYPE.COLUMN_CLUSTERED, *place, values).chart
    chart.chart_title.text_frame.text = "Share"
    slide.shapes.add_picture(io.BytesIO(picture(90)), 0, Inches(5))
    box(blank(deck), "End")
    (first, second), _ = pages("a.pptx", make.saved(deck.save))
    table = " | 2023 | 2024\nNorth |  | 50%\nSouth | 7% | 25%"
    assert first.text == f"Sales\n\nShare\n{table}\n\npicture 90x50"
    assert (first.is_from_ocr, second.is_from_ocr) == (True, False)


def test_numbered_lines_and_raised_digits_are_read():
    shape = box(blank(deck := Presentation()), "Lamp\n$49")
    for paragraph in shape.text_frame.paragraphs:
        settings = paragraph._p.get_or_add_pPr()
        tag = settings.tag.replace("pPr", "buAutoNum")
        settings.append(settings.makeelement(tag, type="alphaLcParenR", startAt="3"))
    (cents := paragraph.add_run()).text = "99"
    cents.font._element.set("baseline", "30000")
    assert read("a.pptx", make.saved(deck.save))[0] == ["c) Lamp", "d) $49 99"]
