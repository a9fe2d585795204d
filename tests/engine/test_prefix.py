import pytest

from tests.engine.stepper import generated, plain_tokens, prompt_of, words

SHARED = words(200)


def add(batch, ending, shared=SHARED, **fields):
    return batch.add(prompt=shared + ending, raw=True, **{"max_tokens": 5, **fields})


def assert_plain(source, sequences):
    for sequence in sequences:
        assert generated(sequence) == plain_tokens(source, prompt_of(sequence), 5)


@pytest.mark.parametrize("packed", [True, False])
def test_jobs_that_arrive_together_compute_their_prefix_once(stepper, tiny, packed):
    batch = stepper(tiny, packed=packed)
    sequences = [add(batch, f" {letter}") for letter in "abcdefgh"]
    results = batch.finish(*sequences)
    assert [result.usage.cached_tokens for result in results] == [0] + [200] * 7
    assert batch.statistics()["computed_tokens"] == 200 + 8 * 5
    assert_plain(tiny, sequences)


@pytest.mark.parametrize("steps", [1, 4, 6, 50], ids=["prefill", "caught-up", "decoding", "ended"])
def test_a_later_job_reuses_the_prefix_wherever_the_first_has_got_to(batch, tiny, steps):
    first = add(batch, " a")
    batch.step(steps)
    second = add(batch, " b")
    assert batch.finish(second)[0].usage.cached_tokens == 200
    assert_plain(tiny, [first, second])


@pytest.mark.parametrize(("length", "cached"), [(31, 0), (32, 32)])
def test_a_prefix_of_32_tokens_is_reused(batch, length, cached):
    batch.finish(add(batch, " a", words(length)))
    assert batch.finish(add(batch, " b", words(length)))[0].usage.cached_tokens == cached


def test_jobs_in_one_lane_may_share_different_lengths_of_its_prefix(batch, tiny):
    batch.finish(add(batch, " a"))
    sequences = [add(batch, " b", SHARED[:length]) for length in (200, 190, 180)]
    assert [result.usage.cached_tokens for result in batch.finish(*sequences)] == [200, 190, 180]
    assert_plain(tiny, sequences)


def test_an_identical_prompt_computes_only_its_last_token(batch):
    first, second = batch.finish(add(batch, ""), add(batch, ""))
    assert (second.usage.cached_tokens, second.text) == (199, first.text)


def test_jobs_that_wait_for_a_prefix_go_on_when_its_owner_is_revoked(batch, tiny):
    owner, *others = (add(batch, f" {letter}") for letter in "abc")
    batch.step()
    batch.stops.set(owner.id, "revoked")
    batch.finish()
    assert_plain(tiny, others)


def test_a_prefix_that_comes_back_after_many_others_is_kept(batch):
    cached = [
        batch.finish(add(batch, f" {letter}", words(50, start)))[0].usage.cached_tokens
        for letter in "abc"
        for start in range(1, 11)
    ]
    assert cached[-10:] == [50] * 10


def test_the_prefix_cache_stays_under_its_cap(stepper, tiny):
    per_token = stepper(tiny).model.footprint.per_token
    batch = stepper(tiny, prefix_bytes=150 * per_token)
    for start in range(1, 20):
        length = 400 if start == 5 else 60
        results = batch.finish(*(add(batch, end, words(length, start)) for end in (" a", " b")))
        assert results[1].usage.cached_tokens == min(length, 150)
        assert 0 < batch.statistics()["prefix_bytes"] <= 150 * per_token
