"""One name is one model, and so is the place of the default."""

import itertools
import json
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from mlxq import Client
from mlxq.store.leases import Leases
from mlxq.store.store import Store
from tests import models, vision_models
from tests.integration.test_keys import batch_of, ended
from tests.support import wait_for

SHORT = {"prompt": "a", "max_tokens": 2}


@pytest.fixture(scope="module")
def newer(tmp_path_factory):
    return models.smallest(tmp_path_factory.mktemp("models") / "newer", rope_theta=77.0)


def fingerprints(system, **fields):
    jobs = [system.send(SHORT | fields) for _ in range(16)]
    return {job.get(timeout=60)["fingerprint"] for job in jobs}


def test_other_weights_take_neither_a_name_nor_the_default_and_say_so(bare, smallest, newer, mlxq):
    with (
        bare.worker(smallest, "--name", "m", "--alias", "gpt"),
        bare.worker(newer, "--name", "m", log="same.log") as same,
        bare.worker(newer, "--alias", "gpt", log="own.log") as own,
    ):
        (old,) = fingerprints(bare)
        assert fingerprints(bare, model="m") == fingerprints(bare, model="gpt") == {old}
        assert old not in fingerprints(bare, model="newer")
        assert "takes no job, since the name m belongs to the other weights" in same.log()
        assert "takes no job that names the alias gpt or no model" in own.log()
        overview = json.loads(mlxq("status", "--json", "--redis", bare.url).stdout)
    assert len(overview["warnings"]) == 2
    assert {"name": "mlxq", "jobs": 0, "workers": 1} in overview["queues"]


@pytest.mark.parametrize("name", ["m", "next"])
@pytest.mark.long
def test_a_rollout_answers_every_request_and_changes_the_model_once(bare, smallest, newer, name):
    is_over, answers = threading.Event(), []

    def ask(url):
        client = Client(bare.app)
        while not is_over.is_set():
            for body in (SHORT, SHORT | {"model": "gpt"}):
                httpx.post(f"{url}/v1/completions", json=body, timeout=60).raise_for_status()
            answers.append(client.generate(SHORT, timeout=60).fingerprint)

    with (
        bare.worker(smallest, "--name", "m", "--alias", "gpt") as old,
        bare.api() as url,
        ThreadPoolExecutor() as pool,
    ):
        asking = pool.submit(ask, url)
        wait_for(lambda: answers)
        with bare.worker(newer, "--name", name, "--alias", "gpt", log="new.log"):
            before = len(answers)
            wait_for(lambda: len(answers) > before + 3 or asking.done())
            assert len(set(answers)) == 1
            old.signal(signal.SIGTERM)
            wait_for(lambda: len(set(answers[-3:]) - {answers[0]}) or asking.done())
            is_over.set()
            asking.result()
    assert len(list(itertools.groupby(answers))) == 2


def test_a_restart_with_another_model_strands_no_job_that_names_none(bare, smallest, newer):
    with bare.api() as url, httpx.Client(base_url=url, timeout=60) as caller:
        with bare.worker(smallest, "--lease", "1", fault="held_by_a_file"):
            batch, job = batch_of(caller, [SHORT]), bare.send(SHORT)
            wait_for(lambda: bare.redis.zcard("mlxq:v1:unacked:leases") == 2)
        with bare.worker(newer, "--lease", "1") as worker:
            assert job.get(timeout=60)["model"] == "newer"
            assert ended(caller, batch)["request_counts"]["completed"] == 1
            assert "takes no job" not in worker.log()


def test_each_kind_of_job_has_one_default_model(bare, smallest, embedder, tmp_path):
    rival = vision_models.embedding(tmp_path / "rival", pooling="cls")
    with (
        bare.worker(embedder),
        bare.worker(rival, log="rival.log"),
        bare.worker(smallest, log="text.log"),
    ):
        jobs = [bare.app.send_task("mlxq.embed", ["a"], queue="mlxq") for _ in range(16)]
        assert {job.get(timeout=60)["model"] for job in jobs} == {"embedder"}
        assert bare.run(**SHORT)["model"] == "smallest"


def test_a_name_stays_with_its_weights_when_redis_loses_its_data(bare, smallest, newer):
    with (
        bare.worker(smallest, "--name", "m"),
        bare.worker(newer, "--name", "m", log="b.log") as new,
    ):
        for _ in range(8):
            bare.redis.flushall()
            wait_for(lambda: bare.redis.exists("mlxq:v1:holders"))
            assert max(bare.redis.hkeys("mlxq:v1:holders")).startswith(b"mlxq-m-1@")
    assert "takes their jobs" not in new.log()


@pytest.mark.long
def test_a_holder_that_sleeps_loses_its_name_and_waits_once_it_wakes(bare, smallest, newer):
    with (
        bare.worker(smallest, "--name", "m") as old,
        bare.worker(newer, "--name", "m", log="b.log"),
    ):
        first = fingerprints(bare)
        old.signal(signal.SIGSTOP)
        second = fingerprints(bare)
        old.signal(signal.SIGCONT)
        assert fingerprints(bare) == second != first
        wait_for(lambda: "takes no job" in old.log())


def test_a_take_that_comes_after_its_deadline_takes_nothing(bare):
    bare.send(SHORT)
    leases = Leases(Store(bare.app).broker, 15)
    leases.take_until = time.time() - 1
    assert leases.take(["mlxq"], 1) == []
    leases.take_until += 60
    assert len(leases.take(["mlxq"], 1)) == 1
