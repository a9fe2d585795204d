"""Tenants that share a worker, and models that share a Redis."""

import json
import resource
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from mlxq import Client
from tests.support import ENDLESS, wait_for

SHORT = {"prompt": "a", "max_tokens": 3, "logit_bias": ENDLESS["logit_bias"]}


def ending_order(system):
    lines = map(json.loads, system.log().splitlines())
    return [line["job"] for line in lines if "ending" in line]


def parked(system):
    return sum(map(int, system.redis.hvals("mlxq:v1:waiting")))


def one_slot(system, model):
    return system.worker(model, "--max-batch", "1", "--log-format", "json", until='"ready:')


@pytest.mark.parametrize(
    ("busy", "other", "options"),
    [("a", "b", {}), (None, "b", {"compression": "zlib"}), ("é", None, {})],
)
def test_one_job_behind_another_tenants_backlog_takes_the_next_turn(
    bare, smallest, busy, other, options
):
    with one_slot(bare, smallest):
        first = bare.send({**ENDLESS, "tenant": busy})
        bare.wait_for_batch(1)
        backlog = [bare.send({**SHORT, "tenant": busy}) for _ in range(100)]
        bare.wait_for_batch(1, 2)
        late = bare.send({**SHORT, "tenant": other}, **options)
        wait_for(lambda: parked(bare) == 98 * bool(busy) + bool(other))
        first.revoke()
        wait_for(lambda: len(ending_order(bare)) == 102)
        wait_for(bare.is_settled)
    order = ending_order(bare)
    assert order.index(late.id) <= 4
    assert order.index(backlog[10].id) < order.index(backlog[20].id) < order.index(backlog[99].id)
    assert parked(bare) == 0


@pytest.mark.parametrize("tenant", [None, "a"])
def test_users_take_turns_within_their_tenant_and_gain_it_no_more_turns(bare, smallest, tenant):
    with one_slot(bare, smallest):
        with bare.endless_jobs(1, 2):
            busy = [bare.send({**SHORT, "tenant": tenant, "user": "busy"}) for _ in range(30)]
            many = [bare.send({**SHORT, "tenant": tenant, "user": f"u{n}"}) for n in range(10)]
            other = [bare.send({**SHORT, "tenant": "b"}) for _ in range(10)]
            wait_for(lambda: parked(bare) == 50)
        wait_for(lambda: len(ending_order(bare)) == 53)
        wait_for(bare.is_settled)
    order = ending_order(bare)[3:]
    assert max(order.index(job.id) for job in other) < 24
    assert max(order.index(job.id) for job in many) < order.index(busy[6].id)
    assert bare.redis.keys("mlxq:v1:waiting:users:*") == []


def test_a_priority_goes_before_a_turn_and_parked_jobs_are_counted(bare, smallest, mlxq):
    with one_slot(bare, smallest):
        with bare.endless_jobs(1, 2):
            low = [bare.send({**SHORT, "tenant": f"t{n}"}, priority=9) for n in range(5)]
            high = [bare.send({**SHORT, "tenant": "a"}) for _ in range(15)]
            wait_for(lambda: parked(bare) == 20)
            overview = json.loads(mlxq("status", "--json", "--redis", bare.url).stdout)
            assert {"name": "mlxq", "jobs": 20, "workers": 1} in overview["queues"]
        wait_for(lambda: len(ending_order(bare)) == 23)
    order = ending_order(bare)
    assert order.index(high[-3].id) < min(order.index(job.id) for job in low)


def test_parked_jobs_outlive_their_worker_and_a_restart_of_redis(bare, smallest):
    with bare.worker(smallest, "--max-batch", "1", "--lease", "1"):
        blockers = [bare.send(ENDLESS) for _ in range(3)]
        bare.wait_for_batch(1, 2)
        jobs = [Client(bare.app).submit(SHORT, tenant=f"t{n % 3}") for n in range(12)]
        wait_for(lambda: parked(bare) == 12)
    bare.server.kill()
    bare.server.start()
    Client(bare.app).revoke(blockers)
    with bare.worker(smallest, "--lease", "1"):
        assert [job.get(60).usage.completion_tokens for job in jobs] == [3] * 12


def test_the_time_in_redis_counts_as_queued(bare, smallest):
    job = Client(bare.app).submit(SHORT)
    sent = float(bare.redis.get(key := f"mlxq:v1:sent:{job.id}"))
    bare.redis.set(key, sent - 1000)
    with bare.worker(smallest), bare.api() as url:
        timing = job.get(60).timing
        wait_for(lambda: "mlxq_queued_seconds_count{" in httpx.get(f"{url}/metrics").text)
    assert timing.total < 1000 < timing.queued < 1300


def test_over_http_a_user_takes_turns_and_a_request_has_a_priority(bare, smallest):
    ask = {"messages": [{"role": "user", "content": "a"}], "max_tokens": 2}
    with bare.worker(smallest, "--max-batch", "1"), bare.api() as url, ThreadPoolExecutor() as pool:
        route = f"{url}/v1/chat/completions"
        with bare.endless_jobs(1, 2):
            body = {**ask, "user": "ann", "priority": 6}
            reply = pool.submit(httpx.post, route, json=body, timeout=60)
            waiting = wait_for(lambda: bare.redis.hgetall("mlxq:v1:waiting"))
            assert waiting == {b"mlxq\x06\x166": b"1"}
        assert reply.result().status_code == 200
        huge = {"messages": [{"role": "user", "content": "a" * 2_000_000}], "n": 128}
        refusal = httpx.post(route, json=huge, timeout=60)
        assert (refusal.status_code, refusal.json()["error"]["param"]) == (413, "n")
        assert bare.redis.info("stats")["total_net_input_bytes"] < 2_000_000


def test_the_api_serves_more_connections_than_a_mac_allows_by_default(bare, smallest):
    body = json.dumps({"prompt": "a", "max_tokens": 1})
    head = f"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 4096), hard))
    low_limit = ["sh", "-c", 'ulimit -Sn 256; exec "$@"', "-"]
    with bare.worker(smallest), bare.api(*low_limit) as url:
        callers = [
            socket.create_connection(("127.0.0.1", httpx.URL(url).port), 60) for _ in range(400)
        ]
        for caller in callers:
            caller.sendall(f"{head}\r\n\r\n{body}".encode())
        statuses = {caller.recv(12) for caller in callers}
        for caller in callers:
            caller.close()
    assert statuses == {b"HTTP/1.1 200"}


@pytest.mark.long
def test_a_named_only_worker_leaves_the_shared_queue(bare, smallest):
    with bare.worker(smallest, "--name", "trial", "--named-only", log="trial.log"):
        waiting = bare.send(SHORT)
        assert Client(bare.app).generate(SHORT, model="trial").model == "trial"
        assert (waiting.state, bare.redis.llen("mlxq")) == ("PENDING", 1)
        with bare.worker(smallest), bare.api() as url:
            assert waiting.get(timeout=60)["model"] == "smallest"
            assert bare.run(**SHORT, model="trial")["model"] == "trial"
            reply = httpx.post(f"{url}/v1/completions", json=SHORT, timeout=60)
            assert reply.json()["model"] == "smallest"
