"""Which values are copied as strings, and how they get their types back."""

import datetime
import decimal
import json
from typing import Annotated, Literal

import pydantic
import pytest

from mlxq.errors import JobError
from mlxq.schemas import schema_of
from mlxq_worker.engine.grammar.schema.as_printed import copying_schema
from mlxq_worker.engine.grammar.schema.conversion import Conversion
from tests.schema.walk import admits


class Note(pydantic.BaseModel):
    kind: Literal["note"]
    value: str


class Fee(pydantic.BaseModel):
    kind: Literal["fee"]
    value: decimal.Decimal


class Bill(pydantic.BaseModel):
    lines: list[Annotated[Note | Fee, pydantic.Field(discriminator="kind")]]
    at: pydantic.NaiveDatetime
    due: datetime.date | None
    size: tuple[int, str]
    rates: dict[str, Annotated[float, pydantic.Field(le=100)]]
    code: int | str
    stars: Literal[1, 2]
    type: int = 7


DATE = {"type": "string", "format": "date"}
COPIED = {
    "lines": [{"kind": "note", "value": "1,50"}, {"kind": "fee", "value": "1,50"}],
    **{"at": "25.12.2018 8:10PM", "due": None, "size": ["2 m", "2 m"], "rates": {"a": "1.250"}},
    **{"code": 12, "stars": 2, "type": "007"},
}


def whole(schema, answer, source="", rewrite=None):
    conversion = Conversion(json.dumps(schema), json.dumps(answer), source, None, is_whole=True)
    return conversion.whole(rewrite and json.dumps(rewrite))


def test_every_typed_leaf_of_a_class_is_copied_and_converted_and_no_other():
    schema = schema_of(Bill)
    assert admits(copying_schema(schema, "dates and amounts"), COPIED)
    found = whole(schema, COPIED)
    assert json.loads(found["text"]) == {
        **COPIED,
        "lines": [{"kind": "note", "value": "1,50"}, {"kind": "fee", "value": 1.5}],
        **{"at": "2018-12-25T20:10:00", "size": [2, "2 m"], "rates": {"a": 1.25}, "type": 7},
    }
    assert not any(each["ambiguous"] for each in found["printed"].values())


def test_a_field_that_names_its_own_scale_is_left_to_the_model():
    schema = {"properties": {"sales_millions": {"type": "number"}}}
    assert copying_schema(schema, "dates and amounts") == schema
    found = whole(schema, {"sales_millions": 7.2}, "Sales 7,2 M€")
    assert (found["text"], found["printed"]) == ('{"sales_millions": 7.2}', {})


@pytest.mark.parametrize("is_tag_last", [False, True])
def test_each_start_of_an_answer_converts_to_a_start_of_its_end(is_tag_last):
    lines = [dict(sorted(each.items(), reverse=is_tag_last)) for each in COPIED["lines"]]
    answer = COPIED | {"lines": lines, "code": 'a "b" \\ é', "type": 45}
    schema, text = json.dumps(schema_of(Bill)), json.dumps(answer)
    final = whole(schema_of(Bill), answer, "Type: (45)")["text"]
    assert final.endswith('"type": -45}')
    shown, done, held = "", 0, []
    for size in range(len(text) + 1):
        found = Conversion(schema, text[:size], "Type: (45)", None, is_whole=False).settled(done)
        shown, done = shown + found["text"], found["end"]
        assert final.startswith(shown)
        held.append(text[done:size])
    assert shown == final
    assert is_tag_last or max(held, key=len) == '"25.12.2018 8:10PM'


def test_a_value_out_of_bounds_is_left_to_the_model_and_the_rest_is_dictated():
    found = whole({"items": {"type": "integer", "maximum": 9}}, ["5", "15"])
    assert found["open"] == ["/1"]
    answers = ([5, 9], [5, 15], [4, 9], [5], [5, 9, 1])
    assert [answer for answer in answers if admits(found["ask"], answer)] == [[5, 9]]


@pytest.mark.parametrize(
    ("rule", "copy", "rewrite", "is_kept"),
    [
        (DATE, "day 15 of the 3rd month of 1999", "1999-03-15", True),
        (DATE, "day 16 of Ventôse 1999", "1649-03-16", False),
        (DATE, "week 2, day 16, 1999", "1999-01-17", False),
        (DATE, "to be agreed", "2001-01-01", False),
        ({"type": "integer"}, "3 or 4", 4, True),
        ({"type": "integer"}, "3 or 4", 34, False),
        ({"type": "integer", "maximum": 9}, "15", 1, False),
    ],
)
def test_a_rewritten_value_is_marked_and_is_dropped_if_it_contradicts_its_copy(
    rule, copy, rewrite, is_kept
):
    asked = [copy], f"It says {copy}.", [rewrite]
    found = whole({"items": {"anyOf": [rule, {"type": "null"}]}}, *asked)
    assert json.loads(found["text"]) == [rewrite if is_kept else None]
    assert found["printed"]["/0"]["reason"] == ("rewritten" if is_kept else "unreadable")
    if not is_kept:
        with pytest.raises(JobError, match="/0, which cannot be null") as refusal:
            whole({"items": rule}, *asked)
        assert refusal.value.code == "value_unreadable"


@pytest.mark.parametrize("copy", ["N/A", "", "not given"])
def test_a_model_that_found_no_value_is_not_asked_to_make_one_up(copy):
    found = whole({"items": {"anyOf": [DATE, {"type": "null"}]}}, [copy])
    assert (found["text"], found["printed"]) == ("[null]", {})
    with pytest.raises(JobError, match="found no value"):
        whole({"items": DATE}, [copy])


def test_a_number_that_the_model_worked_out_in_quotes_is_asked_for_with_its_type():
    asked = {"items": {"type": "number"}}, ["30"], "Tea 1,200.50 and cake 30.50"
    assert whole(*asked)["open"] == ["/0"]
    assert whole(*asked, [1231])["printed"]["/0"]["readings"] == [1231]
    assert not whole(*asked, [30])["printed"]["/0"]["ambiguous"]
