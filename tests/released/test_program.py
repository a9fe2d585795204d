"""A program written for each release, with all that docs/reference/stability.md calls public.

Add to it when a release adds names. Never change it to suit the code.
"""

import asyncio
import json
import os
import pickle
import re
import signal
import subprocess
from typing import Literal

import httpx
import mlx.core as mx
import openpyxl
import pandas
import pyarrow.parquet
import pydantic
import pytest
from celery.exceptions import TaskRevokedError, TimeLimitExceeded
from prometheus_client.parser import text_string_to_metric_families

from examples.servers import child
from mlxq import (
    AsyncClient,
    AsyncHandle,
    Client,
    EmbedJob,
    Event,
    Extracted,
    GaveUp,
    Handle,
    Job,
    JobError,
    JobRevoked,
    Result,
    SetupError,
)
from mlxq import extract as extract_from_mlxq
from mlxq.testing import FakeAsyncClient, FakeClient
from mlxq_api.bulk import extract
from mlxq_api.processes import free_port
from tests import vision_models
from tests.released import run_scenes
from tests.support import ENDLESS, MLXQ, wait_for

RESULT_KEYS = {
    *("version", "id", "model", "text", "reasoning", "parsed", "tool_calls", "finish_reason"),
    *("error", "usage", "timing", "logprobs", "confidence", "skipped_inputs", "metadata"),
}
SAMPLING = {
    **{"temperature": 0.5, "top_p": 0.9, "top_k": 5, "min_p": 0.1, "seed": 1, "max_tokens": 3},
    **{"repetition_penalty": 1.1, "presence_penalty": 0.1, "frequency_penalty": 0.1},
    **{"logit_bias": {"2": -100}, "stop": ["never"]},
}
MESSAGES = [{"role": "user", "content": "a"}]
TOOL = {"type": "function", "function": {"name": "ping"}}
CALLING = {"tools": [TOOL], "tool_choice": "required", "parallel_tool_calls": False}


class Pet(pydantic.BaseModel):
    kind: Literal["cat"]


CAT = Pet(kind="cat")


@pytest.fixture(scope="module")
def adapter(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapter")
    lora = {"num_layers": 1, "lora_parameters": {"rank": 2, "scale": 1.0, "dropout": 0.0}}
    (folder / "adapter_config.json").write_text(json.dumps(lora))
    weights = {"model.layers.1.mlp.up_proj.lora_b": mx.zeros((2, 128))}
    mx.save_safetensors(str(folder / "adapters.safetensors"), weights)
    return str(folder)


@pytest.fixture
def queue(system, tmp_path):
    """The three flags that say where the queue is."""
    (tmp_path / "app.json").write_text(json.dumps({"broker_url": system.url}))
    config = str(tmp_path / "app.json")
    return ["--redis", system.url, "--result-backend", system.url, "--celery-config", config]


@pytest.fixture
def engine(smallest, adapter):
    """The three flags that say which model to load."""
    return ["--model", smallest, "--adapter", adapter, "--memory", "1GB"]


def test_the_task_takes_every_field_and_gives_every_key(system):
    fields = {"system": "s", "chat_template_kwargs": {"a": 1}, "thinking_budget": 0, "logprobs": 1}
    fields |= {"stream": True, "on_error": "return", "model": "tiny", "metadata": [1], "raw": False}
    result = system.send({"prompt": "a", **SAMPLING, **fields}, queue="mlxq.tiny").get(60)
    assert result.keys() >= RESULT_KEYS
    assert (result["version"], result["finish_reason"], result["metadata"]) == (1, "length", [1])
    kinds = ("prompt", "completion", "reasoning", "cached")
    assert result["usage"].keys() >= {f"{kind}_tokens" for kind in kinds}
    assert result["timing"].keys() >= {"first_token", "total"}
    assert result["logprobs"][0].keys() >= {"token", "logprob", "top"}

    typed = system.run(
        messages=MESSAGES, json_schema=Pet.model_json_schema(), show_schema=False, confidence=True
    )
    assert (typed["parsed"], typed["confidence"]) == ({"kind": "cat"}, {"/kind": 1.0})
    for constraint in ({"regex": "x"}, {"choices": ["x"]}, {"grammar": 'root ::= "x"'}):
        assert system.run(prompt="a", **constraint)["text"] == "x"
    (call,) = system.run(prompt="a", **CALLING)["tool_calls"]
    assert (call["type"], call["function"]) == ("function", {"name": "ping", "arguments": "{}"})


def test_the_task_ends_in_celerys_own_exceptions(system):
    with pytest.raises(ValueError, match="promt") as refusal:
        system.run(promt="a")
    with pytest.raises(TimeLimitExceeded) as timeout:
        system.send(ENDLESS, time_limit=0.1).get(60)
    with pytest.raises(TaskRevokedError) as expiry:
        system.send(ENDLESS, countdown=9, expires=0.1).get(60)
    assert (refusal.value.args[1], timeout.value.args[1]) == ("invalid_job", "timeout")
    assert expiry.value.args[1]["finish_reason"] == "revoked"


def test_the_client(system):
    options = {"priority": 1, "countdown": 0, "expires": 60, "time_limit": 60, "show_prompt": True}
    with Client(redis=system.url, model="tiny") as client:
        assert client.generate(prompt="a", schema=Pet, timeout=60, **options) == CAT
        handle = client.submit(prompt=Job(prompt="a", choices=["x y"]), stream=True)
        assert isinstance(handle, Handle)
        assert isinstance(handle.get(timeout=60), Result)
        assert (handle.state(), handle.result(timeout=1).text) == ("SUCCESS", "x y")
        first, last = handle.stream(after=None, timeout=60)
        assert isinstance(first, Event)
        assert (first.type, first.text) == ("text", "x y")
        assert (last.type, last.result.id) == ("end", handle.id)
        assert list(handle.stream(after=first.id)) == [last]
        handle.forget()
        assert client.job(job_id=handle.id, schema=Pet).state() == "PENDING"

        assert [event.type for event in client.stream("a", choices=["x"])] == ["text", "end"]
        answers = client.map(inputs=["a", ""], schema=Pet, window=1, return_exceptions=True)
        cat, error = answers
        assert (cat, error.code, bool(error.message)) == (CAT, "invalid_job", True)
        assert pickle.loads(pickle.dumps(error)).code == "invalid_job"
        assert client.signature(prompt="a", schema=Pet).delay().get(60)["parsed"] == {"kind": "cat"}
        for revoke in (Handle.revoke, client.revoke, lambda handle: client.revoke(job=handle.id)):
            endless = client.submit(ENDLESS)
            revoke(endless)
            with pytest.raises(JobRevoked) as caught:
                endless.get(60)
            assert isinstance(caught.value, JobError)
            assert caught.value.partial.finish_reason == "revoked"
    Client(system.app).close()


def test_the_async_client(system):
    async def main():
        async with AsyncClient(redis=system.url, model="tiny") as client:
            assert await client.generate(prompt="a", schema=Pet, timeout=60) == CAT
            handle = await client.submit(prompt="a", schema=Pet, stream=True)
            assert isinstance(handle, AsyncHandle)
            assert await handle.get(timeout=60) == CAT
            assert await client.job(job_id=handle.id, schema=Pet).state() == "SUCCESS"
            *_, last = [event async for event in handle.stream(after=None, timeout=60)]
            assert last.result == await handle.result(timeout=1)
            await handle.forget()
            assert [event.text async for event in client.stream("a", choices=["x"])] == ["x", ""]
            answers = client.map(inputs=["a"], schema=Pet, window=1, return_exceptions=True)
            assert [answer async for answer in answers] == [CAT]
            assert client.signature(prompt="a", schema=Pet).task == "mlxq.generate"
            one, other = [await client.submit(ENDLESS) for _ in range(2)]
            await one.revoke()
            await client.revoke(job=other)
            assert {(await each.result(60)).finish_reason for each in (one, other)} == {"revoked"}
        await AsyncClient(system.app).close()

    asyncio.run(main())


def test_the_fakes():
    whole = Result(id="", model="m", text="whole", finish_reason="stop")
    client = FakeClient(CAT, whole, JobError("timeout", "late"), None, lambda job: job.prompt)
    assert isinstance(client, Client)
    assert (client.generate("a", schema=Pet), client.generate("b").text) == (CAT, "whole")
    assert client.submit("c").result().error.code == "timeout"
    endless = client.submit("d")
    endless.revoke()
    assert (client.revoked, client.generate("e").text) == ([endless.id], "e")
    assert [job.prompt for job in client.jobs] == list("abcde")
    assert asyncio.run(FakeAsyncClient({"kind": "cat"}).generate("a", schema=Pet)) == CAT


def test_extract_as_a_function(system, tmp_path):
    source, seen = tmp_path / "in.csv", []
    source.write_text("text,kind\na,cat\n")
    summary = extract(
        source=source,
        output=tmp_path / "out.jsonl",
        **{"schema": Pet, "prompt": "{text}", "gold": "kind", "doubt_below": 0.5, "window": 1},
        **{"retry_failed": False, "keep_going": True, "on_progress": seen.append, "top_k": 1},
        **{"redis": system.url, "confidence": True, "delimiter": ","},
    )
    tally, score = summary.tally, summary.scores["kind"]
    assert (tally.rows, tally.done, tally.failed, seen[-1].done) == (1, 1, 0, 1)
    assert (score.right, score.known, score.accuracy, score.mistakes) == (1, 1, 1, {})
    line = json.loads((tmp_path / "out.jsonl").read_text())
    keys = {"row", "input", "output", "error", "finish_reason", "model", "usage", "confidence"}
    assert line.keys() >= keys
    with pytest.raises(SetupError):
        extract(source, tmp_path / "other.jsonl", prompt="{absent}")
    with pytest.raises(GaveUp):
        extract(source, tmp_path / "other.jsonl", schema={"type": "text"}, redis=system.url)


@pytest.mark.long
def test_extract_and_batch(mlxq, system, queue, engine, tmp_path):
    (tmp_path / "in.txt").write_text("a title\nsaid;kind\na;cat\n")
    (tmp_path / "system.txt").write_text("s")
    reading = "--format csv --encoding utf-8 --delimiter ; --header-row 2 --no-quotes"
    job = "--schema kind:cat|dog --prompt {said} --max-tokens 50 --temperature 0 --seed 1"
    job += " --thinking-budget 0 --confidence --no-show-schema --system-file system.txt"
    running = "--gold kind --doubt-below 0.5 --keep-going --window 2 --output out.xlsx"
    flags = f"{reading} {job} {running}".split()
    assert mlxq("extract", "in.txt", *flags, *engine, "--max-batch", 2).returncode == 0
    assert mlxq("extract", "in.txt", *flags, *engine, "--retry-failed").returncode == 0
    header, _ = openpyxl.load_workbook(tmp_path / "out.xlsx")["Extracted"].values
    columns = {"said", "kind_extracted", "error", "lowest_confidence", "not_in_source"}
    assert {*header} >= {*columns, "kind_extracted_confidence"}
    flags = ["--sheet", "Extracted", "--quotes", "--show-schema", "--system", "s", "--sample", 1]
    flags += ["--prompt", "{said}", "--max-tokens", 1, "-o", "unused.csv", "--remote", *queue]
    assert mlxq("extract", "out.xlsx", *flags).returncode == 0

    body = {"messages": MESSAGES, "max_tokens": 1}
    request = {"custom_id": "a", "method": "POST", "url": "/v1/chat/completions", "body": body}
    (tmp_path / "in.jsonl").write_text(json.dumps(request))
    flags = ["--encoding", "utf-8", "--keep-going", "--window", 2, "--remote", *queue]
    assert mlxq("batch", "in.jsonl", "--output", "out.jsonl", *flags).returncode == 0
    line = json.loads((tmp_path / "out.jsonl").read_text())
    assert (line["custom_id"], line["response"]["status_code"], line["error"]) == ("a", 200, None)
    assert mlxq("batch", "in.jsonl", "-o", "out.jsonl", "--retry-failed", *flags).returncode == 0
    assert mlxq("batch", "in.jsonl", "-o", "here.jsonl", *engine, "--max-batch", 2).returncode == 0


def test_generate_result_and_revoke(mlxq, system, queue, engine, tmp_path):
    (tmp_path / "x.ebnf").write_text('root ::= "x"')
    flags = ["--choice", "x", "--confidence", "--json", "--show-schema", "--system", "s"]
    flags += ["--max-tokens", 9, "--temperature", 1, "--seed", 1, "--thinking-budget", 0]
    result = json.loads(mlxq("generate", "a", *flags, *engine).stdout)
    assert (result["text"], result.keys() >= RESULT_KEYS) == ("x", True)
    for flags in (
        ["--grammar", "x.ebnf", "--raw"],
        ["--regex", "x", "--system-file", "x.ebnf", "--no-show-schema", "--model", "tiny"],
    ):
        assert mlxq("generate", "-", *flags, "--remote", *queue, stdin="a").stdout == "x\n"
    assert mlxq("generate", "a", "--schema", "n:int", "--stop", "x", *queue).returncode == 2

    endless = system.send(ENDLESS)
    assert mlxq("revoke", endless.id, *queue).returncode == 0
    printed = mlxq("result", endless.id, "--wait", 60, *queue)
    assert printed.returncode == 1
    assert json.loads(printed.stdout).keys() >= {"id", "state", "result"}


def test_status_and_doctor(mlxq, queue, engine):
    command = [MLXQ, "status", "--watch", "--json", *queue]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as watching:
        status = json.loads(watching.stdout.readline())
        watching.send_signal(signal.SIGINT)
    assert watching.returncode == 130
    keys = {"version", "workers", "queues", "held", "scheduled", "dead", "latest_dead"}
    assert status.keys() >= keys
    assert status["queues"][0].keys() >= {"name", "jobs", "workers"}
    keys = {"hostname", "name", "state", "wiring", "statistics", "endings", "latencies", "time"}
    assert status["workers"][0].keys() >= keys
    assert mlxq("doctor", "--load", "--no-load", *engine, *queue).returncode == 0


def test_the_workers_flags_and_their_variables(mlxq, bare, engine, tmp_path):
    (tmp_path / "app.json").write_text(json.dumps({"broker_url": bare.url}))
    flags = [*engine, "--redis", bare.url, "--result-backend", bare.url, "--name", "n"]
    flags += ["--celery-config", str(tmp_path / "app.json"), "--log-format", "json"]
    flags += ["--max-batch", "2", "--result-expires", "90", "--drain", "1", "--lease", "5"]
    flags += ["--step-timeout", "60"]
    unit = ["--label", "kept", "--system", "systemd", "--folder", tmp_path]
    assert mlxq("service", "install", *flags, *unit).returncode == 0
    variables = json.loads((tmp_path / "kept.json").read_text())
    names = "MODEL ADAPTER MEMORY REDIS_URL RESULT_BACKEND NAME CELERY_CONFIG LOG_FORMAT MAX_BATCH"
    names += " RESULT_EXPIRES DRAIN LEASE STEP_TIMEOUT"
    assert variables.keys() >= {f"MLXQ_{name}" for name in names.split()}
    for given in (flags, ["--env-file", str(tmp_path / "kept.json")]):
        with bare.worker(engine[1], *given):
            result = bare.run(prompt="a", max_tokens=1)
        assert result["model"] == "n"
        assert 0 < bare.redis.ttl(f"celery-task-meta-{result['id']}") <= 90


@pytest.mark.long
def test_up(engine, tmp_path):
    port, log = free_port(), tmp_path / "up.log"
    command = [MLXQ, "up", *engine, "--name", "n", "--max-batch", "2", "--log-format", "json"]
    command += [f"--data={tmp_path}/data", f"--port={port}"]
    command += [f"--redis-port={free_port()}", f"--flower-port={free_port()}"]
    with child(command, log, lambda: b"Try:" in log.read_bytes()):
        assert httpx.get(f"http://127.0.0.1:{port}/v1/models/n").json()["id"] == "n"


@pytest.fixture
def http(queue, tmp_path, monkeypatch):
    monkeypatch.setitem(os.environ, "MLXQ_API_KEY", "key")
    port, log = free_port(), tmp_path / "api.log"
    command = [MLXQ, "api", "--host", "127.0.0.1", f"--port={port}", "--log-format", "json", *queue]
    options = {"headers": {"Authorization": "Bearer key"}, "timeout": 60}
    with (
        child(command, log, lambda: b"ready:" in log.read_bytes()),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", **options) as client,
    ):
        yield client


def test_the_http_routes(http):
    def chat(**body):
        reply = http.post("/v1/chat/completions", json={"messages": MESSAGES, **body})
        assert reply.status_code == 200, reply.text
        return reply.json()["choices"]

    assert http.get("/health").json() == {"status": "ok", "workers": 1}
    assert [model["id"] for model in http.get("/v1/models").json()["data"]] == ["tiny"]
    assert http.get("/v1/models/tiny").json()["object"] == "model"
    labels = {"user": "u", "metadata": {}, "safety_identifier": "s", "prompt_cache_key": "k"}
    budgets = ["thinking_budget", "thinking_token_budget"]
    budgets += ["reasoning_budget_tokens", "thinking_budget_tokens"]
    more = {"max_completion_tokens": 3, "logprobs": True, "top_logprobs": 1, "model": "tiny"}
    more |= {"reasoning_effort": "none", "chat_template_kwargs": {}, **dict.fromkeys(budgets, 0)}
    assert len(chat(**SAMPLING, **labels, **more, n=2)) == 2
    form = {"type": "json_schema", "json_schema": {"name": "p", "schema": Pet.model_json_schema()}}
    assert chat(response_format=form, show_schema=False, confidence=True)[0]["confidence"]
    assert chat(response_format={"type": "json_object"}, max_tokens=1)[0]["message"]["content"]
    structured = {"json": {"const": 1}, "regex": "1", "choice": ["1"], "grammar": 'root ::= "1"'}
    for name, value in structured.items():
        assert chat(structured_outputs={name: value})[0]["message"]["content"] == "1"
    assert chat(**CALLING)[0]["finish_reason"] == "tool_calls"
    body = {"prompt": ["a"], "stream": True, "stream_options": {"include_usage": True}}
    *_, usage, done = http.post("/v1/completions", json=body).text.strip().split("\n\n")
    assert ("total_tokens" in usage, done) == (True, "data: [DONE]")
    error = http.post("/v1/completions", json={"prompt": "a", "top_p": 2}).json()["error"]
    assert (error["param"], error["code"]) == ("top_p", "invalid_job")
    assert error["type"] == "invalid_request_error"

    options = {"priority": 1, "countdown": 0, "expires": 60, "time_limit": 60}
    sent = http.post("/jobs", json={"prompt": "a", "choices": ["x"], **options})
    address = f"/jobs/{sent.json()['id']}"
    assert http.get(address, params={"wait": 60}).json()["result"]["text"] == "x"
    events = http.get(f"{address}/stream").text
    after = events.partition("id: ")[2].split()[0]
    assert "event: text" in events
    assert "event: text" not in http.get(f"{address}/stream", params={"after": after}).text
    assert "event: text" not in http.get(f"{address}/stream", headers={"Last-Event-ID": after}).text
    assert (sent.status_code, http.delete(address).status_code) == (202, 202)

    def metrics():
        families = text_string_to_metric_families(http.get("/metrics").text)
        return {sample.name.removeprefix("mlxq_") for each in families for sample in each.samples}

    wait_for(lambda: "endings_total" in metrics())
    assert metrics() >= {
        *("queue_depth", "dead_messages", "workers", "running_jobs", "waiting_jobs"),
        *("memory_bytes", "tokens_total", "first_token_seconds_sum", "job_seconds_bucket"),
    }


# The release 1da9488 added what follows.


def test_the_task_takes_a_tenant_and_reads_and_cites_values(system):
    fields = {"json_schema": Pet.model_json_schema(), "show_schema": False, "tenant": "t"}
    result = system.run(prompt="A cat.", cite=True, as_printed=True, locale="de_DE", **fields)
    keys = {"citations", "printed", "embeddings", "truncated", "parts", "disagreements"}
    assert result.keys() >= keys
    assert result["citations"] == {"/kind": {"start": 2, "end": 5, "quote": "cat"}}
    assert "queued" in result["timing"]


def test_the_client_gives_evidence_asks_again_and_splits_a_text(system):
    with Client(system.url, model="tiny") as client:
        asked = {"confidence": True, "cite": True, "retries": 1, "timeout": 60}
        found = client.generate("A cat.", schema=Extracted[Pet], **asked)
        assert (found.value, found.confidence) == (CAT, {"/kind": 1.0})
        assert (found.citations["/kind"].quote, found.result.model) == ("cat", "tiny")
        long = {"long": "split", "chunk_tokens": 64, "max_tokens": 1, "timeout": 60}
        assert len(client.generate("A cat sat here.\n" * 30, **long).parts) > 1
        assert list(client.map(pandas.DataFrame({"text": ["a"]}), schema=Pet)) == [CAT]
        echo = system.task("echo").set(task_id="linked-by-the-program")
        links = {"link": echo, "link_error": system.task("echo"), "headers": {"shop": "a"}}
        handle = client.submit("a", choices=["x"], task_id="named-by-the-program", **links)
        assert handle.id == "named-by-the-program"
        assert system.app.AsyncResult("linked-by-the-program").get(60)["text"] == "x"


def test_the_fakes_embed():
    client = FakeClient([[1.0, 0.0]])
    assert (client.embed("a"), type(client.jobs[0])) == ([1.0, 0.0], EmbedJob)
    assert asyncio.run(FakeAsyncClient([[1.0], [0.0]]).embed(["a", "b"])) == [[1.0], [0.0]]


def test_extract_on_a_frame_and_again(system, tmp_path):
    asked, output = {"schema": Pet, "redis": system.url}, tmp_path / "out.jsonl"
    frame = pandas.DataFrame({"text": ["A cat."], "gold": ['{"kind": "cat"}']}, index=["a"])
    found = extract_from_mlxq(frame, cite=True, keep_loaded=False, messages=[], **asked)
    assert found.loc["a", "kind"] == "cat"
    assert {*found.columns} >= {"text", "error", "kind_source", "not_in_source"}
    assert extract_from_mlxq([{"text": "a"}], retries=1, **asked)[0]["kind"] == "cat"
    assert extract_from_mlxq(frame, output, **asked).tally.ran == 1
    assert extract_from_mlxq(frame, output, update=True, **asked).tally.reused == 1
    again = {"redo": "kind=cat", "gold": "gold", "compare": output}
    summary = extract_from_mlxq(frame, output, **again, **asked)
    assert (summary.comparison.changed_rows, summary.scores["kind"].right) == (0, 1)
    assert json.loads(output.read_text())["redone"] is True


@pytest.mark.long
def test_extract_on_documents_with_its_newer_flags(mlxq, queue, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.note").write_text("A cat.")
    (tmp_path / "examples.csv").write_text('text,pets\nMy cat.,"[""cat""]"\n')
    (tmp_path / "gold.csv").write_text('file,pets\na.note,"[""cat""]"\n')
    schema = {"type": "object", "required": ["pets"]}
    pets = {"type": "array", "items": {"enum": ["cat"]}, "minItems": 1, "maxItems": 1}
    (tmp_path / "schema.json").write_text(json.dumps(schema | {"properties": {"pets": pets}}))
    flags = "in --schema schema.json --include *.note --convert cat --convert-timeout 60 --per file"
    flags += " --long truncate --chunk-tokens 100 --explode pets --examples examples.csv --cite"
    flags += " --as-printed --locale en_US --chat-template-kwargs {} --gold gold.csv --json"

    def run(*more):
        done = mlxq("extract", *flags.split(), *more, *queue)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    (answer,) = run("--sample", 1, "--random", "--random-seed", 1)["answers"]
    assert answer.items() >= {"row": 0, "output": {"pets": ["cat"]}, "error": None}.items()
    printed = run("-o", "out.csv", "--update")
    assert printed.keys() >= {"rows", "failed", "ran", "reused", "seconds", "comparison"}
    keys = {"right", "known", "accuracy", "interval", "precision", "recall", "mistakes"}
    assert printed["scores"]["pets"].keys() & printed["all_fields"].keys() >= keys
    columns = {"file", "text", "item", "pets", "pets_source", "error"}
    assert {*pandas.read_csv(tmp_path / "out.csv").columns} >= columns
    comparison = run("-o", "out.csv", "--redo", "pets=cat", "--compare", "out.csv")["comparison"]
    assert comparison.keys() >= {"rows", "changed_rows", "changes"}
    keys = {"changed", "known", "right_before", "right_now", "fixed", "broken", "p_value"}
    assert comparison["fields"]["pets"].keys() >= keys


NEWER_FLAGS = {
    "extract": "no-as-printed retries vision",
    "generate": "as-printed no-as-printed chat-template-kwargs cite locale",
    "embed": "celery-config convert convert-timeout delimiter encoding format header-row include "
    "keep-going max-batch memory no-quotes quotes per prompt-name remote result-backend "
    "retry-failed sheet window",
    "api": "files",
    "flower": "celery-config host port redis result-backend",
    "doctor": "tuning",
    "tune": "adapter memory model rows tuning",
    "worker": "alias named-only tuning wire-memory",
    "up": "alias drain lease named-only result-expires step-timeout tuning wire-memory",
    "service install": "at-boot",
}


@pytest.mark.parametrize("name", NEWER_FLAGS)
def test_the_newer_flags_that_no_other_test_here_gives_are_listed(name, monkeypatch):
    monkeypatch.setattr("typer.rich_utils.MAX_WIDTH", 300)  # A narrow table cuts a long flag.
    printed = re.sub(r"\x1b\[[\d;]*m", "", run_scenes.command(*name.split(), "--help").stdout)
    listed = re.findall(r"--([\w-]+)", printed)
    assert {*NEWER_FLAGS[name].split()} <= {*listed}


def test_the_workers_newer_variables(mlxq, bare, smallest, tmp_path):
    flags = ["--alias", "gpt", "--named-only", "--wire-memory", "--tuning", tmp_path]
    unit = ["--label", "kept", "--system", "systemd", "--folder", tmp_path]
    assert mlxq("service", "install", *flags, *unit).returncode == 0
    names = {"MLXQ_ALIAS", "MLXQ_NAMED_ONLY", "MLXQ_WIRE_MEMORY", "MLXQ_TUNING"}
    assert json.loads((tmp_path / "kept.json").read_text()).keys() >= names
    with bare.worker(smallest, "--env-file", str(tmp_path / "kept.json")):
        assert bare.send({"prompt": "a", "choices": ["x"]}, queue="mlxq.gpt").get(60)["text"] == "x"


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.setenv("MLXQ_FILES", str(tmp_path / "kept"))
    return tmp_path / "kept"


def test_the_newer_http_routes(files, http):
    body = {"input": "a", "instructions": "s", "max_output_tokens": 16, "model": "tiny"}
    assert http.post("/v1/responses", json=body).json()["output"][0]["type"] == "message"
    body = {"messages": MESSAGES, "structured_outputs": {"choice": ["a"]}, "cite": True}
    body |= {"priority": 1, "tenant": "t", "verbosity": "low", "locale": "en_US"}
    sent = {"json": body, "headers": {"Idempotency-Key": "program"}}
    first, again = (http.post("/v1/chat/completions", **sent).json() for _ in range(2))
    assert (first["id"], first["choices"][0]["citations"][""]["quote"]) == (again["id"], "a")

    body = {"messages": MESSAGES, "max_tokens": 1}
    line = {"custom_id": "a", "method": "POST", "url": "/v1/chat/completions", "body": body}
    upload = {"data": {"purpose": "batch"}, "files": {"file": ("in.jsonl", json.dumps(line))}}
    file_id = http.post("/v1/files", **upload).json()["id"]
    asked = {"input_file_id": file_id, "endpoint": line["url"], "completion_window": "24h"}
    address = f"/v1/batches/{http.post('/v1/batches', json=asked).json()['id']}"
    output = wait_for(lambda: http.get(address).json()["output_file_id"])
    assert http.get(f"/v1/files/{output}/content").json()["response"]["status_code"] == 200
    assert http.get(f"/v1/files/{output}").json()["purpose"] == "batch_output"
    assert http.post(f"{address}/cancel").status_code == 409
    assert http.delete(f"/v1/files/{file_id}").json()["deleted"]
    assert [len(http.get(f"/v1/{kind}").json()["data"]) for kind in ("files", "batches")] == [1, 1]
    assert any(files.iterdir())
    assert {http.get(path).status_code for path in ("/docs", "/openapi.json")} == {200}
    wait_for(lambda: "mlxq_queued_seconds_bucket" in http.get("/metrics").text)


@pytest.mark.long
def test_embeddings_by_every_way_in(mlxq, bare, embedder, tmp_path):
    async def embed():
        async with AsyncClient(bare.url) as client:
            return await client.embed("a", timeout=60)

    fields = {"input": ["a", "a " * 500], "truncate": True, "dimensions": 4, "prompt_name": None}
    with bare.worker(embedder), bare.api() as url, Client(bare.url) as client:
        more = {"model": "embedder", "tenant": "t", "metadata": 1, "on_error": "return"}
        result = bare.app.send_task("mlxq.embed", kwargs=fields | more, queue="mlxq").get(60)
        assert ([len(each) for each in result["embeddings"]], result["truncated"]) == ([4, 4], [1])
        assert client.submit(EmbedJob(**fields)).get(60).truncated == [1]
        assert client.embed("a", timeout=60) == pytest.approx(asyncio.run(embed()), abs=1e-3)
        body = fields | {"encoding_format": "float", "user": "u", "priority": 1}
        data = httpx.post(f"{url}/v1/embeddings", json=body, timeout=60).json()["data"]
        assert [len(each["embedding"]) for each in data] == [4, 4]
        (tmp_path / "in.csv").write_text("said\na\n")
        flags = ["--prompt", "{said}", "--truncate", "--dimensions", 4, "--model", "embedder"]
        done = mlxq("embed", "in.csv", "--output", "out.parquet", *flags, "--redis", bare.url)
    (row,) = pyarrow.parquet.read_table(tmp_path / "out.parquet").to_pylist()
    assert (done.returncode, len(row["embedding"])) == (0, 4)
    assert (row["truncated"], row["error"]) == (False, None)


@pytest.mark.long
def test_images(bare, seer):
    picture = vision_models.picture(1)
    asked = {"prompt": "a", "choices": ["x"]}
    with bare.worker(seer), Client(bare.url) as client:
        assert bare.run(images=[vision_models.url(picture)], **asked)["text"] == "x"
        assert client.generate(images=[vision_models.saved(picture)], **asked).text == "x"


@pytest.mark.long
def test_the_spans_names(bare, smallest, tmp_path, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "console")
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "10")
    command, log = [MLXQ, "worker", "--model", smallest, "--redis", bare.url], tmp_path / "spans"
    names = {"chat smallest", "text_completion smallest", "wait", "prefill", "decode"}
    with child(command, log, lambda: b"ready:" in log.read_bytes()):
        for raw in (False, True):
            bare.run(**ENDLESS | {"max_tokens": 2, "raw": raw})
        wait_for(lambda: names <= {*re.findall(r'"name": "(.+)"', log.read_text())})
