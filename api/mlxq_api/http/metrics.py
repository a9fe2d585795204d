"""The system's state for Prometheus. The counts are the workers' own, so any API gives the same."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.metrics_core import Metric

from mlxq.result import TOKEN_KINDS
from mlxq.store.overview import Overview

_WORKER = ["worker", "model"]
_GAUGES = {
    "running": ("running_jobs", "Jobs in the batch."),
    "waiting": ("waiting_jobs", "Jobs that a worker holds ready."),
    "mlx_bytes": ("memory_bytes", "The memory of MLX's arrays."),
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
        depth = GaugeMetricFamily("mlxq_queue_depth", "Jobs that wait in Redis.", labels=["queue"])
        for queue in overview.queues:
            depth.add_metric([queue.name], queue.jobs)
        yield depth
        yield GaugeMetricFamily("mlxq_dead_messages", "Entries of mlxq:dead.", overview.dead)
        yield GaugeMetricFamily("mlxq_workers", "Live workers.", len(overview.workers))
        ready = [([w.hostname, w.name], w) for w in overview.workers if w.state == "ready"]
        for key, (name, meaning) in _GAUGES.items():
            gauge = GaugeMetricFamily(f"mlxq_{name}", meaning, labels=_WORKER)
            for labels, worker in ready:
                gauge.add_metric(labels, worker.statistics.get(key, 0))
            yield gauge
        tokens = CounterMetricFamily("mlxq_tokens", "Tokens, by kind.", labels=[*_WORKER, "kind"])
        endings = CounterMetricFamily(
            "mlxq_endings", "Jobs ended, by code.", labels=[*_WORKER, "code"]
        )
        for labels, worker in ready:
            for kind in TOKEN_KINDS:
                tokens.add_metric([*labels, kind], worker.statistics.get(f"{kind}_tokens", 0))
            for code, count in worker.endings.items():
                endings.add_metric([*labels, code], count)
        yield from (tokens, endings)
        for key, (name, meaning) in _LATENCIES.items():
            histogram = HistogramMetricFamily(f"mlxq_{name}", meaning, labels=_WORKER)
            for labels, worker in ready:
                *buckets, (_, total) = worker.latencies[key].items()
                histogram.add_metric(
                    labels, [(b.replace("inf", "+Inf"), n) for b, n in buckets], total
                )
            yield histogram
