"""The engine that embeds, on tiny random models and on all-MiniLM-L6-v2."""

import itertools
import threading

import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoTokenizer

from mlxq import EmbedJob, Job, SetupError
from mlxq_worker.engine.embedding.model import EmbeddingModel
from mlxq_worker.engine.model.folders import folder_of
from mlxq_worker.engine.opening import open_engine
from mlxq_worker.engine.options import Options
from tests import vision_models
from tests.engine.stepper import words

TEXTS = [words(count, count) for count in (3, 40, 38, 36, 90, 1, 85, 4)]
_ids = itertools.count()


@pytest.fixture(scope="module")
def engine(embedder):
    with open_engine(Options(embedder)) as engine:
        yield engine


def submit(engine, texts, job_id=None, priority=0, **fields):
    job = EmbedJob.parse({"input": texts, **fields})
    return engine.submit(job_id or str(next(_ids)), job, priority)


def vectors(engine, texts, **fields):
    return np.array(submit(engine, texts, **fields).result(60).embeddings)


@pytest.fixture
def gate(monkeypatch):
    """Each step waits until `open` is set, and its inputs are noted in `steps`."""
    embed, gate = EmbeddingModel.embed, threading.Event()
    gate.steps, gate.reached = [], threading.Event()

    def held(self, inputs):
        gate.reached.set()
        gate.wait(60)
        gate.steps.append(inputs)
        if any(len(tokens) == 128 for tokens in inputs):
            raise ArithmeticError
        return embed(self, inputs)

    monkeypatch.setattr(EmbeddingModel, "embed", held)
    return gate


def hold(engine, gate, *texts, **options):
    """Return the futures of jobs that are all ready before the next step."""
    submit(engine, "first")
    assert gate.reached.wait(60)
    futures = [submit(engine, each, **options) for each in texts]
    wait_until_prepared(engine)
    return futures


def wait_until_prepared(engine):
    for _, preparing in engine._arrived:
        preparing.exception(60)


def test_minilm_gives_the_vectors_of_its_own_pipeline_in_torch(cpu_tuning):
    source = "sentence-transformers/all-MiniLM-L6-v2"
    texts = ["A kettle.", "  Où est la gare ?\n", "The ferry leaves at 7:45.", "tea " * 300]
    texts.append(f"Logo {'A' * 40_000} and a cat.")  # It is long, and has few tokens.
    tokenizer, network = (
        kind.from_pretrained(folder_of(source)) for kind in (AutoTokenizer, AutoModel)
    )
    with open_engine(Options(source, cpu_tuning=cpu_tuning)) as engine:
        result = submit(engine, texts, truncate=True).result(120)
        assert "262,144 characters" in submit(engine, "A" * 300_000).result(60).error.message
    assert result.truncated == [3]
    for text, ours in zip(texts, result.embeddings, strict=True):
        with torch.no_grad():
            given = tokenizer(text, truncation=True, max_length=256, return_tensors="pt")
            mean = network(**given).last_hidden_state[0].mean(axis=0).numpy()
        assert np.dot(ours, mean / np.linalg.norm(mean)) > 0.9999


@pytest.mark.parametrize(
    ("family", "pooling", "normalises"),
    [("bert", "cls", False), ("bert", "mean", True), ("qwen3", "lasttoken", True)],
)
def test_a_vector_follows_the_models_files_and_not_its_batch_mates(
    tmp_path, family, pooling, normalises
):
    folder = vision_models.embedding(tmp_path / "model", family, pooling, normalises)
    with open_engine(Options(folder)) as engine:
        alone = np.concatenate([vectors(engine, text) for text in TEXTS])
        assert vectors(engine, TEXTS) == pytest.approx(alone, abs=1e-4)
        assert engine.statistics()["computed_tokens"] > engine.statistics()["prompt_tokens"]
    assert np.allclose(np.linalg.norm(alone, axis=1), 1) == normalises
    assert len(np.unique(alone.round(3), axis=0)) == len(TEXTS)


def test_a_prompt_is_the_models_own_prefix_and_dimensions_shorten_a_vector(engine):
    (whole,) = vectors(engine, "query: tea")
    assert vectors(engine, "tea", prompt_name="query")[0] == pytest.approx(whole)
    short = whole[:8] / np.linalg.norm(whole[:8])
    assert vectors(engine, "query: tea", dimensions=8)[0] == pytest.approx(short, abs=1e-6)


@pytest.mark.parametrize(
    ("fields", "code", "words"),
    [
        (
            {"texts": ["a", "é" * 5_000_000]},
            "context_exceeded",
            "input 1 has more than the model's 128",
        ),
        ({"prompt_name": "passage"}, "invalid_job", "has query"),
        ({"dimensions": 65}, "invalid_job", "vectors have 64"),
    ],
)
def test_what_the_model_cannot_do_is_refused(engine, fields, code, words):
    error = submit(engine, **{"texts": "a", **fields}).result(60).error
    assert (error.code, words in error.message) == (code, True)


def test_a_job_of_the_other_kind_is_refused(engine):
    error = engine.submit("other", Job(prompt="a")).result(60).error
    assert (error.code, "makes embeddings" in error.message) == ("wrong_model", True)


def test_one_step_has_the_inputs_of_several_jobs(engine, gate):
    futures = hold(engine, gate, *([words(30)] * 6))
    gate.set()
    assert all(future.result(60).embeddings for future in futures)
    assert list(map(len, gate.steps)) == [1, 6]


def test_a_stop_and_a_priority_count_between_two_steps_of_a_long_job(engine, gate):
    (long,) = hold(engine, gate, [words(100, n) for n in range(2000)], job_id="long", priority=9)
    urgent = submit(engine, "tea")
    urgent.add_done_callback(lambda _: engine.stop("long"))
    wait_until_prepared(engine)
    gate.set()
    assert urgent.result(60).embeddings
    assert (long.result(60).finish_reason, long.result().embeddings) == ("revoked", None)


def test_a_step_that_raises_fails_only_the_job_that_causes_it(engine, gate):
    poison, innocent = hold(engine, gate, words(500), words(120), truncate=True)
    gate.set()
    assert poison.result(60).error.code == "engine_error"
    assert innocent.result(60).embeddings
    assert 2 in map(len, gate.steps)


def test_a_model_that_does_not_say_how_it_pools_is_refused(tmp_path):
    folder = vision_models.embedding(tmp_path / "model")
    (tmp_path / "model/1_Pooling/config.json").unlink()
    with pytest.raises(SetupError, match="says how to pool"):
        open_engine(Options(folder))
