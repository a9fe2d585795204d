"""Orders callers' work: by priority, then tenants in turn, and then each one's users in turn."""

import threading
from collections import Counter
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

REMEMBERED = 2048

T = TypeVar("T")


class Caller(NamedTuple):
    priority: int = 0
    tenant: str | None = None
    user: str | None = None

    @property
    def group(self) -> Hashable:
        """The users of one tenant share its turn."""
        return self.priority, self.tenant


class Turns:
    """Remembers when each caller, and each caller's group, was last served."""

    def __init__(self) -> None:
        self._served: dict[Hashable, int] = {}  # The one that was served last comes last.
        self._count = 0

    def serve(self, caller: Caller) -> None:
        self._count += 1
        for key in (caller, caller.group):
            self._served.pop(key, None)
            self._served[key] = self._count
            if len(self._served) > REMEMBERED:
                del self._served[next(iter(self._served))]

    def rank(self, caller: Caller) -> tuple[int, float, float]:
        """The lowest rank is next. A new caller goes ahead of only the one that was served last."""
        of_group = self._served.get(caller.group, self._count - 0.5)
        return caller.priority, of_group, self._served.get(caller, of_group - 0.5)

    def in_order(self, items: list[T], caller_of: Callable[[T], Caller]) -> list[T]:
        """Return the items in the order of their turns. One caller's items keep their order."""
        rounds: Counter[Hashable] = Counter()

        def among_users(item: T) -> tuple[float, ...]:
            rounds[caller := caller_of(item)] += 1
            return rounds[caller], self.rank(caller)[2]

        def among_tenants(item: T) -> tuple[float, ...]:
            rounds[(caller := caller_of(item)).group] += 1
            return caller.priority, rounds[caller.group], self.rank(caller)[1]

        return sorted(sorted(items, key=among_users), key=among_tenants)


class FairPool:
    """A thread pool that serves callers in turn.

    Its last idle thread is kept for a caller who has none, so that one caller's slow work cannot
    hold up the others.
    """

    def __init__(self, threads: int, name: str) -> None:
        self._size = threads
        self._threads = ThreadPoolExecutor(threads, name)
        self._changed = threading.Condition()
        self._turns = Turns()
        self._waiting: dict[Caller, list[tuple[Callable[[], Any], Future[Any]]]] = {}
        self._running: list[Caller] = []
        self._is_closed = False

    def submit(self, caller: Caller, work: Callable[[], T]) -> Future[T]:
        """Queue some work. Once the pool is closed, the future comes back cancelled."""
        future: Future[T] = Future()
        with self._changed:
            if self._is_closed:
                future.cancel()
            else:
                self._waiting.setdefault(caller, []).append((work, future))
                self._dispatch()
        return future

    def close(self, finishes_work: bool = False) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not (finishes_work and self._waiting))
            self._is_closed = True
            self._waiting.clear()
        self._threads.shutdown(wait=finishes_work)

    def _dispatch(self) -> None:
        while idle := self._size - len(self._running):
            # A tenant cannot get the last thread by naming another user.
            busy = {*self._running, *(each.group for each in self._running if each.tenant)}
            callers = [c for c in self._waiting if idle > 1 or busy.isdisjoint((c, c.group))]
            if not callers:
                return
            caller = min(callers, key=self._turns.rank)
            work, future = self._waiting[caller].pop(0)
            if not self._waiting[caller]:
                del self._waiting[caller]
            self._turns.serve(caller)
            self._running.append(caller)
            self._threads.submit(self._run, caller, work, future)

    def _run(self, caller: Caller, work: Callable[[], Any], future: Future[Any]) -> None:
        try:
            if future.set_running_or_notify_cancel():
                future.set_result(work())
        except Exception as error:
            future.set_exception(error)
        finally:
            with self._changed:
                self._running.remove(caller)
                self._dispatch()
                self._changed.notify_all()
