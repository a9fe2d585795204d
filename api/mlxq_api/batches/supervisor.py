"""Finds the batches that nobody is running, and runs them on threads of this process.

A process has a batch for as long as it holds the lock on its folder. The system frees that lock
when the process dies, and the batch then goes on in any other API, or in the next to start.
"""

import contextlib
import logging
import threading
import time

from mlxq.errors import SetupError
from mlxq.files import locked_folder
from mlxq.settings import Settings
from mlxq.store.operating.runs import Runs
from mlxq.store.retry import ignoring_outages, is_outage
from mlxq.store.store import Store
from mlxq.store.tenants.orders import Order, Orders
from mlxq_api.batches.erasure import apply_orders
from mlxq_api.batches.records import BatchRecord
from mlxq_api.batches.run import BatchRun, why_stopped
from mlxq_api.batches.storage import Storage

log = logging.getLogger(__name__)

SCAN_SECONDS = 1
SWEEP_SECONDS = 600
RETRY_SECONDS = 2
AT_ONCE = 4
"""The most batches that one API runs for a model and a tenant. Each has a window of jobs."""

_ORDERS: tuple[Order, ...] = ("revoked", "erased")

Slot = tuple[str, str | None, str | None]
"""A stage, a tenant, and a running batch's model. A batch waits only for those in its slot."""


class Supervisor:
    def __init__(self, storage: Storage, settings: Settings, store: Store) -> None:
        self._storage = storage
        self._settings = settings
        self._store, self._orders = store, Orders(store.results)
        self._has_new_files = threading.Event()
        self._wake = threading.Event()
        self._running: dict[str, Slot] = {}
        self._ended: set[str] = set()
        self._paused: set[str] = set()
        self._problems: dict[str, str] = {}

    def start(self) -> None:
        """Nothing has to stop the threads, since a batch is safe wherever its process ends."""
        threading.Thread(target=self._scan_for_ever, name="mlxq-batches", daemon=True).start()
        threading.Thread(target=self._obey_for_ever, name="mlxq-orders", daemon=True).start()

    def wake(self) -> None:
        self._wake.set()

    def _scan_for_ever(self) -> None:
        swept_at = -float("inf")
        while True:
            self._wake.clear()
            try:
                self._scan()
                if time.monotonic() - swept_at > SWEEP_SECONDS:
                    swept_at = time.monotonic()
                    self._storage.files.remove_expired()
                    self._storage.batches.remove_expired()
            except Exception as error:
                self._report(str(self._storage.root), error)
            self._wake.wait(SCAN_SECONDS)

    def _obey_for_ever(self) -> None:
        """Apply each new order about a tenant, and all of them to a batch's new files."""
        seen, noted_at = dict.fromkeys(_ORDERS, 0.0), -float("inf")
        while True:
            try:
                with ignoring_outages():
                    if time.monotonic() - noted_at > SWEEP_SECONDS:
                        self._orders.note_folder(self._storage.root)
                        noted_at = time.monotonic()
                    self._cancel_as_ordered()
                    pauses = self._store.broker.pauses.read()
                    self._paused = {pause.name for pause in pauses if pause.kind == "run"}
                    latest = {
                        order: max(
                            self._orders.after(order, seen[order]).values(), default=seen[order]
                        )
                        for order in _ORDERS
                    }
                    if latest != seen or self._has_new_files.is_set():
                        self._has_new_files.clear()
                        seen = dict.fromkeys(seen, 0.0)  # If this fails, it is all done again.
                        apply_orders(self._storage, self._orders)
                        seen = latest
            except Exception as error:
                self._report("erasing", error)
            time.sleep(SCAN_SECONDS / 4)

    def _cancel_as_ordered(self) -> None:
        """An operator may cancel a batch that still waits for its turn."""
        for batch_id in Runs(self._store).cancelled() - self._ended - self._running.keys():
            batch = (
                self._storage.batches.read(batch_id)
                if batch_id.startswith(BatchRecord.prefix)
                else None
            )
            if batch and batch.status == "in_progress" and not why_stopped(batch, self._storage):
                self._storage.ask_to_cancel(batch_id)

    def _scan(self) -> None:
        batches = self._storage.batches
        self._ended &= set(ids := batches.ids())
        for batch_id in ids:
            if batch_id in self._ended or batch_id in self._running:
                continue
            if (batch := batches.read(batch_id)) is None or batch.ended_at:
                self._ended.add(batch_id)
            elif self._has_room(slot := self._slot(batch)):
                lock = contextlib.ExitStack()
                with contextlib.suppress(SetupError):  # Another API has it.
                    lock.enter_context(locked_folder(batches.folder(batch_id), "it is in use"))
                    self._running[batch_id] = slot
                    threading.Thread(target=self._run, args=(batch_id, lock), daemon=True).start()

    def _has_room(self, slot: Slot) -> bool:
        """A paused batch takes none."""
        running = self._running.copy().items()
        return sum(own == slot and each not in self._paused for each, own in running) < AT_ONCE

    def _slot(self, batch: BatchRecord) -> Slot:
        is_long = batch.status == "in_progress" and not why_stopped(batch, self._storage)
        return ("running", batch.tenant, batch.worker) if is_long else (batch.status, None, None)

    def _run(self, batch_id: str, lock: contextlib.ExitStack) -> None:
        has_moved = False
        try:
            with lock:
                # Another API may have moved it on between the scan and the lock.
                if (batch := self._storage.batches.read(batch_id)) and not batch.ended_at:
                    before = batch.status
                    BatchRun(batch, self._storage, self._settings, self._store).advance()
                    has_moved = batch.status != before
                    if batch.ended_at:
                        self._has_new_files.set()
            self._problems.pop(batch_id, None)
        except Exception as error:
            if self._storage.batches.has(batch_id):  # Otherwise it has been erased.
                self._report(batch_id, error)
                time.sleep(RETRY_SECONDS)
        del self._running[batch_id]
        if has_moved:
            self.wake()

    def _report(self, subject: str, error: Exception) -> None:
        """Log a problem once, though it comes again at each try."""
        if self._problems.get(subject) != str(error):
            self._problems[subject] = str(error)
            is_expected = isinstance(error, SetupError | OSError) or is_outage(error)
            message = "%s has to wait, and is tried again: %s"
            log.warning(message, subject, error, exc_info=None if is_expected else error)
