"""Lays a person's decisions over the model's answer to a row."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from mlxq.result import pointer_of
from mlxq_bulk.answer import Answer, Evidence
from mlxq_bulk.decisions import (
    Approval,
    Decision,
    Made,
    Path,
    is_equal,
    item_ids,
    items_of,
    with_field,
)
from mlxq_bulk.edited_list import EditedList
from mlxq_bulk.fields import Field, value_at


@dataclass
class Review:
    """A row's answer as its decisions leave it."""

    base: Answer
    """The model's answer that the corrections are laid over. An approval fixes it."""
    answer: Answer
    mark: str | None = None
    items: dict[str, list[str]] = field(default_factory=dict)
    """For each list that a person has edited, the ids of its items, by its JSON Pointer."""
    notes: list[Decision] = field(default_factory=list)
    has_lapsed: bool = False
    """Whether it was approved, and its text has changed or its schema has grown since."""
    waiting: int = 0
    """How many corrections are for another text, or for a field that the schema now lacks."""

    @property
    def is_worked_on(self) -> bool:
        answer = self.answer
        return bool(
            answer.edited or answer.deleted_items or self.mark or self.notes or self.waiting
        )

    def item_ids(self, path: Path) -> list[str]:
        pinned = self.items.get(pointer_of(path))
        return item_ids(items_of(self.answer.output, path)) if pinned is None else pinned


def review(
    answer: Answer,
    made: Sequence[Made],
    fields: Sequence[Field],
    finish: Callable[[Answer], Answer],
) -> Review:
    """Apply a row's decisions in order. `finish` brings an earlier answer's evidence up to date."""
    found, by_field = Review(answer, answer), defaultdict(list)
    notes: dict[tuple[Path, str | None, Path], Decision] = {}
    approval, waiting = None, set()
    for each in made:
        decision = each.decision
        if decision.kind == "note":
            notes[decision.path, decision.item, decision.inner] = decision
        elif decision.kind == "approve":
            approval = each if each.applies else approval
            found.has_lapsed = not each.applies and Approval(*decision.value).is_approved
        elif each.applies:
            by_field[decision.path].append(each)
            waiting.discard(decision.path)
        else:
            waiting.add(decision.path)
    found.notes = [each for each in notes.values() if each.value is not None]
    found.waiting = len(waiting | (by_field.keys() - {each.path for each in fields}))
    is_approved = approval is not None and _approve(found, approval, fields, bool(by_field))
    corrected = [each for each in fields if each.path in by_field]
    answer = found.base
    for own in corrected:
        if own.kind is list or any(each.decision.item for each in by_field[own.path]):
            items = EditedList(by_field[own.path], own.path, None if is_approved else finish)
            answer, found.items[pointer_of(own.path)] = items.laid_over(answer, own), items.ids
            found.notes = [note for note in found.notes if not items.has_deleted(note.item)]
        else:
            answer = _corrected(answer, own, by_field[own.path][-1])
    is_filled_in = corrected and (is_approved or len(corrected) == len(fields))
    error = None if is_filled_in else answer.error
    found.answer = replace(answer, error=error, approved=is_approved or None)
    return found


def _approve(found: Review, made: Made, fields: Sequence[Field], is_corrected: bool) -> bool:
    """Fix the values that were approved. Return whether they are all that the row has."""
    approval = Approval(*made.decision.value)
    found.mark = approval.mark
    if not approval.is_approved:
        return False
    about, seen = made.about(), set(map(tuple, approval.fields))
    if about.error and not is_corrected:  # There was nothing to approve.
        found.mark = None
        return False
    kept = [each for each in fields if each.path in seen]
    if len(kept) == len(fields):
        found.base = about if len(seen) == len(fields) else about.with_output(None, [])
    else:  # Nobody has seen the new fields, so the row is no longer approved as a whole.
        found.mark, found.has_lapsed = None, True
    for each in kept if found.base is not about and not about.error else ():
        own = [entry for entry in about.evidence() if each.covers(entry.pointer)]
        found.base = with_field(found.base, each, value_at(about.output, each.path), own)
    found.has_lapsed &= found.mark is None
    return len(kept) == len(fields)


def _corrected(answer: Answer, field: Field, made: Made) -> Answer:
    """To put the model's own value back takes the mark away, as long as the model keeps to it."""
    value = made.decision.value

    def has_it(given: Answer) -> bool:
        return not given.error and is_equal(value, value_at(given.output, field.path))

    if has_it(answer) and has_it(made.about()):
        return answer
    return with_field(answer, field, value, [Evidence("edited", pointer_of(field.path))])
