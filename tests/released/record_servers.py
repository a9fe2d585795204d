"""Leaves what workers and the API store. record.py calls it, and test_servers.py opens it.

Each function makes one scene in a folder of its name, on a Redis of its own.
"""

import contextlib
import json
import shutil
import signal
import tempfile
import time
from pathlib import Path
from unittest import mock

import httpx
import openai
from fastapi.testclient import TestClient

from mlxq import Client, EmbedJob
from mlxq.settings import read_settings
from mlxq.store.connection import celery_app
from mlxq_api.batches.storage import Storage
from mlxq_api.batches.supervisor import Supervisor
from mlxq_api.http.app import make_api
from tests import models, vision_models
from tests.integration.conftest import private_system
from tests.released import scene
from tests.released.run_scenes import command
from tests.rig.apis import ApiProcess
from tests.support import ENDLESS, wait_for


def tenants(system, target):
    """A killed worker with one slot had taken three jobs, and had sorted those behind them."""
    client = Client(system.app)
    with system.worker("smallest", "--max-batch", "1", "--lease", "5", fault="held_by_a_file"):
        for number in range(3):
            client.submit(scene.FIVE_TOKENS, task_id=f"taken-{number}")
        wait_for(lambda: system.redis.hlen("mlxq:v1:unacked:messages") == 3)
        for job_id, tenant in scene.TENANTS_JOBS.items():
            client.submit("a", choices=[job_id], tenant=tenant, task_id=job_id)
        client.submit("a", choices=["low"], tenant="bo", priority=9, task_id="low")
        wait_for(lambda: sum(map(int, system.redis.hvals("mlxq:v1:waiting"))) == 5)
        wait_for(lambda: system.redis.exists("mlxq:v1:waiting:seen:mlxq"))


def embeddings(system, target):
    """One job has ended, one was moved to wait for a worker of its kind, and two are queued."""
    client, fields = Client(system.app), {"input": scene.TEXTS, "dimensions": 4}
    vision_models.embedding(Path("embedder"))
    with system.worker("embedder"):
        client.submit(EmbedJob(**fields), task_id="embedded").get(60)
        wait_for(lambda: system.is_settled() and system.redis.keys("mlxq:v1:takers:*"))
    with system.worker("smallest"):
        system.app.send_task("mlxq.embed", kwargs=fields, queue="mlxq", task_id="moved")
        wait_for(lambda: system.redis.exists("mlxq.any:embed") and system.is_settled())
    system.app.send_task("mlxq.embed", kwargs=fields, queue="mlxq", task_id="queued")
    client.submit(EmbedJob(**fields), task_id="submitted")


def relay(system, target):
    """Three endings wait for an app whose results are not in Redis."""
    app, client = system.app, Client(system.app)
    with system.worker("smallest", "--result-backend", "django-db"):
        save = app.signature("webapp.save", task_id="saved", queue="later")
        (scene.job(app, "succeeded", choices=["yes"]) | save).delay()
        scene.job(app, "failed", regex="(").delay()
        scene.job(app, "stopped", **ENDLESS, stream=True).delay()
        next(client.job("stopped").stream(timeout=60))
        client.revoke("stopped")
        wait_for(lambda: system.redis.llen("celery") == 3 and system.is_settled())


def _start_batch(client, name, bodies):
    lines = [
        {"custom_id": key, "method": "POST", "url": "/v1/completions", "body": body}
        for key, body in bodies.items()
    ]
    content = "".join(json.dumps(line) + "\n" for line in lines).encode()
    file = client.files.create(file=(f"{name}.jsonl", content), purpose="batch")
    return client.batches.create(
        input_file_id=file.id,
        endpoint="/v1/completions",
        completion_window="24h",
        metadata={"name": name},
        extra_headers={"Idempotency-Key": name},
    ).id


def _saying(*words):
    return {word: {"prompt": "a", "structured_outputs": {"choice": [word]}} for word in words}


def api(system, target):
    """The killed batch has two lines, a job that was handed back, and a result behind that."""
    worker = system.worker("smallest", "--drain", "0", fault="stalls_midway")
    with worker, ApiProcess(Path("api.log"), system.url) as server:
        client, read = server.client, server.client.batches.retrieve
        keyed = {"json": scene.KEYED_JOB, "headers": {"Idempotency-Key": "job"}}
        ids = {"job": httpx.post(f"{server.url}/jobs", **keyed).json()["id"]}
        refused = {"refused": {"prompt": "a", "top_p": 2}}
        ids["finished"] = _start_batch(client, "finished", _saying("a") | refused)
        wait_for(lambda: read(ids["finished"]).status == "completed")
        slow = {"slow": {**ENDLESS, "max_tokens": 60}}
        ids["killed"] = _start_batch(client, "killed", _saying("a", "b") | slow | _saying("c"))
        wait_for(lambda: read(ids["killed"]).request_counts.completed == 2)
        wait_for(lambda: system.redis.hlen("mlxq:v1:unacked:messages") == 1)
        server.kill()
        worker.signal(signal.SIGTERM)
        worker.wait()

    # An API takes up a new batch at once, so this one stands for an API that died just before.
    settings = read_settings(redis_url=system.url)
    with (
        mock.patch.object(Supervisor, "start"),
        celery_app(settings) as celery,
        TestClient(make_api(celery, settings, Storage(server.files)), "http://127.0.0.1") as http,
    ):
        client = openai.OpenAI(base_url="http://127.0.0.1/v1", api_key="unused", http_client=http)
        ids["unstarted"] = _start_batch(client, "unstarted", _saying("d", "e"))
    shutil.copytree(server.files, target / "files")
    (target / "ids.json").write_text(json.dumps(ids | {"recorded_at": int(time.time())}) + "\n")


def tuning(system, target):
    """The measuring is left out, so that the stored sizes are surely not the defaults."""
    from mlxq_worker.engine.tuning import run, trials

    def best(self, sizes):
        self.tokens_per_second = 1
        return sizes.model_copy(update=scene.TUNED)

    with mock.patch.object(trials.Trials, "best", best), mock.patch.object(run, "GOOD_ENOUGH", 0):
        done = command("tune", "--model", "smallest", "--rows", "1", "--tuning", str(target))
    assert done.exit_code == 0


def record(target):
    for make in (tenants, embeddings, relay, api, tuning):
        (folder := target / make.__name__).mkdir()
        with (
            tempfile.TemporaryDirectory() as scratch,
            contextlib.chdir(scratch),
            private_system(Path(scratch)) as system,
        ):
            models.smallest(Path("smallest"))
            make(system, folder)
            if system.redis.dbsize():
                scene.save(system.redis, folder)
