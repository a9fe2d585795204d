"""A round trip through pandas corrects nothing, and a person can still make the same edits."""

import pandas
import pytest

import mlxq
from tests.bulk.tables import column, edit, read, texts

TEXTS = [
    *("NA", "N/A", "n/a", "None", "null", "nan", "#N/A", "<NA>", "-1.#IND"),
    *("007", "+441134960000", "12", "-0", "1.50", ".5", "1e5", "1E23", " 5", "Infinity"),
    *("true", "FALSE", "12345678901234567", "00123456789012345678", "0.000123456789012345678"),
]
NUMBERS = [12345678901234567, 0.00012345678901234567, 0.1 + 0.2, 1e23]


def through_pandas(path):
    if path.suffix == ".csv":
        pandas.read_csv(path).to_csv(path, index=False)
    else:
        pandas.read_excel(path, engine="openpyxl").to_excel(path, index=False)


@pytest.mark.parametrize("has_blanks", [False, True])
def test_no_answer_becomes_a_correction(run, runner, table, has_blanks):
    """With a blank cell in a column, pandas makes floats of its integers."""
    answer = {f"f{at}": value for at, value in enumerate([*TEXTS, *NUMBERS])}
    runner.answer = lambda job: answer if job.prompt == "a" else dict.fromkeys(answer)
    kinds = {str: "", int: ":int", float: ":float"}
    schema = ", ".join(f"{name}{kinds[type(value)]}?" for name, value in answer.items())
    run("in.csv", "text\na\n" + "b\n" * has_blanks, table.name, schema=schema)
    before = read(table)[0]
    through_pandas(table)
    mlxq.update(table)
    assert read(table)[0] | {"mlxq_id": None} == before | {"mlxq_id": None}


@pytest.mark.parametrize(("answer", "typed", "kept"), [("NA", "[]", None), ("007", "[7]", "7")])
def test_the_notice_says_how_to_make_that_edit(run, runner, table, caplog, answer, typed, kept):
    runner.answer = lambda job: {"code": answer}
    run("in.csv", "text\na\n", table.name, schema="code")
    through_pandas(table)
    assert mlxq.update(table).tally.edited == 0
    assert (f"type {typed}" in caplog.text, "a CSV" in caplog.text) == (True, False)
    edit(table, {0: {"code": typed}})
    mlxq.update(table)
    assert (column(table, "code"), column(table, "edited")) == ([kept], ["code"])


def test_brackets_around_any_other_value_are_kept(run, runner, table):
    runner.answer = lambda job: {"code": "007"}
    run("in.csv", "text\na\nb\n", table.name, schema="code")
    edit(table, {0: {"code": "[8]"}, 1: {"code": "[]"}})
    mlxq.update(table)
    assert column(table, "code") == ["[8]", "[]"]


def test_a_cleared_cell_is_an_edit_if_its_column_still_has_what_pandas_clears(run, runner, table):
    runner.answer = lambda job: {"code": job.prompt}
    run("in.csv", "text\nNA\nn/a\n", table.name, schema="code")
    edit(table, {0: {"code": None}})
    mlxq.update(table)
    assert column(table, "code") == [None, "n/a"]


def test_a_number_is_an_edit_in_a_workbook_whose_column_still_has_text(run, runner, tmp_path):
    runner.answer = lambda job: {"code": job.prompt}
    run("in.csv", "text\n007\nA1\n", "out.xlsx", schema="code")
    edit(path := tmp_path / "out.xlsx", {0: {"code": 7}})
    mlxq.update(path)
    assert column(path, "code") == ["7", "A1"]


def test_a_persons_own_cells_and_the_inputs_outlast_it(run, runner, table, caplog):
    runner.answer = lambda job: {"name": "x"}
    run("in.csv", "land,text\nNA,a\nDE,b\n", table.name, schema="name")
    edit(table, {0: {"note": "n/a", "room": "007", "approved": "1"}, 1: {"approved": "N/A"}})
    mlxq.update(table)
    through_pandas(table)
    mlxq.update(table)
    assert [texts(table, name) for name in ("note", "room", "approved")] == [
        *(["n/a", None], ["007", None], ["1", "N/A"])
    ]
    assert ("type []" in caplog.text, "input's own cells" in caplog.text) == (True, False)
    edit(table, {0: {"note": "[]", "room": "[7]"}, 1: {"approved": "[]"}})
    mlxq.update(table)
    assert [texts(table, name) for name in ("note", "room", "approved")] == [
        *([None, None], ["7", None], ["1", None])
    ]


def test_an_item_that_pandas_has_emptied_is_not_deleted(run, runner, table):
    runner.answer = lambda job: {"lands": [{"code": "NA"}, {"code": "DE"}]}
    run("in.csv", "text\na\n", table.name, schema="lands:{code}[]", explode="lands")
    through_pandas(table)
    mlxq.update(table)
    assert column(table, "lands.code") == ["NA", "DE"]
