"""Each release's runs go on, with their answers and a person's corrections.

record_runs.py says how each scene came about. These tests read only a run's output, and only the
columns that they name, so a later release may store things otherwise and add columns.
"""

import hashlib
import json
import shutil
from pathlib import Path

import pandas
import pyarrow.parquet
import pytest

from mlxq import SetupError
from mlxq_api.bulk import extract
from tests.released.run_scenes import (
    CHANGED_SHOPS,
    DOCUMENT,
    LEASE,
    ORDER,
    ORDERS,
    OTHER_PROMPT,
    PAGE,
    SHOP,
    SHOP_FLAGS,
    SHOPS,
    command,
    edit_table,
    read_table,
    vector_of,
    write_input,
)

NAMES = ["Ash", "Birch", "Ash", "Cedar", "Dune", "Elm"]


def cells(output, *names):
    """Return these columns of each row as text, with `|` between them."""
    return [
        "|".join("" if row.get(name) is None else str(row[name]) for name in names)
        for row in read_table(output)
    ]


def lines(output="out.jsonl"):
    return [json.loads(line) for line in Path(output).read_text().splitlines()]


CORRECTED = [
    "001|Ash|11||total",
    "002|Birch||Ann|total",
    "003|Aspen|10||name",
    "004|Cedar|lots||total",
    "005|Dunes|40||name",
    "006|Elm|50|Bo|",
    "010|Yew|90||",
    "010|Yew|91||total",
]
TWINS = [("010", "Yew 90")] * 2


def corrected(output):
    return cells(output, "id", "name", "total", "checked by", "edited")


@pytest.fixture(params=["xlsx", "csv"])
def table(request, enter):
    enter(f"corrected_{request.param}")
    return f"out.{request.param}"


@pytest.mark.parametrize("plain_runs", [0, 2])
def test_stored_and_pending_corrections_are_on_their_rows(table, model, plain_runs):
    for _ in range(plain_runs):
        assert extract("in.csv", table, **SHOP).tally.edited == 6
    for _ in range(2):
        assert extract("in.csv", table, update=True, **SHOP).tally.reused == 8
        assert corrected(table) == CORRECTED
    assert model.asked == []


def test_the_command_opens_a_corrected_table_too(table, model):
    assert command("extract", "in.csv", "-o", table, *SHOP_FLAGS, "--update").exit_code == 0
    assert (corrected(table), model.asked) == (CORRECTED, [])


def test_a_persons_column_named_approved_keeps_its_cells(table):
    """A release that needs the name for a column of its own may add to that of either."""
    for _ in range(2):
        extract("in.csv", table, update=True, **SHOP)
        columns = [cells(table, name) for name in read_table(table)[0] if "approved" in name]
        assert ["ok", "", "ok", "", "", "ok", "", ""] in columns


def test_corrections_follow_their_rows_into_a_changed_input(table, model):
    write_input({"007": "Fir 60", **dict(reversed(SHOPS.items()))}, TWINS)
    extract("in.csv", table, update=True, **SHOP)
    assert corrected(table) == ["007|Fir|60||", *reversed(CORRECTED[:6]), *CORRECTED[6:]]
    assert model.asked == ["Fir 60"]


def test_corrections_outlast_another_model(table, model):
    edit_table(table, {at: {"approved": None} for at in range(8)})
    model.name = "large"
    extract("in.csv", table, update=True, **SHOP)
    assert cells(table, "name", "total") == [
        *("ASH|11", "BIRCH|", "Aspen|10", "CEDAR|lots", "Dunes|40", "ELM|50", "YEW|90", "YEW|91")
    ]


def test_a_corrected_table_takes_more_corrections(table, model):
    extract("in.csv", table, update=True, **SHOP)
    edit_table(table, {2: {"name": "Alder"}, 5: {"total": 51}})
    extract("in.csv", table, update=True, **SHOP)
    expected = [*CORRECTED]
    expected[2], expected[5] = "003|Alder|10||name", "006|Elm|51|Bo|total"
    assert (corrected(table), model.asked) == (expected, [])


def test_a_waiting_correction_returns_with_its_row(enter, model):
    enter("row_gone")
    others = ["001|Ash|10||", "002|Birch|20||", "004|Cedar|30||", "006|Elm|50||"]
    extract("in.csv", "out.csv", update=True, **SHOP)
    assert (corrected("out.csv"), model.asked) == (others, [])
    write_input(SHOPS)
    extract("in.csv", "out.csv", update=True, **SHOP)
    assert corrected("out.csv") == sorted([*others, "003|Aspen|10||name", "005|Dune|41|Ann|total"])
    assert set(model.asked) <= {"Dune 40"}  # Its answer went with its row.


ITEMS = [
    "001|1|pen|1|",
    "001|2|ink|20|",
    "001|3|pad|3|torn",
    "002|1|cup|4|",
    "002|2|mug|5|blue",
    "003||||no items",
]


def items():
    return cells("out.xlsx", "id", "item", "items.name", "items.qty", "note")


def test_items_keep_their_corrections_and_notes_and_a_deleted_one_comes_back(enter, model):
    """In that release deleting a row said nothing, so it must not come to remove the item."""
    enter("exploded")
    for _ in range(2):
        extract("in.csv", "out.xlsx", update=True, **ORDER)
        assert (items(), model.asked) == (ITEMS, [])
    write_input({"000": "Dune: 6 x tin", **ORDERS})
    extract("in.csv", "out.xlsx", update=True, **ORDER)
    assert (items(), model.asked) == (["000|1|tin|6|", *ITEMS], ["Dune: 6 x tin"])


def test_corrected_items_are_in_their_lists_without_explode(enter, model):
    enter("exploded")
    extract("in.csv", "out.xlsx", schema=ORDER["schema"])
    lists = [json.loads(cell) for cell in cells("out.xlsx", "items")]
    assert [[(item["name"], item["qty"]) for item in each] for each in lists] == [
        [("pen", 1), ("ink", 20), ("pad", 3)],
        [("cup", 4), ("mug", 5)],
        [],
    ]
    assert (cells("out.xlsx", "note"), model.asked) == (["torn", "blue", "no items"], [])


@pytest.mark.parametrize("update", [False, True])
def test_a_table_that_was_saved_late_brings_only_its_edits(enter, model, update):
    enter("saved_late")
    extract("in.csv", "out.xlsx", update=update, **SHOP)
    assert cells("out.xlsx", "name", "total", "edited") == [
        *("Ash|11|total", "BIRCH|20|", "Ash|10|", "CEDAR|31|total", "DUNE|40|", "ELM|50|")
    ]
    assert model.asked == []


def test_a_killed_update_of_the_input_goes_on(enter, model):
    enter("update_of_input")
    extract("in.csv", "out.csv", update=True, **SHOP)
    assert model.asked == ["Gum 70", "Hazel 80"]
    assert cells("out.csv", "id") == list(CHANGED_SHOPS)
    assert cells("out.csv", "name", "total", "edited") == [
        *("Fir|60|", "Ash|10|", "Birch|21|", "Aspen|10|name", "Cedar|30|", "Dune|41|total"),
        *("Elm|50|", "Gum|70|", "Hazel|80|"),
    ]


def test_an_interrupted_update_of_the_prompt_goes_on(enter, model):
    enter("update_of_prompt")
    for _ in range(2):
        extract("in.csv", "out.xlsx", update=True, prompt=OTHER_PROMPT, **SHOP)
        assert model.asked == ["Shop Dune 40", "Shop Elm 50"]
        assert cells("out.xlsx", "name", "total", "edited") == [
            *("Shop Ash|10|", "Shop Birch|20|", "Aspen|10|name", "Shop Cedar|30|"),
            *("Shop Dune|41|total", "Shop Elm|50|"),
        ]


def test_the_earlier_answers_stand_if_an_update_is_given_up(enter, model):
    enter("update_of_prompt")
    extract("in.csv", "out.xlsx", update=True, **SHOP)
    assert cells("out.xlsx", "name", "total") == [
        *("Ash|10", "Birch|20", "Aspen|10", "Cedar|30", "Dune|41", "Elm|50")
    ]
    assert model.asked == []


def test_a_killed_retry_goes_on(enter, model):
    enter("unfinished_retry")
    assert extract("in.csv", "out.jsonl", retry_failed=True, **SHOP).tally.failed == 0
    assert ([line["output"]["name"] for line in lines()], model.asked) == (NAMES, ["Elm 50"])


def test_a_killed_redo_goes_on_and_its_tables_older_answers_are_no_edits(enter, model):
    enter("unfinished_redo")
    model.name = "large"
    extract("in.csv", "out.csv", redo="total>10", **SHOP)
    assert model.asked == ["Dune 40", "Elm 50"]
    assert cells("out.csv", "name", "total", "edited") == [
        *("Ash|10|", "BIRCH|22|total", "Aspen|10|name", "CEDAR|30|", "DUNE|40|", "ELM|50|")
    ]


def test_redone_rows_keep_their_answers_and_their_model(enter, model):
    enter("finished_redo")
    expected = [f"{name}|fake" for name in NAMES[:4]] + ["DUNE|large", "ELM|large", "Fir|fake"]
    write_input(SHOPS | {"007": "Fir 60"})
    for output in ("out.csv", "out.jsonl"):
        extract("in.csv", output, update=True, **SHOP)
    assert cells("out.csv", "name", "model") == expected
    assert [f"{line['output']['name']}|{line['model']}" for line in lines()] == expected
    assert [line["row"] for line in lines() if line.get("redone")] == [4, 5]
    assert model.asked == ["Fir 60"] * 2


def test_a_run_still_knows_its_settings(enter, model):
    enter("finished_redo")
    with pytest.raises(SetupError):
        extract("in.csv", "out.jsonl", prompt=OTHER_PROMPT, **SHOP)
    assert (extract("in.csv", "out.jsonl", **SHOP).tally.done, model.asked) == (6, [])


def test_documents_keep_their_text_their_answers_and_what_was_typed_for_a_torn_one(enter, model):
    enter("documents")
    Path("convert.sh").write_text("echo Converted again 1\n")
    expected = ["a.html|Ash|10|", "b.pdf|Birch|21|", "c.pdf|Typed|5|", "d.note|Dune|40|"]
    assert extract("in", "out.xlsx", **DOCUMENT).tally.failed == 0
    Path("in/e.txt").write_text("Elm 50")
    extract("in", "out.xlsx", update=True, **DOCUMENT)
    assert cells("out.xlsx", "file", "name", "total", "error") == [*expected, "e.txt|Elm|50|"]
    assert model.asked == ["Converted again 1", "Elm 50"]  # The torn file is converted again.


def test_pages_keep_their_answers_and_their_corrections(enter, model):
    enter("pages")
    assert extract("in", "out.csv", **PAGE).tally.failed == 0
    Path("in/0.txt").write_text("Elm 50")
    extract("in", "out.csv", update=True, **PAGE)
    assert cells("out.csv", "file", "page", "name", "total", "error") == [
        *("0.txt|1|Elm|50|", "a.html|1|Ash|10|", "b.pdf|1|Birch|21|", "b.pdf|2|Cypress|30|"),
        "c.pdf||Typed|5|",
    ]
    assert model.asked == ["Elm 50"]


def test_a_long_text_goes_on_from_the_part_that_it_had_reached(enter, model):
    enter("long_text")
    extract("in.csv", "out.jsonl", **LEASE)
    bought = [{"name": "chair", "qty": 2}, {"name": "lamp", "qty": 3}]
    assert [line["output"] for line in lines()] == [
        {"tenant": "Ada", "rent": 100, "items": []},
        {"tenant": "Bo", "rent": 950, "items": bought},
    ]
    assert "Rent is 950" in model.asked[0]
    assert not any("Tenant is" in text or "x chair" in text for text in model.asked)


@pytest.mark.parametrize(("output", "rest"), [("out", []), ("half", ["Dune 40", "Elm 50"])])
def test_an_embedding_run_keeps_its_vectors(enter, model, output, rest):
    enter("embedded")
    assert command("embed", "in.csv", "-o", f"{output}.parquet").exit_code == 0
    vectors = pyarrow.parquet.read_table(f"{output}.parquet")["embedding"].to_pylist()
    assert (vectors, model.asked) == ([vector_of(text) for text in SHOPS.values()], rest)


def test_a_parquet_output_is_updated(enter, model):
    enter("parquet")
    assert extract("in.csv", "out.parquet", **SHOP).tally.done == 6
    write_input(SHOPS | {"007": "Fir 60"})
    extract("in.csv", "out.parquet", update=True, **SHOP)
    found = pyarrow.parquet.read_table("out.parquet").to_pydict()
    assert (found["name"], found["total"]) == ([*NAMES, "Fir"], [10, 20, 10, 30, 40, 50, 60])
    assert model.asked == ["Fir 60"]


@pytest.fixture
def cached(enter, cache):
    """The cache as if the release had just written it, for the input where it now is."""
    enter("cached")
    shutil.copytree("cache", cache)
    (sample,) = (cache / "samples-v1").iterdir()
    key = json.dumps(str(Path("in.csv").resolve()))
    sample.rename(sample.with_name(hashlib.sha256(key.encode()).hexdigest()[:32]))
    for path in cache.rglob("*"):
        path.touch()


@pytest.mark.usefixtures("cached")
def test_a_full_run_uses_a_samples_answers(model):
    assert command("extract", "in.csv", "-o", "out.csv", *SHOP_FLAGS).exit_code == 0
    assert (cells("out.csv", "name"), model.asked) == (NAMES, ["Cedar 30", "Dune 40", "Elm 50"])


@pytest.mark.usefixtures("cached")
def test_an_interrupted_call_on_a_frame_goes_on(model):
    found = extract(pandas.DataFrame({"text": SHOPS}), **SHOP)
    assert found["name"].to_dict() == dict(zip(SHOPS, NAMES, strict=True))
    assert model.asked == ["Dune 40", "Elm 50"]
