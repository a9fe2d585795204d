"""Holds a table's edits against those that earlier saves of the same table had.

A table may stay open while runs go on, and be saved many times. Each save has all of its edits.
"""

import json
from collections.abc import Sequence
from typing import Any

from mlxq.result import leaves_of
from mlxq_bulk.decisions import Decision, Made


def cell_of(decision: Decision) -> tuple[Any, ...]:
    return decision.kind, decision.path, decision.item, decision.inner


def sift(
    found: list[Decision], made: Sequence[Made], export: int
) -> tuple[list[Decision], list[Decision]]:
    """Return the decisions that are new, and the earlier ones that this save lacks."""
    earlier = {cell_of(each.decision): each.decision for each in made if each.export == export}
    found = _with_earlier_ids(found, [each for each in earlier.values() if each.kind == "add"])
    new = [each for each in found if not is_repeated(each, earlier.get(cell_of(each)))]
    present = set(map(cell_of, found))
    latest = {cell_of(each.decision): each.decision for each in made}
    lacking = [
        each for cell, each in earlier.items() if cell not in present and latest[cell] is each
    ]
    return new, lacking


def is_repeated(decision: Decision, earlier: Decision | None) -> bool:
    return earlier is not None and json.dumps(decision.value) == json.dumps(earlier.value)


def _with_earlier_ids(found: list[Decision], added: list[Decision]) -> list[Decision]:
    """An added line has no id. It is an earlier save's if it is equal to that, or mostly so."""
    ids: dict[str | None, str | None] = {}
    equal: dict[str, list[Decision]] = {}
    for each in added:
        equal.setdefault(json.dumps(each.value), []).append(each)
    new = [each for each in found if each.kind == "add"]
    for each in new:
        if same := equal.get(json.dumps(each.value)):
            ids[each.item] = same.pop(0).item
    free = [each for same in equal.values() for each in same]
    for each in (each for each in new if each.item not in ids):
        if like := next((other for other in free if _are_alike(each.value, other.value)), None):
            ids[each.item] = like.item
            free.remove(like)
    return [
        each._replace(item=ids.get(each.item, each.item), after=ids.get(each.after, each.after))
        for each in found
    ]


def _are_alike(one: Any, other: Any) -> bool:
    """Most of their filled fields are equal, or half are and one of those is a text."""
    ones, others = dict(leaves_of(one)), dict(leaves_of(other))
    filled = [path for path in ones if ones[path] is not None and others.get(path) is not None]
    equal = [ones[path] for path in filled if ones[path] == others[path]]
    return 2 * len(equal) + any(isinstance(each, str) for each in equal) > len(filled)
