"""A step starts before the one before it has been read."""

import pytest

from mlxq_worker.engine.sampler import Samples
from tests import models
from tests.engine.stepper import generated, words
from tests.support import ENDLESS, EOS, PERSON


@pytest.fixture
def batch(stepper, tiny):
    return stepper(tiny, draft_tokens=0)


def order_of_work(batch, monkeypatch):
    """Record an f for each forward pass that starts, and an r for each step that is read."""
    order, forward, read = [], batch.model.runner.forward, Samples.read
    monkeypatch.setattr(batch.model.runner, "forward", lambda *a: order.append("f") or forward(*a))
    monkeypatch.setattr(Samples, "read", lambda samples: order.append("r") or read(samples))
    return order


def test_free_text_is_a_step_ahead_and_computes_nothing_past_its_limit(batch, monkeypatch):
    order = order_of_work(batch, monkeypatch)
    batch.run(**ENDLESS | {"max_tokens": 4})
    assert "".join(order) == "ffrfrfrr"


def test_jobs_under_a_grammar_wait_unless_others_fill_the_next_step(batch, monkeypatch):
    order, job = order_of_work(batch, monkeypatch), {"regex": "[a-z ]{99}", "max_tokens": 3}
    batch.run(prompt="a", raw=True, **job)
    assert "".join(order) == "frfrfr"
    order.clear()
    batch.finish(*(batch.add(prompt=words(30, n), raw=True, **job) for n in range(9)))
    assert "".join(order).startswith("ffrfr")


def test_a_stop_wins_over_the_step_that_is_running(batch):
    stopped, other = batch.add(**ENDLESS), batch.add(**ENDLESS | {"max_tokens": 12})
    for _ in range(5):
        batch.loop.step()
    assert batch.loop._unread
    written = generated(stopped)
    batch.stops.set(stopped.id, "revoked")
    assert [each.finish_reason for each in batch.finish(stopped, other)] == ["revoked", "length"]
    assert generated(stopped) == written == generated(other)[: len(written)]


@pytest.mark.parametrize("family", ["llama", "qwen3_5"])
@pytest.mark.long
def test_a_token_that_is_replaced_or_followed_by_forced_text_is_taken_back(
    stepper, tmp_path, family
):
    template = models.CHAT + "<think>"
    source = models.smallest(
        tmp_path / "m", family, markers=("<think>", "</think>"), template=template
    )
    jobs = [
        {"logit_bias": {EOS: 3}},  # An EOS within the thinking becomes the closing marker.
        {"thinking_budget": 5, "logit_bias": {EOS: -100}},
        {"json_schema": PERSON, "logit_bias": {4: 3}, "show_schema": False},
    ]

    def answers(overlaps):
        batch, found = stepper(source, draft_tokens=0, overlaps=overlaps), []
        for job in jobs:
            sequence = batch.add(prompt="a", max_tokens=90, temperature=1.0, seed=1, **job)
            assert batch.finish(sequence)[0].reasoning
            found.append(generated(sequence))
            assert 4 in found[-1]
        assert batch.statistics()["failed_steps"] == 0
        return found, batch.statistics()["computed_tokens"]

    (ahead, computed), (waiting, needed) = answers(True), answers(False)
    assert (ahead, computed >= needed + 3) == (waiting, True)


def test_an_error_that_shows_only_when_a_step_is_read_costs_no_answer(batch, monkeypatch):
    jobs = [
        {"prompt": f"job {n}", "max_tokens": 9, "temperature": 1.0, "seed": n} for n in range(3)
    ]
    expected = [batch.run(**job).text for job in jobs]
    read, reads = Samples.read, iter(range(99))
    monkeypatch.setattr(Samples, "read", lambda samples: 1 / (next(reads) - 4) and read(samples))
    results = batch.finish(*(batch.add(**job) for job in jobs))
    assert [result.text for result in results] == expected
    assert batch.statistics()["failed_steps"] == 1
