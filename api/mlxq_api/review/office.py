"""Gives requests their turns at the desk, and does the background work between them."""

import asyncio
import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from mlxq.errors import GaveUp, SetupError
from mlxq_api.review.chores import Chore, fitted_score, updated_table
from mlxq_api.review.desk import Desk
from mlxq_api.review.pictures import Pictures
from mlxq_api.review.rows import Json
from mlxq_bulk.audit.auditor import AuditOptions, Auditor
from mlxq_bulk.audit.summary import AuditSummary
from mlxq_bulk.database.database import writing
from mlxq_bulk.database.view import View
from mlxq_bulk.doubts.score import Score
from mlxq_bulk.settings import RunSettings

T = TypeVar("T")

FIRST_FIT = 10
"""The score is fitted once so many rows are reviewed, and again at each 50% more."""
HEAD_START_STEPS = 150
"""A run of usual size is ranked whole before its first row is shown."""
IDLE_SECONDS = 0.5


class Office:
    def __init__(self, output: Path, documents: Sequence[Path] = ()) -> None:
        self.output, self.pictures = output, Pictures()
        self._desk, self._thread = Desk(output, documents), ThreadPoolExecutor(1, "mlxq-review")
        self._fit, self._table = Chore[Score](output), Chore[str](output)
        self.audit = Chore[AuditSummary](output)
        self._audited: tuple[int, int] | None = None
        self._fitting = 0
        with writing(output):
            for _ in range(HEAD_START_STEPS):
                if not self._desk.ranking.step():
                    break

    @property
    def has_decided(self) -> bool:
        return self._desk.has_decided or self.audit.result is not None

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        self.pictures.close()
        self._desk.close()

    async def at_desk(self, work: Callable[[Desk], T]) -> T:
        def turn() -> T:
            with writing(self.output):
                self._desk.is_writing_table = self._table.is_running
                self._desk.sync()
                return work(self._desk)

        return await asyncio.wrap_future(self._thread.submit(turn))

    async def keep_up(self) -> None:
        """Rank the rows for as long as the server runs. A request reports what goes wrong here."""
        while True:
            try:
                has_more = await self.at_desk(self._step)
            except (SetupError, GaveUp):
                has_more = False
            await asyncio.sleep(0 if has_more else IDLE_SECONDS)

    def progress(self, desk: Desk) -> Json:
        return desk.progress() | {"table": self._table.status() | {"message": self._table.result}}

    def update_table(self) -> None:
        self._table.start(functools.partial(updated_table, self.output))

    def start_audit(self, desk: Desk, options: AuditOptions | None) -> None:
        """Without options it only concludes, unless nothing has changed since it last did."""

        def work(view: View, settings: RunSettings) -> AuditSummary:
            auditor = Auditor(view, self.audit.note_progress)
            summary = auditor.audit(options) if options else auditor.conclude()
            if options and options.again:  # The table must not keep what was accepted before.
                updated_table(self.output, view, settings)
            return summary

        if options or desk.stamp() != self._audited:
            if self.audit.start(work):
                self._audited = desk.stamp()
            elif options:
                raise SetupError("the audit is at work; try again when it has finished")

    def _step(self, desk: Desk) -> bool:
        if not self._fit.is_running and (score := self._fit.result) is not None:
            self._fit.result = None
            desk.ranking.use(score)
            desk.index.set_note("fitted", self._fitting)
        if desk.ranking.step():
            return True
        reviewed, fitted = desk.reviewed(), max(desk.index.note("fitted") or 0, self._fitting)
        if reviewed >= max(FIRST_FIT, 1.5 * fitted) and self._fit.start(fitted_score):
            self._fitting = reviewed
        return False
