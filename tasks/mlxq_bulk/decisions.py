"""A person's decisions about a row, and what they make of the model's answer."""

import functools
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from mlxq.result import leaves_of, pointer_of
from mlxq_bulk.answer import Answer, Evidence, by_item, moved
from mlxq_bulk.fields import Field, value_at, with_value
from mlxq_bulk.rows import digest

Path = tuple[str, ...]


class Decision(NamedTuple):
    kind: Literal["correct", "add", "delete", "approve", "note"]
    path: Path = ()
    """The field or, for a note, the name of the person's own column."""
    item: str | None = None
    """The id of an item of the list at `path`."""
    inner: Path = ()
    """The field within that item."""
    value: Any = None
    """The right value, the new item, an `Approval`, or a `Note`, which None removes."""
    after: str | None = None
    """The item that an added one follows. Without it, the new item comes last."""


class Approval(NamedTuple):
    mark: str | None
    """What the person typed in the column `approved`."""
    is_approved: bool
    fields: list[list[str]]
    """The paths of the fields that the answer then had."""


class Made(NamedTuple):
    """A decision as it was stored."""

    decision: Decision
    about: Callable[[], Answer]
    """It returns the model's answer that the person was looking at."""
    applies: bool = True
    """Whether the row still has the text that it had then."""
    export: int | None = None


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


def items_of(output: Any, path: Path) -> list[Any]:
    """A list that was corrected to some text counts as one item."""
    value = value_at(output, path)
    return value if isinstance(value, list) else [value] if value else []


def item_ids(items: Iterable[Any]) -> list[str]:
    """An item's id follows from its value, so it has the same one in any answer that holds it."""
    seen: Counter[str] = Counter()
    ids = []
    for name in (digest(item).hex()[:8] for item in items):
        seen[name] += 1
        ids.append(name if seen[name] == 1 else f"{name}n{seen[name]}")
    return ids


def review(
    answer: Answer,
    made: Sequence[Made],
    fields: Sequence[Field],
    finish: Callable[[Answer], Answer],
) -> Review:
    """Apply a row's decisions in order. `finish` brings an earlier answer's evidence up to date."""
    found, by_field = Review(answer, answer), defaultdict(list)
    notes: dict[tuple[Path, str | None], Decision] = {}
    approval, waiting = None, set()
    for each in made:
        decision = each.decision
        if decision.kind == "note":
            notes[decision.path, decision.item] = decision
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
    is_approved = approval is not None and _approve(found, approval, fields)
    corrected = [each for each in fields if each.path in by_field]
    answer = found.base
    for own in corrected:
        if own.kind is list or any(each.decision.item for each in by_field[own.path]):
            items = _List(by_field[own.path], own.path, None if is_approved else finish)
            answer, found.items[pointer_of(own.path)] = items.laid_over(answer, own), items.ids
            found.notes = [note for note in found.notes if not items.has_deleted(note.item)]
        else:
            answer = _corrected(answer, own, by_field[own.path][-1])
    is_filled_in = corrected and (is_approved or len(corrected) == len(fields))
    error = None if is_filled_in else answer.error
    found.answer = replace(answer, error=error, approved=is_approved or None)
    return found


def _approve(found: Review, made: Made, fields: Sequence[Field]) -> bool:
    """Fix the values that were approved. Return whether they are all that the row has."""
    approval = Approval(*made.decision.value)
    found.mark = approval.mark
    if not approval.is_approved:
        return False
    about, seen = made.about(), set(map(tuple, approval.fields))
    kept = [each for each in fields if each.path in seen]
    if len(kept) == len(fields):
        found.base = about if len(seen) == len(fields) else about.with_output(None, [])
    else:  # Nobody has seen the new fields, so the row is no longer approved as a whole.
        found.mark, found.has_lapsed = None, True
    for each in kept if found.base is not about and not about.error else ():
        own = [entry for entry in about.evidence() if each.covers(entry.pointer)]
        found.base = _with_field(found.base, each, value_at(about.output, each.path), own)
    found.has_lapsed &= found.mark is None
    return len(kept) == len(fields)


def _corrected(answer: Answer, field: Field, made: Made) -> Answer:
    """To put the model's own value back takes the mark away, as long as the model keeps to it."""
    value = made.decision.value

    def has_it(given: Answer) -> bool:
        return not given.error and is_equal(value, value_at(given.output, field.path))

    if has_it(answer) and has_it(made.about()):
        return answer
    return _with_field(answer, field, value, [Evidence("edited", pointer_of(field.path))])


def _with_field(answer: Answer, field: Field, value: Any, evidence: list[Evidence]) -> Answer:
    others = [each for each in answer.evidence() if not field.covers(each.pointer)]
    return answer.with_output(with_value(answer.output, field.path, value), others + evidence)


def is_equal(one: Any, other: Any) -> bool:
    """In Python, True equals 1."""
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


@dataclass
class _Item:
    value: Any
    index: int | None = None
    """Its place in the model's list, unless a person added it."""
    corrections: dict[Path, Any] = field(default_factory=dict)
    is_deleted: bool = False
    followers: list[str] = field(default_factory=list)
    """The items that were added just after it."""

    @property
    def corrected(self) -> Any:
        pairs = self.corrections.items()
        return functools.reduce(lambda whole, pair: with_value(whole, *pair), pairs, self.value)


class _List:
    """A list that a person has edited. It is the one that they first saw, whatever came later."""

    def __init__(
        self, made: list[Made], path: Path, finish: Callable[[Answer], Answer] | None
    ) -> None:
        self._about = made[0].about()
        self._order = item_ids(items_of(self._about.output, path))
        self._about = finish(self._about) if finish else self._about
        values = enumerate(items_of(self._about.output, path))
        self._items = {n: _Item(v, at) for n, (at, v) in zip(self._order, values, strict=True)}
        self._instead: list[Any] = []
        """It holds the value that a person has put in place of the list, if that is no list."""
        for each in made:
            self._apply(each.decision)
        self.ids = self._ids()

    def laid_over(self, answer: Answer, field: Field) -> Answer:
        pointer, items = pointer_of(field.path), [self._items[name] for name in self.ids]
        groups = by_item(self._about.evidence(), field.path)
        evidence = [] if items else [Evidence("edited", pointer)]
        for at, item in enumerate(items):
            own = [] if item.index is None else groups.get(item.index, [])
            changed = [path for path, _ in leaves_of(item.corrected)] * (item.index is None) or [
                inner
                for inner, value in item.corrections.items()
                if not is_equal(value, value_at(item.value, inner))
            ]
            for inner in map(pointer_of, changed):
                own = [each for each in own if not f"{each.pointer}/".startswith(f"{inner}/")]
                own.append(Evidence("edited", inner))
            evidence += moved(own, f"{pointer}/{at}")
        value = [item.corrected for item in items]
        if self._instead:
            value, evidence = self._instead[0], [Evidence("edited", pointer)]
        deleted = len(items_of(self._about.output, field.path))
        deleted -= sum(item.index is not None for item in items)
        answer = _with_field(answer, field, value, evidence)
        return replace(answer, deleted_items=(answer.deleted_items or 0) + deleted or None)

    def has_deleted(self, item: str | None) -> bool:
        return item in self._items and self._items[item].is_deleted

    def _ids(self) -> list[str]:
        ids, stack = [], self._order[::-1]
        while stack:
            item = self._items[name := stack.pop()]
            ids += [] if item.is_deleted else [name]
            stack += item.followers
        return ids

    def _apply(self, decision: Decision) -> None:
        self._instead = []
        if decision.item is None:
            self._replace(decision.value)
        elif item := self._items.get(decision.item):
            item.is_deleted = decision.kind == "delete"
            if decision.kind == "add":
                item.value, item.corrections = decision.value, {}
            elif decision.kind == "correct":
                item.corrections[decision.inner] = decision.value
        elif decision.kind == "add":
            self._items[decision.item] = _Item(decision.value)
            before = self._items.get(decision.after or "")
            (before.followers if before else self._order).append(decision.item)

    def _replace(self, value: Any) -> None:
        """Take a whole new list. An item that stays as it was, or where it was, keeps its id."""
        self._instead = [] if isinstance(value, list) else [value]
        values, old = items_of(value, ()), self._ids()
        alike: defaultdict[bytes, deque[str]] = defaultdict(deque)
        for known in old:
            alike[digest(self._items[known].corrected)].append(known)
        found = [same.popleft() if (same := alike[digest(each)]) else None for each in values]
        free, items = set(old).difference(found), {}
        for at, (name, new, each) in enumerate(zip(found, item_ids(values), values, strict=True)):
            if name is None and len(old) == len(values) and old[at] in free:
                item = self._items[name := old[at]]
                is_object = isinstance(each, dict) and isinstance(item.value, dict)
                has_keys = is_object and each.keys() == item.value.keys()
                item.corrections = {(k,): v for k, v in each.items()} if has_keys else {(): each}
            while name is None and (new in self._items or new in items):
                new += "x"
            items[name or new] = replace(self._items[name], followers=[]) if name else _Item(each)
        self._items, self._order = items, list(items)
