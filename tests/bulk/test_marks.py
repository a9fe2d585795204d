"""With no flag, a run marks and counts what nobody should sign off unread."""

import json

import pydantic
import pytest
from typer.testing import CliRunner

from mlxq.result import Error, Printed, Result
from mlxq_api.cli.main import app
from tests.bulk.tables import column

TEXT = "text\nBirch Cafe sold 2 teas. Total 9.50\n"


def said(tmp_path, *flags):
    paths = [str(tmp_path / "in.csv"), "-o", str(tmp_path / "out.csv")]
    return " ".join(CliRunner().invoke(app, ["extract", *paths, *flags]).output.split())


def test_an_invented_value_is_marked_and_counted_and_a_composed_one_is_not(runner, tmp_path):
    runner.answer = lambda job: {
        **{"shop": "Birch Cafe", "total": 9.5, "po": "PO-1234", "due": "2020-01-01", "tip": 3.0},
        **{"summary": "Tea", "note": "Somebody bought two cups of tea.", "sentiment": "Neutral"},
        **{"rating": 4, "item_count": 1},
    }
    (tmp_path / "in.csv").write_text(TEXT)
    schema = "shop, total:float, po, due:date, tip:float, summary, note, sentiment"
    message = said(tmp_path, "--schema", f"{schema}, rating:int, item_count:int")
    assert "3 value(s) are not in their text" in message
    assert column(tmp_path / "out.csv", "not_in_source") == ["po, due, tip"]


def test_a_run_with_nothing_to_mark_has_no_key_for_it(run, runner, lines):
    runner.answer = lambda job: {"shop": "birch cafe", "total": 9.5}
    assert run("in.csv", TEXT, schema="shop, total:float").tally.not_in_source == 0
    assert "not_in_source" not in lines()[0]


def test_each_mark_gives_its_reason_and_a_locale_settles_only_its_own(runner, tmp_path):
    runner.answer = lambda job: {"on": "2021-04-03", "due": None, "total": 9.5}
    marks = {
        "/on": ("03/04/21", ["2021-04-03", "2021-03-04"], "order"),
        "/due": ("soon", [], "unreadable"),
        "/total": ("9.50 CR", [9.5, -9.5], "sign"),
    }
    runner.printed = {
        at: Printed(text=text, readings=readings, ambiguous=True, reason=reason)
        for at, (text, readings, reason) in marks.items()
    }
    (tmp_path / "in.csv").write_text("text\n03/04/21 9.50 CR due soon\n")
    flags = "--schema", "on:date, due:date?, total:float"
    assert "3 value(s) are marked as ambiguous. Add --locale" in said(tmp_path, *flags)
    assert "2 value(s) are marked as ambiguous; the" in said(tmp_path, *flags, "--locale", "en_US")
    assert column(tmp_path / "out.csv", "on") == ["2021-03-04"]
    assert column(tmp_path / "out.csv", "ambiguous") == [
        "due: soon (it could not be read, so its value is null); "
        "total: 9.50 CR may be 9.5 or -9.5 (it may be positive or negative)"
    ]


def test_a_later_locale_does_not_overrule_the_text(run, runner, lines):
    runner.answer = lambda job: {"on": "2022-09-08"}
    runner.printed = {"/on": Printed(text="8-9-2022", readings=["2022-09-08", "2022-08-09"])}
    run("in.csv", "text\n8-9-2022 or 22-9-2022\n", schema="on:date", locale="en_US")
    assert lines()[0]["output"] == {"on": "2022-09-08"}


def test_another_part_of_a_long_text_settles_a_date(run, runner, lines):
    text = "Signed 8-9-2022.\nEnds 22-9-2022."

    def submit(job_id, job):
        own = {"parts": [(0, 16), (17, 32)]} if job.split else {"parsed": {"signed": None}}
        if job.check:
            own = {"parsed": json.loads(job.check)}
        elif not job.split and "Signed" in job.prompt:
            printed = Printed(text="8-9-2022", readings=["2022-08-09", "2022-09-08"])
            own = {"parsed": {"signed": "2022-08-09"}, "printed": {"/signed": printed}}
        return lambda: Result(id=job_id, model="fake", finish_reason="stop", **own)

    runner.submit = submit
    run("in.jsonl", json.dumps({"text": text}), schema="signed:date", long="split", locale="en_US")
    assert lines()[0]["output"] == {"signed": "2022-09-08"}


class Bill(pydantic.BaseModel):
    total: float = pydantic.Field(gt=0)

    @pydantic.field_validator("total")
    @classmethod
    def _adds_up(cls, total):
        assert total == 12, "the items add up to 12"
        return total


def test_an_answer_that_was_asked_for_again_says_so_and_is_checked(run, runner, lines, tmp_path):
    runner.answer = lambda job: {"total": 12 if job.refused else 9.5}
    tally = run("in.csv", TEXT, schema=Bill, retries=1).tally
    assert (tally.retried, lines()[0]["retries"], lines()[0]["not_in_source"]) == (1, 1, ["/total"])
    run("in.csv", None, "out.csv", schema=Bill, retries=1)
    assert column(tmp_path / "out.csv", "retries") == ["1"]


CUT = '{"shop": "Birch Cafe", "items": [{"name": "teas", "n": 2}, {"name": "Bir'


@pytest.mark.parametrize("is_valid", [True, False])
def test_a_list_that_reaches_max_tokens_keeps_its_finished_items_and_the_other_fields(
    run, runner, lines, is_valid
):
    def submit(job_id, job):
        own = {"finish_reason": "stop", "confidence": {"/shop": 0.9, "/total": 0.8}}
        if job.check:
            refusal = Error(code="constraint_failed", message="no")
            own |= {"parsed": json.loads(job.check), "error": None if is_valid else refusal}
        elif "allOf" in job.json_schema:
            assert job.json_schema["allOf"][0]["properties"]["items"]["maxItems"] == 0
            own["parsed"] = {"shop": "Birch Cafe", "items": [], "total": 9.5}
        else:
            own = {"finish_reason": "length", "error": Error(code="cut_short", message="cut")}
            own |= {"text": CUT, "confidence": {"/items/0/name": 0.7, "/items/0/n": 0.6}}
        return lambda: Result(id=job_id, model="fake", **own)

    runner.submit = submit
    asked = {"schema": "shop, items:{name, n:int}[], total:float", "confidence": True}
    tally = run("in.csv", TEXT, **asked).tally
    (line,) = lines()
    if is_valid:
        items = [{"name": "teas", "n": 2}]
        assert line["output"] == {"shop": "Birch Cafe", "items": items, "total": 9.5}
        assert [*line["confidence"].values()] == [0.9, 0.7, 0.6, 0.8]
    assert (line["finish_reason"], tally.cut_off, tally.failed) == (
        "length",
        is_valid,
        not is_valid,
    )
