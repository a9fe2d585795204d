"""Runs the rounds of one extraction on the engine, as jobs that no queue ever sees."""

import itertools
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import TYPE_CHECKING, Any, cast

from mlxq.job import AnyJob, Job
from mlxq.messages import Message
from mlxq.result import Result
from mlxq.rounds import Rounds
from mlxq_bulk.answer import Answer
from mlxq_worker.consumer.handlers.waiting import Watch
from mlxq_worker.engine.adapters.weights import AdapterSource
from mlxq_worker.engine.stops import Reason

if TYPE_CHECKING:
    from mlxq_worker.engine.base import BaseEngine

LOOK_SECONDS = 0.1


class _JobOfPushedRecipe(Job):
    @property
    def shared_messages(self) -> list[Message]:
        """The examples are the operator's too, and only the last message is a tenant's."""
        return self.conversation[:-1]


class Parts:
    def __init__(
        self,
        engine: "BaseEngine",
        watch: Watch,
        own: dict[str, Any],
        window: Callable[[], int],
        report: Callable[[int, int], None],
        adapter: AdapterSource | None,
    ) -> None:
        """Each job gets the fields `own`. At most `window()` of them are in the engine at once."""
        self._engine, self._watch, self._own = engine, watch, own
        self._window, self._report, self._adapter = window, report, adapter
        # The engine remembers a stop by its id, so each attempt has ids of its own.
        start = f"{watch.call.id}/{uuid.uuid4().hex[:8]}"
        self._ids = (f"{start}/{number}" for number in itertools.count())
        self._running: dict[Future[Result], tuple[str, int]] = {}
        self._done = self._total = 0
        self.results: list[Result] = []
        """Those of every job so far, also after a stop."""

    def run(self, rounds: Rounds[Answer]) -> Answer:
        results: Any = None
        with self._watch.call.stop.forwarded_to(self._stop):
            try:
                while True:
                    results = self._round(rounds.send(results))
            except StopIteration as ended:
                return cast(Answer, ended.value)
            finally:
                self._stop("revoked")
                ended_too = wait(self._running).done
                self.results += [each.result() for each in ended_too if not each.exception()]

    def _round(self, jobs: Sequence[AnyJob]) -> list[Result]:
        """While the worker drains, the parts in the batch go on, and may be the job's last."""
        results: dict[int, Result] = {}
        unsent, is_counted = list(enumerate(jobs))[::-1], not jobs[0].check
        self._total += len(jobs) * is_counted
        while unsent or self._running:
            while unsent and len(self._running) < self._window():
                self._submit(*unsent.pop())
            self._report(self._done, self._total)
            for future in wait(self._running, LOOK_SECONDS, FIRST_COMPLETED).done:
                results[place := self._running.pop(future)[1]] = future.result()
                self.results.append(results[place])
                # A text that is too long comes back as its parts, which are counted in its place.
                self._done += is_counted and not results[place].parts
                self._total -= bool(results[place].parts)
            if self._watch.call.stop.reason == "revoked":
                self._watch.check()
            self._watch.check_time()
        return [results[place] for place in range(len(jobs))]

    def _submit(self, place: int, job: AnyJob) -> None:
        call = self._watch.call
        if not job.check:
            self._watch.check()
        kind = _JobOfPushedRecipe if self._own["shared_system"] else Job
        own = kind.model_construct(**vars(job) | self._own)
        future = self._engine.submit(
            job_id := next(self._ids), own, call.priority, adapter=self._adapter
        )
        self._running[future] = job_id, place
        if call.stop.reason == "revoked":  # It may have come just before this job was listed.
            self._engine.stop(job_id)

    def _stop(self, reason: Reason) -> None:
        for job_id, _ in list(self._running.values()) if reason != "paused" else ():
            self._engine.stop(job_id, reason)
