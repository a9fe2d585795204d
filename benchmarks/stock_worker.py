"""The peer for the queue's own cost: a stock Celery worker whose task does nothing."""

import sys

from celery import Celery


def nothing(**_: object) -> None:
    pass


if __name__ == "__main__":
    app = Celery(broker=sys.argv[1], backend=sys.argv[1])
    app.conf.update(task_acks_late=True, task_track_started=True, result_backend_thread_safe=True)
    app.task(name="mlxq.generate")(nothing)
    flags = "--pool threads --concurrency 80 --prefetch-multiplier 1 --queues mlxq --task-events"
    app.worker_main(["worker", *flags.split(), "--without-mingle", "--without-gossip"])
