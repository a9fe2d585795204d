"""A workbook's text is what a reader sees of it, and an input table is read whole."""

import datetime
import io

import openpyxl
import pytest
import xlsxwriter
import xlwt
from PIL import Image

from mlxq_documents.pages import Page, Skipped
from mlxq_documents.workbooks.document import workbook_pages
from mlxq_documents.workbooks.opening import sheets_of
from tests import documents as make


class Sizes:
    """It reads a picture as its size, in place of OCR."""

    def picture(self, name, data):
        yield Page("{} by {}".format(*Image.open(io.BytesIO(data)).size), is_from_ocr=True)


def seen(data):
    """Return the lines of all pages, and what each note counts."""
    found = list(workbook_pages(data, Sizes()))
    assert "secret" not in str(found)
    lines = [line for each in found if isinstance(each, Page) for line in each.text.splitlines()]
    return lines, [each.note.partition(":")[0] for each in found if isinstance(each, Skipped)]


def written(fill):
    with xlsxwriter.Workbook(file := io.BytesIO(), {"in_memory": True}) as book:
        fill(book, book.add_worksheet("March"))
    return file.getvalue()


def table(data):
    notices = []
    rows = sheets_of(io.BytesIO(data), notices.append)[0].rows()
    return [[cell.value for cell in row] for row in rows], set(notices)


def hiding_xlsx():
    def fill(book, sheet):
        style = book.add_format
        struck, raised = style({"font_strikeout": True}), style({"font_script": 1})
        sheet.write_row(0, 0, ["text", "secret", "price"])
        sheet.set_column(1, 1, None, None, {"hidden": True})
        sheet.write(1, 0, "secret")
        sheet.set_row(1, None, None, {"hidden": True, "level": 1})
        sheet.write(2, 0, "secret", struck)
        sheet.write_rich_string(2, 2, struck, "400", "650")
        sheet.write(3, 0, "secret", style({"font_color": "#FFFFFF"}))
        sheet.write_rich_string(3, 2, "$49", raised, "99")
        sheet.write(4, 0, "secret", style({"num_format": ";;;"}))
        sheet.write(4, 2, "Dark", style({"font_color": "#FFFFFF", "bg_color": "#000080"}))
        sheet.merge_range(5, 0, 5, 2, "Total", style())
        sheet.write(5, 2, "secret")
        sheet.write_comment(0, 2, "With tax", {"author": "Zoe"})
        other = book.add_worksheet("secret")
        other.write(0, 0, "secret")
        other.hide()

    return written(fill)


def hiding_xls():
    book, style = xlwt.Workbook(), xlwt.easyxf
    sheet = book.add_sheet("March", cell_overwrite_ok=True)
    for column, name in enumerate(["text", "secret", "price"]):
        sheet.write(0, column, name)
    sheet.write(1, 0, "secret")
    sheet.col(1).hidden = sheet.row(1).hidden = True
    sheet.write(2, 0, "secret", style("font: struck_out on"))
    sheet.write_rich_text(2, 2, [("400", xlwt.easyfont("struck_out on")), ("650", xlwt.Font())])
    sheet.write(3, 0, "secret", style("font: colour white"))
    sheet.write_rich_text(3, 2, ["$49", ("99", xlwt.easyfont("escapement superscript"))])
    sheet.write(4, 0, "secret", style(num_format_str=";;;"))
    sheet.write(4, 2, "Dark", style("font: colour white; pattern: pattern solid, fore_colour blue"))
    sheet.write(5, 0, "Total")
    sheet.write(5, 2, "secret")
    sheet.merged_ranges.append((5, 5, 0, 2))
    book.add_sheet("secret").visibility = 1
    return make.saved(book.save)


def hiding_ods():
    def cell(text, style="Default", more="", tag="table-cell"):
        own = f'office:value-type="string" table:style-name="{style}" {more}'
        return f"<table:{tag} {own}><text:p>{text}</text:p></table:{tag}>"

    def style(name, text, more=""):
        inner = f"<style:text-properties {text}/>{more}"
        return f'<style:style style:name="{name}" style:family="table-cell">{inner}</style:style>'

    gap, span = "<table:table-cell/>", '<text:span text:style-name="{}">{}</text:span>'.format
    styles = [
        style("struck", 'style:text-line-through-style="solid"'),
        style("line", 'style:text-line-through-type="single"'),
        style("raised", 'style:text-position="super 58%"'),
        style("white", 'fo:color="#ffffff"'),
        style(
            "dark",
            'fo:color="#ffffff"',
            '<style:table-cell-properties fo:background-color="#000080"/>',
        ),
        '<style:style style:name="off" style:family="table">'
        '<style:table-properties table:display="false"/></style:style>',
    ]
    rows = [
        cell("text") + cell("secret") + cell("price"),
        cell("secret"),
        cell("secret", "struck") + gap + cell(span("line", 400) + "650"),
        cell("secret", "white") + gap + cell("$49" + span("raised", 99)),
        cell("", more='office:string-value="secret"') + gap + cell("Dark", "dark"),
        cell("Total", more='table:number-columns-spanned="3"')
        + "<table:covered-table-cell/>"
        + cell("secret", tag="covered-table-cell"),
    ]
    lines = "".join(
        f'<table:table-row table:visibility="{"filter" if at == 1 else "visible"}">{row}'
        "</table:table-row>"
        for at, row in enumerate(rows)
    )
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text", "style", "fo")
    )
    content = (
        f"<office:document-content {spaces}><office:automatic-styles>{''.join(styles)}"
        "</office:automatic-styles><office:body><office:spreadsheet>"
        '<table:table table:name="March"><table:table-column/>'
        f'<table:table-column table:visibility="collapse"/>{lines}</table:table>'
        '<table:table table:name="secret" table:style-name="off"></table:table>'
        "</office:spreadsheet></office:body></office:document-content>"
    )
    kind = "application/vnd.oasis.opendocument.spreadsheet"
    return make.zipped({"mimetype": kind, "content.xml": content, "META-INF/manifest.xml": "<a/>"})


HIDING = {"a.xlsx": hiding_xlsx, "a.xls": hiding_xls, "a.ods": hiding_ods}


@pytest.mark.parametrize("name", HIDING)
def test_what_a_reader_does_not_see_is_left_out_and_counted(name):
    lines, notes = seen(HIDING[name]())
    assert lines[:6] == ["Sheet: March", "text | price", " | 650", " | $49 99", " | Dark", "Total"]
    assert notes == [
        *(
            "1 hidden sheet",
            "1 hidden or filtered row",
            "1 hidden column",
            "struck-out text in 2 places",
        ),
        *("text in the colour of its background in 1 place", "1 hidden value", "1 covered value"),
    ]


@pytest.mark.parametrize("name", HIDING)
def test_an_input_table_is_read_whole(run, lines, name):
    run(name, HIDING[name](), prompt="{text}")
    assert [line["input"]["text"] for line in lines()] == ["secret"] * 4 + ["Total"]
    assert lines()[1]["input"]["price"] == "400650"
    assert lines()[0]["input"].keys() == {"text", "secret", "price"}


def test_rows_and_columns_of_no_size_are_hidden():
    data = make.xlsx([["a", "secret", "secret", "b"], ["secret"]])
    data = make.edited(data, b'<row r="2"', b'<row r="2" ht="0" customHeight="1"')
    data = make.edited(
        data, b"<sheetData", b'<cols><col min="2" max="3" width="0"/></cols><sheetData'
    )
    assert seen(data) == (
        ["Sheet: Sheet", "a | b"],
        ["1 hidden or filtered row", "2 hidden columns"],
    )


def test_a_merged_range_shows_its_value_though_its_corner_is_hidden():
    def fill(book, sheet):
        sheet.merge_range("A1:B2", "Rent", book.add_format())
        sheet.set_row(0, None, None, {"hidden": True})
        sheet.write("C2", 725)

    assert seen(written(fill)) == (["Sheet: March", "Rent | 725"], [])


def test_colours_come_from_the_theme_the_format_and_the_rules():
    book, styles = openpyxl.Workbook(), openpyxl.styles
    sheet, white = book.active, styles.Font(color=styles.Color(theme=0))
    for value in ("secret", "secret", "By a rule", 5, "Grey", "Header"):
        sheet.append([value])
        sheet.cell(sheet.max_row, 1).font = white
    sheet["A2"].font, sheet["A2"].fill = styles.Font(), styles.PatternFill("solid", "000000")
    sheet["A4"].number_format = "[Red]0"
    sheet["A5"].font = styles.Font(color=styles.Color(theme=0, tint=-0.5))
    rule = openpyxl.formatting.rule.FormulaRule(["TRUE"], fill=styles.PatternFill(bgColor="000080"))
    sheet.conditional_formatting.add("A3", rule)
    banded = openpyxl.worksheet.table.Table(displayName="T", ref="A6:A7")
    banded.tableStyleInfo = openpyxl.worksheet.table.TableStyleInfo(name="TableStyleMedium2")
    sheet.add_table(banded)
    lines, notes = seen(make.saved(book.save))
    assert (lines[1:], notes) == (
        ["By a rule", "5", "Grey", "Header"],
        ["text in the colour of its background in 2 places"],
    )


def test_a_format_hides_only_the_values_of_its_empty_parts():
    lines, notes = seen(make.xlsx([[(value, "0;;;@") for value in (1, -2, 0, "a")]]))
    assert (lines[1:], notes) == (["1 | a"], ["2 hidden values"])
    assert seen(make.xlsx([[(1.5, "[h]")]])) == (["Sheet: Sheet", "36:00"], [])


def test_a_chart_sheet_of_xls_is_named_and_shifts_no_other_sheet():
    book = xlwt.Workbook()
    book.add_sheet("Plot")
    book.add_sheet("Data").write(0, 0, 0.15, xlwt.easyxf(num_format_str="0%"))
    data = make.saved(book.save).replace(b"\0\4\0Plot", b"\2\4\0Plot")  # It is the sheet's type.
    assert seen(data) == (["Sheet: Data", "15%"], ["1 chart"])


def test_strict_xlsx_hides_what_the_usual_kind_does():
    usual, strict = (
        b"schemas.openxmlformats.org/spreadsheetml/2006",
        b"purl.oclc.org/ooxml/spreadsheetml",
    )
    assert seen(make.edited(hiding_xlsx(), usual, strict)) == seen(hiding_xlsx())


def test_what_lies_on_a_sheet_is_read_or_named():
    def fill(book, sheet):
        sheet.write_column(0, 0, [1, 2])
        sheet.write_comment("A1", "With tax", {"author": "Zoe"})
        sheet.insert_textbox("C1", "Pay by Friday")
        sheet.set_footer("&L&BSmith && Sons&RPage &P")
        picture = io.BytesIO(make.image(Image.new("RGB", (200, 100))))
        sheet.insert_image("C9", "a.png", {"image_data": picture})
        chart = book.add_chart({"type": "bar"})
        chart.add_series({"values": "=March!A1:A2"})
        chart.set_title({"name": "Rents"})
        book.add_chartsheet("Plot").set_chart(chart)

    lines, notes = seen(data := written(fill))
    assert lines[3:] == [
        *("Footer: Smith & Sons", "Text box: Pay by Friday", "Comment by Zoe on A1: With tax"),
        *("200 by 100", "Sheet: Plot", "Chart title: Rents"),
    ]
    assert notes == ["1 chart"]
    assert next(workbook_pages(data, Sizes())).is_from_ocr
    assert (
        "100 by 100"
        in seen(make.edited(data, b"<a:stretch>", b'<a:srcRect r="50000"/><a:stretch>'))[0]
    )
    lines, notes = seen(make.edited(data, b'name="TextBox', b'hidden="1" name="TextBox'))
    assert "Friday" not in str(lines)
    assert "1 hidden picture or shape" in notes


@pytest.mark.parametrize("number", [27, 31, 34, 36, 55, 57, 58, 71, 81])
def test_a_date_in_a_locales_built_in_format_is_a_date(number):
    xlsx = make.xlsx([[(45366, "0%")]])
    xlsx = make.edited(xlsx, b'numFmtId="9"', b'numFmtId="%d"' % number)
    xls = make.xls([[(45366, "0%")]])
    record = b"\xe0\x00\x14\x00\x07\x00%c\x00"  # A style names its font, and then its format.
    assert record % 9 in xls
    for data in (xlsx, xls.replace(record % 9, record % number)):
        assert table(data)[0] == [[datetime.date(2024, 3, 15)]]
        assert seen(data)[0][1:] == ["2024-03-15"]


def test_a_formula_that_was_never_computed_is_not_a_silent_zero():
    data = written(lambda book, sheet: sheet.write_row(0, 0, [0, 2, "=A1+B1"]))
    (notice,) = table(data)[1]
    assert "never have been computed" in notice
    assert seen(data) == (["Sheet: March", "0 | 2"], ["1 formula"])
    computed = make.edited(data, b' fullCalcOnLoad="1"', b"")
    assert table(computed) == ([[0, 2, 0]], set())
    assert seen(computed) == (["Sheet: March", "0 | 2 | 0"], [])
    assert table(make.xlsx([[0]])) == ([[0]], set())  # openpyxl sets the flag on every file.
    assert seen(make.xlsx([[0, "=1+1"]])) == (["Sheet: Sheet", "0"], ["1 formula"])


@pytest.mark.parametrize("formula", [b"#REF!A1+B1", b"Gone!#REF!+B1", b"#REF!#REF!", b"#REF!+B1"])
def test_a_shared_formula_with_a_lost_reference_gives_its_stored_value(formula):
    data = make.xlsx([["=1"], ["=2"]])
    data = make.edited(
        data, b"<f>1</f>", b'<f t="shared" ref="A1:A2" si="0">%s</f><v>7</v>' % formula
    )
    data = make.edited(data, b"<f>2</f>", b'<f t="shared" si="0"/><v>8</v>')
    assert table(data) == ([[7], [8]], set())
