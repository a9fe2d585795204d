"""Sorts a queue's new messages by tenant and user, so that they take turns. See lua/turns.lua."""

from collections.abc import Collection
from typing import Any

from mlxq.store.broker import Broker
from mlxq.store.database import digest, for_lua
from mlxq.store.message import marks_of, name_in, request_in
from mlxq.store.queued import STRETCH
from mlxq.store.records import JobRecords

_MARKS = list(dict.fromkeys([*marks_of("tenant"), *marks_of("user")]))


class TenantSorter:
    """Any number of workers may sort one queue at the same time."""

    def __init__(self, broker: Broker, records: JobRecords, tasks: Collection[str]) -> None:
        self._broker = broker
        self._records, self._tasks = records, tasks
        self._sort = broker.db.script("common", "turns", "sort")

    def sort(self, queues: list[str]) -> None:
        lists = [name for queue in queues for name in self._broker.lists(queue)]
        request = {"lists": lists, "marks": _MARKS, **STRETCH}
        has_more = True
        unread: list[bytes] = []
        while has_more:
            read = {digest(message): request_in(message, self._tasks) for message in unread}
            if owners := {
                each.id: name_in(each) for each in reversed(read.values()) if name_in(each)
            }:
                self._records.own(owners)
            tenants = {known_as: _caller(each) for known_as, each in read.items()}
            arguments = [for_lua({**request, "tenants": tenants})]
            has_more, unread = self._sort(self._broker.script_keys, arguments)


def _caller(request: Any) -> str:
    names = name_in(request), name_in(request, "user")
    return "/".join(digest(name.encode()) if name else "" for name in names)
