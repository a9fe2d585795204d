"""A model's head and its tokenizer may end at different ids."""

import json

import numpy as np
import pytest
from transformers import AutoTokenizer

from tests import models
from tests.engine.stepper import Stepper, generated, prompt_of

SIZE = 643
"""Like Granite's 49,155, this leaves most of a bitmask's last word unused."""
ADDED = ["<extra>", "two words é", "<think>", "</think>"]


@pytest.fixture(scope="module")
def short_head(tmp_path_factory):
    folder = models.smallest(tmp_path_factory.mktemp("short") / "model", vocab_size=SIZE)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens([f"w{n}w" for n in range(SIZE - len(tokenizer))] + ADDED)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture
def batch(short_head):
    one = Stepper(short_head)
    yield one
    one.close()


def test_the_trial_of_a_grammar_takes_no_token_past_the_head(short_head, capfd, monkeypatch):
    from xgrammar.base import _core

    from mlxq_worker.engine.grammar import sandboxed

    monkeypatch.setattr(sandboxed, "bare_xgrammar", lambda: _core)
    functions = sandboxed.Functions([*"abcdefghijklmnopqrstuvwxyz0123456789", ""], [36])
    functions.compile("grammar", 'root ::= [^"]* "!"')
    assert "out of range" not in capfd.readouterr().err


def test_a_mask_allows_no_token_past_the_head(batch):
    constraint = batch.add(prompt="a", grammar='root ::= [^"]* "!"').generation.constraint
    assert not np.unpackbits(constraint.mask().view(np.uint8), bitorder="little")[SIZE:].any()


@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize("text", ADDED)
def test_a_prompt_spells_out_a_token_that_the_model_lacks(batch, text, raw):
    sequence = batch.add(prompt=f"a{text}a{text}a", raw=raw, regex="a.{9}", max_tokens=50)
    assert not batch.finish(sequence)[0].error
    assert max(sequence.generation.tokens) < SIZE
    pieces = batch.model.vocabulary.pieces
    assert text.encode() in b"".join(pieces[token] for token in prompt_of(sequence))


def test_forced_text_spells_out_a_token_that_the_model_lacks(batch):
    sequence = batch.add(prompt="a", json_schema={"const": ADDED}, show_schema=False)
    assert batch.finish(sequence)[0].text == json.dumps(ADDED, ensure_ascii=False)
    assert max(generated(sequence)) < SIZE
    assert batch.statistics()["sampled_tokens"] <= 1


def test_a_model_that_lacks_the_markers_does_not_think(batch):
    assert batch.model.vocabulary.markers is None
