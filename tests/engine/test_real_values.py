"""Values that SmolLM2 reads rightly, and that a grammar for their types once bent."""

import pytest

from mlxq.bulk.schema_argument import read_schema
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
