"""`mlxq worker` with more models than fit."""

import contextlib
import os
import shutil
import signal
import threading
from pathlib import Path

import httpx
import psutil
import pytest

from mlxq import Client
from mlxq.settings import read_settings
from mlxq.store.operating.retries import Retries
from mlxq.store.workers import Report
from mlxq.tasks import EMBEDDING, LANGUAGE
from mlxq_bulk.running.queue_runner import QueueRunner
from tests.integration.test_document_jobs import only
from tests.rig.several_models import NAMES, ThreeModels, pid_of, states_of
from tests.rig.workers import WorkerProcess
from tests.support import ENDLESS, is_alive, wait_for

QUICK = {"prompt": "a", "max_tokens": 1}


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    return ThreeModels(tmp_path_factory.mktemp("three"))


def on_demand(bare, flags, log="worker.log", fault="quick_children"):
    return WorkerProcess(bare.folder / log, [*flags, "--redis", bare.url], fault)


def loaded(store):
    return {name for name, state in states_of(store).items() if state != "unloaded"}


def test_a_run_waits_until_a_starting_worker_knows_its_default_model(bare, store):
    def report(**kinds):
        for name, kind in kinds.items():
            own = {"hostname": name, "name": name, "model": name, "state": "loading"}
            store.workers.report(Report(**own, task=kind))

    report(a="", b="")
    with contextlib.closing(QueueRunner(read_settings(redis_url=bare.url), None)) as runner:
        (later := threading.Timer(0.5, report, kwargs={"a": EMBEDDING, "b": LANGUAGE})).start()
        assert runner.identify(None).name == "b"
    later.join()


def test_each_job_gets_its_own_model_and_an_unloaded_one_leaves_no_process(bare, store, three):
    client = Client(bare.url)
    with on_demand(bare, [*three.flags(), "--alias", "large=c"]) as worker, bare.api() as url:
        assert loaded(store) == set()
        early = bare.send({**QUICK, "model": "c"}, countdown=3000)
        wait_for(lambda: bare.redis.zcard("mlxq:v1:unacked:schedule"))
        early.revoke()  # No model is loaded, and the revoke is heard.
        wait_for(lambda: early.state == "REVOKED")
        bare.app.control.time_limit("mlxq.generate", hard=500)
        wait_for(
            lambda: [bool(each.controls.limits) for each in store.workers.live()] == [True] * 3
        )
        assert bare.run(**QUICK, model="b")["fingerprint"] == three.fingerprints["b"]
        assert loaded(store) == {"b"}
        assert client.generate(**QUICK).fingerprint == three.fingerprints["a"]
        pid = wait_for(lambda: pid_of(store, "b"))
        chat = {"model": "large", "messages": [{"role": "user", "content": "a"}], "max_tokens": 1}
        reply = httpx.post(f"{url}/v1/chat/completions", json=chat, timeout=60).json()
        assert (reply["system_fingerprint"], is_alive(pid)) == (three.fingerprints["c"], False)
        wait_for(lambda: loaded(store) == {"a", "c"})
        unnamed = client.submit(**QUICK, model=three.folders["b"] + "/../other").result(60)
        assert unnamed.error.code == "wrong_model"
        assert 'mlxq_model_loads_total{model="b"' in httpx.get(f"{url}/metrics").text
        children = psutil.Process(worker.pid).children(recursive=True)
        worker.signal(signal.SIGTERM)
        assert worker.wait() == 0
    wait_for(lambda: not any(is_alive(each.pid) for each in children))
    assert store.workers.live() == []


@pytest.mark.long
def test_a_live_job_outranks_bulk_work_which_loses_no_job(bare, store, three):
    with on_demand(bare, [*three.flags(for_models=1), "--turn", "1000"]) as worker:
        bulk = bare.send({**ENDLESS, "model": "a"}, priority=9)
        wait_for(lambda: states_of(store)["a"] == "ready" and bulk.state == "STARTED")
        store.recipes.push("of-b", {"schema": only(shop="Birch"), "model": "b"})
        assert Client(bare.url).extract(recipe="of-b", text="a", timeout=60).model == "b"
        assert bulk.state == "PENDING"
        pid = wait_for(lambda: pid_of(store, "b"))
        worker.kill()
        wait_for(lambda: not is_alive(pid))


@pytest.mark.long
def test_a_live_job_cuts_short_the_drain_of_bulk_work(bare, store, three):
    with on_demand(bare, [*three.flags(for_models=1), "--turn", "0.5", "--drain", "1000"]):
        bulk = bare.send({**ENDLESS, "model": "a"}, priority=9)
        wait_for(
            lambda: bulk.state == "STARTED" and store.workers.live()[0].statistics.get("running")
        )
        bare.send({**QUICK, "model": "b"}, priority=9)
        wait_for(lambda: states_of(store)["a"] == "unloading")
        assert bare.run(**QUICK, model="c")["model"] == "c"


@pytest.mark.long
def test_busy_queues_take_turns_and_a_killed_model_is_loaded_again(bare, store, three):
    flags = [*three.flags(), "--turn", "0.5", "--drain", "0.1", "--lease", "1"]
    with on_demand(bare, flags):
        endless = [bare.send({**ENDLESS, "model": name}) for name in NAMES]
        os.kill(wait_for(lambda: pid_of(store, "a")), signal.SIGKILL)
        for name in NAMES * 2:
            assert bare.run(**QUICK, model=name)["fingerprint"] == three.fingerprints[name]
            assert len(loaded(store)) <= 2
        Client(bare.url).revoke(endless)
        wait_for(
            lambda: not bare.redis.exists("mlxq:v1:unacked:messages", *(f"mlxq.{n}" for n in NAMES))
        )
    assert {job.state for job in endless} == {"REVOKED"}


@pytest.mark.long
def test_a_machine_that_has_the_model_loaded_takes_its_jobs(bare, store, three):
    with (
        bare.worker(three.folders["b"], "--named-only", log="other.log") as other,
        on_demand(bare, three.flags()),
    ):
        for job in [bare.send({**QUICK, "model": "b"}) for _ in range(60)]:
            assert job.get(timeout=60)["model"] == "b"
        assert sum(each.loads for each in store.workers.live()) == 0
        other.signal(signal.SIGTERM)
        other.wait()
        assert bare.run(**QUICK, model="b")["model"] == "b"


@pytest.mark.parametrize("when", ["at the start", "later"])
@pytest.mark.long
def test_a_model_that_cannot_load_fails_only_its_own_jobs_until_it_is_mended(
    bare, store, operate, three, tmp_path, when
):
    weights = Path(shutil.copytree(three.folders["c"], tmp_path / "frail")) / "model.safetensors"
    flags = ["--model", weights.parent, "--model", three.folders["a"], "--memory", three.budget(1)]
    client, whole = Client(bare.url), weights.read_bytes()
    weights.write_bytes(b"torn" if when == "at the start" else whole)
    with on_demand(bare, list(map(str, flags)), fault="quick_children tries_again_soon"):
        weights.write_bytes(b"torn")
        named, unnamed = (client.submit(**QUICK, model=name).result(60) for name in ("frail", None))
        assert (named.error.code, unnamed.error.code) == ("load_failed", "load_failed")
        assert "cannot load the model" in named.error.message
        assert bare.run(**QUICK, model="a")["text"]
        assert "fails the jobs for frail" in operate("status")[1]
        weights.write_bytes(whole)
        assert not client.job(Retries(store).retry(named.id).id).result(60).error


@pytest.mark.long
def test_a_model_that_cannot_load_gives_its_name_up(bare, three, tmp_path):
    weights = Path(shutil.copytree(three.folders["c"], tmp_path / "frail")) / "model.safetensors"
    flags = ["--model", weights.parent, "--model", three.folders["a"], "--memory", three.budget(1)]
    with on_demand(bare, list(map(str, flags))):
        weights.unlink()
        assert Client(bare.url).submit(**QUICK).result(60).error.code == "load_failed"
        with bare.worker(three.folders["b"], "--name", "frail", log="other.log"):
            for name in ("frail", None):
                assert bare.run(**QUICK, model=name)["fingerprint"] == three.fingerprints["b"]


@pytest.mark.long
def test_the_command_itself_serves_both_kinds_and_exits_if_no_model_loads(
    bare, mlxq, smallest, embedder
):
    with on_demand(bare, ["--model", embedder, "--model", smallest], fault=None):
        client = Client(bare.url)
        assert (client.generate(**QUICK).model, bool(client.embed("a"))) == ("smallest", True)
    done = mlxq("worker", "--model", "./none", "--model", "./nor", "--redis", bare.url)
    assert (done.returncode, "none of the models can load" in done.stderr) == (2, True)
