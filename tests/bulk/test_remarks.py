"""What a person types in a column that the run fills is kept as a note."""

import pytest

import mlxq
from mlxq import JobError
from tests.bulk.tables import column, edit, read, save, without
from tests.bulk.test_pandas_saves import through_pandas

ITEMS = [{"name": "pen"}, {"name": "ink"}]


@pytest.fixture
def rows(run, runner, table):
    """There are two lines of items, and one of a row that failed."""
    answers = {"Café pen ink": {"shop": "Café", "items": ITEMS}, "b": JobError("cut_short", "no")}
    runner.answer = lambda job: answers[job.prompt.removeprefix("A ")]
    runner.confidence = {"/shop": 1.0, "/items/0/name": 0.5, "/items/1/name": 0.25}
    asked = {"schema": "shop, items:{name}[]", "confidence": True, "cite": True}
    run("in.csv", "text\nCafé pen ink\nb\n", table.name, explode="items", **asked)
    edit(table, {0: {"shop": "Mine"}})
    mlxq.update(table)
    return read(table)


def notes(table):
    return [name for name in read(table)[0] if name.endswith("_note")]


def test_text_in_any_of_the_runs_columns_is_kept_and_named(rows, table, caplog):
    names = list(without(rows[0], "text", "shop", "items.name", "approved", "mlxq_id"))
    assert {"item", "error", "edited", "shop_confidence", "shop_source"} <= set(names)
    edit(table, {1: {name: f"ask about {name}" for name in names}})
    for prompt in ("{text}", "A {text}"):
        mlxq.update(table, prompt=prompt)
        for name in names:
            assert column(table, f"{name}_note") == [None, f"ask about {name}", None]
            assert column(table, name) == [row[name] or None for row in rows]
    assert "row 3, where error has 'ask about error'" in caplog.text
    assert "kept in the column 'error_note'" in caplog.text


def test_a_number_and_an_addition_to_an_error_are_kept(rows, table):
    edit(table, {0: {"items.name_confidence": 0.25}, 2: {"error": f"{rows[2]['error']} (ask)"}})
    mlxq.update(table)
    assert str(column(table, "items.name_confidence_note")[0]) == "0.25"
    assert column(table, "error_note") == [None, None, "cut_short: no (ask)"]


def test_a_second_remark_joins_the_first_and_the_note_can_be_edited(rows, table):
    for remark in ("first", "second"):
        edit(table, {0: {"error": remark}})
        mlxq.update(table)
    assert column(table, "error_note")[0] == "first; second"
    for note in ("mine", None):
        edit(table, {0: {"error_note": note}})
        mlxq.update(table)
        assert column(table, "error_note")[0] == note


def test_a_table_that_stays_open_has_its_last_remark_kept_once(rows, table):
    for remark in ("first", "second", "second"):
        save(table, [rows[0] | {"error": remark}, *rows[1:]])
        mlxq.update(table)
    assert column(table, "error_note") == ["second", None, None]


@pytest.mark.parametrize("dropped", [(), ("mlxq_id",)])
def test_what_an_earlier_table_showed_is_no_remark(rows, runner, table, dropped):
    runner.confidence = {"/shop": 0.1, "/items/0/name": 0.1, "/items/1/name": 0.1}
    mlxq.update(table, prompt="A {text}")
    save(table, [without(row, *dropped) for row in rows])
    mlxq.update(table)
    assert notes(table) == []


def test_a_respelled_or_cleared_cell_and_a_copied_line_are_no_remarks(rows, table):
    through_pandas(table)
    first, second, failed = read(table)
    first |= {"items.name_confidence": "0,5", "lowest_confidence": "50%"}
    copy = second | {"items.name": "mug", "item": 3, "mlxq_id": None}
    save(table, [first, second, copy, failed | {"error": None}])
    mlxq.update(table)
    assert (notes(table), column(table, "items.name")) == ([], ["pen", "ink", "mug", None])


def test_text_in_place_of_an_id_is_kept_and_a_respelled_truth_is_not(run, table):
    run("in.csv", "text\na\nb\n", table.name)
    edit(table, {0: {"mlxq_id": "ask Bob"}, 1: {"cut_off": "FALSCH"}})
    mlxq.update(table)
    assert (notes(table), column(table, "mlxq_id_note")) == (["mlxq_id_note"], ["ask Bob", None])
