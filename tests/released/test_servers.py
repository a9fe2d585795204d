"""What each release's workers and API stored still opens. record_servers.py made the scenes."""

import hashlib
import json
import shutil
import sys
import time
from pathlib import Path

import httpx
import pytest
from celery import Celery
from celery.exceptions import TaskRevokedError

from examples.servers import child
from mlxq import Client
from mlxq_worker.engine.model.device import this_device
from tests.integration.conftest import private_system
from tests.released import scene
from tests.released.run_scenes import command
from tests.rig.apis import ApiProcess
from tests.rig.servers import tasks_on
from tests.support import wait_for

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/api"))


@pytest.fixture(scope="module", params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


def restore(system, folder):
    scene.restore(system.redis, json.loads((folder / "redis.json").read_text()))


def test_tenants_jobs_are_counted_and_run(release, bare, smallest):
    restore(bare, release / "tenants")
    status = json.loads(command("status", "--json", "--redis", bare.url).stdout)
    assert sum(queue["jobs"] for queue in status["queues"]) == 6
    client, waiting = Client(bare.app), [*scene.TENANTS_JOBS, "low"]
    with bare.worker(smallest, "--lease", "1"):
        assert [client.job(job_id).get(60).text for job_id in waiting] == waiting
        assert {client.job(f"taken-{n}").get(60).usage.completion_tokens for n in range(3)} == {5}


def test_a_finished_embedding_is_read(release, bare):
    restore(bare, release / "embeddings")
    vectors = Client(bare.app).job("embedded").get(0).embeddings
    assert [len(vector) for vector in vectors] == [4, 4]
    assert vectors == bare.app.AsyncResult("embedded").get(1)["embeddings"]


@pytest.mark.long
def test_queued_embeddings_run(release, bare, embedder):
    restore(bare, release / "embeddings")
    client = Client(bare.app)
    with bare.worker(embedder):
        expected = client.embed(scene.TEXTS, dimensions=4, timeout=60)
        for job_id in ("moved", "queued", "submitted"):
            vectors = client.job(job_id).get(60).embeddings
            assert vectors == [pytest.approx(vector, abs=1e-3) for vector in expected]


def test_queued_endings_reach_the_apps_own_backend(release, bare, tmp_path):
    restore(bare, release / "relay")
    (tmp_path / "results").mkdir()
    backend, log = f"file://{tmp_path}/results", tmp_path / "celery.log"
    worker = [sys.executable, "-m", "celery", "--broker", bare.url, "--result-backend", backend]
    worker += ["worker", "--include", "mlxq.relay", "--pool", "solo", "--without-mingle"]
    with (
        child([*worker, "--loglevel", "info"], log, lambda: b"ready." in log.read_bytes()),
        Celery(backend=backend, set_as_current=False) as app,
    ):
        wait_for(lambda: log.read_text().count(" succeeded in ") == 3)
        assert app.AsyncResult("succeeded").get(1)["text"] == "yes"
        with pytest.raises(ValueError, match="schema_refused"):
            app.AsyncResult("failed").get(1)
        with pytest.raises(TaskRevokedError) as revoke:
            app.AsyncResult("stopped").get(1)
    assert revoke.value.args[1]["text"]
    ((task_id, (result,)),) = tasks_on(bare.redis, "later")
    assert (task_id, result["text"]) == ("saved", "yes")


@pytest.fixture(scope="module")
def api(release, tmp_path_factory, smallest):
    """Today's API and worker, as if the release had only just stopped, so nothing has expired."""
    folder, ids = tmp_path_factory.mktemp("api"), json.loads((release / "api/ids.json").read_text())
    passed = int(time.time()) - ids["recorded_at"]
    for path in shutil.copytree(release / "api/files", folder / "files").glob("*/*/record.json"):
        record = json.loads(path.read_text())
        times = {key: at + passed for key, at in record.items() if key.endswith("_at") and at}
        path.write_text(json.dumps(record | times))
    with private_system(folder) as system:
        restore(system, release / "api")
        with system.worker(smallest), ApiProcess(folder / "api.log", system.url) as api:
            api.ids, api.system = ids, system
            yield api


def completed(api, name):
    def batch():
        return api.client.batches.retrieve(api.ids[name])

    wait_for(lambda: batch().status not in ("validating", "in_progress", "finalizing"))
    assert (batch().status, batch().metadata) == ("completed", {"name": name})
    return batch()


def responses(api, file_id):
    lines = map(json.loads, api.client.files.content(file_id).text.splitlines())
    return [(line["custom_id"], line["response"]) for line in lines]


def answers(api, batch):
    found = responses(api, batch.output_file_id)
    return [(key, response["body"]["choices"][0]["text"]) for key, response in found]


def test_a_finished_batch_has_its_files(api):
    batch = completed(api, "finished")
    assert (batch.request_counts.completed, batch.request_counts.failed) == (1, 1)
    assert answers(api, batch) == [("a", "a")]
    ((key, response),) = responses(api, batch.error_file_id)
    assert (key, response["status_code"]) == ("refused", 400)
    file = api.client.files.retrieve(batch.input_file_id)
    assert (file.filename, file.purpose) == ("finished.jsonl", "batch")
    assert file.bytes == len(api.client.files.content(file.id).content)
    assert file.id in [each.id for each in api.client.files.list()]


def test_a_killed_batch_and_an_unstarted_one_end_and_no_answer_is_made_twice(api):
    a, b, (slow, _), c = answers(api, killed := completed(api, "killed"))
    assert (a, b, slow, c) == (("a", "a"), ("b", "b"), "slow", ("c", "c"))
    assert (killed.request_counts.completed, killed.usage.output_tokens >= 60) == (4, True)
    assert answers(api, completed(api, "unstarted")) == [("d", "d"), ("e", "e")]
    wait_for(api.system.is_settled)
    wait_for(lambda: api.system.log().count(" prompt tokens") >= 3)
    assert api.system.log().count(" prompt tokens") == 3  # They are slow, d and e.


def test_a_repeated_request_gets_the_id_that_the_release_gave(api):
    def post(job):
        return httpx.post(f"{api.url}/jobs", json=job, headers={"Idempotency-Key": "job"})

    assert post(scene.KEYED_JOB).json()["id"] == api.ids["job"]
    assert httpx.get(f"{api.url}/jobs/{api.ids['job']}").json()["result"]["text"] == "once"
    assert post({"prompt": "another"}).status_code == 422
    again = api.client.batches.create(
        input_file_id=completed(api, "finished").input_file_id,
        endpoint="/v1/completions",
        completion_window="24h",
        metadata={"name": "finished"},
        extra_headers={"Idempotency-Key": "finished"},
    )
    assert (again.id, len(api.client.batches.list().data)) == (api.ids["finished"], 3)


def test_a_worker_starts_with_the_tuned_sizes(release, bare, smallest, tmp_path):
    """The file gets the name that the release would give it for this model's path and device."""
    (stored,), device = (release / "tuning").iterdir(), this_device()
    for has_kernels in (False, True):
        key = json.dumps([[str(Path(smallest).resolve())], device.name, has_kernels])
        digest = hashlib.sha256(key.encode()).hexdigest()
        shutil.copy(stored, tmp_path / f"smallest-{digest[:12]}.json")
    with bare.worker(smallest, "--tuning", str(tmp_path)):
        assert f"up to {scene.TUNED['max_batch']} jobs" in bare.log()
