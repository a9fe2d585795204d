import pytest

from tests.chaos.batch import run_batch
from tests.chaos.fleet import FAULTS, FAULTS_BEHIND_SENTINEL
from tests.chaos.run import run
from tests.rig.servers import find_valkey


@pytest.mark.parametrize("server", ["redis", "valkey", "sentinel"])
@pytest.mark.long
def test_every_job_ends_once_whatever_goes_wrong(tmp_path, smallest, server):
    if server == "valkey" and not find_valkey():
        pytest.skip("valkey-server is not installed")
    rounds = len(FAULTS_BEHIND_SENTINEL if server == "sentinel" else FAULTS)
    audit, report = run(tmp_path, smallest, 350, rounds, seed=1, lease=2, server=server)
    assert audit.problems == [], "\n".join(report)
    assert audit.injected.total() == rounds
    assert audit.endings["SUCCESS"] > 250
    assert audit.endings["REVOKED"] > 10
    assert audit.counts["retries"] == rounds
    assert audit.counts["jobs_for_models_on_demand"] > 10


@pytest.mark.parametrize("without", ["lease", "atomic_take"])
@pytest.mark.long
def test_the_run_loses_jobs_without(tmp_path, smallest, without):
    audit, _ = run(tmp_path, smallest, 150, len(FAULTS), seed=1, lease=1, without=without)
    assert audit.lost


@pytest.mark.long
def test_a_batch_outlives_the_api_the_worker_and_redis(tmp_path, smallest):
    problems, report = run_batch(tmp_path, smallest, requests=2500, lease=2)
    assert problems == [], "\n".join(report)
