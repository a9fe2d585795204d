"""A web page gives what a browser shows, and RTF gives what a word processor shows."""

import base64

import pytest

from tests.documents_office.reading import pages, picture, read

STRUCK, HIDDEN = "struck-out text in 1 place", "hidden text in 1 place"
BLENDED = "text in the colour of its background in 1 place"
SHEET = (
    "<style>p .old {text-decoration: line-through} .off {display: none !important}"
    "#on {display: inline} .gone {display: none} @media print {span {display: none}}</style>"
)


@pytest.mark.parametrize(
    ("html", "note"),
    [
        ("<s>4<b>0</b>0</s>", STRUCK),
        ("<del>400</del>", STRUCK),
        ("<span class=old>400</span>", STRUCK),
        ('<span class=off style="display: inline">400</span>', HIDDEN),
        ("<span hidden>400</span>", HIDDEN),
        ('<span style="VISIBILITY: Hidden">400</span>', HIDDEN),
        ('<span style="font-size: 0px">400</span>', HIDDEN),
        ('<span style="position: absolute; left: -9999px">400</span>', HIDDEN),
        ('<span style="color: transparent">400</span>', HIDDEN),
        ('<span style="position: absolute; clip: rect(0, 0, 0, 0)">400</span>', HIDDEN),
        ("<style>@media screen and (min-width: 40em) {b {display: none}}</style><b>4</b>", HIDDEN),
        ("<input type=password value=400>", HIDDEN),
        ('<span style="color: #fff">400</span>', BLENDED),
        ('<span style="background: navy"><font color="#000080">400</font></span>', BLENDED),
    ],
)
def test_what_a_browser_does_not_show_is_left_out_and_named(html, note):
    assert read("a.html", f"{SHEET}<p>Pay {html}650") == (["Pay 650"], [note])


@pytest.mark.parametrize(
    "html",
    [
        "<span id=on class=gone>650</span>",
        '<div style="font-size: 0"><div style="font-size: 14px">650</div></div>',
        '<table bgcolor=black><td style="color: white">650</table>',
        '<div style="background: url(a.png) white; color: white">650</div>',
        '<div style="color: white"><a href="a">650</a></div>',
        '<link rel=stylesheet href="a.css"><p style="color: white">650',
        '<body style="opacity: 0">650\x01',
        "<style>@media (min-width: 600px) {.gone {display: block}}</style><p class=gone>650",
        "<style>@media (max-width: 600px) {p {display: none}}</style><p>650",
        '<style>p::before {content: ""; background: navy}</style><p style="color: white">650',
        '<style>:root {color-scheme: dark}</style><p style="color: white">650',
        '<img src=cid:a style="position: absolute"><p style="position: relative; color: white">650',
        '<p style="color: transparent; background: red; -webkit-background-clip: text">650',
        '<p style="color: transparent"><span style="color: black">650</span>',
        '<p style="opacity: 0; animation: appear 1s forwards">650',
        '<p style="height: 0; overflow: hidden; padding-bottom: 50%">650',
        '<p style="font-size: 0"><font size=3>650</font>',
    ],
)
def test_text_that_may_be_visible_is_read(html):
    assert read("a.html", SHEET + html) == (["650"], [])


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        ('<div style="display: flex"><span>2</span><span>450</span></div>', ["2 450"]),
        ('<span style="display: inline-block; width: 5em">2</span>450', ["2 450"]),
        ("<details open><summary>2</summary>450</details>", ["2", "450"]),
        ("<ol type=a start=2><li>Rent<li value=5>Fee</ol>", ["b. Rent", "e. Fee"]),
        ("<ol type=I reversed><li>Rent<li>Fee</ol>", ["II. Rent", "I. Fee"]),
    ],
)
def test_boxes_stand_apart_and_lists_have_their_own_numbers(html, expected):
    assert read("a.html", html) == (expected, [])


def test_merged_and_nested_cells_keep_their_columns():
    inner = "<table><tr><td>Nails<td>2<tr><td>Tacks<td>5</table>"
    rows = (
        f"<tr><td rowspan=2>A-17<td>{inner}<td>18.40<tr><td>Wire<td>6.10"
        "<tr><td colspan=2>Total<td>24.50"
    )
    expected = ["A-17  Nails, 2; Tacks, 5  18.40", "_  Wire  6.10", "Total  _  24.50"]
    assert read("a.html", f"<table>{rows}</table>")[0] == expected


def test_a_picture_in_a_data_url_is_read_unless_it_is_hidden():
    url = f"data:image/png;base64,{base64.b64encode(picture(70)).decode()}"
    (page,), _ = pages("a.html", f'Before<img src="{url}">After<img hidden src="{url}">')
    assert (page.text.split(), page.is_from_ocr) == (["Before", "picture", "70x50", "After"], True)


def rtf(body):
    fonts = r"{\f0 Arial;}{\f1\fcharset2 Symbol;}{\f2\fcharset128 Gothic;}"
    colours = r"{\colortbl;\red255\green255\blue255;\red0\green0\blue0;}"
    return read("a.rtf", rf"{{\rtf1\ansi\deff0{{\fonttbl{fonts}}}{colours}{body}}}")


@pytest.mark.parametrize(
    ("body", "note"),
    [
        (r"{\strike 4{\b 0}0}", STRUCK),
        (r"\striked1 4\'e9\u8364?\striked0 ", STRUCK),
        (r"{\deleted 400}", STRUCK),
        (r"\v 400\plain ", HIDDEN),
        (r"{\cf1 400}", BLENDED),
    ],
)
def test_what_rtf_does_not_show_is_left_out_and_named(body, note):
    assert rtf(f"Pay {body}650") == (["Pay 650"], [note])


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (r"$49{\super 9}{\super 9}", ["$49 99"]),
        (r"{\cf1\highlight2 Total}", ["Total"]),
        (r"5 {\f1 m}g \u8364? \u-10179?\u-8704? \{a\\\}", ["5 µg € 😀 {a\\}"]),
        (r"{\f2 \'8d\'87\'8cv}", ["合計"]),
        (r"{\header Head}{\listtext 4.2\tab}Late{\*\x no}", ["Head", "4.2\tLate"]),
        (r"\intbl A\par B\cell\cell 5\cell\row\pard End", ["A B |  | 5", "End"]),
        (r'{\field{\*\fldinst{HYPERLINK "a"}}{\fldrslt Terms}}', ["Terms"]),
        (rf"A{{\*\shppict{{\pict\pngblip {picture(70).hex()}}}}}B", ["A", "picture 70x50", "B"]),
    ],
)
def test_what_rtf_shows_is_read(body, expected):
    assert rtf(body) == (expected, [])


def test_a_linked_picture_is_named_unless_it_is_tiny_hidden_or_in_a_messages_body():
    html = (
        "<p>Bill<img src=head.png width=600><img src=sign.png style='width: 10%'>"
        "<img src=a.gif width=1><img src=b.png style='width:16px; height:16px'>"
        "<img src=c.png hidden><div style='display:none'><img src=d.png></div><img src=cid:e>"
    )
    lines, notes = read("a.html", html)
    assert (lines, notes[-1]) == (["Bill"], "a linked picture that was not fetched in 2 places")
    mail = "MIME-Version: 1.0\nContent-Type: text/html\n\n<p>Bill<img src=open.gif>"
    assert read("a.eml", mail) == (["Bill"], [])
