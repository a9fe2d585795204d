"""One of a supervisor's models: its process while it is loaded, and its report at all times."""

import logging
import time
from collections import Counter
from dataclasses import replace
from typing import Any

from pydantic import ByteSize

from mlxq.names import QUEUE, for_documents, queue_of, queue_of_kind
from mlxq.settings import Settings
from mlxq.store.store import Store
from mlxq.store.workers import Report
from mlxq.tasks import LANGUAGE
from mlxq_worker.consumer.heartbeat import Heartbeat, claim_hostname
from mlxq_worker.consumer.in_flight import Load
from mlxq_worker.consumer.on_demand.child import CannotLoad, Child, Serve
from mlxq_worker.consumer.on_demand.policy import Demand, State
from mlxq_worker.consumer.places import Places
from mlxq_worker.consumer.worker import identity_of
from mlxq_worker.engine.options import Options

log = logging.getLogger(__name__)

DEATHS_TO_FAIL = 3
"""A model fails once its process has died so many times in a row while it loaded."""
FIRST_PAUSE, LONGEST_PAUSE = 5, 20
"""A model that has failed is tried again after so many seconds, if it has a job."""
HURRIED_SECONDS = 1
"""Jobs of a lower priority get this long to finish once a better one needs their memory."""


class Model(Heartbeat):
    """It reports under one hostname, whether or not a process has it loaded."""

    def __init__(self, store: Store, settings: Settings, options: Options) -> None:
        identity = claim_hostname(store.workers, **identity_of(store, settings, str(options.model)))
        super().__init__(identity, store.workers.report, store.workers.leave)
        self._workers, self._settings, self.options = store.workers, settings, options
        self.name, self.demand = identity.name, Demand(identity.name)
        self.weights: int | None = None
        """It is None until the model has been weighed, and again once it has failed."""
        self.places: Places | None = None
        self._to_leave: Places | None = None
        self.problem: str | None = None
        self.fails_its_jobs = False
        """It is true from a failure until its queues are empty. Later jobs wait for another try."""
        self.child: Child | None = None
        self.loads, self.loading_seconds = 0, 0.0
        self._latest: Report | None = None
        self._deaths = self._failures = 0
        self._changed_at = self._heard_at = time.monotonic()
        self._hand_back_at: float | None = None
        self._is_loading = self._is_hurried = False

    @property
    def state(self) -> State:
        return self.demand.state

    @property
    def may_try_again(self) -> bool:
        pause = min(LONGEST_PAUSE, FIRST_PAUSE * 2 ** min(self._failures - 1, 10))
        return self.state == "failed" and time.monotonic() - self._changed_at > pause

    def queues(self) -> list[str]:
        """Return the queues whose jobs wait for this model, and that no other weights hold."""
        own = list(map(queue_of, self.identity.names))
        own += list(map(for_documents, own)) if self.identity.converts else []
        own += [] if self.identity.named_only else [queue_of_kind(self.kind)]
        return list(
            filter(self.controls().allows, self.places.readable(own) if self.places else own)
        )

    @property
    def is_default(self) -> bool:
        return not self.identity.named_only and bool(
            not self.places or self.places.readable([QUEUE])
        )

    def take_places(self, named_only: bool) -> None:
        """Hold its names for its weights, so that they stay its own while it is not loaded."""
        if self.child and named_only != self.identity.named_only:
            self.unload()
        self.identity = self.identity.model_copy(update={"named_only": named_only})
        if self.places:
            self.places.stop()
        if self.fingerprint and self.state != "failed":
            self.places = Places(self._workers, self, self.identity.names, named_only)

    def hold_places(self) -> None:
        """A model that has failed gives its names up, so that other weights can take them."""
        if self._to_leave:
            self._to_leave.leave()
            self._to_leave, self.waits_for = None, {}
        if places := self.places:
            places.hold()

    def load(self, child: Child, memory: int) -> None:
        own = {"named_only": self.identity.named_only, "memory": ByteSize(memory)}
        child.send(
            Serve(
                self._settings.model_copy(update=own),
                replace(self.options, memory=memory),
                self.identity,
            )
        )
        self.child, self.loads = child, self.loads + 1
        self._move_to("loading")

    def unload(self) -> None:
        if self.child:
            self.child.send(None)
            self._hand_back_at, self._is_hurried = None, False
            self._move_to("unloading")

    def hurry(self) -> None:
        """Cut its drain short."""
        if not self._is_hurried:
            self._hand_back_at, self._is_hurried = time.monotonic() + HURRIED_SECONDS, True

    def fail(self, cause: str) -> None:
        log.error("%s cannot load, so its jobs fail: %s", self.name, cause)
        self.kind, self.problem, self.weights = self.kind or LANGUAGE, cause, None
        self._failures, self.fails_its_jobs = self._failures + 1, True
        self._to_leave, self.places = self.places or self._to_leave, None
        self._move_to("failed")

    def recover(self) -> None:
        self.problem = None
        self._move_to("unloaded")

    def tend(self, has_slept: bool) -> None:
        """Read what its process says, and notice that it has exited or hangs, without Redis."""
        if not (child := self.child):
            return
        now, status, best = time.monotonic(), child.exit_status, list[int]()
        if has_slept:
            self._heard_at = now
        for news in child.news():
            self._heard_at = now
            if isinstance(news, Load):
                best += [] if news.best is None else [news.best]
                self.demand.working = min(best, default=None)
                self.demand.longest_job = news.longest_seconds
            elif isinstance(news, CannotLoad):
                self.problem = news.cause
            else:
                self._hear(news)
        is_stuck = (
            self.state == "unloading" and now - self._changed_at > self._settings.stop_seconds
        )
        if status is not None:
            self._bury(child, status)
        elif is_stuck or now - self._heard_at > self._settings.step_timeout:
            log.warning("the process of %s hangs, and is killed", self.name)
            child.kill()
        elif self._hand_back_at and now >= self._hand_back_at:
            self._hand_back_at = None
            child.send(None)

    def describe(self) -> Report:
        own, latest, child = super().describe(), self._latest, self.child
        is_known = self.weights is not None or self.problem is not None
        now: dict[str, Any] = {
            "state": self.state if is_known else "loading",
            "on_demand": is_known,
            "problem": self.problem if self.state == "failed" else None,
            "loads": self.loads,
            "loading_seconds": round(self.loading_seconds, 3),
            "statistics": latest.statistics | {"pid": child.pid} if latest and child else {},
        }
        if latest:
            now["endings"] = dict(Counter(own.endings) + Counter(latest.endings))
            now["latencies"] = latest.latencies
        return own.model_copy(update=now)

    def _hear(self, report: Report) -> None:
        self._latest = report
        if report.state == "ready" and self.state == "loading":
            self.demand.load_seconds = time.monotonic() - self._changed_at
            self._deaths = self._failures = 0
            self._move_to("ready")
            self.demand.ready_at = self._changed_at
            # Its files may have changed since it was weighed.
            if report.fingerprint != self.fingerprint:
                self.fingerprint = report.fingerprint
                self.take_places(self.identity.named_only)

    def _bury(self, child: Child, status: int) -> None:
        child.close()
        with self._lock:
            self._endings.update(self._latest.endings if self._latest else {})
            self.child = self._latest = self._hand_back_at = None
        self.demand.working, self.demand.longest_job = None, 0
        self._deaths += self.state == "loading" and status != 0
        if self.problem or self._deaths >= DEATHS_TO_FAIL:
            self._deaths = 0
            self.fail(
                self.problem or f"its process ended with status {status} each time that it loaded"
            )
            return
        if status:
            log.warning("the process of %s ended with status %d", self.name, status)
        log.info("%s is unloaded", self.name)
        self._move_to("unloaded")

    def _move_to(self, state: State) -> None:
        now = time.monotonic()
        self.loading_seconds += now - self._changed_at if self._is_loading else 0
        self._is_loading = state == "loading"
        self.demand.state, self._changed_at, self._heard_at = state, now, now
