"""What each release stored still opens. Never edit the recorded folders: add a migration."""

import contextlib
import csv
import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
from celery.exceptions import TaskRevokedError
from typer.testing import CliRunner

from mlxq import Client, JobError, JobRevoked
from mlxq_api.bulk import extract
from mlxq_api.cli.main import app as commands
from tests.released import scene
from tests.rig.servers import RedisServer, tasks_on
from tests.rig.workers import WorkerProcess
from tests.support import wait_for

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/redis.json"))


@dataclass
class Upgraded:
    """Today's worker on the Redis and in the folder that a release left behind."""

    folder: Path
    app: object
    client: Client
    redis: object
    worker: WorkerProcess
    ids: dict

    def extract(self, output, **options):
        options = {"celery_config": str(self.folder / "app.json"), **scene.EXTRACTION, **options}
        return extract(self.folder / "rows.csv", self.folder / output, **options).tally

    def command(self, *words):
        with contextlib.chdir(self.folder):
            return CliRunner().invoke(commands, [*words, "--celery-config", "app.json"])


@pytest.fixture(scope="module", params=RELEASES, ids=lambda path: path.name)
def upgraded(request, tmp_path_factory, smallest):
    folder = shutil.copytree(request.param, tmp_path_factory.mktemp("released") / "folder")
    flags = ["--model", smallest, "--celery-config", str(folder / "app.json"), "--lease", "1"]
    with RedisServer(folder) as server, scene.app_on(server.url, folder) as app:
        scene.restore(server.client, json.loads((folder / "redis.json").read_text()))
        with WorkerProcess(folder / "worker.log", flags) as worker:
            ids = json.loads((folder / "ids.json").read_text())
            yield Upgraded(folder, app, Client(app), server.client, worker, ids)


def is_kept(stored, read):
    """A later release may add keys at any depth, but has to keep every value."""
    if not isinstance(stored, dict):
        return stored == read
    return all(key in read and is_kept(value, read[key]) for key, value in stored.items())


def test_queued_and_scheduled_jobs_run(upgraded):
    answers = {upgraded.ids["plain"]: "plain", upgraded.ids["named"]: "named", "scheduled": "later"}
    assert {i: upgraded.client.job(i).get(60).text for i in answers} == answers


@pytest.mark.parametrize("job_id", ["orphaned", "handed-back"])
def test_jobs_that_a_worker_had_taken_run(upgraded, job_id):
    assert upgraded.client.job(job_id).get(60).usage.completion_tokens == 5


def test_a_queued_chain_and_chord_reach_their_ends(upgraded):
    assert upgraded.client.job("body").get(60).text == "joined"
    ((task_id, (result,)),) = wait_for(lambda: tasks_on(upgraded.redis, "shop:celery"))
    assert (task_id, result["text"]) == ("saved", "first")


def test_revokes_by_id_and_by_stamp_hold(upgraded):
    for job_id in (upgraded.ids["revoked"], "stamped"):
        wait_for(lambda i=job_id: f"job {i} revoked: 0 prompt tokens" in upgraded.worker.log())
        assert upgraded.app.AsyncResult(job_id).state == "REVOKED"


def test_results_of_each_ending_are_read_by_the_client_and_by_celery(upgraded):
    client, celery = upgraded.client, upgraded.app.AsyncResult
    result = client.job("succeeded").get(0)
    assert (result.text, result.confidence, result.metadata) == ("yes", {"": 1.0}, {"n": 1})
    assert is_kept(celery("succeeded").get(1), result.model_dump())
    with pytest.raises(JobError) as failure:
        client.job("failed").get(0)
    assert failure.value.code == "schema_refused"
    with pytest.raises(JobRevoked) as revoke:
        client.job("stopped").get(0)
    with pytest.raises(TaskRevokedError) as plain_revoke:
        celery("stopped").get(1)
    assert revoke.value.partial.text == plain_revoke.value.args[1]["text"] != ""


@pytest.mark.parametrize("job_id", ["succeeded", "ignored"])
def test_a_job_that_had_ended_does_not_run_again(upgraded, job_id):
    again = scene.job(upgraded.app, job_id, choices=["again"])
    again.apply_async(ignore_result=job_id == "ignored")
    wait_for(lambda: not upgraded.redis.exists("shop:mlxq", "shop:mlxq:v1:unacked:messages"))
    assert f"job {job_id} " not in upgraded.worker.log()


def test_streams_are_read_from_their_entries(upgraded):
    *texts, end = upgraded.client.job("streamed").stream(timeout=1)
    assert ("".join(event.text for event in texts), end.result.text) == ("one two", "one two")
    *texts, end = upgraded.client.job("stopped").stream(timeout=1)  # Only its stream has these.
    assert texts
    assert end.result.text.startswith("".join(event.text for event in texts))


def test_status_shows_the_dead_letter(upgraded):
    status = json.loads(upgraded.command("status", "--json").stdout)
    assert (status["dead"], status["latest_dead"][0]["reason"]) == (1, "it is not JSON")


def test_a_half_finished_run_collects_its_jobs_and_goes_on(upgraded):
    output = upgraded.folder / "half.jsonl"
    before = output.read_bytes()
    wait_for(lambda: not upgraded.redis.exists("shop:mlxq", "shop:mlxq:v1:unacked:messages"))
    jobs = upgraded.worker.log().count(" prompt tokens")
    tally = upgraded.extract("half.jsonl")
    assert (tally.done, tally.failed, tally.ran) == (8, 1, 5)
    assert output.read_bytes().startswith(before)
    assert [json.loads(line)["row"] for line in output.read_bytes().splitlines()] == [*range(8)]
    # Rows 3 and 4 were in flight, and their results were waiting in Redis.
    wait_for(lambda: not upgraded.redis.exists("shop:mlxq:v1:unacked:messages"))
    assert upgraded.worker.log().count(" prompt tokens") == jobs + 3


def test_a_finished_run_runs_nothing_and_can_retry_its_failed_row(upgraded):
    def table():
        with (upgraded.folder / "finished.csv").open(encoding="utf-8-sig") as file:
            return list(csv.DictReader(file))

    before = table()
    assert upgraded.extract("finished.csv").ran == 0
    assert all(old.items() <= new.items() for old, new in zip(before, table(), strict=True))
    tally = upgraded.extract("finished.csv", retry_failed=True, prompt="{n}")
    assert (tally.ran, tally.failed) == (1, 0)
    assert [row["kind"] for row in table()] == ["row"] * 8


def test_a_finished_batch_is_left_as_it_is(upgraded):
    before = (upgraded.folder / "batch.jsonl").read_bytes()
    assert upgraded.command("batch", "requests.jsonl", "-o", "batch.jsonl").exit_code == 0
    assert (upgraded.folder / "batch.jsonl").read_bytes() == before


def test_a_services_variables_start_the_same_worker(upgraded, smallest, bare):
    variables = json.loads((upgraded.folder / "service.json").read_text())
    assert (variables["MLXQ_MODEL"], variables["MLXQ_CELERY_CONFIG"]) == ("smallest", "app.json")
    with scene.app_on(bare.url, bare.folder) as app:
        flags = ["--env-file", str(upgraded.folder / "service.json"), "--model", smallest]
        flags += ["--celery-config", str(bare.folder / "app.json")]
        with WorkerProcess(bare.folder / "worker.log", flags):
            assert Client(app).generate("a", max_tokens=1, timeout=60).model == "kept"
    assert any("up to 3 jobs" in json.loads(line)["message"] for line in bare.log().splitlines())
