"""The system's state for Prometheus. The counts are the workers' own, so any API gives the same."""

from collections.abc import Iterator
from typing import Any

from celery.utils.time import rate
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.metrics_core import Metric

from mlxq.result import TOKEN_KINDS
from mlxq.store.overview import Overview
from mlxq.text import whole_text

_WORKER = ["worker", "model"]
_GAUGES = {
    "running": ("running_jobs", "Jobs in the batch."),
    "waiting": ("waiting_jobs", "Jobs that a worker holds ready."),
    "mlx_bytes": ("memory_bytes", "The memory of MLX's arrays."),
}
_OF_QUEUES = {
    "jobs": ("queue_depth", "Jobs that wait in Redis."),
    "oldest": ("queue_oldest_job_seconds", "How long the oldest job has waited."),
    "workers": ("queue_workers", "Live workers that read the queue."),
    "paused": ("queue_paused", "1 while the queue is paused."),
    "paused_jobs": ("queue_paused_jobs", "Jobs that wait for a paused queue, tenant or run."),
}
_OF_RUNS = {
    "rows": ("run_rows", "Rows in a run or a batch."),
    "done": ("run_rows_done", "Rows that have an answer or have failed."),
    "failed": ("run_rows_failed", "Rows that have failed."),
    "rows_per_second": ("run_rows_per_second", "The rate of the last two minutes."),
    "seconds_left": ("run_seconds_left", "The time left at that rate."),
}
_OF_LOADING = {
    "loads": ("model_loads", "How often a model on demand has been loaded."),
    "loading_seconds": ("model_loading_seconds", "The time that those loads have taken."),
}
_LATENCIES = {
    "queued": ("queued_seconds", "From sending the job until it got a slot."),
    "first_token": ("first_token_seconds", "From taking the job until its first token."),
    "total": ("job_seconds", "From taking the job until its ending."),
}


class Metrics:
    def __init__(self, overview: Overview) -> None:
        self._overview = overview

    def collect(self) -> Iterator[Metric]:
        overview = self._overview
        yield from self._of_queues()
        yield from self._of_runs()
        yield from self._of_models()
        yield GaugeMetricFamily("mlxq_dead_messages", "Entries of mlxq:dead.", overview.dead)
        yield GaugeMetricFamily("mlxq_workers", "Live workers.", len(overview.workers))
        ready = [([w.hostname, w.name], w) for w in overview.workers if w.state == "ready"]
        yield from _gauges(_GAUGES, _WORKER, [(labels, w.statistics) for labels, w in ready])
        tokens = CounterMetricFamily("mlxq_tokens", "Tokens, by kind.", labels=[*_WORKER, "kind"])
        endings = CounterMetricFamily(
            "mlxq_endings", "Jobs ended, by code.", labels=[*_WORKER, "code"]
        )
        for labels, worker in ready:
            for kind in TOKEN_KINDS:
                tokens.add_metric([*labels, kind], worker.statistics.get(f"{kind}_tokens", 0))
        for worker in overview.workers:
            for code, count in worker.endings.items():
                endings.add_metric([worker.hostname, worker.name, code], count)
        yield from (tokens, endings)
        for key, (name, meaning) in _LATENCIES.items():
            histogram = HistogramMetricFamily(f"mlxq_{name}", meaning, labels=_WORKER)
            for labels, worker in ready:
                *buckets, (_, total) = worker.latencies[key].items()
                histogram.add_metric(
                    labels, [(b.replace("inf", "+Inf"), n) for b, n in buckets], total
                )
            yield histogram

    def _of_queues(self) -> Iterator[Metric]:
        overview = self._overview
        figures = [
            ([each.name], vars(each) | {"oldest": overview.oldest_seconds[each.name]})
            for each in overview.queues
        ]
        yield from _gauges(_OF_QUEUES, ["queue"], figures)
        pauses = [([each.kind, each.name], vars(each)) for each in overview.pauses]
        meaning = "How long a queue, a tenant or a run has been paused."
        yield from _gauges({"seconds": ("pause_seconds", meaning)}, ["kind", "name"], pauses)

    def _of_runs(self) -> Iterator[Metric]:
        runs, labels = self._overview.runs, ["run", "name"]
        yield from _gauges(_OF_RUNS, labels, [([run.id, run.name], vars(run)) for run in runs])
        states = [([run.id, run.name, run.state], {"is": 1}) for run in runs]
        yield from _gauges(
            {"is": ("run_state", "1, for the state that a run has.")}, [*labels, "state"], states
        )
        failures = [
            ([r.id, r.name, code], vars(each)) for r in runs for code, each in r.failures.items()
        ]
        meaning = "Rows that have failed, by code."
        yield from _gauges({"count": ("run_failures", meaning)}, [*labels, "code"], failures)

    def _of_models(self) -> Iterator[Metric]:
        workers = self._overview.workers
        states = [([w.hostname, w.name, w.state], {"is": 1}) for w in workers]
        meaning = "1, for the state that a worker's model has."
        yield from _gauges({"is": ("model_state", meaning)}, [*_WORKER, "state"], states)
        limits = [
            ([w.hostname, w.name, task], {"rate": rate(each.rate_limit) or None})
            for w in workers
            for task, each in w.controls.limits.items()
        ]
        meaning = "The jobs a second to which a control command has limited a task."
        yield from _gauges({"rate": ("rate_limit", meaning)}, [*_WORKER, "task"], limits)
        for key, (name, meaning) in _OF_LOADING.items():
            counter = CounterMetricFamily(f"mlxq_{name}", meaning, labels=_WORKER)
            for worker in filter(lambda each: each.on_demand, workers):
                counter.add_metric([worker.hostname, worker.name], vars(worker)[key])
            yield counter


def _gauges(
    gauges: dict[str, tuple[str, str]], labels: list[str], figures: list[tuple[list[str], Any]]
) -> Iterator[Metric]:
    """`gauges` gives a name and a meaning for some keys of each of the figures."""
    for key, (name, meaning) in gauges.items():
        gauge = GaugeMetricFamily(f"mlxq_{name}", meaning, labels=labels)
        for values, own in figures:
            if own.get(key) is not None:
                gauge.add_metric(list(map(whole_text, values)), own[key])
        yield gauge
