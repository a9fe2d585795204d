"""Reports a run's progress every second, from a thread that lives as long as its command."""

import contextlib
import socket
import threading
import time
from collections import deque
from collections.abc import Iterator

from mlxq.progress import RunProgress, can_estimate
from mlxq.store.operating.runs import Ending, RunReport, Runs, State
from mlxq.store.retry import ignoring_outages, retry_on_outage

REPORT_SECONDS = 1
RATE_SECONDS = 120
"""The rate is that of so many seconds. Rows end in bursts, since they are collected in order."""


class Reporter:
    def __init__(self, runs: Runs, progress: RunProgress, report: RunReport) -> None:
        """`report` has the facts that never change."""
        self._runs, self.progress = runs, progress
        self._report = report.model_copy(update={"host": socket.gethostname()})
        self._history: deque[tuple[float, int]] = deque(maxlen=RATE_SECONDS // REPORT_SECONDS)
        self._lock = threading.Lock()
        self._ending: State | None = None
        self.last_word: Ending = "finished"
        """The ending that it gets if its block ends without an error."""

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """An order to cancel stays with a batch, since another API takes a batch over by itself."""
        progress = self.progress
        if self._report.kind == "run":
            # This is read apart from `begin`, which clears it, in case a reply is lost.
            progress.was_cancelled = retry_on_outage(self._was_cancelled)
            retry_on_outage(lambda: self._runs.begin(self._now()))
        retry_on_outage(self.report)
        threading.Thread(target=self._repeat, name="mlxq-report", daemon=True).start()
        ending: State = "interrupted"
        try:
            yield
            ending = self.last_word
        except Exception:
            is_tried_again = self._report.kind == "batch"
            ending = (
                "waiting" if is_tried_again else "cancelled" if progress.is_cancelled else "gave up"
            )
            raise
        finally:
            self._ending = ending
            with ignoring_outages():
                self.report()

    def report(self) -> None:
        """Store the progress, and find out whether the run has been cancelled."""
        with self._lock:
            self.progress.is_cancelled |= self._runs.report(self._now())

    def restart_rate(self) -> None:
        self._history.clear()

    def _was_cancelled(self) -> bool:
        return self._report.id in self._runs.cancelled()

    def _repeat(self) -> None:
        while not self._ending:
            self._history.append((time.monotonic(), self.progress.ran))
            with ignoring_outages():
                self.report()
            time.sleep(REPORT_SECONDS)

    def _now(self) -> RunReport:
        progress, history = self.progress, self._history.copy()
        since, ran_then = history[0] if history else (0, progress.ran)
        rate = (progress.ran - ran_then) / max(time.monotonic() - since, REPORT_SECONDS)
        left = progress.rows - progress.done
        has_estimate = rate and can_estimate(progress.ran, progress.ran + left)
        failures = {
            code: each.model_copy(deep=True) for code, each in progress.failures.copy().items()
        }
        return self._report.model_copy(
            update={
                "state": self._ending or "running",
                "rows": progress.rows,
                "done": progress.done,
                "failed": sum(each.count for each in failures.values()),
                "failures": failures,
                "rows_per_second": round(rate, 3),
                "seconds_left": round(left / rate) if has_estimate else None,
            }
        )
