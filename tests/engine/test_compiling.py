"""The order in which constraints are compiled."""

import threading
from concurrent.futures import wait

from mlxq import Job
from mlxq_worker.engine.sequence import Sequence
from tests.engine.stepper import Stepper
from tests.support import wait_for


def test_a_flood_of_new_constraints_holds_up_no_other_caller_and_stopped_ones_are_dropped(
    smallest, monkeypatch
):
    batch, release, built = Stepper(smallest), threading.Event(), []
    build = batch.compiler._build

    def slowly(name, source):
        built.append(source)
        if source in ("flood0", "flood1"):
            release.wait()
        return build(name, source)

    def start(regex, priority):
        return batch._preparer.start(Sequence("job", Job(prompt="a", regex=regex), (priority, 0)))

    monkeypatch.setattr(batch.compiler, "_build", slowly)
    flood = [start("flood0", 9), start("flood1", 9)]
    try:
        wait_for(lambda: len(built) == 2)
        flood += [start(f"flood{n}", 9) for n in range(2, 50)]
        # The second is a constraint that the flood has queued, so that one moves up too.
        assert not wait([start("live", 0), start("flood40", 0)], 60).not_done
        assert sorted(built) == ["flood0", "flood1", "flood40", "live"]
        for stopped in flood[2:-1]:
            stopped.cancel()
    finally:
        release.set()
    assert flood[-1].result(60).constraint
    assert built[4:] == ["flood49"]
