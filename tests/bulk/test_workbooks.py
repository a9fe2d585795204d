"""Workbooks as real programs write them, and cells as their sheets show them."""

import datetime
import io
import json
import subprocess
import sys

import openpyxl
import pytest

from mlxq_documents.workbooks.opening import sheets_of
from mlxq_documents.workbooks.sheets import Cell
from tests import documents as make
from tests.support import ROOT

HEADER = ["text", "share", "price"]
FORMATTED = [HEADER, ["Lamp", (0.15, "0%"), (49.5, '"£"#,##0.00')]]
PROMPT = "{text} {share} {price}"


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.xlsx", make.xlsx(FORMATTED)),
        ("a.xls", make.xls(FORMATTED)),
        ("a.ods", make.ods([HEADER, ["Lamp", (0.15, "15%"), (49.5, "£49.50")]])),
        ("empty fill.xlsx", make.edited(make.xlsx(FORMATTED), b"</fills>", b"<fill/></fills>")),
        ("odd font.xlsx", make.edited(make.xlsx(FORMATTED), b'family val="2"', b'family val="34"')),
        ("odd view.xlsx", make.edited(make.xlsx(FORMATTED), b"<sheetView ", b'<sheetView a="1" ')),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_model_sees_a_cell_as_the_sheet_shows_it_and_the_output_keeps_its_value(
    run, lines, name, data
):
    run(name, data, prompt=PROMPT)
    (line,) = lines()
    assert line["output"] == "Lamp 15% £49.50"
    assert line["input"] == {"text": "Lamp", "share": 0.15, "price": 49.5}


def test_a_citation_counts_in_the_text_that_is_shown(run, runner, lines):
    runner.answer = lambda job: {"percent": 15}
    run("a.xlsx", make.xlsx(FORMATTED), prompt=PROMPT, schema="percent:int", cite=True)
    cited = {"column": "share", "start": 0, "end": 2, "quote": "15"}
    assert lines()[0]["citations"] == {"/percent": cited}


def test_strict_xlsx_opens(run, lines):
    usual = b"http://schemas.openxmlformats.org/spreadsheetml/2006/main"
    strict = b"http://purl.oclc.org/ooxml/spreadsheetml/main"
    run("a.xlsx", make.edited(make.xlsx(FORMATTED), usual, strict))
    assert lines()[0]["output"] == "Lamp"


ACCOUNTS = '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)'


@pytest.mark.parametrize(
    ("number", "code", "shown"),
    [
        (0.125, "0.0%", "12.5%"),
        (0.145, "0%", "15%"),
        (2.5, "0", "3"),
        (1234567.891, "#,##0.00", "1,234,567.89"),
        (-1234.5, "[$€-407]#,##0.00", "-€1,234.50"),
        (1234.5, "#,##0.00\\ [$kr-41D]", "1,234.50 kr"),
        (1234.5, ACCOUNTS, "$1,234.50"),
        (-1234.5, ACCOUNTS, "$(1,234.50)"),
        (0, ACCOUNTS, "$-"),
        (datetime.timedelta(hours=37.5), "[h]:mm", "37:30"),
        (datetime.date(2024, 3, 1), "mmm-yy", "Mar 2024"),
        (-5, "0.00;[Red]0.00", "-5.00"),
        (12_300_000, '0.0,,"M"', "12.3M"),
        (3, '0 "kg; net"', "3 kg; net"),
        (5551234567, "(000) 000-0000", "(555) 123-4567"),
        (1234, "00000-0000", "00000-1234"),
        (0.5, "# ?/?", None),
        (7, "@", None),
        (7, "[<=9]0.0;0", None),
    ],
)
def test_a_number_is_shown_by_its_format(number, code, shown):
    assert Cell.of(number, code).shown == shown


def test_formulas_errors_and_dates_keep_their_meaning(run, lines):
    day = (datetime.date(2026, 4, 3), "m/d/yy")
    data = make.xlsx([list("abcd"), ["=1+1", "=2+2", "#N/A", day]])
    data = make.edited(data, b"<f>2+2</f>", b"<f>2+2</f><v>4</v>")
    run("a.xlsx", data, prompt="{a} {b} {c} {d}")
    assert lines()[0]["output"] == "=1+1 4 #N/A 2026-04-03"


def test_a_styled_empty_cell_in_the_last_column_pads_no_row():
    book = openpyxl.load_workbook(io.BytesIO(make.xlsx(FORMATTED)))
    for cell in ("XFD1", "XFD2", "XFD1048576"):
        book.active[cell].number_format = "0%"
    (sheet,) = sheets_of(io.BytesIO(make.saved(book.save)), print)
    assert list(map(len, sheet.rows())) == [3, 3]


def test_a_row_that_is_nested_too_deeply_is_that_rows_error(run, tmp_path):
    deep = '{"text": "a", "more": ' + "[" * 600 + "1.5" + "]" * 600 + "}"
    for name, text in (
        ("a.jsonl", f'{deep}\n{{"text": "b"}}'),
        ("a.json", f'[{{"text": "b"}}, {deep}]'),
    ):
        for suffix in ("csv", "xlsx", "parquet"):
            tally = run(name, text, output=f"{name}.{suffix}").tally
            assert (tally.done, tally.failed) == (2, 1)
            assert "nested more than 200 levels" in tally.first_failure


PROGRAM = """
import contextlib, resource, sys
from unittest import mock
from benchmarks.fake_runner import FakeRunner
from mlxq_api.cli.main import main
from mlxq_api.runners import Where

def fill_the_disk(runner):
    if runner.submitted == 3000 and not runner.out:
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(LIMIT), -1))

runner, LIMIT = FakeRunner(), sys.argv.pop()
release = runner.release
runner.release = lambda job_id: (release(job_id), fill_the_disk(runner))
with mock.patch.object(Where, "open", return_value=contextlib.nullcontext(runner)):
    main()
"""


@pytest.mark.parametrize("has_lxml", ["True", "False"])
@pytest.mark.parametrize("limit", [3000, 100_000])
def test_a_disk_that_fills_while_a_workbook_is_written_gives_a_message(
    run, tmp_path, monkeypatch, limit, has_lxml
):
    (tmp_path / "in.jsonl").write_text(
        "".join(json.dumps({"text": f"row {n}"}) + "\n" for n in range(3000))
    )
    monkeypatch.setenv("OPENPYXL_LXML", has_lxml)
    call = ["extract", tmp_path / "in.jsonl", "-o", tmp_path / "out.xlsx", str(limit)]
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM, *call], cwd=ROOT, capture_output=True, text=True
    )
    assert (done.returncode, "Traceback" in done.stderr) == (3, False), done.stderr
    assert "cannot write" in done.stderr
    assert run("in.jsonl", output="out.xlsx").tally.ran == 0
