"""Chains, groups and chords, with a web app's own tasks on their own worker."""

import uuid

import pytest
from celery import chain, chord, group
from celery.exceptions import ChordError, TaskRevokedError

from tests.support import ENDLESS, wait_for

SHORT = {"max_tokens": 4}


@pytest.fixture
def key():
    return str(uuid.uuid4())


def test_a_chain_runs_the_apps_task_then_a_job_then_the_apps_task_once(system, key):
    job = system.job(prompt="Sum up: {input}", **SHORT)
    saved = chain(system.task("fetch", 3), job, system.task("save", key=key))().get(timeout=60)
    assert saved["queue"] == "celery"
    assert (
        saved["value"]["text"] == system.run(prompt="Sum up: The text of page 3.", **SHORT)["text"]
    )
    assert system.app.backend.client.get(key) == b"1"


def test_a_job_takes_the_text_of_the_job_before(system):
    second = system.app.signature("mlxq.generate", kwargs=SHORT)  # It names no queue.
    result = chain(system.job(prompt="a", choices=["hello"]), second)().get(timeout=60)
    assert result["text"] == system.run(prompt="hello", **SHORT)["text"]


def test_a_group_gives_each_job_its_own_result(system):
    jobs = group(system.job(prompt="a", choices=[f"answer {i}"]) for i in range(12))
    assert [r["text"] for r in jobs().get(timeout=60)] == [f"answer {i}" for i in range(12)]


def test_a_chord_leaves_out_a_page_that_returned_an_error(system):
    pages = [system.job(prompt=p, choices=[p or "x"], on_error="return") for p in ("a", "", "b")]
    result = chord(pages)(system.job(prompt="Join: {input}", **SHORT)).get(timeout=60)
    assert result["skipped_inputs"] == 1
    assert result["text"] == system.run(prompt="Join: a\n\nb", **SHORT)["text"]


def test_a_chord_with_no_page_left_fails_as_input_failed(system):
    pages = [system.job(prompt="", on_error="return") for _ in range(2)]
    with pytest.raises(ValueError, match="input_failed"):
        chord(pages)(system.job(prompt="Join: {input}")).get(timeout=60)


def test_a_chord_of_jobs_can_end_in_the_apps_task(system, key):
    pages = [system.task("fetch", i) | system.job(choices=[str(i)]) for i in range(3)]
    saved = chord(pages)(system.task("save", key=key)).get(timeout=60)
    assert [result["text"] for result in saved["value"]] == ["0", "1", "2"]
    assert system.app.backend.client.get(key) == b"1"


def test_a_failed_job_fails_its_chain_and_calls_the_errback(system, key):
    job = system.job(prompt="").on_error(system.task("save", key=key))
    tail = chain(job, system.task("save", key=f"{key}-tail"))()
    wait_for(lambda: tail.state == "FAILURE" and system.app.backend.client.get(key))
    assert not system.app.backend.client.exists(f"{key}-tail")


def test_a_revoked_job_ends_its_chain(system, key):
    tail = chain(system.job(**ENDLESS), system.task("save", key=key))()
    system.wait_for_batch(1)
    tail.parent.revoke()
    wait_for(lambda: tail.state == "REVOKED")
    with pytest.raises(TaskRevokedError) as caught:
        tail.get(timeout=60)
    assert caught.value.args[1]["text"]
    assert not system.app.backend.client.exists(key)


def test_a_revoked_job_ends_its_chord_without_logging_its_text(system, key):
    parts = [system.job(**ENDLESS), system.job(prompt="a", **SHORT)]
    body = chord(parts)(system.task("save", key=key))
    endless, short = body.parent.results
    short.get(timeout=60)
    system.wait_for_batch(1)
    endless.revoke()
    wait_for(body.ready)
    assert isinstance(body.result, ChordError)
    assert endless.result.args[1]["text"][:12] not in system.log() + str(body.result)


def test_a_revoked_job_ends_the_group_and_the_chord_that_follow_it(system, key):
    members = group(system.job(**SHORT), system.job(**SHORT))
    body = chain(system.job(**ENDLESS), members, system.task("save", key=key))()
    system.wait_for_batch(1)
    body.parent.parent.revoke()
    wait_for(lambda: {r.state for r in (body, *body.parent.results)} == {"REVOKED"})


def test_a_chord_ends_when_every_link_of_one_of_its_chains_is_revoked(system, key):
    first, second = str(uuid.uuid4()), str(uuid.uuid4())
    page = system.job(**ENDLESS).set(task_id=first) | system.job(**SHORT).set(task_id=second)
    body = chord([page, system.job(prompt="a", **SHORT)])(system.task("save", key=key))
    wait_for(lambda: system.app.AsyncResult(first).state == "STARTED")
    system.app.control.revoke([second, first])
    wait_for(body.ready)
    assert isinstance(body.result, ChordError)


def test_a_chord_keeps_the_shape_of_a_group_within_it(system, key):
    a, b, c = (system.job(prompt="x", choices=[text]) for text in "abc")
    inner = system.job(prompt="x", choices=["first"]) | group(
        job.clone().set(immutable=True) for job in (b, c)
    )
    saved = chord([a, inner])(system.task("save", key=key)).get(timeout=60)["value"]
    assert [saved[0]["text"], [result["text"] for result in saved[1]]] == ["a", ["b", "c"]]


def test_a_callback_is_a_child_of_its_job(system, key):
    handle = system.send({"prompt": "a", **SHORT}, link=system.task("save", key=key))
    result = handle.get(timeout=60)
    (child,) = handle.children
    assert child.get(timeout=60)["value"] == result


def test_a_job_whose_result_is_ignored_still_feeds_its_chain(system, key):
    job = system.job(prompt="a", choices=["hello"]).set(ignore_result=True)
    tail = chain(job, system.task("save", key=key))()
    wait_for(tail.ready)
    assert tail.result["value"]["text"] == "hello"
