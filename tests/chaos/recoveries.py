"""Times how long the jobs of a killed or frozen worker take to start elsewhere."""

import contextlib
import json
import threading
import time

from redis import RedisError

from mlxq.store.pauses import pause_over


class Recoveries:
    """It looks on a thread of its own, since the run is busy sending jobs for much of the time."""

    def __init__(self, server):
        self._server = server
        self._orphans = {}  # By the key of each job that a victim had started: its state, and when.
        self._is_closed = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self.seconds = []

    def note_victim(self, pid, pauses):
        """A paused job is left out, since it waits for as long as the run chooses."""
        redis, now = self._server.client, time.monotonic()
        for attempts in redis.keys("mlxq:v1:attempts:*"):
            job_id = attempts.decode().rpartition(":")[2]
            state = redis.get(key := f"celery-task-meta-{job_id}")
            meta, tenant = json.loads(state or "{}"), redis.hget(f"mlxq:v1:job:{job_id}", "tenant")
            is_victims = meta.get("status") == "STARTED" and meta["result"]["pid"] == pid
            if is_victims and not pause_over(pauses, "mlxq", tenant and tenant.decode()):
                self._orphans[key] = state, now

    def _watch(self):
        while not self._is_closed.wait(0.1):
            if keys := list(self._orphans):
                with contextlib.suppress(RedisError):
                    self._look_at(keys)

    def _look_at(self, keys):
        for key, state in zip(keys, self._server.client.mget(keys), strict=True):
            if state and state != self._orphans[key][0]:
                self.seconds.append(time.monotonic() - self._orphans.pop(key)[1])

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._is_closed.set()
        self._thread.join()
