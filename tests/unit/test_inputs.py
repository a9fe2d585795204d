import pytest

from mlxq import Result
from mlxq.errors import JobError
from mlxq_worker.consumer.handlers.inputs import read_input, with_input, with_texts

GOOD = Result(id="a", model="m", text="fine", finish_reason="stop").model_dump()
FAILED = {**GOOD, "text": "half", "error": {"code": "cut_short", "message": ""}}


@pytest.mark.parametrize(
    ("value", "text", "skipped"),
    [
        ("as it is", "as it is", 0),
        (GOOD, "fine", 0),
        (["a", GOOD, 3], "a\n\nfine\n\n3", 0),
        ({"text": "£"}, '{"text": "£"}', 0),
        (None, "null", 0),
        ([FAILED, [GOOD, FAILED]], "fine", 2),
        ([FAILED, FAILED], None, 2),
    ],
)
def test_the_result_before_becomes_text(value, text, skipped):
    read = read_input(value)
    assert (read.text, read.skipped) == (text, skipped)


def test_only_the_placeholder_is_replaced_and_only_once():
    fields = with_input({"prompt": '{"a": 1} {input}'}, [read_input("{input}!")])
    assert fields["prompt"] == '{"a": 1} {input}!'


def test_the_input_is_the_prompt_where_there_is_none():
    assert with_input({"seed": 1}, [read_input("hi")]) == {"seed": 1, "prompt": "hi"}


@pytest.mark.parametrize(
    ("fields", "args", "code", "cause"),
    [
        ({"prompt": "no place"}, ["a"], "invalid_job", "has no {input}"),
        ({"messages": []}, ["a"], "invalid_job", "messages cannot take an input"),
        ({}, ["a", "b"], "invalid_job", "2 positional arguments"),
        ({"prompt": "{input}"}, [FAILED], "input_failed", "had failed"),
    ],
)
def test_an_input_that_cannot_be_used_is_refused(fields, args, code, cause):
    with pytest.raises(JobError) as caught:
        with_input(fields, [read_input(arg) for arg in args])
    assert caught.value.code == code
    assert cause in caught.value.message


@pytest.mark.parametrize(("given", "place"), [(None, 0), (["a", None], 1)])
def test_a_task_that_returned_nothing_is_not_embedded(given, place):
    with pytest.raises(JobError, match=f"input {place} is None"):
        with_texts({}, [given])
