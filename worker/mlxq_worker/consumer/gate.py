"""Who may be in the engine together."""

import contextlib
import threading
from collections.abc import Callable, Iterator

LOOK_SECONDS = 0.05


class Gate:
    """Two deliveries of one job take turns, and a suspect has the engine to itself."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._inside: set[str] = set()
        self._suspects = 0  # Waiting or inside. While there is one, no other job enters.

    @contextlib.contextmanager
    def entered(self, job_id: str, alone: bool, gives_up: Callable[[], object]) -> Iterator[bool]:
        """Wait for a turn. Yields False if `gives_up` came true first."""

        def is_open() -> bool:
            return not self._inside if alone else not self._suspects and job_id not in self._inside

        with self._changed:
            self._suspects += alone
            while not (is_inside := is_open()) and not gives_up():
                self._changed.wait(LOOK_SECONDS)
            if is_inside:
                self._inside.add(job_id)
        try:
            yield is_inside
        finally:
            with self._changed:
                self._suspects -= alone
                if is_inside:
                    self._inside.remove(job_id)
                self._changed.notify_all()
