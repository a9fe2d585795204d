from mlxq_worker.engine import stops as module
from mlxq_worker.engine.stops import Stops


def test_a_revoke_outlives_an_attempt_and_a_shutdown_does_not():
    stops = Stops()
    stops.set("a", "revoked")
    stops.set("b", "shutdown")
    assert [stops.reason(job) for job in "abc"] == ["revoked", "shutdown", None]
    stops.end_attempt("a")
    stops.end_attempt("b")
    assert [stops.reason(job) for job in "ab"] == ["revoked", None]


def test_a_revoke_beats_a_shutdown():
    stops = Stops()
    stops.set("a", "revoked")
    stops.shut_down()
    assert [stops.reason(job) for job in "ab"] == ["revoked", "shutdown"]


def test_a_revoke_is_forgotten_only_when_results_would_be(monkeypatch):
    stops = Stops()
    monkeypatch.setattr(module, "RESULT_SECONDS", 100)
    for now, job in ((0, "old"), (50, "recent"), (120, "new")):
        monkeypatch.setattr(module.time, "monotonic", lambda now=now: now)
        stops.set(job, "revoked")
    assert [stops.reason(job) for job in ("old", "recent")] == [None, "revoked"]
