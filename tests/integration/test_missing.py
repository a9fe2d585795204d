"""No stop and no job goes missing in silence."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from mlxq import AsyncClient, Client, JobError
from tests.support import ENDLESS, wait_for

SHORT = {"prompt": "a", "max_tokens": 2}


@pytest.mark.parametrize("module", ["from mlxq import Client", "import mlxq.relay"])
def test_plain_revokes_and_stamps_hold_while_no_worker_is_up(bare, smallest, module):
    stamped = bare.job(**ENDLESS)
    stamped.stamp(order="7")
    by_id, by_stamp, kept = bare.send(ENDLESS), stamped.delay(), bare.send(SHORT)
    script = f"""{module}
from celery import Celery
app = Celery(broker={bare.url!r}, backend={bare.url!r})
app.AsyncResult({by_id.id!r}).revoke()
Celery(broker={bare.url!r}).control.revoke_by_stamped_headers({{"order": "7"}})
Celery(broker="memory://").control.revoke("an app that mlxq cannot serve")
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    with bare.worker(smallest):
        assert kept.get(timeout=60)["text"]
        wait_for(bare.is_settled)
        assert bare.statistics()["jobs"] == 1
    assert (by_id.state, by_stamp.state) == ("REVOKED", "REVOKED")


def test_a_waiting_client_says_that_redis_has_lost_its_job_and_waits_for_any_other(bare):
    async def main():
        async with AsyncClient(bare.url) as client:
            lost = await client.submit(SHORT)
            bare.redis.flushall()
            queued = await client.submit(SHORT)
            handles = lost, queued, client.job("not sent yet")
            return await asyncio.gather(*(each.get(5) for each in handles), return_exceptions=True)

    lost, *others = asyncio.run(main())
    assert (lost.code, "Send it again" in lost.message) == ("job_lost", True)
    assert list(map(type, others)) == [TimeoutError, TimeoutError]


def test_a_purged_job_is_lost_too(bare):
    handle = Client(bare.app).submit(SHORT)
    bare.redis.delete("mlxq")
    bare.send(SHORT)
    with pytest.raises(JobError, match="it was purged"):
        handle.get(60)


def test_a_client_says_that_its_workers_store_results_elsewhere(bare, smallest):
    with (
        bare.worker(smallest, "--result-backend", bare.url.removesuffix("0") + "1"),
        pytest.raises(JobError, match="the result database is '0' here, and '1' on mlxq-smallest"),
    ):
        Client(bare.app).generate(SHORT, timeout=60)


def test_a_job_that_is_too_large_is_never_sent(bare, mlxq):
    with pytest.raises(JobError, match=r"17\.0 MiB; the limit is 16") as caught:
        Client(bare.app).submit("a" * (17 << 20))
    assert caught.value.code == "too_large"
    done = mlxq("generate", "-", "--redis", bare.url, "--model", "m", stdin="a" * (17 << 20))
    assert "too_large" in done.stderr
    assert bare.redis.info("stats")["total_net_input_bytes"] < 1 << 20


def test_the_first_revokes_of_an_app_are_stored_though_threads_make_them_at_once(bare):
    job_ids = [f"job-{n}" for n in range(40)]
    with ThreadPoolExecutor(4) as pool:
        for at in range(0, len(job_ids), 4):
            with bare.server.app() as app:
                list(pool.map(app.control.revoke, job_ids[at : at + 4]))
    assert bare.redis.exists(*(f"mlxq:v1:stop:{job_id}" for job_id in job_ids)) == 40


def test_a_tenants_revoke_reaches_a_chords_body_that_the_relay_has_yet_to_send(bare, smallest):
    body = bare.job(**SHORT, tenant="acme").set(task_id="body")
    with bare.worker(smallest, "--result-backend", "django-db"):
        bare.send(SHORT | {"tenant": "acme"}, chord=body, group_id="group")
        wait_for(lambda: bare.redis.llen("celery"))
    Client(bare.app).revoke(tenant="acme")
    assert bare.redis.exists("mlxq:v1:stop:body")
