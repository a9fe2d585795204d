"""A person's formulas and sheets outlast a new table, or the run says that they do not."""

import openpyxl
import pytest
from openpyxl.chart import BarChart, Reference
from openpyxl.comments import Comment
from openpyxl.worksheet.formula import ArrayFormula
from openpyxl.worksheet.table import Table

import mlxq
from mlxq.errors import SetupError
from mlxq_bulk.formulas import Frame, placed, portable
from tests.bulk.tables import column, edit, read, save


@pytest.fixture
def path(run, runner, tmp_path):
    """Its columns are id, text, name, n, error, approved and mlxq_id."""
    runner.answer = lambda job: {"name": job.prompt, "n": len(job.prompt)}
    run("in.csv", "id,text\n1,Ash\n2,Birch\n", "out.xlsx", schema="name, n:int")
    (tmp_path / "in.csv").write_text("id,text\n3,Cedar\n2,Birch\n1,Ash\n")
    return tmp_path / "out.xlsx"


def change(path, **cells):
    book = openpyxl.load_workbook(path)
    for name, value in cells.items():
        book.worksheets[0][name] = value
    return book


def test_a_formula_follows_its_row_and_other_sheets_stay(path):
    book = change(
        path, H1="check", H2='=IF(C2="Birch","OK","C2")', H3="=D3/SUM($D$2:$D$3)", C2="Elm"
    )
    book.active.title = "My table"
    other = book.create_sheet("Sums", 0)
    other.append(["=SUM('My table'!D2:D3)", "=A1*2", "mine"])
    chart = BarChart()
    chart.add_data(Reference(book["My table"], min_col=4, min_row=2, max_row=3))
    other.add_chart(chart)
    book.save(path)
    for prompt in ("{text}", "A {text}"):
        mlxq.update(path, prompt=prompt)
        book = openpyxl.load_workbook(path)
        assert [cell.value for cell in book["My table"]["H"]] == [
            *("check", None, "=D3/SUM($D$2:$D$4)", '=IF(C4="Birch","OK","C2")')
        ]
        assert list(book["Sums"].values) == [("=SUM('My table'!D2:D4)", "=A1*2", "mine")]
        assert (book.sheetnames, book["My table"]["C4"].value) == (["Sums", "My table"], "Elm")
        assert book["Sums"]._charts[0].series[0].val.numRef.f == "'My table'!$D$2:$D$4"


def test_a_formula_follows_its_column_and_one_whose_column_goes_is_named(path, caplog):
    change(path, H1="a", H2="=D2*2", I1="b", I2="=LEN(C2)").save(path)
    mlxq.update(path, schema="n:int")
    assert [read(path)[2][name] for name in "ab"] == ["=C4*2", "=LEN(#REF!)"]
    assert "The formula in H4, and any like it, refers to a column" in caplog.text


def test_what_cannot_be_kept_is_named_and_stays_in_a_copy(path, caplog):
    book = change(path, H1="sum", H3="=D3+H2", A5="=SUM(D2:D3)")
    book.active["C2"].comment = Comment("Ask.", "")
    book.active["C3"].fill = openpyxl.styles.PatternFill("solid", fgColor="FF0000")
    book.save(path)
    before = path.read_bytes()
    mlxq.update(path)
    for said in (
        "1 comment(s) in the table, the first in C2",
        "colours and fonts",
        "row 5: it is none",
        "other rows by their numbers",
    ):
        assert said in caplog.text
    assert [copy.read_bytes() for copy in path.parent.glob("*.mlxq/edited-*")] == [before]


def test_an_excel_table_grows_with_the_rows(path):
    book = change(path, C2="Elm")
    book.active.auto_filter.ref = None
    book.active.add_table(Table(displayName="Shops", ref="A1:G3"))
    book.save(path)
    mlxq.update(path)
    (table,) = openpyxl.load_workbook(path).active.tables.values()
    assert (table.ref, table.column_names[-1]) == ("A1:I4", "edited")


def test_a_copy_of_the_sheet_is_left_as_it_is(path):
    book = change(path)
    book.copy_worksheet(book.active)["C2"] = "What if"
    book.save(path)
    assert mlxq.update(path).tally.edited == 0
    assert openpyxl.load_workbook(path).worksheets[1]["C2"].value == "What if"


def test_a_text_that_looks_like_a_formula_stays_text_in_a_persons_column(run, runner, table):
    run("in.csv", "text\n=1+1\nb\n", table.name)
    text = "=2+2" if table.suffix == ".xlsx" else "'=2+2"
    save(table, [row | {"note": text} for row in read(table)])
    mlxq.update(table, prompt="{text} ")
    assert column(table, "note") == [text, text]
    if table.suffix == ".xlsx":
        assert {cell.data_type for row in openpyxl.load_workbook(table).active for cell in row} <= {
            "s",
            "n",
            "b",
        }


def test_a_column_that_is_deleted_stays_deleted_and_a_date_stays_a_date(path):
    import datetime

    change(path, H1="a", H2="x", I1="paid", I2=datetime.datetime(2026, 3, 4, 5, 6)).save(path)
    mlxq.update(path)
    book = change(path)
    book.active.delete_cols(8)
    book.save(path)
    mlxq.update(path, prompt="A {text}")
    assert ("a" in read(path)[0], read(path)[2]["paid"]) == (
        False,
        datetime.datetime(2026, 3, 4, 5, 6),
    )


@pytest.mark.parametrize(
    ("formula", "moved"),
    [
        ('=A5&"A5"&LOG10(B5)', '=B9&"A5"&LOG10(A9)'),
        ("=SUM(A:A)+T!B5+Other!A5+'T'!$A$1", "=SUM(B:B)+T!A9+Other!A5+'T'!$B$1"),
        ("=SUM($A$2:A5)", "=SUM($B$2:B9)"),
        ("=COUNTIF(A$2:A$6,A5)", "=COUNTIF(B$2:B$20,B9)"),
        ("=Shops[@A1]+[1]T!A5+rate1x+1E5", "=Shops[@A1]+[1]T!A5+rate1x+1E5"),
    ],
)
def test_only_references_to_the_table_move(formula, moved):
    parts = portable(formula, Frame("T", ["a", "b"], 1, 6), 5)
    assert placed(parts, {"b": 0, "a": 1}, 9, lambda: 20) == moved


def test_a_new_row_gets_the_formula_that_all_the_others_have(path):
    change(path, H1="twice", H2="=D2*2", H3="=D3*2").save(path)
    mlxq.update(path)
    assert column(path, "twice") == ["=D2*2", "=D3*2", "=D4*2"]


def test_an_array_formula_stays_one(path):
    change(path, H1="sum", H2=ArrayFormula("H2", "=SUM(D2:D3*2)")).save(path)
    mlxq.update(path)
    formula = column(path, "sum")[2]
    assert (formula.ref, formula.text) == ("H4", "=SUM(D2:D4*2)")


def test_the_copy_that_has_a_lost_sheet_is_named(path, caplog):
    (book := change(path)).create_sheet("Mine")["A1"] = "work"
    book.save(path)
    mlxq.update(path)
    path.unlink()
    mlxq.update(path)
    (copy,) = path.parent.glob("*.mlxq/edited-*")
    assert f"lacks the sheet(s) Mine, which its last table had. They are in {copy}" in caplog.text


@pytest.mark.parametrize("own", ["a comment", "a total", "a formula"])
def test_pruning_fails_once_rather_than_erase_work_that_only_a_copy_has(path, own):
    cells = {"a total": {"A5": "=SUM(D2:D3)"}, "a formula": {"H1": "sum", "H3": "=D3+H2"}}
    book = change(path, C2="Mine", **cells.get(own, {}))
    if own == "a comment":
        book.active["C2"].comment = Comment("Look again.", "")
    book.save(path)
    before = path.read_bytes()
    with pytest.raises(SetupError, match=r"pruning is not complete: .*edited-"):
        mlxq.update(path, prune=True)
    assert [copy.read_bytes() for copy in path.parent.glob("*.mlxq/edited-*")] == [before]
    mlxq.update(path, prune=True)
    assert list(path.parent.glob("*.mlxq/edited-*")) == []


@pytest.mark.parametrize("name", ["own.csv", "own.xlsx"])
def test_pruning_an_edited_table_leaves_no_copy_of_an_erased_row(run, runner, tmp_path, name):
    runner.answer = lambda job: {"name": job.prompt}
    run("in.csv", "text\nkept\nsecret\n", name, schema="name")
    edit(path := tmp_path / name, {0: {"name": "mine"}, 1: {"name": "secret too"}})
    run("in.csv", "text\nkept\n", name, schema="name", update=True, prune=True)
    assert column(path, "name") == ["mine"]
    files = list(tmp_path.glob("*.mlxq/*"))
    assert [e.name for e in files if e.suffix == path.suffix or b"secret" in e.read_bytes()] == []
