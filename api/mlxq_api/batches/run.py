"""Takes one batch from its validation to its output files. Each stage can be repeated."""

import contextlib
import itertools
import json
import logging
import os
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any, Literal

from mlxq.names import BULK_PRIORITY, QUEUE, queue_of
from mlxq.openai_format.requests import BODIES, route_of
from mlxq.progress import RunProgress
from mlxq.settings import Settings
from mlxq.store.operating.runs import RunReport, Runs
from mlxq.store.records import Terms
from mlxq.store.store import Store
from mlxq_api.batches.records import BatchRecord, FileRecord, Problems, now, repeatable_token
from mlxq_api.batches.storage import CONTENT, TENANTS, Storage
from mlxq_api.batches.validation import InvalidBatch, bind_to_workers, require_unicode, validate
from mlxq_bulk.answer import Answer, Failure
from mlxq_bulk.plans.batch import LONGEST_LINE, BatchPlan
from mlxq_bulk.readers.table_file import TableFile
from mlxq_bulk.rows import ReadOptions, Row
from mlxq_bulk.runner import job_id_of
from mlxq_bulk.running.queue_runner import QueueRunner
from mlxq_bulk.running.window import ROWS, RowWork, Window

log = logging.getLogger(__name__)

SAVE_SECONDS = 0.5
SYNC_SECONDS = 5

_UNRUN = {
    "cancelled": "the batch was cancelled before this request had its answer",
    "expired": "the batch's completion window ended before this request had its answer",
}


def why_stopped(batch: BatchRecord, storage: Storage) -> Literal["cancelled", "expired"] | None:
    if storage.cancelling_at(batch.id) or not storage.batches.has(batch.id):
        return "cancelled"
    return "expired" if now() >= batch.expires_at else None


class BatchRun:
    """The caller has locked the batch's folder."""

    def __init__(
        self, batch: BatchRecord, storage: Storage, settings: Settings, store: Store
    ) -> None:
        self._batch = batch
        self._storage = storage
        self._settings = settings
        self._store = store
        self._folder = storage.batches.folder(batch.id)
        self._lines = self._folder / "lines.jsonl"
        self._plan = BatchPlan(notices_models=False, tenant=batch.tenant)
        self._tokens: Counter[str] = Counter()
        self._has_unrun = False
        self._saved = batch.model_copy(deep=True)
        self._saved_at = 0.0
        self._progress = RunProgress(batch.id, batch.id, batch.request_counts.total)

    def advance(self) -> None:
        """Validate the batch or, if that is done, run it to its ending."""
        batch = self._batch
        try:
            if batch.status == "validating":
                require_unicode(self._folder / CONTENT)
                tenants = validate(batch, self._source())
                (self._folder / TENANTS).write_text(json.dumps(tenants))
                bind_to_workers(batch, self._store)
                batch.move_to("in_progress")
                self._show_as_waiting()
            elif batch.status == "finalizing":
                self._finalize()
            elif self._is_stopped() or self._find_worker():
                self._run()
                batch.move_to("finalizing")
        except InvalidBatch as invalid:
            batch.errors = Problems(data=invalid.problems)
            batch.move_to("failed")
        self._save()
        if batch.ended_at:
            log.info("%s %s: %s", batch.id, batch.status, batch.request_counts)
            for path in (self._folder / CONTENT, self._lines):
                path.unlink(missing_ok=True)

    def _show_as_waiting(self) -> None:
        batch = self._batch
        queue, rows = (
            queue_of(batch.worker) if batch.model and batch.worker else QUEUE,
            batch.request_counts.total,
        )
        facts: dict[str, Any] = {"kind": "batch", "state": "waiting", "queue": queue, "rows": rows}
        Runs(self._store).report(
            RunReport(id=batch.id, name=batch.id, tenant=batch.tenant, **facts)
        )

    def _source(self) -> TableFile:
        how = ReadOptions(format="jsonl", longest_line=LONGEST_LINE)
        return TableFile(self._folder / CONTENT, self._batch.id, how)

    def _find_worker(self) -> bool:
        if not self._batch.worker:
            bind_to_workers(self._batch, self._store)
        return bool(self._batch.worker)

    def _runner(self) -> QueueRunner:
        batch = self._batch
        kind = BODIES[route_of(batch.endpoint)].job_type.task.kind
        # Answers are collected in order, so one may wait for as long as the batch may run.
        waits = batch.expires_at - batch.created_at
        terms = Terms(
            brief=True,
            least_seconds=waits,
            in_flight=batch.in_flight,
            tokens_per_day=batch.tokens_per_day,
            since=batch.stamp,
        )
        follows_default = not batch.model and self._store.workers.has_served(kind)
        given = batch.worker, BULK_PRIORITY, self._is_stopped, kind, terms, follows_default
        return QueueRunner(
            self._settings, *given, tenant=batch.tenant, bound_adapter=batch.adapter, is_batch=True
        )

    def _run(self) -> None:
        """Write a line for each request that has none, in the order of the input."""
        batch, plan, source = self._batch, self._plan, self._source()
        counts = batch.request_counts
        counts.completed = counts.failed = 0
        with contextlib.ExitStack() as stack:
            runner = self._runner()
            stack.callback(runner.close)
            file = stack.enter_context(self._lines.open("a+b"))
            file.seek(size := 0)
            for line in (line for line in file if line.endswith(b"\n")):  # The last may be torn.
                self._count(plan.decode(line))
                size += len(line)
            file.truncate(size)
            reporter = stack.enter_context(runner.showing(self._progress))
            synced = time.monotonic()

            def write(index: int, row: Row, answer: Answer) -> None:
                nonlocal synced
                cells = row.json.encode(errors="backslashreplace")
                file.write(plan.head(index, cells) + plan.encode(answer)[1:] + b"\n")
                file.flush()
                self._count(answer)
                self._progress.ran += 1
                if time.monotonic() - synced > SYNC_SECONDS:
                    os.fsync(file.fileno())
                    synced = time.monotonic()

            rows = itertools.islice(
                enumerate(source.rows()), counts.completed + counts.failed, None
            )
            # The other half of a key's jobs in flight is left to its live requests.
            room = min(ROWS, max(1, (batch.in_flight or 2 * ROWS) // 2))
            window = Window[tuple[int, Row]](runner, room)
            for work in window.finished(itertools.starmap(self._work, self._until_stopped(rows))):
                error = work.value.error
                is_unrun = error and error["code"] == "revoked" and self._is_stopped()
                write(*work.owner, self._unrun() if is_unrun else work.value)
                window.release(work)
            for index, row in rows:
                write(index, row, self._unrun())
            os.fsync(file.fileno())
            if self._has_unrun:
                reporter.last_word = why_stopped(batch, self._storage) or "cancelled"

    def _work(self, index: int, row: Row) -> RowWork[tuple[int, Row]]:
        """A job's id follows from its request, so that any API can collect its result."""

        def job_id(number: int) -> str:
            return job_id_of(f"{self._batch.id}:{index}:{number}{row.json!a}")

        return RowWork(self._plan.task(row), row.size, job_id, (index, row))

    def _until_stopped(self, rows: Iterator[tuple[int, Row]]) -> Iterator[tuple[int, Row]]:
        """The first rows come even after a stop, since a dead API may have sent their jobs."""
        yield from itertools.islice(rows, ROWS)
        while not self._is_stopped() and (row := next(rows, None)):
            yield row

    def _is_stopped(self) -> bool:
        """This is asked all through every wait, so it also saves the counts."""
        if time.monotonic() - self._saved_at > SAVE_SECONDS:
            self._save()
        if self._progress.is_cancelled and not why_stopped(self._batch, self._storage):
            self._storage.ask_to_cancel(self._batch.id)
        return why_stopped(self._batch, self._storage) is not None

    def _unrun(self) -> Answer:
        why = why_stopped(self._batch, self._storage) or "cancelled"
        return Answer(error=Failure(code=f"batch_{why}", message=_UNRUN[why]))

    def _count(self, answer: Answer) -> None:
        if answer.error:
            self._batch.request_counts.failed += 1
            if answer.error["code"].removeprefix("batch_") in _UNRUN:
                self._has_unrun = True
                return
            counts = self._batch.request_counts
            self._progress.fail(answer.error["code"], f"request {counts.completed + counts.failed}")
        self._progress.done += 1
        if answer.error:
            return
        self._batch.request_counts.completed += 1
        # Responses count input and output tokens, and the other routes prompt and completion ones.
        usage, tokens = answer.output["body"]["usage"], self._tokens
        for kind, other in (("input", "prompt"), ("output", "completion")):
            name = f"{kind}_tokens" if f"{kind}_tokens" in usage else f"{other}_tokens"
            tokens.update({kind: usage.get(name, 0), **usage.get(f"{name}_details", {})})
        self._batch.usage = {
            "input_tokens": tokens["input"],
            "input_tokens_details": {"cached_tokens": tokens["cached_tokens"]},
            "output_tokens": tokens["output"],
            "output_tokens_details": {"reasoning_tokens": tokens["reasoning_tokens"]},
            "total_tokens": tokens["input"] + tokens["output"],
        }

    def _finalize(self) -> None:
        batch, counts = self._batch, self._batch.request_counts
        batch.output_file_id = self._add_file("output") if counts.completed else None
        batch.error_file_id = self._add_file("error") if counts.failed else None
        batch.cancelling_at = self._storage.cancelling_at(batch.id)
        batch.move_to(
            "cancelled" if batch.cancelling_at else "expired" if self._has_unrun else "completed"
        )

    def _add_file(self, kind: Literal["output", "error"]) -> str:
        def lines() -> Iterator[bytes]:
            with self._lines.open("rb") as file:
                for line in file:
                    failure = self._plan.decode(line).error
                    self._has_unrun |= bool(failure and failure["code"] == "batch_expired")
                    if bool(failure) == (kind == "error"):
                        yield line

        name, made_at = f"{self._batch.id}_{kind}.jsonl", self._batch.finalizing_at or now()
        record = FileRecord(
            id=FileRecord.prefix + repeatable_token(made_at, name),
            created_at=made_at,
            tenant=self._batch.tenant,
            stamp=self._batch.stamp or self._batch.created_at,
            filename=name,
            purpose="batch_output",
            expires_at=made_at + self._batch.output_seconds,
        )
        return self._storage.add_file(record, lines()).id

    def _save(self) -> None:
        self._saved_at = time.monotonic()
        if self._batch != self._saved and self._storage.batches.has(self._batch.id):
            self._storage.batches.save(self._batch)
            self._saved = self._batch.model_copy(deep=True)
