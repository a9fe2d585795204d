"""Checks a row's answer against its cells: where each value stands, and how a locale reads it.

Nothing here needs the model, so it can be applied to a line that an earlier run has written.
"""

from typing import Any

from mlxq.result import Citation, Result, leaves_of, pointer_of, with_leaves
from mlxq.schemas import Subschemas, listed_values
from mlxq.text import as_text
from mlxq_bulk.rows import Row

CONTEXT = 30
"""A table shows this many characters on each side of a quote."""


def cited(
    rest: dict[str, Any],
    row: Row,
    cells: dict[str, str],
    subschemas: Subschemas,
    locale: str | None,
) -> dict[str, Any]:
    """Return a line's `citations` and its `not_in_source`. A part's own citations are kept."""
    from mlxq.values.citations import find_places

    output, own = rest["output"], (rest.get("citations") or {}) if "parts" in rest else {}
    citations = {
        pointer: own.get(pointer) or (at and _citation(row, at.source, at.start, at.end))
        for pointer, at in find_places(output, cells, locale).items()
    }
    # A choice or a yes or no is the model's own judgement, which no text needs to spell out.
    missing = [
        pointer
        for path, value in leaves_of(output)
        if citations[pointer := pointer_of(path)] is None
        and type(value) in (str, int, float)
        and str(value).strip()
        and value not in listed_values(subschemas.at(path))
    ]
    return {"citations": citations, "not_in_source": missing}


def of_parts(
    result: Result, row: Row, cell: tuple[str, int, int], is_truncated: bool
) -> dict[str, Any]:
    """Return the keys of a long text's line. `cell` is its column, and its span in the prompt."""
    column, offset, end = cell

    def citation(at: Citation | None) -> dict[str, Any] | None:
        is_within = at and offset <= at.start < at.end <= end
        return (
            _citation(row, column, at.start - offset, at.end - offset) if at and is_within else None
        )

    keys: dict[str, Any] = {"parts": [[a - offset, b - offset] for a, b in result.parts or ()]}
    if is_truncated:
        keys["truncated"] = True
    elif result.citations is not None:
        keys["citations"] = {pointer: citation(at) for pointer, at in result.citations.items()}
    if result.disagreements:
        keys["disagreements"] = {
            pointer: [each.model_dump() | {"citation": citation(each.citation)} for each in values]
            for pointer, values in result.disagreements.items()
        }
    return keys


def _citation(row: Row, column: str, start: int, end: int) -> dict[str, Any]:
    quote = as_text(row.seen[column])[start:end]
    page = {"page": row.page_at(start)} if row.pages and column == "text" else {}
    return {"column": column, "start": start, "end": end, "quote": quote, **page}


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
    page = f"p. {citation['page']}: " if "page" in citation else ""
    return page + "…" * (start > CONTEXT) + shown + "…" * (end + CONTEXT < len(text))
