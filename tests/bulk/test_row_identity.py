"""A decision belongs to one row, and never passes to another."""

import json

import pytest

import mlxq
from mlxq.errors import SetupError
from tests import documents
from tests.bulk.tables import column, edit, read, save, without


@pytest.fixture
def start(run, runner, table):
    runner.answer = lambda job: {"name": job.prompt}
    return lambda data, **options: run("in.csv", data, table.name, schema="name", **options)


@pytest.fixture
def update(table, tmp_path):
    def update(data=None, **options):
        if data:
            (tmp_path / "in.csv").write_text(data)
        mlxq.update(table, **options)
        return column(table, "name")

    return update


@pytest.fixture
def files(tmp_path, runner):
    runner.answer = lambda job: {"name": job.prompt}

    def only(**files):
        (folder := tmp_path / "in").mkdir(exist_ok=True)
        for path in folder.iterdir():
            path.unlink()
        for name, data in files.items():
            (folder / name.replace("_", ".")).write_bytes(data)

    return only


@pytest.mark.parametrize(
    "later", [{"feb_pdf": b"%PDF-1"}, {"feb_pdf": b"%PDF-2"}, {"jan_pdf": b"%PDF-2"}]
)
def test_an_answer_typed_for_an_unreadable_file_waits_for_that_file(
    run, files, table, later, caplog
):
    files(jan_pdf=b"%PDF-1", z_txt=b"Z")
    run("in", None, table.name, schema="name")
    edit(table, {0: {"name": "January"}})
    files(**later, z_txt=b"Z")
    assert mlxq.update(table).tally.failed == 1
    assert column(table, "name") == [None, "Z"]
    assert "such as jan.pdf" in caplog.text
    files(jan_pdf=b"%PDF-1", z_txt=b"Z")
    assert (mlxq.update(table).tally.failed, column(table, "name")) == (0, ["January", "Z"])


def test_a_correction_follows_a_file_that_is_renamed_or_saved_again(run, files, table):
    files(a_pdf=(pdf := documents.pdf("One")))
    run("in", None, table.name, schema="name")
    edit(table, {0: {"name": "Mine"}})
    for now in ({"b_pdf": pdf}, {"b_pdf": pdf + b"\n%again"}):
        files(**now)
        assert (mlxq.update(table).tally.ran, column(table, "name")) == (0, ["Mine"])


@pytest.mark.parametrize("steps", [["1,Ash\n3,Ash\n", "3,Ash\n"], ["3,Ash\n"]])
def test_another_row_with_the_same_text_gets_the_models_answer(start, update, table, steps):
    start("id,text\n1,Ash\n")
    edit(table, {0: {"name": "Elm", "note": "mine", "approved": "yes"}})
    for rows in steps:
        names = update(f"id,text\n{rows}")
    assert (names, column(table, "note"), column(table, "approved")) == (["Ash"], [None], [None])


def test_rows_of_one_text_are_told_apart_after_respelling_and_sorting(start, update, table):
    start("id,day,text\n" + "".join(f"{n},2026-03-{n % 28 + 1:02},Ash\n" for n in range(200)))
    rows = [row | {"day": f"{int(row['day'][-2:])}-Mar"} for row in read(table)]
    rows[190]["name"] = "Elm"
    save(table, rows[::-1])
    assert [at for at, name in enumerate(update()) if name == "Elm"] == [190]


@pytest.mark.parametrize(
    "data",
    [
        "more,id,day,text\nx,007,2026-03-04,Ash\ny,008,2026-03-05,Ash\n",
        "text;Day;id\nAsh;3/4/2026;7\nAsh;3/5/2026;8\n",
        "ref,day,text\n007,2026-03-04,Ash\n008,2026-03-05,Ash\n",
        "id,text\n007,Ash\n008,Ash\n",
    ],
    ids=["a new column", "saved by a spreadsheet", "a renamed column", "a dropped column"],
)
def test_a_row_is_the_same_when_only_the_inputs_form_changes(start, update, table, data):
    start("id,day,text\n007,2026-03-04,Ash\n008,2026-03-05,Ash\n")
    edit(table, {1: {"name": "Elm"}})
    assert update(data) == ["Ash", "Elm"]


@pytest.mark.parametrize("data", ["text\nAsh\n", "id,day,text\n008,2026-05-03,Ash\n"])
def test_a_row_that_only_may_be_the_same_is_not(start, update, table, data):
    start("id,day,text\n007,2026-03-04,Ash\n008,2026-03-05,Ash\n")
    edit(table, {0: {"name": "Yew"}, 1: {"name": "Elm"}})
    assert update(data) == ["Ash"]


@pytest.mark.parametrize("is_late", [False, True])
def test_a_key_follows_a_row_whose_other_cells_change(start, update, table, is_late, caplog):
    start("id,state,text\n1,open,Ash\n2,open,Ash\n", key=None if is_late else "ID")
    edit(table, {1: {"name": "Elm", "note": "mine"}})
    names = update("id,state,text\n2,paid,Ash\n1,paid,Ash\n")
    if is_late:
        assert (names, "--key COLUMN" in caplog.text) == (["Ash", "Ash"], True)
        names = update(key="id")
    assert (names, column(table, "note")) == (["Elm", "Ash"], ["mine", None])
    assert update("id,state,text\n2,paid,Fir\n") == ["Fir"]
    assert (column(table, "note"), "corrections of 1 row(s) wait" in caplog.text) == (
        ["mine"],
        True,
    )
    assert update("id,state,text\n2,late,Ash\n") == ["Elm"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("ref,text\n1,a\n", "has no column 'id'"),
        ("id,text\n1,a\n,b\n", "line 3, has no id"),
        ("id,text\n1,a\n2,b\n1,c\n", "line 2 and line 4 have the same id"),
    ],
)
def test_a_key_that_does_not_name_each_row_is_refused(start, runner, tmp_path, data, cause):
    with pytest.raises(SetupError, match=cause):
        start(data, key="id")
    assert (runner.submitted, list(tmp_path.glob("*.mlxq"))) == (0, [])


def test_ids_that_were_left_out_of_a_sort_are_refused_and_can_be_deleted(start, update, table):
    start("id,text\n1,Ash\n2,Birch\n3,Cedar\n")
    rows = read(table)
    rows[0]["name"] = "Elm"
    save(
        table,
        [row | {"mlxq_id": own["mlxq_id"]} for row, own in zip(rows[::-1], rows, strict=True)],
    )
    with pytest.raises(SetupError, match="has the mlxq_id of another row"):
        update()
    save(table, [without(row, "mlxq_id") for row in read(table)])
    assert update() == ["Elm", "Birch", "Cedar"]


def test_the_table_of_another_run_is_refused(start, update, run, table):
    start("text\nAsh\n")
    run("in.csv", None, f"other{table.suffix}", schema="name")
    table.write_bytes(table.with_stem("other").read_bytes())
    with pytest.raises(SetupError, match="another run's table"):
        update()


def test_an_output_can_be_the_input_of_a_run_that_is_corrected(start, run, table):
    start("text\nAsh\nBirch\n")
    run(table.name, None, (second := table.with_stem("second")).name, schema="name")
    edit(second, {1: {"name_extracted": "Elm", "approved_extracted": "yes"}})
    tally = mlxq.update(second).tally
    assert (column(second, "name_extracted"), tally.approved) == (["Ash", "Elm"], 1)


def test_append_keeps_archived_files_and_marks_one_that_repeats(
    run, runner, files, table, tmp_path
):
    files(a_pdf=(first := documents.pdf("One")), b_txt=b"Two")
    run("in", None, table.name, schema="name")
    edit(table, {0: {"name": "Mine"}})
    files(again_pdf=first, b_txt=b"Three")
    tally = mlxq.update(table, append=True).tally
    assert (tally.archived, tally.duplicates, tally.ran) == (2, 1, 1)
    assert column(table, "name") == ["Mine", "Two", "One", "Three"]
    assert column(table, "duplicate_of") == [None, None, "a.pdf", None]
    files(c_txt=b"Four")
    mlxq.update(table, prompt="A {text}")
    assert column(table, "name") == ["Mine", "A Two", "A One", "A Three", "A Four"]
    mlxq.export(table, tmp_path / "all.jsonl")
    lines = map(json.loads, (tmp_path / "all.jsonl").read_text().splitlines())
    assert [line.get("duplicate_of") for line in lines] == [None, None, "a.pdf", None, None]
    assert mlxq.update(table, append=False).tally.rows == 1


def test_append_with_a_key_replaces_a_row_that_has_changed(start, update):
    start("id,text\n1,Ash\n2,Birch\n", key="id")
    assert update("id,text\n2,Beech\n3,Cedar\n", append=True) == ["Ash", "Beech", "Cedar"]


def test_an_amount_in_another_column_is_another_row(start, update, table):
    start("debit,credit,text\n50,,x\n")
    edit(table, {0: {"name": "Mine", "approved": "yes"}})
    assert (update("debit,credit,text\n,50,x\n"), column(table, "approved")) == (["x"], [None])


def test_a_column_that_goes_and_comes_back_passes_nothing_to_another_row(start, update, table):
    start("text,customer\nrent,A\n")
    edit(table, {0: {"name": "Mine"}})
    assert update("text\nrent\n") == ["Mine"]
    assert update("text,customer\nrent,B\n") == ["rent"]


@pytest.mark.parametrize(("key", "later", "name"), [("1.1", "1.10", "x"), ("0316", "316", "Mine")])
def test_a_key_may_lose_its_zeros_in_front_and_nothing_else(start, update, table, key, later, name):
    start(f"id,text\n{key},x\n", key="id")
    edit(table, {0: {"name": "Mine"}})
    assert update(f"id,text\n{later},x\n") == [name]


def test_putting_a_wrong_key_right_gives_each_note_back_to_its_row(start, update, table):
    start("no,id,text\n1,A,a\n2,B,b\n", key="no")
    edit(table, {0: {"note": "about A"}, 1: {"note": "about B"}})
    update("no,id,text\n1,B,b\n2,A,a\n")
    update(key="id")
    assert column(table, "note") == ["about B", "about A"]


def test_a_page_does_not_get_its_whole_documents_correction(run, files, update, table):
    files(a_pdf=documents.pdf("one", "two"))
    run("in", output=table.name, schema="name", append=True)
    edit(table, {0: {"name": "Mine", "approved": "yes"}})
    assert (update(per="page"), column(table, "approved")) == (["one", "two"], [None, None])
    assert update(per="file") == ["Mine"]


def test_a_replaced_file_leaves_no_page_behind(run, files, update, table):
    files(a_pdf=documents.pdf("one", "two"))
    run("in", output=table.name, schema="name", per="page", key="file", append=True)
    files(a_pdf=documents.pdf("three"))
    assert update() == ["three"]


def test_a_late_append_brings_back_what_the_last_update_dropped(run, files, update, table):
    files(jan_txt=b"jan")
    run("in", output=table.name, schema="name")
    files(feb_txt=b"feb")
    assert (update(), update(append=True)) == (["feb"], ["jan", "feb"])
    files()
    assert (update(), update(drop="jan.txt")) == (["jan", "feb"], ["feb"])
    with pytest.raises(SetupError, match=r"mar\.txt"):
        update(drop="mar.txt")
