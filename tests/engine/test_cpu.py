"""The CPU file's attention against MLX's, on shapes that tiny models do not have."""

import mlx.core as mx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlxq_worker.engine.cache.chunks import Chunk
from mlxq_worker.engine.cache.lanes import Lanes
from mlxq_worker.engine.cache.packing import Packing
from mlxq_worker.engine.model import attention, cpu

pytestmark = pytest.mark.skipif(mx.default_device() != mx.cpu, reason="a GPU never runs this file")


def test_the_kernel_builds_here():
    assert cpu.kernels.library() is not None


@given(
    lengths=st.lists(st.tuples(st.integers(1, 150), st.integers(1, 20)), min_size=1, max_size=5),
    group=st.sampled_from([1, 3, 7, 20]),
    dim=st.sampled_from([8, 64, 72]),
    window=st.sampled_from([None, 5]),
    scale=st.sampled_from([0.1, 30.0]),
)
def test_it_gives_what_the_fused_kernel_gives(lengths, group, dim, window, scale):
    lanes, random = Lanes([None], width=400), np.random.default_rng(0)
    for job, (old, new) in enumerate(lengths):
        lanes.join(str(job), old + new, None, 0)
    Packing([Chunk(str(job), [0] * old, 0, False) for job, (old, _) in enumerate(lengths)], lanes)
    runs = [Chunk(str(job), [0] * new, old, True) for job, (old, new) in enumerate(lengths)]
    packing = Packing(runs, lanes)

    def normal(*shape):
        return mx.array(random.standard_normal(shape, dtype=np.float32))

    views = []
    for span in packing.spans:
        cells, size = slice(span.first_cell(window), len(span.lane.owner)), len(span.lane.owner) + 9
        keys, values = normal(1, 2, size, dim)[:, :, cells], normal(1, 2, size, 32)[:, :, cells]
        views.append(attention.LaneView(span, keys, values, window))
    queries = normal(len(packing.tokens), 2 * group, 1, dim).swapaxes(0, 2)
    ours, theirs = (f(queries, views, scale, None) for f in (cpu.attend, attention.attend))
    np.testing.assert_allclose(np.asarray(ours), np.asarray(theirs), atol=1e-4 * max(scale, 0.2))
