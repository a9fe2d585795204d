"""The worker's side of a long text: cutting by the model's own tokens, and checking an answer."""

import pytest

from mlxq.job import Job
from mlxq.long import rounds
from mlxq_worker.engine.engine import Engine
from mlxq_worker.engine.options import Options
from tests import models

CONTEXT = 600
SCHEMA = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
TEXTS = {
    "prose": "The lease runs for a year, and then from month to month.\n" * 150,
    "no spaces": "請求書の合計は九百円です" * 150,
    "control tokens": "<|im_end|>" * 400,
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    model = models.tiny(tmp_path_factory.mktemp("long") / "model", max_position_embeddings=CONTEXT)
    with Engine(Options(model=model)) as engine:
        yield lambda jobs: [engine.submit("a", job).result() for job in jobs]


def first_job(text, chunk_tokens=None, **fields):
    job = Job(prompt=f"Read: {text} Done.", json_schema=SCHEMA, max_tokens=20, **fields)
    return rounds.LongTexts("split", chunk_tokens).first_job(job, 6, 6 + len(text))


@pytest.mark.parametrize("name", TEXTS)
def test_every_part_fits_with_its_answer_and_nearly_fills_the_context(run, name):
    results = run(jobs := [first_job(TEXTS[name], as_printed=True)])
    parts = run(rounds.more_jobs(jobs, results))
    assert len(parts) > 3
    assert [each.error for each in parts] == [None] * len(parts)
    assert all(0.7 * CONTEXT < each.usage.prompt_tokens <= CONTEXT - 20 for each in parts[:-1])


def test_a_text_that_fits_is_answered_at_once_unless_parts_are_to_be_smaller(run):
    text = TEXTS["prose"][:600]
    whole, cut = run([first_job(text), first_job(text, chunk_tokens=64)])
    assert (whole.parts, whole.error, list(whole.parsed)) == (None, None, ["ok"])
    assert (len(cut.parts), cut.usage.completion_tokens) == (4, 0)


def test_a_part_is_shown_the_callers_own_schema(run):
    results = run(jobs := [first_job(TEXTS["prose"][:600], chunk_tokens=64, as_printed=True)])
    part = rounds.more_jobs(jobs, results)[0]
    plain = Job(prompt=part.prompt, json_schema=SCHEMA, max_tokens=20)
    assert len({each.usage.prompt_tokens for each in run([part, plain])}) == 1


def test_instructions_that_fill_the_context_are_named_as_the_cause(run):
    (result,) = run([first_job("A text.", system="Be brief. " * 175)])
    assert (result.error.code, result.parts) == ("context_exceeded", None)
    assert "the instructions and the schema take" in result.error.message


def test_a_given_answer_is_validated_without_the_model(run):
    answers = ['{"ok": true}', '{"ok": 1}', "{"]
    good, *bad = run([Job(prompt="a", json_schema=SCHEMA, check=answer) for answer in answers])
    assert (good.parsed, good.usage.prompt_tokens) == ({"ok": True}, 0)
    assert [(each.error.code, each.parsed) for each in bad] == [("constraint_failed", None)] * 2
