"""Schemas made at random from the keywords that a grammar enforces in full."""

import json

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mlxq.errors import JobError
from mlxq_worker.engine.grammar.schema.convert import to_ebnf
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


VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=4,
)


def with_conditions(inner):
    some = inner | st.booleans()
    keywords = dict.fromkeys(["not", "if", "then", "else", "contains", "propertyNames"], some)
    keywords |= dict.fromkeys(["unevaluatedProperties", "unevaluatedItems"], some)
    keywords |= dict.fromkeys(["oneOf", "anyOf"], st.lists(some, min_size=1, max_size=2))
    keywords |= dict.fromkeys(
        ["properties", "dependentSchemas"], st.dictionaries(KEYS, some, max_size=2)
    )
    keywords |= {"required": st.lists(KEYS, unique=True, max_size=2), "minProperties": SMALL}
    names = st.lists(st.sampled_from(sorted(keywords)), min_size=1, max_size=3)
    return around(inner) | names.flatmap(
        lambda some: st.fixed_dictionaries({n: keywords[n] for n in some})
    )


@settings(max_examples=200, suppress_health_check=list(HealthCheck))
@given(
    st.recursive(LEAVES, with_conditions, max_leaves=6), st.lists(VALUES, min_size=8, max_size=8)
)
def test_no_schema_that_some_value_meets_is_refused(schema, values):
    # Without a type, most schemas are met by some value of a type that they say nothing of.
    for kind in ("object", "array", "string", "number"):
        document = read_document(json.dumps({"type": kind, "allOf": [schema]}))
        if any(map(document.validator.is_valid, values)):
            assert to_ebnf(document).text
