"""Checks a row of an audit's sample by its known answers, in place of a person."""

from collections import defaultdict
from typing import Any

from mlxq.text import as_json, folded
from mlxq_bulk.answer import Answer
from mlxq_bulk.audit.sample import NotKnown
from mlxq_bulk.decisions import items_of
from mlxq_bulk.doubts.values import Shape, Slot
from mlxq_bulk.equality import Rules, is_same
from mlxq_bulk.fields import value_at
from mlxq_bulk.plans.extraction import ExtractionPlan
from mlxq_bulk.rows import Row
from mlxq_bulk.scoring.score import Scorer


class Known:
    def __init__(self, gold: list[Any], plan: ExtractionPlan) -> None:
        self.scorer, self._shape = Scorer(gold, plan, only_checked=True), Shape(plan)
        self._locale, self._rules = plan.job.locale, Rules.of(plan.scoring)

    def are_wrong(self, row: Row, answer: Answer) -> list[bool]:
        """Return a verdict on each value. Raises `NotKnown` unless every one is known."""
        known, found = self.scorer.known(row), []
        for slot in self._shape.slots_of(answer):
            field = slot.field
            if field not in known and not self._is_of_another_class(known, slot):
                raise NotKnown(slot.name)
            if field not in known:
                size = len(items_of(answer.output, field.path)) if slot.is_list else 0
                found += [True] * (size * len(self._shape.of_items.get(field.path, ())) + 1)
            elif slot.is_list:
                found += self._of_list(slot, items_of(answer.output, field.path), known[field])
            else:
                found.append(not self._is_same(slot, field.value(answer.output), known[field]))
        return found

    def _is_of_another_class(self, known: dict[Any, Any], slot: Slot) -> bool:
        """A row that is in the wrong class has fields to which there is no right answer."""
        right = Answer({each.path[0]: value for each, value in known.items() if each.path})
        return slot not in self._shape.slots_of(right) and self._shape.has_class(right)

    def _of_list(self, whole: Slot, items: list[Any], known: Any) -> list[bool]:
        """Pair the items that agree most. One that agrees in less than half is another item."""
        slots, known = self._shape.of_items[whole.field.path], items_of(known, ())
        rights = [[_inner(each, slot) for slot in slots] for each in known]
        verdicts, free = dict[int, list[bool]](), set(range(len(rights)))
        spelled = defaultdict(list)
        for number, right in enumerate(rights):
            spelled[folded(as_json(right))].append(number)
        given = [[value_at(item, slot.inner) for slot in slots] for item in items]

        def differences(at: int, number: int) -> list[bool]:
            return [
                not self._is_same(*e) for e in zip(slots, given[at], rights[number], strict=True)
            ]

        for at, own in enumerate(given):  # Most items are spelled alike, and need no search.
            if (alike := spelled[folded(as_json(own))]) and not any(differences(at, alike[-1])):
                verdicts[at] = [False] * len(slots)
                free.remove(alike.pop())
        pairs = ((at, number) for at in range(len(items)) if at not in verdicts for number in free)
        near = [(sum(wrong := differences(*pair)), *pair, wrong) for pair in pairs]
        for count, at, number, wrong in sorted(near):
            if count <= len(slots) // 2 and at not in verdicts and number in free:
                verdicts[at] = wrong
                free.remove(number)
        of_items = (verdicts.get(at, [True] * len(slots)) for at in range(len(items)))
        return [*(wrong for each in of_items for wrong in each), bool(free)]

    def _is_same(self, slot: Slot, given: Any, known: Any) -> bool:
        return is_same(given, known, slot.kind, self._locale, self._rules.within(slot.name))


def _inner(item: Any, slot: Slot) -> Any:
    for key in slot.inner:
        members = {folded(k): v for k, v in item.items()} if isinstance(item, dict) else {}
        if item is not None and folded(key) not in members:
            raise NotKnown(slot.name)
        item = item[key] if members and key in item else members.get(folded(key))
    return item
