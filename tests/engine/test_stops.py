"""No stop is lost."""

import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from mlxq import Job
from mlxq_worker.engine.engine import Engine
from mlxq_worker.engine.grammar.compiler import Compiler
from mlxq_worker.engine.options import Options
from mlxq_worker.engine.scheduler import Scheduler
from mlxq_worker.engine.stops import HandedBack
from tests.engine.stepper import generated, plain_tokens, prompt_of, words
from tests.support import ENDLESS, wait_for

endless = Job.parse(ENDLESS)


@pytest.fixture(scope="module")
def engine(tiny):
    with Engine(Options(model=tiny, max_batch=4)) as engine:
        yield engine


def test_stops_that_race_submits_from_other_threads_are_never_lost(engine):
    """Each job is endless, so one whose stop was lost would never give a result."""
    rounds, pairs = 500, 8
    barriers = [threading.Barrier(2) for _ in range(pairs)]

    def submit(pair):
        order, results = random.Random(pair), []
        for turn in range(rounds):
            goes = order.choice(["first", "together", "second"])
            if goes != "first":
                barriers[pair].wait(60)
            future = engine.submit(f"{pair}-{turn}", endless)
            if goes == "first":
                barriers[pair].wait(60)
            results.append(future.result(timeout=30))
        return results

    def stop(pair):
        order = random.Random(pair)
        for turn in range(rounds):
            other_goes = order.choice(["first", "together", "second"])
            if other_goes != "second":
                barriers[pair].wait(60)
            if other_goes == "first" and turn % 10 == 0:
                steps = engine.statistics()["steps"]
                wait_for(lambda steps=steps: engine.statistics()["steps"] > steps + 1)
            engine.stop(f"{pair}-{turn}")
            if other_goes == "second":
                barriers[pair].wait(60)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(2 * pairs) as pool:
            stoppers = [pool.submit(stop, pair) for pair in range(pairs)]
            results = [result for some in pool.map(submit, range(pairs)) for result in some]
            assert [stopper.result() for stopper in stoppers] == [None] * pairs
    finally:
        sys.setswitchinterval(interval)
    assert [result.finish_reason for result in results] == ["revoked"] * 4000
    assert any(result.text for result in results)
    assert not all(result.text for result in results)


def test_a_stop_sent_before_submit_is_not_lost_and_holds_for_later_attempts(engine):
    engine.stop("early")
    for _ in range(2):
        result = engine.submit("early", endless).result(30)
        assert (result.finish_reason, result.usage.completion_tokens) == ("revoked", 0)


def test_a_shutdown_stop_belongs_to_one_attempt(engine):
    job = Job(prompt="a", max_tokens=2)
    engine.stop("again", "shutdown")
    with pytest.raises(HandedBack):
        engine.submit("again", job).result(30)
    assert engine.submit("again", job).result(30).finish_reason == "length"


def test_a_job_stops_while_its_grammar_is_still_compiling(engine, monkeypatch):
    release, build = threading.Event(), Compiler._build
    monkeypatch.setattr(Compiler, "_build", lambda *args: (release.wait(), build(*args))[1])
    try:
        slow, *_ = (engine.submit(f"slow{i}", Job(prompt="a", regex=f"a+{i}")) for i in range(8))
        assert engine.submit("other", Job(prompt="a", max_tokens=2)).result(30).text
        engine.stop("slow0")
        assert slow.result(30).finish_reason == "revoked"
    finally:
        release.set()


def test_one_id_cannot_be_in_the_engine_twice(engine):
    first = engine.submit("twin", endless)
    with pytest.raises(ValueError, match="in the engine already"):
        engine.submit("twin", Job(prompt="other settings"))
    engine.stop("twin")
    assert first.result(30).finish_reason == "revoked"


def test_a_job_revoked_in_a_long_prefill_leaves_at_the_next_step(batch, tiny):
    long = batch.add(prompt=words(3000), max_tokens=5)
    mate = batch.add(prompt="Hello", max_tokens=12)
    batch.step(3)
    assert 0 < long.computed < 3000
    batch.stops.set(long.id, "revoked")
    batch.step()
    assert long.future.result(0).finish_reason == "revoked"
    batch.finish()
    assert generated(mate) == plain_tokens(tiny, prompt_of(mate), 12)


def test_a_stop_that_arrives_during_the_last_step_wins(batch):
    sequence = batch.add(prompt="a", max_tokens=1)
    batch.step()
    batch.stops.set(sequence.id, "revoked")
    (result,) = batch.finish(sequence)
    assert result.finish_reason == "revoked"
    assert result.text


def test_closing_hands_back_running_and_later_jobs(tiny):
    with Engine(Options(model=tiny)) as engine:
        running = engine.submit("a", endless)
        wait_for(lambda: engine.statistics()["steps"])
    for future in (running, engine.submit("b", endless)):
        with pytest.raises(HandedBack):
            future.result(0)


def test_an_engine_that_dies_says_so_and_hands_back_its_jobs(tiny, monkeypatch):
    died = threading.Event()
    with Engine(Options(model=tiny), on_death=died.set) as engine:
        running = engine.submit("a", endless)
        wait_for(lambda: engine.statistics()["steps"])
        monkeypatch.setattr(Scheduler, "admit", lambda self: 1 / 0)
        with pytest.raises(HandedBack):
            running.result(30)
        assert died.is_set()
        with pytest.raises(HandedBack):
            engine.submit("b", endless).result(0)
