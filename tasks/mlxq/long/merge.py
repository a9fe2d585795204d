"""Merges the answers of a text's parts into one, and keeps the evidence for each value."""

from collections import defaultdict
from typing import Any

from mlxq.long.lists import each_once, joined, made_up
from mlxq.long.support import Part, Said
from mlxq.result import Candidate, Citation, Path, Printed, leaves_of, pointer_of
from mlxq.schemas import Subschemas, list_of, listed_values, named_types

MAX_CANDIDATES = 5

_ABSENT = object()


class Merge:
    def __init__(
        self, schema: dict[str, Any], parts: list[Part], looks: list[tuple[Path, Part]]
    ) -> None:
        """Each of `looks` counts only for the field at its path."""
        self._looks = looks
        self._subschemas = Subschemas(schema)
        self.confidence: dict[str, float] = {}
        self.citations: dict[str, Citation | None] = {}
        self.printed: dict[str, Printed] = {}
        self.disagreements: dict[str, list[Candidate]] = {}
        self.doubts: list[Path] = []
        """The strings, numbers and dates that no part has found after the words of their key."""
        self.missing: list[str] = []
        """The fields that the schema requires, and that no part holds."""
        self.answer = self._merged([Said(each, (), each.result.parsed) for each in parts], (), True)

    def _merged(self, said: list[Said], path: Path, is_required: bool) -> Any:
        nodes = self._subschemas.at(path)
        types = named_types(nodes)
        if types & {"string", "number", "integer"} and not listed_values(nodes):
            self.doubts += [] if any(each.follows_key for each in said) else [path]
            said = said + [each for at, part in self._looks if at == path for each in part.at(path)]
        filled = [each for each in said if not each.is_blank]
        if not filled and "null" in types:
            return self._nothing(None, said, path)
        if not filled and not is_required:
            return _ABSENT
        values = [each.value for each in filled or said if each.value is not None]
        if values and all(isinstance(each, dict) for each in values) and not _is_union(nodes):
            return self._members([each for each in said if isinstance(each.value, dict)], path)
        is_tuple = any("prefixItems" in n or isinstance(n.get("items"), list) for n in nodes)
        is_list = all(isinstance(each, list) for each in values) if values else "array" in types
        if is_list and not is_tuple:
            return self._items(filled, path) or self._nothing([], said, path)
        if filled:
            return self._best(filled, path)
        self.missing += [".".join(map(str, path)) or "the answer"] if types else []
        return self._nothing(None, said, path)

    def _members(self, said: list[Said], path: Path) -> dict[str, Any]:
        nodes = self._subschemas.at(path)
        required = {key for node in nodes for key in list_of(node.get("required"))}
        by_key = defaultdict(list)
        for each in said:
            for key in each.value:
                by_key[key].append(each.inner(key))
        merged = {k: self._merged(inner, (*path, k), k in required) for k, inner in by_key.items()}
        members = {key: value for key, value in merged.items() if value is not _ABSENT}
        return members or self._nothing({}, said, path)

    def _items(self, lists: list[Said], path: Path) -> list[Any]:
        nodes = self._subschemas.at(path)
        # A choice is the model's own judgement, which no text needs to spell out.
        choices = listed_values(inner := self._subschemas.at((*path, 0)))
        dropped = [] if choices else made_up(lists)
        if shown := list({each.spelling: each for each in dropped}.values()):
            self.disagreements[pointer_of(path)] = [e.candidate for e in shown[:MAX_CANDIDATES]]
        left_out = set(dropped)
        kept = [each for each in lists if each not in left_out]
        are_unique = any(node.get("uniqueItems") for node in nodes)
        is_set = choices and (are_unique or (_are_labels(inner) and not _means_repeats(nodes)))
        items = each_once(kept) if is_set else joined(kept, are_unique)
        return [self._take(item, (*path, index)) for index, item in enumerate(items)]

    def _best(self, said: list[Said], path: Path) -> Any:
        alike = defaultdict(list)
        for each in said:
            alike[each.spelling].append(each)
        bests = {max(group, key=lambda each: each.support): len(group) for group in alike.values()}
        ranked = sorted(bests, key=lambda each: (each.support, bests[each]), reverse=True)
        if all(isinstance(each.value, bool) for each in ranked):
            # A part that lacks the clause answers false, however sure it is.
            ranked.sort(key=lambda each: not each.value)
        if len(ranked) > 1:
            self.disagreements[pointer_of(path)] = [e.candidate for e in ranked[:MAX_CANDIDATES]]
        return self._take(ranked[0], path)

    def _take(self, said: Said, path: Path) -> Any:
        result = said.part.result
        for inner, _ in leaves_of(said.value):
            old, new = pointer_of((*said.path, *inner)), pointer_of((*path, *inner))
            self.citations[new] = said.part.citations[old]
            self.confidence[new] = (result.confidence or {}).get(old, 0)
            if result.printed and old in result.printed:
                self.printed[new] = result.printed[old]
        return said.value

    def _nothing(self, value: Any, said: list[Said], path: Path) -> Any:
        """That no part holds a field is as sure as the least sure part."""
        self.citations[pointer_of(path)] = None
        self.confidence[pointer_of(path)] = min((each.confidence for each in said), default=0)
        return value


def _are_labels(nodes: list[dict[str, Any]]) -> bool:
    """Return whether a value can only be a listed string or null."""
    branches = [
        branch
        for node in nodes
        for branch in list_of(node.get("anyOf")) + list_of(node.get("oneOf"))
        if isinstance(branch, dict) and not listed_values([branch])
    ]
    are_strings = all(isinstance(value, str | None) for value in listed_values(nodes))
    return are_strings and named_types(branches) <= {"null"}


def _means_repeats(nodes: list[dict[str, Any]]) -> bool:
    """This is the rule by which a worker's grammar lets a list repeat a label."""
    counts = (node.get(keyword, 0) for node in nodes for keyword in ("minItems", "minContains"))
    return any(node.get("uniqueItems") is False for node in nodes) or any(n > 1 for n in counts)


def _is_union(nodes: list[dict[str, Any]]) -> bool:
    """Return whether an object has one of several shapes, whose keys must not be mixed."""
    return any(
        sum(branch != {"type": "null"} for branch in list_of(node.get(keyword))) > 1
        for node in nodes
        for keyword in ("anyOf", "oneOf")
        if "properties" not in node
    )
