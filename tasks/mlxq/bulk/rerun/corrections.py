"""A person's corrections, which are kept apart from the model's answers and laid over them."""

import copy
import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path as File
from typing import Any, Literal

from pydantic import BaseModel

from mlxq.bulk.fields import Field
from mlxq.bulk.rows import digest
from mlxq.bulk.run_folder import replace
from mlxq.bulk.template import prompt_cells
from mlxq.errors import SetupError
from mlxq.result import Path, pointer_of

_OF_THE_MODEL = ("confidence", "citations", "disagreements", "not_in_source", "ambiguous")


class Correction(BaseModel):
    """What a person has changed in one row."""

    input: dict[str, Any]
    twin: int = 0
    """How many rows with the very same cells come before this one."""
    values: list[tuple[Path, Any]] = []
    """An edit of a list's item stands for the whole list, as the model may reorder the items."""
    cells: list[str] = []
    """The JSON Pointer of each cell that was edited."""
    notes: dict[str, dict[str, Any]] = {}
    """The cells of the columns that were added to the table, by the row's item."""

    def set(self, path: Path, value: Any, cell: Path) -> None:
        self.values = [*(each for each in self.values if each[0] != path), (path, value)]
        self.cells = list(dict.fromkeys([*self.cells, pointer_of(cell)]))


class _Stored(BaseModel):
    version: Literal[1] = 1
    rows: list[Correction] = []
    table: str | None = None
    written: list[Correction] = []
    """The digest of the last table whose edits were read, and the corrections that it showed."""


class Corrections:
    def __init__(self, folder: File, template: str, fields: list[Field]) -> None:
        self._path, self._template, self._fields = folder / "corrections.json", template, fields
        stored = _Stored()
        try:
            if self._path.exists():
                stored = _Stored.model_validate(json.loads(self._path.read_bytes()))
        except ValueError:
            raise SetupError(f"{self._path} is damaged, or from a later mlxq") from None
        self.rows, self._table, self.written = stored.rows, stored.table, stored.written

    def begin_reading(self, table: str) -> None:
        """Call this with a table's digest as it was written, before its edits are read."""
        if table != self._table:
            self._table, self.written = table, copy.deepcopy(self.rows)

    def undo(self, table: str) -> None:
        """The table with this digest is again as it was written, so forget any edit of it."""
        if table == self._table and self.rows != self.written:
            self.rows = copy.deepcopy(self.written)
            self.save()

    def save(self) -> None:
        self.rows = [each for each in self.rows if each.values or each.notes]
        stored = _Stored(rows=self.rows, table=self._table, written=self.written)
        draft = self._path.with_suffix(".new")
        draft.write_text(json.dumps(stored.model_dump(), default=str))
        replace(draft, self._path)

    def clear(self) -> None:
        self.rows, self._table, self.written = [], None, []
        self._path.unlink(missing_ok=True)

    def placed(
        self, inputs: Iterable[dict[str, Any]], corrections: list[Correction] | None = None
    ) -> dict[int, Correction]:
        """Find the row of each of these corrections, or of `rows`, wherever it has moved.

        That is the row with the same cells or, failing that, the likest one with the same prompt.
        """
        if not (corrections := self.rows if corrections is None else corrections):
            return {}
        waiting = {(digest(each.input), each.twin): each for each in corrections}
        wanted, prompts = {key for key, _ in waiting}, {self._prompt(c.input) for c in corrections}
        twins: Counter[bytes] = Counter()
        alike: defaultdict[bytes, dict[int, dict[str, Any]]] = defaultdict(dict)
        found = {}
        for place, cells in enumerate(inputs):
            if (key := digest(cells)) in wanted:
                twins[key] += 1
            if correction := waiting.pop((key, twins[key] - 1), None):
                found[place] = correction
            elif (prompt := self._prompt(cells)) in prompts:
                alike[prompt][place] = cells
        for correction in waiting.values():
            if rows := alike[self._prompt(correction.input)]:
                same = {
                    at: sum(c.get(k) == v for k, v in correction.input.items())
                    for at, c in rows.items()
                }
                del rows[place := max(same, key=same.__getitem__)]
                found[place] = correction
        return found

    def applied(self, rest: dict[str, Any], correction: Correction | None) -> dict[str, Any]:
        """Return a line as the table shows it, without the model's marks on an edited value."""
        if correction is None:
            return rest
        rest = rest | ({"notes": correction.notes} if correction.notes else {})
        edited = [each for each in self._fields if any(map(each.covers, correction.cells))]
        if not edited:
            return rest
        for path, value in correction.values:
            rest["output"] = with_value(rest["output"], path, value)
        for key in filter(rest.get, _OF_THE_MODEL):
            kept = [at for at in rest[key] if not any(each.covers(at) for each in edited)]
            rest[key] = kept if isinstance(rest[key], list) else {at: rest[key][at] for at in kept}
        if len(edited) == len(self._fields):
            rest["error"] = None
        return rest | {
            "edited": [at for at in correction.cells if any(f.covers(at) for f in edited)]
        }

    def _prompt(self, cells: dict[str, Any]) -> bytes:
        return digest(prompt_cells(self._template, cells) or cells)


def with_value(whole: Any, path: Path, value: Any) -> Any:
    """Return a copy of a JSON value with another at a path, and with whatever leads there."""
    if not path:
        return value
    key, *inner = path
    if isinstance(key, int):
        items = list(whole) if whole and isinstance(whole, list) else [whole or None]
        items[key] = with_value(items[key], tuple(inner), value)
        return items
    members = whole if isinstance(whole, dict) else {}
    return members | {key: with_value(members.get(key), tuple(inner), value)}
