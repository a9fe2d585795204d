"""Finds the arrays that are sets of choices, in which grammar/sets.py lets each come only once."""

import json
from typing import Any

from mlxq_worker.engine.grammar.schema.document import Subschema
from mlxq_worker.engine.grammar.schema.shapes import Shape, shapes_of


def set_choices(shape: Shape, places: list[list[Subschema]]) -> list[list[str]] | None:
    """Return the JSON of each place's choices if the array is a set, and otherwise None.

    `places` has the schemas of the first items, and then those of all the rest.
    """
    is_unique = any(shape.values("uniqueItems"))
    if not is_unique and _means_repeats(shape):
        return None
    listed = {nodes: _listed(nodes) for nodes in dict.fromkeys(map(tuple, places))}
    values = [value for each in listed.values() for value in each or ()]
    are_labels = {type(value) for value in values} - {type(None)} == {str}
    if None in listed.values() or not values or not (is_unique or are_labels):
        return None
    return [_spellings(listed[tuple(nodes)] or []) for nodes in places]


def _means_repeats(shape: Shape) -> bool:
    is_tuple = any(shape.values("prefixItems")) or list in map(type, shape.values("items"))
    least = max([shape.limits("Items")[0], *shape.values("minContains")])
    return is_tuple or least > 1 or False in shape.values("uniqueItems")


def _listed(nodes: tuple[Subschema, ...]) -> list[Any] | None:
    values = []
    for shape in shapes_of(nodes):
        if (listed := shape.listed()) is not None:
            values += listed
        elif shape.types() <= {"null", "boolean"}:
            values += filter(shape.admits, [None, True, False])
        else:
            return None
    return values


def _spellings(values: list[Any]) -> list[str]:
    """Keep one spelling of the values that JSON Schema counts as equal, such as 1 and 1.0."""
    found: dict[str, str] = {}
    for value in values:
        text = json.dumps(value, ensure_ascii=False)
        same = json.loads(text, parse_float=lambda t: int(n) if (n := float(t)).is_integer() else n)
        found.setdefault(json.dumps(same, sort_keys=True), text)
    return list(found.values())
