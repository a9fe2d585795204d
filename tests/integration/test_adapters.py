"""Adapters that are pushed to a running worker, through Celery, runs and HTTP."""

import json
import shutil
import subprocess

import pytest

from mlxq import Client, JobError, extract
from tests import models
from tests.integration.conftest import private_system
from tests.integration.test_keys import Shop, batch_of, ended
from tests.support import ENDLESS

JOB = {"prompt": "a", "max_tokens": 12, "logit_bias": ENDLESS["logit_bias"]}


@pytest.fixture(scope="module")
def shop(tmp_path_factory, smallest):
    with (
        private_system(folder := tmp_path_factory.mktemp("adapters")) as system,
        system.worker(smallest),
        system.api(MLXQ_API_KEY="operator", MLXQ_FILES=str(folder / "files")) as url,
    ):
        yield Shop(system, url)


def push(shop, smallest, folder, seed, *flags):
    shop.command("push", models.adapter(folder, smallest, seed), *flags)


def test_a_pushed_adapter_needs_no_restart_and_no_shared_disk(shop, smallest, tmp_path):
    push(shop, smallest, tmp_path / "one", 1)
    push(shop, smallest, tmp_path / "two", 2)
    expected = extract(
        [{"text": "a"}], model=smallest, adapter=str(tmp_path / "one"), **run_flags()
    )
    shutil.rmtree(tmp_path)
    handles = [shop.system.send(JOB | {"adapter": e}) for e in ["one", "two", None] * 3]
    results = [each.get(60) for each in handles]
    assert results[0]["text"] == expected[0]["output"]
    for key in ("text", "fingerprint"):
        assert len(first := {each[key] for each in results[:3]}) == 3
        assert [each[key] for each in results] == [each[key] for each in results[:3]] * 3, first
    assert shop.system.log().count("ready:") == 1
    shop.command("recipes", "two", "--delete")
    with Client(shop.system.url) as client, pytest.raises(JobError, match="has not been pushed"):
        client.generate(**JOB, adapter="two")


def run_flags():
    return {name: JOB[name] for name in ("max_tokens", "logit_bias")} | {"keep_loaded": False}


def test_a_run_through_the_queue_runs_again_under_a_name_that_was_pushed_anew(
    shop, smallest, tmp_path
):
    (source := tmp_path / "in.jsonl").write_text('{"text": "a"}\n')
    answers = []
    for seed in (3, 4):
        push(shop, smallest, tmp_path / str(seed), seed, "--name", "same")
        how = {"redis": shop.system.url, "adapter": "same", "update": seed == 4, **run_flags()}
        extract(source, output := tmp_path / "out.jsonl", **how)
        answers.append(json.loads(output.read_text())["output"])
    assert answers[1] == shop.system.run(**JOB, adapter="same")["text"] != answers[0]


def test_over_http_it_is_a_model_that_only_its_tenant_can_see_and_use(shop, smallest, tmp_path):
    push(shop, smallest, tmp_path / "anns", 5, "--tenant", "ann")
    ann, bob, body = shop.tenant("ann"), shop.tenant("bob"), JOB | {"model": "anns"}

    def names(caller):
        return [each["id"] for each in caller.get("/v1/models").json()["data"]]

    assert ("anns" in names(ann), "anns" in names(bob)) == (True, False)
    own, plain = (ann.post("/v1/completions", json=each).json() for each in (body, JOB))
    assert own["model"] == "anns"
    assert own["choices"][0]["text"] != plain["choices"][0]["text"]
    lines = ann.get(f"/v1/files/{ended(ann, batch_of(ann, [body]))['output_file_id']}/content")
    assert lines.json()["response"]["body"]["choices"] == own["choices"]

    assert "another tenant" in bob.post("/v1/completions", json=body).json()["error"]["message"]
    assert "another tenant" in ended(bob, batch_of(bob, [body]))["errors"]["data"][0]["message"]
    digest = shop.system.redis.hget("mlxq:v1:adapters", "anns").decode()
    for named in ("anns", digest):
        refused = shop.system.run(**JOB, adapter=named, tenant="bob", on_error="return")
        assert (refused["error"]["code"], refused["text"]) == ("other_tenant", "")
    with pytest.raises(subprocess.CalledProcessError):
        push(shop, smallest, tmp_path / "bobs", 6, "--name", "anns", "--tenant", "bob")
    with Client(shop.system.url) as client:
        client.erase(tenant="ann")
    assert not shop.system.redis.keys(f"*{digest}*")


def test_a_tenant_can_use_the_operators_adapter_only_if_it_was_pushed_for_all(
    shop, smallest, tmp_path
):
    push(shop, smallest, tmp_path / "private", 7)
    push(shop, smallest, tmp_path / "public", 8, "--all-tenants")
    listed = {each["id"] for each in shop.tenant("cat").get("/v1/models").json()["data"]}
    assert listed & {"private", "public"} == {"public"}

    def code(adapter, tenant):
        error = shop.system.run(**JOB, adapter=adapter, tenant=tenant, on_error="return")["error"]
        return error and error["code"]

    assert (code("private", None), code("private", "cat")) == (None, "other_tenant")
    assert (code("public", None), code("public", "cat")) == (None, None)
