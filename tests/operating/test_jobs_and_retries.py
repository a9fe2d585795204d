"""`mlxq jobs` and `mlxq retry`."""

import json

import pytest
from celery import chain, chord

from mlxq import Client
from mlxq.celery_internals.calls import send_task
from mlxq.store.operating import retries
from mlxq.store.operating.retries import Retries
from mlxq.store.records import Terms
from mlxq.store.store import Store
from tests.documents import pdf
from tests.integration.test_document_jobs import only
from tests.rig.searching import keys_with
from tests.support import ENDLESS, wait_for

SECRET = "a private text"
QUICK = {"prompt": SECRET, "max_tokens": 1}


def unpushed(bare, name="later", **fields):
    """A job that fails until its recipe is pushed."""
    fields = {"recipe": name, "text": SECRET, **fields}
    return bare.app.signature("mlxq.extract", kwargs=fields, queue="mlxq")


def push(store, name="later"):
    store.recipes.push(name, {"schema": only(shop="Birch")})


def failed(bare, handle):
    wait_for(lambda: handle.ready() and bare.is_settled())
    return handle.id


def test_jobs_are_listed_by_state_tenant_and_age_without_their_text(bare, operate, smallest):
    def listed(*flags):
        return {job["id"]: job["state"] for job in operate.rows("jobs", *flags)}

    with bare.worker(smallest, "--max-batch", "1"):
        done = bare.send({**QUICK, "tenant": "ann"})
        returned = bare.send({**QUICK, "temperature": -1, "on_error": "return"})
        later = bare.send(QUICK, countdown=3000)
        wait_for(lambda: done.ready() and returned.ready())
        with bare.endless_jobs(1, waiting=2) as running:
            queued = Client(bare.url).submit(SECRET, tenant="ann", priority=9)
            assert listed() == {
                **{done.id: "succeeded", returned.id: "failed", later.id: "scheduled"},
                **{queued.id: "queued"} | {job.id: "running" for job in running},
            }
            assert listed("--tenant", "ann") == {done.id: "succeeded", queued.id: "queued"}
            assert (
                listed("--state", "FAILURE")
                == listed("--code", "invalid_job")
                == {returned.id: "failed"}
            )
            assert (listed("--older-than", "1h"), len(listed("--newer-than", "1h"))) == ({}, 6)
            assert len(listed("--limit", "2")) == 2
            assert SECRET not in operate("jobs")[1] + operate("jobs", "--json")[1]
        wait_for(lambda: listed("--state", "revoked").keys() == {job.id for job in running})
    for wrong in (["--state", "done"], ["--code", "oops"], ["--older-than", "soon"]):
        status, said = operate("jobs", *wrong)
        assert (status, said.startswith(wrong[0])) == (2, True)


def test_a_retry_is_one_new_job_with_the_same_fields_and_follow_ups(bare, operate, store, smallest):
    with bare.worker(smallest):
        job = unpushed(bare, tenant="ann", metadata={"row": 7}).set(priority=6)
        old = failed(bare, chain(job, bare.task("save"))().parent)
        push(store)
        status, said = operate("retry", old)
        result = Client(bare.url).job(new := said.strip()).get(60)
        assert (status, result.parsed, result.tenant) == (0, {"shop": "Birch"}, "ann")
        ((_, (saved,)),) = wait_for(bare.sent_to_app)
        assert (saved["id"], saved["metadata"]) == (new, {"row": 7})
        assert operate("retry", old)[1].split()[0] == new
        assert operate.rows("jobs", "--state", "failed")[0]["retried_as"] == new
        assert operate("retry", new) == (1, f"mlxq: {new} has not failed: its state is SUCCESS\n")
        assert "no job with the id" in operate("retry", "nothing")[1]
    assert bare.app.AsyncResult(old).state == "FAILURE"


def test_a_retry_sends_no_follow_up_that_has_run_or_is_revoked(bare, operate, store, smallest):
    with bare.worker(smallest):
        has_run = chain(unpushed(bare, on_error="return"), bare.task("save"))().parent
        revoked = chain(unpushed(bare), bare.task("save"))()
        (of_a_chord,) = chord([unpushed(bare)])(bare.task("save")).parent.results
        old = [failed(bare, each) for each in (has_run, revoked.parent, of_a_chord)]
        store.revoke([revoked.id])
        push(store)
        new = [Retries(store).retry(each) for each in old]
        assert all(Client(bare.url).job(each.id).get(60).parsed for each in new)
        wait_for(bare.is_settled)
    assert ([each.lacks_follow_ups for each in new], len(bare.sent_to_app())) == (
        [False, False, True],
        1,
    )


def test_a_retry_by_code_takes_only_that_code_and_each_job_once(bare, operate, store, smallest):
    with bare.worker(smallest):
        for tenant in ("ann", "ann", "bob"):
            failed(bare, unpushed(bare, tenant=tenant).delay())
        failed(bare, bare.send(ENDLESS, time_limit=0.05))
        push(store)
        assert "2 job(s)" in operate("retry", "--code", "invalid_job", "--tenant", "ann")[1]
        assert "1 job(s)" in operate("retry", "--code", "invalid_job")[1]
        assert "0 job(s)" in operate("retry", "--code", "invalid_job")[1]
        wait_for(lambda: len(operate.rows("jobs", "--state", "succeeded")) == 3)
        new = operate("retry", "--code", "timeout")[1].split()[0]
        assert Client(bare.url).job(new).result(60).error.code == "timeout"  # It keeps its limit.
    assert operate("retry")[0] == operate("retry", new, "--code", "timeout")[0] == 2


@pytest.mark.parametrize("how", ["forget", "celery", "erase", "tenant", "retried"])
def test_the_fields_of_a_failed_job_go_with_its_result(bare, operate, store, smallest, how):
    client = Client(bare.url)
    with bare.worker(smallest, "--result-expires", "500"):
        old = failed(bare, unpushed(bare, tenant="ann").delay())
        assert keys_with(bare.redis, SECRET) == [key := f"mlxq:v1:fields:{old}"]
        assert 0 < bare.redis.ttl(key) <= 500
        assert json.loads(bare.redis.get(key))["version"] == 1
        if how == "retried":
            client.job(Retries(store).retry(old).id).result(60)
        if how == "forget":
            client.job(old).forget()
        elif how == "celery":
            bare.redis.delete(f"celery-task-meta-{old}")
            Retries(store).free_unwanted()
        else:
            operate("forget", *(["--tenant", "ann"] if how == "tenant" else [old]))
        wait_for(lambda: keys_with(bare.redis, SECRET) == [])
    assert how == "retried" or operate("retry", old)[0] == 1


def test_an_erased_tenants_freed_jobs_are_not_listed_and_its_later_ones_are(
    bare, operate, smallest
):
    def listed():
        return [job["id"] for job in operate.rows("jobs", "--tenant", "ann")]

    client = Client(bare.url)
    with bare.worker(smallest):
        failed(bare, freed := bare.send({**QUICK, "tenant": "ann"}))
        Store(bare.app).forget(freed.id)
        assert listed() == [freed.id]
        client.erase(tenant="ann")
        later = failed(bare, bare.send({**QUICK, "tenant": "ann"}))
    assert listed() == [later]


def test_a_job_that_is_erased_while_it_is_retried_leaves_no_text(
    bare, store, smallest, monkeypatch
):
    def erasing_first(*arguments, **options):
        Client(bare.url).erase(old)
        send_task(*arguments, **options)

    with bare.worker(smallest):
        old = failed(bare, unpushed(bare).delay())
    monkeypatch.setattr(retries, "send_task", erasing_first)
    with pytest.raises(retries.CannotRetry, match="has just been erased"):
        Retries(store).retry(old)
    assert keys_with(bare.redis, SECRET) == []


def test_a_retry_is_kept_no_longer_than_its_job_was(bare, store, smallest):
    with bare.worker(smallest):
        store.states.records.claim(["brief"], None, Terms(seconds=600))
        old = failed(bare, unpushed(bare).apply_async(task_id="brief"))
        new = failed(bare, bare.app.AsyncResult(Retries(store).retry(old).id))
    assert 0 < bare.redis.ttl(f"mlxq:v1:fields:{new}") <= 600


def test_a_failed_jobs_document_stays_for_its_retry_and_no_longer(bare, store, smallest):
    client, documents = Client(bare.url), lambda: bare.redis.keys("mlxq:v1:document:*")
    with bare.worker(smallest, "--result-expires", "3"):
        old, unwanted = (
            client.extract(pdf(text), "later", wait=False) for text in ("Birch", "Other")
        )
        assert old.result(60).error
        assert unwanted.result(60).error
        client.revoke(old)  # It has ended, so that takes nothing from it.
        push(store)
        assert client.job(Retries(store).retry(old.id).id).get(60).pages == 1
        assert documents()
        wait_for(lambda: Retries(store).free_unwanted() or not documents())
