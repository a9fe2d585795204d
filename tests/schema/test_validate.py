import json

import pytest

from mlxq.errors import JobError
from mlxq_worker.engine.grammar.schema.validate import match_answer, parse_answer


def check(answer, json_schema=None, regex=None):
    if regex:
        return match_answer(regex, answer.decode())
    return parse_answer(json.dumps(json_schema), answer.decode())


def test_a_valid_answer_is_parsed():
    assert check('{"a": ["£", 1.5]}'.encode(), json_schema={"type": "object"}) == {"a": ["£", 1.5]}


@pytest.mark.parametrize(("pattern", "text"), [(r"\w\s", "a\u00a0"), (r"\W.", "é\n")])
def test_a_regex_is_read_as_xgrammar_reads_it(pattern, text):
    assert check(text.encode(), regex=pattern) is None


@pytest.mark.parametrize(
    ("answer", "constraint", "cause"),
    [
        (b"[1, 1]", {"json_schema": {"uniqueItems": True}}, "'uniqueItems' at its top level"),
        (b'"2026-06-31"', {"json_schema": {"format": "date"}}, "'format'"),
        (b'"noon"', {"json_schema": {"format": "date-time"}}, "'format'"),
        (
            b'{"a": [0, 9]}',
            {"json_schema": {"properties": {"a": {"items": {"maximum": 5}}}}},
            "/a/1",
        ),
        (b"1e999", {"json_schema": {}}, "out of range"),
        (b'{"a": 1, "a": 2}', {"json_schema": {}}, "one key two values"),
        (b"1", {"json_schema": {"minimum": 1, "exclusiveMinimum": True}}, "'minimum'"),
        (b"[2]", {"json_schema": {"contains": {"const": 1}, "examples": "x"}}, "'contains'"),
        (b"NaN", {"json_schema": {}}, "out of range"),
        (b'"\\ud800"', {"json_schema": {}}, "surrogate"),
        (b"[" * 129 + b"]" * 129, {"json_schema": {}}, "deeper than 128"),
        (b'"a\tb"', {"json_schema": {}}, "not JSON"),
        (b"12a", {"regex": r"\d+"}, "does not match regex"),
    ],
)
def test_an_invalid_answer_fails_with_the_rule(answer, constraint, cause):
    with pytest.raises(JobError) as caught:
        check(answer, **constraint)
    assert caught.value.code == "constraint_failed"
    assert cause in caught.value.message


def test_a_failure_holds_no_generated_text():
    with pytest.raises(JobError) as caught:
        check(b'{"secret": "hidden"}', json_schema={"additionalProperties": {"type": "null"}})
    assert caught.value.message == "the answer breaks the schema's rule 'type' at /*"
