"""Converts the dates and amounts that an answer has as printed, and leaves its other text alone.

So what is converted of an unfinished answer is always the start of the finished one.
"""

import functools
import json
from collections.abc import Iterator
from typing import Any

from mlxq.errors import JobError
from mlxq.partial import Leaf, PartialJson
from mlxq.result import Path, Printed, leaves_of, pointer_of, with_leaves
from mlxq.values.copies.reading import Copies
from mlxq_worker.engine.grammar.schema.convert import to_ebnf
from mlxq_worker.engine.grammar.schema.document import Document, read_document
from mlxq_worker.engine.grammar.schema.leaf_shapes import LeafShapes
from mlxq_worker.engine.grammar.schema.leaf_values import LeafValue
from mlxq_worker.engine.grammar.schema.validate import parse_answer, shown_path

_copies = functools.lru_cache(maxsize=16)(Copies)


class Conversion:
    def __init__(
        self,
        schema: str,
        text: str,
        source: str,
        locale: str | None,
        is_whole: bool,
        earlier: str = "",
    ) -> None:
        self._schema, self._text = schema, text
        self._answer = PartialJson.of(text, is_whole)
        self._shapes = LeafShapes(read_document(schema).root, self._answer)
        self._copies = _copies(source, locale, earlier)
        self._printed: dict[str, Printed] = {}
        self._changes: list[tuple[Leaf, Any]] = []

    def settled(self, start: int) -> dict[str, Any]:
        """Convert an unfinished answer from an offset up to the first value that is not certain.

        Return that `text`, the offset of its `end`, and whether that is in a string which `is_free`
        to go on as the model writes it.
        """
        end, last = len(self._text), self._answer.leaves[-1:]
        for leaf, value in self._open_to_change(start):
            is_ready = leaf.is_finished and self._shapes.is_settled(leaf.path)
            if not (is_ready and self._convert(leaf, value)):
                end = leaf.start
                break
        is_free = end == len(self._text) and any(e.value == "" and not e.is_finished for e in last)
        return {"text": self._spliced(start, end), "end": end, "is_free": is_free, **self._marks()}

    def whole(self, rewrite: str | None) -> dict[str, Any]:
        """Return the answer's `text` with its types, and its `printed` leaves.

        If some leaves cannot be read, return those that are `open`, and a schema to `ask` under,
        which dictates the others. The model's answer to that is the `rewrite`. If `ask` is None,
        the model has to write the whole answer afresh.
        """
        parse_answer("{}", self._text)
        unread = [pair for pair in self._open_to_change(0) if not self._convert(*pair)]
        if unread and rewrite is None and not any(value.says_none for _, value in unread):
            schemas = {pointer_of(leaf.path): value.schema for leaf, value in unread}
            return self._asking(schemas)
        given = dict(leaves_of(json.loads(rewrite or "null")))
        for leaf, value in sorted(unread, key=lambda pair: not pair[1].says_none):
            printed = None if value.says_none else value.rewritten(given.get(leaf.path))
            if not printed or not (printed.readings or value.may_be_null):
                raise self._no_value(leaf, is_absent=not printed)
            self._record(leaf, printed)
        text = self._spliced(0, len(self._text))
        try:
            parse_answer(self._schema, text)
        except JobError:
            if not self._printed:  # Nothing was converted, so writing it with types cannot help.
                raise
            return {"ask": None, "open": [], **self._marks()}
        return {"text": text, **self._marks()}

    def afresh(self, earlier: dict[str, Any]) -> dict[str, Any]:
        """Mark each value of a typed answer that its `earlier` copy or the source contradicts."""
        parse_answer(self._schema, self._text)
        for leaf, value in self._open_to_change(0):
            pointer, now = pointer_of(leaf.path), value.read()
            before = Printed(**earlier[pointer]) if pointer in earlier else None
            if before and before.readings[:1] == [leaf.value]:
                self._printed[pointer] = before
            elif before or (now and (now.ambiguous or now.readings[0] != leaf.value)):
                text = before.text if before else str(leaf.value)
                marks: Any = {"ambiguous": True, "reason": "rewritten"}
                self._printed[pointer] = Printed(text=text, readings=[leaf.value], **marks)
        return {"text": self._text, **self._marks()}

    def _open_to_change(self, start: int) -> Iterator[tuple[Leaf, LeafValue]]:
        for leaf in self._answer.leaves:
            if leaf.start >= start and leaf.value is not None:
                value = LeafValue(
                    leaf,
                    self._text[leaf.start : leaf.end],
                    self._shapes.at(leaf.path),
                    self._copies,
                )
                if value.may_change or (
                    self._answer.open
                    and value.may_be_read
                    and not self._shapes.is_settled(leaf.path)
                ):
                    yield leaf, value

    def _convert(self, leaf: Leaf, value: LeafValue) -> bool:
        """Return whether the leaf has a value now."""
        if printed := value.read():
            is_unchanged = printed.readings == [leaf.value] and not printed.ambiguous
            if not is_unchanged:
                self._record(leaf, printed)
        elif not isinstance(leaf.value, str):  # The text prints a value that the schema forbids.
            marks: Any = {"ambiguous": True, "reason": "miscopied"}
            self._record(
                leaf,
                Printed(text=self._text[leaf.start : leaf.end], readings=[leaf.value], **marks),
            )
        elif value.says_none and value.may_be_null:
            self._changes.append((leaf, None))
        else:
            return False
        return True

    def _record(self, leaf: Leaf, printed: Printed) -> None:
        self._printed[pointer_of(leaf.path)] = printed
        if (value := next(iter(printed.readings), None)) != leaf.value:
            self._changes.append((leaf, value))

    def _spliced(self, start: int, end: int) -> str:
        pieces = []
        for leaf, value in sorted(self._changes, key=lambda change: change[0].start):
            pieces += [self._text[start : leaf.start], json.dumps(value)]
            start = leaf.end
        return "".join([*pieces, self._text[start:end]])

    def _marks(self) -> dict[str, Any]:
        return {"printed": {at: each.model_dump() for at, each in self._printed.items()}}

    def _asking(self, schemas: dict[str, Any]) -> dict[str, Any]:
        changes = {pointer_of(leaf.path): value for leaf, value in self._changes}
        above = {at[:end] for at in schemas for end, mark in enumerate(at) if mark == "/"}
        ask = _dictating(with_leaves(self._answer.value, changes), (), schemas, above)
        try:
            to_ebnf(Document(ask))
        except JobError:
            ask = None
        return {"ask": ask, "open": list(schemas), **self._marks()}

    def _no_value(self, leaf: Leaf, is_absent: bool) -> JobError:
        place = shown_path(
            leaf.path, lambda key: json.dumps(key, ensure_ascii=False) in self._schema
        )
        cause = (
            "the model found no value"
            if is_absent
            else "the model's copy cannot be read as a value"
        )
        return JobError("value_unreadable", f"{cause} for {place}, which cannot be null")


def _dictating(value: Any, path: Path, unread: dict[str, Any], above: set[str]) -> Any:
    """Return a schema that only this value meets, except at the pointers that `unread` has."""
    if (pointer := pointer_of(path)) in unread:
        return unread[pointer]
    if pointer not in above:
        return {"const": value}
    if isinstance(value, dict):
        members = {k: _dictating(inner, (*path, k), unread, above) for k, inner in value.items()}
        return {"type": "object", "properties": members, "required": list(members)}
    items = [_dictating(inner, (*path, at), unread, above) for at, inner in enumerate(value)]
    return {"type": "array", "prefixItems": items, "minItems": len(items)}
