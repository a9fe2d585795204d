"""Merging the answers that the parts of a long text gave."""

import pytest

from mlxq.long.merge import Merge
from mlxq.long.support import Part
from mlxq.result import Result, leaves_of, pointer_of

TEXT = "My card is gone. The card lost its chip. There was a fee on the card."
SPANS = [(0, 40), (17, len(TEXT))]
LABELS = {"enum": ["card", "card lost", "fee"]}
BOOL = {"type": "boolean"}


def merged(rule, *values, confidences=(0.9, 0.9)):
    parts = []
    for span, value, confidence in zip(SPANS, values, confidences, strict=True):
        parsed = {"a": value}
        shares = {pointer_of(path): confidence for path, _ in leaves_of(parsed)}
        result = Result(id="1", model="m", finish_reason="stop", parsed=parsed, confidence=shares)
        parts.append(Part(TEXT, span, result, None))
    schema = {"properties": {"a": rule}, "required": ["a"], "$defs": {"label": LABELS}}
    return Merge(schema, parts, [])


@pytest.mark.parametrize("keywords", [{}, {"uniqueItems": True}])
@pytest.mark.parametrize(
    "items", [LABELS, {"$ref": "#/$defs/label"}, {"anyOf": [LABELS, {"type": "null"}]}]
)
def test_a_choice_that_several_parts_give_comes_once(items, keywords):
    rule = {"anyOf": [{"type": "array", "items": items, **keywords}, {"type": "null"}]}
    assert merged(rule, ["card"], ["fee", "card"]).answer == {"a": ["card", "fee"]}
    assert merged(rule, ["card lost"], ["card"]).answer == {"a": ["card lost", "card"]}


@pytest.mark.parametrize(
    "keywords",
    [{"uniqueItems": False}, {"minItems": 2}, {"items": {"anyOf": [LABELS, {"type": "string"}]}}],
)
def test_a_list_that_means_its_repeats_keeps_them(keywords):
    rule = {"type": "array", "items": LABELS, **keywords}
    assert merged(rule, ["card"], ["fee", "card"]).answer == {"a": ["card", "fee", "card"]}


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    "rule",
    [BOOL, {"type": ["boolean", "null"]}, {"anyOf": [BOOL, {"type": "null"}]}],
)
def test_one_true_beats_a_surer_false(rule, step):
    merge = merged(rule, *[False, True][::step], confidences=[0.99, 0.6][::step])
    assert (merge.answer, merge.confidence) == ({"a": True}, {"/a": 0.6})
    assert [each.value for each in merge.disagreements["/a"]] == [True, False]


def test_a_nested_bool_is_true_if_one_part_says_so():
    rule = {"anyOf": [{"properties": {"b": BOOL, "c": BOOL}}, {"type": "null"}]}
    values = {"b": False, "c": False}, {"b": True, "c": None}
    merge = merged(rule, *values, confidences=(0.99, 0.6))
    assert merge.answer == {"a": {"b": True, "c": False}}
    assert list(merge.disagreements) == ["/a/b"]
