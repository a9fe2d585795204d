import collections
import math

import mlx.core as mx
import numpy as np
import pytest

from mlxq_worker.engine.sampler import Samples, adjust
from tests.engine.stepper import generated, prompt_of, stock
from tests.models import TOKENIZER_SIZE
from tests.support import EOS, PERSON

# Spread over several blocks of the sampler, and twice in one.
PROBABILITIES = {3: 0.4, 5: 0.3, 300: 0.2, 999: 0.1}


def picked(values, sequence):
    logits = adjust(logits_for(values), [sequence])
    return Samples(logits, logits, mx.array(False), [sequence]).read()[0]


def logits_for(values, rows=1):
    logits = np.full((rows, 1000), -np.inf, dtype=np.float32)
    logits[:, list(values)] = list(values.values())
    return mx.array(logits)


@pytest.mark.parametrize(
    ("fields", "weights"),
    [
        ({"temperature": 1}, [4, 3, 2, 1]),
        ({"temperature": 0.5}, [16, 9, 4, 1]),
        ({"temperature": 1e-30}, [1, 0, 0, 0]),
        ({"temperature": 1, "top_k": 3}, [4, 3, 2, 0]),
        ({"temperature": 1, "top_k": 5000}, [4, 3, 2, 1]),
        ({"temperature": 1, "top_p": 0.65}, [4, 3, 0, 0]),
        ({"temperature": 1, "top_p": 0.01}, [1, 0, 0, 0]),
        ({"temperature": 1, "top_k": 2, "top_p": 0.55}, [1, 0, 0, 0]),
        ({"temperature": 1, "min_p": 0.4}, [4, 3, 2, 0]),
        ({"temperature": 1, "logit_bias": {999: math.log(5)}}, [4, 3, 2, 5]),
    ],
)
@pytest.mark.long
def test_tokens_are_drawn_with_the_right_probabilities(batch, fields, weights):
    sequence = batch.add(prompt="a", seed=0, **fields)
    logits = {token: math.log(p) for token, p in PROBABILITIES.items()}
    counts = collections.Counter()
    for _ in range(1000):
        counts[picked(logits, sequence).token] += 1
        sequence.generation.tokens.append(7)
    assert set(counts) == {token for token, w in zip(PROBABILITIES, weights, strict=True) if w}
    shares = [counts[token] / 1000 for token in PROBABILITIES]
    assert shares == pytest.approx([w / sum(weights) for w in weights], abs=0.05)


def test_penalties_follow_their_formulas(batch):
    sequence = batch.add(
        prompt="1",
        raw=True,
        repetition_penalty=2.0,
        presence_penalty=0.5,
        frequency_penalty=0.25,
        logprobs=4,
    )
    (in_prompt,) = prompt_of(sequence)
    sequence.generation.tokens += [500, 500, 501]
    pick = picked({in_prompt: 3, 500: 6, 501: -1, 502: 0}, sequence)
    top = dict(pick.top)
    assert {token: top[token] - top[502] for token in top} == pytest.approx(
        {in_prompt: 1.5, 500: 3 - 0.5 - 0.5, 501: -2 - 0.5 - 0.25, 502: 0}, abs=1e-5
    )


def test_a_seed_repeats_and_no_seed_does_not(batch):
    def text(seed):
        return batch.run(prompt="a", temperature=1.0, max_tokens=6, seed=seed).text

    assert text(-5) == text(-5) != text(5)
    assert text(None) != text(None)


def test_ids_past_the_tokenizer_are_never_sampled(batch):
    sequence = batch.add(prompt="a", max_tokens=3, logit_bias={TOKENIZER_SIZE + 1: 100})
    batch.finish()
    assert max(generated(sequence)) < TOKENIZER_SIZE


def test_logprobs_are_the_models_own_before_temperature(batch, tiny):
    sequence = batch.add(prompt="a", max_tokens=3, temperature=0.3, seed=1, logprobs=2)
    (result,) = batch.finish(sequence)
    logits = stock(tiny)[0](mx.array([sequence.generation.tokens[:-1]]))[0, -3:, :TOKENIZER_SIZE]
    expected = np.asarray(logits - mx.logsumexp(logits, axis=-1, keepdims=True))
    for entry, token, row in zip(result.logprobs, generated(sequence), expected, strict=True):
        assert entry.logprob == pytest.approx(row[token], abs=1e-3)
        assert [top.logprob for top in entry.top] == pytest.approx(np.sort(row)[:-3:-1], abs=1e-3)


def test_logprobs_cover_only_allowed_tokens_and_a_forced_token_has_zero(batch):
    result = batch.run(prompt="a", json_schema=PERSON, logprobs=20, show_schema=False)
    assert len(result.logprobs) == result.usage.completion_tokens
    assert "".join(entry.token for entry in result.logprobs) == result.text
    assert (result.logprobs[0].token, result.logprobs[0].logprob) == ('{"', 0)
    few = [entry for entry in result.logprobs if 1 < len(entry.top) < 20]
    assert few
    for entry in few:
        assert sum(math.exp(top.logprob) for top in entry.top) == pytest.approx(1, abs=1e-4)


def test_a_stop_string_that_spans_tokens_ends_the_job_and_is_cut(batch):
    whole = batch.run(prompt="a", max_tokens=12, logprobs=0)
    edge = len("".join(entry.token for entry in whole.logprobs[:4]))
    stop = whole.text[edge - 1 : edge + 3]
    result = batch.run(prompt="a", max_tokens=12, stop=["never", stop])
    assert (result.text, result.finish_reason) == (whole.text.partition(stop)[0], "stop")
    assert result.usage.completion_tokens < 12


def test_eos_ends_a_job_and_is_not_text(batch):
    result = batch.run(prompt="a", logit_bias={EOS: 100})
    assert (result.text, result.finish_reason, result.error) == ("", "stop", None)
