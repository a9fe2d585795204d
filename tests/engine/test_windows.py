"""Sliding-window layers free the cells that they can no longer see."""

import pytest

from tests import models
from tests.engine.stepper import generated, plain_tokens, prompt_of, words
from tests.support import EOS


@pytest.fixture(scope="module", params=["mistral", "gemma4_text"])
def source(request, tmp_path_factory):
    return models.smallest(tmp_path_factory.mktemp("models") / "m", request.param)


def test_a_long_job_holds_only_its_latest_cells_there_and_is_charged_for_those(stepper, source):
    batch = stepper(source)
    footprint = batch.model.footprint
    sequence = batch.add(prompt=words(3000), raw=True, max_tokens=8)
    while sequence.computed < 3000:
        batch.step()
        assert batch.statistics()["cache_bytes"] <= footprint.of(3000 + 256)
    assert footprint.per_token * 3000 - footprint.of(3000) > footprint.sliding * 2000 > 0
    assert footprint.tokens_in(footprint.of(3000)) == 3000
    batch.finish(sequence)
    assert generated(sequence) == plain_tokens(source, prompt_of(sequence), 8)


@pytest.mark.long
def test_a_prefix_far_longer_than_the_window_is_still_shared(stepper, source):
    batch = stepper(source)
    jobs = [{"system": words(450), "prompt": words(20, n), "max_tokens": 40} for n in range(4)]
    sequences = [batch.add(**job) for job in jobs[:3]]
    batch.finish()
    sequences.append(batch.add(**jobs[3]))
    batch.finish()
    assert [each.cached >= 450 for each in sequences] == [False, True, True, True]
    for sequence in sequences:
        assert generated(sequence) == plain_tokens(source, prompt_of(sequence), 40)
    assert batch.statistics()["failed_steps"] == 0


def test_a_job_never_starts_from_a_place_whose_window_has_been_freed(stepper, source):
    batch = stepper(source)
    batch.add(prompt=words(900), raw=True, max_tokens=99, logit_bias={EOS: -100})
    batch.step(20)
    cached = []
    for ending in "abc":
        sequence = batch.add(prompt=words(900)[:300] + ending, raw=True, max_tokens=5)
        cached.append(batch.finish(sequence)[0].usage.cached_tokens)
        assert generated(sequence) == plain_tokens(source, prompt_of(sequence), 5)
    assert (cached[0], cached[2] > 250) == (0, True)
    assert batch.statistics()["failed_steps"] == 0
