"""The recurrent layers of a hybrid model, inside the packed step.

Padding would corrupt their state, so each layer is called once for each group of chunks of equal
length. A group's new state stays in the arrays that the layer returned, and a sequence remembers
its row there. While the same sequences decode together, no state is copied.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import mlx.core as mx
import numpy as np
from mlx_lm.models.cache import ArraysCache

from mlxq_worker.engine.cache.packing import Packing


@dataclass(eq=False)
class RecurrentState:
    """The state arrays of each recurrent layer. Each has the shape [sequences, ...]."""

    layers: list[list[mx.array]]

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for layer in self.layers for array in layer)

    def copy_of(self, row: int) -> "RecurrentState":
        index = mx.array([row])
        return RecurrentState([[array[index] for array in layer] for layer in self.layers])


Place = tuple[RecurrentState, int]


class _Group:
    """The chunks of one step that have the same length."""

    def __init__(self, job_ids: list[str], places: dict[str, Place], packing: Packing) -> None:
        by_source: dict[RecurrentState, list[str]] = {}
        for job_id in sorted(job_ids, key=lambda job_id: places[job_id][1]):
            by_source.setdefault(places[job_id][0], []).append(job_id)
        self.job_ids = list(itertools.chain(*by_source.values()))
        self.rows = np.array(
            [packing.rows_of[job_id] for job_id in self.job_ids]
        )  # [chunks, length]
        self.index = mx.array(self.rows)
        self.after = RecurrentState([])
        self._sources: list[tuple[RecurrentState, mx.array | None]] = []
        for source, members in by_source.items():
            rows = [places[job_id][1] for job_id in members]
            is_whole = rows == list(range(len(source.layers[0][0])))
            self._sources.append((source, None if is_whole else mx.array(rows)))

    def before(self, layer: int) -> list[mx.array]:
        parts = [
            [array if rows is None else array[rows] for array in source.layers[layer]]
            for source, rows in self._sources
        ]
        return [mx.concatenate(list(same)) for same in zip(*parts, strict=True)]


class RecurrentStep:
    """Stands in for the cache of every recurrent layer in one step."""

    def __init__(self, places: dict[str, Place], packing: Packing) -> None:
        by_length: dict[int, list[str]] = {}
        for job_id, rows in packing.rows_of.items():
            by_length.setdefault(len(rows), []).append(job_id)
        self._groups = [_Group(job_ids, places, packing) for job_ids in by_length.values()]
        grouped = np.concatenate([group.rows.ravel() for group in self._groups])
        self._ungroup = mx.array(np.argsort(grouped))

    def make_mask(self, *_: Any, **__: Any) -> None:
        return None

    def run(self, mixer: Callable[..., mx.array], x: mx.array) -> mx.array:
        """Run the next recurrent layer. The input and the output are [tokens, 1, dim]."""
        outputs = []
        for group in self._groups:
            before = group.before(len(group.after.layers))
            cache = ArraysCache(len(before))
            cache.cache = before
            outputs.append(mixer(x[group.index, 0], None, cache).flatten(0, 1))
            group.after.layers.append(cache.cache)
        return mx.concatenate(outputs)[self._ungroup][:, None]

    def places(self) -> dict[str, Place]:
        return {
            job_id: (group.after, row)
            for group in self._groups
            for row, job_id in enumerate(group.job_ids)
        }


def run_mixer(mixer: Callable[..., mx.array], x: mx.array, *args: Any, **kwargs: Any) -> mx.array:
    step = next((arg for arg in (*args, *kwargs.values()) if isinstance(arg, RecurrentStep)), None)
    return step.run(mixer, x) if step else mixer(x, *args, **kwargs)
