"""A SentencePiece tokenizer, thinking markers of several tokens, and gpt-oss's channels."""

import jsonschema
import pytest

from mlxq_worker.engine.output.generation import NextToken
from tests import models
from tests.engine.stepper import generated, prompt_of, stock
from tests.support import EOS, PERSON

BOUND = {"prompt": "a", "json_schema": PERSON, "show_schema": False}
ANN = '{"name": "Ann", "age": 31, "pet": "cat"}'


@pytest.fixture(scope="module")
def sentencepiece(tmp_path_factory):
    return models.smallest(tmp_path_factory.mktemp("models") / "m")


@pytest.fixture(scope="module")
def gemma(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "m"
    return models.smallest(folder, "gemma4_text", markers=["<|channel>", "<channel|>"])


@pytest.fixture(scope="module")
def harmony(tmp_path_factory):
    return models.smallest(
        tmp_path_factory.mktemp("models") / "m",
        "gpt_oss",
        markers=["<|start|>", "<|channel|>", "<|message|>", "<|end|>"],
        template="{% for m in messages %}<|start|>{{ m.role }}<|message|>{{ m.content }}<|end|>"
        "{% endfor %}{% if add_generation_prompt %}<|start|>assistant{% endif %}",
    )


def natural(source, text):
    """The tokens of a text in the middle of a document, where it gets no dummy space."""
    tokenizer = stock(source)[1]
    return tokenizer.encode("\n" + text, add_special_tokens=False)[len(tokenizer.encode("\n")) :]


def write(sequence, tokens):
    """Play the model's part. Return how many tokens it had to give; the rest were forced."""
    given = 0
    while not sequence.generation.finish:
        assert generated(sequence) == tokens[: sequence.generation.generated]
        sequence.generation.push(NextToken([*tokens, EOS][sequence.generation.generated]))
        given += 1
    assert generated(sequence) == tokens
    return given


@pytest.mark.parametrize("answer", [ANN, '{"name": "é😀", "age": 4, "pet": null}'])
def test_forced_text_follows_sentencepieces_own_tokens(stepper, sentencepiece, answer):
    batch = stepper(sentencepiece)
    sequence, tokens = batch.add(**BOUND), natural(sentencepiece, answer)
    assert write(sequence, tokens) <= len(tokens) - 3
    assert batch.finish(sequence)[0].text == answer


def test_sampled_answers_under_sentencepiece_are_valid(stepper, sentencepiece):
    batch = stepper(sentencepiece)
    pattern = {"prompt": "a", "regex": "The answer is (né|no 😀|north), said the assistant"}
    for result in batch.finish(*(batch.add(temperature=1.0, seed=i, **pattern) for i in range(8))):
        assert (result.error, result.text[:4]) == (None, "The ")


def test_sentencepieces_dummy_space_is_dropped_from_a_reply_but_not_from_raw_text(
    stepper, sentencepiece
):
    batch, tokens = stepper(sentencepiece), natural(sentencepiece, " in the north")
    sequences = [batch.add(prompt="a", raw=raw) for raw in (False, True)]
    for sequence in sequences:
        write(sequence, tokens)
    assert [result.text for result in batch.finish(*sequences)] == ["in the north", " in the north"]


@pytest.mark.parametrize("budget", [0, 3])
def test_an_opening_marker_of_several_tokens_is_not_counted(stepper, gemma, budget):
    start = stock(gemma)[1].think_start_tokens
    assert len(start) > 1
    batch = stepper(gemma)
    sequence = batch.add(
        thinking_budget=budget, logit_bias={start[0]: 100}, regex="yes|no", prompt="a"
    )
    (result,) = batch.finish(sequence)
    # With a budget of 0 the model is not meant to think, so it opens no marker at all.
    assert (tuple(generated(sequence)[: len(start)]) == start) == (budget > 0)
    assert (result.usage.reasoning_tokens, result.error) == (budget, None)


def test_gpt_oss_thinks_on_one_channel_and_answers_on_another(stepper, harmony):
    batch, tokenizer = stepper(harmony), stock(harmony)[1]
    sequence = batch.add(**BOUND)
    assert tokenizer.decode(prompt_of(sequence)).endswith("assistant<|channel|>analysis<|message|>")
    reply = f"the north<|end|><|start|>assistant<|channel|>final<|message|>{ANN}"
    write(sequence, natural(harmony, reply))
    (result,) = batch.finish(sequence)
    assert result.reasoning == "the north"
    jsonschema.validate(result.parsed, PERSON)


def test_gpt_oss_is_moved_to_its_final_channel_at_the_budget(stepper, harmony):
    batch = stepper(harmony)
    sequence = batch.add(prompt="a", choices=["yes", "no"], thinking_budget=2)
    (result,) = batch.finish(sequence)
    closing = "<|end|><|start|>assistant<|channel|>final<|message|>"
    assert stock(harmony)[1].decode(generated(sequence)[2:]) == closing + result.text
    assert (result.usage.reasoning_tokens, result.error) == (2, None)


def test_the_end_of_gpt_oss_final_message_ends_the_job(stepper, harmony):
    end = stock(harmony)[1].convert_tokens_to_ids("<|end|>")
    result = stepper(harmony).run(prompt="a", logit_bias={end: 100}, max_tokens=50)
    assert (result.reasoning, result.text, result.finish_reason) == ("", "", "stop")
