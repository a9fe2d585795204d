"""Responses, repeated requests, and the frameworks that speak OpenAI's API."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import httpx
import jsonschema
import openai
import pydantic
import pytest

from tests.integration.conftest import private_system
from tests.rig.apis import ApiProcess
from tests.support import EOS, PERSON, wait_for

ASK = {"model": "gpt-4o-mini", "input": "a"}
CHAT = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "a"}]}
NO_EOS = {"logit_bias": {str(EOS): -100}}
SAVE = {"type": "function", "name": "save", "parameters": PERSON, "strict": True}


class Pet(pydantic.BaseModel):
    kind: Literal["cat", "dog"]
    is_tame: bool


@pytest.fixture(scope="module")
def system(tmp_path_factory, tiny):
    with (
        private_system(tmp_path_factory.mktemp("aliased")) as system,
        system.worker(tiny, "--max-batch", "2", "--alias", "gpt-4o-mini"),
    ):
        yield system


@pytest.fixture(scope="module")
def api(system, tmp_path_factory):
    with ApiProcess(tmp_path_factory.mktemp("api") / "api.log", system.url) as api:
        yield api


@pytest.fixture
def client(api):
    return api.client


@pytest.fixture
def _as_openai(api, monkeypatch):
    """The two variables that point code for OpenAI at mlxq."""
    monkeypatch.setenv("OPENAI_BASE_URL", f"{api.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "unused")


def test_an_alias_names_the_model_over_http_and_celery(client, system):
    assert [model.id for model in client.models.list()] == ["gpt-4o-mini", "tiny"]
    assert client.chat.completions.create(**CHAT, max_tokens=1).model == "gpt-4o-mini"
    assert system.run(prompt="a", max_tokens=1, model="gpt-4o-mini")["model"] == "tiny"


def test_a_response_has_the_text_of_a_chat_whole_or_streamed(client):
    text = (
        client.chat.completions.create(**CHAT, **NO_EOS, max_tokens=99).choices[0].message.content
    )
    ask = {**ASK, "max_output_tokens": 99, "extra_body": NO_EOS}
    whole = client.responses.create(**ask, store=True, top_logprobs=1)
    assert (whole.output_text, whole.status, whole.usage.output_tokens) == (text, "incomplete", 99)
    assert len(whole.output[0].content[0].logprobs) == 99
    events = list(client.responses.create(**ask, stream=True))
    assert "".join(e.delta for e in events if e.type == "response.output_text.delta") == text
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert list(dict.fromkeys(event.type.removeprefix("response.") for event in events)) == [
        *("created", "in_progress", "output_item.added", "content_part.added"),
        *("output_text.delta", "output_text.done", "content_part.done", "output_item.done"),
        "incomplete",
    ]
    with pytest.raises(openai.NotFoundError, match="keeps no responses"):
        client.responses.retrieve(whole.id)


def test_a_response_is_parsed_and_its_calls_go_back_as_input(client):
    assert isinstance(client.responses.parse(**ASK, text_format=Pet).output_parsed, Pet)
    forced = {"tools": [SAVE], "tool_choice": {"type": "function", "name": "save"}}
    with client.responses.stream(**ASK, **forced, parallel_tool_calls=False) as stream:
        deltas = [e.delta for e in stream if e.type == "response.function_call_arguments.delta"]
        (call,) = stream.get_final_response().output
    jsonschema.validate(json.loads(call.arguments), PERSON)
    assert deltas == [call.arguments]
    done = {"type": "function_call_output", "call_id": call.call_id, "output": "ok"}
    history = [{"role": "user", "content": "a"}, call, done]
    assert client.responses.create(model="tiny", input=history, max_output_tokens=3).output_text


def test_reasoning_is_an_item_before_the_message_and_its_effort_bounds_it(bare, tiny_thinker):
    with bare.worker(tiny_thinker), ApiProcess(bare.folder / "api.log", bare.url) as api:
        ask = {"input": "a", "reasoning": {"effort": "minimal"}, "text_format": Pet}
        with api.client.responses.stream(**ask, model="tiny-thinker", extra_body=NO_EOS) as stream:
            events = list(stream)
            response = stream.get_final_response()
    thought = "".join(e.delta for e in events if e.type == "response.reasoning_text.delta")
    assert [item.type for item in response.output] == ["reasoning", "message"]
    assert [e.item.id for e in events if e.type == "response.output_item.done"] == [
        item.id for item in response.output
    ]
    assert thought == response.output[0].content[0].text
    assert response.usage.output_tokens_details.reasoning_tokens == 64
    assert isinstance(response.output_parsed, Pet)


def test_a_stop_string_ends_text_beside_tools_and_never_a_call_or_a_format(client):
    create, tool = client.chat.completions.create, {"name": "save", "parameters": PERSON}
    ask = {**CHAT, "tools": [{"type": "function", "function": tool}]}
    text = create(**ask, **NO_EOS, max_tokens=30).choices[0].message.content
    stop = text[20:].strip()[:4]
    (stopped,) = create(**ask, **NO_EOS, max_tokens=30, stop=stop).choices
    assert (stopped.message.content, stopped.finish_reason) == (text[: text.index(stop)], "stop")
    called = create(**ask, stop=['"'], tool_choice="required", parallel_tool_calls=False)
    jsonschema.validate(
        json.loads(called.choices[0].message.tool_calls[0].function.arguments), PERSON
    )
    parsed = client.chat.completions.parse(**CHAT, response_format=Pet, stop=['"'])
    assert isinstance(parsed.choices[0].message.parsed, Pet)


def test_a_speakers_name_reaches_the_model_and_top_p_0_is_greedy(client):
    def text(message, **more):
        reply = client.chat.completions.create(
            model="tiny", messages=[message], max_tokens=9, **more
        )
        return reply.choices[0].message.content, reply.usage.prompt_tokens

    named = {"role": "user", "name": "Ada", "content": "a"}
    assert text(named, top_p=0, temperature=2) == text({"role": "user", "content": "Ada: a"})


def test_the_older_functions_echo_and_best_of_are_honoured(client):
    older = {
        "functions": [{"name": "save", "parameters": PERSON}],
        "function_call": {"name": "save"},
    }
    (choice,) = client.chat.completions.create(**CHAT, **older).choices
    assert (choice.finish_reason, choice.message.function_call.name) == ("function_call", "save")
    ask = {"model": "tiny", "prompt": "Once", "temperature": 2, "seed": 1, **NO_EOS}
    every = client.completions.create(**ask, n=4, logprobs=0).choices
    best = max(every, key=lambda each: sum(each.logprobs.token_logprobs))
    (chosen,) = client.completions.create(**ask, best_of=4, echo=True).choices
    assert (chosen.text, chosen.logprobs) == (f"Once{best.text}", None)


def test_a_repeated_post_with_its_key_is_one_job(api, system):
    def post(path, key, body):
        return httpx.post(api.url + path, json=body, headers={"Idempotency-Key": key}, timeout=60)

    wait_for(system.is_idle)
    before, chat = system.log().count(" length: "), {**CHAT, **NO_EOS, "temperature": 2}
    with ThreadPoolExecutor(4) as pool:
        body = {"prompt": "a", "max_tokens": 2, **NO_EOS}
        (job_id,) = set(pool.map(lambda _: post("/jobs", "k1", body).json()["id"], range(4)))
        body = {**chat, "max_tokens": 9}
        replies = list(
            pool.map(lambda _: post("/v1/chat/completions", "k2", body).json(), range(4))
        )
    assert len({(each["id"], each["choices"][0]["message"]["content"]) for each in replies}) == 1
    assert httpx.get(f"{api.url}/jobs/{job_id}?wait=30", timeout=60).json()["state"] == "SUCCESS"
    wait_for(system.is_idle)
    assert system.log().count(" length: ") == before + 2
    assert post("/jobs", "k1", {"prompt": "b"}).status_code == 422
    assert post("/jobs", "k3", {"promt": "a"}).status_code == 400
    assert post("/jobs", "k3", {"prompt": "a", "max_tokens": 1}).status_code == 202
    assert post("/jobs", "k4", {"prompt": "a", "link": {"task": "webapp.save"}}).status_code == 400


def test_a_job_with_a_key_outlives_its_connection(bare, smallest):
    body = {"input": "a", "max_output_tokens": 60, "temperature": 1, **NO_EOS}
    with bare.worker(smallest, fault="stalls_midway"), bare.api() as url:
        ask = {"url": f"{url}/v1/responses", "json": body, "headers": {"Idempotency-Key": "k"}}
        with pytest.raises(httpx.ReadTimeout):
            httpx.post(**ask, timeout=1)
        (bare.folder / "go").touch()
        assert httpx.post(**ask, timeout=60).json()["usage"]["output_tokens"] == 60
        wait_for(bare.is_settled)
        assert bare.log().count("INFO job ") == 1


def test_the_client_does_not_repeat_a_job_that_the_engine_has_failed(bare, smallest):
    with (
        bare.worker(smallest, fault="every_step_raises"),
        ApiProcess(bare.folder / "api.log", bare.url) as api,
    ):
        with pytest.raises(openai.InternalServerError, match="a step raised"):
            api.client.responses.create(input="a")
        wait_for(bare.is_settled)
        assert bare.log().count(" engine_error: ") == 1


def test_docs_describe_each_route_and_every_reference_resolves(api):
    page = httpx.get(f"{api.url}/docs").text
    assert "swagger-ui-bundle.js" in page
    assert "https://" not in page
    text = httpx.get(f"{api.url}/openapi.json").text
    document = json.loads(text)
    assert {"/v1/responses", "/v1/files", "/v1/batches", "/jobs"} <= document["paths"].keys()
    body = document["paths"]["/v1/responses"]["post"]["requestBody"]["content"]["application/json"]
    assert {"input", "max_output_tokens", "temperature"} <= body["schema"]["properties"].keys()
    named = {part.partition('"')[0] for part in text.split("#/components/schemas/")[1:]}
    assert named <= document["components"]["schemas"].keys()


@pytest.mark.usefixtures("_as_openai")
@pytest.mark.parametrize("provider", ["openai", "openai-chat"])
def test_pydantic_ai_gets_text_a_stream_and_an_instance(provider):
    from pydantic_ai import Agent, NativeOutput

    model, settings = f"{provider}:gpt-4o-mini", {"parallel_tool_calls": False, "max_tokens": 99}

    async def run():
        agent = Agent(model, instructions="Be kind.", model_settings={"max_tokens": 5})
        first = await agent.run("a")
        async with agent.run_stream("a") as stream:
            assert await stream.get_output() == first.output
        assert (await agent.run("b", message_history=first.all_messages())).output
        for kind in (Pet, NativeOutput(Pet)):
            answer = await Agent(model, output_type=kind, model_settings=settings).run("a")
            assert isinstance(answer.output, Pet)

    asyncio.run(run())


@pytest.mark.usefixtures("_as_openai")
@pytest.mark.parametrize("use_responses_api", [False, True])
def test_langchain_gets_text_a_stream_a_call_and_an_instance(use_responses_api):
    from langchain_core.messages import HumanMessage, ToolMessage
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model="gpt-4o-mini", max_tokens=60, use_responses_api=use_responses_api)
    asked = [HumanMessage("a", name="ada", id="m1")]
    assert "".join(chunk.text for chunk in model.stream(asked)) == model.invoke(asked).text
    assert isinstance(model.with_structured_output(Pet).invoke(asked), Pet)
    called = model.bind_tools([Pet], tool_choice="any", parallel_tool_calls=False).invoke(asked)
    (call,) = called.tool_calls
    Pet.model_validate(call["args"])
    assert model.invoke([*asked, called, ToolMessage("ok", tool_call_id=call["id"])]).text


@pytest.mark.usefixtures("_as_openai")
def test_smolagents_calls_a_tool_though_it_sends_stop_strings():
    from smolagents import OpenAIModel, Tool, ToolCallingAgent

    class FinalAnswer(Tool):
        name, description, output_type = "final_answer", "Gives the answer.", "boolean"
        inputs = {"answer": {"type": "boolean", "description": "Yes or no."}}  # noqa: RUF012

        def forward(self, answer):
            return answer

    model = OpenAIModel("gpt-4o-mini", parallel_tool_calls=False, max_tokens=99)
    agent = ToolCallingAgent([FinalAnswer()], model, max_steps=1, verbosity_level=-1)
    assert agent.run("Is it so?") in (True, False)
