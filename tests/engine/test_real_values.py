"""Values that SmolLM2 reads rightly, and that a grammar for their types once bent."""

import json

import pytest

from mlxq.job import Job
from mlxq.long import rounds
from mlxq_bulk.schema_argument import read_schema
from tests.engine.stepper import Stepper
from tests.models import smol_folder


@pytest.fixture(scope="module")
def batch():
    one = Stepper(str(smol_folder()), step_tokens=256)
    yield one
    one.close()


def test_dates_and_amounts_in_any_spelling_come_out_right_and_cited(batch):
    cases = {
        "Birch Cafe, 25.12.2018, total 9,50 EUR": ("2018-12-25", 9.5, "9,50"),
        "DATE: 28/05/18 TOTAL RM 5.00": ("2018-05-28", 5.0, "5.00"),
    }
    fields = {
        "json_schema": read_schema("date:date, total:float"),
        "as_printed": True,
        "cite": True,
    }
    results = batch.finish(*(batch.add(prompt=text, **fields) for text in cases))
    found = [(*each.parsed.values(), each.citations["/total"].quote) for each in results]
    assert found == list(cases.values())


def test_a_number_in_words_is_worked_out(batch):
    schema = read_schema("eggs:int")
    result = batch.run(prompt="I bought twelve eggs.", json_schema=schema, as_printed=True)
    assert result.parsed == {"eggs": 12}


def test_the_facts_of_a_long_text_are_found_in_its_parts(batch):
    filler = "The caretaker may inspect the boiler after written notice.\n" * 9
    text = f"The tenant is Marisol Quenneville.\n{filler}The monthly rent is 1,437.50 dollars."
    schema = read_schema("tenant, monthly_rent:float")
    job = Job(prompt=text, json_schema=schema, as_printed=True)
    jobs, results = [rounds.LongTexts("split", 64).first_job(job, 0, len(text))], []
    for _ in range(2):
        results += batch.finish(*(batch.add(**each.fields()) for each in jobs[len(results) :]))
        jobs += rounds.more_jobs(jobs, results)
    assert json.loads(jobs[-1].check) == {"tenant": "Marisol Quenneville", "monthly_rent": 1437.5}
