"""`--update` and `--redo`."""

import csv
import json
import shutil
from unittest import mock

import openpyxl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mlxq.errors import JobError, SetupError
from mlxq_bulk.outputs import lines as lines_output
from tests.bulk.test_resume import INPUT, TEXTS, Killed, content, fail_where, stop_at
from tests.support import ROOT


def asked(runner):
    """Record each prompt that reaches the model from now on."""
    prompts, answer = [], runner.answer
    runner.answer = lambda job: prompts.append(job.prompt) or answer(job)
    return prompts


def as_csv(texts):
    return "text\n" + "".join(f"{text}\n" for text in texts)


@pytest.mark.parametrize("output", ["out.jsonl", "out.csv", "out.xlsx", "out.parquet"])
def test_only_new_and_changed_rows_run_wherever_the_others_have_moved(
    run, runner, tmp_path, output
):
    run("in.csv", INPUT, output)
    texts, prompts = ["new", *reversed(TEXTS[3:]), "row 0!"], asked(runner)
    with pytest.raises(SetupError, match=r"another input\. Add --update"):
        run("in.csv", as_csv(texts), output)
    tally = run("in.csv", None, output, update=True).tally
    assert (prompts, tally.reused, tally.ran, tally.done) == (["new", "row 0!"], 27, 2, 29)
    assert run("in.csv", None, output).tally.ran == 0
    run("in.csv", None, f"fresh-{output}")
    assert content(tmp_path / output) == content(tmp_path / f"fresh-{output}")
    assert {path.name for path in (tmp_path / f"{output}.mlxq").iterdir()} == {"run.sqlite", "lock"}


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.lists(st.sampled_from(["a", "b", "c", "é", " ", 1.5, None]), max_size=6), max_size=4
    )
)
def test_any_series_of_updates_gives_what_a_fresh_run_gives(run, tmp_path, versions):
    for texts in versions:
        data = "".join(
            json.dumps({"n": n, "text": text}) + "\n" for n, text in enumerate([*texts, "z"])
        )
        (tmp_path / "fresh.jsonl").unlink(missing_ok=True)
        run("in.jsonl", data + "torn\n", "fresh.jsonl", update=True)
        run("in.jsonl", None, update=True)
        assert (tmp_path / "out.jsonl").read_text() == (tmp_path / "fresh.jsonl").read_text()


def test_a_change_that_the_prompt_does_not_see_runs_nothing(run, runner, lines):
    run("in.csv", INPUT)
    runner.start = None  # Not even the model is loaded.
    data = "".join(json.dumps({"Text": text, "more": 1}) + "\n" for text in TEXTS)
    assert run("in.jsonl", data, update=True).tally.reused == 30
    assert lines()[0]["input"] == {"Text": "row 0", "more": 1}


def test_a_cell_that_is_shown_otherwise_is_a_new_prompt(run, lines, tmp_path):
    def update(*formats):
        book = openpyxl.Workbook()
        book.active.append(["text"])
        for row, form in enumerate(formats, start=2):
            book.active.cell(row, 1, row / 10).number_format = form
        book.save(tmp_path / "in.xlsx")
        return run("in.xlsx", update=True).tally.ran

    assert (update("0%", "General"), update("0%", "0%")) == (2, 1)
    assert [line["output"] for line in lines()] == ["20%", "30%"]


@pytest.mark.parametrize("change", [{"prompt": "Say {text}"}, {"max_tokens": 4}, {"schema": "a"}])
def test_other_settings_run_every_row(run, change):
    run("in.csv", INPUT)
    assert run("in.csv", update=True, **change).tally.ran == 30
    assert run("in.csv", **change).tally.ran == 0


def test_sampled_rows_with_one_prompt_keep_their_own_answers(run, runner, lines):
    answers = iter("abcd")
    runner.answer = lambda job: next(answers)
    run("in.csv", "id,text\n1,x\n2,x\n3,x\n", temperature=1)
    run("in.csv", "id,text\n3,x\n1,x\n2,x\n4,x\n", temperature=1, update=True)
    assert [line["output"] for line in lines()] == list("cabd")


def test_a_kill_loses_neither_the_old_answers_nor_the_new(run, runner, lines, monkeypatch):
    run("in.csv", INPUT)
    texts = [text + "!" * (n % 10 == 0) for n, text in enumerate(TEXTS)]
    with stop_at(runner, "row 20!"):
        run("in.csv", as_csv(texts), update=True)
    assert [line["output"] for line in lines()] == TEXTS
    prompts = asked(runner)
    with monkeypatch.context() as patch, pytest.raises(Killed):  # noqa: PT012
        patch.setattr(lines_output, "replace_file", mock.Mock(side_effect=Killed))
        run("in.csv", update=True)
    assert run("in.csv").tally.ran == 0
    assert (prompts, [line["output"] for line in lines()]) == (["row 20!"], texts)


def test_new_rows_that_are_far_apart_still_fill_the_window(run, runner):
    texts = [f"row {n}" for n in range(1000)]
    run("in.csv", as_csv(texts), window=1)
    run(
        "in.csv",
        as_csv(t + "!" * (n % 100 == 0) for n, t in enumerate(texts)),
        update=True,
        window=8,
    )
    assert runner.most_out == 8


@pytest.mark.parametrize("puts_back", [False, True])
def test_an_input_that_is_edited_in_mid_run_strands_no_row(
    run, runner, lines, tmp_path, puts_back, caplog
):
    texts = [f"row {n:03} " + "." * 300 for n in range(220)]
    edited = [text.replace("row 150", "ROW 150") for text in texts]

    def answer(job):
        if job.prompt == texts[5]:
            (tmp_path / "in.csv").write_text(as_csv(edited))
        return job.prompt

    runner.answer = answer
    run("in.csv", as_csv(texts), window=32)
    assert "changed during the run" in caplog.text
    wanted = texts if puts_back else edited
    assert run("in.csv", as_csv(wanted), window=32).tally.ran == (not puts_back)
    assert [line["output"] for line in lines()] == wanted


def test_a_retry_runs_the_failed_file_that_was_shortened(run, runner, lines, tmp_path):
    (folder := tmp_path / "in").mkdir()
    for name, text in {"a": "short", "b": "far too long", "c": "also too long"}.items():
        (folder / f"{name}.txt").write_text(text)
    fail_where(runner, lambda job: "long" in job.prompt and job.max_tokens < 9)
    assert run("in", max_tokens=5).tally.failed == 2
    (folder / "b.txt").write_text("brief")
    tally = run("in", retry_failed=True, max_tokens=50).tally
    assert (tally.ran, tally.failed, lines()[1]["output"]) == (2, 0, "brief")
    assert run("in", max_tokens=5).tally.ran == 0


def test_a_released_run_can_be_updated_and_corrected(run, runner, tmp_path):
    from tests.released import scene

    shutil.copytree(ROOT / "tests/released/7766342", tmp_path, dirs_exist_ok=True)
    output, runner.name, runner.answer = (
        tmp_path / "finished.csv",
        "smallest",
        lambda job: {"kind": "row"},
    )
    output.write_bytes(output.read_bytes().replace(b"one,row", b"one,"))
    data = (tmp_path / "rows.csv").read_text() + "8,eight\n"
    tally = run("rows.csv", data, "finished.csv", update=True, **scene.EXTRACTION).tally
    rows = list(csv.DictReader(output.read_text("utf-8-sig").splitlines()))
    assert (tally.reused, tally.ran, rows[1]["kind"], rows[1]["edited"]) == (8, 1, "", "kind")
    assert run("rows.csv", None, "half.jsonl", update=True, **scene.EXTRACTION).tally.reused == 3


def test_another_programs_lines_are_not_updated(run, tmp_path):
    run("in.csv", INPUT)
    (tmp_path / "out.jsonl").write_text('{"mine": 1}\nmine')
    with pytest.raises(SetupError, match="exists already"):
        run("in.csv", INPUT + "more\n", update=True)
    assert (tmp_path / "out.jsonl").read_text() == '{"mine": 1}\nmine'


SHOPS = "text\nAsh 5\nBirch 50\nCedar 500\nDune 7\n"
ASKED = {"schema": "name, total:float?, on:date", "confidence": True}


@pytest.fixture
def first_run(run, runner):
    """Ash is doubtful, Birch's name is made up, Cedar has no total, and Dune has failed."""

    def answer(job):
        name, total = job.prompt.split()[-2:]
        runner.confidence = {"/name": 1, "/total": 0.5 if name == "Ash" else 0.9}
        if runner.name == "large":
            return {"name": name.upper(), "total": 1, "on": None}
        if name == "Dune":
            return JobError("cut_short", "too long")
        day = f"2026-01-{len(total):02}"
        return {
            "name": name.replace("Birch", "Oak"),
            "total": None if name == "Cedar" else int(total),
            "on": day,
        }

    runner.answer = answer

    def start(output="out.jsonl"):
        run("in.csv", SHOPS, output, **ASKED)
        runner.name = "large"

    return start


@pytest.mark.parametrize(
    ("condition", "rows"),
    [
        ("doubtful", [0]),
        ("Doubtful:name", []),
        ("not-in-source:name", [1]),
        ("not in source:total", []),
        ("failed", [3]),
        (["failed", "name = oak"], [1, 3]),
        ("total=none", [2]),
        ("total=", [2]),
        ("total != 5.0", [1, 2]),
        ("total>=50", [1]),
        ("on<2026-01-03", [0, 1]),
    ],
)
def test_the_rows_that_match_are_redone_and_say_by_which_model(
    run, first_run, lines, condition, rows
):
    first_run()
    assert run("in.csv", redo=condition, prompt="Read {text}", **ASKED).tally.ran == len(rows)
    assert [line["row"] for line in lines() if line["model"] == "large"] == rows


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"redo": "odd"}, "no condition"),
        ({"redo": "price>1"}, "none of the fields"),
        ({"redo": "name>a"}, "no number or date"),
        ({"redo": "on>03/04/21"}, "ambiguous"),
        ({"redo": "doubtful", "confidence": False}, "made with --confidence"),
        ({"redo": "failed", "schema": "name"}, "another schema"),
        ({"redo": "failed", "output": "other.jsonl"}, "no earlier run"),
    ],
)
def test_a_wrong_redo_is_refused(run, runner, first_run, options, cause):
    first_run()
    with pytest.raises(SetupError, match=cause):
        run("in.csv", **ASKED | options)
    assert runner.submitted == 4


def test_redone_rows_survive_an_update_and_a_table_names_each_model(
    run, runner, first_run, tmp_path
):
    first_run("out.csv")
    run("in.csv", None, "out.csv", redo="doubtful", **ASKED)
    runner.name = "fake"
    assert run("in.csv", SHOPS + "Elm 1\n", "out.csv", update=True, **ASKED).tally.ran == 1
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines()))
    assert [row["model"] for row in rows] == ["large", *["fake"] * 4]
    assert (rows[0]["name"], "edited" in rows[0]) == ("ASH", False)


def test_a_killed_redo_goes_on_and_a_failure_keeps_the_earlier_answer(run, runner, lines):
    run("in.csv", INPUT)
    fail_where(runner, lambda job: job.prompt == "2 row 25")
    redo = {"redo": "output!=x", "prompt": "2 {text}"}
    for text in ("2 row 10", "2 row 20"):
        with stop_at(runner, text):
            run("in.csv", **redo)
    tally = run("in.csv", **redo).tally
    assert (tally.ran, tally.kept, tally.failed) == (10, 1, 0)
    assert [line["output"] for line in lines()] == ["2 " * (t != "row 25") + t for t in TEXTS]


@pytest.mark.parametrize("name", ["app.sqlite", "app.csv"])
def test_a_database_gets_a_message_that_says_what_to_do(run, tmp_path, name):
    import sqlite3

    with sqlite3.connect(tmp_path / name) as database:
        database.execute("CREATE TABLE notes (text)")
    with pytest.raises(SetupError, match=r"is a database.*mlxq\.extract"):
        run(name)
    with pytest.raises(SetupError, match=r"cannot write a database.*mlxq export"):
        run("in.csv", INPUT, "out.SQLite")


def test_messages_come_before_each_rows_own_or_end_in_the_prompt(run, runner, lines):
    runner.answer = lambda job: "|".join(each.content for each in job.messages)
    turns = [{"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}]
    run("in.csv", "text\nx\n", messages=turns)
    run("in.csv", None, "b.jsonl", messages=[*turns, {"role": "user", "content": "Say {text}"}])
    assert (lines()[0]["output"], lines("b.jsonl")[0]["output"]) == ("q|a|x", "q|a|Say x")
