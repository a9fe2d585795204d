"""The packed step: every scheduled token in one forward pass, with no padding."""

from typing import Any

import mlx.core as mx
import mlx.nn as nn
from mlx_lm.models.cache import KVCache, RotatingKVCache, make_prompt_cache

from mlxq_worker.engine.attention import Attend, Span, StepCache, rebind_attention
from mlxq_worker.engine.lanes import Lane, Lanes
from mlxq_worker.engine.runner import Run, Snapshot

_FINAL_NORMS = ("norm", "final_layernorm", "final_norm", "ln_f", "norm_f", "embedding_norm")


class _PickRows(nn.Module):  # type: ignore[misc]
    """The final norm, on only the rows that sample. The model's own head and soft cap follow."""

    def __init__(self, norm: Any) -> None:
        super().__init__()
        self.norm = norm
        self._rows: mx.array | None = None

    def __call__(self, hidden: mx.array) -> Any:
        return self.norm(hidden if self._rows is None else hidden[self._rows])


class PackedRunner:
    rewinds = True

    def __init__(self, network: Any, lane_cells: int, attend: Attend) -> None:
        self._network = network
        self._attend = attend
        self._windows = [_window_of(cache) for cache in make_prompt_cache(network)]
        self._lanes = Lanes(len(self._windows), lane_cells)
        self._picker = _wrap_final_norm(network)
        self.windows_seen: set[int] = set()
        rebind_attention(network)

    @property
    def nbytes(self) -> int:
        return sum(cache.nbytes for lane in self._lanes for cache in lane.caches)

    def join(self, job_id: str, length: int, prefix: Snapshot | None, shared: int) -> int:
        return self._lanes.join(job_id, length, prefix, shared)

    def leave(self, job_id: str) -> None:
        self._lanes.leave(job_id)

    def snapshot(self, job_id: str, length: int) -> Snapshot:
        lane = self._lanes[job_id]
        layers = lane.take(lane.cells_of(job_id, length))
        return Snapshot(length, sum(k.nbytes + v.nbytes for k, v in layers), layers)

    def forward(self, runs: list[Run]) -> mx.array | None:
        spans = self._spans(runs)
        tokens: list[int] = []
        positions: list[int] = []
        last_row = {}
        for run in (run for span in spans for run in span.runs):
            tokens += run.tokens
            positions += range(run.start, run.start + len(run.tokens))
            last_row[run.id] = len(tokens) - 1
        rows = [last_row[run.id] for run in runs if run.samples]

        offset = mx.array(positions)
        caches = [
            StepCache(layer, spans, offset, window, self._attend, self.windows_seen)
            for layer, window in enumerate(self._windows)
        ]
        # With no row to sample, the logits are never evaluated and the head does not run.
        self._picker._rows = mx.array(rows or [0])
        try:
            logits: mx.array = self._network(mx.array(tokens)[:, None], cache=caches)[:, 0]
        finally:
            self._picker._rows = None
        written = [cache.state for span in spans for cache in span.lane.caches]
        mx.async_eval([logits] if rows else [], written)
        return logits if rows else None

    def _spans(self, runs: list[Run]) -> list[Span]:
        self._lanes.tidy()
        by_lane: dict[Lane, list[Run]] = {}
        for run in runs:
            by_lane.setdefault(self._lanes[run.id], []).append(run)
        spans: list[Span] = []
        for lane, lane_runs in by_lane.items():
            lane.extend(lane_runs)
            spans.append(Span(lane, lane_runs, spans[-1].rows.stop if spans else 0))
        return spans


def _window_of(cache: Any) -> int | None:
    if type(cache) is KVCache:
        return None
    if type(cache) is RotatingKVCache and not cache.keep:
        return int(cache.max_size)
    raise TypeError(f"lanes cannot stand in for its {type(cache).__name__}")


def _wrap_final_norm(network: Any) -> _PickRows:
    for module in network.modules():
        if any(isinstance(module.get(name), list) for name in ("layers", "h", "blocks")):
            for name in _FINAL_NORMS:
                if name in module:
                    if not isinstance(module[name], _PickRows):
                        module[name] = _PickRows(module[name])
                    picker: _PickRows = module[name]
                    return picker
    raise TypeError("its final norm has a name that mlxq does not know")
