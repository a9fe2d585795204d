"""Messages that cannot run."""

import json
import pickle
from pathlib import Path

import pytest
from celery import chain, chord

from tests.support import ONLY_MLXQ, wait_for

JOB = {"prompt": "a", "max_tokens": 1}


class Bomb:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.fixture
def dead(system):
    system.redis.delete("mlxq:dead")
    yield lambda: json.loads(wait_for(lambda: system.redis.lindex("mlxq:dead", 0)))
    assert system.run(**JOB)["text"]


@pytest.mark.parametrize(
    "raw", [b"hello", b"", b"\xff\n\x00", b"[" * 100_000, b"{}", b"7"], ids=len
)
def test_garbage_is_kept_with_a_reason(system, dead, raw):
    system.redis.lpush("mlxq", raw)
    entry = dead()
    assert entry["message"] == raw.decode(errors="backslashreplace")
    assert entry["reason"].startswith("it is not")
    assert (entry["version"], entry["queue"], entry["size"]) == (1, "mlxq", len(raw))


def test_nothing_is_unpickled(system, dead, tmp_path):
    bomb = Bomb(tmp_path / "unpickled")
    system.redis.lpush("mlxq", pickle.dumps(bomb))
    assert dead()["reason"] == "it is not JSON"
    with pytest.raises(ValueError, match="serializer='json'"):
        system.send({"prompt": bomb}, serializer="pickle").get(timeout=60)
    wait_for(lambda: system.redis.llen("mlxq:dead") == 2)
    assert not bomb.path.exists()


def test_another_task_on_our_queue_is_kept_whole_and_its_sender_is_told(system, dead):
    handle = system.task("fetch", 1).apply_async(queue="mlxq")
    with pytest.raises(ValueError, match=r"'webapp\.fetch'"):
        handle.get(timeout=60)
    system.redis.lpush("celery", dead()["message"])
    wait_for(lambda: system.app.AsyncResult(handle.id).state == "SUCCESS")


def test_a_job_whose_callback_cannot_be_sent_keeps_its_ending(system, dead):
    handle = system.send(JOB, link={"no": "signature"})
    assert handle.get(timeout=60)["text"]
    assert dead()["id"] == handle.id
    assert system.app.AsyncResult(handle.id).state == "SUCCESS"


def test_the_dead_list_has_a_cap(system, dead):
    system.redis.lpush("mlxq", *range(1010))
    wait_for(lambda: dead()["message"] == "1009")
    assert system.redis.llen("mlxq:dead") == 1000


def test_a_job_past_the_size_limit_fails_and_ends_its_chain(system):
    tail = chain(system.job(prompt="a" * (17 << 20)), system.task("save", key="never"))()
    wait_for(lambda: tail.state == "FAILURE")
    assert tail.parent.result.args == ("the job is 17.0 MiB; the limit is 16 MiB", "too_large")


def test_garbage_on_the_control_channel_does_not_deafen_the_worker(bare, smallest):
    with bare.worker(smallest):
        for garbage in ("5", "{}", "hello"):
            bare.redis.publish("/0.celery.pidbox", garbage)
            wait_for(lambda: bare.app.control.inspect(**{**ONLY_MLXQ, "timeout": 0.5}).ping())
        assert bare.run(**JOB)["text"]


def test_a_dead_message_ends_its_chain_and_its_chord(bare, smallest):
    job, typo = bare.job(prompt="a", max_tokens=1), bare.app.signature("app.typo", queue="mlxq")
    unsendable = job.clone().set(link=[bare.task("save").set(serializer="none")])
    with bare.worker(smallest):
        tail = (typo.clone() | job.clone()).delay()
        failing = chord([typo.clone(), job.clone()])(bare.job(prompt="{input}", max_tokens=1))
        sound = chord([unsendable, job.clone()])(bare.job(prompt="{input}", max_tokens=1))
        wait_for(lambda: tail.ready() and failing.ready() and sound.ready())
    assert (tail.state, failing.state, sound.state) == ("FAILURE", "FAILURE", "SUCCESS")
