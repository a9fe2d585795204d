"""Schemas made at random from the keywords that a grammar enforces in full."""

import json

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mlxq.errors import JobError
from mlxq_worker.engine.grammar.schema.document import read_document
from tests.schema.walk import admits, assert_is_valid, walk

SMALL = st.integers(0, 4)
BOUND = st.integers(-30, 30) | st.integers(-3000, 3000).map(lambda cents: cents / 100)
KEYS = st.sampled_from(["a", "b", 'c"', "é"])
PATTERNS = ["^[a-c]*$", "b", r"^\d{2}", r"(a|bc)+$", r"^[^a]\W?$", r"^(?!a).", r'["\\]']
TEXTS = st.text('abc1"\n é', max_size=4)
SCALARS = st.none() | st.booleans() | BOUND | TEXTS


def of_type(kind, **optional):
    return st.fixed_dictionaries({"type": kind}, optional=optional)


LEAVES = of_type(
    st.sampled_from(["string", "number", "integer", "boolean", ["string", "integer", "null"]]),
    minLength=SMALL,
    maxLength=SMALL | st.just(20),
    pattern=st.sampled_from(PATTERNS),
    minimum=BOUND,
    exclusiveMaximum=BOUND,
    multipleOf=st.sampled_from([2, 3, 10, 0.25]),
) | st.fixed_dictionaries({"enum": st.lists(SCALARS, min_size=1, max_size=3)})


def around(inner):
    several = st.lists(inner, min_size=1, max_size=3)
    return st.one_of(
        of_type(st.just("array"), items=inner, prefixItems=several, minItems=SMALL, maxItems=SMALL),
        of_type(
            st.just("object"),
            properties=st.dictionaries(KEYS, inner, max_size=3),
            required=st.lists(KEYS, unique=True, max_size=2),
            additionalProperties=st.booleans() | inner,
            maxProperties=SMALL,
        ),
        st.dictionaries(st.sampled_from(["anyOf", "allOf"]), several, min_size=1),
    )


@settings(max_examples=300, suppress_health_check=list(HealthCheck))
@given(st.recursive(LEAVES, around, max_leaves=6))
def test_every_random_path_through_a_grammar_is_valid(schema):
    try:
        answers = [walk(schema, seed, most=300) for seed in range(5)]
    except JobError as refusal:
        assert "no answer can meet" in refusal.message  # noqa: PT017
        return
    for text in filter(None, answers):
        assert_is_valid(schema, text)


@settings(max_examples=200, suppress_health_check=list(HealthCheck))
@given(st.lists(LEAVES, min_size=1, max_size=2), st.lists(SCALARS, min_size=10, max_size=10))
def test_a_grammar_admits_every_valid_scalar(parts, values):
    schema = {"allOf": parts}
    validator = read_document(json.dumps(schema)).validator
    listed = [value for part in parts for value in part.get("enum", [])]
    for value in values:
        # A grammar has one spelling of a whole number, and that of its list for a listed value.
        if validator.is_valid(value) and not str(value).endswith(".0") and value not in listed:
            assert admits(schema, value)
