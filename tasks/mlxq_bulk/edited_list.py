"""Applies a person's decisions to the items of one list."""

import functools
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from mlxq.result import leaves_of, pointer_of
from mlxq_bulk.answer import Answer, Evidence, by_item, moved
from mlxq_bulk.decisions import (
    Decision,
    Made,
    Path,
    is_equal,
    item_ids,
    items_of,
    with_field,
)
from mlxq_bulk.fields import Field, value_at, with_value
from mlxq_bulk.rows import digest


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


class EditedList:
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
        answer = with_field(answer, field, value, evidence)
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
