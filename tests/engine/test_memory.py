import gc

import mlx.core as mx
import pytest

from mlxq import Job
from mlxq.errors import SetupError
from mlxq_worker.engine import forecast
from mlxq_worker.engine.engine import Engine
from mlxq_worker.engine.options import Options
from mlxq_worker.engine.sequence import Sequence
from tests import models
from tests.engine.stepper import Stepper, words
from tests.support import EOS

NO_EOS = {"logit_bias": {EOS: -100}}


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return models.smallest(tmp_path_factory.mktemp("models") / "small")


@pytest.mark.long
def test_jobs_wait_for_memory_and_are_preempted_when_it_runs_out(stepper, small, monkeypatch):
    monkeypatch.setattr(forecast, "UNKNOWN_TEXT", 260)  # The answers outgrow their forecast.
    per_token = stepper(small).model.footprint.per_token
    batch = stepper(small, cache_bytes=700 * per_token)
    jobs = [{"prompt": f"{i}", "raw": True, "max_tokens": 420, **NO_EOS} for i in range(3)]
    roomy = stepper(small)
    expected = [result.text for result in roomy.finish(*(roomy.add(**job) for job in jobs))]
    sequences = [batch.add(**job) for job in jobs]
    batch.step()
    assert (batch.statistics()["running"], batch.statistics()["waiting"]) == (2, 1)
    assert [result.text for result in batch.finish(*sequences)] == expected
    # One was computed twice.
    assert batch.statistics()["computed_tokens"] > roomy.statistics()["computed_tokens"]


def test_a_job_that_could_never_fit_is_refused_with_the_figures(stepper, small):
    batch = stepper(small, cache_bytes=100 * stepper(small).model.footprint.per_token)
    for fields in ({"prompt": words(100)}, {"prompt": words(90), "logit_bias": {EOS: -100}}):
        error = batch.run(raw=True, **fields).error
        assert error.code == "too_large"
        assert "101 tokens need" in error.message


def test_the_batch_size_follows_from_the_budget(small):
    def max_batch(**options):
        with Engine(Options(model=small, **options)) as engine:
            return engine.max_batch

    assert max_batch(memory=1_100_000) == 1 < max_batch(memory=8_000_000) < max_batch()
    assert max_batch(memory=1_100_000, max_batch=7) == 7
    with pytest.raises(SetupError, match="for its weights alone"):
        max_batch(memory=1000)


@pytest.mark.parametrize(
    ("family", "steps"), [("llama", 20_000), ("qwen3_5", 1500), ("mamba", 1500)]
)
@pytest.mark.long
def test_memory_stays_flat_over_many_steps_and_distinct_prompts(tmp_path, family, steps):
    layers = {"num_hidden_layers": 1} if family == "llama" else {}
    source = models.smallest(tmp_path / "m", family, **layers)
    batch = Stepper(source, prefix_bytes=200_000, cpu_tuning=False)

    def held():
        mx.synchronize()
        gc.collect()
        return mx.get_active_memory()

    idle, levels = held(), []
    for step in range(1, steps + 1):
        if len(batch.scheduler.sequences) < 3:  # The batch is never empty.
            batch.add(system=words(40, step), prompt="a", max_tokens=5 + step % 31)
        batch.step()
        assert batch.statistics()["prefix_bytes"] <= 200_000
        if step % (steps // 10) == 0:
            levels.append(held() - idle)
    assert max(levels) < 2_500_000
    batch.finish()
    assert batch.statistics()["jobs"] > steps // 10
    assert held() - idle < batch.statistics()["prefix_bytes"] * 1.2 + 100_000


def run_out_of_memory(monkeypatch, runner, when):
    forward = runner.forward

    def limited(runs, masks):
        if when(runs):
            # Metal's words. On a CPU, MLX does not survive an allocation that fails.
            raise RuntimeError("[METAL] Command buffer execution failed: Insufficient Memory")
        return forward(runs, masks)

    monkeypatch.setattr(runner, "forward", limited)


def test_a_step_that_runs_out_of_memory_is_tried_again_with_a_smaller_batch(batch, monkeypatch):
    monkeypatch.setattr(batch.scheduler.size, "CALM_STEPS", 10_000)
    jobs = [{"prompt": words(40, start=i), "max_tokens": 12} for i in range(8)]
    expected = [batch.run(**job).text for job in jobs]
    run_out_of_memory(monkeypatch, batch.model.runner, lambda runs: len(runs) > 3)
    results = batch.finish(*(batch.add(**job) for job in jobs))
    assert [result.text for result in results] == expected
    assert 1 <= batch.statistics()["failed_steps"] <= 2
    assert batch.statistics()["slots"] <= 3


def test_a_job_that_runs_out_of_memory_alone_is_too_large(batch, monkeypatch):
    run_out_of_memory(
        monkeypatch, batch.model.runner, lambda runs: any(r.start > 200 for r in runs)
    )
    long, short = batch.add(prompt=words(400)), batch.add(prompt="a", max_tokens=30)
    long, short = batch.finish(long, short)
    assert (long.error.code, short.error) == ("too_large", None)
    assert batch.statistics()["slots"] == 16


@pytest.mark.parametrize(
    ("count", "fields"),
    [
        (1, {"prompt": words(3000), "max_tokens": 2}),
        (24, {"prompt": words(100), "max_tokens": 6, "temperature": 1.0, "top_p": 0.9}),
    ],
    ids=["scores", "logits"],
)
def test_the_budget_holds_for_a_steps_activations(tmp_path, count, fields):
    source = models.tiny(tmp_path / "m", intermediate_size=2048)
    weights = (tmp_path / "m/model.safetensors").stat().st_size
    budget = weights + 14_000_000
    gc.collect()
    before = mx.get_active_memory()
    with Engine(Options(model=source, memory=budget, max_batch=24, cpu_tuning=False)) as engine:
        mx.reset_peak_memory()
        futures = [engine.submit(str(n), Job.parse(fields | NO_EOS)) for n in range(count)]
        assert [future.result(200).error for future in futures] == [None] * count
        assert weights < mx.get_peak_memory() - before <= budget


def test_the_cache_of_grammars_keeps_no_job_that_has_ended(small):
    with Engine(Options(small)) as engine:
        for number in range(12):
            job = Job(prompt="a", choices=[f"yes {number}", "no"])
            assert engine.submit(f"chosen-{number}", job).result(60).text
        gc.collect()
        kept = [e for e in gc.get_objects() if type(e) is Sequence and e.id.startswith("chosen-")]
        assert len({sequence.id for sequence in kept}) <= 2
