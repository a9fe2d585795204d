"""Lessons and gradients, on tiny random models."""

import contextlib
import json

import mlx.core as mx
import mlx.nn as nn
import pytest
from mlx.utils import tree_flatten, tree_unflatten

from mlxq import Job, JobError
from mlxq.job import Split
from mlxq_bulk.learning.spelling import bytes_of_values
from mlxq_worker.engine.options import Options
from mlxq_worker.learning.lessons import Lesson, Lessons
from mlxq_worker.learning.student import Student
from mlxq_worker.learning.training import Training, steps_of
from tests import models
from tests.engine.stepper import Stepper, stock

LESSONS = [
    Lesson((*range(300, 310), *range(start, start + size)), tuple(range(size + 2, size + 10, 2)))
    for start, size in ((20, 31), (90, 17), (200, 22))
]
BILL = {
    "type": "object",
    "properties": {
        "kind": {"enum": ["credit note", "invoice"]},
        "day": {"type": "string", "format": "date"},
        "total": {"type": "number"},
        "items": {"type": "array", "items": {"type": "string"}},
    },
    "required": ["kind", "day", "total", "items"],
    "additionalProperties": False,
}
ANSWER = {"total": 12.5, "items": ["Té", "Jam"], "day": "2026-03-25", "kind": "invoice"}


@pytest.fixture(scope="module")
def lessons(tiny):
    with contextlib.closing(Lessons(tiny, Options())) as lessons:
        yield lessons


def parts_of(lessons, lesson):
    """Return a lesson's answer, and the text in it that has a loss."""
    spell = lessons._vocabulary.hf_tokenizer.decode
    answer = spell(lesson.tokens).rpartition("assistant\n")[2]
    return answer, spell([lesson.tokens[place] for place in lesson.chosen])


def test_a_lesson_has_the_engines_prompt_its_layout_and_values_as_printed(lessons, tiny):
    fields = {"prompt": "25.03.2026 Té, Jam 12.50", "json_schema": BILL, "as_printed": True}
    (lesson,) = lessons.of(Job.parse(fields), ANSWER)
    answer, chosen = parts_of(lessons, lesson)
    assert (
        answer == '{"kind": "invoice", "day": "25.03.2026", "total": 12.50, "items": ["Té", "Jam"]'
    )
    assert not any(key in chosen for key in ANSWER)
    with contextlib.closing(Stepper(tiny)) as batch:
        begun = batch.add(**fields).generation.tokens
    assert list(lesson.tokens[: lesson.chosen[0]]) == begun


@pytest.mark.parametrize(
    ("fields", "answer", "expected"),
    [
        ({}, "Yes, <|im_end|> 🙂", "Yes, <|im_end|> 🙂<|im_end|>"),
        ({"choices": ["no", "not now"]}, "no", "no<|im_end|>"),
        ({"choices": ["no", "not now"]}, "not now", "not now"),
    ],
)
def test_a_text_or_a_choice_is_taught_with_its_ending(lessons, fields, answer, expected):
    (lesson,) = lessons.of(Job.parse({"prompt": "a", **fields}), answer)
    assert parts_of(lessons, lesson)[0] == expected


@pytest.mark.parametrize("wrong", [{"kind": "memo"}, {"total": None}, {"more": 1}])
def test_an_answer_that_the_schema_forbids_is_not_taught(lessons, wrong):
    with pytest.raises(JobError, match="does not allow"):
        lessons.of(Job.parse({"prompt": "a", "json_schema": BILL}), ANSWER | wrong)


def test_each_part_of_a_long_text_is_taught_what_it_holds(lessons):
    text = "Dated 2026-03-25. Té\n" + "Nothing is here.\n" * 20 + "Jam\nThe total is 12.5"
    job = Job.parse({"prompt": text, "json_schema": BILL})
    job = job.model_copy(update={"split": Split(start=0, end=len(text), tokens=64)})
    first, *_, last = (parts_of(lessons, each)[0] for each in lessons.of(job, ANSWER))
    assert first == '{"kind": "invoice", "day": "2026-03-25", "total": null, "items": ["Té"]'
    assert last == '{"kind": "invoice", "day": null, "total": 12.5, "items": ["Jam"]'


@pytest.mark.parametrize(
    ("only", "taught", "untaught"),
    [
        ([("total",)], ["12.5,"], ["inv", "2026", "Té", "Jam"]),
        ([("day",), ("items",)], ["2026", "Té", "Jam"], ["inv", "12"]),
    ],
)
def test_a_value_that_nobody_knows_has_no_loss(lessons, only, taught, untaught):
    job = Job.parse({"prompt": "a", "json_schema": BILL})
    (lesson,) = lessons.of(job, ANSWER, only)
    chosen = parts_of(lessons, lesson)[1]
    assert [each for each in taught + untaught if each in chosen] == taught
    assert lessons.of(job, ANSWER, [("of another round",)]) == []


def test_values_are_found_in_bytes_within_objects():
    text = '{"é": "ü, \\"a\\": 1", "b": {"a": [1, {"a": 2}], "c": null}, "a": 3.50}'
    places = sorted(bytes_of_values(text, [("b", "a"), ("a",)]))
    assert bytes(text.encode()[at] for at in places) == b'[1, {"a": 2}],3.50}'


def plain_loss_and_gradient(model, adapter):
    network = stock(model, adapter=str(adapter))[0]
    network.train()

    def loss(weights):
        network.update(tree_unflatten(list(weights.items())))
        total = 0
        for tokens, chosen in LESSONS:
            logits, places = network(mx.array([tokens]))[0], mx.array(chosen)
            total += nn.losses.cross_entropy(logits[places - 1], mx.array(tokens)[places]).sum()
        return total

    own = {name: each for name, each in tree_flatten(network.parameters()) if ".lora_" in name}
    return mx.value_and_grad(loss)(own)


@pytest.mark.parametrize(
    ("family", "kind", "options"),
    [
        *((family, "float32", {}) for family in [*models.PACKED, *models.FALLBACK]),
        *((family, "4-bit", {"cpu_tuning": False}) for family in ("qwen3", "gemma3_text")),
        ("llama", "4-bit", {}),
        ("llama", "float32", {"memory": 30 << 20}),
    ],
    ids=str,
)
def test_the_gradient_is_that_of_mlx_lms_own_pass_over_each_lesson(tmp_path, family, kind, options):
    model = models.smallest(tmp_path / "model", family, kind)
    student = Student(model, Options(**options), 2000 if "memory" in options else 64)
    assert student.recomputes == ("memory" in options)
    assert student._forward.packs == (family in models.PACKED and family != "qwen3_5")
    weights = student.initial + 0.02 * mx.random.normal(student.initial.shape, key=mx.random.key(1))
    loss, gradient = student.loss_and_gradient(weights, LESSONS)
    student.save(weights, tmp_path)
    expected, named = plain_loss_and_gradient(model, tmp_path)
    other = mx.concatenate([named[name].flatten() for name in student._shapes])
    assert float(loss) == pytest.approx(float(expected), rel=1e-3)
    assert float(mx.linalg.norm(gradient - other) / mx.linalg.norm(other)) < 0.01
    assert json.loads((tmp_path / "adapter_config.json").read_text())["fine_tune_type"] == "lora"


def test_an_interrupted_training_goes_on_to_the_same_weights(smallest, tmp_path):
    student, steps = Student(smallest, Options(), 64), steps_of(LESSONS)
    (other := tmp_path / "other").mkdir()
    expected = Training(student, steps, other, "weights").run(id)

    def interrupt(_):
        if first.done == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        (first := Training(student, steps, tmp_path, "weights")).run(interrupt)
    assert Training(student, steps, tmp_path, "other weights").done == 0
    assert Training(student, steps[::-1], tmp_path, "weights").done == 0
    assert (again := Training(student, steps, tmp_path, "weights")).done == 4
    assert mx.allclose(again.run(id), expected, atol=1e-6)
    assert not mx.allclose(student.initial, expected, atol=1e-3)
