"""An approved row stays as it was approved."""

import pytest

import mlxq
from mlxq.errors import JobError
from tests.bulk.tables import column, edit, read, save, texts, without


@pytest.fixture(autouse=True)
def start(run, runner, table):
    runner.confidence = {"/name": 0.5}
    runner.answer = lambda job: {"name": job.prompt + "!" * (runner.name == "large"), "n": 1}
    run("in.csv", "id,text\n1,Ash\n2,Birch\n", table.name, schema="name", confidence=True, key="id")


@pytest.mark.parametrize("mark", ["ok", "Yes", "x", "TRUE", "1", "✓"])
def test_no_update_or_redo_changes_or_runs_it(runner, table, mark):
    edit(table, {0: {"approved": mark}})
    assert mlxq.update(table, prompt="A {text}").tally.ran == 1
    runner.name, runner.confidence = "large", {"/name": 0.1}
    tally = mlxq.update(table, redo="doubtful").tally
    assert (tally.ran, tally.approved, column(table, "name")) == (1, 1, ["Ash", "A Birch!"])
    assert (texts(table, "approved"), texts(table, "name_confidence")) == (
        [mark, None],
        ["0.5", "0.1"],
    )


def test_taking_an_approval_back_lets_the_row_run(table):
    edit(table, {0: {"approved": "ok"}})
    mlxq.update(table, prompt="A {text}")
    edit(table, {0: {"approved": None}})
    assert (mlxq.update(table).tally.ran, column(table, "name")) == (1, ["A Ash", "A Birch"])


def test_deleting_the_column_takes_no_approval_back(table):
    edit(table, {0: {"approved": "ok"}})
    mlxq.update(table)
    save(table, [without(row, "approved") for row in read(table)])
    assert mlxq.update(table).tally.approved == 1


@pytest.mark.parametrize(("mark", "is_named"), [("no", False), ("ask Ann", True)])
def test_any_other_mark_stays_and_approves_nothing(table, mark, is_named, caplog):
    edit(table, {0: {"approved": mark}})
    assert mlxq.update(table, prompt="A {text}").tally.approved == 0
    assert (column(table, "approved")[0], column(table, "name")[0]) == (mark, "A Ash")
    assert ("neither yes nor no" in caplog.text) == is_named


def test_it_is_of_the_answer_that_its_table_showed(table):
    still_open = read(table)
    mlxq.update(table, prompt="A {text}")
    save(table, [still_open[0] | {"approved": "ok"}])
    mlxq.update(table)
    assert column(table, "name") == ["Ash", "A Birch"]


def test_it_lapses_when_the_text_changes(table, tmp_path, caplog):
    edit(table, {0: {"approved": "ok"}, 1: {"approved": "ok"}})
    (tmp_path / "in.csv").write_text("id,text,state\n1,Aspen,paid\n2,Birch,paid\n")
    mlxq.update(table)
    assert (column(table, "name"), column(table, "approved")) == (["Aspen", "Birch"], [None, "ok"])
    assert "1 approval(s) have lapsed" in caplog.text


def test_a_new_field_is_filled_in_and_has_to_be_approved_again(table, caplog):
    edit(table, {0: {"approved": "ok"}})
    mlxq.update(table, schema="name, n:int", prompt="A {text}")
    assert (column(table, "name"), texts(table, "n")) == (["Ash", "A Birch"], ["1", "1"])
    assert (column(table, "approved"), "have lapsed" in caplog.text) == ([None, None], True)


def test_a_failed_row_is_no_success_for_being_approved(runner, table):
    runner.answer = lambda job: JobError("cut_short", "too long")
    mlxq.update(table, prompt="A {text}")
    edit(table, {0: {"approved": "ok"}, 1: {"approved": "ok", "name": "Mine"}})
    assert mlxq.update(table).tally.failed == 1


def test_another_prompt_can_be_scored_on_approved_rows(table):
    edit(table, {0: {"approved": "ok"}, 1: {"approved": "ok"}})
    score = mlxq.update(table, prompt="A {text}", gold=str(table)).scores["name"]
    assert (score.right, score.known, column(table, "name")) == (0, 2, ["Ash", "Birch"])


def test_a_row_that_nobody_has_seen_is_no_known_answer_and_no_example(run, runner, table, tmp_path):
    edit(table, {1: {"approved": "ok"}})
    score = run("in.csv", None, "scored.csv", schema="name", gold=str(table)).scores["name"]
    assert (score.right, score.known) == (1, 1)
    runner.answer = lambda job: {"name": "|".join(each.content for each in job.messages)}
    run("new.csv", "text\ny\n", "next.csv", schema="name", examples=table)
    assert column(tmp_path / "next.csv", "name") == ['Birch|{"name": "Birch"}|y']


def test_pruning_erases_the_answers_of_a_sample(run, cache):
    run("secret.csv", "text\na private text\n", "own.csv", schema="name", sample=1)
    assert list(cache.glob("samples-v1/*/*"))
    run("secret.csv", "text\nanother\n", "own.csv", schema="name", prune=True)
    assert not list(cache.glob("samples-v1/*/*"))


@pytest.mark.parametrize("flag", ["gold", "examples"])
def test_an_output_with_no_approved_row_is_said_to_count_whole(run, runner, table, caplog, flag):
    runner.answer = lambda job: {"name": "Ash"}
    run("in.csv", None, "first.csv", schema="name", **{flag: str(table)})
    assert caplog.text.count("with no approved row") == 1
