"""With `--explode`, a person deletes and adds items by deleting and adding rows."""

import contextlib
import sqlite3

import pytest

import mlxq
from mlxq.errors import SetupError
from tests.bulk.tables import column, read, save, texts, without

ITEMS = [{"name": "pen", "qty": 1}, {"name": "ink", "qty": 2}, {"name": "pad", "qty": 3}]


@pytest.fixture
def rows(run, runner, table):
    runner.answer = lambda job: {"shop": job.prompt[0], "items": ITEMS * (job.prompt != "C")}
    runner.confidence = {f"/items/{n}/{key}": (n + 1) / 10 for n in range(3) for key in ITEMS[0]}
    data = "id,text\n1,A 1 pen 2 ink 3 pad\n2,B 1 pen 2 ink 3 pad\n3,C\n"
    asked = {"schema": "shop, items:{name, qty:int}[]", "confidence": True, "cite": True}
    run("in.csv", data, table.name, explode="items", **asked)
    return read(table)


def items(table, **options):
    mlxq.update(table, **options)
    return " ".join(
        f"{row['shop']}:{row['items.name'] or ''}{row['items.qty'] or ''}" for row in read(table)
    )


def test_a_deleted_item_is_gone_and_the_others_keep_their_evidence(rows, runner, table):
    save(table, [rows[0] | {"items.qty": 10}, *rows[2:]])
    runner.answer = lambda job: {"shop": job.prompt[0], "items": []}
    assert items(table, system="Other.") == "A:pen10 A:pad3 B: C:"
    assert texts(table, "items.name_confidence")[:2] == ["0.1", "0.3"]
    assert texts(table, "items.qty_confidence")[:2] == [None, "0.3"]
    assert [
        "«pen»" in column(table, "items.name_source")[0],
        "«3»" in column(table, "items.qty_source")[1],
    ] == [True, True]
    assert (column(table, "edited")[:2], texts(table, "deleted_items")[:2]) == (
        ["items.qty", None],
        ["1", "1"],
    )


def test_removing_all_of_a_documents_rows_deletes_nothing(rows, table):
    save(table, rows[3:])
    assert items(table) == "A:pen1 A:ink2 A:pad3 B:pen1 B:ink2 B:pad3 C:"


def test_clearing_an_items_cells_deletes_it(rows, table):
    save(table, [rows[0] | {"items.name": None, "items.qty": None}, *rows[3:]])
    assert items(table) == "A: B:pen1 B:ink2 B:pad3 C:"


NEW = {"items.name": "mug", "items.qty": 7}


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (
            lambda r: [r[0], r[0] | NEW, *r[1:]],
            "A:pen1 A:mug7 A:ink2 A:pad3 B:pen1 B:ink2 B:pad3 C:",
        ),
        (lambda r: [r[0] | NEW, *r], "A:pen1 A:ink2 A:pad3 A:mug7 B:pen1 B:ink2 B:pad3 C:"),
        (lambda r: [r[0], NEW, *r[1:]], "A:pen1 A:mug7 A:ink2 A:pad3 B:pen1 B:ink2 B:pad3 C:"),
        (lambda r: [*r[:3], NEW, *r[3:]], "A:pen1 A:ink2 A:pad3 A:mug7 B:pen1 B:ink2 B:pad3 C:"),
        (lambda r: [*r, NEW | {"id": "2"}], "A:pen1 A:ink2 A:pad3 B:pen1 B:ink2 B:pad3 B:mug7 C:"),
        (
            lambda r: [*r, without(r[0], "mlxq_id") | NEW],
            "A:pen1 A:ink2 A:pad3 A:mug7 B:pen1 B:ink2 B:pad3 C:",
        ),
        (lambda r: [*r[:6], r[6] | NEW], "A:pen1 A:ink2 A:pad3 B:pen1 B:ink2 B:pad3 C:mug7"),
    ],
    ids=[
        "a copy",
        "a copy above",
        "a blank row",
        "after the last",
        "named",
        "no id",
        "a first item",
    ],
)
def test_a_new_row_adds_one_item_however_often_it_is_saved(rows, table, change, expected):
    for _ in range(2):
        save(table, [dict.fromkeys(rows[0]) | row for row in change(rows)])
        assert items(table) == expected
    (new,) = (row for row in read(table) if row["items.name"] == "mug")
    assert (new["edited"], new["items.qty_confidence"] or None) == ("items.name, items.qty", None)
    assert texts(table, "items.qty_confidence")[0] == "0.1"


def test_an_added_row_that_is_mended_in_the_same_table_stays_one_item(rows, table):
    for qty in (7, 8):
        save(table, [*rows[:3], rows[2] | NEW | {"items.qty": qty}])
        found = items(table)
    assert found.startswith("A:pen1 A:ink2 A:pad3 A:mug8 B")


def test_a_row_of_sums_is_no_item(rows, table, caplog):
    save(table, [*rows, {"items.name": "Total", "items.qty": 12}])
    assert (items(table).endswith("B:pad3 C:"), "none of this run's rows" in caplog.text) == (
        True,
        True,
    )


def test_a_new_row_that_could_be_any_documents_is_refused(rows, table):
    save(table, [rows[0], rows[3], NEW, rows[1], rows[4]])
    with pytest.raises(SetupError, match="could belong to any of several rows"):
        items(table)


def test_an_old_table_edits_an_item_without_bringing_its_old_list_back(rows, runner, table):
    runner.answer = lambda job: {"shop": job.prompt[0], "items": [ITEMS[2] | {"qty": 4}, ITEMS[0]]}
    mlxq.update(table, system="Other.")
    save(table, [rows[0] | {"items.qty": 10}, *rows[1:3]])
    assert items(table).startswith("A:pad4 A:pen10 B")


def test_a_note_stays_beside_its_item_when_another_is_deleted(rows, table):
    save(table, [row | {"note": note} for row, note in zip(rows[:3], "abc", strict=True)])
    items(table)
    save(table, read(table)[1:])
    items(table)
    assert column(table, "note")[:3] == ["b", "c", None]


def test_items_that_were_sorted_without_their_ids_are_refused(rows, table):
    ids = [{"mlxq_id": row["mlxq_id"]} for row in rows]
    save(table, [row | own for row, own in zip(rows[2::-1] + rows[3:], ids, strict=True)])
    with pytest.raises(SetupError, match="sorted"):
        items(table)


def test_a_last_item_whose_quantity_is_the_columns_sum_is_an_item(rows, table):
    save(table, [*rows[:6], {"items.name": "cup", "items.qty": 12}])
    assert items(table).endswith("B:pad3 B:cup12 C:")


def test_a_new_item_of_another_shop_does_not_change_the_document_above(rows, table):
    save(table, [*rows[:3], {"shop": "Z", "items.name": "cup", "items.qty": 9}, *rows[3:]])
    with pytest.raises(SetupError, match="shop"):
        items(table)


def test_two_saves_of_one_table_each_add_their_item(rows, table):
    for name in ("cup", "jug"):
        save(table, [*rows[:3], {"items.name": name, "items.qty": 9}, *rows[3:]])
        found = items(table)
    assert {"A:cup9", "A:jug9"} <= set(found.split())


def test_a_note_beside_an_item_is_exported_with_that_item(rows, table):
    save(table, [rows[0], rows[1] | {"note": "blue"}, *rows[2:]])
    mlxq.export(table, path := table.with_name("all.sqlite"))
    with contextlib.closing(sqlite3.connect(path)) as db:
        assert db.execute("SELECT name FROM items WHERE note = 'blue'").fetchall() == [("ink",)]


def test_an_empty_explode_gives_a_row_for_each_document_again(rows, table):
    mlxq.update(table, explode="")
    assert column(table, "shop") == ["A", "B", "C"]
