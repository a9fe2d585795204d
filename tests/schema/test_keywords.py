"""For each kind of schema: what its grammar admits and does not, and random paths through it."""

import datetime
import decimal
import enum
import json
import uuid
from typing import Annotated, Literal

import pydantic
import pytest

from mlxq.errors import JobError
from mlxq.job import Job
from mlxq.schemas import schema_of
from mlxq_worker.engine.grammar.schema.document import read_document
from mlxq_worker.engine.grammar.schema.formats import FORMATS
from tests.schema.walk import admits, assert_is_valid, matcher, walk

DRAFT4 = "http://json-schema.org/draft-04/schema#"
STRING, INTEGER, NUMBER = {"type": "string"}, {"type": "integer"}, {"type": "number"}
KINDS = list("abcdefghijkl")


def record(required=True, **properties):
    return {"type": "object", "properties": properties, "required": [*properties] * required}


CASES = {
    "escapes in a bounded string": ({**STRING, "maxLength": 40}, ['a "b"\n'], ["a" * 41]),
    "escapes in a short string": ({**STRING, "minLength": 2, "maxLength": 3}, ['"\n\\'], ["\n"]),
    "a long least length": (
        {**STRING, "minLength": 30},
        ["é" * 30, 'line "one"\n' * 9],
        ["a" * 29],
    ),
    "a pattern and a length": ({"pattern": "^[a-z]+$", "maxLength": 3}, ["abc"], ["abcd", ""]),
    "a pattern and a long length": ({"pattern": "^[a-z]+$", "maxLength": 99}, ["a"], ["a" * 100]),
    "an unanchored pattern": ({**STRING, "pattern": r"\d\d"}, ["a 12 b", "12"], ["1 2"]),
    "a pattern with one anchor": ({"pattern": "^a|b$"}, ["ax", "xb"], ["xa", "bx"]),
    "a pattern that needs escapes": ({"pattern": r'^"\\\n$'}, ['"\\\n'], ["n"]),
    "a lookahead": ({"pattern": r"^(?!no)(?=.*\d)\w{2,4}$"}, ["ab1"], ["no1", "abc"]),
    "a Decimal of pydantic 2.12": (
        {"pattern": r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"},
        ["-1.50", ".5"],
        ["", "-."],
    ),
    "a Unicode property": ({"pattern": r"^\p{Lu}\p{Ll}$"}, ["Éa", "Жж"], ["aa"]),
    "flags": ({"pattern": "(?is)^(yes|n.)$"}, ["Yes", "N\n"], ["y"]),
    "an anchor in a count": ({"pattern": r"^(\d(\.|$)){3}$"}, ["1.2.3"], ["123"]),
    "the forms of several drafts": (
        {
            "$defs": {"n": {"enum": [1, 2, 99]}},
            "items": [{"$id": "#/items/0", "$ref": "#/$defs/n", "maximum": 5, "examples": "x"}],
            "allOf": [{"items": {"minimum": 1, "exclusiveMinimum": True}}],
        },
        [[2]],
        [[1], [99]],
    ),
    "listed keys": (
        {"propertyNames": {"enum": ["a", "b"]}, "additionalProperties": INTEGER},
        [{"a": 1, "b": 2}, {"b": 2}],
        [{"c": 1}],
    ),
    "a code point in braces": ({"pattern": r"^[\u{1F600}-\u{1F64F}]$"}, ["😀"], ["a"]),
    "a surrogate pair": ({"pattern": r"^\uD83D\uDE00+$"}, ["😀😀"], ["a"]),
    "classes of ASCII": ({"pattern": r"^\d\D\w\W$"}, ["1\u0663aé"], ["\u0663aa-", "1aé-"]),
    "ECMAScript's spaces": ({"pattern": r"^\s\S$"}, ["\ufeff\x85", "\u2003a"], ["\x85a"]),
    "an empty class": ({"pattern": r"^([^]|[]a)\cJ$"}, ["\n\n"], ["aa\n"]),
    "loose escapes and braces": ({"pattern": r"^[\w-.]\_\-{a}\pL\Z"}, ["-_-{a}é"], ["é_-{a}é"]),
    "optional keys in any order": (
        {
            **record(False, a=INTEGER, b=INTEGER, c=INTEGER, d=INTEGER),
            "required": ["b"],
            "maxProperties": 3,
        },
        [{"d": 1, "b": 2, "a": 3}, {"b": 1, "d": 2, "c": 3}],
        [{"d": 1}, {"d": 1, "c": 1, "a": 1, "b": 1}],
    ),
    "a named group": ({"pattern": r"^(?<year>\d{4})$"}, ["2026"], ["26"]),
    "a nested count": ({"pattern": r"^(\w+\s?){1,100}$"}, ["a b c"], ["a  b"]),
    "real dates": ({"format": "date"}, ["2024-02-29"], ["2026-06-31", "2100-02-29"]),
    "a format and a length": ({"format": "email", "maxLength": 8}, ["a@b.co"], ["abcde@f.co"]),
    "an unknown format": ({**STRING, "format": "colour"}, ["anything"], [1]),
    "bounds": ({**NUMBER, "minimum": -1.5, "exclusiveMaximum": 2}, [-1.5, 0, 1.99], [-1.51, 2]),
    "old bounds": ({**INTEGER, "minimum": 1, "exclusiveMinimum": True}, [2], [1]),
    "bounds past int64": ({**INTEGER, "minimum": 2**64, "maximum": 2**70}, [2**65], [2**63]),
    "the largest float": ({**NUMBER, "maximum": 1.7976931348623157e308}, [-3.5, 7], ["a"]),
    "multiples": ({**INTEGER, "multipleOf": 7, "maximum": 99}, [-14, 0, 98], [15, 105]),
    "hundreds": ({**NUMBER, "multipleOf": 100}, [0, 500, 500.0, -100], [5.0, 50, 479.0, 100.5]),
    "fifties": ({**NUMBER, "multipleOf": 50}, [150, 150.0], [55.0, 5.0]),
    "two steps": (
        {**NUMBER, "multipleOf": 0.25, "allOf": [{"multipleOf": 2}]},
        [0, 6, -4],
        [0.25, 3, 2.5],
    ),
    "cents": ({**NUMBER, "multipleOf": 0.01}, [19.99, 3], [0.001]),
    "beside enum": ({**STRING, "enum": ["a", "bb", 1], "minLength": 2}, ["bb"], ["a", 1]),
    "beside anyOf": ({"anyOf": [INTEGER, STRING], "maximum": 3, "maxLength": 1}, [3], [4, "ab"]),
    "beside $ref": ({"$defs": {"n": INTEGER}, "$ref": "#/$defs/n", "minimum": 5}, [5], [4]),
    "beside an old $ref": (
        {"$schema": DRAFT4, "definitions": {"n": INTEGER}, "$ref": "#/definitions/n", "minimum": 5},
        [4],
        ["a"],
    ),
    "allOf": (
        {"allOf": [record(a=INTEGER), record(b=STRING, a={"minimum": 3})]},
        [{"a": 3, "b": ""}],
        [{"a": 3}, {"a": 2, "b": ""}],
    ),
    "oneOf numbers": ({"oneOf": [INTEGER, {**INTEGER, "minimum": 2}]}, [1], [2]),
    "oneOf keys": (
        {**record(False, a=INTEGER, b=INTEGER), "oneOf": [{"required": [k]} for k in "ab"]},
        [{"a": 1}, {"b": 1}],
        [{}, {"a": 1, "b": 1}],
    ),
    "not": ({**STRING, "not": {"enum": ["a", ""]}}, ["ab"], ["a", ""]),
    "if": (
        {
            **record(kind={"enum": ["a", "b"]}, size=INTEGER),
            "if": {"properties": {"kind": {"const": "a"}}},
            "then": {"properties": {"size": {"maximum": 5}}},
            "else": {"properties": {"size": {"minimum": 6}}},
        },
        [{"kind": "a", "size": 5}, {"kind": "b", "size": 6}],
        [{"kind": "a", "size": 6}, {"kind": "b", "size": 5}],
    ),
    "a condition for each of many kinds": (
        {
            **record(kind={"enum": KINDS}),
            "allOf": [
                {"if": {"properties": {"kind": {"const": k}}}, "then": record(**{k: STRING})}
                for k in KINDS
            ],
        },
        [{"kind": k, k: ""} for k in KINDS],
        [{"kind": k} for k in KINDS],
    ),
    "conditions that require their key": (
        {
            **record(kind={"enum": KINDS}),
            "allOf": [{"if": record(kind={"const": k}), "then": {"required": [k]}} for k in KINDS],
        },
        [{"kind": k, k: 1} for k in KINDS],
        [{"kind": k} for k in KINDS],
    ),
    "conditions that rule a key out": (
        {
            "type": "object",
            "allOf": [
                {"if": record(a=INTEGER), "else": record(False, a={"const": k})} for k in "xy"
            ],
        },
        [{}, {"a": 1}],
        [{"a": "x"}],
    ),
    "keys from several branches": (
        {**record(id=INTEGER), "anyOf": [record(email=STRING), record(phone=STRING)]},
        [{"id": 1, "phone": ""}, {"id": 1, "email": "", "phone": ""}],
        [{"id": 1}],
    ),
    "a default on a key that has to be absent": (
        {**record(False, a={"default": 1}, b={"default": 2}), "not": {"required": ["a"]}},
        [{"b": 2}],
        [{"a": 1, "b": 2}, {}],
    ),
    "dependentRequired": (
        {**record(False, a=INTEGER, b=INTEGER), "dependentRequired": {"a": ["b"]}},
        [{"b": 1}, {"a": 1, "b": 1}],
        [{"a": 1}],
    ),
    "minItems alone": ({"type": "array", "minItems": 2}, [[1, "a"]], [[1]]),
    "item counts": ({"items": INTEGER, "minItems": 1, "maxItems": 2}, [[1, 2]], [[], [1, 2, 3]]),
    "an old tuple": ({"items": [INTEGER, STRING], "additionalItems": False}, [[1, ""]], [["", 1]]),
    "a tuple and more": ({"prefixItems": [STRING], "items": INTEGER}, [["", 1, 2]], [["", ""]]),
    "a required key with no schema": ({"type": "object", "required": ["a"]}, [{"a": [1]}], [{}]),
    "a map": ({"additionalProperties": INTEGER, "maxProperties": 1}, [{"x": 1}], [{"x": ""}]),
    "keys by pattern": (
        {"patternProperties": {"^x": INTEGER}, "minProperties": 1, "additionalProperties": False},
        [{"xa": 1}],
        [{}, {"a": 1}],
    ),
    "a further key is not a declared one": (
        {**record(False, a=INTEGER), "additionalProperties": STRING},
        [{"a": 1, "ab": ""}],
        [{"a": ""}],
    ),
    "odd keys": (record(**{'a"/\\\n£': INTEGER}), [{'a"/\\\n£': 1}], [{}]),
    "a false key": (record(False, a=False, b=INTEGER), [{"b": 1}], [{"a": 1}]),
    "recursion": (record(False, next={"$ref": "#"}), [{"next": {"next": {}}}], [{"next": 1}]),
    "an anchor": ({"$defs": {"n": {"$anchor": "n", **INTEGER}}, "$ref": "#n"}, [1], [""]),
    "its own address": (
        {"$id": "urn:mine", "$defs": {"n": INTEGER}, "items": {"$ref": "urn:mine#/$defs/n"}},
        [[1]],
        [[""]],
    ),
    "anything": ({}, [None, {"a": [1.5, True, "é"]}], []),
}


@pytest.mark.parametrize("name", CASES)
def test_the_grammar_admits_what_is_valid_and_nothing_else(name):
    schema, valid, invalid = CASES[name]
    assert [value for value in valid if not admits(schema, value)] == []
    assert [value for value in invalid if admits(schema, value)] == []
    if "pattern" in schema:
        is_valid = read_document(json.dumps(schema)).validator.is_valid
        assert [value for value in valid + invalid if is_valid(value)] == valid
    assert_walks_are_valid(schema)


def assert_walks_are_valid(schema, count=25):
    answers = [text for seed in range(count) if (text := walk(schema, seed))]
    assert answers
    for text in answers:
        assert_is_valid(schema, text)
    return answers


@pytest.mark.parametrize("name", FORMATS)
def test_every_path_through_a_format_is_valid(name):
    assert_walks_are_valid({**STRING, "format": name}, count=4 if "iri" in name else 40)


@pytest.mark.parametrize("text", ['"a\tb"', r'"\ud800"', "1e999", "1" * 21, " 1", "[1,2]", "01"])
def test_no_grammar_admits(text):
    assert not admits({}, text=text)
    assert not admits({**STRING, "maxLength": 40}, text=text)


def test_what_only_validation_can_rule_out_takes_nothing_valid_with_it():
    assert admits({**STRING, "not": {"pattern": r"(.)\1\1"}}, "hello")


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (
            {"not": {"anyOf": [True, {"properties": {"a": True}}], "unevaluatedProperties": False}},
            {"b": 1},
        ),
        ({"minimum": 5, "maximum": 3}, "a"),
        ({**STRING, "format": "email", "pattern": "%"}, "a%b@c.de"),
        ({**STRING, "pattern": r"\s*^a"}, "a"),
        (
            {
                "anyOf": [record(a=True), record(b=True)],
                "required": ["a", "b"],
                "type": "object",
                "unevaluatedProperties": False,
            },
            {"a": 1, "b": 2},
        ),
        ({"type": "array", "contains": INTEGER, "minItems": 1, "unevaluatedItems": False}, [1]),
    ],
)
def test_a_schema_that_can_be_met_is_not_refused(schema, value):
    assert_is_valid(schema, json.dumps(value))
    assert admits(schema, value)


def test_a_dollar_does_not_match_before_a_last_line_break():
    assert not read_document('{"pattern": "^a$"}').validator.is_valid("a\n")


class Colour(enum.Enum):
    red = "red"
    blue = "blue"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    colour: Colour = Colour.red


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]
    puppies: list["Dog"] = pydantic.Field(max_length=1)


class Order(pydantic.BaseModel):
    id: uuid.UUID
    key: pydantic.UUID4
    price: decimal.Decimal | None
    day: datetime.date
    at: datetime.datetime
    pet: Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]
    pair: tuple[int, bool]
    counts: dict[Colour, pydantic.PositiveInt]


class WithDecimalPatterns(pydantic.json_schema.GenerateJsonSchema):
    def get_decimal_pattern(self, schema):
        return self.build_decimal_pattern(schema)


def test_pydantic_reads_what_its_own_schema_gives():
    schema = Order.model_json_schema(schema_generator=WithDecimalPatterns)
    for text in assert_walks_are_valid(schema):
        Order.model_validate_json(text)


def test_a_class_reads_tags_with_defaults_and_times_with_no_zone():
    class Card(pydantic.BaseModel):
        kind: Literal["card"] = "card"
        number: int

    class Bank(Card):
        kind: Literal["bank"] = "bank"
        branch: int = 0

    class Cash(pydantic.BaseModel):
        kind: Literal["cash"]

    class Payment(pydantic.BaseModel):
        how: Annotated[Card | Bank | Cash, pydantic.Field(discriminator="kind")]
        at: pydantic.NaiveDatetime
        most: float = float("inf")

    schema = Job.parse({"prompt": "a", "json_schema": schema_of(Payment)}).json_schema
    answers = assert_walks_are_valid(schema)
    assert {type(Payment.model_validate_json(text).how) for text in answers} == {Card, Bank, Cash}
    assert not admits(schema, {"how": {"number": 1, "branch": "x"}, "at": "2026-01-02T03:04:05"})


def test_a_model_with_only_optional_fields_cannot_answer_with_an_empty_object():
    class Contact(pydantic.BaseModel):
        name: str | None = None
        tags: list[str] = pydantic.Field(default_factory=list)

    schema = Contact.model_json_schema()
    assert admits(schema, {"name": None, "tags": []})
    assert not admits(schema, {})


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        (record(a={"type": "text"}), "not valid at #/properties/a/type"),
        (record(a={"$ref": "http://localhost:1/a.json"}), "$ref at #/properties/a: 'http"),
        ({"items": {"$ref": "#/$defs/gone"}}, "$ref at #/items: '#/$defs/gone' points at nothing"),
        ({"$ref": "#"}, "$ref at # leads back to itself"),
        (record(a={"pattern": "("}), "pattern at #/properties/a is not a regular expression"),
        (record(a={"enum": []}), "enum at #/properties/a"),
        (record(a={**INTEGER, "minimum": 2, "maximum": 1}), "minimum, maximum at #/properties/a"),
        (record(a={**STRING, "minLength": 2, "maxLength": 1}), "maxLength at #/properties/a"),
        ({"allOf": [STRING, INTEGER]}, "type at #/allOf/0 and type at #/allOf/1"),
        (record(next={"$ref": "#"}), "without nesting for ever"),
        ({"type": "array", "minItems": 10**9}, "in 100,000 characters"),
        ({"allOf": [{"anyOf": [{"minimum": i}, {"maximum": i}]} for i in range(13)]}, "4,096"),
    ],
)
def test_a_schema_that_cannot_be_served_is_refused_with_the_keyword_and_its_place(schema, cause):
    with pytest.raises(JobError) as caught:
        matcher(schema)
    assert caught.value.code == "schema_refused"
    assert cause in caught.value.message
