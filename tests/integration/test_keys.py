"""Two tenants with their own keys, on one API."""

import json
import stat
import subprocess

import httpx
import openai
import pytest

from mlxq import Client, JobError
from tests.integration.conftest import private_system
from tests.integration.webapp import make_app
from tests.rig.searching import keys_with
from tests.support import ENDLESS, MLXQ, wait_for

SHORT = {"prompt": "a", "max_tokens": 3, "logit_bias": ENDLESS["logit_bias"]}


class Shop:
    def __init__(self, system, url):
        self.system, self.url = system, url
        self.operator = self.with_key("operator")

    def command(self, *arguments):
        command = [MLXQ, *arguments, "--redis", self.system.url]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    def with_key(self, secret):
        caller = httpx.Client(
            base_url=self.url, headers={"Authorization": f"Bearer {secret}"}, timeout=60
        )
        caller.secret = secret
        return caller

    def tenant(self, name, *flags):
        return self.with_key(self.command("keys", "create", "--tenant", name, *flags).strip())


@pytest.fixture(scope="module")
def shop(tmp_path_factory, smallest):
    with (
        private_system(folder := tmp_path_factory.mktemp("shop")) as system,
        system.worker(smallest, "--max-batch", "4"),
        system.api(MLXQ_API_KEY="operator", MLXQ_FILES=str(folder / "files")) as url,
    ):
        yield Shop(system, url)


def batch_of(caller, bodies):
    lines = (
        json.dumps({"custom_id": str(n), "url": "/v1/completions", "body": body})
        for n, body in enumerate(bodies)
    )
    content = {"file": "\n".join(lines).encode()}
    file = caller.post("/v1/files", data={"purpose": "batch"}, files=content).json()
    asked = {"input_file_id": file["id"], "endpoint": "/v1/completions"}
    return caller.post("/v1/batches", json=asked).json()


def ended(caller, batch):
    def read():
        found = caller.get(f"/v1/batches/{batch['id']}").json()
        return found["status"] in ("completed", "cancelled", "failed") and found

    return wait_for(read)


def test_no_route_takes_another_tenants_ids(shop):
    ann, bob = shop.tenant("ann"), shop.tenant("bob")
    job = ann.post("/jobs", json=SHORT).json()["id"]
    batch = ended(ann, batch_of(ann, [SHORT]))
    owned = {
        "job_id": [job],
        "file_id": [batch["input_file_id"], batch["output_file_id"]],
        "batch_id": [batch["id"]],
        "tenant": ["ann"],
    }
    tried = 0
    for path, methods in shop.operator.get("/openapi.json").json()["paths"].items():
        name = path.partition("{")[2].partition("}")[0]
        assert name in (*owned, "", "model"), "a new route needs an id to be tried with"
        for method, own in ((m, own) for m in methods for own in owned.get(name, ())):
            for query in ({}, {"erase": "true"}):
                reply = bob.request(method, path.format(**{name: own}), params=query)
                assert reply.status_code == (403 if name == "tenant" else 404), (method, path)
                tried += 1
    assert tried == 24
    asked = {"input_file_id": batch["input_file_id"], "endpoint": "/v1/completions"}
    assert bob.post("/v1/batches", json=asked).status_code == 400
    for route in ("/jobs", "/v1/completions"):
        assert bob.post(route, json=SHORT | {"tenant": "ann"}).status_code == 403
    assert [bob.get(r).json()["data"] for r in ("/v1/files", "/v1/batches", "/usage")] == [[]] * 3
    assert [bob.get(r).status_code for r in ("/usage?tenant=ann", "/metrics")] == [403, 403]
    posing = ended(bob, batch_of(bob, [SHORT | {"tenant": "ann"}]))
    assert posing["request_counts"]["failed"] == 1

    for caller in (ann, shop.operator):
        assert caller.get(f"/jobs/{job}?wait=60").json()["result"]["tenant"] == "ann"
        assert caller.get(f"/v1/files/{batch['output_file_id']}/content").status_code == 200
    assert [line["succeeded"] for line in ann.get("/usage").json()["data"]] == [2]
    assert stat.S_IMODE((shop.system.folder / "files/files").stat().st_mode) == 0o700


def test_an_idempotency_key_is_each_tenants_own(shop):
    def job(caller, **fields):
        return caller.post("/jobs", json=SHORT | fields, headers={"Idempotency-Key": "1"}).json()[
            "id"
        ]

    cat, dan = shop.tenant("cat"), shop.tenant("dan")
    ids = [job(cat), job(dan, seed=1), job(shop.operator), job(shop.operator, tenant="eve")]
    assert len(set(ids)) == 4
    assert job(cat) == ids[0]


def test_another_tenants_task_id_is_refused_and_its_job_is_untouched(shop):
    app = shop.system.app
    ann, bob = Client(app, tenant="ann"), Client(app, tenant="bob")
    text = ann.submit(SHORT, task_id="order-7").get(60).text
    for call in (
        lambda: bob.submit(SHORT, task_id="order-7"),
        lambda: Client(app).submit(SHORT, task_id="order-7"),
        lambda: bob.job("order-7").get(60),
        lambda: bob.job("order-7").forget(),
        lambda: bob.erase("order-7"),
        lambda: bob.revoke(tenant="ann"),
    ):
        with pytest.raises(JobError, match="tenant's"):
            call()
    with make_app(shop.system.url) as own, pytest.raises(JobError, match="tenant's"):
        own.send_task("mlxq.generate", kwargs=SHORT | {"tenant": "bob"}, task_id="order-7")
    tail = (shop.system.job(**SHORT, tenant="bob").set(task_id="order-7") | shop.system.job())()
    wait_for(lambda: tail.state == "FAILURE")
    assert ann.job("order-7").get(60).text == text


def test_a_key_is_held_to_its_jobs_in_flight_and_its_priority(shop):
    caller = shop.tenant("busy", "--in-flight", "2", "--priority", "6")
    jobs = [caller.post("/jobs", json=ENDLESS).json()["id"] for _ in range(2)]
    for route in ("/jobs", "/v1/completions"):
        refusal = caller.post(route, json=SHORT)
        assert (refusal.status_code, refusal.headers["Retry-After"]) == (429, "1")
    shop.system.wait_for_batch(2)
    taken = shop.system.redis.hvals("mlxq:v1:unacked:messages")
    assert {entry.split(b"\n")[0] for entry in taken} == {b"mlxq\x06\x166"}
    caller.delete(f"/jobs/{jobs[0]}")
    assert caller.post("/v1/completions", json=SHORT).status_code == 200
    assert caller.post("/v1/completions", json=SHORT | {"n": 2}).status_code == 429
    assert caller.delete("/tenants/busy").json()["jobs"] == 1
    caller.post("/jobs", json=SHORT | {"countdown": 900})
    assert ended(caller, batch_of(caller, [SHORT] * 9))["request_counts"]["completed"] == 9
    assert caller.get("/usage").json()["data"][0]["succeeded"] == 10


def test_a_key_is_held_to_its_tokens_a_day_also_in_a_batch(shop):
    caller = shop.tenant("thrifty", "--tokens-per-day", "10", "--in-flight", "1")
    batch = batch_of(
        caller, [SHORT | {"prompt": "abc"[n % 3], "max_tokens": 9 + n} for n in range(5)]
    )
    wait_for(lambda: caller.get("/usage").json()["data"])
    asked = {"input_file_id": batch["input_file_id"], "endpoint": "/v1/completions"}
    refusal = caller.post("/v1/batches", json=asked)
    assert refusal.status_code == 429
    assert 0 < int(refusal.headers["Retry-After"]) <= 86400
    client = openai.OpenAI(base_url=f"{shop.url}/v1", api_key=caller.secret)
    with pytest.raises(openai.RateLimitError, match="10 tokens a day"):
        client.completions.create(model="smallest", prompt="a")
    wait_for(lambda: caller.get(f"/v1/batches/{batch['id']}").json()["request_counts"]["completed"])
    caller.post(f"/v1/batches/{batch['id']}/cancel")
    assert ended(caller, batch)["request_counts"]["completed"] == 1


def test_a_key_is_stored_hashed_and_can_be_revoked(shop):
    caller = shop.tenant("gone")
    assert caller.get("/v1/models").status_code == 200
    assert keys_with(shop.system.redis, caller.secret[5:]) == []
    (listed,) = map(
        json.loads, shop.command("keys", "list", "--tenant", "gone", "--json").splitlines()
    )
    shop.command("keys", "revoke", listed["id"])
    assert caller.get("/v1/models").status_code == 401


def test_an_api_without_the_operators_key_closes_once_a_tenant_has_one(bare, mlxq):
    with bare.api() as url:
        assert httpx.get(f"{url}/v1/files").status_code == 200
        secret = mlxq("keys", "create", "--tenant", "a", "--redis", bare.url).stdout.strip()
        assert httpx.get(f"{url}/v1/files").status_code == 401
        assert httpx.get(
            f"{url}/v1/files", headers={"Authorization": f"Bearer {secret}"}
        ).is_success


def test_an_api_stays_closed_when_redis_has_lost_the_keys(bare, mlxq, tmp_path):
    secret = mlxq("keys", "create", "--tenant", "a", "--redis", bare.url).stdout.strip()
    upload = {"data": {"purpose": "batch"}, "files": {"file": b"{}"}}
    with bare.api(MLXQ_FILES=str(tmp_path / "files")) as url:
        file = httpx.post(
            f"{url}/v1/files", headers={"Authorization": f"Bearer {secret}"}, **upload
        )
        bare.redis.flushall()
        assert httpx.get(f"{url}/v1/files").status_code == 401
    content = f"v1/files/{file.json()['id']}/content"
    with bare.api(MLXQ_FILES=str(tmp_path / "files")) as url:
        assert httpx.get(f"{url}/{content}").status_code == 401
    note = tmp_path / "files" / "needs-key"
    assert f"every request needs a key, since {note}" in (bare.folder / "api1.log").read_text()
    note.unlink()
    with bare.api(MLXQ_FILES=str(tmp_path / "files")) as url:
        assert httpx.get(f"{url}/{content}").status_code == 404


def test_an_api_learns_of_the_keys_as_it_starts(bare, mlxq):
    mlxq("keys", "create", "--tenant", "a", "--redis", bare.url)
    with bare.api() as url:
        httpx.get(f"{url}/health")  # It is answered once the API has started.
        bare.redis.flushall()
        assert httpx.get(f"{url}/v1/files").status_code == 401


def test_neither_revoked_nor_lost_jobs_get_round_a_limit_or_hold_it(bare, mlxq):
    flags = ["--tenant", "a", "--in-flight", "1", "--redis", bare.url]
    headers = {"Authorization": f"Bearer {mlxq('keys', 'create', *flags).stdout.strip()}"}
    with bare.api() as url, httpx.Client(base_url=url, headers=headers, timeout=60) as caller:
        lost = caller.post("/jobs", json=SHORT).json()["id"]
        bare.redis.delete("mlxq")
        assert "job_lost" in caller.get(f"/jobs/{lost}?wait=60").text
        while (reply := caller.post("/jobs", json=SHORT)).is_success and bare.redis.llen(
            "mlxq"
        ) < 20:
            caller.delete(f"/jobs/{reply.json()['id']}")
    assert (reply.status_code, bare.redis.llen("mlxq")) == (429, 10)


def test_a_tenants_client_cannot_reach_anothers_job_that_is_still_queued(bare):
    bob = Client(bare.app, tenant="bob")
    unnamed = bare.send(SHORT | {"tenant": "ann"})
    del bare.app.mlxq_store  # From here on it is an app that has imported mlxq.
    named = bare.send(SHORT, task_id="order-1")
    for call in (lambda: bob.erase(unnamed.id), lambda: bob.submit(SHORT, task_id=named.id)):
        with pytest.raises(JobError, match="tenant's"):
            call()
    bob.revoke(own := bare.send(SHORT | {"tenant": "bob"}))
    assert [job.state for job in (unnamed, named, own)] == ["PENDING", "PENDING", "REVOKED"]


def test_usage_counts_every_ending_and_a_failure_keeps_its_facts(shop):
    client = Client(shop.system.app, tenant="billed é")
    done = client.generate(SHORT)
    failed = client.submit(SHORT, regex="a{99}b?", metadata={"order": 7}).result(60)
    assert (failed.error.code, failed.model, failed.metadata) == (
        "cut_short",
        "smallest",
        {"order": 7},
    )
    running = client.submit(ENDLESS, stream=True)
    next(iter(running.stream()))
    running.revoke()
    results = [done, failed, running.result(60)]
    (line,) = map(json.loads, shop.command("usage", "--tenant", "billed é", "--json").splitlines())
    assert [line[name] for name in ("jobs", "succeeded", "failed", "revoked")] == [3, 1, 1, 1]
    for kind in ("prompt_tokens", "completion_tokens"):
        assert all(counts := [getattr(result.usage, kind) for result in results])
        assert line[kind] == sum(counts)
    assert "No job has ended" in shop.command("usage", "--until", "2020-01-01")


@pytest.mark.parametrize("place", ["first", "last"])
def test_a_line_that_is_too_large_gets_a_413_and_never_reaches_redis(shop, place):
    redis, caller = shop.system.redis, shop.operator
    before = redis.info("stats")["total_net_input_bytes"]
    lines = [
        {"body": {"prompt": "a" * size}, "url": "/v1/completions", "custom_id": str(size)}
        for size in (40 << 20, 17 << 20)
    ]
    lines = [dict(reversed(line.items())) if place == "first" else line for line in lines]
    content = {"file": "\n".join(map(json.dumps, lines)).encode()}
    file = caller.post("/v1/files", data={"purpose": "batch"}, files=content).json()
    asked = {"input_file_id": file["id"], "endpoint": "/v1/completions"}
    batch = ended(caller, caller.post("/v1/batches", json=asked).json())
    errors = caller.get(f"/v1/files/{batch['error_file_id']}/content").text.splitlines()
    statuses = {
        line["custom_id"]: line["response"]["status_code"] for line in map(json.loads, errors)
    }
    assert statuses == {str(40 << 20): 413, str(17 << 20): 413}
    assert redis.info("stats")["total_net_input_bytes"] - before < 8 << 20
