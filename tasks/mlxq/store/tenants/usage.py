"""Jobs and tokens by day, tenant and model. The script that stores an ending also counts it."""

import datetime
from collections import defaultdict
from typing import Any
from urllib.parse import quote, unquote

from pydantic import BaseModel

from mlxq.result import Result
from mlxq.store.database import Database, decoded

_EPOCH = datetime.date(1970, 1, 1)


class DaysUsage(BaseModel):
    """A line of `mlxq usage --json`."""

    day: datetime.date
    """The day on which the jobs ended, in UTC and by Redis's clock."""
    tenant: str | None
    model: str
    jobs: int = 0
    succeeded: int = 0
    failed: int = 0
    revoked: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0


def counted(result: Result, is_revoked: bool) -> dict[str, Any]:
    """Return what swap.lua adds to the day's hash, whose fields are `COUNT MODEL TENANT`."""
    outcome = "revoked" if is_revoked else "failed" if result.error else "succeeded"
    tokens = {n: count for n, count in vars(result.usage).items() if n in DaysUsage.model_fields}
    counts = {name: count for name, count in {"jobs": 1, outcome: 1, **tokens}.items() if count}
    return {"model": quote(result.model, errors="replace"), "counts": counts}


def read_usage(
    db: Database,
    tenant: str | None = None,
    since: datetime.date | None = None,
    until: datetime.date | None = None,
) -> list[DaysUsage]:
    """Both dates count. Without a tenant, this gives that of all."""
    first, last = ((day - _EPOCH).days for day in (since or _EPOCH, until or datetime.date.max))
    lines = []
    for day in decoded(db.redis.zrangebyscore(db.key("usage", "days"), first, last)):
        counts: dict[tuple[str, str], dict[str, Any]] = defaultdict(dict)
        for field, count in decoded(db.redis.hgetall(db.key("usage", day))).items():
            name, model, own = field.split(" ", 2)
            if tenant in (None, own):
                counts[own, unquote(model)][name] = count
        date = _EPOCH + datetime.timedelta(int(day))
        lines += [
            DaysUsage(day=date, tenant=own or None, model=model, **counts[own, model])
            for own, model in sorted(counts)
        ]
    return lines
