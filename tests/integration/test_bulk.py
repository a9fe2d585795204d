"""`mlxq extract` through a real queue, broken in the ways that a night can break it."""

import functools
import json
import re
import signal
import subprocess
import sys
from collections import Counter

import pytest

from tests import documents
from tests.rig.runs import extracting
from tests.support import MLXQ, stored, wait_for

ROWS = 60
QUEUE = "mlxq.smallest\x06\x169"


@pytest.fixture
def extract(bare, tmp_path):
    (tmp_path / "in.csv").write_text("text\n" + "".join(f"row {i}\n" for i in range(ROWS)))
    return functools.partial(extracting, tmp_path, bare.url, "in.csv", "out.jsonl")


def queued(bare):
    return bare.redis.llen(QUEUE)


def assert_is_whole(tmp_path):
    lines = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert [(line["row"], line["error"]) for line in lines] == [(i, None) for i in range(ROWS)]


def test_after_a_kill_the_jobs_that_were_out_are_collected_and_not_run_again(
    bare, extract, smallest, tmp_path
):
    for _ in range(2):
        with extract():
            wait_for(lambda: "0 of 60 rows done" in (tmp_path / "said").read_text())
            wait_for(lambda: len(bare.redis.keys("mlxq:v1:sent:*")) == 20)
    assert "No worker named smallest is listening" in (tmp_path / "said").read_text()
    assert queued(bare) == 20
    with bare.worker(smallest):
        wait_for(lambda: bare.log().count(" prompt tokens") == 20)
        with extract() as process:
            assert process.wait(60) == 0
        wait_for(bare.is_settled)  # A job is logged after its result is stored, and before its ack.
        runs = Counter(re.findall(r"job (\S+) (?:length|stop)", bare.log()))
    assert list(runs.values()) == [1] * ROWS
    assert_is_whole(tmp_path)
    assert not bare.redis.keys("celery-task-meta-*") + bare.redis.keys("mlxq:v1:sent:*")


def test_an_interrupt_revokes_what_is_out_and_the_rows_go_again(bare, extract, smallest, tmp_path):
    with extract() as process:
        wait_for(lambda: queued(bare) == 20)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
    with bare.worker(smallest), extract() as process:
        assert process.wait(60) == 0
        wait_for(bare.is_settled)
    assert bare.log().count(" revoked: 0 prompt tokens") == 20
    assert_is_whole(tmp_path)


def test_a_run_outlasts_a_redis_that_goes_away_and_loses_its_jobs(
    bare, extract, smallest, tmp_path
):
    with extract() as process:
        wait_for(lambda: queued(bare) == 20)
        bare.redis.flushall()
        bare.server.kill()
        wait_for(lambda: "waiting for Redis" in (tmp_path / "said").read_text())
        bare.server.start()
        with bare.worker(smallest):
            assert process.wait(60) == 0
    assert_is_whole(tmp_path)


@pytest.mark.long
def test_jobs_that_are_purged_from_the_queue_are_sent_again(bare, extract, smallest, tmp_path):
    with extract() as process:
        wait_for(lambda: len(bare.redis.keys("mlxq:v1:sent:*")) == 20)
        bare.redis.delete(QUEUE)
        wait_for(lambda: queued(bare) == 20)
        with bare.worker(smallest):
            assert process.wait(60) == 0
            wait_for(bare.is_settled)
    assert bare.log().count(" prompt tokens") == ROWS
    assert_is_whole(tmp_path)


LONG = "".join(f"Clause {n} runs for a year, and then from month to month.\n" for n in range(24))


def test_a_long_document_goes_through_the_queue_and_resumes_part_by_part(bare, smallest, tmp_path):
    (tmp_path / "lease.pdf").write_bytes(documents.pdf(LONG))
    command = [MLXQ, "extract", "lease.pdf", "-o", "out.jsonl", "--redis", bare.url]
    command += ["--model", "smallest", "--schema", "renews:bool?", "--no-show-schema"]
    command += ["--long", "split", "--chunk-tokens", "100"]
    with bare.worker(smallest, "--max-batch", "1"):
        with subprocess.Popen(command, cwd=tmp_path) as process:
            wait_for(lambda: stored(tmp_path / "out.jsonl", "parts") > 1)
            process.kill()
        subprocess.run(command, cwd=tmp_path, check=True, timeout=300)
        wait_for(bare.is_settled)
    line = json.loads((tmp_path / "out.jsonl").read_text())
    assert (list(line["output"]), line["parts"][-1][1]) == (["renews"], len(line["input"]["text"]))
    # Each part has run once, and so has the check of the merged answer.
    assert len(re.findall(r"job \S+ stop: ", bare.log())) == len(line["parts"]) + 1 > 8


@pytest.mark.long
def test_a_frames_model_stays_loaded_and_an_interrupt_stops_its_jobs(smallest):
    code = f"""
import mlxq, mlxq_api.runners as runners

def interrupt(tally):
    if tally.ran:
        raise KeyboardInterrupt

def extract(**options):
    rows = [{{"text": str(n)}} for n in range(40)]
    return mlxq.extract(rows, model={smallest!r}, max_tokens=50, max_batch=2, **options)

try:
    extract(on_progress=interrupt)
except KeyboardInterrupt:
    (engine,) = runners._loaded._engines.values()
assert [row["error"] for row in extract()] == [None] * 40
assert list(runners._loaded._engines.values()) == [engine]
assert engine.statistics()["generated_tokens"] < 50 * 50
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=300)
    assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr
