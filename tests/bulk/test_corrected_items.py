"""A table with a row for each item is corrected, and serves as examples and as known answers."""

import json

import pytest

from mlxq.errors import SetupError
from tests.bulk.tables import column, edit, read, save, without

ITEMS = [{"name": "pen", "qty": 1}, {"name": "ink", "qty": 2}]
PLAIN = {"schema": "shop, items:{name, qty:int}[]"}
ASKED = PLAIN | {"explode": "items"}


@pytest.fixture
def path(run, runner, tmp_path):
    runner.answer = lambda job: {"shop": runner.name, "items": ITEMS}
    run("in.csv", "text\n" + "long " * 500 + "\nb\n", "out.xlsx", **ASKED)
    return tmp_path / "out.xlsx"


def test_a_corrected_item_keeps_its_list_through_a_redo(run, runner, path):
    edit(path, {1: {"items.qty": 20}})
    runner.answer = lambda job: {"shop": "large", "items": ITEMS[::-1]}
    run("in.csv", None, path.name, redo="shop=fake", **ASKED)
    assert (column(path, "items.qty"), column(path, "shop")) == ([1, 20, 2, 1], ["large"] * 4)
    assert column(path, "edited") == [None, "items.qty", None, None]


def test_a_shared_cell_that_is_corrected_in_one_item_stays_so_however_often_it_is_read(run, path):
    edit(path, {2: {"shop": "Elm"}})
    for is_update in (False, False, True):
        run("in.csv", None, path.name, update=is_update, **ASKED)
    assert column(path, "shop") == ["fake", "fake", "Elm", "Elm"]


def test_corrections_follow_a_table_from_one_layout_to_the_other(run, path):
    edit(path, {3: {"items.qty": 20}})
    run("in.csv", None, path.name, **PLAIN)
    items = json.loads(column(path, "items")[1])
    edit(path, {0: {"items": "figs and nuts"}, 1: {"items": json.dumps([*items, ITEMS[0]])}})
    run("in.csv", None, path.name, **ASKED)
    assert column(path, "items.qty") == [None, 1, 20, 1]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda rows: [row | {"shop": str(at)} for at, row in enumerate(rows)], "make them agree"),
        (lambda rows: [without(row, "item", "mlxq_id") for row in rows], "could belong|put back"),
    ],
)
def test_an_edit_that_cannot_be_kept_is_refused_with_its_cause(run, path, change, cause):
    save(path, change(read(path)))
    with pytest.raises(SetupError, match=cause):
        run("in.csv", None, path.name, update=True, **ASKED)


@pytest.mark.parametrize(
    ("schema", "items"), [("items:{name, qty:int}[]", ITEMS), ("items:str[]", ["pen", "ink"])]
)
def test_its_items_are_one_list_again_as_examples_and_as_gold(run, runner, tmp_path, schema, items):
    runner.answer = lambda job: {"shop": "Elm", "items": items}
    asked, path = {"schema": f"shop, {schema}", "explode": "items"}, tmp_path / "out.csv"
    run("in.csv", "text\na\nb\n", path.name, **asked)
    edit(path, {})
    scores = run("in.csv", None, path.name, gold=str(path), **asked).scores
    assert (scores["items"].right, scores["items"].items_right) == (2, 4)
    shown = []
    runner.answer = lambda job: shown.extend(job.messages) or {"shop": "Yew", "items": []}
    run("new.csv", "text\nc\n", examples=path, as_printed=False, **asked)
    answers = [json.loads(each.content) for each in shown if each.role == "assistant"]
    assert answers == [{"shop": "Elm", "items": items}] * 2


def test_the_items_of_long_texts_are_told_apart_by_their_answers(run, runner, tmp_path):
    """Only a first item's row has its text."""
    runner.answer = lambda job: {"shop": job.prompt[0], "items": ITEMS}
    path = tmp_path / "out.csv"
    run("in.csv", f"text\n{'a' * 3000}\n{'b' * 3000}\n", path.name, **ASKED)
    assert run("in.csv", None, path.name, gold=str(path), **ASKED).scores["items"].right == 2
    edit(path, {3: {"items.qty": 20}})
    with pytest.raises(SetupError, match="line 2: it has no text"):
        run("in.csv", None, examples=path, **ASKED)
    run("in.csv", None, path.name, update=True, **ASKED)
    assert column(path, "edited") == [None, None, None, "items.qty"]


def test_a_note_whose_item_has_no_row_moves_to_the_first(run, path):
    save(path, [row | {"note": note} for row, note in zip(read(path), "wxyz", strict=True)])
    run("in.csv", None, path.name, **PLAIN)
    assert column(path, "note") == ["w; x", "y; z"]
    run("in.csv", None, path.name, **ASKED)
    assert column(path, "note") == list("wxyz")
