"""Orders about tenants, for the processes that hold their data outside Redis.

Each is the latest time at which something was asked for a tenant, by Redis's clock.
"""

from pathlib import Path
from typing import Literal

from mlxq.store.database import Database, decoded

ORDER_SECONDS = 90 * 24 * 3600
"""This is longer than a batch and then its files can last."""

Order = Literal["revoked", "erased", "uncached"]
"""An API cancels a revoked tenant's batches, and deletes an erased one's files. A worker drops what
its caches hold of a tenant once any of its jobs is erased.
"""


class Orders:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._announce = db.script("announce")

    def give(self, order: Order, tenant: str | None) -> None:
        self._announce([self._db.key("tenants", order)], [tenant or "", ORDER_SECONDS])

    def after(self, order: Order, time: float = 0) -> dict[str, float]:
        key = self._db.key("tenants", order)
        return dict(
            decoded(self._db.redis.zrangebyscore(key, f"({time!r}", "inf", withscores=True))
        )

    def note_folder(self, folder: Path) -> None:
        """Record where an API keeps files, so that they can be erased while it is down."""
        self._announce([self._db.key("folders")], [str(folder), ORDER_SECONDS])

    def folders(self) -> list[Path]:
        return list(map(Path, decoded(self._db.redis.zrange(self._db.key("folders"), 0, -1))))
