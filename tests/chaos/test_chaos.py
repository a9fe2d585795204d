import pytest

from tests.chaos.fleet import FAULTS
from tests.chaos.run import run


def test_every_job_ends_once_whatever_goes_wrong(tmp_path, smallest):
    audit, report = run(tmp_path, smallest, jobs=350, rounds=len(FAULTS), seed=1, lease=2)
    assert audit.problems == [], "\n".join(report)
    assert audit.injected.total() == len(FAULTS)
    assert audit.endings["SUCCESS"] > 250
    assert audit.endings["REVOKED"] > 10


@pytest.mark.parametrize("without", ["lease", "atomic_take"])
def test_the_run_loses_jobs_without(tmp_path, smallest, without):
    audit, _ = run(tmp_path, smallest, 70, len(FAULTS), seed=1, lease=1, without=without)
    assert audit.lost
