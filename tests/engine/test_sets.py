"""Lists of choices, in which each choice comes once."""

import enum
import json
from typing import Literal

import mlx.core as mx
import numpy as np
import pytest
from pydantic import BaseModel

from mlxq.schemas import schema_of
from mlxq_worker.engine import sampler
from mlxq_worker.engine.output.generation import NextToken
from mlxq_worker.engine.prompt.tool_format import ToolFormat
from tests.engine.stepper import Stepper, generated
from tests.models import smol_folder

LABELS = ["card", "card lost", "fee", "café ☕", 'a, "b"] [', "退款"]


@pytest.fixture
def batch(tiny):
    one = Stepper(tiny)
    yield one
    one.close()


@pytest.fixture
def wanting(batch, monkeypatch):
    """Runs a job on a model that wants to write a text. Once it is off that, it wants "fee"."""
    vocabulary = batch.model.vocabulary

    def run(text, **fields):
        def adjust(logits, rows):
            wishes = np.zeros(logits.shape, np.float32)
            wishes[:, vocabulary.encode("fee")[0]] = 10
            for row, sequence in enumerate(rows):
                written = b"".join(vocabulary.pieces[token] for token in generated(sequence))
                wanted = text.encode()
                if not wanted.startswith(written) and b"]" in written:
                    wanted, written = (each.rpartition(b"]")[2] for each in (wanted, written))
                if wanted.startswith(written):
                    wishes[row, vocabulary.first_token(wanted[len(written) :], 0)] = 20
            return mx.array(wishes)

        monkeypatch.setattr(sampler, "adjust", adjust)
        return batch.run(prompt=text, max_tokens=400, **fields)

    return run


def record(**properties):
    return {"type": "object", "properties": properties, "required": [*properties]}


def list_of(choices=LABELS, **keywords):
    return {"type": "array", "items": {"enum": choices}, **keywords}


def dumps(value):
    return json.dumps(value, ensure_ascii=False)


def play(batch, text, **fields):
    """Push a text's tokens one by one, and return the generation."""
    batch._preparer._forced_text = False
    generation = batch.add(prompt="a", max_tokens=20_000, **fields).generation
    for token in batch.model.vocabulary.encode(text):
        if not generation.finish:
            generation.push(NextToken(token))
    return generation


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"
    GREEN = "green"


class Tagged(BaseModel):
    colours: set[Colour] | None
    sizes: set[Literal[1, 10, 100]]
    tags: list[Literal["a", "b", "c"] | None]


@pytest.mark.parametrize("forced_text", [True, False])
@pytest.mark.parametrize("confidence", [True, False])
@pytest.mark.parametrize("first", LABELS)
def test_a_repeat_closes_the_list(batch, wanting, first, forced_text, confidence):
    batch._preparer._forced_text = forced_text
    text = dumps({"tags": [first, first, "fee", "card"], "n": 1})
    schema = record(tags=list_of(), n={"const": 1})
    result = wanting(text, json_schema=schema, confidence=confidence)
    assert result.text == dumps({"tags": [first], "n": 1})


def test_choices_come_in_any_order_and_keep_their_confidence(wanting):
    schema = record(tags=list_of(), n={"enum": ["x", "y"]})
    tags = ["fee", "card lost", "card"]
    plain, repeating = (
        wanting(dumps({"tags": each, "n": "y"}), json_schema=schema, confidence=True)
        for each in (tags, [*tags, "card lost"])
    )
    assert plain.parsed == repeating.parsed == {"tags": tags, "n": "y"}
    assert repeating.confidence == pytest.approx(plain.confidence, abs=0.01)
    assert min(plain.confidence.values()) > 0.9


@pytest.mark.parametrize(
    ("schema", "wanted", "given"),
    [
        (list_of(), ["退款", "café ☕", "退款"], ["退款", "café ☕"]),
        (list_of([1, 10, 2], uniqueItems=True), [10, 1, 1], [10, 1]),
        (list_of([[1], [[1]], 2], uniqueItems=True), [[[1]], [1], [[1]]], [[[1]], [1]]),
        ({"items": list_of()}, [["fee", "fee"], ["fee", "card"]], [["fee"], ["fee", "card"]]),
        ({"anyOf": [list_of(), {"items": {"type": "integer"}}]}, ["fee", "fee"], ["fee"]),
        ({"prefixItems": [{"enum": LABELS}] * 2, "uniqueItems": True}, ["fee", "fee"], ["fee"]),
        (
            schema_of(Tagged),
            {"colours": ["red", "red"], "sizes": [1, 1], "tags": ["b", None, "b"]},
            {"colours": ["red"], "sizes": [1], "tags": ["b", None]},
        ),
        (list_of(uniqueItems=False), ["fee", "fee"], None),
        (list_of(minItems=2), ["fee", "fee"], None),
        (list_of([1, 2]), [1, 1, 1], None),
        ({"prefixItems": [{"enum": LABELS}] * 2}, ["fee", "fee"], None),
        ({"anyOf": [list_of(), {"items": {"type": "string"}}]}, ["fee", "fee"], None),
        (record(a={"type": "string"}, b=list_of()), {"a": "[1, 1, 1]", "b": []}, None),
    ],
)
def test_only_a_set_loses_its_repeats(batch, schema, wanted, given):
    assert play(batch, dumps(wanted), json_schema=schema).text.value == dumps(given or wanted)


def test_a_list_of_500_choices_takes_each_and_then_must_close(batch):
    choices = [f"label {n}" for n in range(500)]
    generation = play(batch, dumps(choices[::-1])[:-1], json_schema=list_of(choices))
    comma, bracket = (batch.model.vocabulary.encode(mark)[0] for mark in ",]")
    assert not generation.constraint.allows(comma)
    generation.push(NextToken(bracket))
    assert json.loads(generation.text.value) == choices[::-1]


@pytest.mark.parametrize("confidence", [True, False])
@pytest.mark.parametrize("choices", [LABELS, [1, 10, 100, None, True, "1"], [*range(40)]])
def test_a_set_that_needs_every_choice_gets_each_once(batch, choices, confidence):
    schema = list_of(choices, uniqueItems=True, minItems=len(choices))
    fields = {"prompt": "a", "json_schema": schema, "max_tokens": 400, "confidence": confidence}
    for _ in range(2):  # The second round has the first's answers to draft from.
        jobs = [batch.add(**fields, temperature=seed, seed=seed) for seed in range(3)]
        for result in batch.finish(*jobs):
            assert sorted(map(dumps, result.parsed)) == sorted(map(dumps, choices))
        assert [job.tries for job in jobs] == [1, 1, 1]


def test_a_set_that_needs_more_choices_than_it_has_is_refused(batch):
    schema = list_of([1, 1.0, 2], uniqueItems=True, minItems=3)
    assert batch.run(prompt="a", json_schema=schema).error.code == "schema_refused"


def test_a_draft_has_its_own_set_and_a_stream_never_shows_a_repeat(batch):
    generation = play(batch, '["fee", "', json_schema=list_of())
    fee, card, end = (batch.model.vocabulary.encode(t)[0] for t in ("fee", "card", '",'))
    assert generation.after_guess(fee).settled_text() == '["fee"'
    assert generation.after_guess(fee).after_guess(end).text.value == '["fee"]'
    for _ in range(2):
        assert generation.after_guess(card).after_guess(end).text.value == '["fee", "card"'


@pytest.mark.parametrize(
    ("form", "call"),
    [
        (ToolFormat(), '{"name": "%s", "arguments": {"tags": %s}}'),
        (
            ToolFormat("<f=", ">\n", None, "</f>", ("<p=", ">\n", "\n</p>\n")),
            "<f=%s>\n<p=tags>\n%s\n</p>\n</f>",
        ),
    ],
)
def test_each_tool_has_its_own_rule_for_a_parameter(batch, monkeypatch, form, call):
    monkeypatch.setattr(batch.compiler, "_tool_format", form)
    monkeypatch.setattr(batch.model.vocabulary, "tool_format", form)
    schemas = {"tag": list_of(), "count": list_of(uniqueItems=False)}
    tools = [
        {"type": "function", "function": {"name": name, "parameters": record(tags=schema)}}
        for name, schema in schemas.items()
    ]
    for name, given in (("tag", '["fee"]'), ("count", '["fee", "fee"]')):
        generation = play(batch, call % (name, '["fee", "fee"]'), tools=tools)
        assert generation.text.value == call % (name, given)


def test_a_real_model_that_repeats_itself_ends_its_list():
    real = Stepper(str(smol_folder()))
    fields = {"prompt": "Tag each word: fee fee fee fee", "show_schema": False, "max_tokens": 30}
    schemas = (list_of(minItems=1, uniqueItems=False), list_of(minItems=1))
    try:
        repeating, once = real.finish(*(real.add(**fields, json_schema=s) for s in schemas))
    finally:
        real.close()
    assert repeating.text.count('"fee"') > 1
    assert once.parsed == ["fee"]
