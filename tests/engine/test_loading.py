"""Loading, the probe and the fallback."""

import logging

import mlx.core as mx
import pytest

from mlxq.errors import SetupError
from mlxq_worker.engine.device import this_device
from mlxq_worker.engine.engine import Engine
from mlxq_worker.engine.lanes import Lane
from mlxq_worker.engine.model import load
from mlxq_worker.engine.options import Options
from mlxq_worker.engine.plain import PlainRunner
from mlxq_worker.engine.step import PackedRunner
from tests import models
from tests.engine.stepper import generated, plain_tokens, prompt_of, words


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    return {family: models.tiny(root / family, family) for family in models.FAMILIES}


@pytest.mark.parametrize(
    ("family", "runner"), [("gemma3_text", PackedRunner), ("mamba", PlainRunner)]
)
def test_a_ragged_batch_matches_plain_mlx_lm(stepper, folders, family, runner):
    batch = stepper(folders[family])
    assert isinstance(batch.model.runner, runner)
    prompts = [words(10), words(26, 1), words(90, 2) + " a", words(90, 2) + " b c", words(200, 3)]
    sequences = [batch.add(prompt=prompt, raw=True, max_tokens=30) for prompt in prompts]
    assert batch.finish(*sequences)[3].usage.cached_tokens == 90
    for sequence in sequences:
        assert generated(sequence) == plain_tokens(folders[family], prompt_of(sequence), 30)


def test_a_model_that_mixes_positions_up_fails_the_probe_and_the_log_says_so(
    tiny, monkeypatch, caplog
):
    rope = mx.fast.rope

    def first_offset_only(x, *args, offset, **kwargs):
        offset = offset[0] if isinstance(offset, mx.array) else offset
        return rope(x, *args, offset=offset, **kwargs)

    monkeypatch.setattr(mx.fast, "rope", first_offset_only)
    with caplog.at_level(logging.WARNING):
        assert isinstance(load(tiny, Options(), this_device()).runner, PlainRunner)
    assert "cannot use the packed step (on a ragged batch" in caplog.text


def test_the_probe_goes_far_enough_to_pass_a_sliding_window(folders, monkeypatch, caplog):
    visible = Lane.visible
    monkeypatch.setattr(
        Lane, "visible", lambda lane, runs, _, first: visible(lane, runs, None, first)
    )
    assert isinstance(load(folders["gemma3_text"], Options(), this_device()).runner, PlainRunner)
    assert "its window of 24" in caplog.text


def test_a_folder_that_is_no_model_is_named(tmp_path):
    with pytest.raises(SetupError, match="no such folder"):
        Engine(Options(model=str(tmp_path / "missing")))
    with pytest.raises(SetupError, match=r"config\.json"):
        Engine(Options(model=str(tmp_path)))
    (tmp_path / "config.json").write_text('{"model_type": "llama"}')
    with pytest.raises(SetupError, match="No safetensors"):
        Engine(Options(model=str(tmp_path)))
