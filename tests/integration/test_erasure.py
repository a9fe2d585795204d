"""A job that is freed or erased leaves no text, does not run again, and keeps its usage."""

import contextlib
import json
from pathlib import Path

import httpx
import pytest
from celery import chord

from mlxq import Client
from mlxq.store.store import Store
from mlxq.store.tenants.orders import Orders
from mlxq.store.tenants.usage import read_usage
from tests.chaos.events import Listener
from tests.integration.test_keys import batch_of, ended
from tests.rig.searching import files_with, keys_with
from tests.support import ENDLESS, ONLY_MLXQ, wait_for

MARK, OTHER = "ZanzibarQuokka", "TimbuktuWombat"


def saying(text, **fields):
    """A job whose prompt and answer both hold the text."""
    return {"prompt": f"{text} " * 12, "choices": [text], **fields}


def usage(system, tenant=None):
    lines = read_usage(Store(system.app).results, tenant)
    return [
        sum(getattr(line, name) for line in lines) for name in ("succeeded", "failed", "revoked")
    ]


def test_forgetting_a_tenant_leaves_its_text_nowhere_and_the_others_untouched(bare, smallest, mlxq):
    folder, client = bare.folder / "files", Client(bare.app)
    line = {"prompt": MARK, "structured_outputs": {"choice": [MARK]}}

    def is_cached():
        results = (client.generate("word " * 40, tenant=name, max_tokens=1) for name in "ab")
        return [result.usage.cached_tokens > 0 for result in results]

    with (
        bare.worker(smallest, "--max-batch", "2"),
        bare.api(MLXQ_API_KEY="operator", MLXQ_FILES=str(folder)) as url,
    ):
        secret = mlxq("keys", "create", "--tenant", "a", "--redis", bare.url).stdout.strip()
        own, operator = (
            httpx.Client(base_url=url, headers={"Authorization": f"Bearer {key}"}, timeout=60)
            for key in (secret, "operator")
        )
        assert [is_cached(), is_cached()] == [[False, False], [True, True]]
        kept = client.submit(saying(OTHER, tenant="b"))
        client.submit(saying(MARK, tenant="a", stream=True, metadata=MARK)).get(60)
        bare.send(saying(MARK, tenant="a", temperature=-1, metadata=MARK), ignore_result=True)
        own.post("/v1/completions", json=line, headers={"Idempotency-Key": "1"})
        ended(own, batch_of(own, [line]))
        others = {"prompt": OTHER, "structured_outputs": {"choice": [OTHER]}, "tenant": "b"}
        mixed = ended(operator, batch_of(operator, [line | {"tenant": "a"}, others]))
        bare.app.send_task("app.typo", kwargs=saying(MARK, tenant="a"), queue="mlxq")
        endless = ENDLESS | {"prompt": MARK, "tenant": "a", "stream": True, "metadata": MARK}
        members = [bare.job(**saying(MARK, tenant="a")), bare.job(**endless)]
        body = chord(members)(bare.job(prompt=f"{MARK} {{input}}", tenant="a"))
        wait_for(
            lambda: bare.redis.keys("celery-taskset-meta-*.j") and bare.redis.llen("mlxq:dead")
        )
        client.submit(saying(MARK, tenant="a"), countdown=900)
        wait_for(lambda: bare.redis.zcard("mlxq:v1:unacked:schedule"))
        queued = [bare.send(endless | {"user": f"u{n % 2}"}) for n in range(8)]
        queued.append(bare.send(endless, compression="zlib", queue="mlxq.nobody"))
        running = batch_of(own, [line])
        wait_for(lambda: own.get(f"/v1/batches/{running['id']}").json()["status"] == "in_progress")
        bare.wait_for_batch(2, 2)
        assert len(keys_with(bare.redis, MARK)) > 10
        assert len(files_with(folder, MARK)) > 4
        succeeded, *_ = usage(bare, "a")

        assert mlxq("forget", "--tenant", "a", "--redis", bare.url).returncode == 0
        wait_for(lambda: body.ready() and bare.is_settled())
        assert (keys_with(bare.redis, MARK), files_with(folder, MARK)) == ([], [])
        assert {job.state for job in queued} == {"REVOKED"}
        assert kept.get(60).text == OTHER
        assert OTHER in operator.get(f"/v1/files/{mixed['output_file_id']}/content").text
        assert own.get("/v1/batches").json()["data"] == []
        assert (
            own.post("/v1/completions", json=line, headers={"Idempotency-Key": "1"}).status_code
            == 410
        )
        wait_for(lambda: usage(bare, "a")[2] >= 10)
        assert usage(bare, "a")[0] == succeeded
        assert is_cached() == [False, True]
    assert MARK not in bare.log()


def test_a_queued_job_is_erased_with_no_worker_up_and_its_chain_still_ends(bare, smallest):
    others = [bare.send(saying(OTHER, tenant="b")) for _ in range(3)]
    tail = (bare.job(**saying(MARK)) | bare.task("save", key=MARK))()
    others.append(bare.send(saying(OTHER)))
    with bare.api() as url:
        assert httpx.delete(f"{url}/jobs/{tail.parent.id}?erase=true").status_code == 202
        assert httpx.get(f"{url}/jobs/{tail.parent.id}").status_code == 404
    assert keys_with(bare.redis, MARK) == []
    with bare.worker(smallest):
        wait_for(lambda: tail.state == "REVOKED")
        assert [job.get(timeout=60)["text"] for job in others] == [OTHER] * 4
    assert usage(bare) == [4, 0, 1]


def test_revoking_a_tenant_stops_what_it_has_now_and_not_what_comes_later(bare, smallest, mlxq):
    earlier = [bare.send(ENDLESS | {"tenant": "a"}) for _ in range(600)]
    other = bare.send(saying(OTHER, tenant="ab"))
    assert "600 job(s)" in mlxq("revoke", "--tenant", "a", "--redis", bare.url).stderr
    later = bare.send(saying(MARK, tenant="a"))
    with bare.worker(smallest):
        assert [job.get(timeout=60)["text"] for job in (other, later)] == [OTHER, MARK]
        wait_for(bare.is_settled)
    assert {job.state for job in earlier} == {"REVOKED"}


def test_openais_routes_keep_no_answer_and_log_each_replys_jobs(bare, smallest):
    body = {
        "messages": [{"role": "user", "content": MARK}],
        "structured_outputs": {"choice": [MARK]},
    }
    with bare.worker(smallest), bare.api() as url:
        route = f"{url}/v1/chat/completions"
        reply = httpx.post(route, json=body | {"n": 2}, timeout=60).json()
        assert "[DONE]" in httpx.post(route, json=body | {"stream": True}, timeout=60).text
        endless = {"regex": f"{MARK}[a-z]+\\x01"}
        left = body | {"structured_outputs": endless, "stream": True, "max_tokens": 90_000}
        left["logit_bias"] = {"4": -100}  # This token would end the regex.
        with httpx.stream("POST", route, json=left, timeout=60) as stream:
            next(stream.iter_lines())
        wait_for(lambda: usage(bare) == [3, 0, 1] and bare.is_settled())
        wait_for(lambda: not bare.redis.keys("celery-task-meta-*"))
        assert keys_with(bare.redis, MARK) == []
        httpx.post(route, json=body, headers={"Idempotency-Key": "1"}, timeout=60)
        (key,) = bare.redis.keys("celery-task-meta-*")
        assert 3600 < bare.redis.ttl(key) <= 24 * 3600
    (logged,) = (
        line for line in (bare.folder / "api0.log").read_text().splitlines() if reply["id"] in line
    )
    job_ids = logged.partition("job(s) ")[2].split(", ")
    assert [f"job {job_id} stop" in bare.log() for job_id in job_ids] == [True, True]


@pytest.mark.parametrize("how", ["forget", "erase", "plain forget"])
@pytest.mark.long
def test_a_job_whose_worker_died_before_its_ack_does_not_run_again_once_it_is_gone(
    bare, smallest, how
):
    job = bare.send(saying(MARK))
    with bare.worker(smallest, "--lease", "1", fault="dies_before_its_ack") as worker:
        worker.wait()
    assert job.get(timeout=60)["text"] == MARK
    if how == "plain forget":
        job.backend.forget(job.id)
    else:
        getattr(Client(bare.app).job(job.id), how)()
    with bare.worker(smallest, "--lease", "1"):
        wait_for(bare.is_settled)
        assert bare.statistics()["jobs"] == 0
    assert (usage(bare), keys_with(bare.redis, MARK)) == ([1, 0, 0], [])


def test_a_freed_result_stays_until_its_follow_ups_are_sent(bare, smallest):
    handle = Client(bare.app).submit(saying(MARK), link=bare.task("echo"))
    with bare.worker(smallest, "--lease", "1", fault="dies_before_its_ack") as worker:
        worker.wait()
    handle.forget()
    with bare.worker(smallest, "--lease", "1"):
        ((_, (result,)),) = wait_for(bare.sent_to_app)
        wait_for(lambda: keys_with(bare.redis, MARK) == ["celery"])
    assert (result["text"], usage(bare)) == (MARK, [1, 0, 0])


def test_freeing_keeps_a_revoke_and_an_id_can_be_sent_anew(bare, smallest):
    client, stopped = Client(bare.app), bare.send(saying(MARK))
    bare.app.backend.mark_as_revoked(stopped.id)  # As one of the app's own workers does.
    client.job(stopped.id).forget()
    with bare.worker(smallest):
        for text in (MARK, OTHER):
            job = bare.send(saying(text), task_id="plain")
            handle = client.submit(saying(text), task_id="own")
            assert job.get(timeout=60)["text"] == handle.get(60).text == text
            wait_for(bare.is_settled)
            job.forget()
            handle.forget()
        assert bare.send(saying(MARK), task_id="own").get(timeout=60)["text"] == MARK
        del bare.app.mlxq_store  # From here on it is an app that has imported mlxq.
        bare.send(saying(MARK), task_id="plain", countdown=2)
        assert client.job("plain").get(60).text == MARK
    assert usage(bare) == [6, 0, 1]


def test_an_old_message_leaves_alone_the_new_job_that_has_its_id(bare, smallest):
    client = Client(bare.app)
    old = client.submit(saying(OTHER), task_id="own")
    with bare.worker(smallest, "--lease", "1", fault="dies_before_its_ack") as worker:
        worker.wait()
    old.forget()
    new = client.submit(saying(MARK), task_id="own", countdown=4)
    with bare.worker(smallest, "--lease", "1"):
        assert new.get(60).text == MARK
        wait_for(bare.is_settled)
    assert usage(bare) == [2, 0, 0]


def test_a_batch_is_counted_once_though_results_expire_before_it_collects_them(bare, smallest):
    slow = ENDLESS | {"tenant": "a"}
    with (
        bare.worker(smallest, "--result-expires", "1"),
        bare.api() as url,
        httpx.Client(base_url=url, timeout=60) as caller,
    ):
        batch = batch_of(caller, [slow, *[{"prompt": "a", "max_tokens": 1, "tenant": "a"}] * 3])
        wait_for(lambda: usage(bare)[0] == 3)
        expiring = bare.send(saying(MARK))
        wait_for(
            lambda: usage(bare)[0] == 4 and not bare.redis.exists(f"mlxq:v1:job:{expiring.id}")
        )
        (running,) = Store(bare.app).states.records.ids_of("a", only_open=True)
        Client(bare.app).revoke(running)
        assert ended(caller, batch)["request_counts"]["completed"] == 3
    assert usage(bare, "a") == [3, 0, 1]


def test_the_routes_for_jobs_never_reach_a_task_of_the_app(system):
    done, waiting = (
        system.task("fetch", 1).delay(),
        system.task("fetch", 2).apply_async(countdown=1),
    )
    done.get(timeout=60)
    with system.api() as url:
        for task in (done, waiting):
            for method, query in (("GET", ""), ("DELETE", ""), ("DELETE", "?erase=true")):
                assert httpx.request(method, f"{url}/jobs/{task.id}{query}").status_code == 404
    assert waiting.get(timeout=60) == "The text of page 2."
    assert system.app.AsyncResult(done.id).state == "SUCCESS"


class Recorder(Listener):
    def __init__(self, server):
        super().__init__(server)
        self.events = []

    def _note(self, events):
        self.events += events if isinstance(events, list) else [events]


def test_events_and_inspect_show_a_jobs_text_only_on_request(bare, smallest):
    (recorder := Recorder(bare.server)).start()
    with bare.worker(smallest):
        running = bare.send(ENDLESS | {"prompt": MARK})
        bare.wait_for_batch(1)
        assert MARK not in repr(bare.app.control.inspect(**ONLY_MLXQ).active())
        running.revoke()
        bare.send(saying(MARK), link=bare.task("echo")).get(timeout=60)
        bare.send(saying(MARK), kwargsrepr="order 7").get(timeout=60)
        Client(bare.app).generate(saying(OTHER), show_prompt=True)
        wait_for(bare.is_settled)
    recorder.stop()
    assert MARK not in repr(recorder.events) + repr(
        json.loads(bare.redis.lindex("celery", 0))["headers"]
    )
    assert "order 7" in repr(recorder.events)
    assert {e["type"] for e in recorder.events if OTHER in repr(e)} == {
        "task-received",
        "task-succeeded",
    }


def test_a_dead_letter_expires_though_newer_ones_keep_coming(bare, smallest):
    bare.redis.lpush("mlxq:dead", *(json.dumps({"time": t, "message": MARK}) for t in (1, 2)))
    bare.redis.lpush("mlxq", OTHER)
    with bare.worker(smallest):
        wait_for(
            lambda: (
                keys_with(bare.redis, OTHER) == ["mlxq:dead"] and not keys_with(bare.redis, MARK)
            )
        )
    assert bare.redis.ttl("mlxq:dead") > 0


def test_a_revoked_jobs_chain_gets_none_of_its_text(bare, smallest):
    tail = (bare.job(**ENDLESS, tenant="a", metadata=MARK) | bare.task("echo"))()
    with bare.worker(smallest):
        bare.wait_for_batch(1)
        Client(bare.app).revoke(tenant="a")
        wait_for(lambda: tail.state == "REVOKED" and bare.is_settled())
    Client(bare.app).erase(tenant="a")
    assert keys_with(bare.redis, MARK) == []


def test_a_tenants_step_in_anothers_chain_is_erased_and_the_step_before_it_runs(bare, smallest):
    tail = (
        bare.job(**saying(OTHER)) | bare.job(**saying(MARK, tenant="acme")).set(immutable=True)
    )()
    Client(bare.app).erase(tenant="acme")
    assert keys_with(bare.redis, MARK) == []
    with bare.worker(smallest):
        assert tail.parent.get(timeout=60)["text"] == OTHER
        wait_for(lambda: usage(bare, "acme") == [0, 0, 1])


def test_a_chains_next_job_does_not_outrun_an_order_about_its_tenant(bare, smallest):
    second = bare.job(prompt="{input}", choices=[MARK], tenant="a", metadata=MARK)
    tail = (bare.job(prompt="a", max_tokens=9, logit_bias=ENDLESS["logit_bias"]) | second)()
    with bare.worker(smallest, fault="held_by_a_file"):
        wait_for(lambda: tail.parent.state == "STARTED")
        for order in ("erased", "revoked"):  # No search finds the job, as if it had just moved.
            Orders(Store(bare.app).results).give(order, "a")
        (bare.folder / "go").touch()
        wait_for(lambda: tail.state == "REVOKED" and bare.is_settled())
    assert keys_with(bare.redis, MARK) == []


def test_a_stream_does_not_outlive_a_result_that_expires_soon(bare, smallest):
    with bare.worker(smallest, "--result-expires", "1"):
        Client(bare.app).submit(saying(MARK), stream=True, tenant="a").get(60)
        wait_for(lambda: not keys_with(bare.redis, MARK), 30)


def test_a_delayed_job_that_is_revoked_with_no_worker_up_ends_its_chain(bare, smallest):
    tail = (bare.job(**saying(MARK, tenant="a")).set(countdown=3e6) | bare.task("echo"))()
    with bare.worker(smallest):
        wait_for(lambda: bare.redis.zcard("mlxq:v1:unacked:schedule"))
    Client(bare.app).revoke(tenant="a")
    with bare.worker(smallest):
        wait_for(lambda: tail.state == "REVOKED")


@pytest.mark.parametrize("by", ["the command", "a worker"])
def test_redis_rewrites_its_own_files_after_an_erasure(bare, mlxq, smallest, by):
    def is_on_disk():
        folder = Path(bare.redis.config_get("dir")["dir"])
        with contextlib.suppress(FileNotFoundError):
            return any(b"a private text" in file.read_bytes() for file in folder.rglob("*.aof"))
        return True

    job = Client(bare.url).submit("a text", tenant="ann")
    bare.redis.set(f"mlxq:v1:fields:{job.id}", "a private text")  # A message is in base64.
    wait_for(is_on_disk)
    if by == "the command":
        assert "rewrites" not in mlxq("forget", job.id, "--redis", bare.url).stderr
        wait_for(lambda: not is_on_disk())
    else:
        job.erase()
        with bare.worker(smallest):
            wait_for(lambda: not is_on_disk())
