"""Extends `celery.backends.redis.RedisBackend`, so that ending a chain or a chord can be repeated.

A worker may die at any point of that work, and the next one does it all again. The keys and their
layout stay Celery's, since the app's own workers take part in the same chords. Each write
also works on a full Redis.
"""

import logging
from functools import cached_property
from typing import Any

from celery import states
from celery.backends.redis import CHORD_PART_RETURN_LUA, RedisBackend, SentinelBackend
from celery.exceptions import ChordError, TaskRevokedError
from celery.result import ResultSet
from redis import ConnectionPool

from mlxq.celery_internals.calls import bounded_pool, end_chain
from mlxq.celery_internals.full_redis import EVEN_IF_FULL, write_even_if_full
from mlxq.celery_internals.transport import current_outbox
from mlxq.settings import RESULT_SECONDS

log = logging.getLogger(__name__)

DONE_SECONDS = 300
"""How long Celery remembers that a chord is over."""


class Backend(RedisBackend):  # type: ignore[misc]
    def on_chord_part_return(
        self, request: Any, state: str, result: Any, propagate: Any = None, **kwargs: Any
    ) -> None:
        """Count one part of a chord, and send the body if this part completes it.

        Celery's claim on a complete chord runs out, and is dropped before the body is safely sent.
        Here the claim belongs to the message that completed the chord, on whichever worker.
        """
        outbox, group = current_outbox.get(), request.group
        if outbox is None or not group or not request.id or group in outbox.clean_ups:
            return
        if state == states.REVOKED:  # A chord's error is logged, so it gets no generated text.
            result = TaskRevokedError(*result.args[:1])
        parts, extra, size, seen, header, claim = (
            self.get_key_for_group(group, suffix) for suffix in (".j", ".t", ".s", ".d", "", ".c")
        )
        self._chord_part_return_script(
            keys=[parts, extra, size, seen, header, claim],
            args=[
                request.id,
                self.encode([1, request.id, state, self.encode_result(result, state)]),
                int(self._chord_zset),
                "+inf" if request.group_index is None else request.group_index,
                self.chord_expires or 0,
                self._chord_result_expires,
                RESULT_SECONDS,
                outbox.delivery,
            ],
        )
        if self.client.get(claim) != outbox.delivery.encode():
            return
        outbox.clean_ups[group] = lambda: self._chord_cleanup_script(
            keys=[claim, parts, extra, size, seen], args=[outbox.delivery, DONE_SECONDS]
        )
        body = self.app.signature(request.chord)
        try:
            values = self._join(group, parts)
        except ChordError as error:
            log.info("chord %s fails: %s", group, error)
            self.chord_error_from_stack(body, error)
        else:
            body.delay(values)

    def _join(self, group: str, key: bytes) -> list[Any]:
        parts = (self.client.zrange if self._chord_zset else self.client.lrange)(key, 0, -1)
        values = [self._unpack_chord_result(part, self.decode) for part in parts]

        def nested(result: Any) -> Any:
            if isinstance(result, ResultSet):
                return [nested(member) for member in result.results]
            return self.get_task_meta(result.id, cache=False)["result"]

        header = self.restore_group(group, cache=False)  # It is saved only if it is nested.
        return values if header is None else nested(header)

    def _fail_chain(
        self,
        chain: Any,
        exc: Exception,
        traceback: Any = None,
        store_result: bool = True,
        state: str = states.FAILURE,
    ) -> None:
        end_chain(self, chain, exc, state, store_result)

    def _store_result(
        self,
        task_id: str,
        result: Any,
        state: str,
        traceback: Any = None,
        request: Any = None,
        **kwargs: Any,
    ) -> Any:
        """Keep any ending that is stored. Celery's own method protects only a success."""
        if self._get_task_meta_for(task_id)["status"] in states.READY_STATES:
            return result
        return super()._store_result(task_id, result, state, traceback, request, **kwargs)

    def _set(self, key: bytes, value: bytes | str, expires: int | None = None) -> None:
        self._write(key, value, self.expires if expires is None else expires)
        self.client.publish(key, value)

    def _set_chord_key(self, key: bytes, value: Any) -> None:
        self._write(key, value, self.chord_expires)

    def _write(self, key: bytes, value: Any, seconds: int | None) -> None:
        write_even_if_full(self.client, "SET", key, value, *(("EX", seconds) if seconds else ()))

    @cached_property
    def _chord_part_return_script(self) -> Any:
        return self.client.register_script(EVEN_IF_FULL + CHORD_PART_RETURN_LUA)

    def on_task_call(self, producer: Any, task_id: str) -> None:
        """A worker waits for no result, so it subscribes to none."""

    def add_pending_result(
        self, result: Any, weak: bool = False, start_drainer: bool = True
    ) -> Any:
        return result

    def _get_pool(self, **params: Any) -> ConnectionPool:
        return bounded_pool(params, super()._get_pool(**params))


class BackendBehindSentinels(Backend, SentinelBackend):  # type: ignore[misc]
    pass
