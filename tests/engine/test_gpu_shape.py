"""What decides the speed of a step on a GPU, checked without one."""

import io

import mlx.core as mx
import numpy as np
import pytest

from tests import models
from tests.engine.stepper import Stepper, words
from tests.support import EOS

MIXED = [
    {"regex": "[a-c]{99}"},
    {"temperature": 1.0, "top_p": 0.9, "logprobs": 2, "logit_bias": {EOS: -100}},
]


@pytest.fixture(scope="module", params=["qwen3", "qwen3_5", "gemma4_text", "gpt_oss"])
def source(request, tmp_path_factory):
    return models.smallest(tmp_path_factory.mktemp("models") / "m", request.param, "4-bit")


@pytest.fixture
def decoding(source):
    """Makes a batch of so many jobs in one lane, each past its prompt."""
    made = []

    def make(jobs):
        while made:
            made.pop().close()
        batch = Stepper(source, 64, 4096, cpu_tuning=False, lane_cells=8192)
        made.append(batch)
        for i in range(jobs):
            batch.add(prompt=words(5, i), raw=True, **MIXED[i % 2])
        batch.step(3)
        assert batch.statistics()["running"] == jobs
        return batch

    yield make
    made.pop().close()


def spy(monkeypatch, owner, name, look=lambda *args, **kwargs: None):
    calls, original = [], getattr(owner, name)

    def spying(*args, **kwargs):
        calls.append(look(*args, **kwargs))
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, name, spying)
    return calls


def pending_operations(*arrays):
    graph = io.StringIO()
    mx.export_to_dot(graph, *arrays)
    return graph.getvalue().count("shape=rectangle")


def test_a_step_waits_for_the_device_once(decoding, monkeypatch):
    batch = decoding(8)
    batch.add(prompt=words(30), raw=True)
    waits = [spy(monkeypatch, mx, name) for name in ("eval", "synchronize")]
    waits += [
        spy(monkeypatch, mx.array, name) for name in ("item", "tolist", "__bool__", "__int__")
    ]
    early_reads = spy(
        monkeypatch, np, "asarray", lambda x, *_, **__: isinstance(x, mx.array) and not waits[0]
    )
    batch.step()
    assert [len(calls) for calls in waits] == [1, 0, 0, 0, 0, 0]
    assert not any(early_reads)


def test_the_operations_in_a_step_do_not_grow_with_the_jobs_in_a_lane(decoding, monkeypatch):
    def operations(jobs):
        batch = decoding(jobs)
        with monkeypatch.context() as patch:
            counts = [spy(patch, mx, name, pending_operations) for name in ("eval", "async_eval")]
            batch.step()
        return sum(map(sum, counts))

    assert 100 < operations(24) == operations(6)


def test_attention_is_one_call_of_the_fused_kernel_for_each_lane_and_layer(decoding, monkeypatch):
    batch = decoding(8)
    calls = spy(monkeypatch, mx.fast, "scaled_dot_product_attention", lambda q, *_, **__: q.shape)
    batch.step()
    layers = batch.model.runner._network.layers
    assert [(shape[0], shape[2]) for shape in calls] == [(1, 8) for x in layers if "self_attn" in x]


def test_a_lone_prompt_takes_the_causal_mask_and_its_last_layer_takes_one_row(
    decoding, monkeypatch
):
    batch = decoding(0)
    calls = spy(
        monkeypatch,
        mx.fast,
        "scaled_dot_product_attention",
        lambda q, *_, mask, **__: (q.shape[2], mask),
    )
    sequence = batch.add(prompt=words(12), raw=True)
    batch.step()
    assert (calls[0], calls[-1]) == ((sequence.computed, "causal"), (1, None))


def test_quantized_layers_get_contiguous_rows(decoding, monkeypatch):
    batch = decoding(8)
    batch.add(prompt=words(30), raw=True)
    calls = spy(monkeypatch, mx, "quantized_matmul", lambda x, *_, **__: x)
    batch.step()
    assert len(calls) > 8
    assert all(np.asarray(x).flags.c_contiguous for x in calls)
