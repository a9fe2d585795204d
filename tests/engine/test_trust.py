"""Further tries, confidence, and constraints that are past a limit."""

import math
import os
import signal
import threading

import pytest

from mlxq import Job
from mlxq_worker.engine.engine import Engine
from mlxq_worker.engine.grammar import compiler, sandbox
from mlxq_worker.engine.grammar import constraint as grammar
from mlxq_worker.engine.options import Options
from tests.engine.stepper import Stepper, generated
from tests.models import THINK
from tests.support import EOS, PERSON, wait_for

BARE = {"prompt": "a", "show_schema": False}
ONE_OR_TWO = {"type": "integer", "minimum": 1, "maximum": 2}
PAIR = {"items": ONE_OR_TWO, "minItems": 2, "maxItems": 2, "uniqueItems": True}
NEVER = {**PAIR, "minItems": 3, "maxItems": 3}


@pytest.fixture
def batch(tiny):
    one = Stepper(tiny)
    yield one
    one.close()


@pytest.fixture(scope="module")
def engine(tiny):
    with Engine(Options(model=tiny, max_batch=4)) as engine:
        yield engine


def run(engine, **fields):
    return engine.submit(os.urandom(8).hex(), Job.parse({**BARE, **fields})).result(60)


def test_an_invalid_answer_is_tried_again_with_other_noise(batch):
    def outcomes():
        jobs = [batch.add(json_schema=PAIR, temperature=50.0, seed=i, **BARE) for i in range(24)]
        return [(s.tries, r.parsed) for s, r in zip(jobs, batch.finish(*jobs), strict=True)]

    first = outcomes()
    assert {tries for tries, parsed in first if parsed} >= {1, 2}
    assert all(parsed in ([1, 2], [2, 1]) or tries == 3 for tries, parsed in first)
    assert outcomes() == first


@pytest.mark.parametrize(("temperature", "retries"), [(0.0, 0), (1.0, 2)])
def test_tries_are_bounded_and_a_greedy_job_has_one(engine, temperature, retries):
    before = engine.statistics()["retries"]
    result = run(
        engine, json_schema={"properties": {"a": NEVER}, "required": ["a"]}, temperature=temperature
    )
    assert (result.error.code, result.parsed) == ("constraint_failed", None)
    assert "'uniqueItems' at /a" in result.error.message
    wait_for(lambda: engine.statistics()["retries"] == before + retries)


def test_bytes_that_are_not_utf8_are_never_a_success(batch):
    pieces = batch.model.vocabulary.pieces
    bias = {pieces.index(b"\xed"): 100, pieces.index(b"\xa0"): 90}
    result = batch.run(regex="[^a]", logit_bias=bias, **BARE)
    assert result.error.message == "the answer is not valid UTF-8"


def test_the_confidence_of_a_choice_is_its_probability_among_the_choices(batch):
    choices = {"choices": ["1", "2", "3"], "temperature": 2.0, "logprobs": 0}
    # The model has to want one of them, or the grammar's overruling it would count too.
    choices["logit_bias"] = dict.fromkeys(batch.model.vocabulary.encode("123"), 30)
    for seed in range(4):
        result = batch.run(confidence=True, seed=seed, **choices, **BARE)
        assert result.confidence == pytest.approx({"": math.exp(result.logprobs[0].logprob)}, 1e-4)


def test_confidence_changes_no_answer_and_computes_no_more(batch):
    plain, asking = (batch.add(json_schema=PERSON, confidence=c, **BARE) for c in (False, True))
    without, result = batch.finish(plain, asking)
    assert generated(plain) == generated(asking)
    assert (without.confidence, list(result.confidence)) == (None, ["/name", "/age", "/pet"])
    # A random model wants what the grammar forbids, so it is sure of nothing.
    assert all(0 <= share < 0.5 for share in result.confidence.values())


def test_whether_to_think_is_no_doubt_about_the_answer(tiny_thinker):
    job = {"choices": ["1", "2"], "chat_template_kwargs": {"opens": False}, "confidence": True}
    batch = Stepper(tiny_thinker)
    never = batch.run(logit_bias={THINK: -100}, **job, **BARE)
    tempted = (batch.run(temperature=1.0, seed=i, max_tokens=1, **job, **BARE) for i in range(40))
    same = next(result for result in tempted if result.text == never.text)
    assert same.confidence == pytest.approx(never.confidence, 1e-3)


@pytest.mark.parametrize(
    "constraint",
    [{"json_schema": {"minItems": 20_000, "items": {"const": 0}}}, {"regex": "(a{200}){200}"}],
)
def test_a_very_long_dictated_text_is_written_a_step_at_a_time(batch, constraint):
    assert batch.run(max_tokens=5, **constraint, **BARE).error.code == "cut_short"
    assert batch.statistics()["sampled_tokens"] == 5


def nested(depth):
    return {"items": nested(depth - 1)} if depth else {"type": "integer"}


def test_a_schema_as_deep_as_a_job_may_be_compiles(batch):
    assert batch.run(json_schema=nested(240), max_tokens=2, **BARE).text


@pytest.mark.parametrize(
    ("constraint", "limit", "cause"),
    [
        ({"json_schema": {"title": "a" * 2**20}}, {}, "more than 1 MiB of text"),
        ({"regex": r"^(\w+\s?){1,100}(.?){1,60}$"}, {"SECONDS": 1}, "more than 1 seconds"),
        ({"grammar": "root ::= " + '"ab" [a-z]? ' * 50_000}, {"MEMORY": 200 << 20}, "200 MiB"),
        ({"regex": "(" * 200_000 + "a" + ")" * 200_000}, {}, "regex"),
        ({"grammar": "root ::= " + "(" * 200_000 + '"a"' + ")" * 200_000}, {}, "grammar"),
    ],
    ids=["size", "time", "memory", "deep regex", "deep grammar"],
)
def test_a_constraint_past_a_limit_is_refused_and_the_batch_goes_on(
    engine, monkeypatch, constraint, limit, cause
):
    for name, value in limit.items():
        monkeypatch.setattr(sandbox, name, value)
    refused = engine.submit("refused", Job.parse({**BARE, **constraint}))
    assert run(engine, max_tokens=3).text
    error = refused.result(60).error
    assert error.code == "schema_refused"
    assert cause in error.message
    assert run(engine, json_schema=PERSON).parsed


def test_an_answer_that_takes_too_long_to_check_fails(engine, monkeypatch):
    schema = {"type": "string", "minLength": 60, "maxLength": 60, "pattern": "^a+$"}
    # The grammar leaves a backreference to the check, where this one takes for ever to fail.
    schema["anyOf"] = [{"pattern": r"^(a|aa)+\1(?<=b)"}]
    run(engine, json_schema=schema, max_tokens=1)
    monkeypatch.setattr(sandbox, "SECONDS", 1)
    error = run(engine, json_schema=schema).error
    assert (error.code, "more than 1 seconds" in error.message) == ("constraint_failed", True)


def test_a_helper_that_was_killed_costs_no_job(engine):
    assert run(engine, json_schema=PERSON).parsed
    for helper in list(engine._compiler.sandbox._helpers):
        os.kill(helper._process.pid, signal.SIGKILL)
    assert run(engine, json_schema=PERSON).parsed


def test_the_cache_of_grammars_is_bounded(engine, monkeypatch):
    monkeypatch.setattr(compiler, "CACHE_BYTES", 10_000)
    for number in range(40):
        assert run(engine, regex=f"a{number}[a-z]").text
    assert 0 < engine._compiler.nbytes <= 10_000
    assert len(engine._compiler._entries) < 40


def test_a_slow_mask_holds_up_only_its_own_job(batch, monkeypatch):
    job = {"regex": "[a-z]{5,9}", "logit_bias": {EOS: -100}, **BARE}
    expected = batch.run(**job).text
    slow, mate = batch.add(**job), batch.add(max_tokens=5, **BARE)
    release, mask = threading.Event(), grammar.Constraint.mask
    monkeypatch.setattr(slow.generation.constraint.grammar, "is_slow", True)
    monkeypatch.setattr(grammar.Constraint, "mask", lambda self: (release.wait(), mask(self))[1])
    batch.step(10)
    outcome = mate.future.done(), slow.generation.generated
    release.set()
    assert outcome == (True, 0)
    assert batch.finish(slow)[0].text == expected


def test_a_mask_past_the_limit_ends_its_job(batch, monkeypatch):
    sequence = batch.add(regex="[a-z]{6,9}", **BARE)
    monkeypatch.setattr(sequence.generation.constraint.grammar, "is_slow", True)
    monkeypatch.setattr(grammar, "MAX_SECONDS", 0)
    assert batch.finish(sequence)[0].error.code == "schema_refused"
