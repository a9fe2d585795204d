"""Holds a table's edits against those that earlier saves of the same table had.

A table may stay open while runs go on, and be saved many times. Each save has all of its edits.
"""

import difflib
import json
from collections.abc import Sequence
from typing import Any

from mlxq.result import leaves_of
from mlxq_bulk.decisions import Decision, Made

_MOST_NAMES = 20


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
    """An added line has no id. It is an earlier save's if it is equal to that, or has its name."""
    ids: dict[str | None, str | None] = {}
    equal: dict[str, list[Decision]] = {}
    for each in added:
        equal.setdefault(json.dumps(each.value), []).append(each)
    new = [each for each in found if each.kind == "add"]
    for each in new:
        if same := equal.get(json.dumps(each.value)):
            ids[each.item] = same.pop(0).item
    free: dict[str, list[Decision]] = {}
    for each in (each for same in equal.values() for each in same):
        free.setdefault(_name_of(each.value), []).append(each)
    for each in (each for each in new if each.item not in ids):
        name = _name_of(each.value)
        if not free.get(name) and len(free) <= _MOST_NAMES:  # A slip in it may have been mended.
            name = next(
                iter(difflib.get_close_matches(name, [n for n in free if free[n]], 1, 0.8)), name
            )
        if free.get(name):
            ids[each.item] = free[name].pop(0).item
    return [
        each._replace(item=ids.get(each.item, each.item), after=ids.get(each.after, each.after))
        for each in found
    ]


def _name_of(item: Any) -> str:
    """An item is known by its first text."""
    return next((leaf for _, leaf in leaves_of(item) if isinstance(leaf, str)), "")
