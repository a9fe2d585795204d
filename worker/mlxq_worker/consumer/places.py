"""The names that this worker may answer to. One name, and the default's place, is one model."""

import logging
import threading
import time

from mlxq.names import DOCUMENTS, QUEUE, queue_of, queue_of_kind
from mlxq.store.workers import LIVE_SECONDS, WorkerRegister, waiting_notice
from mlxq_worker.consumer.heartbeat import Heartbeat, has_exited

log = logging.getLogger(__name__)

HOLD_SECONDS = 0.25
GRACE_SECONDS = 3
"""After an outage every holder looks gone, so they get this long to come back."""


class Places:
    """A place is a queue that belongs to the weights of its live workers."""

    def __init__(
        self, workers: WorkerRegister, heartbeat: Heartbeat, names: list[str], named_only: bool
    ) -> None:
        self._workers, self._heartbeat, self._all_names = workers, heartbeat, names
        self._default = queue_of_kind(heartbeat.kind)
        self._wanted = [*map(queue_of, names), *([] if named_only else [self._default])]
        self._lock = threading.Lock()
        self._lacking: dict[str, str] = {}
        self._has_stopped = False
        self._held_at = self._connected_since = self._heard_at = 0.0
        self._own = heartbeat.identity.model_copy(update={"fingerprint": heartbeat.fingerprint})
        self.names: list[str] = []
        """The names that it holds now. The list is changed in place."""

    @property
    def held_until(self) -> float:
        """Redis's record of the places may be a second older than the last call."""
        return self._held_at + LIVE_SECONDS - 2

    def readable(self, queues: list[str]) -> list[str]:
        """A worker that has been asleep or cut off reads nothing until it knows what it holds."""
        if time.time() > self.held_until:
            return []
        places = (self._default if q == QUEUE else q.removesuffix(DOCUMENTS) for q in queues)
        return [q for q, place in zip(queues, places, strict=True) if place not in self._lacking]

    def hold(self) -> None:
        with self._lock:
            if self._has_stopped:
                return
            now, was_lacking = time.time(), self._lacking
            if self._held_at and abs(now - self._held_at) > GRACE_SECONDS:
                self._connected_since, self._heard_at = now, time.monotonic()
            lacking = self._ask([], may_expire=now - self._connected_since > GRACE_SECONDS)
            if lacking:
                live = self._workers.live()
                holders = (each for each in live if each.hostname in lacking.values())
                if exited := [each.hostname for each in holders if has_exited(each)]:
                    lacking = self._ask(exited, may_expire=False)
            self.names[:] = [name for name in self._all_names if queue_of(name) not in lacking]
            self._lacking, self._held_at = lacking, now
            self._heartbeat.waits_for = lacking
        if lacking.keys() != was_lacking.keys():
            if notice := waiting_notice(self._heartbeat.report()):
                log.warning("%s", notice)
            else:
                log.info("the workers with other weights have gone, and this one takes their jobs")

    def stop(self) -> None:
        """Hold nothing more. The jobs in flight keep their names."""
        with self._lock:
            self._has_stopped = True

    def leave(self) -> None:
        """Give up every place."""
        self.stop()
        self._wanted = []
        self._ask([], may_expire=False)

    def _ask(self, exited: list[str], may_expire: bool) -> dict[str, str]:
        """If Redis has lost its data, a worker that was waiting lets the holders ask first."""
        is_patient = bool(self._lacking) and time.monotonic() - self._heard_at < GRACE_SECONDS
        lacking = self._workers.hold(self._own, self._wanted, exited, may_expire, is_patient)
        if lacking is None:
            return self._lacking
        self._heard_at = time.monotonic()
        return lacking
