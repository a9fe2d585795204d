"""Reads a cell that a person has typed as the value that the schema asks for."""

from decimal import Decimal
from typing import Any

from mlxq.job import Job
from mlxq.result import Path
from mlxq.schemas import Subschemas, listed_values, named_types
from mlxq.text import as_text, folded
from mlxq.values.printed import kind_of, read
from mlxq_bulk.rows import unpacked
from mlxq_bulk.template import ColumnError
from mlxq_bulk.writers.delimited import FORMULA

TRUTHS = {
    **dict.fromkeys(("true", "yes", "1", "wahr", "vrai", "verdadero", "verdadeiro", "vero"), True),
    **dict.fromkeys(("waar", "sant", "sann", "sand", "prawda", "истина"), True),
    **dict.fromkeys(("false", "no", "0", "falsch", "faux", "falso", "onwaar", "falskt"), False),
    **dict.fromkeys(("usann", "falsk", "fałsz", "ложь"), False),
}
"""A spreadsheet saves a truth in its user's language."""
_ABSENT = object()


def says_none(cell: Any) -> bool:
    """Return whether a cell says that there is no value. A blank one says nothing."""
    return isinstance(cell, str) and folded(cell) in ("none", "null", "(none)")


def unguarded(cell: Any) -> Any:
    """Remove the mark that keeps a cell of our CSV from opening as a formula."""
    is_guarded = isinstance(cell, str) and cell.startswith("'") and FORMULA.match(cell[1:])
    return cell[1:] if is_guarded else cell


class CellReader:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._subschemas = Subschemas(job.json_schema or {})

    def value(self, value: Any, path: Path, is_required: bool = True) -> Any:
        """Raises `ColumnError` if the value does not fit, or has two readings."""
        nodes = self._subschemas.at(path)
        types, listed = named_types(nodes), listed_values(nodes)
        name = ".".join(map(str, path)) or "the answer"
        is_none = says_none(value) and folded(value) not in map(folded, map(as_text, listed))
        if path and (is_blank(value) or (is_none and types & {"null", "array"})):
            if "null" in types:
                return None
            if "array" in types or not is_required or (value == "" and not self.kind(path)):
                return [] if "array" in types else value if is_required else _ABSENT
            raise ColumnError(f"{name} is missing or empty, and the schema needs a value")
        if isinstance(value, str) and "string" not in types and types & {"array", "object"}:
            value = unpacked(value, is_list="array" in types)
        if isinstance(value, dict):
            return self._members(value, path, nodes)
        if isinstance(value, list):
            return [self.value(item, (*path, index)) for index, item in enumerate(value)]
        readings = self._readings(value, path, types, listed)
        if len(readings) != 1:
            cause = "is ambiguous: give --locale" if readings else "does not fit the schema"
            raise ColumnError(f"{name} is {as_text(value)!r:.100}, which {cause}")
        return readings[0]

    def _members(
        self, given: dict[str, Any], path: Path, nodes: list[dict[str, Any]]
    ) -> dict[str, Any]:
        described = [node for node in nodes if isinstance(node.get("properties"), dict)]
        # Among the branches of a union, the keys that were given have to do.
        keys = list(described[0]["properties"]) if len(described) == 1 else list(given)
        required = described[0].get("required", ()) if len(described) == 1 else keys
        values = {folded(key): value for key, value in given.items()}
        members = {
            key: self.value(values.get(folded(key)), (*path, key), key in required) for key in keys
        }
        return {key: value for key, value in members.items() if value is not _ABSENT}

    def _readings(self, value: Any, path: Path, types: set[str], listed: list[Any]) -> list[Any]:
        text = as_text(value).strip()
        if alike := [each for each in listed if folded(as_text(each)) == folded(text)]:
            return alike[:1]
        if kind := self.kind(path):
            is_typed = isinstance(value, int | float | Decimal)
            return read(text, kind, "en_US" if is_typed else self._job.locale).likely
        if "boolean" in types and folded(text) in TRUTHS:
            return [TRUTHS[folded(text)]]
        if listed or (types and "string" not in types):
            return []
        return [text if types else value]

    def kind(self, path: Path) -> str | None:
        return next(filter(None, map(kind_of, self._subschemas.at(path))), None)


def is_blank(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(is_blank, value.values()))
    return not as_text(value).strip()
