"""Texts that do not fit in one job."""

import contextlib
import csv
import itertools
import json
import re
from unittest import mock

import openpyxl
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlxq import Extracted, JobError
from mlxq.errors import SetupError
from mlxq.long.part_schema import part_schema
from mlxq.testing import FakeClient
from mlxq_api.runners import Where
from mlxq_worker.engine.grammar.schema.validate import parse_answer
from mlxq_worker.engine.prompt.parts import parts_of
from tests.bulk.reader import Reader, respond, words
from tests.support import stored

FILLER = "Nothing much is said in this line at all.\n"
SCHEMA = "tenant, rent:float, items:{name, qty:int}[]"


def read(text):
    tenant, rent = re.search(r"Tenant is (\w+ \w+)", text), re.search(r"Rent is\s+([\d.]+)", text)
    items = [{"name": n, "qty": int(q)} for q, n in re.findall(r"(\d+) x (\w+)", text)]
    return {"tenant": tenant and tenant[1], "rent": rent and float(rent[1]), "items": items}


@pytest.fixture
def runner():
    fake = Reader()
    fake.read = read
    with mock.patch.object(Where, "open", return_value=contextlib.nullcontext(fake)):
        yield fake


def rows(*texts):
    return "".join(json.dumps({"id": "A7", "text": text}) + "\n" for text in texts)


LEASE = f"Tenant is Ada Byron\n{FILLER * 16}2 x chair\n{FILLER * 16}Rent is 950.50\n"


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.lists(
        st.sampled_from(["word", " ", "\n", "\n\n", ". ", "語", "x" * 90]), min_size=1, max_size=400
    ),
    st.integers(32, 120),
)
def test_parts_cover_the_text_overlap_and_fit(pieces, tokens):
    text = "Before. " + "".join(pieces) + " After."

    def count(part):
        return -(-len(part.encode()) // 3)

    spans = list(parts_of(text, (8, len(text) - 7), tokens, count))
    assert (spans[0][0], spans[-1][1]) == (8, len(text) - 7)
    assert all(count(text[start:end]) <= tokens for start, end in spans)
    assert all(a < c < b < d for (a, b), (c, d) in itertools.pairwise(spans))
    assert (len(spans) == 1) == (count(text[8:-7]) <= tokens)


def test_a_cut_falls_at_the_best_break_nearby():
    paragraph = "One sentence here. " * 4 + "\n\n"
    text = paragraph * 40
    for start, end in parts_of(text, (0, len(text)), 100, words):
        assert text[start:end].startswith("One")
        assert text[start:end].endswith("\n\n")


def test_a_fact_is_found_once_wherever_the_cuts_fall_and_is_cited_where_it_stands(run, lines):
    fact = "Rent is\n950.50 and 2 x chair\n"
    texts = [f"Tenant is Ada Byron\n{FILLER * n}{fact}{FILLER * (34 - n)}" for n in range(35)]
    run(
        "in.jsonl",
        rows(*texts),
        prompt="Lease {id}: {text} Go.",
        schema=SCHEMA,
        long="split",
        cite=True,
    )
    for text, line in zip(texts, lines(), strict=True):
        items = [{"name": "chair", "qty": 2}]
        assert line["output"] == {"tenant": "Ada Byron", "rent": 950.5, "items": items}
        assert len(line["parts"]) > 3
        assert line["citations"]["/rent"]["start"] == text.index("950.50")
        assert line["citations"]["/items/0/name"]["start"] == text.index("chair")
        assert ("disagreements" in line, line["not_in_source"]) == (False, [])


def test_an_item_that_the_text_repeats_stays_and_one_that_the_overlap_repeats_does_not(run, lines):
    bought = [(n % 3 + 1, f"thing{n % 7}") for n in range(150)]
    text = "Tenant is A B, Rent is 1\n" + "".join(f"{qty} x {name}\n" for qty, name in bought)
    run("in.jsonl", rows(text), schema=SCHEMA, long="split", chunk_tokens=40)
    assert [(each["qty"], each["name"]) for each in lines()[0]["output"]["items"]] == bought


def test_a_value_that_the_text_holds_beats_one_that_is_made_up_and_both_are_shown(
    run, runner, tmp_path
):
    runner.read = lambda text: read(text) | {"rent": read(text)["rent"] or 123}
    run("in.jsonl", rows(LEASE, "Tenant is A B"), "out.csv", schema=SCHEMA, long="split")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        long, short = csv.DictReader(file)
    place = LEASE.index("950.50")
    assert (long["rent"], long["parts"], short["parts"]) == ("950.5", "4", "1")
    assert long["disagreements"] == f"rent: 950.5 (at {place:,}, 90%) or 123 (not in source, 90%)"


def test_items_that_a_part_makes_up_are_left_out_and_shown(run, runner, lines):
    unicorn = [{"name": "unicorn", "qty": 1}]
    runner.read = lambda text: read(text) | {"items": read(text)["items"] or unicorn}
    run("in.jsonl", rows(LEASE, LEASE.replace("2 x chair", "")), schema=SCHEMA, long="split")
    copied, composed = lines()
    assert copied["output"]["items"] == [{"name": "chair", "qty": 2}]
    assert [each["value"] for each in copied["disagreements"]["/items"]] == [unicorn]
    assert (composed["output"]["items"], len(composed["not_in_source"])) == (unicorn, 2)


@pytest.mark.parametrize("explode", [None, "items"])
def test_a_list_from_which_items_were_dropped_is_shaded(run, runner, tmp_path, explode):
    unicorn = [{"name": "unicorn", "qty": 1}]
    runner.read = lambda text: read(text) | {"items": read(text)["items"] or unicorn}
    run("in.jsonl", rows(LEASE), "out.xlsx", schema=SCHEMA, long="split", explode=explode)
    header, row = openpyxl.load_workbook(tmp_path / "out.xlsx").active.rows
    shaded = [name.value for name, cell in zip(header, row, strict=True) if cell.fill.fill_type]
    assert shaded == ["items.name" if explode else "items"]


def test_the_merged_answer_must_meet_the_users_schema(run, lines):
    schema = {"type": "object", "required": ["tenant", "rent", "items"]}
    schema["properties"] = {
        "tenant": {"type": "string"},
        "rent": {"type": ["number", "null"]},
        "items": {"type": "array", "maxItems": 1},
    }
    texts = [f"Tenant is A B\n{FILLER * 30}", FILLER * 30, f"1 x bed\n{FILLER * 12}{LEASE}"]
    run("in.jsonl", rows(*texts), schema=schema, long="split")
    fine, lacking, broken = lines()
    assert fine["output"] == {"tenant": "A B", "rent": None, "items": []}
    assert (lacking["output"], broken["output"]) == (None, None)
    assert "no part of the text holds tenant" in lacking["error"]["message"]
    assert (
        "once merged: the answer breaks the schema's rule 'maxItems'" in broken["error"]["message"]
    )


def test_a_part_that_fails_fails_its_row(run, runner, lines):
    runner.read = lambda text: JobError("cut_short", "it ran on") if "chair" in text else read(text)
    run("in.jsonl", rows(LEASE), schema=SCHEMA, long="split")
    assert lines()[0]["output"] is None
    assert re.match(r"part 2 of 4: it ran on.*--chunk-tokens", lines()[0]["error"]["message"])


def test_by_default_a_long_row_fails_and_a_retry_splits_only_that_one(run, runner, lines):
    run("in.jsonl", rows("Tenant is A B. Rent is 1", LEASE), schema=SCHEMA)
    assert "--long split" in lines()[1]["error"]["message"]
    runner.ran.clear()
    tally = run("in.jsonl", schema=SCHEMA, retry_failed=True, long="split").tally
    assert (tally.ran, tally.failed, tally.split, lines()[1]["output"]["rent"]) == (1, 0, 1, 950.5)
    assert not any("A B" in job.prompt for job in runner.ran)


def test_truncating_keeps_the_start_and_the_instruction_and_marks_the_row(run, runner, lines):
    runner.read = lambda text: text
    tally = run("in.jsonl", rows(LEASE, "Short"), prompt="{text} Go.", long="truncate").tally
    long, short = lines()
    ((start, end),) = long["parts"]
    assert (long["output"], long["truncated"], start) == (f"{LEASE[:end]} Go.", True, 0)
    assert ("truncated" in short, tally.truncated) == (False, 1)


def test_an_interrupted_run_resumes_part_by_part(run, runner, lines, tmp_path):
    def interrupted(text):
        if len(runner.ran) == 3:
            raise KeyboardInterrupt
        return read(text)

    runner.read = interrupted
    with pytest.raises(KeyboardInterrupt):
        run("in.jsonl", rows(LEASE), schema=SCHEMA, long="split")
    runner.read = read
    run("in.jsonl", schema=SCHEMA, long="split")
    assert len(runner.ran) == 1 + len(lines()[0]["parts"]) + 1
    assert lines()[0]["output"]["tenant"] == "Ada Byron"
    assert not stored(tmp_path / "out.jsonl", "parts")


def test_free_text_is_joined_and_choices_are_voted_on(run, runner, lines):
    runner.read = lambda text: "yes" if "Ada" in text else "no"
    run("in.jsonl", rows(LEASE), long="split")
    assert lines()[0]["output"] == "yes\n\nno\n\nno\n\nno"
    run("in.jsonl", output="voted.jsonl", choices=["yes", "no"], long="split")
    (line,) = lines("voted.jsonl")
    assert (line["output"], [c["value"] for c in line["disagreements"][""]]) == (
        "no",
        ["no", "yes"],
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"long": "skip"}, "--long is fail, split or truncate"),
        ({"chunk_tokens": 500}, "--chunk-tokens needs --long"),
        ({"long": "split", "chunk_tokens": 3}, "32 or more"),
        ({"long": "split", "regex": "a+"}, "can only truncate"),
    ],
)
def test_a_wrong_call_names_the_flag(run, options, cause):
    with pytest.raises(SetupError, match=cause):
        run("in.jsonl", rows("a"), **options)


class Item(pydantic.BaseModel):
    name: str
    qty: int


class Lease(pydantic.BaseModel):
    tenant: str
    rent: float
    items: list[Item] = pydantic.Field(min_length=1)


def test_a_web_app_gets_the_same_from_one_call():
    client = FakeClient(lambda job: respond(job, read))
    found = client.generate(LEASE, schema=Extracted[Lease], long="split")
    assert found.value == Lease(tenant="Ada Byron", rent=950.5, items=[Item(name="chair", qty=2)])
    assert found.citations["/rent"].start == LEASE.index("950.50")
    assert found.confidence["/items/0/qty"] == 0.9
    texts = [LEASE, "Tenant is A B, Rent is 1, 1 x bed", FILLER * 30]
    *leases, failure = client.map(texts, schema=Lease, long="split", return_exceptions=True)
    assert ([each.rent for each in leases], failure.code) == ([950.5, 1], "constraint_failed")
    with pytest.raises(JobError, match="no part of the text holds"):
        client.generate(FILLER * 30, schema=Lease.model_json_schema(), long="split")
    with pytest.raises(JobError, match="long goes with generate or map"):
        client.submit(LEASE, long="split")


def test_a_wait_that_is_given_up_revokes_every_part():
    client = FakeClient(lambda job: respond(job, read) if job.split else None)
    with pytest.raises(TimeoutError):
        client.generate(LEASE, schema=Lease, long="split", timeout=0.1)
    assert len(client.revoked) == 4


class Node(pydantic.BaseModel):
    kind: str = pydantic.Field("leaf", pattern="^[a-z]+$")
    lease: Lease
    either: Item | Lease
    children: list["Node"]
    parent: "Node | None"


def test_a_part_can_leave_out_any_field_of_any_schema():
    blank = {"tenant": None, "rent": None, "items": []}
    node = {"kind": None, "lease": blank, "either": None, "children": [], "parent": None}
    joined = {
        "allOf": [Item.model_json_schema(), {"properties": {"a": {"const": 1}}, "required": ["a"]}]
    }
    for schema, answer in [
        (Node.model_json_schema(), node),
        (joined, {"name": None, "qty": None, "a": None}),
        ({"type": "string", "enum": ["a"]}, None),
        ({"type": "array", "minItems": 2}, []),
    ]:
        assert parse_answer(json.dumps(part_schema(schema)), json.dumps(answer)) == answer
    with pytest.raises(JobError):
        parse_answer(json.dumps(part_schema(Item.model_json_schema())), '{"name": 1, "qty": 1}')


def test_a_chance_mention_in_the_overlap_hides_no_item(run, lines):
    end = f"each chair is oak\n{FILLER * 2}2 x chair\n{FILLER * 9}"
    texts = [f"Tenant is A B, Rent is 1\n2 x chair\n{FILLER * n}{end}" for n in range(5, 11)]
    run("in.jsonl", rows(*texts), schema=SCHEMA, long="split")
    assert [len(line["output"]["items"]) for line in lines()] == [2] * 6


def test_a_field_that_the_parts_overlook_gets_a_closer_look(run, runner, lines):
    """This model reads the rent only in a short text, and fails on one of those."""

    def careless(text):
        if len(text) < 400:
            return JobError("cut_short", "it ran on") if "arrears" in text else read(text)
        return read(text) | {"rent": None}

    runner.read = careless
    filler = "Notwithstanding aforementioned considerations, acknowledgements continue.\n" * 25
    text = f"Tenant is Ada Byron\n{filler}Rent arrears\n{filler}Rent is 950.50, 2 x chair\n{filler}"
    run("in.jsonl", rows(text), schema=SCHEMA, long="split")
    (line,) = lines()
    assert (line["output"]["rent"], len(line["output"]["items"])) == (950.5, 1)
    assert line["citations"]["/rent"]["start"] == text.index("950.50")
    assert len(runner.ran) == 1 + len(line["parts"]) + 2 + 1


def test_a_value_after_its_own_key_beats_one_after_another_fields(run, runner, lines):
    def greedy(text):
        number = (found := re.search(r"\d+", text)) and int(found[0])
        return {"rent": number, "deposit": number}

    runner.read = greedy
    texts = [f"Rent is 950\n{FILLER * 24}{words}" for words in ("Deposit:\n2000", "We hold 2000")]
    run("in.jsonl", rows(*texts), schema="rent:int, deposit:int", long="split")
    assert [line["output"] for line in lines()] == [{"rent": 950, "deposit": 2000}] * 2
