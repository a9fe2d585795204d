"""Files as people really save them give the same rows, or a message that names the cause."""

import datetime
import io
import json
import sys

import openpyxl
import pyarrow
import pytest
from pyarrow import parquet

from mlxq.errors import SetupError
from mlxq_api.bulk import extract
from mlxq_bulk.template import ColumnError, fill

ROWS = [
    {"id": "007", "text": 'A café, "cheap" at £5;\nreally'},
    {"id": "1.10", "text": "=1+1"},
]
CSV = 'id,text\n007,"A café, ""cheap"" at £5;\nreally"\n1.10,=1+1\n'
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def with_delimiter(delimiter):
    return (
        CSV.replace("id,", f"id{delimiter}")
        .replace("7,", f"7{delimiter}")
        .replace("0,", f"0{delimiter}")
    )


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


def as_parquet(rows):
    parquet.write_table(pyarrow.Table.from_pylist(rows), file := io.BytesIO())
    return file.getvalue()


TABLE = [["id", "text"], *(list(row.values()) for row in ROWS)]
FILES = {
    "clean.csv": CSV,
    "semicolons.csv": with_delimiter(";"),
    "spaced.csv": with_delimiter(", "),
    "tabs.tsv": with_delimiter("\t"),
    "mark.CSV": "\ufeff" + CSV,
    "excel.txt": with_delimiter("\t").replace("\n", "\r\n").encode("utf-16"),
    "windows.csv": CSV.replace("\n", "\r\n").encode("cp1252"),
    "old mac.csv": CSV.replace("\n", "\r"),
    "sep.csv": "sep=;\n" + with_delimiter(";"),
    "title.csv": "Reviews, 2026\n\n" + CSV,
    "padded title.csv": "Text,\n,\n" + CSV,
    "empty rows.csv": "\n" + CSV.replace("1.10", ",\n\n1.10") + ",\n  \n",
    "trailing commas.csv": CSV.replace("text\n", "text,,\n").replace("+1\n", "+1,,"),
    "clean.jsonl": JSONL,
    "mark.jsonl": "\ufeff" + JSONL.replace("}\n", "}\r\n\r\n"),
    "wide.jsonl": JSONL.encode("utf-16"),
    "array.json": json.dumps(ROWS, indent=2),
    "array.jsonl": json.dumps(ROWS),
    "wrapped.json": json.dumps({"count": 2, "rows": ROWS}),
    "lines.json": JSONL,
    "jq.json": "\n".join(json.dumps(row, indent=1) for row in ROWS),
    "clean.xlsx": workbook(data=TABLE),
    "title.xlsx": workbook(notes=[["Read me"]], data=[["Reviews"], [], *TABLE[:2], [], TABLE[2]]),
    "misnamed.csv": workbook(data=TABLE),
    "clean.parquet": as_parquet(ROWS),
}


@pytest.mark.parametrize("name", FILES)
def test_an_everyday_file_gives_the_same_rows(run, lines, name):
    run(name, FILES[name])
    assert [(line["input"], line["output"]) for line in lines()] == [(r, r["text"]) for r in ROWS]


@pytest.mark.parametrize("name", ["windows.csv", "clean.jsonl", "array.json", "clean.xlsx"])
def test_standard_input_is_known_by_its_content(runner, lines, tmp_path, monkeypatch, name):
    data = FILES[name] if isinstance(FILES[name], bytes) else FILES[name].encode()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    extract("-", tmp_path / "out.jsonl")
    assert [line["input"] for line in lines()] == ROWS


def test_another_encoding_is_named_however_late_it_shows_and_can_be_overridden(run, lines, caplog):
    data = ("text\n" + ("a" * 20_000 + "\n") * 60 + "Costs £5 at the café\n").encode("cp1252")
    run("in.csv", data)
    assert lines()[-1]["output"] == "Costs £5 at the café"
    assert caplog.text.count("is read as Windows-1252") == 1
    run("in.csv", "text\nŁódź\n".encode("cp1250"), "other.jsonl", encoding="cp1250")
    assert lines("other.jsonl")[0]["output"] == "Łódź"


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_short_text_full_of_symbols_is_decoded(run, lines, encoding):
    run("in.csv", "text\r\n£5\r\n".encode(encoding))
    assert lines()[0]["output"] == "£5"


@pytest.mark.parametrize(
    ("data", "notice"),
    [
        ('id\ttext\n1\t"a\n2\t55"\n', "line 2 runs on"),
        ("id,text,n\n1,a\nb,5\n", "line 2 is the first"),
    ],
)
def test_rows_that_may_have_been_joined_or_split_get_a_notice(run, caplog, data, notice):
    run("in.csv", data)
    assert caplog.text.count(notice) == 1


def test_a_lone_column_keeps_its_commas_and_its_name_may_have_another_case(run, lines):
    run("in.csv", 'TEXT \na, b; c\n"d ""e"""\n')
    assert [line["output"] for line in lines()] == ["a, b; c", 'd "e"']


def test_a_folder_gives_a_row_for_each_file_but_not_for_the_output(run, lines, tmp_path):
    (tmp_path / "sub").mkdir()
    files = {
        "b.txt": "£ two".encode("utf-16"),
        "sub/a.md": b"one",
        ".hidden": b"",
        "c.png": b"\x89\0",
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    for _ in range(2):
        run(".")
    found = [(line["input"]["file"], line["output"]) for line in lines()]
    assert found == [("b.txt", "£ two"), ("c.png", None), ("sub/a.md", "one")]


def test_a_workbooks_cells_reach_the_prompt_as_they_are_shown(run, lines, tmp_path):
    book = openpyxl.load_workbook(io.BytesIO(workbook(data=[list("abcd")])))
    book.active.append([7, datetime.date(2026, 1, 2), 1.5, "a_x000D_b"])
    book.active["A2"].number_format = "000"
    book.save(tmp_path / "in.xlsx")
    run("in.xlsx", prompt="{a} {b} {c} {d}")
    assert lines()[0]["output"] == "007 2026-01-02 1.5 a\rb"


@pytest.mark.parametrize(
    ("name", "data", "cause", "cure"),
    [
        ("a.csv", "", "it is empty", None),
        ("a.csv", "id;body\n1;a\n", "The columns are: id, body", None),
        ("a.csv", "id,kind\n1,text\n2,a\n", "row 2 has the prompt's columns", {"header_row": 2}),
        ("a.csv", "Who,,Text,\nid,a,text,b\n1,a,b,c\n", "row 1 or row 2", {"header_row": 2}),
        ("a.json", '{"text": {"0": "a", "1": "b"}}', "one row or many", None),
        ("a.csv", "a;text;b,text,c\n1;x;2\n", "give --delimiter", {"delimiter": ";"}),
        ("a.tsv", 'id\ttext\n1\t"So good\n2\tb\n', "line 2 on.*--no-quotes", {"quotes": False}),
        ("a.csv", "text,text\na,b\n", "two columns named 'text'", None),
        ("a.txt", "Just words\nand more\n", "no column 'text'", {"format": "lines"}),
        ("a.jsonl", '{"body": "a", "id": 1}\n', "The columns are: body, id", None),
        ("a.json", '[{"text": "a"},', "not JSON.*line 1", None),
        ("a.xlsx", workbook(a=TABLE, b=TABLE), "choose with --sheet", {"sheet": "B"}),
        ("a.xlsx", workbook(a=TABLE)[:200], "cannot be read", None),
        ("a.xls", b"\xd0\xcf\x11\xe0", "save it as xlsx or CSV", None),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_a_doubtful_file_is_refused_with_what_settles_it(
    run, runner, tmp_path, name, data, cause, cure
):
    with pytest.raises(SetupError, match=cause):
        run(name, data)
    assert (runner.submitted, [path.name for path in tmp_path.iterdir()]) == (0, [name])
    if cure:
        assert run(name, **cure).tally.failed == 0


def test_a_bad_row_is_one_error_line_and_loses_nothing(run, lines):
    run("in.jsonl", 'Title\n{"text": "a"}\n[1]\n{"body": 1}\n{"text": null}\n{"text": "\\ud800"}')
    assert [line["output"] for line in lines()] == [None, "a", None, None, None, None]
    assert [line["input"] for line in lines()[:3]] == ["Title", {"text": "a"}, [1]]
    causes = ["line 1: it is not JSON", "not an object", "no column 'text'", "is empty", "line 6"]
    for cause, line in zip(causes, [line for line in lines() if line["error"]], strict=True):
        assert cause in line["error"]["message"]


def test_a_row_with_a_stray_delimiter_is_an_error_and_keeps_its_cells(run, lines):
    run("in.csv", "id,text\n1,a\n2,b, c\n")
    assert lines()[1]["input"] == {"id": "2", "text": "b", "column_3": " c"}
    assert "line 3: it has 3 cells" in lines()[1]["error"]["message"]


@pytest.mark.parametrize("form", ["{}", "[{}]"])
def test_numbers_come_back_as_they_were_written(run, tmp_path, form):
    row = '{"text": "a", "id": 0.12345678901234567890123, "price": 1.10}'
    run("in.jsonl", form.format(row))
    assert f'"input": {row}, ' in (tmp_path / "out.jsonl").read_text()


def test_only_columns_are_replaced():
    row = {"text": "{id}", "id": 7, "price (£)": [1]}
    assert fill('{"a": {text}} {} {id} {price (£)}', row) == '{"a": {id}} {} 7 [1]'
    with pytest.raises(ColumnError, match="no column"):
        fill("{text} {price (€)}", row)
    with pytest.raises(ColumnError, match="could be any of"):
        fill("{text}", {"Text": "a", "TEXT": "b"})
