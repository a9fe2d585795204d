"""Checks a row's answer against its cells: where each value stands, and how a locale reads it.

Nothing here needs the model, so it can be applied to an answer that an earlier run has stored.
"""

from dataclasses import replace
from typing import Any

from mlxq import result as results
from mlxq.result import Result, leaves_of, pointer_of, with_leaves
from mlxq.schemas import Subschemas, listed_values
from mlxq.text import as_text
from mlxq_bulk.answer import Answer, Candidate, Citation, Printed
from mlxq_bulk.rows import Row

CONTEXT = 30
"""A table shows this many characters on each side of a quote."""


def cited(
    answer: Answer,
    row: Row,
    cells: dict[str, str],
    subschemas: Subschemas,
    locale: str | None,
) -> tuple[dict[str, Citation | None], list[str]]:
    """Return an answer's `citations` and its `not_in_source`. A part's own citations are kept."""
    from mlxq.values.citations import find_places

    output, own = answer.output, (answer.citations or {}) if answer.parts else {}
    citations = {
        pointer: own.get(pointer) or (_citation(row, *at) if at else None)
        for pointer, at in find_places(output, cells, locale).items()
    }
    copied = _copied(answer, subschemas)
    return citations, [pointer for pointer in copied if citations[pointer] is None]


def not_in_source(
    answer: Answer, cells: dict[str, str], subschemas: Subschemas, locale: str | None
) -> list[str]:
    """Return the copied leaves that no cell holds. It spares the search where it can."""
    from mlxq.values.citations import find_places

    copied, text = _copied(answer, subschemas), f" {' '.join(cells.values())} "
    if all(isinstance(value, str) and f" {value} " in text for value in copied.values()):
        return []
    places = find_places(answer.output, cells, locale)
    return [pointer for pointer in copied if places[pointer] is None]


def _copied(answer: Answer, subschemas: Subschemas) -> dict[str, Any]:
    """A choice or a yes or no is the model's own judgement, which no text needs to spell out."""
    from mlxq.values.labels import is_copied

    return {
        pointer_of(path): value
        for path, value in leaves_of(answer.output)
        for nodes in [subschemas.at(path)]
        if is_copied(next((key for key in path[::-1] if isinstance(key, str)), ""), value, nodes)
        and value not in listed_values(nodes)
    }


def with_parts(
    answer: Answer, result: Result, row: Row, cell: tuple[str, int, int], is_truncated: bool
) -> Answer:
    """Add what a long text's result says. `cell` is its column, and its span in the prompt."""
    column, offset, end = cell

    def citation(at: results.Citation | None) -> Citation | None:
        if at and offset <= at.start < at.end <= end:
            return _citation(row, column, at.start - offset, at.end - offset)
        return None

    def candidate(given: results.Candidate) -> Candidate:
        at = citation(given.citation)
        return Candidate(value=given.value, confidence=given.confidence, citation=at)

    answer = replace(answer, parts=[[a - offset, b - offset] for a, b in result.parts or ()])
    if is_truncated:
        answer.truncated = True
    elif result.citations is not None:
        answer.citations = {pointer: citation(at) for pointer, at in result.citations.items()}
    disputed = (result.disagreements or {}).items()
    answer.disagreements = {at: list(map(candidate, values)) for at, values in disputed} or None
    return answer


def placed_in(answer: Answer, row: Row, column: str) -> Answer:
    """Point a long text's citations at this row, whose column or pages may be other ones."""
    citations = answer.citations and {
        pointer: _citation(row, column, at["start"], at["end"])
        if at and at["quote"] == as_text(row.seen[column])[at["start"] : at["end"]]
        else None
        for pointer, at in answer.citations.items()
    }
    return replace(answer, citations=citations)


def _citation(row: Row, column: str, start: int, end: int) -> Citation:
    quote = as_text(row.seen[column])[start:end]
    found = Citation(column=column, start=start, end=end, quote=quote)
    if row.pages and column == "text":
        found["page"] = row.page_at(start)
    return found


def with_printed(answer: Answer, printed: dict[str, results.Printed]) -> Answer:
    """Give an answer the leaves that are marked, or that another locale would read otherwise."""
    kept: dict[str, Any] = {
        at: each.model_dump(exclude={"ambiguous"}, exclude_none=True)
        for at, each in printed.items()
        if each.ambiguous or each.readings[1:]
    }
    ambiguous = sorted(at for at, each in printed.items() if each.ambiguous)
    return replace(answer, printed=kept, ambiguous=ambiguous) if kept else answer


def under_locale(answer: Answer, text: str, locale: str) -> Answer:
    """Return an answer whose values are read by a locale, where their text leaves that open."""
    from mlxq.values.rereading import reread
    from mlxq.values.source import Source

    conventions, changes = Source(text, locale).conventions, {}
    values = {pointer_of(path): value for path, value in leaves_of(answer.output)}
    printed, ambiguous = dict(answer.printed or {}), set(answer.ambiguous or ())
    for at, stored in printed.items():
        before = results.Printed(**stored, ambiguous=at in ambiguous)
        if values.get(at) in before.readings and (now := reread(before, conventions)) is not before:
            changes[at] = now.readings[0]
            (ambiguous.add if now.ambiguous else ambiguous.discard)(at)
            own = Printed(text=before.text, readings=before.readings)
            printed[at] = own | {"reason": now.reason} if now.reason else own
    output = with_leaves(answer.output, changes)
    return replace(answer, output=output, printed=printed, ambiguous=sorted(ambiguous))


def in_context(citation: Citation, text: str) -> str:
    start, end = citation["start"], citation["end"]
    before, after = text[max(0, start - CONTEXT) : start], text[end : end + CONTEXT]
    shown = " ".join(f"{before}«{citation['quote']}»{after}".split())
    page = f"p. {citation['page']}: " if "page" in citation else ""
    return page + "…" * (start > CONTEXT) + shown + "…" * (end + CONTEXT < len(text))
