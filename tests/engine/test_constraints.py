import json
import re

import jsonschema
import pytest

from tests import models
from tests.engine.stepper import generated, prompt_of, stock
from tests.support import EOS, PERSON

WARM = {"prompt": "a", "temperature": 1.0, "show_schema": False}


def test_a_schema_gives_one_line_of_json_in_the_schemas_order(batch):
    results = batch.finish(*(batch.add(json_schema=PERSON, seed=i, **WARM) for i in range(8)))
    for result in results:
        jsonschema.validate(result.parsed, PERSON)
        assert re.fullmatch(r'\{"name": ".*", "age": \d+, "pet": .+\}', result.text)
        assert (result.finish_reason, json.loads(result.text)) == ("stop", result.parsed)


@pytest.mark.parametrize(
    ("constraint", "pattern"),
    [
        ({"regex": r"£\d{2}\.\d\d (é|è)"}, r"£\d\d\.\d\d [éè]"),
        ({"regex": r"^\W.$"}, r"(?sa)\W."),
        ({"choices": ['a "b"\\', "a.*\n", "😀\t\x01"]}, r'a "b"\\|a\.\*\n|😀\t\x01'),
        ({"choices": ["<|im_end|>"]}, r"<\|im_end\|>"),
        ({"choices": [" a", " ab"]}, " ab?"),
        ({"grammar": 'root ::= "[" [xy] ("," [xy])? "]"'}, r"\[[xy](,[xy])?\]"),
    ],
)
def test_the_other_constraints_bind_the_answer(batch, constraint, pattern):
    for result in batch.finish(*(batch.add(seed=i, **constraint, **WARM) for i in range(6))):
        assert result.error is None
        assert re.fullmatch(pattern, result.text)
        assert result.parsed is None


def test_forced_text_is_tokenized_as_the_tokenizer_would_and_its_last_token_is_sampled(batch, tiny):
    schema = {"properties": {"customerRating": {"type": "string"}}, "required": ["customerRating"]}
    sequence = batch.add(prompt="a", json_schema={"type": "object", **schema})
    natural = stock(tiny)[1].encode('{"customerRating": "', add_special_tokens=False)
    assert generated(sequence) == natural[:-1]


def test_forced_text_saves_samples(stepper, tiny):
    def samples(forced_text):
        batch = stepper(tiny, forced_text=forced_text)
        assert batch.run(prompt="a", regex="The answer to the question is (yes|no), I think").text
        return batch.statistics()["sampled_tokens"]

    assert samples(True) * 2 < samples(False)


def test_an_answer_that_is_all_forced_needs_no_step(batch):
    assert batch.run(prompt="a", json_schema={"const": {"a": 1}}).parsed == {"a": 1}
    assert batch.statistics()["steps"] == 0


def test_an_answer_that_meets_max_tokens_is_cut_short(batch):
    whole = batch.run(prompt="a", json_schema=PERSON, show_schema=False)
    count = whole.usage.completion_tokens
    for max_tokens in (1, count - 1):
        result = batch.run(prompt="a", json_schema=PERSON, show_schema=False, max_tokens=max_tokens)
        assert (result.error.code, result.finish_reason) == ("cut_short", "length")
        assert (result.parsed, result.usage.completion_tokens) == (None, max_tokens)
        assert whole.text.startswith(result.text)
    exact = batch.run(prompt="a", json_schema=PERSON, show_schema=False, max_tokens=count)
    assert exact.parsed == whole.parsed


def test_a_number_that_could_go_on_is_cut_short_too(batch):
    result = batch.run(prompt="a", regex=r"\d+", max_tokens=3, logit_bias={EOS: -100})
    assert result.error.code == "cut_short"


def test_what_the_grammar_does_not_enforce_is_caught_by_the_check(batch):
    one = {"type": "integer", "minimum": 1, "maximum": 1}
    schema = {"type": "array", "items": one, "minItems": 2, "maxItems": 2}
    result = batch.run(prompt="a", json_schema={**schema, "uniqueItems": True})
    assert (result.error.code, result.text, result.parsed) == ("constraint_failed", "[1, 1]", None)


def test_control_tokens_stay_out_of_strings(batch):
    schema = {"type": "string", "maxLength": 20}
    sequence = batch.add(prompt="a", json_schema=schema, logit_bias={1: 100})
    assert batch.finish(sequence)[0].error is None
    assert 1 not in generated(sequence)


@pytest.fixture(scope="module")
def two_eos(tmp_path_factory):
    """The config names an ordinary token as EOS; the tokenizer names 2."""
    return models.tiny(tmp_path_factory.mktemp("models") / "two-eos", eos_token_id=1000)


@pytest.mark.parametrize("eos", [EOS, 1000])
def test_either_eos_ends_a_job_and_neither_ends_unfinished_json(stepper, two_eos, eos):
    batch = stepper(two_eos)
    plain = batch.run(prompt="a", logit_bias={eos: 100})
    assert (plain.text, plain.finish_reason) == ("", "stop")
    bound = batch.run(prompt="a", json_schema=PERSON, logit_bias={eos: 100})
    jsonschema.validate(bound.parsed, PERSON)


@pytest.mark.parametrize(
    ("constraint", "cause"),
    [
        ({"json_schema": {"type": "text"}}, "not valid at #/type"),
        ({"json_schema": {"enum": []}}, "no answer can meet enum at #"),
        ({"json_schema": {"$ref": "#/$defs/missing"}}, "missing"),
        ({"json_schema": {"items": {"$ref": "other.json"}}}, "'other.json' is outside the schema"),
        ({"regex": "(a"}, "regex does not compile"),
        ({"grammar": "root ::= x"}, 'Rule "x" is not defined'),
    ],
)
def test_a_constraint_that_does_not_compile_is_refused_and_harms_no_one(batch, constraint, cause):
    mate = batch.add(prompt="a", max_tokens=3)
    refused, mate = batch.finish(batch.add(prompt="a", **constraint), mate)
    assert refused.error.code == "schema_refused"
    assert cause in refused.error.message
    assert ".cc:" not in refused.error.message
    assert mate.error is None


def test_show_schema_puts_the_schema_or_the_choices_in_the_system_message(batch, tiny):
    def prompt(**fields):
        return stock(tiny)[1].decode(prompt_of(batch.add(prompt="Ann", **fields)))

    schema = {"type": "string", "description": "the café's name"}
    system, _, user = prompt(system="Be brief.", json_schema=schema).partition("<|im_end|>")
    assert "Be brief.\n\n" in system
    assert "the café's name" in system
    assert "Ann" in user
    assert 'the answer is:\n{"a": null}' in prompt(
        json_schema={"properties": {"a": {"type": ["null"]}}}
    )
    assert 'null:\n{"pet": null}' in prompt(json_schema=PERSON)
    assert "north\nsouth" in prompt(choices=["north", "south"])
    assert "café" not in prompt(json_schema=schema, show_schema=False)
    assert prompt(json_schema=schema, raw=True) == "Ann"
