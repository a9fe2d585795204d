"""Who has sent a request, and what that caller may see and send."""

import asyncio
from dataclasses import dataclass, replace
from typing import Any

from starlette.requests import Request

from mlxq.openai_format.errors import ApiError
from mlxq.openai_format.requests import as_tenant
from mlxq.store.records import OverLimit, Terms
from mlxq.store.store import Store
from mlxq.store.tenants.keys import ApiKey
from mlxq_api.batches.records import Record


@dataclass(frozen=True)
class Caller:
    key: ApiKey | None = None
    """The tenant's key, unless the caller is the operator."""
    has_no_key: bool = False

    @property
    def tenant(self) -> str | None:
        return self.key.tenant if self.key else None

    def sees(self, tenant: str | None) -> bool:
        return self.key is None or tenant == self.tenant

    def sees_record(self, record: Record) -> bool:
        """A tenant's files need a key even if Redis is away, or has lost all the keys."""
        return self.sees(record.tenant) and not (record.tenant and self.has_no_key)

    def require_sight(self, tenant: Any) -> None:
        if not self.sees(tenant):
            raise ApiError(403, "other_tenant", "tenant: this key is another tenant's", "tenant")

    def require_operator(self) -> None:
        if self.key:
            raise ApiError(403, "operator_only", "this route needs the operator's key")

    def own(self, given: Any) -> Any:
        """Return a body with the key's tenant, and with no better priority than the key's."""
        if self.key is None or not isinstance(given, dict):
            return given
        asked = given.get("priority") or 0  # A wrong one is refused later.
        priority = max(asked, self.key.priority) if type(asked) is int and asked >= 0 else asked
        return as_tenant(given, self.key.tenant) | {"priority": priority}

    async def require_tokens(self, store: Store) -> None:
        if self.key and self.key.tokens_per_day:
            await self.admit(store, [], self.tenant, Terms())

    async def admit(
        self, store: Store, job_ids: list[str], tenant: str | None, terms: Terms
    ) -> None:
        """Take all these ids within the key's limits, or raise."""
        if key := self.key:
            if key.in_flight and len(job_ids) > key.in_flight:
                message = f"n: this key may have only {key.in_flight:,} job(s) in flight"
                raise ApiError(400, "invalid_job", message, "n")
            terms = replace(terms, in_flight=key.in_flight, tokens_per_day=key.tokens_per_day)
        try:
            await asyncio.to_thread(store.states.records.claim, job_ids, tenant, terms)
        except OverLimit as over:
            what = "jobs in flight" if over.limit == "in_flight" else "tokens a day, in UTC"
            message = f"this key is at its limit of {getattr(terms, over.limit):,} {what}"
            raise ApiError(429, "rate_limit_exceeded", message, retry_after=over.seconds) from None


def caller_of(http: Request) -> Caller:
    caller: Caller = http.state.caller
    return caller
