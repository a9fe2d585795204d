"""`mlxq learn` from end to end on a tiny model, and what it learns from."""

import json
import random

import pytest
from typer.testing import CliRunner

from mlxq import SetupError, extract, learn, update
from mlxq.recipe.files import RecipeFile
from mlxq_api.bulk.arguments import sort_arguments, with_recipe
from mlxq_api.cli.main import app
from mlxq_bulk.answer import Answer
from mlxq_bulk.learning.asking import Timed, taught
from mlxq_bulk.learning.folder import working_in
from mlxq_bulk.learning.known import Gathering, held_back
from mlxq_bulk.learning.recipe import write_recipe
from mlxq_bulk.learning.verdict import accuracy_of, compare
from mlxq_bulk.running.run_folder import stored_settings, viewing
from mlxq_worker.learning.lessons import Lessons
from tests import models
from tests.bulk import tables
from tests.bulk.conftest import runner  # noqa: F401

SCHEMA = "pet:cat|dog|fox, side:north|south"


def write_rows(path, count, repeats=1):
    chance, lines = random.Random(0), []
    for number in range(count):
        gold = {"pet": chance.choice(["cat", "dog"]), "side": "south"}
        texts = f"{number} {gold['pet']}", f"{number},  {gold['pet'].upper()}!"
        lines += [json.dumps({"text": text, "gold": gold}) + "\n" for text in texts[:repeats]]
    path.write_text("".join(lines))
    return path


def test_a_tiny_model_learns_and_its_recipe_updates_the_run(tmp_path):
    model = models.smallest(tmp_path / "model", kind="4-bit")
    source, output, folder = (
        write_rows(tmp_path / "in.jsonl", 160),
        tmp_path / "out.csv",
        tmp_path / "pets",
    )
    how = {"schema": SCHEMA, "system": "A long instruction.", "prompt": "Read this: {text}"}
    before = extract(source, output, model=model, gold="gold", **how).scores
    done = CliRunner().invoke(app, ["learn", str(output), "-o", str(folder), "--gold", "gold"])
    assert done.exit_code == 0, done.output
    assert "Learned from 140 rows." in done.stdout
    assert "The adapter is better: of 20 held-back rows" in done.stdout
    recipe = folder / "recipe.yaml"
    assert "instruction" not in recipe.read_text()
    assert len(RecipeFile(recipe).for_workers()["adapter"]) == 64
    after = update(output, recipe=recipe, gold="gold").scores
    assert before["pet"].accuracy < 0.7 < 0.95 < after["pet"].accuracy
    assert after["side"].accuracy == 1

    first = (folder / "adapters.safetensors").read_bytes()
    again = learn(output, folder, teacher=model, teacher_rows=24)
    assert (again.judged_by, again.is_better, again.from_teacher) == ("teacher", False, 16)
    assert (folder / "earlier/adapters.safetensors").read_bytes() == first
    assert not (folder / "unfinished").exists()
    with pytest.raises(SetupError, match="trained on other weights"):
        extract([{"text": "a"}], adapter=str(folder), model=models.smallest(tmp_path / "other"))


@pytest.fixture
def output(tmp_path, runner):  # noqa: F811
    runner.answer = lambda job: {"pet": "fox", "side": "north"}
    extract(write_rows(tmp_path / "in.jsonl", 40, 2), tmp_path / "out.csv", schema=SCHEMA)
    return tmp_path / "out.csv"


def gathered(output, gold=(), unknown=0):
    update(output)
    with viewing(output) as (view, _):
        return Gathering(view, list(gold)).rows(unknown), view.plan


def test_repeats_of_a_text_count_once_and_a_row_that_is_only_corrected_is_no_test(output):
    rows, plan = gathered(output, ["gold"])
    assert [len(each) for each in held_back(rows, plan)] == [32, 8]
    edits = {row: {"pet": "dog"} for row in range(0, 60, 2)}
    tables.edit(output, edits | {row: {"approved": "yes"} for row in range(61, 80, 2)})
    learned, held = held_back(*gathered(output))
    assert {each.origin for each in held} == {"checked"}
    assert sorted(each.answer["pet"] for each in learned) == ["dog"] * 30 + ["fox"] * 2
    corrected = [
        e.answer
        for e in gathered(output, ["gold"])[0]
        if int(e.row.cells["text"].split()[0].strip(",")) < 30
    ]
    assert corrected == [{"pet": "dog", "side": "south"}] * 30


def test_too_few_rows_and_a_folder_in_use_are_refused_and_nothing_is_left(
    output, smallest, tmp_path
):
    with pytest.raises(SetupError, match=r"0 different text.*needs 20"):
        learn(output, tmp_path / "new", model=smallest)
    tables.edit(output, {row: {"pet": "dog"} for row in range(0, 60, 2)})
    with pytest.raises(SetupError, match="needs 8 approved rows"):
        learn(output, tmp_path / "new", model=smallest)
    with pytest.raises(SetupError, match="only approved rows count"):
        learn(output, tmp_path / "new", model=smallest, gold=output)
    with pytest.raises(SetupError, match="did not write"):
        learn(output, tmp_path, model=smallest, gold="gold")
    with pytest.raises(SetupError, match="within --memory"):
        learn(output, tmp_path / "new", model=smallest, gold="gold", memory="1MB")
    assert not (tmp_path / "new").exists()


def test_a_teachers_unsound_answers_are_left_out_and_the_others_are_kept(tmp_path, runner):  # noqa: F811
    source, output = write_rows(tmp_path / "in.jsonl", 30), tmp_path / "out.csv"
    runner.answer = lambda job: {"pet": "cat", "number": int(job.prompt.split()[0])}
    extract(source, output, schema="pet, number:int", checks=["number < 20"])
    rows, plan = gathered(output, unknown=100)
    sound = taught(rows, plan, runner, tmp_path / "kept", int)
    texts = [json.loads(line)["text"] for line in source.read_text().splitlines()[:20]]
    assert {each.row.cells["text"] for each in sound} == {e for e in texts if "cat" in e}
    runner.answer = None
    assert taught(rows, plan, runner, tmp_path / "kept", int) == sound


@pytest.mark.parametrize(
    ("gained", "lost", "verdict", "needed"),
    [
        (6, 0, "better", None),
        (0, 6, "worse", None),
        (4, 1, "not shown", 400),
        (3, 3, "not shown", None),
    ],
)
def test_an_adapter_is_better_only_beyond_chance(output, gained, lost, verdict, needed):
    (known, *_), plan = gathered(output, ["gold"])
    usage = {"prompt_tokens": 9, "cached_tokens": 0, "completion_tokens": 3}
    right, wrong = Answer(known.answer, usage=usage), Answer({"pet": "fox"}, usage=usage)
    same = [right] * (20 - gained - lost)
    before, after = [wrong] * gained + [right] * lost, [right] * gained + [wrong] * lost
    found = compare([known] * 20, plan, Timed("a", before + same, 1), Timed("b", after + same, 1))
    assert (found.verdict, found.rows_needed) == (verdict, needed)


def test_fields_that_fail_together_widen_the_interval():
    together, apart = (
        [[True] * 8, [False] * 8] * 10,
        [[True, False] * 4, [True] * 5 + [False] * 3] * 10,
    )
    wide, narrow = (each.high - each.low for each in map(accuracy_of, (together, apart)))
    assert wide > 2 * narrow


def test_the_recipe_keeps_the_classes_and_the_checks_and_has_a_job_for_each_round(
    tmp_path,
    runner,  # noqa: F811
):
    runner.answer = lambda job: {"class": "no"}
    classes = {"yes": {"description": "An invoice: to pay", "schema": "total:float"}, "no": None}
    how = {"classes": classes, "checks": ["total > 0"], "prompt": "Be careful. {id} {text}"}
    (source := tmp_path / "in.csv").write_text("id,text\n1,a\n")
    extract(source, output := tmp_path / "out.csv", long="split", **how)
    with viewing(output) as (view, settings):
        row = next(view.entries()).row
    recipe = write_recipe(tmp_path, "my bills", "a/model", settings, row)
    student = sort_arguments(with_recipe({"recipe": recipe}))
    assert (student.settings.classes, student.settings.checks) == (settings.classes, ["total > 0"])
    jobs = student.plan.jobs_for(row, {"class": "yes", "total": 3})
    assert [answer for _, answer in jobs] == [{"class": "yes"}, {"total": 3}]
    assert jobs[0][0].prompt == "id: 1\ntext: a"


def test_a_run_keeps_its_adapter_until_another_model_or_recipe_is_given(output, tmp_path):
    def adapter_after(**given):
        update(output, **given)
        return stored_settings(output).where.get("adapter")

    learned = {"schema": SCHEMA, "model": "a/small", "adapter": "pets"}
    assert adapter_after(recipe=learned, model="small") == "pets"
    assert adapter_after(redis="redis://127.0.0.1:1") == adapter_after(model="small") == "pets"
    for given in ({"model": "large"}, {"recipe": {"schema": SCHEMA}}, {"adapter": ""}):
        assert (adapter_after(recipe=learned), adapter_after(**given)) == ("pets", None)


def test_only_its_own_files_leave_the_folder(tmp_path):
    for number in range(3):
        with working_in(folder := tmp_path / "pets") as (_, new):
            for name in ("adapters.safetensors", "summary.json"):
                (new / name).write_text(str(number))
        (folder / "schema-notes.json").touch()
        if number == 1:
            (folder / "earlier/mine.txt").touch()
    assert (folder / "earlier/summary.json").read_text() == "1"
    assert {each.name for each in folder.glob("earlier/*")} == {
        "adapters.safetensors",
        "summary.json",
        "mine.txt",
    }


def test_known_answers_that_match_no_row_or_no_field_are_named(output, tmp_path, caplog):
    text = json.loads((tmp_path / "in.jsonl").read_text().splitlines()[0])["text"]
    (gold := tmp_path / "gold.csv").write_text(
        f"text,Animal,side\n{text},cat,south\nother,dog,south\n"
    )
    gathered(output, [str(gold)])
    assert "no column or no answer at all for pet" in caplog.text
    assert "1 row(s) match no text of the run, such as line 3" in caplog.text


def test_an_empty_known_answer_is_not_learned_and_a_field_with_none_is_refused(
    output, smallest, tmp_path, monkeypatch
):
    texts = [json.loads(e)["text"] for e in (tmp_path / "in.jsonl").read_text().splitlines()[::2]]
    gold = tmp_path / "gold.csv"
    gold.write_text("text,pet,side\n" + "".join(f"{text},,south\n" for text in texts))
    with pytest.raises(SetupError, match="no row to learn from has a known answer for pet"):
        learn(output, tmp_path / "new", model=smallest, gold=gold)

    taught, plain = set(), Lessons.of

    def of(self, job, answer, only):
        taught.add((answer["pet"], only and tuple(only)))
        return plain(self, job, answer, only)

    monkeypatch.setattr(Lessons, "of", of)
    lines = (f"{text},{'cat' * ('cat' in text)},south\n" for text in texts)
    gold.write_text("text,pet,side\n" + "".join(lines))
    learn(output, tmp_path / "new", model=smallest, gold=gold)
    assert taught == {("cat", None), ("fox", (("side",),))}


def test_the_known_answer_of_an_approved_row_matches_its_text(output, tmp_path, caplog):
    text = json.loads((tmp_path / "in.jsonl").read_text().splitlines()[2])["text"]
    first = json.loads((tmp_path / "in.jsonl").read_text().splitlines()[0])["text"]
    (gold := tmp_path / "gold.csv").write_text(f"text,pet\n{first},cat\n{text},cat\n")
    tables.edit(output, {2: {"approved": "yes"}})
    assert len(gathered(output, [str(gold)])[0]) == 2
    assert "match no text" not in caplog.text
