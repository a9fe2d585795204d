"""The task `mlxq.extract`, through Celery, the client and HTTP, on real workers."""

import asyncio
import base64
import json
import time

import httpx
import openai
import psutil
import pytest
from celery import chord
from pydantic import BaseModel

from mlxq import (
    AmbiguousValueWarning,
    AsyncClient,
    Client,
    Extracted,
    FailedCheckWarning,
    JobError,
    JobRevoked,
)
from mlxq.store.states import JobState
from mlxq.store.store import Store
from mlxq.store.task_events import ending_event
from tests.documents import pdf
from tests.integration.conftest import private_system
from tests.rig.searching import keys_with
from tests.support import wait_for


def only(**values):
    """A schema that a random model cannot get wrong."""
    rules = {name: {"const": value} for name, value in values.items()}
    return {
        "type": "object",
        "properties": rules,
        "required": [*rules],
        "additionalProperties": False,
    }


RECIPE = {"schema": only(shop="Birch", total=12.5), "cite": True, "checks": ["total > 20"]}
SLOW = {"schema": {"type": "object", "properties": {"a": {"enum": ["x", "y"]}}}, "chunk_tokens": 64}
SHORT = pdf("Birch Cafe", "Total 12.50")
PAGES = pdf(*(f"Page {number}\n" + "Words and more words.\n" * 3 for number in range(200)))


def url_of(data, kind="application/pdf"):
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"


def job(system, **fields):
    return system.app.signature("mlxq.extract", kwargs=fields, queue="mlxq")


def documents(system):
    return [
        key for key in system.redis.keys("mlxq:v1:document:*") if system.redis.type(key) == b"hash"
    ]


def progress(handle, stage):
    """Wait until the job has done something of a stage."""
    events = (event.progress for event in handle.stream(timeout=60))
    return next(each for each in events if each and each.stage == stage and each.done)


@pytest.fixture(scope="module")
def served(tmp_path_factory, smallest):
    with (
        private_system(tmp_path_factory.mktemp("documents")) as system,
        system.worker(smallest, "--max-batch", "4") as system.process,
        system.api() as system.address,
    ):
        Store(system.app).recipes.push("receipt", RECIPE)
        yield system
        assert "Traceback" not in system.log()


def test_every_door_gives_the_same_cited_and_checked_answer(served, mlxq, tmp_path):
    (path := tmp_path / "a.pdf").write_bytes(SHORT)
    (tmp_path / "r.yaml").write_text(json.dumps(RECIPE | {"name": "doors"}))
    assert "doors is now at version 1" in mlxq("push", "r.yaml", "--redis", served.url).stdout
    mlxq("extract", path, "--recipe", "r.yaml", "-o", "out.jsonl", "--redis", served.url)
    line = json.loads((tmp_path / "out.jsonl").read_text())
    client, post = Client(served.url), f"{served.address}/extract?wait=60"
    results = [
        job(served, recipe="doors", document=url_of(SHORT)).delay().get(timeout=60),
        client.extract(path, "doors").model_dump(),
        asyncio.run(AsyncClient(served.url).extract(SHORT, tmp_path / "r.yaml")).model_dump(),
        httpx.post(post, data={"recipe": "doors"}, files={"file": SHORT}, timeout=60).json()[
            "result"
        ],
        httpx.post(post, json={"recipe": RECIPE, "document": url_of(SHORT)}, timeout=60).json()[
            "result"
        ],
    ]
    assert line["checks"] == [{"check": "total > 20", "passed": False}]
    assert (line["citations"]["/total"]["page"], len(line["citations"]["/total"]["boxes"])) == (
        2,
        1,
    )
    for result in results:
        assert (result["parsed"], result["pages"], result["error"]) == (line["output"], 2, None)
        assert all(result[key] == line[key] for key in ("checks", "flagged", "citations"))
    assert [each["recipe"]["version"] for each in results] == [1, 1, None, 1, None]
    assert not served.redis.keys("mlxq:v1:document:*")


def test_the_client_gives_a_typed_answer_and_does_not_hide_a_failed_check(served):
    class Receipt(BaseModel):
        total: float

    client = Client(served.url)
    with pytest.warns(FailedCheckWarning, match="total > 20"):
        assert client.extract(text="Birch 12.50", recipe="receipt", schema=Receipt).total == 12.5
    found = client.extract(SHORT, "receipt", schema=Extracted[Receipt], wait=False).get(60)
    assert (found.citations["/shop"].page, len(found.failed_checks)) == (1, 1)


def test_a_bare_instance_warns_of_a_value_that_the_text_lacks(served):
    class Shop(BaseModel):
        shop: str

    recipe = {
        "schema": {
            **only(shop="Birch"),
            "properties": {"shop": {"type": "string", "pattern": "^Birch$"}},
        }
    }
    with pytest.warns(AmbiguousValueWarning, match="/shop is not in the text"):
        Client(served.url).extract(text="Alder 12.50", recipe=recipe, schema=Shop)


def test_it_takes_its_input_from_a_chain_and_feeds_a_chord(served):
    first = served.job(prompt="a", choices=["Birch owes 12.50"])
    members = [first | job(served, recipe="receipt"), job(served, recipe="receipt", text="Birch")]
    result = chord(members)(job(served, recipe="receipt")).get(timeout=60)
    assert result["citations"]["/shop"]["quote"] == "Birch"
    by_argument = (
        job(served, recipe="receipt").delay(url_of(b"<p>Birch", "text/html")).get(timeout=60)
    )
    assert by_argument["citations"]["/shop"]["start"] == 0


def test_a_job_with_classes_and_a_row_takes_two_rounds(served):
    recipe = {"classes": {"a": only(n=1), "b": only(n=1)}, "checks": ["n == row.wanted"]}
    result = Client(served.url).extract(text="1", recipe=recipe, row={"wanted": "1"})
    assert ([*result.parsed], result.checks[0].passed) == (["class", "n"], True)


@pytest.mark.parametrize(
    ("fields", "code", "cause"),
    [
        ({"recipe": "gone", "text": "a"}, "invalid_job", "has not been pushed"),
        ({"recipe": "receipt"}, "invalid_job", "needs a document or a text"),
        ({"recipe": "receipt", "document": __file__}, "invalid_job", "opens no path"),
        ({"recipe": "receipt", "document": "data:;base64,%"}, "invalid_job", "base64"),
        ({"recipe": "receipt", "document": url_of(SHORT[:99])}, "document_unreadable", "damaged"),
        ({"recipe": "receipt", "stored_document": "0" * 64}, "job_lost", "no longer has"),
        ({"recipe": {"convert": "cat {}"}, "text": "a"}, "invalid_job", "runs no command"),
        ({"recipe": {"schema": __file__}, "text": "a"}, "invalid_job", "opens no file"),
        ({"recipe": {"schema": "a", "checks": "other"}, "text": "a"}, "invalid_job", "'other'"),
        ({"recipe": {"model": "org/other"}, "text": "a"}, "wrong_model", "'other'"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_wrong_job_fails_with_its_cause(served, fields, code, cause):
    error = job(served, **fields, on_error="return").delay().get(timeout=60)["error"]
    assert (error["code"], cause in error["message"]) == (code, True), error


@pytest.mark.parametrize("check", ["a == 'Wombat' +", "Wombat > 1"])
def test_only_its_sender_sees_the_words_of_a_refused_recipe(served, check):
    handle = job(served, recipe={"schema": "a", "checks": check}, text="a").delay()
    error = handle.get(timeout=60, propagate=False)
    wait_for(lambda: f"job {handle.id} invalid_job" in served.log())
    assert "Wombat" in str(error)
    assert "Wombat" not in served.log()
    assert "Wombat" not in ending_event(JobState("FAILURE", error))["exception"]
    assert "Wombat" in ending_event(JobState("FAILURE", error), shows_text=True)["exception"]


def test_http_refuses_at_once_sends_a_repeat_once_and_streams_progress(served):
    def post(**more):
        return httpx.post(f"{served.address}/extract", timeout=60, **more)

    assert post(data={"recipe": "gone"}, files={"file": SHORT}).status_code == 400
    assert "opens no file" in post(json={"recipe": {"examples": __file__}, "text": "a"}).text
    assert "opens no path" in post(data={"recipe": "receipt", "document": __file__}).text
    assert (
        post(data={"recipe": "receipt"}, files={"file": bytes((100 << 20) + 1)}).status_code == 413
    )
    same = {
        "data": {"recipe": "receipt"},
        "files": {"file": SHORT},
        "headers": {"Idempotency-Key": "k"},
    }
    first, again = post(**same), post(**same)
    assert (first.status_code, again.json()["id"]) == (202, first.json()["id"])
    events = httpx.get(f"{served.address}{first.headers['location']}/stream", timeout=60).text
    assert events.index('{"stage": "converting"') < events.index("event: end")


def test_openais_file_parts_reach_the_model_as_text(served, mlxq, tmp_path, smallest):
    client = openai.OpenAI(base_url=f"{served.address}/v1", api_key="none", max_retries=0)
    file = {"filename": "a.pdf", "file_data": url_of(SHORT)}

    def chat(part):
        body = {
            "model": "smallest",
            "messages": [{"role": "user", "content": [part]}],
            "max_tokens": 9,
        }
        return body, client.chat.completions.create(**body)

    body, reply = chat({"type": "file", "file": file})
    typed = chat({"type": "text", "text": "[a.pdf]\nBirch Cafe\n\nTotal 12.50\n"})[1]
    said, tokens = typed.choices[0].message.content, typed.usage.prompt_tokens
    assert (reply.choices[0].message.content, reply.usage.prompt_tokens) == (said, tokens)
    given = [{"role": "user", "content": [{"type": "input_file", **file}]}]
    assert (
        client.responses.create(
            model="smallest", input=given, max_output_tokens=9
        ).usage.input_tokens
        == tokens
    )
    with pytest.raises(openai.UnprocessableEntityError, match="file 1: it is damaged"):
        chat({"type": "file", "file": file | {"file_data": url_of(SHORT[:99])}})
    with pytest.raises(openai.BadRequestError, match="file_data"):
        chat({"type": "file", "file": {"file_id": "file-1"}})
    (tmp_path / "in.jsonl").write_text(
        json.dumps({"custom_id": "a", "url": "/v1/chat/completions", "body": body})
    )
    mlxq("batch", "in.jsonl", "-o", "out.jsonl", "--model", smallest)
    assert (
        json.loads((tmp_path / "out.jsonl").read_text())["response"]["body"]["usage"][
            "prompt_tokens"
        ]
        == tokens
    )


def test_only_a_pushed_recipe_shares_its_prefix_and_its_examples_across_tenants(served):
    examples = [{"role": "user", "content": "word " * 60}, {"role": "assistant", "content": "{}"}]
    recipe = {
        "schema": only(a=1) | {"properties": {"a": {"type": "boolean"}}},
        "examples": examples,
    }
    Store(served.app).recipes.push("shared", recipe)

    def cached(given, *tenants):
        jobs = (Client(served.url, tenant=t).extract(text=t, recipe=given) for t in tenants)
        return [each.usage for each in jobs][-1]

    assert cached(recipe, "a", "b", "c").cached_tokens == 0
    usage = cached("shared", "d", "e", "f")
    assert usage.cached_tokens > 0.8 * usage.prompt_tokens


def test_a_time_limit_covers_the_whole_job(served):
    result = Client(served.url).extract(PAGES, SLOW, wait=False, time_limit=0.2).result(60)
    assert (result.error.code, result.finish_reason) == ("timeout", "timeout")


def test_a_document_is_stored_once_for_a_tenant_and_goes_with_its_last_job(bare, smallest):
    data, client = b"Birch " + b"secret" * (3 << 20), Client(bare.url, tenant="a")
    first, second, third = (client.extract(data, RECIPE, wait=False) for _ in range(3))
    other = Client(bare.url, tenant="b").extract(data, RECIPE, wait=False)
    assert len(documents(bare)) == 2
    first.erase()
    other.erase()
    assert len(documents(bare)) == 1
    client.revoke([second, third])
    with bare.worker(smallest):
        wait_for(bare.is_settled)
    assert not bare.redis.keys("mlxq:v1:document:*")
    client.extract(data, RECIPE, wait=False, countdown=1000)
    client.erase(tenant="a")
    assert not keys_with(bare.redis, "secret")
    with pytest.raises(JobError, match="100 MiB"):
        client.extract(bytes((100 << 20) + 1), RECIPE)


@pytest.mark.long
def test_200_pages_are_revoked_half_way_and_finish_after_a_kill_on_their_own_version(
    bare, smallest
):
    client, recipes = Client(bare.url), Store(bare.app).recipes
    recipes.push("slow", SLOW)
    with bare.worker(smallest, "--max-batch", "2", "--lease", "1", fault="slow_steps") as worker:
        revoked = client.extract(PAGES, "slow", wait=False)
        assert progress(revoked, "extracting").total > 100
        revoked.revoke()
        with pytest.raises(JobRevoked) as ending:
            revoked.get(60)
        assert ending.value.partial.usage.prompt_tokens > 0
        assert bare.statistics_at_rest()["jobs"] < 100
        killed = client.extract(PAGES, "slow", wait=False)
        progress(killed, "extracting")
        assert recipes.push("slow", RECIPE) == (2, True)
        worker.kill()
    with bare.worker(smallest, "--lease", "1"):
        result = killed.get(120)
        assert (result.pages, result.recipe.version, len(result.parts) > 100) == (200, 1, True)
        assert client.extract(text="a", recipe="slow").recipe.version == 2
    assert not documents(bare)


def test_conversions_hold_up_no_other_job_and_a_revoke_kills_its_converter(bare, smallest):
    client = Client(bare.url)
    with bare.worker(smallest, "--max-batch", "1") as worker:
        client.extract(SHORT, RECIPE)
        children = psutil.Process(worker.pid).children()
        (converter,) = (each for each in children if "mlxq_documents.converter" in each.cmdline())
        converter.suspend()
        stuck = [client.extract(SHORT, RECIPE, wait=False) for _ in range(3)]  # They fill it.
        wait_for(lambda: all(each.state() == "STARTED" for each in stuck))
        assert client.generate("a", choices=["b"], timeout=60).text == "b"
        time.sleep(0.1)
        client.revoke(stuck)
        assert [each.result(60).finish_reason for each in stuck] == ["revoked"] * 3
        assert client.extract(SHORT, RECIPE, timeout=60).pages == 2
        assert not converter.is_running()


def test_a_worker_without_the_extra_leaves_documents_to_one_that_has_it(bare, smallest):
    client = Client(bare.url)
    with bare.worker(smallest, fault="without_documents"):
        with pytest.raises(JobError, match="has the documents extra"):
            client.extract(SHORT, RECIPE, timeout=60)
        assert client.extract(text="Birch", recipe=RECIPE).parsed["shop"] == "Birch"
        with bare.worker(smallest, log="other.log"):
            pass
        handles = [client.extract(SHORT, RECIPE, wait=False) for _ in range(3)]
        wait_for(lambda: bare.redis.llen("mlxq.smallest:documents") == 3)
        with bare.worker(smallest, log="other.log"):
            assert [each.get(60).pages for each in handles] == [2] * 3


def test_versions_only_rise_and_a_deleted_one_never_comes_back(bare, mlxq, tmp_path):
    def push(system):
        (tmp_path / "r.yaml").write_text(f"name: a\nsystem: {system}")
        return mlxq("push", "r.yaml", "--redis", bare.url).stdout.strip()

    assert [push("x"), push("x")] == ["a is now at version 1", "a is unchanged at version 1"]
    assert json.loads(mlxq("recipes", "a@1", "--redis", bare.url).stdout)["system"] == "x"
    mlxq("recipes", "a", "--delete", "--redis", bare.url)
    assert push("x") == "a is now at version 2"
    assert Store(bare.app).recipes.versions() == {"a": [2]}
