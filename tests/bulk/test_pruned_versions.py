"""A table that stays open during `--prune` can still be edited, though its rows have changed."""

import pytest

import mlxq
from mlxq.errors import SetupError
from tests.bulk.tables import column, read, save


@pytest.fixture
def update(run, runner, table):
    """It writes an input from each row's text and status, and prunes."""
    runner.answer = lambda job: {"name": job.prompt, "items": [{"of": job.prompt}, {"of": "ink"}]}

    def update(*rows, **options):
        data = "id,text,status\n" + "".join(f"{n},{row}\n" for n, row in enumerate(rows))
        options |= {"schema": "name, items:{of}[]", "key": "id", "cite": True}
        run("in.csv", data, table.name, update=True, prune=table.exists(), **options)
        return read(table)

    return update


def has(table, text):
    return any(text.encode() in path.read_bytes() for path in table.parent.glob("*.mlxq/run.*"))


@pytest.mark.parametrize("prunes", [1, 2])
def test_an_edit_of_a_pruned_version_goes_to_its_row(update, table, prunes, caplog):
    first, second = update("Ash,secret", "Elm,secret")
    for number in range(prunes):
        update(f"Ash,{number}", f"Elm,{number}", prompt="A {text}")
    assert not has(table, "secret")
    save(table, [first | {"name": "mine", "note": "seen"}, second | {"approved": "yes"}])
    mlxq.update(table, prune=True)
    assert [column(table, name) for name in ("name", "edited", "note", "approved")] == [
        *(["mine", "Elm"], ["name", None], ["seen", None], [None, "yes"])
    ]
    assert "input's own cells" not in caplog.text


def test_the_items_of_a_pruned_version_can_be_edited(update, table):
    _, second = update("Ash,open", explode="items")
    update("Ash,paid", explode="items")
    save(table, [second | {"items.of": "mug"}])
    mlxq.update(table)
    assert column(table, "items.of") == ["mug"]


@pytest.mark.parametrize("between", [[], ["secret,paid"]])
def test_a_version_with_another_text_loses_its_answer_and_keeps_notes(
    update, table, between, caplog
):
    first, second = update("secret,open", explode="items")
    for row in (*between, "Ash,paid"):
        update(row, explode="items")
    assert not has(table, "secret")
    save(table, [first | {"name": "mine"}, second | {"note": "seen"}])
    mlxq.update(table)
    assert (column(table, "name"), column(table, "note")) == (["Ash"] * 2, [None, "seen"])
    assert "only your own columns are kept" in caplog.text


def test_an_answer_to_a_cell_that_an_earlier_prompt_took_is_erased(update, table):
    update("Ash,secret", prompt="{text} {status}")
    update("Ash,paid")
    assert not has(table, "secret")


def test_nothing_stays_of_a_pruned_version_once_its_row_is_gone(update, table):
    for rows in (("Ash,a", "secret,a"), ("Ash,b", "secret,b"), ("Ash,b",)):
        update(*rows)
    assert not has(table, "secret")


def test_the_ids_of_pruned_versions_that_were_left_out_of_a_sort_are_refused(update, table):
    first, second = update("Ash,open", "Elm,open")
    update("Ash,paid", "Elm,paid")
    save(table, [second | {"mlxq_id": first["mlxq_id"]}, first | {"mlxq_id": second["mlxq_id"]}])
    with pytest.raises(SetupError, match="of another row"):
        mlxq.update(table)
