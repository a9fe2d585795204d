"""`mlxq update` and `mlxq export`, and what a run keeps for them."""

import contextlib
import datetime
import json
import shutil
import sqlite3
import subprocess
import time
from unittest import mock

import openpyxl
import pyarrow.parquet
import pytest
from typer.testing import CliRunner

import mlxq
from mlxq.errors import JobError, SetupError
from mlxq_api.cli.main import app
from mlxq_api.runners import Where
from tests.bulk.tables import column, edit, read, save
from tests.bulk.test_resume import INPUT, stop_at
from tests.support import MLXQ

SCHEMA = "shop, on:date, items:{name, qty:int}[], tags:str[]"


def command(*words):
    done = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert done.exit_code == 0, done.stderr
    return done.stderr


def test_update_has_the_settings_wherever_the_folder_has_moved(runner, tmp_path, monkeypatch):
    (first := tmp_path / "first").mkdir()
    monkeypatch.chdir(first)
    (first / "jan.txt").write_text("said|n\na|1\n")
    (first / "known.csv").write_text("said,name\nq,Q\n")
    runner.answer = lambda job: {
        "name": f"{job.system} {job.max_tokens} {[m.content for m in job.messages]}"
    }
    flags = (
        "--schema name --prompt {said}! --system S --max-tokens 9 --format csv --examples known.csv"
    )
    command("extract", "jan.txt", "-o", "out.csv", *flags.split())
    monkeypatch.chdir(tmp_path)
    (second := first.rename(tmp_path / "second") / "known.csv").unlink()
    (tmp_path / "second/jan.txt").write_text("said|n\na|1\nb|2\n")
    assert "1 reused, 1 new" in command("update", "second/out.csv")
    (tmp_path / "feb.txt").write_text("said|n\nc|3\n")
    command("update", "second/out.csv", "feb.txt", "--append", "--system", "T")
    names = column(second.with_name("out.csv"), "name")
    assert names == [f"""T 9 ['q!', '{{"name": "Q"}}', '{text}!']""" for text in "abc"]
    assert "3 reused, 0 new" in command("update", "second/out.csv")


def test_an_update_that_lacks_the_schema_is_refused(run, runner, tmp_path):
    runner.answer = lambda job: {"name": "a"}
    run("in.csv", INPUT, "out.csv", schema="name")
    before = (tmp_path / "out.csv").read_bytes()
    with pytest.raises(SetupError, match=r"this command has none\. `mlxq update"):
        run("in.csv", None, "out.csv", update=True)
    assert (tmp_path / "out.csv").read_bytes() == before


def test_a_password_is_not_stored_and_is_asked_for(run, tmp_path):
    run("in.csv", INPUT, redis="redis://:secret@localhost:1/0")
    assert b"secret" not in (tmp_path / "out.jsonl.mlxq/run.sqlite").read_bytes()
    with pytest.raises(SetupError, match="give --redis again"):
        mlxq.update(tmp_path / "out.jsonl")


def test_going_back_to_an_earlier_prompt_or_model_runs_nothing(run, runner, lines, tmp_path):
    runner.fingerprint = "one"
    run("in.csv", INPUT, prompt="A {text}")
    output = tmp_path / "out.jsonl"
    assert [mlxq.update(output, prompt=f"{p} {{text}}").tally.ran for p in "BAB"] == [30, 0, 0]
    runner.fingerprint = "trained in place"
    with pytest.raises(SetupError, match="another model"):
        run("in.csv", prompt="B {text}")
    assert mlxq.update(output).tally.ran == 30
    runner.name, runner.fingerprint = "moved", "one"
    assert (mlxq.update(output).tally.ran, lines()[0]["fingerprint"]) == (0, "one")


def test_another_max_tokens_runs_only_what_it_could_change_and_keeps_a_redo(
    run, runner, lines, tmp_path
):
    def answer(job):
        runner.finish_reason = "length" if job.prompt == "b" and job.max_tokens < 9 else "stop"
        return (
            JobError("cut_short", "") if job.prompt == "c" and job.max_tokens < 9 else runner.name
        )

    runner.answer = answer
    run("in.csv", "text\na\nb\nc\nd\n", max_tokens=5)
    runner.name = "large"
    runner.answer = lambda job: "large" if job.prompt == "d" else JobError("timeout", "")
    run("in.csv", redo="output=fake", max_tokens=50)
    runner.name, runner.answer = "fake", answer
    assert run("in.csv", update=True, max_tokens=9).tally.ran == 2
    assert [line["output"] for line in lines()] == ["fake", "fake", "fake", "large"]


def test_answers_by_other_weights_are_named_and_not_shared(run, runner, lines, caplog):
    runner.fingerprint = "one"
    runner.answer = lambda job: setattr(runner, "fingerprint", job.prompt) or "x"
    run("in.csv", "id,text\n1,one\n2,two\n")
    assert "1 row(s) were answered by other weights" in caplog.text
    runner.fingerprint = "one"
    assert run("in.csv", "id,text\n3,one\n4,two\n", update=True).tally.ran == 1


def test_a_dropped_row_is_pruned_when_it_is_old_or_on_request(run, runner, tmp_path, caplog):
    def has(text):
        return any(text in path.read_bytes() for path in tmp_path.glob("out.csv.mlxq/*"))

    runner.answer = lambda job: {"name": job.prompt}
    run("in.csv", "text\nkept\nplain-one\ncorrected-one\n", "out.csv", schema="name")
    edit(path := tmp_path / "out.csv", {0: {"name": "mine"}, 2: {"name": "typed-one"}})
    run("in.csv", "text\nkept\n", "out.csv", schema="name", update=True)
    with mock.patch("time.time", return_value=time.time() + 91 * 86_400):
        mlxq.update(path)
    (tmp_path / "all.csv").write_text("text\nkept\nplain-one\ncorrected-one\n")
    assert mlxq.update(path, tmp_path / "all.csv").tally.ran == 1
    assert column(path, "name") == ["mine", "plain-one", "typed-one"]
    caplog.clear()
    mlxq.update(path, tmp_path / "in.csv", prune=True)
    assert (has(b"-one"), column(path, "name")) == (False, ["mine"])
    assert ("is erased with them" in caplog.text, "-one" in caplog.text) == (True, False)


@pytest.fixture
def corrected(run, runner, tmp_path):
    """Its edits have not been read yet, and its input is gone."""
    items = [{"name": "pen", "qty": 1}, {"name": "ink", "qty": 2}]
    runner.answer = lambda job: {
        "shop": job.prompt,
        "on": "2026-03-04",
        "items": items,
        "tags": ["a"],
    }
    runner.confidence = {"/shop": 0.9, "/items/1/qty": 0.5}
    book = openpyxl.Workbook()
    for row in (["text", "day", "sum"], ["=A", datetime.date(2026, 1, 2), 0.1], ["B", None, 2]):
        book.active.append(row)
    book.active["A2"].data_type = "s"
    book.save(tmp_path / "in.xlsx")
    run("in.xlsx", None, "out.xlsx", schema=SCHEMA, explode="items", confidence=True)
    rows = read(path := tmp_path / "out.xlsx")
    save(
        path,
        [rows[1] | {"shop": "Mine", "note": "x"}, *(row | {"approved": "ok"} for row in rows[2:])],
    )
    (tmp_path / "in.xlsx").unlink()
    runner.submitted = 0
    with mock.patch.object(Where, "open", None):
        yield path


def test_export_writes_the_corrected_answers_in_each_format(corrected, tmp_path):
    for name in ("all.xlsx", "all.csv", "all.parquet", "all.jsonl"):
        assert "of 2 row(s)" in command("export", corrected, "-o", tmp_path / name)
    parquet = pyarrow.parquet.read_table(tmp_path / "all.parquet").to_pylist()
    for rows in (read(tmp_path / "all.xlsx"), read(tmp_path / "all.csv"), parquet, read(corrected)):
        assert [(row["shop"], row["items.name"]) for row in rows] == [
            ("Mine", "ink"),
            ("B", "pen"),
            ("B", "ink"),
        ]
    first = parquet[0]
    assert (first["day"], first["sum"], first["on"], first["note"]) == (
        datetime.date(2026, 1, 2),
        0.1,
        datetime.date(2026, 3, 4),
        "x",
    )
    command("export", corrected, "-o", tmp_path / "all.jsonl", "--explode", "")
    first, second = map(json.loads, (tmp_path / "all.jsonl").read_text().splitlines())
    assert (first["output"]["items"], first["edited"], first["notes"]) == (
        [{"name": "ink", "qty": 2}],
        ["/shop"],
        {"note": "x"},
    )
    assert (first["confidence"], second["approved"]) == ({"/items/0/qty": 0.5}, True)


def test_in_sqlite_each_list_is_a_linked_table(corrected, tmp_path):
    mlxq.export(corrected, tmp_path / "all.sqlite")
    with contextlib.closing(sqlite3.connect(tmp_path / "all.sqlite")) as db:
        query = (
            "SELECT text, shop, item, name, qty, qty_confidence FROM extracted JOIN items USING"
            " (mlxq_id)"
        )
        assert db.execute(query).fetchall() == [
            ("=A", "Mine", 1, "ink", 2, 0.5),
            ("B", "B", 1, "pen", 1, None),
            ("B", "B", 2, "ink", 2, 0.5),
        ]
        assert db.execute("SELECT tags FROM tags").fetchall() == [("a",), ("a",)]
        assert db.execute("PRAGMA foreign_key_check").fetchall() == []


def test_export_writes_over_no_other_file_and_no_edit(corrected, tmp_path, caplog):
    (tmp_path / "mine.csv").write_text("shop\nmine\n")
    for name in ("mine.csv", "out.xlsx", "all.pdf"):
        with pytest.raises(SetupError, match=r"exists already|belongs to a run|cannot export"):
            mlxq.export(corrected, tmp_path / name)
    mlxq.export(corrected, copy := tmp_path / "copy.csv")
    edit(copy, {0: {"items.qty": 9}})
    mlxq.export(corrected, tmp_path / "all.jsonl")
    assert "copy.csv has changed since it was exported" in caplog.text
    mlxq.export(corrected, copy)
    assert column(corrected, "items.qty") == [9, 1, 2]


def test_a_new_output_beside_a_run_points_to_export(run, tmp_path, caplog):
    run("in.csv", INPUT, "out.xlsx")
    run("in.csv", None, "out.parquet")
    assert f"`mlxq export {tmp_path}/out.xlsx -o {tmp_path}/out.parquet`" in caplog.text


def test_another_process_reads_the_run_and_stores_decisions_while_it_runs(
    run, runner, lines, tmp_path
):
    def export():
        done = subprocess.run(
            [MLXQ, "export", "out.jsonl", "-o", "now.csv"], cwd=tmp_path, capture_output=True
        )
        return done.returncode, column(tmp_path / "now.csv", "error")

    def answer(job):
        if job.prompt == "c":
            assert [line["output"] for line in lines()] == ["a", "b"]
            assert export() == (1, [None, None, mock.ANY])
            edit(tmp_path / "now.csv", {0: {"output": "mine"}})
            export()
        return job.prompt

    runner.answer = answer
    assert run("in.csv", "text\na\nb\nc\n", window=1).tally.edited == 1
    assert [line["output"] for line in lines()] == ["mine", "b", "c"]


def test_lines_that_were_edited_by_hand_are_not_written_over(run, tmp_path):
    run("in.csv", INPUT)
    (path := tmp_path / "out.jsonl").write_text(
        mine := path.read_text().replace('"output": "row 3"', '"output": "x"')
    )
    with pytest.raises(SetupError, match="exists already"):
        run("in.csv", update=True, prompt="A {text}")
    assert path.read_text() == mine


def test_lines_that_a_power_cut_left_ahead_of_the_database_run_again(run, runner, lines, tmp_path):
    with stop_at(runner, "row 4"):
        run("in.csv", INPUT)
    shutil.copytree(tmp_path / "out.jsonl.mlxq", tmp_path / "earlier")
    with stop_at(runner, "row 9"):
        run("in.csv")
    shutil.copytree(tmp_path / "earlier", tmp_path / "out.jsonl.mlxq", dirs_exist_ok=True)
    assert (run("in.csv").tally.ran, [line["row"] for line in lines()]) == (26, [*range(30)])


def test_an_empty_system_message_removes_the_stored_one(run, runner, table):
    runner.answer = lambda job: {"name": repr(job.system)}
    run("in.csv", "text\na\n", table.name, schema="name", system="S")
    mlxq.update(table, system="")
    assert column(table, "name") == ["None"]


def test_a_row_that_was_approved_before_it_had_an_answer_still_runs(run, runner, tmp_path):
    def answer(job):
        if job.prompt == "b":
            mlxq.export(tmp_path / "out.csv", path := tmp_path / "all.csv")
            edit(path, {3: {"approved": "yes"}})
            mlxq.export(tmp_path / "out.csv", path)
        return {"name": job.prompt}

    runner.answer = answer
    tally = run("in.csv", "text\na\nb\nc\nd\n", "out.csv", schema="name", window=1).tally
    assert (tally.approved, column(tmp_path / "out.csv", "name")) == (0, list("abcd"))


def test_a_model_that_cannot_load_leaves_the_settings_as_they_were(run, runner, table):
    runner.answer = lambda job: {"name": job.prompt}
    run("in.csv", "text\na\n", table.name, schema="name")
    broken = mock.patch.object(runner, "submit", side_effect=SetupError("cannot load"))
    with broken, pytest.raises(SetupError, match="cannot load"):
        mlxq.update(table, prompt="A {text}")
    assert (mlxq.update(table).tally.ran, column(table, "name")) == (0, ["a"])
