"""What Celery's control commands have told each worker. It is stored, so it outlasts a restart."""

from pydantic import BaseModel

from mlxq.celery_internals.full_redis import write_even_if_full
from mlxq.names import main_queue
from mlxq.store.database import Database, decoded


class TaskLimits(BaseModel):
    rate_limit: str | None = None
    """As Celery spells it, such as 0.5 or 10/m."""
    soft_time_limit: float | None = None
    time_limit: float | None = None

    def __str__(self) -> str:
        rate = self.rate_limit and self.rate_limit + "/s" * ("/" not in self.rate_limit)
        times = {"soft time limit": self.soft_time_limit, "time limit": self.time_limit}
        said = [f"a {name} of {seconds:g} s" for name, seconds in times.items() if seconds]
        return " and ".join([f"a rate limit of {rate}"] * bool(rate) + said)


class Controls(BaseModel):
    version: int = 1
    cancelled: list[str] = []
    """The queues that `cancel_consumer` has taken away."""
    limits: dict[str, TaskLimits] = {}

    def allows(self, queue: str) -> bool:
        return main_queue(queue) not in self.cancelled


class StoredControls:
    """They are kept by hostname, which a restarted worker gets again."""

    def __init__(self, db: Database) -> None:
        self._db, self._key = db, db.key("controls")

    def of(self, hostname: str) -> Controls:
        return Controls.model_validate_json(self._db.redis.hget(self._key, hostname) or "{}")

    def save(self, hostname: str, controls: Controls) -> None:
        if controls == Controls():
            self._db.redis.hdel(self._key, hostname)
        else:
            stored = controls.model_dump_json()
            write_even_if_full(self._db.redis, "HSET", self._key, hostname, stored)

    def read_again(self, queue: str) -> list[str]:
        """Undo every `cancel_consumer` of a queue, and return the workers that it had reached."""
        hostnames = []
        for hostname in sorted(decoded(self._db.redis.hkeys(self._key))):
            if queue in (controls := self.of(hostname)).cancelled:
                controls.cancelled.remove(queue)
                self.save(hostname, controls)
                hostnames.append(hostname)
        return hostnames
