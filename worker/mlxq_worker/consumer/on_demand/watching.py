"""Keeps a supervisor's picture of Redis up to date, so that its own loop never waits for Redis."""

import functools
import math
import time

from mlxq.store.store import Store
from mlxq.store.workers import CLAIM_SECONDS, Report
from mlxq_worker.consumer.on_demand.model import Model
from mlxq_worker.consumer.on_demand.router import Router

FRESH_SECONDS = 1


class Watcher:
    """Each method that calls Redis is repeated on a thread of its own."""

    def __init__(self, store: Store, models: list[Model], router: Router) -> None:
        self._store, self._models, self._router = store, models, router
        self._others: list[Report] = []
        self._looked_at = -math.inf
        self._reported: dict[Model, str] = {}
        self._to_claim: Model | None = None
        self._claimed: tuple[Model | None, float] = None, 0
        self.being_weighed: list[Model] = []

    @property
    def is_fresh(self) -> bool:
        return time.monotonic() - self._looked_at < FRESH_SECONDS

    def has_claimed(self, model: Model) -> bool:
        """Return whether this machine may load it. If not, ask for that, and call again soon."""
        self._to_claim = model
        return self._holds_claim(model)

    def to_try_again(self) -> list[Model]:
        return [m for m in self._models if m.demand.queued is not None and m.may_try_again]

    def report(self) -> None:
        for model in self._models:
            self._reported[model] = model.report().state

    def look_around(self) -> None:
        own = {model.identity.hostname for model in self._models}
        self._others = [each for each in self._store.workers.live() if each.hostname not in own]
        for model in self._models:
            before, controls = model.controls(), self._store.controls.of(model.identity.hostname)
            if controls != before:
                model.controls = functools.partial(controls.model_copy, deep=False)
                model.report()

    def look_at_queues(self) -> None:
        if any(self._reported.get(model) != model.state for model in self._models):
            self.report()
        queues = {model: model.queues() for model in self._models}
        backlogs = self._store.broker.backlogs([queue for own in queues.values() for queue in own])
        has_claimed = (wanted := self._to_claim) and self._claim(wanted)
        loaded = {q for each in self._others if each.has_its_model for q in each.queues}
        served = {q for each in self._others if not each.problem for q in each.queues}
        doomed = []
        for model, own in queues.items():
            best = {queue: best for queue in own if (best := backlogs[queue].best) is not None}
            model.demand.is_served_elsewhere = bool(best) and best.keys() <= loaded
            model.demand.queued = min(best.values(), default=None)
            is_tried = (
                model.may_try_again or model in self.being_weighed or model.weights is not None
            )
            model.fails_its_jobs &= bool(best)
            if model.state == "failed" and model.fails_its_jobs and not is_tried:
                doomed += [queue for queue in own if queue not in served]
        self._router.doomed, self._looked_at = doomed, time.monotonic()
        if has_claimed:
            self._claimed = wanted, self._looked_at + CLAIM_SECONDS / 2

    def _holds_claim(self, model: Model) -> bool:
        return self._claimed[0] is model and time.monotonic() < self._claimed[1]

    def _claim(self, model: Model) -> bool:
        """Another machine may have loaded it since the last look, so this looks again."""
        self._to_claim = None
        if not self._store.workers.claim_loading(model.name, model.identity.hostname):
            return False
        self.look_around()
        return True
