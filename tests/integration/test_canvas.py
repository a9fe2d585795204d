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
