"""Citations, locales, examples and validators in a bulk run."""

import csv
import json

import openpyxl
import pydantic
import pytest

from mlxq import SetupError
from mlxq.result import Printed

ROW = '{"Shop": "Dune & Co", "text": "Ada is 36.\\n2 pens at 1,50"}\n'
PEN = {"type": "object", "properties": {"name": {"type": "string"}, "price": {"type": "number"}}}
ORDER = {
    "properties": {
        **{"shop": {"type": "string"}, "age": {"type": "integer"}, "kind": {"enum": ["sale"]}},
        **{"paid": {"type": "boolean"}, "items": {"type": "array", "items": PEN}},
    }
}
ANSWER = {"shop": "Dune & Co.", "age": 29, "kind": "sale", "paid": True}
ANSWER["items"] = [{"name": "pens", "price": 1.5}, {"name": "ink", "price": None}]
ASKED = {"schema": ORDER, "prompt": "Nobody is 29, or buys ink. {shop}: {text}"}


def table(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines(keepends=True)))


def test_a_line_cites_its_cells_and_never_the_prompts_own_words(run, runner, lines):
    runner.answer = lambda job: ANSWER
    run("in.jsonl", ROW, cite=True, **ASKED)
    (line,) = lines()
    assert line["citations"]["/shop"] == {
        "column": "Shop",
        "start": 0,
        "end": 9,
        "quote": "Dune & Co",
    }
    assert line["citations"]["/items/0/price"] == {
        "column": "text",
        "start": 21,
        "end": 25,
        "quote": "1,50",
    }
    assert line["citations"]["/age"] is line["citations"]["/paid"] is None
    assert line["not_in_source"] == ["/age", "/items/1/name"]


def test_citations_can_be_added_to_a_finished_table_without_the_model(run, runner, tmp_path):
    runner.answer = lambda job: ANSWER
    run("in.jsonl", ROW, "out.csv", **ASKED)
    run("in.jsonl", None, "out.csv", cite=True, **ASKED)
    (row,) = table(tmp_path / "out.csv")
    assert (runner.submitted, row["not_in_source"], row["age_source"]) == (1, "age, items", "")
    assert row["items_source"] == "Ada is 36. 2 «pens» at 1,50\nAda is 36. 2 pens at «1,50»"


def test_confidence_alone_flags_what_is_not_in_the_source(run, runner, lines):
    runner.answer = lambda job: ANSWER
    run("in.jsonl", ROW, confidence=True, **ASKED)
    assert lines()[0]["not_in_source"] == ["/age", "/items/1/name"]
    assert "citations" not in lines()[0]


@pytest.fixture
def ambiguous(runner):
    runner.answer = lambda job: {"on": "2021-04-03", "total": 1.25}
    runner.printed = {
        "/on": Printed(text="03/04/21", readings=["2021-04-03", "2021-03-04"], ambiguous=True),
        "/total": Printed(text="1.250", readings=[1.25, 1250], ambiguous=True),
    }
    return {"schema": "on:date, total:float"}


def test_a_locale_that_is_given_afterwards_converts_again_without_the_model(
    run, runner, lines, ambiguous
):
    assert run("in.csv", "text\n03/04/21 1.250\n", **ambiguous).tally.ambiguous == 2
    assert lines()[0]["ambiguous"] == ["/on", "/total"]
    for locale, output in [("en_US", ["2021-03-04", 1.25]), ("de_DE", ["2021-04-03", 1250])]:
        assert run("in.csv", locale=locale, **ambiguous).tally.ambiguous == 0
        assert [*lines()[0]["output"].values()] == output
    run("in.csv", **ambiguous)
    assert (lines()[0]["output"]["total"], lines()[0]["ambiguous"], runner.submitted) == (
        1250,
        [],
        1,
    )


def test_a_table_marks_an_ambiguous_cell_until_a_locale_settles_it(run, tmp_path, ambiguous):
    def sheet(**options):
        run("in.csv", "text\n03/04/21 1.250\n", "out.xlsx", **ambiguous, **options)
        header, row = openpyxl.load_workbook(tmp_path / "out.xlsx").active.iter_rows()
        return {name.value: cell for name, cell in zip(header, row, strict=True)}

    cells = sheet()
    assert "total: 1.250 may be 1.25 or 1250" in cells["ambiguous"].value
    assert cells["total"].fill.fill_type == "solid"
    cells = sheet(locale="de_DE")
    assert (cells["total"].value, cells["total"].fill.fill_type, "ambiguous" in cells) == (
        1250,
        None,
        False,
    )


def test_values_are_read_as_printed_unless_that_is_turned_off(run, runner):
    runner.answer = lambda job: {"n": int(job.as_printed)}
    assert run("in.csv", "text,n\na,1\n", schema="n:int", gold="n").scores["n"].right == 1
    assert (
        run("in.csv", None, "b.jsonl", schema="n:int", gold="n", as_printed=False).scores["n"].right
        == 0
    )
    with pytest.raises(SetupError, match="another as_printed"):
        run("in.csv", schema="n:int", as_printed=False)


SHOWN = "kind:pub|cafe, on:date, total:float?, open:bool, tags:str[]"
SAID = "Birch Cafe, 25.12.2018, total 9,50 EUR"
KNOWN = {"total": 9.5, "on": "2018-12-25", "kind": "cafe", "open": True, "tags": ["a", "b"]}


@pytest.mark.parametrize(
    "examples",
    [
        json.dumps({"text": SAID, **KNOWN}),
        json.dumps({"text": SAID, "gold": KNOWN}),
        json.dumps({"row": 0, "input": {"text": SAID}, "output": KNOWN, "error": None}),
        "Checked\n\nTotal;Text;On;Kind;Open;Tags\n"
        f"9,50;{SAID};25 Dec 2018;Cafe;yes;a, b\n;unchecked;;;;\n",
    ],
)
def test_examples_become_turns_in_the_form_that_the_model_has_to_write(
    run, runner, tmp_path, examples
):
    (tmp_path / "known").write_text(examples)
    jobs = []
    runner.answer = lambda job: jobs.append(job) or {}
    run("in.csv", "text\nx\n", schema=SHOWN, examples=tmp_path / "known", prompt="Read: {text}")
    answer = (
        '{"kind": "cafe", "on": "25.12.2018", "total": "9,50", "open": true, "tags": ["a", "b"]}'
    )
    assert [each.content for each in jobs[0].messages] == [f"Read: {SAID}", answer, "Read: x"]
    with pytest.raises(SetupError, match="another examples"):
        run("in.csv", schema=SHOWN, prompt="Read: {text}")


@pytest.mark.parametrize(
    ("examples", "cause"),
    [
        ("text,kind,on,open\na,inn,2018-12-25,no\n", "line 2: kind is 'inn', which does not fit"),
        ("text,kind,on,open\na,pub,03/04/21,no\n", "ambiguous: give --locale"),
        ("text,kind\na,pub\n", "on is missing"),
        ("text,other\na,b\n", "no answers. Give it the columns kind, on"),
    ],
)
def test_a_wrong_example_is_refused_before_any_job(run, runner, tmp_path, examples, cause):
    (tmp_path / "known.csv").write_text(examples)
    with pytest.raises(SetupError, match=cause):
        run("in.csv", "text\nx\n", schema=SHOWN, examples=tmp_path / "known.csv")
    assert runner.submitted == 0


class Even(pydantic.BaseModel):
    n: int

    @pydantic.field_validator("n")
    @classmethod
    def is_even(cls, n):
        if {1: True, 2: False, 3: True}[n]:
            raise ValueError("it must be even")
        return n


def test_a_class_that_refuses_an_answer_has_it_asked_again_with_the_error(run, runner, lines):
    def answer(job):
        if job.prompt:
            return {"n": int(job.prompt)}
        assert "n: it must be even" in job.messages[-1].content
        return {"n": 2 if job.messages[1].content == '{"n": 1}' else 3}

    runner.answer = answer
    run("in.csv", "text\n1\n2\n3\n4\n", schema=Even, retries=2, window=3)
    assert [line["output"] for line in lines()] == [{"n": 2}, {"n": 2}, None, None]
    assert [line["usage"]["completion_tokens"] for line in lines()] == [10, 5, 15, 5]
    assert "it must be even" in lines()[2]["error"]["message"]
    assert "KeyError" in lines()[3]["error"]["message"]
    assert not runner.out


def test_validators_run_only_with_retries_and_retries_only_with_a_class(run, runner):
    runner.answer = lambda job: {"n": 1}
    assert run("in.csv", "text\na\n", schema=Even).tally.failed == 0
    assert run("in.csv", None, "b.jsonl", schema=Even, retries=0).tally.failed == 1
    with pytest.raises(SetupError, match="needs a pydantic class"):
        run("in.csv", None, "c.jsonl", schema="n:int", retries=1)
