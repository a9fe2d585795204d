"""Checks a row's answer against its cells: where each value stands, and how a locale reads it.

Nothing here needs the model, so it can be applied to a line that an earlier run has written.
"""

from typing import Any

from mlxq.result import leaves_of, pointer_of, with_leaves
from mlxq.schemas import Subschemas, listed_values

CONTEXT = 30
"""A table shows this many characters on each side of a quote."""


def cited(
    output: Any, cells: dict[str, str], subschemas: Subschemas, locale: str | None
) -> dict[str, Any]:
    """Return a line's `citations` and its `not_in_source`."""
    from mlxq.values.citations import find_places

    places = find_places(output, cells, locale)
    citations = {
        pointer: at
        and {
            "column": at.source,
            "start": at.start,
            "end": at.end,
            "quote": cells[at.source][at.start : at.end],
        }
        for pointer, at in places.items()
    }
    # A choice or a yes or no is the model's own judgement, which no text needs to spell out.
    missing = [
        pointer
        for path, value in leaves_of(output)
        if places[pointer := pointer_of(path)] is None
        and type(value) in (str, int, float)
        and str(value).strip()
        and value not in listed_values(subschemas.at(path))
    ]
    return {"citations": citations, "not_in_source": missing}


def under_locale(rest: dict[str, Any], locale: str) -> dict[str, Any]:
    """Return a line whose values are read by a locale's conventions."""
    from mlxq.values.printed import likely_readings

    values = {pointer_of(path): value for path, value in leaves_of(rest["output"])}
    ambiguous, changes = set(rest["ambiguous"]), {}
    for pointer, printed in rest["printed"].items():
        likely = likely_readings(printed["text"], printed["readings"], locale)
        if values.get(pointer) in printed["readings"] and len(likely) == 1:
            changes[pointer] = likely[0]
            ambiguous.discard(pointer)
    return rest | {"output": with_leaves(rest["output"], changes), "ambiguous": sorted(ambiguous)}


def in_context(citation: dict[str, Any], text: str) -> str:
    start, end = int(citation["start"]), int(citation["end"])
    before, after = text[max(0, start - CONTEXT) : start], text[end : end + CONTEXT]
    shown = " ".join(f"{before}«{citation['quote']}»{after}".split())
    return "…" * (start > CONTEXT) + shown + "…" * (end + CONTEXT < len(text))
