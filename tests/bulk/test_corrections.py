"""What a person edits in an output table stays."""

import datetime

import openpyxl
import pytest

import mlxq
from mlxq.errors import JobError, SetupError
from tests.bulk.tables import column, edit, read, save, without
from tests.bulk.test_resume import stop_at

INPUT = "id,text\n007,Ash\n008,=Birch\n009,Ash\n010,Dune\n"
ASKED = {"schema": "name, total:float?, on:date, open:bool, code, tags:str[]", "confidence": True}


@pytest.fixture(autouse=True)
def answers(runner):
    runner.confidence = {"/name": 0.5, "/total": 0.9}
    usual = {"total": 9.5, "on": "2026-03-04", "open": True, "code": "007", "tags": ["a"]}
    runner.answer = lambda job: {"name": job.prompt + "!" * (runner.name == "large"), **usual}


@pytest.fixture(params=["out.csv", "out.xlsx"])
def path(request, run, tmp_path):
    run("in.csv", INPUT, request.param, **ASKED)
    return tmp_path / request.param


def test_starting_afresh_sets_the_corrections_aside_and_they_can_be_put_back(run, path, caplog):
    edit(path, {1: {"name": "Elm"}})
    run("in.csv", None, path.name, update=True, **ASKED)
    path.unlink()
    run("in.csv", None, path.name, prompt="A {text}", **ASKED)
    assert column(path, "name") == ["A Ash", "A =Birch", "A Ash", "A Dune"]
    (aside,) = path.parent.glob("*.mlxq/set-aside-*.sqlite")
    assert str(aside) in caplog.text
    path.unlink()
    aside.rename(aside.with_name("run.sqlite"))
    mlxq.update(path, prompt="A {text}")
    assert column(path, "name") == ["A Ash", "Elm", "A Ash", "A Dune"]


def test_corrections_survive_sorting_an_update_a_redo_and_other_settings(run, runner, path):
    edit(path, {2: {"name": "Elm", "total": "1,25", "tags": "x; y"}, 3: {"total": None}})
    run("in.csv", INPUT.replace("007,Ash\n", "") + "011,Ash\n", path.name, update=True, **ASKED)
    marks = [None, "name, total, tags", "total", None]
    assert (column(path, "edited"), column(path, "name")[1:]) == (marks, ["Elm", "Dune", "Ash"])
    assert [total and float(total) for total in column(path, "total")] == [9.5, 1.25, None, 9.5]
    assert (read(path)[1]["tags"], column(path, "name_confidence")[1]) == ('["x", "y"]', None)
    runner.name = "large"
    assert run("in.csv", None, path.name, redo="doubtful", **ASKED).tally.ran == 3
    assert column(path, "name")[1:] == ["Elm", "Dune!", "Ash!"]
    edit(path, {3: {"on": "5 March 2026"}})
    run("in.csv", None, path.name, update=True, schema="name, on:date", prompt="A {text}")
    assert column(path, "name")[1:] == ["Elm", "A Dune!", "A Ash!"]
    assert str(read(path)[3]["on"]).startswith("2026-03-05")
    assert set(read(path)[0]) - {"not_in_source"} == {
        "id",
        "text",
        "name",
        "on",
        "error",
        "edited",
        "approved",
        "mlxq_id",
    }


def test_an_edited_cell_is_shaded_and_typed_in_a_workbook(run, tmp_path):
    run("in.csv", INPUT, "out.xlsx", **ASKED)
    edit(tmp_path / "out.xlsx", {0: {"name": "Elm", "on": datetime.date(2026, 1, 2)}})
    run("in.csv", None, "out.xlsx", update=True, **ASKED)
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert [sheet[at].fill.fgColor.rgb[2:] for at in ("C2", "C3")] == ["DDEBF7", "FFF2CC"]
    assert sheet["E2"].value == datetime.datetime(2026, 1, 2)
    assert len(list((tmp_path / "out.xlsx.mlxq").glob("edited-*.xlsx"))) == 1


def test_running_again_leaves_a_sorted_table_alone(run, path):
    edit(path, {})
    before = path.read_bytes()
    run("in.csv", None, path.name, **ASKED)
    assert path.read_bytes() == before
    run("in.csv", None, path.name, update=True, **ASKED)
    assert column(path, "id") == ["007", "008", "009", "010"]


def test_the_model_is_scored_against_its_corrected_table(run, path):
    edit(path, {0: {"name": "Elm"}, 3: {"total": None}})
    summary = run("in.csv", None, path.name, gold=str(path), prompt="{text}", **ASKED)
    assert (summary.tally.ran, summary.tally.edited) == (0, 2)
    assert {name: (s.right, s.known) for name, s in summary.scores.items() if s.accuracy < 1} == {
        "name": (3, 4),
        "total": (3, 4),
    }


def test_the_corrected_file_gives_examples(run, runner, tmp_path):
    run("in.csv", "text\n" + "".join(f"{n}x\n" for n in range(250)), "out.csv", schema="name")
    edit(tmp_path / "out.csv", {7: {"name": "=seven"}})
    run("in.csv", None, "out.csv", schema="name", update=True)
    runner.answer = lambda job: {"name": "|".join(each.content for each in job.messages)}
    run("new.csv", "text\ny\n", "next.csv", schema="name", examples=tmp_path / "out.csv")
    assert column(tmp_path / "next.csv", "name") == ['7x|{"name": "=seven"}|y']


def test_what_excel_does_to_a_csv_is_no_edit(run, tmp_path):
    run("in.csv", INPUT + "011,Café\n", "out.csv", **ASKED)
    rows = read(path := tmp_path / "out.csv")
    respelled = {"total": "9,5", "on": "04.03.2026", "open": "TRUE", "code": "7"}
    rows = [row | respelled | {"id": row["id"].lstrip("0")} for row in rows]
    rows[2]["name"], rows[0]["on"], rows[1]["total"] = "ash", "46085", "€9.50"
    save(path, rows[::-1], delimiter=";", encoding="cp1252")
    run("in.csv", None, "out.csv", update=True, **ASKED)
    assert (column(path, "edited"), column(path, "code")) == (
        [None, None, "name", None, None],
        ["007"] * 5,
    )


def test_a_swap_of_day_and_month_is_an_edit_by_the_order_of_the_files_other_dates(run, tmp_path):
    run("in.csv", INPUT, "out.csv", **ASKED)
    days = ["3/4/2026", "4/3/2026", "3/4/2026", "3/4/2026"]
    edit(path := tmp_path / "out.csv", {at: {"on": day} for at, day in enumerate(days)})
    run("in.csv", None, "out.csv", update=True, **ASKED)
    assert column(path, "on")[:3] == ["2026-03-04", "2026-04-03", "2026-03-04"]
    assert column(path, "edited") == [None, "on", None, None]


def test_added_columns_stay_and_removed_rows_and_columns_come_back(run, path):
    rows = [{"checked by": "", **row} for row in read(path)]
    rows[1]["checked by"] = "Ann"
    save(path, [{name: cell for name, cell in row.items() if name != "total"} for row in rows[:2]])
    for _ in range(2):
        run("in.csv", None, path.name, update=True, **ASKED)
        assert column(path, "checked by") == [None, "Ann", None, None]
    assert (all(column(path, "total")), "edited" in read(path)[0]) == (True, False)


def test_a_table_that_is_behind_a_killed_redo_is_not_taken_for_edits(run, runner, path):
    runner.name = "large"
    with stop_at(runner, "Dune"):
        run("in.csv", None, path.name, redo="doubtful", **ASKED)
    with stop_at(runner, "Dune"):
        run("in.csv", None, path.name, redo="doubtful", **ASKED)
    edit(path, {0: {"code": "x"}})
    run("in.csv", None, path.name, redo="doubtful", **ASKED)
    assert column(path, "edited") == ["code", None, None, None]
    assert all(name.endswith("!") for name in column(path, "name"))


def test_an_edit_that_is_made_during_the_run_is_kept(run, runner, path):
    answer = runner.answer
    runner.answer = lambda job: edit(path, {0: {"name": "Elm"}}) or answer(job)
    run("in.csv", INPUT + "011,Fir\n", path.name, update=True, **ASKED)
    assert column(path, "name")[::4] == ["Elm", "Fir"]


def test_a_correction_outlasts_a_dropped_column_and_waits_while_its_row_is_gone(run, path, caplog):
    edit(path, {3: {"name": "Elm"}})
    run("in.csv", INPUT.replace("Dune", "Dunes"), path.name, update=True, **ASKED)
    assert (column(path, "name")[3], "1 row(s) that you worked on have changed" in caplog.text) == (
        "Dunes",
        True,
    )
    run("in.csv", INPUT, path.name, update=True, **ASKED)
    run("in.csv", "text\nDune\n", path.name, update=True, **ASKED)
    assert column(path, "name") == ["Elm"]


def test_a_value_that_does_not_fit_is_kept_as_typed_with_a_notice(run, path, caplog):
    edit(path, {0: {"total": "lots", "on": "05/06/21"}})
    run("in.csv", None, path.name, update=True, **ASKED)
    assert (read(path)[0]["total"], read(path)[0]["on"]) == ("lots", "05/06/21")
    assert "it is kept as it was typed. The same holds in 1 more" in caplog.text


def test_a_row_that_is_none_of_the_runs_is_named_and_nothing_is_lost(run, path):
    edit(path, {0: {"id": "1", "text": "Yew", "mlxq_id": None}})
    before = path.read_bytes()
    with pytest.raises(SetupError, match=r"(row|line) 5, is none of this run's rows"):
        run("in.csv", None, path.name, update=True, **ASKED)
    assert path.read_bytes() == before


def test_an_edit_of_the_inputs_text_gets_a_notice_and_the_rows_other_edits_stay(run, path, caplog):
    edit(path, {3: {"text": "Yew", "name": "Yew"}})
    run("in.csv", None, path.name, update=True, **ASKED)
    assert (read(path)[3]["text"], read(path)[3]["name"]) == ("Dune", "Yew")
    assert "not corrected here, but in the input" in caplog.text


def test_a_failed_row_that_is_filled_in_has_no_error(run, runner, tmp_path):
    runner.answer = lambda job: JobError("cut_short", "too long")
    run("in.csv", "text\na\nb\n", "out.csv", schema="name")
    edit(tmp_path / "out.csv", {0: {"name": "Ash"}})
    assert run("in.csv", None, "out.csv", schema="name", update=True).tally.failed == 1
    assert column(tmp_path / "out.csv", "error") == [None, "cut_short: too long"]
    runner.answer, failed = lambda job: {"name": "Elm"}, set()
    how = {"schema": "name", "update": True, "on_progress": lambda tally: failed.add(tally.failed)}
    run("in.csv", "text\na\nb\nc\n", "out.csv", **how)
    assert failed == {1}


def test_typing_the_models_value_back_undoes_a_correction(run, path):
    edit(path, {3: {"name": "Elm"}})
    assert run("in.csv", None, path.name, **ASKED).tally.edited == 1
    edit(path, {3: {"name": "Dune"}})
    assert run("in.csv", None, path.name, **ASKED).tally.edited == 0
    assert (column(path, "name")[3], float(column(path, "name_confidence")[3])) == ("Dune", 0.5)


@pytest.mark.parametrize("again", [{"redo": "doubtful"}, {"update": True}])
def test_a_table_that_was_open_during_a_run_brings_only_its_edits(run, runner, path, again):
    still_open, runner.name = read(path), "large"
    run("in.csv", None, path.name, **again, **ASKED)
    still_open[0]["code"], still_open[3]["name"] = "x", "Dune!"
    runner.name = "fake" if "redo" in again else "large"
    for _ in range(2):
        save(path, still_open)
        run("in.csv", None, path.name, **ASKED)
        assert column(path, "edited") == ["code", None, None, "name"]
        assert all(name.endswith("!") for name in column(path, "name"))


def test_a_table_that_was_open_may_have_rows_that_the_run_dropped(run, path):
    still_open = read(path)
    run("in.csv", INPUT.replace("010,Dune\n", ""), path.name, update=True, **ASKED)
    save(path, [still_open[0] | {"name": "Elm"}, *still_open[1:]])
    run("in.csv", None, path.name, **ASKED)
    assert column(path, "edited") == ["name", None, None]


@pytest.mark.parametrize(("again", "rows"), [("redo", [0, 2, 3]), ("update", [0, 2])])
def test_earlier_answers_that_are_typed_back_on_purpose_stay(run, runner, path, again, rows):
    before, runner.name = column(path, "name"), "large"
    run("in.csv", None, path.name, **{again: "doubtful" if again == "redo" else True}, **ASKED)
    edit(path, {at: {"name": before[at]} for at in rows})
    runner.name = "fake" if again == "redo" else "large"
    run("in.csv", None, path.name, update=True, **ASKED)
    assert [at for at, mark in enumerate(column(path, "edited")) if mark] == rows


def test_rows_with_one_text_are_told_apart_by_a_respelled_date_or_refused(run, tmp_path, caplog):
    run("in.csv", "day,text\n2026-03-14,Ash\n2026-03-15,Ash\n", "out.csv", schema="name")
    path = tmp_path / "out.csv"
    save(path, [without(row, "mlxq_id") for row in read(path)])
    edit(path, {0: {"day": "14.03.26"}, 1: {"day": "15.03.26", "name": "Elm"}})
    run("in.csv", None, "out.csv", schema="name", update=True)
    assert (column(path, "name"), "could be any" in caplog.text) == (["Ash", "Elm"], False)
    save(path, [{"text": "Ash", "name": "Yew"}])
    with pytest.raises(SetupError, match="row 2, could belong to any of several rows"):
        run("in.csv", None, "out.csv", schema="name")


def test_a_row_of_sums_is_left_out_with_a_notice(run, path, caplog):
    rows = read(path)
    save(path, [*rows, dict.fromkeys(rows[0], "") | {"total": 38}])
    run("in.csv", None, path.name, update=True, **ASKED)
    assert (len(read(path)), "none of this run's rows, so the next" in caplog.text) == (4, True)


@pytest.mark.parametrize("schema", ["title, model", "name:{first}"])
def test_a_correction_waits_while_the_schema_lacks_its_field(run, runner, path, schema, caplog):
    runner.name = "large"
    run("in.csv", None, path.name, redo="doubtful", **ASKED)
    edit(path, {0: {"name": "Elm"}})
    answer, other = runner.answer, {"title": "a", "model": "Golf", "name": {"first": "b"}}
    runner.answer = lambda job: other
    assert run("in.csv", None, path.name, update=True, schema=schema).tally.edited == 0
    assert "the schema has no name now" in caplog.text
    runner.answer = answer
    run("in.csv", None, path.name, update=True, **ASKED)
    assert column(path, "edited") == ["name", None, None, None]


@pytest.mark.parametrize("name", ["model", "total_source", "total.checked", "edited"])
def test_an_added_column_stays_even_if_a_run_comes_to_need_its_name(run, runner, path, name):
    save(path, [row | {name: "x"} for row in read(path)])
    runner.name = "large"
    run("in.csv", None, path.name, redo="doubtful", cite=True, **ASKED)
    edit(path, {0: {"code": "y"}})
    run("in.csv", None, path.name, update=True, cite=True, **ASKED)
    assert ["x"] * 4 in (column(path, each) for each in read(path)[0] if each.startswith(name))


def test_a_correction_outlasts_the_deletion_of_its_column(run, path):
    edit(path, {3: {"name": "Elm"}})
    run("in.csv", None, path.name, **ASKED)
    save(path, [{name: cell for name, cell in row.items() if name != "name"} for row in read(path)])
    run("in.csv", None, path.name, update=True, **ASKED)
    assert column(path, "name")[3] == "Elm"


def test_sorting_rows_with_the_same_input_is_no_edit(run, tmp_path):
    run("in.csv", "text\nAsh\nAsh\n", "out.csv", schema="name")
    for changes in ({0: {"name": "Elm"}}, {}):
        edit(tmp_path / "out.csv", changes)
        assert run("in.csv", None, "out.csv", schema="name", update=True).tally.edited == 1


def test_the_correction_of_a_row_that_is_gone_does_not_move_to_another_with_its_text(run, path):
    edit(path, {2: {"name": "Elm"}})
    without = INPUT.replace("009,Ash\n", "")
    assert run("in.csv", without, path.name, update=True, **ASKED).tally.edited == 0
    run("in.csv", INPUT, path.name, update=True, **ASKED)
    assert column(path, "edited") == [None, None, "name", None]


def test_an_input_column_named_answer_does_not_hide_the_examples_fields(run, runner, tmp_path):
    run("in.csv", "text,answer\nAsh,thanks\n", "out.csv", schema="name")
    runner.answer = lambda job: {"name": job.messages[1].content}
    run("new.csv", "text\ny\n", "next.csv", schema="name", examples=tmp_path / "out.csv")
    assert column(tmp_path / "next.csv", "name") == ['{"name": "Ash"}']


def test_rows_that_share_a_file_are_scored_by_their_texts(run, tmp_path):
    run("in.csv", "file,text\nads.txt,Ash\nads.txt,Elm\n", "out.csv", schema="name")
    gold = tmp_path / "out.csv"
    assert run("in.csv", None, gold.name, schema="name", gold=str(gold)).scores["name"].right == 2
    (gold := tmp_path / "gold.csv").write_text("file,name\nads.txt,Ash\n")
    with pytest.raises(SetupError, match="several rows have the file"):
        run("in.csv", None, "out.csv", schema="name", gold=str(gold))


def test_a_field_named_model_is_not_taken_for_the_model_that_answered(run, runner, tmp_path):
    runner.answer, gold = lambda job: {"model": "Golf"}, str(tmp_path / "out.csv")
    run("in.csv", "text\na\n", "out.csv", schema="model")
    run("in.csv", None, "out.csv", schema="model", redo="model=golf")
    assert run("in.csv", None, "out.csv", schema="model", gold=gold).scores["model"].right == 1
