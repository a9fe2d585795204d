"""Lets the threads of many jobs share their round trips to Redis."""

import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import redis
from redis.commands.core import Script
from redis.exceptions import NoScriptError


class _Unsent(Exception):
    pass


class SharedScript:
    """A script whose calls go out in one pipeline, if they come while another is under way.

    Each call is still a script of its own, with its own reply or error.
    """

    def __init__(self, script: Script) -> None:
        self._script = script
        self._lock = threading.Lock()
        self._waiting: list[tuple[tuple[Any, ...], Future[Any]]] = []
        self._sender = ThreadPoolExecutor(1, "mlxq-redis")

    def __call__(self, keys: Sequence[str], args: Iterable[Any]) -> Any:
        reply: Future[Any] = Future()
        args = list(args)
        with self._lock:
            self._waiting.append(((len(keys), *keys, *args), reply))
            if len(self._waiting) == 1:
                self._sender.submit(self._send)
        try:
            return reply.result()
        except (NoScriptError, _Unsent):  # By itself, the call loads its script or gets its error.
            return self._script(keys, args)

    def _send(self) -> None:
        with self._lock:
            calls, self._waiting = self._waiting, []
        try:
            with self._script.registered_client.pipeline(transaction=False) as pipeline:
                for arguments, _ in calls:
                    pipeline.evalsha(self._script.sha, *arguments)
                replies = pipeline.execute(raise_on_error=False)
        except (redis.ConnectionError, redis.TimeoutError) as error:
            replies = [error] * len(calls)
        except Exception:  # One call may be the cause, such as an id that cannot be encoded.
            replies = [_Unsent() for _ in calls]
        for (_, future), reply in zip(calls, replies, strict=True):
            if isinstance(reply, Exception):
                future.set_exception(reply)
            else:
                future.set_result(reply)
