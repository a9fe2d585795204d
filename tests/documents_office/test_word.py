"""A Word document gives what Word shows."""

import io

import pytest
from docx import Document

from mlxq_documents.pages import Options
from mlxq_documents.reading import Reading
from tests import documents as make
from tests.documents_office.reading import pages, picture, read

LINKS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
SPACES = f'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main" xmlns:r="{LINKS}"'


def docx(body, files=(), **parts):
    """Each part and each file is linked under its own name."""
    members = {f"{n}.xml": f"<w:{n} {SPACES}>{xml}</w:{n}>" for n, xml in parts.items()}
    members |= dict(files)

    def links(targets):
        each = '<Relationship Id="{0}" Type="{2}/{0}" Target="{1}"/>'
        return f"<Relationships>{''.join(each.format(*t, LINKS) for t in targets)}</Relationships>"

    members["_rels/document.xml.rels"] = links((n.partition(".")[0], n) for n in members)
    members["document.xml"] = f"<w:document {SPACES}><w:body>{body}</w:body></w:document>"
    return make.zipped(
        {f"word/{name}": data for name, data in members.items()}
        | {"_rels/.rels": links([("officeDocument", "/word/document.xml")])}
        | {"[Content_Types].xml": "<Types/>"}
    )


def r(text, settings=""):
    return f'<w:r><w:rPr>{settings}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def p(*runs, settings=""):
    inner = "".join(run if run.startswith("<") else r(run) for run in runs)
    return f"<w:p><w:pPr>{settings}</w:pPr>{inner}</w:p>"


def v(tag, value):
    return f'<w:{tag} w:val="{value}"/>'


def tbl(*rows, settings=""):
    def cell(inner):
        return f"<w:tc>{inner if inner.startswith('<') else p(inner)}</w:tc>"

    inner = "".join(f"<w:tr>{''.join(map(cell, row))}</w:tr>" for row in rows)
    return f"<w:tbl><w:tblPr>{settings}</w:tblPr>{inner}</w:tbl>"


def style(name, inner):
    return f'<w:style w:styleId="{name}">{inner}</w:style>'


def lines(body, **parts):
    return read("a.docx", docx(body, **parts))


STYLES = style("Old", "<w:rPr><w:strike/></w:rPr>") + style("Older", v("basedOn", "Old"))
WHITE = v("color", "FFFFFF")


@pytest.mark.parametrize(
    ("run", "cause"),
    [
        (r("400", "<w:strike/>"), "struck-out text"),
        (r("4", "<w:dstrike/>") + r("00", "<w:dstrike/>"), "struck-out text"),
        (r("400", v("rStyle", "Older")), "struck-out text"),
        ("<w:del><w:r><w:delText>400</w:delText></w:r></w:del>", "struck-out text"),
        (r("400", "<w:vanish/>"), "hidden text"),
        (r("400", WHITE), "text in the colour of its background"),
        (r("400", v("color", "000000") + v("highlight", "black")), "text in the colour of its"),
    ],
)
def test_what_a_reader_does_not_see_is_left_out_and_named(run, cause):
    found, (note,) = lines(p("Pay ", run, "650") * 2, styles=STYLES)
    assert found == ["Pay 650"] * 2
    assert note.startswith(cause)
    assert note.endswith(" in 2 places")


def test_a_run_or_a_second_style_can_turn_a_strike_off():
    runs = r("a"), r("b", v("strike", 0)), r("c", v("rStyle", "Old"))
    assert lines(p(*runs, settings=v("pStyle", "Old")), styles=STYLES)[0] == ["bc"]


def test_white_text_is_read_where_something_may_be_behind_it():
    shading, white = '<w:shd w:val="clear" w:fill="000080"/>', r("Total", WHITE)
    styles = style("Grid", f"<w:tblStylePr><w:tcPr>{shading}</w:tcPr></w:tblStylePr>")
    for body in (
        p(white, settings=shading),
        tbl([f"<w:tcPr>{shading}</w:tcPr>{p(white)}"]),
        tbl([p(white)], settings=v("tblStyle", "Grid")),
        p('<w:r><w:drawing><anchor behindDoc="1"/></w:drawing></w:r>', white),
    ):
        assert lines(body, styles=styles) == (["Total"], [])


def level(depth, form, pattern, more=""):
    inner = v("start", 1) + v("numFmt", form) + more + v("lvlText", pattern)
    return f'<w:lvl w:ilvl="{depth}">{inner}</w:lvl>'


def clauses(*items, second="", third=""):
    levels = (
        level(0, "upperRoman", "Article %1", v("pStyle", "Head"))
        + level(1, "decimal", "%1.%2", second)
        + level(2, "lowerLetter", "(%3)", third)
    )
    restart = f'<w:lvlOverride w:ilvl="0">{v("startOverride", 7)}</w:lvlOverride>'
    numbering = f'<w:abstractNum w:abstractNumId="0">{levels}</w:abstractNum>' + "".join(
        f'<w:num w:numId="{n}">{v("abstractNumId", 0)}{restart * (n == 3)}</w:num>'
        for n in (1, 2, 3)
    )
    body = "".join(
        each
        if isinstance(each, str)
        else p("x", settings=f"<w:numPr>{v('ilvl', each[1])}{v('numId', each[0])}</w:numPr>")
        for each in items
    )
    styles = style("Head", f"<w:pPr><w:numPr>{v('numId', 1)}</w:numPr></w:pPr>")
    found, _ = lines(body, numbering=numbering, styles=styles + style("Sub", v("basedOn", "Head")))
    return [line.removesuffix(" x") for line in found]


def test_clauses_are_numbered_as_word_prints_them():
    items = (1, 0), (1, 1), (1, 2), (1, 2), (1, 1), (1, 2), (2, 0), (1, 1)
    assert ", ".join(clauses(*items)) == "Article I, I.1, (a), (b), I.2, (a), Article II, II.1"
    found = clauses(*items, second="<w:isLgl/>", third=v("lvlRestart", 0))
    assert ", ".join(found) == "Article I, 1.1, (a), (b), 1.2, (c), Article II, 2.1"


def test_a_list_restarts_once_and_a_style_can_number_a_clause():
    styled = p("x", settings=v("pStyle", "Sub"))
    found = clauses(styled, (3, 0), (3, 0), (0, 0))
    assert found == ["Article I", "Article VII", "Article VIII", "x"]


def test_a_deleted_clause_has_no_number():
    deleted = p(
        f"<w:del>{r('x')}</w:del>", settings=v("pStyle", "Head") + "<w:rPr><w:del/></w:rPr>"
    )
    assert clauses((1, 0), deleted, (1, 0)) == ["Article I", "Article II"]


def test_raised_digits_stay_apart_from_their_number_only():
    up, down = v("vertAlign", "superscript"), v("vertAlign", "subscript")
    runs = "$49", r("9", up), r("9", up), " H", r("2", down), "O 1", r("st", up), " 5.", r("1", up)
    assert lines(p(*runs))[0] == ["$49 99 H2O 1st 5. 1"]


def test_symbols_and_boxes_are_spelled_out():
    sign = '<w:r><w:sym w:font="{}" w:char="{}"/></w:r>'.format
    control = f"<w:sdtPr><w:checkbox>{v('checked', 1)}</w:checkbox></w:sdtPr>"
    field = (
        '<w:r><w:fldChar w:fldCharType="begin"><w:ffData><w:checkBox><w:default w:val="0"/>'
        '</w:checkBox></w:ffData></w:fldChar><w:fldChar w:fldCharType="end"/></w:r>'
    )
    body = (
        p("5 ", sign("Symbol", "F06D"), "g ", r("\xb3", '<w:rFonts w:ascii="Symbol"/>'))
        + p(sign("Wingdings", "F0FE"), r("\uf0a8", '<w:rFonts w:ascii="Wingdings"/>'))
        + p(f"<w:sdt>{control}<w:sdtContent>{r('☒')}</w:sdtContent></w:sdt>", field, " Late")
    )
    assert lines(body)[0] == ["5 µg ≥", "[x][ ]", "[x][ ] Late"]


def test_a_text_box_is_read_once_and_splits_no_sentence():
    box = f"<w:txbxContent>{p('Paid')}</w:txbxContent>"
    both = (
        f"<Choice><w:drawing><anchor>{box}</anchor></w:drawing></Choice><Fallback>{box}</Fallback>"
    )
    run = f"<w:r><AlternateContent>{both}</AlternateContent></w:r>"
    assert lines(p("Rent is ", run, "due."))[0] == ["Rent is due.", "Paid"]


def test_cells_keep_their_columns_and_an_inner_table_keeps_to_its_row():
    wide = f"<w:tcPr>{v('gridSpan', 2)}</w:tcPr>{p('Total')}"
    inner = tbl(["Nails", "2"], ["Tacks", "5"])
    body = tbl(["A-17", inner, "18.40"], [wide, "9.00"], settings="<w:bidiVisual/>")
    assert lines(body)[0] == ["A-17 | Nails, 2; Tacks, 5 | 18.40", "Total |  | 9.00"]
    assert lines(tbl([inner]))[0] == ["Nails | 2", "Tacks | 5"]


def test_embedded_files_stand_in_their_place_or_are_named():
    def embed(name):
        return p(f'<w:r><w:object><OLEObject r:id="{name}"/></w:object></w:r>')

    files = {
        "chunk.html": "<p>Oak <s>700</s> 812",
        "book.xlsx": make.xlsx([["Rope", "2"]]),
        "wrapped.bin": make.compound({"Package": docx(p("Inner")).ljust(5000)}),
        "odd.bin": b"\0\1",
    }
    body = p("First") + '<w:altChunk r:id="chunk"/>' + embed("book") + embed("wrapped")
    found, notes = lines(body + embed("odd") + p("Last"), files=files)
    assert [*found[:2], *found[-3:]] == ["First", "Oak 812", "Rope | 2", "Inner", "Last"]
    assert notes[0] == "chunk.html: struck-out text in 1 place"
    assert notes[1].startswith("odd.bin: ")


def test_smart_art_footnotes_comments_and_equations_are_read():
    points = "".join(
        f'<pt modelId="{n}"><t><p><r><t>{n}</t></r></p></t></pt>' for n in ("Ship", "Order")
    )
    diagram = (
        f'<dataModel><ptLst><pt modelId="0" type="doc"/>{points}</ptLst><cxnLst>'
        '<cxn srcId="0" destId="Ship" srcOrd="1"/><cxn srcId="0" destId="Order" srcOrd="0"/>'
        "</cxnLst></dataModel>"
    )
    half = "<oMath><f><num><r><t>1</t></r></num><den><r><t>2</t></r></den></f></oMath>"
    found, _ = lines(
        p('<w:r><relIds r:dm="data"/></w:r>')
        + p("50", '<w:r><w:footnoteReference w:id="5"/></w:r>')
        + p(half),
        files={"data.xml": diagram},
        footnotes=f'<w:footnote w:id="5">{p("Net")}</w:footnote>',
        comments=f'<w:comment w:author="Ada">{p("Too low")}</w:comment>',
    )
    assert found == ["Order", "Ship", "50[1]", "1/2", "[1] Net", "Comment by Ada: Too low"]


def test_a_picture_is_read_where_it_stands():
    document = Document()
    section = document.sections[0]
    section.header.paragraphs[0].add_run().add_picture(io.BytesIO(picture(100)))
    section.first_page_header.paragraphs[0].text = "Draft"
    document.add_paragraph("Before " * 50)
    document.add_picture(io.BytesIO(picture(200)))
    document.add_paragraph("After")
    (page,), notes = pages("a.docx", make.saved(document.save))
    assert page.is_from_ocr
    expected = ["picture", "100x50", *["Before"] * 50, "picture", "200x50", "After"]
    assert page.text.split() == expected
    assert notes == ["a header that no page shows in 1 place"]


@pytest.mark.parametrize("name", ["a.docm", "a.dotx"])
def test_a_template_and_a_document_with_macros_are_read(name):
    data = make.edited(make.docx(), b"document.main+xml", b"template.main+xml")
    assert read(name, data)[0][0] == make.LETTER


@pytest.mark.parametrize(
    "settings",
    [
        "<w:outline/>",
        "<w:textOutline><w:solidFill/></w:textOutline>",
        '<w:shd w:val="clear" w:fill="auto" w:themeFill="accent1"/>',
    ],
)
def test_white_text_is_read_with_an_outline_and_on_a_colour_of_the_theme(settings):
    assert lines(p(r("650", WHITE + settings))) == (["650"], [])


def test_white_text_is_read_in_a_row_that_has_its_own_shading():
    shaded = '<w:tr><w:tblPrEx><w:shd w:fill="000000"/></w:tblPrEx>'
    assert lines(tbl(["Due", p(r("650", WHITE))]).replace("<w:tr>", shaded)) == (["Due | 650"], [])


@pytest.mark.parametrize(
    ("code", "stored", "shown"),
    [
        (r'SYMBOL 163 \f "Symbol" \s 10', "", "≤"),
        (r"SYMBOL 0xFE \f Wingdings", "", "[x]"),
        ("SYMBOL 128", "", "€"),
        ("SYMBOL 163", "£", "£"),
        ("MACROBUTTON NoMacro Net 30 days ", "", "Net 30 days"),
        ("PAGE", "", ""),
    ],
)
def test_a_field_that_shows_its_code_is_read_once(code, stored, shown):
    begin, separate, end = (
        f'<w:r><w:fldChar w:fldCharType="{kind}"/></w:r>' for kind in ("begin", "separate", "end")
    )
    parts = [f"<w:r><w:instrText>{each}</w:instrText></w:r>" for each in (code[:3], code[3:])]
    long = p("(", begin, *parts, *([separate, stored] if stored else []), end, ")")
    short = p("(", f"<w:fldSimple w:instr='{code}'>{r(stored)}</w:fldSimple>", ")")
    assert lines(long + short) == ([f"({shown})"] * 2, [])


def test_pictures_that_ocr_may_not_read_are_counted():
    document = Document()
    for width in (100, 120):
        document.add_picture(io.BytesIO(picture(width)))
    document.save(file := io.BytesIO())
    _, skipped = Reading(Options(ocr="never")).file("a.docx", file.getvalue())
    assert skipped.note == "2 pictures were not read, since --ocr never is given"
