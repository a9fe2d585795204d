import pytest

from mlxq import Job, Result
from mlxq.errors import JobError

USER = [{"role": "user", "content": "hi"}]


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"prompt": "a", "max_token": 5}, "unknown field 'max_token' (did you mean 'max_tokens'?)"),
        ({"prompt": "a", "colour": None}, "unknown field 'colour'"),
        ({}, "needs a prompt or messages"),
        ({"prompt": " \n"}, "prompt is empty"),
        ({"prompt": 7}, "prompt"),
        ({"prompt": "\ud800"}, "prompt"),
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "user", "content": ""}]}, "messages are all empty"),
        ({"messages": [{"role": "robot", "content": "a"}]}, "messages.0.role"),
        ({"prompt": "a", "messages": USER}, "prompt or messages, not both"),
        ({"system": "a", "messages": [{"role": "system", "content": "b"}]}, "not both"),
        ({"prompt": "a", "raw": True, "system": "b"}, "raw"),
        ({"prompt": "a", "max_tokens": 0}, "max_tokens"),
        ({"prompt": "a", "max_tokens": True}, "max_tokens"),
        ({"prompt": "a", "temperature": "hot"}, "temperature"),
        ({"prompt": "a", "temperature": float("nan")}, "temperature"),
        ({"prompt": "a", "top_p": 1.5}, "top_p"),
        ({"prompt": "a", "logprobs": 21}, "logprobs"),
        ({"prompt": "a", "thinking_budget": -1}, "thinking_budget"),
        ({"prompt": "a", "logit_bias": {"x": 1}}, "logit_bias"),
        ({"prompt": "a", "logit_bias": {"2": 101}}, "logit_bias"),
        ({"prompt": "a", "stop": [""]}, "stop"),
        ({"prompt": "a", "choices": []}, "choices"),
        ({"prompt": "a", "json_schema": "{}"}, "json_schema"),
        ({"prompt": "a", "json_schema": {}, "regex": "a"}, "json_schema and regex"),
        ({"prompt": "a", "json_schema": {}, "stop": "}"}, "stop cannot go with json_schema"),
        ({"prompt": "a", "on_error": "ignore"}, "on_error"),
        ({"prompt": "a", "confidence": True}, "confidence needs json_schema or choices"),
        ({"prompt": "a", "tools": [{"type": "function"}]}, "tools.0.function: Field required"),
        ({"prompt": "a", "tool_choice": "required"}, "tool_choice asks for a tool"),
    ],
)
def test_a_bad_job_is_refused_with_the_cause(fields, named):
    with pytest.raises(JobError) as caught:
        Job.parse(fields)
    assert caught.value.code == "invalid_job"
    assert named in caught.value.message


def test_a_refusal_does_not_quote_the_prompt():
    with pytest.raises(JobError) as caught:
        Job.parse({"prompt": ["my secret"], "top_k": "my secret"})
    assert "secret" not in caught.value.message


def test_a_schema_nested_too_deep_is_refused_in_a_short_message():
    schema = {}
    for _ in range(3000):
        schema = {"items": schema}
    with pytest.raises(JobError, match=r"^json_schema: nested too deep; the limit is 250 levels$"):
        Job.parse({"prompt": "a", "json_schema": schema})


def test_everyday_spellings_are_understood():
    job = Job.parse({"prompt": "a", "stop": "\n", "temperature": None, "logit_bias": {"2": -100}})
    assert (job.stop, job.temperature, job.logit_bias) == (["\n"], 0, {2: -100})


def test_a_result_from_a_later_release_can_be_read():
    later = {"version": 1, "id": "a", "model": "m", "finish_reason": "new", "another_key": 1}
    assert Result.model_validate(later).finish_reason == "new"


@pytest.mark.parametrize(
    ("at_limit", "past_it", "cause"),
    [
        ({"stop": ["a"] * 256}, {"stop": [None] * 257}, "stop has 257 items; the limit is 256"),
        ({"stop": "a" * 1000}, {"stop": "a" * 1001}, "1,001 characters; the limit is 1,000"),
        (
            {"prompt": None, "messages": [{"role": "user", "content": "a"}] * 10_000},
            {"messages": [None] * 10_001},
            "messages has 10,001 items; the limit is 10,000",
        ),
    ],
)
def test_a_size_limit_refuses_before_anything_is_validated(at_limit, past_it, cause):
    Job.parse({"prompt": "a", **at_limit})
    with pytest.raises(JobError, match=cause) as caught:
        Job.parse({"prompt": "a", **past_it})
    assert caught.value.code == "too_large"
