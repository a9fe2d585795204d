"""What an operator sees of a run or a batch, and pausing and cancelling one."""

import json

import httpx
import pytest

from mlxq.errors import SetupError
from mlxq.progress import id_of_run
from mlxq.store.operating.runs import RunReport, Runs
from tests.integration.test_batches import ended, endless, line, lines_of, start
from tests.rig.apis import ApiProcess
from tests.support import wait_for

NAME = "<b>out.jsonl"


def run_when(store, condition):
    return wait_for(lambda: next(filter(condition, Runs(store).latest()), None))


def errors_in(folder):
    lines = map(json.loads, (folder / NAME).read_text().splitlines())
    return [each["error"] and each["error"]["code"] for each in lines]


def test_a_paused_run_waits_alone_and_then_shows_its_failures(
    bare, store, operate, extract, smallest
):
    with extract() as command:
        run = run_when(store, lambda run: run.rows == 60)
        assert f"The run {NAME} is paused" in operate("pause", "--run", NAME)[1]
        with bare.worker(smallest), bare.api() as url:
            wait_for(lambda: len(operate.rows("jobs", "--run", NAME, "--state", "paused")) == 20)
            assert bare.send(
                {"prompt": "a", "max_tokens": 1}, queue="mlxq.smallest", priority=9
            ).get(60)
            wait_for(lambda: f"mlxq resume --run {run.id}" in extract.said())
            assert (run_when(store, bool).state, run_when(store, bool).done) == ("paused", 0)
            operate("resume", "--run", run.id)
            assert command.wait(60) == 1
            metrics = httpx.get(f"{url}/metrics").text
    (shown,) = operate.rows("status")[0]["runs"]
    assert (shown["state"], shown["done"], shown["failed"]) == ("finished", 60, 6)
    assert shown["failures"]["context_exceeded"]["rows"] == [f"line {n}" for n in range(10, 61, 10)]
    assert "6 row(s) failed as context_exceeded: line 10, line 20" in operate("status")[1]
    assert (
        f'mlxq_run_failures{{code="context_exceeded",name="{NAME}",run="{run.id}"}} 6.0' in metrics
    )
    assert "has ended already" in operate("pause", "--run", NAME)[1]
    failed = operate.rows("jobs", "--run", NAME, "--state", "failed")
    assert (len(failed), "--retry-failed" in operate("retry", failed[0]["id"])[1]) == (6, True)
    with extract() as again:  # It has nothing to run, and still knows its failures.
        again.wait(60)
    assert (run_when(store, bool).done, run_when(store, bool).failed) == (60, 6)


@pytest.mark.parametrize("has_died", [False, True])
@pytest.mark.long
def test_a_cancelled_run_fails_no_row_and_goes_on_later(
    bare, store, operate, extract, smallest, has_died, monkeypatch
):
    with extract() as command:
        wait_for(lambda: len(operate.rows("jobs")) == 20)
        if has_died:
            command.kill()
            monkeypatch.setattr("mlxq.store.operating.runs.LIVE_SECONDS", 0)
            assert run_when(store, bool).state == "died"
            assert "has died" in operate("status")[1]
        assert "is cancelled" in operate("cancel", NAME)[1]
        assert command.wait(60) == (-9 if has_died else 3)
    assert run_when(store, bool).state == "cancelled"
    assert {job["state"] for job in operate.rows("jobs")} == {"revoked"}
    with bare.worker(smallest), extract() as command:
        assert command.wait(60) == 1
    assert errors_in(bare.folder) == ([None] * 9 + ["context_exceeded"]) * 6


def test_a_batch_is_shown_paused_and_cancelled_like_a_run(bare, store, operate, smallest):
    with (
        bare.worker(smallest, "--name", "tiny"),
        ApiProcess(bare.folder / "api.log", bare.url) as api,
    ):
        operate("pause", "tiny")
        batch = start(api, [line("a"), line("b", temperature=-1), endless("c")])
        assert run_when(store, bool).paused_by == "the queue mlxq.tiny"
        assert "the queue mlxq.tiny is paused" in operate("resume", "--run", batch.id)[1]
        operate("resume", "tiny")
        run = run_when(store, lambda run: run.done == 2)
        assert (run.kind, run.rows, run.failures["invalid_job"].rows) == ("batch", 3, ["request 2"])
        operate("cancel", batch.id)
        batch = ended(api, batch)
        assert (batch.status, list(lines_of(api, batch.output_file_id))) == ("cancelled", ["a"])
        assert lines_of(api, batch.error_file_id)["c"]["error"]["code"] == "batch_cancelled"
    assert (run_when(store, bool).state, run_when(store, bool).failed) == ("cancelled", 1)


def test_a_path_names_only_the_run_that_writes_it(store, tmp_path):
    runs, paths = Runs(store), [tmp_path / each / "out.csv" for each in "xy"]
    for path in paths:
        runs.begin(RunReport(id=id_of_run(path), name=path.name))
    assert [runs.find(str(path)).id for path in paths] == list(map(id_of_run, paths))
    for named, said in ((tmp_path / "z/out.csv", "no run has"), ("out.csv", "several runs")):
        with pytest.raises(SetupError, match=said):
            runs.find(str(named))
