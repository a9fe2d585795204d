"""The official client against a real API, Redis and worker."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import httpx
import instructor
import jsonschema
import openai
import pydantic
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support import ENDLESS, EOS, PERSON, wait_for

ASK = {"model": "tiny", "messages": [{"role": "user", "content": "a"}]}
NO_EOS = {"logit_bias": {str(EOS): -100}}
TOOL = {"type": "function", "function": {"name": "save", "parameters": PERSON}}


class Pet(pydantic.BaseModel):
    kind: Literal["cat", "dog"]
    is_tame: bool


@pytest.fixture(scope="module")
def url(system):
    with system.api() as url:
        yield url


@pytest.fixture(scope="module")
def client(url):
    return openai.OpenAI(
        base_url=f"{url}/v1", api_key="unused", max_retries=0, _strict_response_validation=True
    )


def test_create_gives_what_celery_gives(client, system):
    reply = client.chat.completions.create(
        **ASK, max_tokens=4, logprobs=True, top_logprobs=2, user="me"
    )
    (choice,) = reply.choices
    plain = system.run(prompt="a", max_tokens=4)
    assert (choice.message.content, choice.finish_reason) == (plain["text"], "length")
    assert reply.usage.total_tokens == plain["usage"]["prompt_tokens"] + 4
    assert [len(entry.top_logprobs) for entry in choice.logprobs.content] == [2] * 4
    assert client.models.retrieve("org/tiny") in client.models.list().data


def test_a_choice_has_its_citations_and_a_locale_is_checked(client):
    schema = {
        "type": "object",
        "properties": {"name": {"const": "Dune & Co."}},
        "required": ["name"],
    }
    asked = {
        "model": "tiny",
        "messages": [
            {"role": "system", "content": "Read."},
            {"role": "developer", "content": "Copy."},
            {"role": "user", "content": "At DUNE & CO today"},
        ],
        "response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}},
    }
    own = {"cite": True, "as_printed": True, "locale": "de_DE"}
    (choice,) = client.chat.completions.create(**asked, extra_body=own).choices
    assert choice.citations == {"/name": {"start": 3, "end": 12, "quote": "DUNE & CO"}}
    with pytest.raises(openai.BadRequestError, match="locale"):
        client.chat.completions.create(**asked, extra_body={"locale": "Klingon"})


def test_n_choices_differ_and_a_seed_repeats_them(client):
    def texts():
        reply = client.completions.create(
            model="tiny", prompt=["a", "b"], n=2, temperature=1, seed=1, logprobs=1
        )
        return [choice.text for choice in reply.choices]

    assert len(set(texts())) == 4
    assert texts() == texts()


def test_a_stream_joins_to_the_same_answer_and_ends_with_usage(client):
    ask = {**ASK, **NO_EOS, "max_tokens": 200}
    with client.chat.completions.stream(**ask, stream_options={"include_usage": True}) as stream:
        deltas = [event.delta for event in stream if event.type == "content.delta"]
        usage = stream.current_completion_snapshot.usage
    assert len(deltas) > 2
    assert "".join(deltas) == client.chat.completions.create(**ask).choices[0].message.content
    assert usage.completion_tokens == 200


def test_parse_and_instructor_give_instances(client):
    assert isinstance(
        client.chat.completions.parse(**ASK, response_format=Pet).choices[0].message.parsed, Pet
    )
    with pytest.raises(openai.LengthFinishReasonError):
        client.chat.completions.parse(**ASK, response_format=Pet, max_tokens=2)
    assert isinstance(
        instructor.from_openai(client).chat.completions.create(**ASK, response_model=Pet), Pet
    )


def test_a_tool_round_trip(client):
    ask = {**ASK, "tools": [TOOL], "tool_choice": "required", "parallel_tool_calls": False}
    first = client.chat.completions.create(**ask).choices[0]
    (call,) = first.message.tool_calls
    assert (first.finish_reason, first.message.content) == ("tool_calls", None)
    jsonschema.validate(json.loads(call.function.arguments), PERSON)
    with client.chat.completions.stream(
        **{**ask, "tools": [{**TOOL, "function": {**TOOL["function"], "strict": True}}]}
    ) as stream:
        streamed = stream.get_final_completion().choices[0].message
    assert (streamed.content, streamed.tool_calls[0].function.arguments) == (
        "",
        call.function.arguments,
    )
    messages = [
        *ASK["messages"],
        streamed,
        {"role": "tool", "tool_call_id": call.id, "content": "ok"},
    ]
    assert (
        client.chat.completions.create(model="tiny", messages=messages, tools=[TOOL], max_tokens=3)
        .choices[0]
        .message.content
    )


@pytest.mark.parametrize(
    ("extra", "status", "named"),
    [
        ({"audio": {"voice": "a"}}, 400, "audio"),
        ({"reasoning_effort": "great"}, 400, "reasoning_effort"),
        ({"temperature": -1}, 400, "temperature"),
        ({"thinking_token_budget": -5}, 400, "thinking_token_budget: "),
        ({"structured_outputs": {"choice": []}}, 400, "structured_outputs.choice"),
        ({"n": "2"}, 400, "n: "),
        ({"response_format": {"type": "xml"}}, 400, "response_format"),
        (
            {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]},
            400,
            "messages.0.content",
        ),
        ({"thinking_budget": 1, "thinking_token_budget": 2}, 400, "thinking_token_budget"),
        ({"structured_outputs": {"regex": "("}, "stream": True}, 400, "regex does not compile"),
        ({"model": "other"}, 404, "the models are tiny"),
        ({"\ud800": 1}, 400, "does not support"),
    ],
)
def test_what_cannot_be_honoured_is_an_error_that_names_it(url, extra, status, named):
    reply = httpx.post(
        f"{url}/v1/chat/completions", content=json.dumps({**ASK, **extra}), timeout=60
    )
    error = reply.json()["error"]
    assert (reply.status_code, list(error)) == (status, ["message", "type", "param", "code"])
    assert named in error["message"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_disconnects_revokes_its_job(url, system, stream):
    body = json.dumps(
        {**ASK, **NO_EOS, "max_tokens": 90_000, "stream": stream, "n": 2, "temperature": 1}
    )
    head = "POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\n"
    head += f"Content-Length: {len(body)}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", httpx.URL(url).port)) as connection:
        connection.sendall((head + body).encode())
        system.wait_for_batch(2)
    wait_for(system.is_idle, seconds=10)


def test_a_job_is_submitted_streamed_revoked_and_read_by_id(url):
    sent = httpx.post(f"{url}/jobs", json={**ENDLESS, "stream": True, "priority": 3})
    address = url + sent.headers["location"]
    with httpx.stream("GET", f"{address}/stream", timeout=60) as reply:
        kinds = (line for line in reply.iter_lines() if line.startswith("event:"))
        assert next(kinds) == "event: text"
        assert httpx.delete(address).status_code == 202
        assert list(kinds)[-1] == "event: end"
    read = httpx.get(address, params={"wait": 30}).json()
    assert (sent.status_code, read["state"]) == (202, "REVOKED")
    assert read["result"]["text"]
    assert httpx.post(f"{url}/jobs", json={"promt": "a"}).status_code == 400


def test_an_unknown_id_and_another_tasks_result_are_not_found(url, system):
    theirs = system.task("echo", "private").delay()
    theirs.get(60)
    assert [httpx.get(f"{url}/jobs/{i}").status_code for i in ("none", theirs.id)] == [404, 404]


def test_metrics_count_tokens_endings_and_latencies(url, client):
    client.chat.completions.parse(**ASK, response_format=Pet)

    def samples():
        families = text_string_to_metric_families(httpx.get(f"{url}/metrics").text)
        return {
            (s.name, s.labels.get("kind") or s.labels.get("code")): s.value
            for f in families
            for s in f.samples
        }

    wait_for(lambda: samples().get(("mlxq_endings_total", "stop")))
    # A report comes every few seconds, so that ending may have been an earlier test's.
    wait_for(lambda: samples()["mlxq_tokens_total", "forced"] > 0)
    found = samples()
    assert found["mlxq_job_seconds_count", None] > 0
    assert (found["mlxq_workers", None], found["mlxq_queue_depth", None]) == (1, 0)


def test_a_page_of_another_origin_and_a_body_past_the_limit_are_refused(url):
    for headers in (
        {"Origin": "http://page.example"},
        {"Origin": "null"},
        {"Host": "page.example"},
    ):
        assert httpx.post(f"{url}/jobs", json={"prompt": "a"}, headers=headers).status_code == 403
    for content in (b" " * (17 << 20), iter([b" " * (1 << 20)] * 17)):
        assert httpx.post(f"{url}/jobs", content=content).status_code == 413


def test_with_a_key_every_route_but_health_needs_it_and_no_worker_or_redis_is_a_503(bare):
    with bare.api(MLXQ_API_KEY="open sesame") as url:
        for path in ("/v1/models", "/metrics", "/jobs/a", "/other"):
            assert httpx.get(url + path).status_code == 401
        assert httpx.get(f"{url}/health").json() == {"status": "ok", "workers": 0}
        client = openai.OpenAI(base_url=f"{url}/v1", api_key="wrong", max_retries=0)
        with pytest.raises(openai.AuthenticationError):
            client.models.list()
        with pytest.raises(openai.InternalServerError, match=r"503.*no worker"):
            client.with_options(api_key="open sesame").chat.completions.create(**ASK)
        bare.server.kill()
        assert httpx.get(f"{url}/health", timeout=60).status_code == 503
        bare.server.start()


def test_under_mixed_load_each_request_keeps_its_own_schema_and_budget(bare, tiny_thinker):
    spellings = [
        "thinking_budget",
        "thinking_token_budget",
        "reasoning_budget_tokens",
        "thinking_budget_tokens",
    ]
    with (
        bare.worker(tiny_thinker, "--name", "tiny"),
        bare.api() as url,
        ThreadPoolExecutor(6) as pool,
    ):
        create = openai.OpenAI(base_url=f"{url}/v1", api_key="unused").chat.completions.create
        form = {"type": "json_schema", "json_schema": {"name": "person", "schema": PERSON}}
        pairs = [
            (
                pool.submit(create, **ASK, max_tokens=3 + i),
                pool.submit(
                    create, **ASK, response_format=form, extra_body={spellings[i % 4]: 1 + i}
                ),
            )
            for i in range(15)
        ]
        for i, (plain, bound) in enumerate((a.result(), b.result()) for a, b in pairs):
            jsonschema.validate(json.loads(bound.choices[0].message.content), PERSON)
            assert bound.choices[0].message.reasoning_content
            assert bound.usage.completion_tokens_details.reasoning_tokens == 1 + i
            assert plain.usage.completion_tokens_details.reasoning_tokens == 3 + i


@pytest.mark.parametrize("temperature", [0, 1])
@pytest.mark.long
def test_when_a_streams_worker_dies_its_text_never_comes_twice(bare, smallest, temperature):
    ask = {**ASK, **NO_EOS, "model": "smallest", "max_tokens": 400, "temperature": temperature}
    with bare.api() as url:
        create = openai.OpenAI(base_url=f"{url}/v1", api_key="unused").chat.completions.create
        with bare.worker(smallest, "--lease", "1", fault="stalls_midway"):
            chunks = (chunk.choices[0].delta.content or "" for chunk in create(**ask, stream=True))
            text = ""
            while len(text) < 20:  # Or another draw could well begin the same way.
                text += next(chunks)
        with bare.worker(smallest, "--lease", "1"):
            if temperature:
                with pytest.raises(openai.APIError, match="ran again"):
                    list(chunks)
            else:
                assert text + "".join(chunks) == create(**ask).choices[0].message.content


@pytest.mark.long
def test_a_stream_that_the_api_cannot_finish_before_it_stops_ends_with_an_error(system):
    with system.api(MLXQ_LOG_FORMAT="text") as url:
        client = openai.OpenAI(base_url=f"{url}/v1", api_key="unused")
        chunks = client.chat.completions.create(**ASK, **NO_EOS, max_tokens=90_000, stream=True)
        next(chunks)
    with pytest.raises(openai.APIError, match="shutting down"):
        list(chunks)
    wait_for(system.is_idle)
