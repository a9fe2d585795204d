"""OpenAI's requests, and the parameter that each refusal names."""

import pytest

from mlxq import JobError
from mlxq.openai_format.requests import CHAT, COMPLETIONS, read_request

MESSAGES = [{"role": "user", "content": "a"}]
AS_JSON = {"response_format": {"type": "json_object"}}


@pytest.mark.parametrize(
    ("body", "field", "words"),
    [
        ({"max_completion_tokens": 0}, "max_completion_tokens", "max_completion_tokens: "),
        ({"stop": "x", **AS_JSON}, "stop", "stop cannot go with response_format"),
        ({"structured_outputs": {"regex": "a"}, **AS_JSON}, "response_format", "outputs.regex"),
        ({"structured_outputs": {"json": {}}, **AS_JSON}, "response_format", "outputs.json"),
        ({"reasoning_effort": "none", "thinking_budget": 5}, "reasoning_effort", "differs"),
        ({"tool_choice": "required"}, "tool_choice", "not in tools"),
        ({"messages": [{"role": "stop", "content": "a"}]}, "messages", "messages.0.role"),
        ({"stream_options": 1}, "stream_options", "must be an object"),
        ({"top_logprobs": 1}, "top_logprobs", "needs logprobs"),
        ({"stop": ["a"] * 300}, "stop", "the limit is 256"),
        ({"priority": 10}, "priority", "9"),
        ({"store": True}, "store", "False"),
    ],
)
def test_a_refusal_carries_the_parameter_as_the_request_spelled_it(body, field, words):
    with pytest.raises(JobError, match=words) as caught:
        read_request(CHAT, {"messages": MESSAGES, **body})
    assert caught.value.field == field


def test_a_reply_can_be_sent_back_whole_and_null_means_absent():
    call = {"id": "1", "index": 0, "function": {"name": "f", "arguments": "{}", "parsed": {}}}
    reply = {"role": "assistant", "content": None, "refusal": "", "tool_calls": [call]}
    parts = [{"type": "text", "text": text} for text in "ab"]
    messages = [{"role": "developer", "content": parts}, reply]
    (job,) = read_request(CHAT, {"messages": messages, "audio": None, "top_k": -1}).jobs
    assert job.fields()["messages"] == [
        {"role": "system", "content": "a\nb"},
        {
            "role": "assistant",
            "tool_calls": [{"id": "1", "function": {"name": "f", "arguments": "{}"}}],
        },
    ]


def test_each_prompt_gets_n_jobs_whose_seeds_count_up():
    jobs = read_request(COMPLETIONS, {"prompt": ["a", "b"], "n": 2, "seed": 5}).jobs
    assert [(job.prompt, job.seed) for job in jobs] == [("a", 5), ("a", 6), ("b", 5), ("b", 6)]


def test_a_user_is_a_tenant_unless_the_request_names_one():
    def tenant(**body):
        return read_request(CHAT, {"messages": MESSAGES, **body}).jobs[0].tenant

    assert (tenant(user="ann"), tenant(user="ann", tenant="acme")) == ("ann", "acme")
    assert tenant() is tenant(user="") is tenant(user=7) is None
    assert len({tenant(user=odd) for odd in ("a" * 999, "a" * 1000, "\ud800")} - {None}) == 3


@pytest.mark.parametrize(
    ("url", "body"),
    [
        (CHAT, {"messages": [{"role": "user", "content": "a" * 200_000}], "n": 128}),
        (COMPLETIONS, {"prompt": ["a"] * 128, "structured_outputs": {"regex": "a" * 200_000}}),
    ],
)
def test_a_request_cannot_multiply_itself_past_the_limit_of_one_job(url, body):
    with pytest.raises(JobError, match="128 choices would be 24 MiB") as caught:
        read_request(url, body)
    assert (caught.value.code, caught.value.field) == ("too_large", "n")
