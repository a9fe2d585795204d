"""Record what the installed mlxq stores, so that every later commit can be held to it.

Run this once for each release, on that release's commit: `python -m tests.released.record FOLDER`.
Every job has a fixed answer, so the records do not depend on the model's weights.
"""

import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from celery import chord

from mlxq import Client
from mlxq_api.bulk import extract
from tests import models
from tests.released import record_runs, record_servers, scene
from tests.rig.servers import RedisServer
from tests.rig.workers import WorkerProcess
from tests.support import ENDLESS, MLXQ, wait_for

WORKER = ["--model", "smallest", "--celery-config", "app.json"]


def record_endings(app, redis):
    """Store one job with each ending, a dead letter, and the folders of finished runs."""
    client = Client(app)
    scene.job(app, "succeeded", choices=["yes"], confidence=True, metadata={"n": 1}).delay().get(60)
    scene.job(app, "streamed", choices=["one two"], stream=True).delay().get(60)
    scene.job(app, "failed", regex="(").delay().get(60, propagate=False)
    scene.job(app, "ignored", choices=["no"]).apply_async(ignore_result=True)
    scene.job(app, "stopped", **ENDLESS, stream=True).delay()
    next(client.job("stopped").stream(timeout=60))
    client.revoke("stopped")
    client.job("stopped").result(60)
    app.control.revoke_by_stamped_headers({"batch": "doomed"})
    redis.lpush("shop:mlxq", "hello")
    wait_for(lambda: redis.llen("shop:mlxq:dead") and redis.keys("*:stamp:*"))

    extract("rows.csv", "finished.csv", celery_config="app.json", **scene.EXTRACTION)
    command = [MLXQ, "batch", "requests.jsonl", "-o", "batch.jsonl", "--celery-config", "app.json"]
    subprocess.run(command, check=True)
    killed = multiprocessing.get_context("spawn").Process(target=extract_half)
    killed.start()
    killed.join()
    wait_for(lambda: not redis.keys("*:sent:*") and not redis.exists("shop:mlxq:v1:unacked:leases"))
    scene.job(app, "scheduled", choices=["later"]).apply_async(countdown=60)
    wait_for(lambda: redis.exists("shop:mlxq:v1:unacked:schedule"))


def extract_half():
    def die_midway(tally):
        if tally.done == 3:
            os._exit(1)

    options = {"celery_config": "app.json", "window": 3, "on_progress": die_midway}
    extract("rows.csv", "half.jsonl", **options, **scene.EXTRACTION)


def record_interrupted(app):
    """Leave one job with a killed worker, and one that a worker has handed back."""
    flags = [*WORKER, "--drain", "0", "--lease", "30"]
    for job_id, ending in {"orphaned": signal.SIGKILL, "handed-back": signal.SIGTERM}.items():
        with WorkerProcess(Path("worker.log"), flags, "held_by_a_file") as worker:
            handle = scene.job(app, job_id, **scene.FIVE_TOKENS).delay()
            wait_for(lambda handle=handle: handle.state == "STARTED")
            worker.signal(ending)
            worker.wait()


def record_queued(app):
    """Send jobs of each kind while no worker is up, and return the ids that the client chose."""
    client = Client(app)
    ids = {
        "plain": client.submit("a", choices=["plain"]).id,
        "named": client.submit("a", choices=["named"], model="smallest", priority=9).id,
        "revoked": client.submit(ENDLESS).id,
    }
    client.revoke(ids["revoked"])
    save = app.signature("webapp.save", task_id="saved")
    (scene.job(app, "link", choices=["first"]) | save).delay()
    parts = [scene.job(app, f"part-{letter}", choices=[letter]) for letter in "ab"]
    chord(parts)(scene.job(app, "body", prompt="{input}", choices=["joined"]))
    stamped = scene.job(app, "stamped", **ENDLESS)
    stamped.stamp(batch="doomed")
    stamped.delay()
    return ids


def record_service():
    command = [MLXQ, "service", "install", "--folder", ".", "--label", "service", *WORKER]
    command += ["--name", "kept", "--max-batch", "3", "--memory", "1GB", "--drain", "2.5"]
    subprocess.run(command, env={"PATH": "/usr/bin:/bin", "MLXQ_LOG_FORMAT": "json"}, check=True)


def record_app(target):
    with tempfile.TemporaryDirectory() as scratch, RedisServer(Path(scratch)) as server:
        os.chdir(scratch)
        models.smallest(Path("smallest"))
        texts = ["zero", "one", "", "three", "four", "five", "six", "seven"]
        Path("rows.csv").write_text("n,text\n" + "".join(f"{n},{t}\n" for n, t in enumerate(texts)))
        body = {"prompt": "a", "structured_outputs": {"choice": ["batched"]}}
        request = {"custom_id": "a", "method": "POST", "url": "/v1/completions", "body": body}
        Path("requests.jsonl").write_text(json.dumps(request) + "\n")
        with scene.app_on(server.url, Path()) as app:
            with WorkerProcess(Path("worker.log"), WORKER):
                record_endings(app, server.client)
            record_interrupted(app)
            ids = record_queued(app)
        record_service()

        scene.save(server.client, target)
        (target / "ids.json").write_text(json.dumps(ids) + "\n")
        for pattern in ("rows.csv", "*.jsonl*", "finished.csv*", "service.json"):
            for path in Path().glob(pattern):
                (shutil.copytree if path.is_dir() else shutil.copy)(path, target / path)


def main(target):
    target.mkdir()
    record_runs.record(target / "runs")  # It forks, so it comes before anything starts a thread.
    record_servers.record(target)
    record_app(target)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
