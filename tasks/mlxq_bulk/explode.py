"""Turns a line into one line for each item of a list, with that item's own evidence."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mlxq.errors import SetupError
from mlxq.result import pointer_of, with_leaves
from mlxq_bulk.fields import Field, fields_of
from mlxq_bulk.journal import Entries, line_of
from mlxq_bulk.plans.plan import Plan
from mlxq_bulk.tally import Tally

_BY_POINTER = (
    "confidence",
    "citations",
    "printed",
    "disagreements",
    "not_in_source",
    "ambiguous",
    "edited",
)


def list_named(name: str, schema: dict[str, Any] | None) -> Field:
    lists = [each for each in fields_of(schema) if each.kind is list]
    alike = (each for each in lists if each.name.casefold() == name.strip().casefold())
    if found := min(alike, key=lambda each: each.name != name, default=None):
        return found
    names = ", ".join(each.name for each in lists) or "none; add one, as in items:{name, qty:int}[]"
    raise SetupError(f"--explode: {name!r} is not a list of the schema. Its lists are: {names}")


def exploded(rest: dict[str, Any], field: Field) -> Iterator[dict[str, Any]]:
    """Yield lines in which the item stands where the list stood. A row with no items keeps one."""
    pointer, items = pointer_of(field.path), field.value(rest["output"])
    if not items:
        yield {"item": None} | rest | {"output": with_leaves(rest["output"], {pointer: None})}
        return
    items = items if isinstance(items, list) else [items]  # A correction may be any text.
    evidence = {key: _by_item(rest[key], pointer) for key in _BY_POINTER if rest.get(key)}
    others = with_leaves(rest["output"], {pointer: None})
    for index, item in enumerate(items):
        line = {"item": index + 1} | rest | {"output": with_leaves(others, {pointer: item})}
        for key, groups in evidence.items():
            line[key] = type(rest[key])(groups[None] | groups[index])
        yield line


def _by_item(entries: Any, pointer: str) -> defaultdict[int | None, dict[str, Any]]:
    """Group the entries by the item that they are about, under pointers without its index."""
    groups: defaultdict[int | None, dict[str, Any]] = defaultdict(dict)
    for leaf, entry in (entries if isinstance(entries, dict) else dict.fromkeys(entries)).items():
        if leaf.startswith(f"{pointer}/"):
            index, slash, inner = leaf.removeprefix(f"{pointer}/").partition("/")
            groups[int(index)][pointer + slash + inner] = entry
        else:
            groups[None][leaf] = entry
    return groups


class ExplodedLines:
    """JSONL that has a line for each item. Like a table, it is written once the run has ended."""

    def __init__(self, plan: Plan, field: Field) -> None:
        self._plan, self._field = plan, field

    def check(self, rows: int, columns: list[str]) -> None:
        """JSONL holds any number of both."""

    def write(self, entries: Entries, path: Path, tally: Tally) -> None:
        with path.open("wb") as file:
            for index, row, rest in entries():
                head = self._plan.head(index, row)
                file.writelines(line_of(head, each) for each in exploded(rest, self._field))
