"""Decides which model to load next, and which to unload for it. It does no I/O.

A priority here is the index of one of the broker's lists, so 0 is the best.
"""

import math
from dataclasses import dataclass, field
from typing import Literal

PATIENCE_TURNS = 4
"""Better priorities keep a model waiting for at most so many turns."""

State = Literal["loading", "ready", "unloading", "unloaded", "failed"]


@dataclass(eq=False)
class Demand:
    """What the policy knows of one model."""

    name: str
    nbytes: int = 0
    state: State = "unloaded"
    queued: int | None = None
    working: int | None = None
    """The best priority among its queued jobs, and among those that its worker has."""
    longest_job: float = 0
    is_served_elsewhere: bool = False
    """Whether other workers have it loaded, and read all of its queues that have jobs."""

    ready_at: float = 0
    """When its turn began: as it was loaded, or as work came again after a long gap."""
    load_seconds: float = 0
    busy_at: float = -math.inf
    priority: float = math.inf
    """When it last had work, and that work's best priority."""
    backlog_since: float | None = None
    waiting_since: float | None = None
    """Since when its queues have had jobs, and since when those have lacked a whole turn."""
    is_owed_its_turn: bool = False
    long_turn: float = 0
    """A job that a switch has cut short may keep the model for so long in its next turn."""

    @property
    def is_busy(self) -> bool:
        return self.working is not None or self.queued is not None


@dataclass
class Switch:
    model: Demand | None = None
    """The model to load. It has room once `unload` is empty and none is unloading."""
    unload: list[Demand] = field(default_factory=list)
    can_load: bool = False
    is_owed: bool = False


class Policy:
    def __init__(self, models: list[Demand], budget: int, turn: float) -> None:
        self._models, self._budget, self._turn = models, budget, turn
        self._owed_at = -math.inf

    def next_switch(self, now: float) -> Switch:
        """Call this often, with each model's jobs up to date. One model at a time gets room."""
        for model in self._models:
            self._observe(model, now)
        unloaded = [m for m in self._models if m.state == "unloaded" and m.queued is not None]
        waiting = [model for model in unloaded if not model.is_served_elsewhere]
        waiting.sort(key=lambda m: (m.priority, m.waiting_since))
        if owed := [model for model in waiting if self._is_owed(model, now)]:
            return self._room_for(min(owed, key=lambda m: m.waiting_since or 0), now, is_owed=True)
        if waiting:
            return self._room_for(waiting[0], now)
        # Other workers have these loaded, and have not kept up for a whole turn.
        behind = [m for m in unloaded if now - (m.backlog_since or now) >= self._turn]
        return self._room_for(behind[0], now) if behind else Switch()

    def note_loading(self, switch: Switch, now: float) -> None:
        assert switch.model
        switch.model.state, switch.model.is_owed_its_turn = "loading", switch.is_owed
        self._owed_at = now if switch.is_owed else self._owed_at

    def note_unloading(self, model: Demand, now: float) -> None:
        had = now - model.ready_at
        is_outranked = any(m.is_busy and m.priority < model.priority for m in self._models)
        if had >= self._turn:
            cuts_a_job_short = model.longest_job >= had / 2
            model.long_turn = max(model.long_turn, 2 * model.longest_job) * cuts_a_job_short
            # Only a turn that it is owed protects such a job from better priorities.
            if not (cuts_a_job_short and is_outranked) or model.is_owed_its_turn:
                model.waiting_since = now
        model.state = "unloading"

    def _observe(self, model: Demand, now: float) -> None:
        if model.is_busy:
            if model.state == "ready" and now - model.busy_at > self._turn / 3:
                model.ready_at = now
            model.busy_at = now
            model.priority = min(each for each in (model.queued, model.working) if each is not None)
        model.backlog_since = None if model.queued is None else model.backlog_since or now
        is_served = model.is_served_elsewhere and model.state == "unloaded"
        model.waiting_since = (
            (model.waiting_since or now) if model.is_busy and not is_served else None
        )

    def _is_owed(self, model: Demand, now: float) -> bool:
        """Owed turns are rare enough that better priorities still get most of the time."""
        long_ago = now - PATIENCE_TURNS * self._turn
        is_outranked = any(
            m.priority < model.priority and m.busy_at > long_ago for m in self._models
        )
        return (
            is_outranked and max(model.waiting_since or now, self._owed_at + self._turn) <= long_ago
        )

    def _room_for(self, wanted: Demand, now: float, is_owed: bool = False) -> Switch:
        def used(*states: State) -> int:
            return sum(model.nbytes for model in self._models if model.state in states)

        lacking = used("loading", "ready") + wanted.nbytes - self._budget
        if lacking <= 0:
            return Switch(wanted, [], lacking + used("unloading") <= 0, is_owed)
        ready = [
            m
            for m in self._models
            if m.state == "ready" and self._gives_way(m, wanted, now, is_owed)
        ]
        # The one that has been idle longest goes first, and then the busy one that matters least.
        ready.sort(key=lambda m: (m.is_busy, -m.priority if m.is_busy else m.busy_at, m.ready_at))
        chosen: list[Demand] = []
        while ready and sum(model.nbytes for model in chosen) < lacking:
            chosen.append(ready.pop(0))
        if sum(model.nbytes for model in chosen) < lacking:
            return Switch(wanted)
        for model in chosen[-2::-1]:  # A large one may have made the earlier ones needless.
            if sum(each.nbytes for each in chosen) - model.nbytes >= lacking:
                chosen.remove(model)
        return Switch(wanted, chosen, is_owed=is_owed)

    def _gives_way(self, model: Demand, wanted: Demand, now: float, is_owed: bool) -> bool:
        idle, had = now - model.busy_at, now - model.ready_at
        if wanted.is_served_elsewhere:
            return idle >= self._turn
        # A caller who waits for each answer leaves gaps, and a switch in each would thrash.
        gap = (
            self._turn / 3
            if model.priority < wanted.priority
            else min(max(1, model.load_seconds), self._turn / 3)
        )
        if not model.is_busy and idle >= gap:
            return True
        has_long_job = model.longest_job >= had / 2 and had < model.long_turn
        has_had_its_turn = had >= self._turn and not has_long_job
        if wanted.priority < model.priority:
            return has_had_its_turn or not model.is_owed_its_turn
        return has_had_its_turn and (is_owed or wanted.priority == model.priority)
