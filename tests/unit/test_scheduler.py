"""The scheduler, with no model: its caches only count tokens."""

import itertools
import random
import subprocess
import sys
from concurrent.futures import Future
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlxq import Job, JobError
from mlxq_worker.engine.cache.chunks import Snapshot
from mlxq_worker.engine.cache.memory import Footprint
from mlxq_worker.engine.forecast import UNKNOWN_TEXT
from mlxq_worker.engine.limits import BatchSize, Limits
from mlxq_worker.engine.prompt.template import Prompt
from mlxq_worker.engine.scheduler import MAX_SCORES, Scheduler, share_budget
from mlxq_worker.engine.sequence import Sequence, Status
from mlxq_worker.engine.slots import TURN_STEPS
from mlxq_worker.engine.stops import Stops

SHARED = [7] * 100
BROKEN = JobError("engine_error", "the step raised")


def generation(tokens, answer=1):
    prompt = Prompt(tokens, phase=None, opening=0)
    fields = {"prompt_length": len(tokens), "generated": 0, "finish": None, "answer": answer}
    fields |= {"constraint": None, "binding": None, "tokens_left": 2048}
    return SimpleNamespace(prompt=prompt, tokens=list(tokens), **fields)


def running(rank, pending, computed=0, **fields):
    prepared = generation([0] * (computed + pending))
    return Sequence("", Job(prompt="a"), rank, prepared=prepared, computed=computed, **fields)


class CountingCaches:
    """Each token takes one byte."""

    def __init__(self, rewinds):
        self.rewinds, self.lengths = rewinds, {}

    @property
    def nbytes(self):
        return sum(self.lengths.values())

    def join(self, job_id, length, prefix, shared):
        assert job_id not in self.lengths
        self.lengths[job_id] = shared
        return shared

    def make_room(self, tokens, footprint, limit):
        return self.nbytes + sum(tokens.values()) <= limit

    def earliest(self, job_id):
        return 0

    def leave(self, job_id):
        del self.lengths[job_id]

    def snapshot(self, job_id, length):
        assert length == self.lengths[job_id] or (self.rewinds and length < self.lengths[job_id])
        return Snapshot(length, length, [])


class Rig:
    """Plays the loop's part, and appends a zero wherever the model would sample."""

    def __init__(self, slots=4, tokens=64, memory=10**6, refill_seconds=0, rewinds=True):
        self.caches, self.stops, self.exits = CountingCaches(rewinds), Stops(), {}
        limits = Limits(slots, tokens, memory, 10**6, refill_seconds)
        self.scheduler = Scheduler(self.caches, Footprint(1, 0), limits, self.stops)
        self._serial = itertools.count()

    def add(self, tokens=(1,), answer=1000, priority=0, preparing=None, tenant=None):
        serial = next(self._serial)
        sequence = Sequence(str(serial), Job(prompt="a", tenant=tenant), (priority, serial))
        if preparing is None:
            preparing = Future()
            preparing.set_result(generation(list(tokens), answer))
        self.scheduler.add(sequence, preparing)
        return sequence

    def schedule(self):
        self.exits |= dict(self.scheduler.retire())
        self.scheduler.admit()
        return self.scheduler.share(self.with_slots(), self.scheduler.room())

    def with_slots(self):
        return [each for each in self.scheduler.running if not each.gives_way]

    def step(self, times=1):
        for _ in range(times):
            for sequence, count in self.schedule():
                self.caches.lengths[sequence.id] += count
                self.scheduler.advance(sequence, count)
                if sequence.computed == sequence.length:
                    sequence.generation.tokens.append(0)
                    sequence.generation.generated += 1
                    if sequence.generation.generated == sequence.generation.answer:
                        sequence.generation.finish = "stop"
                        self.scheduler.finish(sequence)


def test_the_scheduler_imports_no_model_library():
    code = "import sys, mlxq_worker.engine.scheduler; print({'mlx', 'xgrammar'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_sequences_are_admitted_by_priority_and_then_by_arrival():
    rig = Rig(slots=1)
    sequences = [rig.add(answer=1, priority=priority) for priority in (9, 3, 0, 3)]
    rig.step(5)
    assert list(rig.exits) == [sequences[i] for i in (2, 1, 3, 0)]


def test_tenants_take_turns_for_a_slot_and_the_wait_is_reported():
    rig = Rig(slots=1)
    sequences = [rig.add(answer=1, tenant=tenant) for tenant in "aaaabb"]
    rig.step(7)
    assert "".join(each.job.tenant for each in rig.exits) == "ababaa"
    last = sequences[3]
    last.prepared = None
    assert last.result("m", "stop").timing.queued == last.admitted_at - last.submitted_at > 0


def test_a_sequence_that_is_still_being_prepared_holds_no_other_back():
    rig, preparing = Rig(slots=1), Future()
    slow, quick = rig.add(preparing=preparing), rig.add()
    rig.step()
    assert (slow.status, quick.status) == (Status.PREPARING, Status.RUNNING)
    rig.stops.set(slow.id, "revoked")
    rig.step()
    assert (rig.exits, preparing.cancelled()) == ({slow: "revoked"}, True)


@pytest.mark.parametrize(
    ("error", "code"), [(JobError("too_large", ""), "too_large"), (KeyError(), "engine_error")]
)
def test_an_error_in_preparing_ends_the_sequence(error, code):
    rig, preparing = Rig(), Future()
    preparing.set_exception(error)
    sequence = rig.add(preparing=preparing)
    rig.step()
    assert (rig.exits, sequence.error.code) == ({sequence: "finished"}, code)


def test_a_stop_beats_an_answer_that_is_finished_but_not_retired():
    rig = Rig()
    sequence = rig.add(answer=1)
    rig.step()
    assert (sequence.status, rig.caches.nbytes) == (Status.FINISHED, 0)
    rig.stops.set(sequence.id, "revoked")
    rig.step()
    assert rig.exits == {sequence: "revoked"}


def test_draining_hands_back_only_the_sequences_that_were_never_admitted():
    rig = Rig(slots=1)
    first, second = rig.add(), rig.add()
    rig.step()
    rig.stops.drain()
    rig.step()
    assert (first.status, rig.exits) == (Status.RUNNING, {second: "shutdown"})


def test_a_sequence_waits_for_memory_and_the_last_is_preempted_when_it_runs_out():
    rig = Rig(memory=5 * UNKNOWN_TEXT // 2)
    first, second, third = (rig.add(answer=2 * UNKNOWN_TEXT) for _ in range(3))
    rig.step()
    assert (second.status, third.status) == (Status.RUNNING, Status.WAITING)
    rig.step(5 * UNKNOWN_TEXT // 4)
    assert (first.status, second.status, second.computed) == (Status.RUNNING, Status.PREEMPTED, 0)
    assert rig.scheduler.counts["preemptions"] > 0
    rig.step(6 * UNKNOWN_TEXT)
    assert list(rig.exits.items()) == [(each, "finished") for each in (first, second, third)]


@pytest.mark.parametrize(
    ("answer", "tenant", "admitted"), [(90, None, 8), (600, None, 3), (90, "b", 2)]
)
def test_admission_goes_by_the_tenants_recent_answers(answer, tenant, admitted):
    rig = Rig(slots=8, memory=2400)
    rig.add(answer=answer)
    rig.step(answer + 1)
    for _ in range(8):
        rig.add(tenant=tenant)
    rig.step()
    assert len(rig.scheduler.running) == admitted


def test_a_freed_slot_is_kept_for_the_job_that_is_being_fetched():
    rig = Rig(slots=1, refill_seconds=60)
    rig.add(answer=1)
    bulk = rig.add(priority=9)
    rig.step(3)
    assert bulk.status is Status.WAITING
    live = rig.add(priority=1)
    rig.step()
    assert (live.status, bulk.status) == (Status.RUNNING, Status.WAITING)


@pytest.mark.parametrize("rewinds", [True, False])
def test_sequences_wait_for_a_prefix_that_another_is_computing(rewinds):
    rig = Rig(rewinds=rewinds)
    leader, *followers = (rig.add([*SHARED, i]) for i in range(3))
    rig.step(2)
    assert [each.status for each in followers] == [Status.WAITING] * 2
    rig.step()
    assert [each.cached for each in (leader, *followers)] == [0, 100, 100]


def test_after_a_failed_step_its_sequences_run_alone_and_only_the_cause_fails():
    rig = Rig()
    innocent, cause = rig.add(), rig.add()
    rig.scheduler.recover([sequence for sequence, _ in rig.schedule()], BROKEN)
    assert rig.caches.lengths == {}
    assert rig.schedule() == [(innocent, 1)]
    rig.step()
    assert rig.schedule() == [(cause, 1)]
    rig.scheduler.recover([cause], BROKEN)
    rig.step()
    assert (list(rig.exits), cause.error, innocent.status) == ([cause], BROKEN, Status.RUNNING)


def test_a_wrong_length_or_status_is_caught():
    rig = Rig(slots=1)
    admitted, waiting = rig.add([1, 2]), rig.add()
    rig.schedule()
    with pytest.raises(AssertionError, match="ran past its tokens"):
        rig.scheduler.advance(admitted, 3)
    with pytest.raises(AssertionError, match="ran without a cache"):
        rig.scheduler.advance(waiting, 1)
    with pytest.raises(AssertionError, match="went from"):
        waiting.move_to(Status.PREEMPTED)


@given(st.integers(0, 10**6), st.integers(1, 6), st.integers(300, 2000), st.booleans())
def test_whatever_happens_every_sequence_leaves_and_no_cache_leaks(seed, slots, memory, rewinds):
    rig, dice, sequences = Rig(slots, memory=memory, rewinds=rewinds), random.Random(seed), []
    for _ in range(30):
        tokens = SHARED[: dice.choice([0, 40, 100])] + [dice.randrange(3)] * dice.randint(1, 60)
        sequences.append(rig.add(tokens, dice.randint(1, 9), dice.choice([0, 9])))
        if dice.random() < 0.2:
            rig.stops.set(dice.choice(sequences).id, "revoked")
        if dice.random() < 0.1:
            rig.scheduler.recover([sequence for sequence, _ in rig.schedule()], BROKEN)
        rig.step()
        assert rig.caches.lengths == {each.id: each.computed for each in rig.scheduler.running}
        assert len(rig.with_slots()) <= slots
    rig.step(400)
    assert (set(rig.exits), rig.caches.lengths) == (set(sequences), {})


def test_those_nearest_to_sampling_go_first():
    old, long, short, decoding = (running((0, i), n) for i, n in enumerate((900, 500, 20, 1)))
    shares = share_budget([old, long, short, decoding], 100)
    assert dict(shares) == {old: 25, long: 54, short: 20, decoding: 1}


def test_a_long_prompt_does_not_starve_behind_short_ones():
    old = running((0, 0), 1000)
    assert dict(share_budget([old, *(running((0, i), 10) for i in range(1, 99))], 100))[old] == 25


def test_a_long_prompt_does_not_starve_behind_an_older_job_with_forced_text():
    old, long = running((0, 0), 3), running((0, 1), 1000)
    others = [running((0, i), 10) for i in range(2, 99)]
    assert dict(share_budget([old, long, *others], 100))[long] == 25


def test_a_better_priority_is_prefilled_first_and_the_oldest_keeps_a_share():
    bulk, live = running((9, 0), 400), running((0, 1), 500)
    assert dict(share_budget([bulk, live], 100)) == {live: 75, bulk: 25}


def test_a_better_priority_takes_a_slot_at_the_next_step_and_costs_no_cache():
    rig = Rig(slots=2)
    older, newer = rig.add(priority=9), rig.add(priority=9)
    rig.step(3)
    live = rig.add(answer=2)
    rig.step()
    assert (rig.with_slots(), newer.status, newer.computed) == ([live, older], Status.RUNNING, 3)
    rig.step(2)
    assert (list(rig.exits), rig.with_slots()) == ([live], [older, newer])


def test_an_equal_priority_takes_no_slot():
    rig = Rig(slots=1)
    first = rig.add(priority=3)
    rig.step()
    rig.add(priority=3)
    rig.step(20)
    assert (rig.scheduler.running, first.generation.generated) == ([first], 21)


def test_a_job_that_gives_way_ends_although_better_ones_never_do():
    rig = Rig(slots=2)
    bulk = [rig.add(answer=5, priority=9) for _ in range(2)]
    rig.step()
    live = [rig.add() for _ in range(2)]
    rig.step(5 * TURN_STEPS)
    assert list(rig.exits) == bulk
    assert all(each.generation.generated >= 4 * TURN_STEPS for each in live)


def test_a_better_priority_takes_the_memory_of_a_lower_one_but_not_for_ever(monkeypatch):
    rig = Rig(slots=2, memory=200)
    bulk = rig.add([1] * 120, answer=30, priority=9)
    rig.step(3)
    live = rig.add([2] * 120, answer=30)
    rig.step(4)
    assert (live.generation.generated > 0, bulk.status) == (True, Status.PREEMPTED)
    monkeypatch.setattr("mlxq_worker.engine.slots.LONGEST_WITHOUT_CACHE", 0)
    later = [rig.add([3] * 120, answer=30) for _ in range(3)]
    rig.step(200)
    assert list(rig.exits) == [live, bulk, *later]


def test_a_time_limit_leaves_out_the_time_in_which_a_job_gave_way(monkeypatch):
    rig, clock = Rig(slots=1), [1000.0]
    monkeypatch.setattr("time.monotonic", lambda: clock[0])
    bulk = rig.add(priority=9)
    bulk.time_limit = 10
    rig.step()
    rig.add()
    for _ in range(4 * TURN_STEPS):
        clock[0] += 1
        rig.step()
    assert not rig.exits
    for _ in range(8 * TURN_STEPS):
        clock[0] += 1
        rig.step()
    assert rig.exits == {bulk: "timeout"}


def test_a_pause_hands_back_only_a_job_that_has_not_begun():
    rig = Rig(slots=1)
    begun, waiting = rig.add(), rig.add()
    rig.step()
    for each in (begun, waiting):
        rig.stops.set(each.id, "paused")
    rig.step()
    assert (rig.exits, begun.status) == ({waiting: "shutdown"}, Status.RUNNING)


def test_an_isolated_sequence_runs_by_itself():
    isolated = running((0, 1), 5, is_isolated=True)
    assert share_budget([running((0, 0), 1), isolated], 100) == [(isolated, 5)]


def test_a_very_long_prompt_takes_smaller_chunks():
    ((_, count),) = share_budget([running((0, 0), 5000, computed=100_000)], 2048)
    assert 0 < count * 105_000 <= MAX_SCORES


@given(st.lists(st.integers(1, 300), min_size=1, max_size=40), st.integers(1, 500))
def test_the_budget_is_used_up_and_never_passed(pending, budget):
    shares = share_budget([running((0, i), n) for i, n in enumerate(pending)], budget)
    assert sum(count for _, count in shares) == min(budget, sum(pending))
    assert all(0 < count <= sequence.pending for sequence, count in shares)


def test_a_batch_that_ran_out_of_memory_is_halved_and_grows_back():
    size = BatchSize(64, 768)
    assert size.shrink(jobs=40)
    assert (size.jobs, size.tokens) == (20, 384)
    for _ in range(5 * BatchSize.CALM_STEPS):
        size.step_fitted()
    assert (size.jobs, size.tokens) == (64, 768)


def test_a_job_that_has_to_leave_again_at_once_has_not_begun():
    rig = Rig()
    first, second = rig.add(), rig.add([2])
    rig.caches.make_room = lambda tokens, *_: len(tokens) == 1
    rig.step(3)
    assert (first.admitted_at is None, second.admitted_at is None) == (False, True)
    assert rig.scheduler.counts["prompt_tokens"] == 1
