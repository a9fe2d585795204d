"""Extends `celery.concurrency.thread.TaskPool`: it reports the batch, and hands jobs back."""

from typing import Any

from celery.concurrency.thread import TaskPool

from mlxq.names import TASK


class BatchPool(TaskPool):  # type: ignore[misc]
    def on_stop(self) -> None:
        # The stock pool waits for its threads, and they wait for the engine.
        self.app.tasks[TASK].engine.close()
        super().on_stop()

    def on_terminate(self) -> None:
        self.on_stop()

    def _get_info(self) -> dict[str, Any]:
        """`inspect stats` and Flower's worker page show these."""
        return {**super()._get_info(), **self.app.tasks[TASK].engine.statistics()}
