"""Which values are copied as strings, and how they get their types back."""

import datetime
import decimal
import json
from typing import Annotated, Literal

import pydantic

from mlxq.schemas import schema_of
from mlxq_worker.engine.grammar.schema.as_printed import convert_answer, copying_schema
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


def test_every_typed_leaf_of_a_class_is_copied_and_converted_and_no_other():
    copied = {
        "lines": [{"kind": "note", "value": "1,50"}, {"kind": "fee", "value": "1,50"}],
        **{"at": "25.12.2018 8:10PM", "due": None, "size": ["2 m", "2 m"], "rates": {"a": "1.250"}},
        **{"code": 12, "stars": 2, "type": "007"},
    }
    schema = schema_of(Bill)
    assert admits(copying_schema(schema), copied)
    found = convert_answer(json.dumps(schema), json.dumps(copied), None)
    assert json.loads(found["text"]) == {
        **copied,
        "lines": [{"kind": "note", "value": "1,50"}, {"kind": "fee", "value": 1.5}],
        **{"at": "2018-12-25T20:10:00", "size": [2, "2 m"], "rates": {"a": 1.25}, "type": 7},
    }
    assert not any(each["ambiguous"] for each in found["printed"].values())


def test_a_value_out_of_bounds_is_left_to_the_model_and_the_rest_is_dictated():
    schema = {"items": {"type": "integer", "maximum": 9}}
    found = convert_answer(json.dumps(schema), '["5", "15"]', None)
    assert found["open"] == ["/1"]
    answers = ([5, 9], [5, 15], [4, 9], [5], [5, 9, 1])
    assert [answer for answer in answers if admits(found["ask"], answer)] == [[5, 9]]
