"""What the move of a released run's folder into a database adds to keeping its contents."""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path
from unittest import mock

import pytest

import mlxq
from mlxq_bulk.database.exports import Exports
from tests.bulk.test_resume import Killed
from tests.released.run_scenes import ORDER, PAGE, SHOP, edit_table, read_table, save_table
from tests.released.test_runs import CORRECTED, cells, corrected


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_a_column_named_approved_is_taken_for_approval_and_the_run_says_so(enter, caplog):
    enter("corrected_csv")
    assert mlxq.extract("in.csv", "out.csv", **SHOP).tally.approved == 3
    assert "3 row(s) say yes there, and count as approved" in caplog.text
    assert mlxq.update("out.csv", prompt="A {text}").tally.ran == 5


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_export_needs_no_settings_and_changes_nothing(enter, suffix):
    enter(f"corrected_{suffix}")
    before = files()
    with pytest.raises(mlxq.SetupError, match="command once more"):
        mlxq.update(f"out.{suffix}")
    mlxq.export(f"out.{suffix}", "all.csv")
    assert (corrected("all.csv"), files().items() >= before.items()) == (CORRECTED, True)


def test_an_exploded_table_is_exported_as_its_migration_leaves_it(enter):
    enter("exploded")
    mlxq.export("out.xlsx", "all.xlsx")
    mlxq.extract("in.csv", "out.xlsx", **ORDER)
    names = "id", "item", "items.name", "items.qty", "note", "edited"
    assert cells("all.xlsx", *names) == cells("out.xlsx", *names)


def test_a_migration_that_is_killed_begins_again(enter):
    enter("corrected_xlsx")
    with mock.patch.object(Exports, "recording", side_effect=Killed), pytest.raises(Killed):
        mlxq.extract("in.csv", "out.xlsx", **SHOP)
    mlxq.extract("in.csv", "out.xlsx", **SHOP)
    assert corrected("out.xlsx") == CORRECTED


def test_a_table_that_was_open_during_the_migration_brings_only_its_edits(enter):
    enter("corrected_csv")
    shutil.copy("out.csv", "open.csv")
    mlxq.extract("in.csv", "out.csv", update=True, **SHOP | {"prompt": "A {text}"})
    before = read_table("out.csv")
    at = [row["id"] for row in read_table("open.csv")].index("002")
    edit_table("open.csv", {at: {"name": "Late"}})
    shutil.move("open.csv", "out.csv")
    mlxq.update("out.csv")
    assert cells("out.csv", "name") == [
        row["name"] if n != 1 else "Late" for n, row in enumerate(before)
    ]


def test_corrections_that_were_set_aside_come_back_under_their_old_name(enter):
    enter("corrected_csv")
    aside = Path("out.csv.mlxq/corrections.json").rename("aside.json")
    Path("out.csv").unlink()
    assert mlxq.extract("in.csv", "out.csv", **SHOP).tally.edited == 0
    aside.rename("out.csv.mlxq/corrections.json")
    mlxq.update("out.csv")
    assert cells("out.csv", "name")[2] == "Aspen"


@pytest.mark.parametrize("name", ["update.sqlite", "state.json", "corrections.json"])
def test_a_file_of_a_later_release_is_refused_and_left(enter, name):
    enter("update_of_input")
    path = Path("out.csv.mlxq", name)
    if name.endswith("json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 2}))
    else:
        with contextlib.closing(sqlite3.connect(path)) as db:
            db.execute("PRAGMA user_version = 2")
    before = files()
    with pytest.raises(mlxq.SetupError, match="later mlxq"):
        mlxq.extract("in.csv", "out.csv", update=True, **SHOP)
    assert files()[path] == before[path]


def test_an_approved_column_beside_items_keeps_each_cell_and_approves_nothing(enter):
    enter("exploded")
    marks = ["no", "ask again", "yes"]
    edit_table("out.xlsx", {at: {"approved": mark} for at, mark in enumerate(marks)})
    assert mlxq.extract("in.csv", "out.xlsx", **ORDER).tally.approved == 0
    assert sorted(filter(None, cells("out.xlsx", "approved_item"))) == sorted(marks)


def test_an_approved_column_that_was_renamed_before_the_upgrade_approves_nothing(enter):
    enter("corrected_csv")
    rows = read_table("out.csv")
    save_table("out.csv", [{n.replace("approved", "seen"): c for n, c in r.items()} for r in rows])
    assert mlxq.extract("in.csv", "out.csv", **SHOP).tally.approved == 0
    assert len(list(filter(None, cells("out.csv", "seen")))) >= 3


def test_no_row_is_approved_with_a_field_that_it_never_had(enter):
    enter("corrected_csv")
    wider = SHOP | {"schema": SHOP["schema"] + ", town?"}
    assert mlxq.extract("in.csv", "out.csv", update=True, **wider).tally.approved == 0


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_what_was_typed_in_the_runs_columns_before_the_upgrade_is_kept(enter, suffix):
    enter(f"corrected_{suffix}")
    name = read_table(output := f"out.{suffix}")[1]["id"]
    edit_table(output, {1: {"error": "ask Bob"}})
    mlxq.extract("in.csv", output, **SHOP)
    assert [each for each in read_table(output)[0] if each.endswith("_note")] == ["error_note"]
    assert f"{name}|ask Bob" in cells(output, "id", "error_note")


@pytest.mark.parametrize("is_refused_first", [False, True])
def test_a_file_that_was_renamed_before_the_upgrade_keeps_its_corrections(enter, is_refused_first):
    enter("pages")
    Path("in/b.pdf").rename("in/z.pdf")
    if is_refused_first:
        with pytest.raises(mlxq.SetupError, match="--update"):
            mlxq.extract("in", "out.csv", **PAGE)
    mlxq.extract("in", "out.csv", update=True, **PAGE)
    assert cells("out.csv", "file", "name", "total")[2:] == ["z.pdf|Birch|21", "z.pdf|Cypress|30"]


def test_a_file_that_shares_only_a_page_gets_no_correction(enter):
    enter("pages")
    Path("in/b.pdf").unlink()
    Path("in/z.txt").write_text("Birch 20\fElm 50")
    mlxq.extract("in", "out.csv", update=True, **PAGE)
    assert cells("out.csv", "file", "name", "total")[2:] == ["z.txt|Birch|20", "z.txt|Elm|50"]


def test_each_file_that_cannot_be_recognised_is_named_and_its_work_waits(enter, caplog):
    enter("pages")
    Path("in/b.pdf").rename("b.pdf")
    Path("in/c.pdf").rename("in/z.pdf")  # It has no text to be known by.
    mlxq.extract("in", "out.csv", update=True, **PAGE)
    assert "under a new name: b.pdf; c.pdf." in caplog.text
    Path("b.pdf").rename("in/b.pdf")
    Path("in/z.pdf").rename("in/c.pdf")
    mlxq.update("out.csv")
    assert cells("out.csv", "name", "total")[1:] == ["Birch|21", "Cypress|30", "Typed|5"]


def test_each_item_whose_line_was_deleted_before_the_upgrade_is_named(enter, caplog):
    """That release said that such a line comes back, so deleting it may have meant nothing."""
    enter("exploded")
    save_table("out.xlsx", [row for row in read_table("out.xlsx") if row["items.name"] != "cup"])
    mlxq.extract("in.csv", "out.xlsx", **ORDER)
    assert "item 1 of the document in row 2 (the input's line 2); item 1 of the" in caplog.text
    save_table("out.xlsx", read_table("out.xlsx")[1:])
    mlxq.update("out.xlsx")
    assert cells("out.xlsx", "items.name")[:3] == ["ink", "pad", "cup"]
