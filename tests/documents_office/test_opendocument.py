"""An OpenDocument text or presentation gives what LibreOffice shows."""

import pytest

from mlxq_documents.pages import Unreadable
from tests import documents as make
from tests.documents_office.reading import pages, picture, read

SPACES = " ".join(
    f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
    for name in ("office", "text", "style", "table", "draw", "fo", "svg", "presentation", "xlink")
)


def odf(body, styles="", kind="text", common="", files=()):
    content = (
        f"<office:document-content {SPACES}><office:automatic-styles>{styles}"
        f"</office:automatic-styles><office:body><office:{kind}>{body}</office:{kind}>"
        "</office:body></office:document-content>"
    )
    return make.zipped(
        {"mimetype": f"application/vnd.oasis.opendocument.{kind}", "content.xml": content}
        | {"styles.xml": f"<office:document-styles {SPACES}>{common}</office:document-styles>"}
        | dict(files)
    )


def p(text):
    return f"<text:p>{text}</text:p>"


@pytest.mark.parametrize(
    ("setting", "expected", "notes"),
    [
        ('style:text-line-through-style="solid"', "$49", ["struck-out text in 1 place"]),
        ('text:display="none"', "$49", ["hidden text in 1 place"]),
        ('fo:color="#ffffff"', "$49", ["text in the colour of its background in 1 place"]),
        ('fo:color="#ffffff" fo:background-color="#000000"', "$4999", []),
        ('style:text-position="super 58%"', "$49 99", []),
    ],
)
def test_a_style_decides_what_is_seen(setting, expected, notes):
    styles = (
        f'<style:style style:name="A" style:family="text"><style:text-properties {setting}/>'
        "</style:style>"
        '<style:style style:name="B" style:family="text" style:parent-style-name="A"/>'
    )
    body = p('$49<text:span text:style-name="B">99</text:span>')
    assert read("a.odt", odf(body, styles)) == ([expected], notes)


def test_a_tracked_deletion_is_left_out():
    change = f"<text:changed-region><text:deletion>{p('400')}</text:deletion></text:changed-region>"
    body = f"<text:tracked-changes>{change}</text:tracked-changes>{p('<text:change/>650')}"
    assert read("a.odt", odf(body)) == (["650"], ["struck-out text in 1 place"])


def test_lists_are_numbered_and_may_go_on():
    rule = '<text:list-level-style-number text:level="{}" style:num-format="{}" {}/>'.format
    rules = rule(1, "1", 'text:start-value="4"') + rule(2, "a", 'text:display-levels="2"')
    styles = f'<text:list-style style:name="L">{rules}</text:list-style>'

    def listed(*items, more='text:style-name="L"'):
        inner = "".join(f"<text:list-item>{item}</text:list-item>" for item in items)
        return f"<text:list {more}>{inner}</text:list>"

    body = (
        listed(p("Pay") + listed(p("Rent"), p("Late"), more=""))
        + listed(p("End"), more='text:style-name="L" text:continue-numbering="true"')
        + listed(p("New"))
    )
    assert read("a.odt", odf(body, styles))[0] == [
        "4 Pay",
        "4.a Rent",
        "4.b Late",
        "5 End",
        "4 New",
    ]


def test_tables_pictures_and_headers_are_read():
    cells = f"<table:table-cell>{p('Total')}</table:table-cell><table:covered-table-cell/>" * 2
    frame = '<draw:frame><draw:image xlink:href="a.png"/><svg:title>Alt</svg:title></draw:frame>'
    body = f"<table:table><table:table-row>{cells}</table:table-row></table:table>{p(frame)}"
    common = (
        f'<style:master-page style:name="Standard"><style:header>{p("Head")}</style:header>'
        "</style:master-page>"
    )
    data = odf(body, common=common, files={"a.png": picture(80)})
    assert read("a.odt", data) == (["Head", "Total |  | Total", "picture 80x50"], [])


def test_a_hidden_slide_and_a_shape_off_the_slide_are_named():
    def frame(text, x):
        box = f"<draw:text-box>{p(text)}</draw:text-box>"
        return f'<draw:frame svg:x="{x}cm" svg:width="5cm">{box}</draw:frame>'

    styles = (
        '<style:style style:name="H" style:family="drawing-page">'
        '<style:drawing-page-properties presentation:visibility="hidden"/></style:style>'
    )
    common = (
        '<office:automatic-styles><style:page-layout style:name="P"><style:page-layout-properties '
        'fo:page-width="28cm"/></style:page-layout></office:automatic-styles>'
        '<style:master-page style:name="M" style:page-layout-name="P"/>'
    )
    body = (
        f'<draw:page draw:style-name="H">{frame("Secret", 1)}</draw:page>'
        f'<draw:page draw:master-page-name="M">{frame("Two", 1)}{frame("Parked", 30)}</draw:page>'
    )
    found, notes = pages("a.odp", odf(body, styles, "presentation", common))
    assert [page.text for page in found] == ["", "Two"]
    assert notes == ["slide 1 is hidden", "a shape off the slide in 1 place"]


def test_an_encrypted_file_says_so():
    with pytest.raises(Unreadable, match="encrypted"):
        read("a.odt", odf("", files={"META-INF/manifest.xml": "<encryption-data/>"}))
