"""OpenAI's requests, and the parameter that each refusal names."""

import pytest
from openai.types import completion_create_params
from openai.types.chat import completion_create_params as chat_params
from openai.types.responses import response_create_params

from mlxq import JobError
from mlxq.openai_format.requests import BODIES, CHAT, COMPLETIONS, RESPONSES, read_request

MESSAGES = [{"role": "user", "content": "a"}]
AS_JSON = {"response_format": {"type": "json_object"}}
OBJECT = {"type": "object"}
TOOLS = [{"type": "function", "function": {"name": name}} for name in "fg"]


def saying(part):
    return {"messages": [{"role": "user", "content": [part]}]}


def allowing(name):
    tools = [{"type": "function", "function": {"name": name}}]
    return {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": tools}}


def fields_of(route=CHAT, **body):
    (job,) = read_request(route, {"messages": MESSAGES, **body} if route == CHAT else body).jobs
    return {name: value for name, value in job.fields().items() if name != "on_error"}


@pytest.mark.parametrize(
    ("body", "field", "words"),
    [
        ({"max_completion_tokens": 0}, "max_completion_tokens", "max_completion_tokens: "),
        ({"web_search_options": {}}, "web_search_options", "does not support"),
        ({"modalities": ["text", "audio"]}, "modalities", "text"),
        ({"tools": [{"type": "custom", "custom": {"name": "f"}}]}, "tools", "tools.0.type"),
        ({"tools": TOOLS, "tool_choice": allowing("h")}, "tool_choice", "not in tools"),
        ({"tools": TOOLS, "functions": [{"name": "f"}]}, "functions", "not both"),
        ({"structured_outputs": {"regex": "a"}, **AS_JSON}, "response_format", "outputs.regex"),
        ({"structured_outputs": {"json": {}}, **AS_JSON}, "response_format", "outputs.json"),
        ({"reasoning_effort": "none", "thinking_budget": 5}, "reasoning_effort", "differs"),
        ({"tool_choice": "required"}, "tool_choice", "not in tools"),
        ({"messages": [{"role": "stop", "content": "a"}]}, "messages", "messages.0.role"),
        ({"stream_options": 1}, "stream_options", "must be an object"),
        ({"top_logprobs": 1}, "top_logprobs", "needs logprobs"),
        ({"stop": ["a"] * 300}, "stop", "the limit is 256"),
        (saying({"type": "text", "content": "a"}), "messages", "needs the key text"),
        (saying({"type": "input_image", "file_id": "f"}), "messages", "as a data: URL"),
        ({"tools": [{**TOOLS[0], "parameters": OBJECT}]}, "tools", "as function.parameters"),
        ({"functions": [{"name": "f", "input_schema": OBJECT}]}, "functions", "as parameters"),
        ({"priority": 10}, "priority", "9"),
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


def test_a_user_is_no_tenant_and_may_be_any_text():
    def job(**body):
        return read_request(CHAT, {"messages": MESSAGES, **body}).jobs[0]

    assert (job(user="ann").tenant, job(user="ann").user) == (None, "ann")
    assert job(user="ann", tenant="acme").tenant == "acme"
    assert job().user is job(user="").user is job(user=7).user is None
    assert len({job(user=odd).user for odd in ("a" * 999, "a" * 1000, "\ud800")} - {None}) == 3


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


@pytest.mark.parametrize(
    ("route", "official", "refused"),
    [
        (
            CHAT,
            chat_params.CompletionCreateParamsBase,
            {"audio", "moderation", "web_search_options"},
        ),
        (COMPLETIONS, completion_create_params.CompletionCreateParamsBase, set()),
        (
            RESPONSES,
            response_create_params.ResponseCreateParamsBase,
            {"background_options", "context_management", "conversation", "moderation"}
            | {"previous_response_id", "prompt"},
        ),
    ],
)
def test_of_the_official_parameters_only_these_are_unknown(route, official, refused):
    body = BODIES[route]
    known = {*body.model_fields, *body.passed_on, *body.renamed, *body.hints}
    assert official.__annotations__.keys() - known == refused


@pytest.mark.parametrize(
    "body",
    [
        {"store": True, "service_tier": "flex", "prompt_cache_retention": "24h"},
        {"prediction": {"type": "content", "content": "a"}, "verbosity": "medium"},
        {"stream_options": {"include_obfuscation": False}, "stop": "", "tools": []},
        {"messages": [{**MESSAGES[0], "id": "m1", "cache_control": {"type": "ephemeral"}}]},
    ],
)
def test_a_hint_changes_nothing_of_the_job(body):
    assert fields_of(**body) == {"messages": MESSAGES}


@pytest.mark.parametrize(
    ("body", "field", "value"),
    [
        ({"top_p": 0}, "top_p", 0),
        ({"stop": "}", **AS_JSON}, "stop", None),
        ({"stop": "}", "tools": TOOLS}, "stop", ["}"]),
        ({"tools": TOOLS, "tool_choice": allowing("g")}, "tools", TOOLS[1:]),
        ({"tools": TOOLS, "tool_choice": allowing("g")}, "tool_choice", "required"),
        ({"functions": [{"name": "f"}], "function_call": {"name": "f"}}, "tool_choice", TOOLS[0]),
        ({"reasoning_effort": "none"}, "thinking_budget", 0),
        ({"reasoning_effort": "low"}, "thinking_budget", 256),
        ({"reasoning_effort": "low", "thinking_budget": 7}, "thinking_budget", 7),
        ({"reasoning_effort": "xhigh"}, "thinking_budget", None),
        ({"reasoning_effort": "high"}, "chat_template_kwargs", {"enable_thinking": True}),
        (
            {"verbosity": "low"},
            "messages",
            [{"role": "system", "content": "Keep your answer short."}, *MESSAGES],
        ),
    ],
)
def test_a_parameter_is_honoured_through_a_jobs_field(body, field, value):
    assert fields_of(**body).get(field) == value


def test_the_items_of_a_response_become_one_conversation():
    call = {"type": "function_call", "name": "f", "arguments": "{}"}
    items = [
        {"role": "user", "content": [{"type": "input_text", "text": "a"}]},
        {"type": "reasoning", "id": "rs_1", "summary": []},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "b"}]},
        *({**call, "call_id": call_id} for call_id in "12"),
        {"type": "function_call_output", "call_id": "1", "output": "c"},
    ]
    calls = [{"id": call_id, "function": {"name": "f", "arguments": "{}"}} for call_id in "12"]
    assert fields_of(RESPONSES, input=items, instructions="s", max_output_tokens=9) == {
        "max_tokens": 9,
        "messages": [
            {"role": "system", "content": "s"},
            {"role": "user", "content": "a"},
            {"role": "assistant", "content": "b", "tool_calls": calls},
            {"role": "tool", "content": "c", "tool_call_id": "1"},
        ],
    }


@pytest.mark.parametrize(
    ("body", "field", "words"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id", "whole conversation"),
        ({"input": [{"type": "item_reference", "id": "1"}]}, "input", "keeps no items"),
        ({"input": ""}, "input", "input are all empty"),
        ({"background": True}, "background", "False"),
        ({"tools": [{"type": "web_search"}]}, "tools", "tools.0.type"),
        ({"tools": TOOLS}, "tools", "name and parameters beside type"),
        ({"text": {"format": {"type": "json_schema", "json_schema": OBJECT}}}, "text", "beside"),
        ({"input": [{**MESSAGES[0], "tool_calls": TOOLS}]}, "input", "type function_call"),
        ({"max_output_tokens": 0}, "max_output_tokens", "max_output_tokens: "),
    ],
)
def test_a_response_that_cannot_be_honoured_is_refused(body, field, words):
    with pytest.raises(JobError, match=words) as caught:
        read_request(RESPONSES, {"input": "a", **body})
    assert caught.value.field == field
