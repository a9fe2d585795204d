"""`mlxq audit`: what it accepts, what it says, and what the exports then have."""

import contextlib
import json
import random
import shutil
import sqlite3

import pytest
from typer.testing import CliRunner

from mlxq import JobError, SetupError, audit, export, update
from mlxq_api.cli.main import app
from mlxq_bulk.audit import auditor
from mlxq_bulk.database.database import Database
from tests.bulk import tables
from tests.support import stored

SCHEMA = "name, kind:pub|cafe"
ITEMS = "shop, items:{name, qty:int}[]"


@pytest.fixture(autouse=True)
def seeded(monkeypatch):
    monkeypatch.setattr(random, "SystemRandom", lambda: random.Random(3))


def venues(count, first=0):
    """A fifth of the kinds are wrong, and the model is less sure of most of those."""
    chance, rows = random.Random(first), []
    for number in range(first, first + count):
        right = {"name": f"Inn {number}", "kind": "pub"}
        is_wrong = chance.random() < 0.2
        sure = {
            "/name": chance.uniform(0.9, 1),
            "/kind": chance.uniform(0.3, 1) ** (3 * is_wrong + 0.3),
        }
        rows.append(
            (f"Inn {number} is open.", right | {"kind": "cafe"} if is_wrong else right, sure, right)
        )
    return rows


def sample_of(output):
    with contextlib.closing(sqlite3.connect(f"{output}.mlxq/run.sqlite")) as db:
        return db.execute("SELECT lasting, wrong FROM sample ORDER BY number").fetchall()


def errors_in(lines):
    verdicts = [
        line["output"][at[1:]] != line["input"]["gold"][at[1:]]
        for line in lines
        for at in line["accepted"]
    ]
    return sum(verdicts), len(verdicts)


def test_known_answers_check_the_sample_and_the_export_has_what_was_accepted(make, exported):
    output = make(venues(1500), SCHEMA)
    before = [line["output"] for line in exported(output)]
    found = audit(output, max_error=0.05, sample=400, gold="gold")
    wrong, accepted = errors_in(lines := exported(output))
    assert accepted == found.accepted > 1400
    assert wrong <= found.audits[0].chosen.most_wrong <= 0.05 * accepted
    assert found.sentences()[:2] == [
        f"{accepted:,} of 3,000 values are accepted. "
        "With 95% confidence, at most 5% of them are wrong.",
        f"{found.to_review:,} values in {found.rows_to_review:,} rows are left to review.",
    ]
    assert [line["output"] for line in lines] == before
    for line in lines:
        assert sorted(line["accepted"] + line["to_review"] + line.get("confirmed", [])) == [
            "/kind",
            "/name",
        ]
    row, line = next(
        e for e in zip(tables.read(output), lines, strict=True) if e[1]["accepted"] == ["/name"]
    )
    assert (row["accepted"], row["to_review"]) == ("name", "kind")
    assert found.sentences()[0] in (output.parent / "out.csv.mlxq/audit.html").read_text()


def test_no_row_both_fits_the_score_and_tests_it(make, open_tab, monkeypatch):
    output, fitted = make(venues(300), SCHEMA), []
    tab = open_tab(output)
    for _ in range(5):
        tab.act(tab.next(), "approve")
    audit(output, sample=90)
    tab.act(tab.next(filter="to_review"), "approve")
    for number in (0, 60):
        tab.act(
            tab.get(f"/rows/{tab.office._desk.index.rows('sample', most=90)[number]}")["row"],
            "approve",
        )
    real = auditor.fit
    monkeypatch.setattr(auditor, "fit", lambda rows: fitted.extend(rows) or real(fitted))
    (found,) = audit(output, gold="gold").audits
    with contextlib.closing(Database(output.parent / "out.csv.mlxq/run.sqlite")) as db:
        query = (
            "SELECT cells FROM covered JOIN rows ON id = covered.lasting WHERE levels IS NOT NULL"
        )
        tested = {json.loads(cells)["text"] for (cells,) in db.execute(query)}
    assert (found.fitted_on, found.tested_on, len(tested)) == (35, 60, 265)
    assert tested.isdisjoint(each.signs.texts["text"] for each in fitted)


def test_a_small_sample_accepts_nothing_and_says_how_many_more_rows_would_do(make, exported):
    output = make(venues(3000), SCHEMA)
    found = audit(output, max_error=0.05, sample=60, gold="gold")
    assert errors_in(exported(output)) == (0, 0)
    assert "cannot support 5%. With 95% confidence, it supports at most" in " ".join(
        found.sentences()
    )
    drawn = sample_of(output)
    extended = audit(output, sample=60 + 2 * found.audits[0].more_rows, gold="gold")
    assert extended.accepted > 0
    assert sample_of(output)[:60] == drawn


def test_the_same_command_draws_no_second_sample_unless_asked_and_the_report_says_so(make):
    output = make(venues(200), SCHEMA)
    audit(output, sample=50, gold="gold")
    drawn = sample_of(output)
    audit(output, sample=50, gold="gold")
    assert sample_of(output) == drawn
    assert audit(output, sample=50, gold="gold", again=True).audits[0].attempt == 2
    assert "This is attempt 2." in (output.parent / "out.csv.mlxq/audit.html").read_text()


def test_new_rows_and_rows_that_ran_again_are_not_covered_until_they_are_sampled(make, exported):
    output = make(rows := venues(600), SCHEMA)
    first = audit(output, max_error=0.15, sample=200, gold="gold")
    make(rows + venues(400, 600), SCHEMA, update=True)
    lines = exported(output)
    assert (errors_in(lines[:600])[1], errors_in(lines[600:])[1]) == (first.accepted, 0)
    second = audit(output, sample=150, gold="gold")
    assert [each.rows for each in second.audits] == [600, 400]
    assert errors_in(exported(output)[600:])[1] > 0
    assert "All of them hold together with at least 90%." in " ".join(second.sentences())
    update(output, redo="doubtful")
    lines = exported(output)
    assert {bool(line["accepted"]) for line in lines if line.get("redone")} == {False}
    assert errors_in(lines)[1] > 0
    update(output, system="Be brief.")  # The answers are the same.
    assert errors_in(exported(output)) == (0, 0)


def test_a_person_checks_the_sample_blind_and_no_row_can_be_passed_over(make, open_tab, exported):
    output = make(rows := venues(400), SCHEMA)
    assert audit(output, max_error=0.2, sample=90).waiting == 90
    tab, right = open_tab(output), {row[0]: row[3]["kind"] for row in rows}
    hard = tab.next(filter="sample")
    for cell in (field["cell"] for field in hard["fields"]):
        assert (cell["confidence"], cell["risk"], cell["doubts"], cell["rivals"]) == (
            None,
            None,
            [],
            [],
        )
    assert hard["title"] not in tab.titles(filter="low_confidence")

    def check(row):
        tab.act(tab.act(row, "correct", "kind", text=right[row["sections"][0]["text"]]), "approve")

    for _ in range(89):
        check(tab.next(filter="sample", after=hard["id"]))
    assert (audit(output).accepted, audit(output).waiting) == (0, 1)
    check(hard)
    found = audit(output)
    assert found.approved == 180
    assert found.accepted == errors_in(exported(output))[1] > 0
    # A verdict that is taken back takes the bound with it, also without another audit.
    tab.act(tab.last["row"], "unapprove")
    assert errors_in(exported(output)) == (0, 0)


def test_a_later_review_leaves_the_other_values_accepted(make, open_tab, exported):
    output = make(venues(800), SCHEMA)
    found = audit(output, max_error=0.1, sample=240, gold="gold")
    tab = open_tab(output)
    row = next(
        e
        for e in map(tab.titled, tab.titles(filter="accepted"))
        if e["fields"][0]["cell"]["status"] == "accepted"
    )
    tab.act(row, "correct", "name", text="Another")
    (line,) = (each for each in exported(output) if each.get("edited"))
    assert (line["accepted"], line["to_review"]) == (["/kind"], [])
    later = audit(output)
    assert later.accepted == found.accepted - 1
    assert "1 of them have since been reviewed" in later.sentences()[1]


def baskets(count, change):
    rows = []
    for number in range(count):
        right = {
            "shop": f"Shop {number}",
            "items": [{"name": "tea", "qty": 1}, {"name": "jam", "qty": 2}],
        }
        rows.append(
            (f"Shop {number}\ntea 1\njam 2", right | {"items": change(right["items"])}, None, right)
        )
    return rows


@pytest.mark.parametrize(
    ("change", "wrong"),
    [
        (lambda items: items[::-1], [0, 0, 0, 0, 0, 0]),
        (lambda items: items[:1], [0, 0, 0, 1]),
        (lambda items: [], [0, 1]),
        (lambda items: [items[0], items[1] | {"qty": 3}], [0, 0, 0, 0, 1, 0]),
        (lambda items: [*items, {"name": "sum", "qty": 3}], [0, 0, 0, 0, 0, 1, 1, 0]),
    ],
)
def test_a_missing_item_counts_against_its_list_and_a_made_up_one_against_its_values(
    make, change, wrong
):
    output = make(baskets(3, change), ITEMS)
    audit(output, gold="gold")
    assert {wrong for _, wrong in sample_of(output)} == {bytes(wrong)}


def test_every_format_says_of_each_value_where_it_stands(make, tmp_path, exported):
    output = make(baskets(400, lambda items: items[:1]), ITEMS, explode="items")
    audit(output, max_error=0.1, sample=150, gold="gold")
    at, line = next(pair for pair in enumerate(exported(output)) if pair[1]["accepted"])
    assert (line["accepted"], line["to_review"]) == (
        ["/shop", "/items/0/name", "/items/0/qty"],
        ["/items"],
    )
    row = tables.read(output)[at]
    assert (row["accepted"], row["to_review"]) == ("shop, items.name, items.qty", "items[]")
    export(output, tmp_path / "whole.xlsx", explode="")
    row = tables.read(tmp_path / "whole.xlsx")[at]
    assert (row["accepted"], row["to_review"]) == ("shop", "items")
    export(output, tmp_path / "out.sqlite")
    with contextlib.closing(sqlite3.connect(tmp_path / "out.sqlite")) as db:
        assert db.execute("SELECT to_review FROM items").fetchall()[at] == ("items[]",)


def test_a_value_that_fails_a_check_and_a_failed_row_are_never_accepted(make, exported):
    rows = [(text, right, sure, right) for text, _, sure, right in venues(500)]
    rows[0] = (rows[0][0], JobError("cut_short", "too long"), None, rows[0][3])
    output = make(rows, SCHEMA, checks=["name != 'Inn 7'"])
    audit(output, max_error=0.2, sample=100, gold="gold")
    update(output, checks=["name != 'Inn 7'", "name not in ['Inn 8', 'Inn 9', 'Inn 10']"])
    lines = exported(output)
    assert (lines[0]["accepted"], lines[0]["to_review"]) == ([], ["/name", "/kind"])
    assert not any("/name" in line["accepted"] for line in lines[7:11])
    assert errors_in(lines)[1] > 700


def test_a_value_that_equals_its_known_answer_is_confirmed_though_a_check_names_it(make, exported):
    rows = [(text, right, sure, right) for text, _, sure, right in venues(3)]
    output = make(rows, SCHEMA, checks=["name == 'Other'"])
    assert audit(output, gold="gold").confirmed == 6
    assert [line["flagged"] for line in exported(output)] == [["/name"]] * 3


def test_rows_that_the_known_answers_lack_wait_for_a_person(make, caplog):
    rows = [(*row[:3], {"name": row[3]["name"]}) for row in venues(30)]
    assert audit(make(rows, SCHEMA), gold="gold").waiting == 30
    assert "no answer for the field kind" in caplog.text


def test_the_command_says_what_to_do_next_and_prints_json(make):
    output = str(make(venues(100), SCHEMA))
    said = CliRunner().invoke(app, ["audit", output, "--sample", "30"]).output
    assert "30 of the sample's 30 rows are still to be checked." in said
    found = json.loads(
        CliRunner().invoke(app, ["audit", output, "--gold", "gold", "--json"]).stdout
    )
    assert (found["values"], found["max_error"], found["audits"][0]["sample"]) == (200, 0.02, 30)


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"max_error": 2}, "max_error"),
        ({"max_error": 0}, "max_error"),
        ({"sample": 0}, "sample"),
        ({"gold": "nothing"}, "no column 'nothing'"),
        ({"report": "out.csv"}, "has to end in .html"),
    ],
)
def test_a_wrong_argument_is_refused_before_any_sample_is_drawn(make, wrong, cause):
    with pytest.raises(SetupError, match=cause):
        audit(output := make(venues(5), SCHEMA), **wrong)
    assert not stored(output, "audits")


def test_a_database_from_before_audits_is_upgraded_whole(make, exported):
    output = make(venues(20), SCHEMA)
    before = exported(output)
    with contextlib.closing(sqlite3.connect(output.parent / "out.csv.mlxq/run.sqlite")) as db:
        db.executescript(
            "DROP TABLE audits; DROP TABLE covered; DROP TABLE sample; PRAGMA user_version = 2"
        )
    assert exported(output) == before
    assert audit(output).waiting == 20


def evenly_wrong(count):
    """A fifth of the kinds are wrong, and nothing shows which."""
    return [
        (text, given, {"/name": 0.99, "/kind": 0.99}, right)
        for text, given, _, right in venues(count)
    ]


@pytest.mark.parametrize("is_checked", [True, False])
def test_removing_the_samples_wrong_rows_does_not_make_the_others_look_right(
    make, open_tab, exported, tmp_path, is_checked
):
    output = make(rows := evenly_wrong(1200), SCHEMA)
    audit(output, max_error=0.04, sample=300)
    drawn = {lasting - 1 for lasting, _ in sample_of(output)}
    bad = {number for number in drawn if rows[number][1] != rows[number][3]}
    tab = open_tab(output)
    for number in bad if is_checked else ():
        row = tab.get(f"/rows/{number + 1}")["row"]
        tab.act(tab.act(row, "correct", "kind", text="pub"), "approve")
    lines = (tmp_path / "in.jsonl").read_text().splitlines(keepends=True)
    (tmp_path / "in.jsonl").write_text("".join(e for n, e in enumerate(lines) if n not in bad))
    update(output)
    (found,) = audit(output, gold="gold").audits
    wrong, accepted = errors_in(exported(output))
    assert wrong <= 0.04 * accepted
    assert found.options[-1].most_wrong > 150


def test_other_known_answers_and_a_persons_corrections_replace_the_verdicts(
    make, open_tab, tmp_path
):
    output = make(rows := evenly_wrong(900), SCHEMA)
    mistaken = [{"text": text, **given} for text, given, *_ in rows]
    assert audit(output, max_error=0.05, sample=250, gold=mistaken).accepted == 1300
    found = audit(output, gold="gold")
    assert found.accepted < 1300
    assert found.wrong_in_sample["name"] == (0, 250)
    assert 30 < found.wrong_in_sample["kind"][0] < 70
    tab = open_tab(output)
    tab.act(tab.get(f"/rows/{sample_of(output)[0][0]}")["row"], "correct", "name", text="Other")
    assert audit(output, gold="gold").wrong_in_sample["name"] == (1, 250)


def test_an_output_is_known_answers_only_in_its_approved_rows(make, tmp_path, caplog):
    output = make(venues(60), SCHEMA)
    export(output, copy := tmp_path / "copy.jsonl")
    for gold in (output, copy):
        with pytest.raises(SetupError, match="only approved rows count"):
            audit(output, gold=gold)
    shutil.copy(output, copy := tmp_path / "copy.csv")
    tables.edit(copy, {row: {"approved": "yes"} for row in range(10)})
    assert audit(output, gold=copy).waiting == 50


def test_a_new_attempt_takes_the_old_ones_marks_out_of_the_table(make):
    audit(output := make(venues(900), SCHEMA), max_error=0.2, sample=200, gold="gold")
    assert any(tables.column(output, "accepted"))
    audit(output, again=True)
    assert not any(tables.column(output, "accepted"))


def test_approved_rows_that_fail_a_check_are_listed_and_reported(make, open_tab):
    output = make(venues(3), SCHEMA, checks=["name == 'Other'"])
    tab = open_tab(output)
    for _ in range(3):
        tab.act(tab.next(), "approve")
    assert len(tab.titles(filter="approved_failing")) == 3
    assert "3 approved row(s) fail a check." in audit(output).sentences()
