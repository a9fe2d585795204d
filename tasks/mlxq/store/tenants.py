"""Sorts a queue's new messages by tenant, so that tenants can take turns. See lua/turns.lua."""

import base64
import hashlib
from collections.abc import Callable

from mlxq.store.broker import Broker
from mlxq.store.database import for_lua

SORT_MESSAGES = 512
SORT_BYTES = 4 << 20
"""One call looks at about this much, so that Redis is never busy for long."""


def _in_base64(text: bytes) -> list[str]:
    """Return the characters that a text always gives in base64, for each of its three offsets."""
    whole_groups = (text[skip:][: (len(text) - skip) // 3 * 3] for skip in range(3))
    return [base64.b64encode(part).decode() for part in whole_groups]


_MARKS = [*_in_base64(b'"tenant":'), "tenant", '"application/x-']
"""A message that names a tenant holds one of these. The last marks a compressed body."""


class TenantSorter:
    """Any number of workers may sort one queue at the same time."""

    def __init__(self, broker: Broker, read_tenant: Callable[[bytes], str | None]) -> None:
        self._broker = broker
        self._read_tenant = read_tenant
        self._sort = broker.db.script("common", "turns", "sort")

    def sort(self, queues: list[str]) -> None:
        lists = [name for queue in queues for name in self._broker.lists(queue)]
        request = {"lists": lists, "marks": _MARKS, "messages": SORT_MESSAGES, "bytes": SORT_BYTES}
        has_more = True
        unread: list[bytes] = []
        while has_more:
            tenants = {_digest(message): self._tenant_key(message) for message in unread}
            arguments = [for_lua({**request, "tenants": tenants})]
            has_more, unread = self._sort(self._broker.script_keys, arguments)

    def _tenant_key(self, message: bytes) -> str:
        tenant = self._read_tenant(message)
        return _digest(tenant.encode(errors="surrogatepass")) if tenant else ""


def _digest(data: bytes) -> str:
    return hashlib.sha1(data, usedforsecurity=False).hexdigest()
