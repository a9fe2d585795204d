"""Which model is loaded when, on a clock that the test turns."""

import itertools
import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlxq_worker.consumer.on_demand.budget import shares_of
from mlxq_worker.consumer.on_demand.policy import PATIENCE_TURNS, Demand, Policy

TURN, LOAD, DRAIN = 30, 3, 2
LIVE, BULK = 0, 3


class Machine:
    """Each second, a model that is ready does a second's work on its jobs."""

    def __init__(self, budget, **sizes):
        self.models = {name: Demand(name, size) for name, size in sizes.items()}
        self.policy, self.budget = Policy(list(self.models.values()), budget, TURN), budget
        self.now, self._until, self._dry_since = 1000, {}, {}
        self.loads, self.worked, self.longest_wait = [], Counter(), Counter()
        self.has_one_long_job = set()

    def run(self, seconds, **priorities):
        for _ in range(seconds):
            self.now += 1
            for name, model in self.models.items():
                self._tend(model, priorities.get(name))
            switch = self.policy.next_switch(self.now)
            for model in switch.unload:
                self.policy.note_unloading(model, self.now)
                self._until[model] = self.now + DRAIN
            if switch.can_load:
                self.policy.note_loading(switch, self.now)
                self._until[switch.model] = self.now + LOAD
                self.loads.append(switch.model.name)
            assert (
                sum(m.nbytes for m in self.models.values() if m.state != "unloaded") <= self.budget
            )

    def loaded(self):
        return {name for name, model in self.models.items() if model.state == "ready"}

    def _tend(self, model, priority):
        if self._until.get(model) == self.now:
            model.state = "ready" if model.state == "loading" else "unloaded"
            model.ready_at, model.load_seconds = self.now, LOAD
        works = model.state == "ready" and priority is not None
        model.queued, model.working = priority, priority if works else None
        is_long = works and model.name in self.has_one_long_job
        model.longest_job = self.now - model.ready_at if is_long else 0
        self.worked[model.name] += works
        if works or priority is None:
            self._dry_since[model] = self.now
        waited = self.now - self._dry_since.setdefault(model, self.now)
        self.longest_wait[model.name] = max(self.longest_wait[model.name], waited)


def test_the_model_that_has_been_idle_longest_makes_room():
    machine = Machine(2, a=1, b=1, c=1)
    for name in "abac":
        machine.run(15, **{name: LIVE})
    assert (machine.loads, machine.loaded()) == (["a", "b", "c"], {"a", "c"})


def test_two_busy_queues_take_whole_turns():
    machine = Machine(1, a=1, b=1)
    machine.run(700, a=BULK, b=BULK)
    assert machine.loads == ["a", "b"] * 10
    assert machine.worked.total() > 0.85 * 700
    assert max(machine.longest_wait.values()) <= TURN + 2 * (LOAD + DRAIN)


def test_callers_who_wait_for_each_answer_cause_no_switch_in_each_gap():
    machine = Machine(1, a=1, b=1)
    for _ in range(60):
        machine.run(1, a=LIVE, b=LIVE)
        machine.run(1, b=LIVE)
    assert len(machine.loads) <= 4


def test_a_live_job_does_not_wait_for_the_turn_of_bulk_work():
    machine = Machine(1, a=1, b=1)
    machine.run(5, a=BULK)
    machine.run(DRAIN + LOAD + 1, a=BULK, b=LIVE)
    assert machine.loaded() == {"b"}


def test_bulk_work_gets_a_turn_beside_endless_live_jobs_but_no_more():
    machine = Machine(1, a=1, b=1, c=1, d=1, live=1)
    machine.run(3000, live=LIVE, **dict.fromkeys("abcd", BULK))
    assert min(machine.worked[name] for name in "abcd") >= 4 * TURN
    assert machine.worked["live"] > 0.7 * 3000
    assert machine.longest_wait["live"] <= TURN + 2 * (LOAD + DRAIN)


def test_a_job_that_is_longer_than_a_turn_gets_twice_as_long_each_time():
    machine = Machine(1, a=1, b=1)
    machine.has_one_long_job.add("a")
    turns = []
    for _ in range(400):
        machine.run(1, a=BULK, b=BULK)
        turns.append("a" in machine.loaded())
    assert [len(list(run)) for is_a, run in itertools.groupby(turns) if is_a][:3] == [30, 60, 120]


@pytest.mark.parametrize("every", [20, 50, 70, 130])
def test_a_long_job_ends_although_live_jobs_keep_taking_the_memory(every):
    machine, longest, due = Machine(1, a=1, b=1), 0, 0
    machine.has_one_long_job.add("a")
    for second in range(6000):
        machine.run(1, a=BULK, b=LIVE if second >= due else None)
        longest = max(longest, machine.models["a"].longest_job)
        if second >= due and "b" in machine.loaded():
            due = second + every
    assert longest >= 400


def test_a_loaded_model_whose_work_comes_back_has_its_turn_first():
    machine = Machine(1, a=1, b=1)
    machine.run(10, b=BULK)
    machine.run(100)
    machine.run(TURN - 1, a=BULK, b=BULK)
    assert machine.loaded() == {"b"}


def test_a_model_that_another_machine_has_loaded_is_loaded_only_to_help_with_a_backlog():
    machine = Machine(1, a=1, b=1)
    machine.models["a"].is_served_elsewhere = True
    machine.run(TURN - 1, a=LIVE)
    assert machine.loads == []
    machine.run(200, a=LIVE, b=BULK)
    assert machine.loads == ["b"]
    machine.run(2 * TURN, a=LIVE)
    assert machine.loaded() == {"a"}


@given(st.integers(0, 10**6), st.integers(2, 5))
def test_whatever_comes_the_budget_holds_and_no_queue_waits_past_the_bound(seed, count):
    dice = random.Random(seed)
    machine = Machine(6, **{str(name): dice.choice([2, 3, 6]) for name in range(count)})
    steady = dice.choice([LIVE, BULK])
    for _ in range(25):
        others = {name: dice.choice([None, LIVE, BULK]) for name in machine.models}
        machine.run(dice.randint(1, 60), **others | {"0": steady})
    assert machine.longest_wait["0"] <= count * ((PATIENCE_TURNS + 1) * TURN + LOAD + DRAIN)


@pytest.mark.parametrize(
    ("weights", "budget", "shares"),
    [
        ([10, 10, 10], 25, [12, 12, 12]),
        ([10, 30], 100, [40, 60]),
        ([20, 20, 160], 200, [100, 100, 200]),
        ([10, 10], 21, [21, 21]),
        ([27, 72, 9], 120, [69, 91, 28]),
    ],
)
def test_a_model_shares_the_budget_with_those_that_fit_beside_it(weights, budget, shares):
    assert list(shares_of(dict(zip("abc", weights, strict=False)), budget).values()) == shares
