"""What the review's routes store, beside the workbook, another tab and a run."""

import json
import shutil

import pytest

from mlxq import JobError, update
from mlxq.result import Printed
from mlxq_bulk.doubts.table_lines import uncovered_lines
from tests.bulk import tables
from tests.support import stored, wait_for

SCHEMA = "shop, day:date, total:float, items:{name, amount:float}[]"
TEXT = (
    "Birch Ltd\nDate 22/09/2026, due 03/10/2026\nTea 1.200,50\nJam 3,00\nOil 4,00\nTotal 1.207,50"
)
ITEMS = [{"name": "Tea", "amount": 1200.5}, {"name": "Oil", "amount": 4.0}]
ANSWER = {"shop": "Birch Ltd", "day": "2026-09-22", "total": 1207.5, "items": ITEMS}
BILL = [(TEXT, ANSWER)]


def cell(row, name):
    return next(each for each in row["fields"] if each["name"] == name)["cell"]


def item_ids(row):
    return [each["id"] for each in row["fields"][-1]["items"]]


def selecting(words):
    start = TEXT.index(words)
    return {"selection": {"column": "text", "spans": [[start, start + len(words)]]}}


def test_the_least_sure_come_first_and_each_doubt_has_its_reason(make, open_tab, runner):
    rows = [
        ("Ann is 30", {"name": "Ann", "age": 30}, {"/name": 0.99, "/age": 0.99}),
        ("Bob is 40", {"name": "Bob", "age": 40}, {"/name": 0.99, "/age": 0.41}),
        ("Cyrille is 50", {"name": "Cyrile", "age": 50}, {"/name": 0.9, "/age": 0.99}),
        ("Di is 200", {"name": "Di", "age": 200}, {"/name": 0.99, "/age": 0.95}),
        ("Ed", JobError("cut_short", "too long")),
    ]
    tab = open_tab(make(rows, "name, age:int", checks=["age < 150"]))
    assert tab.titles() == ["line 5", "line 4", "line 3", "line 2", "line 1"]
    assert cell(tab.titled("line 2"), "age")["doubts"] == [
        {"reason": "Low confidence", "detail": "The model was 41% sure."}
    ]
    assert cell(tab.titled("line 4"), "age")["doubts"] == [
        {"reason": "A failed check", "detail": "age < 150"}
    ]
    name = cell(tab.titled("line 3"), "name")
    assert (name["doubts"][0]["reason"], name["rivals"][0]["text"]) == (
        "Not in the source",
        "Cyrille",
    )
    assert tab.titles(filter="not_in_source") == ["line 3"]
    assert tab.titles(filter="all", search="  BOB is") == ["line 2"]
    tab.client.post(f"/rows/{tab.next()['id']}/skip", json={"skipped": True})
    assert tab.titles()[::4] == ["line 4", "line 5"]


def test_an_ambiguous_value_offers_its_other_reading(make, open_tab, runner):
    runner.printed = {
        "/day": Printed(
            text="03/04/2026", readings=["2026-04-03", "2026-03-04"], ambiguous=True, reason="order"
        )
    }
    tab = open_tab(make([("On 03/04/2026", {"day": "2026-04-03"})], "day:date"))
    day = cell(row := tab.next(), "day")
    assert "either order" in day["doubts"][0]["detail"]
    day = cell(tab.act(row, "correct", "day", exact=day["rivals"][0]["exact"]), "day")
    assert (day["text"], day["was"], day["doubts"]) == ("2026-03-04", "2026-04-03", [])


def test_the_ranking_learns_from_the_rows_that_were_reviewed(make, open_tab):
    rows = [
        (f"{n} {'cafe' if n % 4 else 'pub'}", {"kind": "cafe"}, {"/kind": 0.9 if n % 4 else 0.95})
        for n in range(60)
    ]
    tab = open_tab(make(rows, "kind:pub|cafe"))
    for row in map(tab.titled, tab.titles(filter="all")[:24]):
        tab.act(
            tab.act(row, "correct", "kind", text=row["sections"][0]["text"].split()[1]), "approve"
        )
    assert tab.next()["sections"][0]["text"].endswith("cafe")
    wait_for(lambda: tab.office._step(tab.office._desk) or tab.office._desk.index.note("fitted"))
    assert tab.next()["sections"][0]["text"].endswith("pub")
    assert len(tab.titles(filter="often_wrong")) == 9


@pytest.mark.parametrize(
    ("field", "given", "value"),
    [
        ("day", selecting("03/10/2026"), "2026-10-03"),  # The text's other date has its day first.
        ("day", selecting("due 03/10/2026"), "2026-10-03"),
        ("total", selecting("Tea 1.200,50"), 1200.5),
        ("shop", selecting("Ltd\nDate"), "Ltd Date"),
        ("shop", {"text": " =1+1 "}, "=1+1"),
        ("total", {"text": "€ 12,5"}, 12.5),
        ("total", {"text": ""}, None),
        ("day", {"text": "4 March 2026"}, "2026-03-04"),
    ],
)
def test_typed_and_selected_words_become_a_value_of_the_fields_type(
    make, open_tab, exported, field, given, value
):
    tab = open_tab(output := make(BILL, SCHEMA))
    tab.act(tab.next(), "correct", field, **given)
    assert exported(output)[0]["output"] == ANSWER | {field: value}


@pytest.mark.parametrize(
    ("field", "given", "readings"),
    [
        ("day", {"text": "03/04/2026"}, {"2026-03-04", "2026-04-03"}),
        ("total", {"text": "1.250"}, {"1.25", "1250"}),
        ("total", {"text": ">5"}, set()),
        ("total", selecting("Birch"), set()),
        ("total", {"exact": "NaN"}, set()),
        ("day", {"text": "31 June 2026"}, set()),
        ("colour", {"text": "red"}, set()),
    ],
)
def test_what_is_ambiguous_or_does_not_fit_is_not_stored(make, open_tab, field, given, readings):
    tab = open_tab(output := make(BILL, SCHEMA))
    reply = tab.post(tab.next(), "correct", field, **given)
    assert reply.status_code == 422
    assert {each["text"] for each in reply.json()["readings"]} == readings
    assert not stored(output, "decisions")


def test_decisions_in_the_page_are_those_of_the_workbook(make, open_tab, exported):
    options = {"explode": "items", "checks": ["sum(items.amount) == total"]}
    in_table = make(BILL, SCHEMA, "table.xlsx", **options)
    tea, _ = tables.read(in_table)
    jam = {"items.name": "Jam", "items.amount": 7}
    tables.save(
        in_table, [tea | {"shop": "Birch", "items.name": "Green tea", "approved": "yes"}, jam]
    )
    tab = open_tab(in_page := make(BILL, SCHEMA, "page.xlsx", **options))
    tea, oil = item_ids(row := tab.next())
    assert [each["text"] for each in cell(row, "items")["lines"]] == ["Jam 3,00"]
    row = tab.act(row, "correct", "shop", text="Birch")
    row = tab.act(row, "correct", "items", item=tea, inner=["name"], text="Green tea")
    row = tab.act(row, "delete", "items", item=oil)
    row = tab.act(row, "add", "items", item=tea, inner=["name"], text="Jam")
    assert row["notes"]
    row = tab.act(row, "correct", "items", item=tab.last["item"], inner=["amount"], text="7")
    assert not tab.act(row, "approve")["notes"]
    (line,) = exported(in_page)
    assert line == exported(in_table)[0]
    assert (line["approved"], line["checks"][0]["passed"], line["deleted_items"]) == (True, True, 1)


def test_an_undone_correction_leaves_no_trace_on_a_later_answer(make, open_tab, exported):
    tab = open_tab(output := make(BILL, SCHEMA))
    row = tab.act(tab.next(), "correct", "shop", text="Oak")
    first = tab.last["decisions"]
    row = tab.act(row, "delete", "items", item=item_ids(row)[0])
    second = tab.last["decisions"]
    assert tab.post(row, "undo", decisions=first).status_code == 422
    tab.act(tab.act(row, "undo", decisions=second), "undo", decisions=first)
    later = ANSWER | {"shop": "Birch", "items": []}
    make([(TEXT, later)], SCHEMA, system="Be brief.", update=True)
    assert exported(output)[0]["output"] == later


def test_two_tabs_never_overwrite_each_other_in_silence(make, open_tab):
    output = make(BILL, SCHEMA)
    one, other = open_tab(output), open_tab(output)
    seen = other.next()
    one.act(one.next(), "correct", "shop", text="Oak")
    for reply in (other.post(seen, "correct", "shop", text="Elm"), other.post(seen, "approve")):
        assert (reply.status_code, cell(reply.json()["row"], "shop")["text"]) == (409, "Oak")
    assert stored(output, "decisions") == 1


def test_an_answer_that_nobody_has_seen_cannot_be_approved(make, open_tab):
    seen = (tab := open_tab(make(BILL, SCHEMA))).next()
    make([(TEXT, ANSWER | {"total": 3})], SCHEMA, system="Be brief.", update=True)
    assert tab.post(seen, "approve").status_code == 409


def test_an_edit_that_is_saved_in_the_table_is_seen_before_the_next_decision(
    make, open_tab, exported
):
    seen = (tab := open_tab(output := make(BILL, SCHEMA))).next()
    tables.edit(output, {0: {"shop": "Oak"}})
    reply = tab.post(seen, "correct", "shop", text="Elm")
    assert reply.status_code == 409
    tab.act(reply.json()["row"], "correct", "shop", text="Elm")
    assert exported(output)[0]["output"]["shop"] == "Elm"


def test_a_failed_row_can_be_filled_in(make, open_tab, exported):
    tab = open_tab(
        output := make([(TEXT, JobError("cut_short", "too long")), ("b", ANSWER)], SCHEMA)
    )
    row = tab.next()
    assert tab.post(row, "approve").status_code == 422
    row = tab.act(row, "correct", "total", **selecting("1.207,50"))
    tab.act(tab.act(row, "add", "items", inner=["name"], text="Tea"), "approve")
    line = exported(output)[0]
    assert (line["output"], line["error"]) == (
        {"shop": None, "day": None, "total": 1207.5, "items": [{"name": "Tea", "amount": None}]},
        None,
    )


def test_another_class_has_its_own_fields(make, open_tab, runner, tmp_path):
    classes = {"order": "qty:int", "complaint": "angry:bool"}
    tab = open_tab(make([("3 pens", {"class": "order", "qty": 3})], None, classes=classes))
    assert [each["name"] for each in tab.next()["fields"]] == ["class", "qty"]
    row = tab.act(tab.next(), "correct", "class", text="Complaint")
    assert [each["name"] for each in row["fields"]] == ["class", "angry"]


def test_reviewing_begins_while_the_run_goes_on(make, open_tab, tmp_path, exported):
    tabs = []

    def review(tally):
        if tally.done >= 2 and not tabs:
            tabs.append(tab := open_tab(tmp_path / "out.csv"))
            assert tab.get("/progress")["progress"]["is_unfinished"]
            tab.act(tab.act(tab.next(), "correct", "n", text="-1"), "approve")

    output = make([(f"{n}", {"n": n}) for n in range(12)], "n:int", window=1, on_progress=review)
    assert tables.column(output, "n").count("-1") == 1
    assert len(tabs[0].titles()) == 11


@pytest.mark.parametrize("name", ["out.xlsx", "out.jsonl"])
def test_the_output_is_brought_up_to_date_from_the_page(make, open_tab, name):
    tab = open_tab(output := make(BILL, SCHEMA, name))
    tab.act(tab.next(), "correct", "shop", text="Oak")
    tab.client.post("/table")
    wait_for(lambda: not tab.office._table.is_running)
    assert tab.get("/progress")["progress"]["table"]["message"] == f"{name} is up to date."
    written = json.loads(output.read_text())["output"] if "json" in name else tables.read(output)[0]
    assert written["shop"] == "Oak"
    assert update(output).tally.edited == 1


def test_pruning_erases_a_row_from_the_reviews_index_too(make, open_tab, tmp_path):
    rows = [("a secret", {"n": 1}), ("plain", {"n": 2})]
    tab = open_tab(make(rows, "n:int"))
    assert tab.titles(search="secret")
    make(rows[1:], "n:int", update=True, prune=True)
    assert tab.titles(filter="all") == ["line 1"]
    assert not any(
        b"secret" in each.read_bytes() for each in (tmp_path / "out.csv.mlxq").glob("review*")
    )


def test_a_decision_is_refused_once_the_runs_folder_is_gone(make, open_tab, tmp_path):
    row = (tab := open_tab(make(BILL, SCHEMA))).next()
    shutil.rmtree(tmp_path / "out.csv.mlxq")
    assert "moved or replaced" in tab.post(row, "approve").json()["error"]


TABLE = """Invoice 77 of 03.04.2026
Item Qty Amount
Tea 2 9.00
Jam 1 3.20
in a glass of 250 ml
Oil 1 4.00
Subtotal 3 16.20
Salt 1 0.80
Rice 5 12.00
Total 9 29.00
Cash 1 30.00"""


@pytest.mark.parametrize(
    ("cited", "missing"),
    [
        (["Tea", "Jam", "Oil", "Salt", "Rice"], []),
        (["Jam", "Salt"], ["Tea", "Oil", "Rice"]),
        (["Tea", "Rice"], ["Jam", "Oil", "Salt"]),
        ([], []),
    ],
)
def test_the_lines_of_a_table_that_no_item_covers_are_found(cited, missing):
    spans = [(TABLE.index(each), TABLE.index(each) + len(each)) for each in cited]
    assert [TABLE[a:b].split()[0] for a, b in uncovered_lines(TABLE, spans, [])] == missing


@pytest.mark.parametrize(
    ("printed", "value"),
    [
        *((each, -45) for each in ("(45.00)", "($45.00)", "45.00-", "-45.00", "-$45.00")),
        *((each, 45) for each in ("Fee - 45.00", "12-45.00", "45.00-50.00", "(was 45.00)")),
    ],
)
def test_a_selected_amount_keeps_the_sign_that_stands_beside_it(
    make, open_tab, exported, printed, value
):
    tab = open_tab(output := make([(text := f"Credit {printed}\n", ANSWER)], SCHEMA))
    span = [at := text.index("45.00"), at + 5]
    tab.act(tab.next(), "correct", "total", selection={"column": "text", "spans": [span]})
    assert exported(output)[0]["output"]["total"] == value


def test_a_value_from_the_table_that_is_not_of_its_type_cannot_be_approved(make, open_tab):
    tables.edit(output := make(BILL, SCHEMA), {0: {"total": "abc"}})
    tab = open_tab(output)
    assert "total needs a number" in tab.post(row := tab.next(), "approve").json()["error"]
    assert tab.act(tab.act(row, "correct", "total", text="5"), "approve")["status"] == "approved"


def test_an_edit_in_a_table_from_before_an_approval_is_to_review_again(make, open_tab, exported):
    tab = open_tab(output := make(BILL, SCHEMA))
    tab.act(tab.act(tab.next(), "correct", "total", text="222"), "approve")
    tables.edit(output, {0: {"total": "333"}})
    row = tab.next()
    assert (cell(row, "total")["text"], row["status"]) == ("333", "to_review")
    tab.act(row, "approve")
    assert exported(output)[0]["approved"]


def test_an_edit_in_a_table_that_shows_the_approval_keeps_it(make, open_tab, exported):
    tab = open_tab(output := make(BILL, SCHEMA))
    tab.act(tab.next(), "approve")
    tab.client.post("/table")
    wait_for(lambda: not tab.office._table.is_running)
    tables.edit(output, {0: {"total": "333"}})
    line = exported(output)[0]
    assert (line["output"]["total"], line["approved"]) == (333, True)


@pytest.mark.parametrize(("printed", "value"), [("1.98 .12", 0.12), ("-.12", -0.12), ("No.12", 12)])
def test_a_selected_amount_keeps_the_point_before_it(make, open_tab, exported, printed, value):
    tab = open_tab(output := make([(text := f"Tax {printed}\n", ANSWER)], SCHEMA))
    span = [at := text.index("12"), at + 2]
    tab.act(tab.next(), "correct", "total", selection={"column": "text", "spans": [span]})
    assert exported(output)[0]["output"]["total"] == value


@pytest.mark.parametrize("typed", ["RM 28.40", "RM28.40", "Rs. 28.40", "28.40 kr"])
def test_a_typed_amount_may_have_its_currency(make, open_tab, exported, typed):
    tab = open_tab(output := make([("Total 28.40", ANSWER)], SCHEMA))
    tab.act(tab.next(), "correct", "total", text=typed)
    assert exported(output)[0]["output"]["total"] == 28.4
