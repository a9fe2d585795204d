"""A person's corrections, which are kept apart from the model's answers and laid over them."""

import contextlib
import copy
import json
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Set
from pathlib import Path as File
from typing import Any, Literal

from pydantic import BaseModel

from mlxq.errors import SetupError
from mlxq.result import Path, pointer_of
from mlxq_bulk.fields import Field
from mlxq_bulk.notes import Notes
from mlxq_bulk.rows import digest
from mlxq_bulk.run_folder import replace
from mlxq_bulk.template import prompt_cells

log = logging.getLogger("mlxq.bulk")

_OF_THE_MODEL = ("confidence", "citations", "disagreements", "not_in_source", "ambiguous")


class Correction(BaseModel):
    """What a person has changed in one row."""

    input: dict[str, Any]
    twin: int = 0
    """How many rows with the very same cells come before this one."""
    shares_prompt: bool = False
    """Whether another row has its prompt, so that only its other cells tell which row it is."""
    values: list[tuple[Path, Any]] = []
    """An edit of a list's item stands for the whole list, as the model may reorder the items."""
    cells: list[str] = []
    """The JSON Pointer of each cell that was edited."""
    notes: Notes = {}

    def set(self, root: Path, cell: Path, value: Any, output: Any) -> None:
        """`root` is the cell's path or, for an item's cell, that of its list in `output`."""
        whole = dict(self.values).get(root, value_at(output, root))
        whole = with_value(whole, cell[len(root) :], value)
        self.values = [*(each for each in self.values if each[0] != root), (root, whole)]
        self.cells = list(dict.fromkeys([*self.cells, pointer_of(cell)]))

    def undo(self, root: Path, cell: Path, output: Any, before: "Correction | None") -> None:
        """Put a cell back as it is in `output`, which was written with the correction `before`."""
        self.set(root, cell, value_at(output, cell), output)
        if not (before and pointer_of(cell) in before.cells):
            self.cells.remove(pointer_of(cell))
        if not any(_is_within(each, root) for each in self.cells):
            self.values = [each for each in self.values if each[0] != root]


class _Stored(BaseModel):
    version: Literal[1] = 1
    rows: list[Correction] = []
    table: str | None = None
    written: list[Correction] = []
    """The digest of the last table whose edits were read, and the corrections that it showed."""


class Corrections:
    def __init__(self, folder: File, template: str, fields: list[Field]) -> None:
        self._path, self._template = folder / "corrections.json", template
        self._fields = {each.path for each in fields}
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
        """Forget the corrections. Their file is set aside, as no run can make it again."""
        if self.rows:
            aside = self._path.with_stem(time.strftime("corrections-%Y%m%d-%H%M%S"))
            self._path.replace(aside)
            log.warning(
                "The corrections of %d row(s) are set aside in %s. To have them back, "
                "rename that file to %s after this run, and give --update.",
                *(len(self.rows), aside, self._path.name),
            )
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
            rows = alike[self._prompt(correction.input)]
            if fit := {at: cells for at, cells in rows.items() if _may_be(correction, cells)}:
                same = {
                    at: sum(c.get(k) == v for k, v in correction.input.items())
                    for at, c in fit.items()
                }
                del rows[place := max(same, key=same.__getitem__)]
                found[place] = correction
        return found

    def pin(self, placed: dict[int, Correction], inputs: Iterable[dict[str, Any]]) -> None:
        """Note in each correction what its row is known by. `inputs` is read to its end."""
        twins: Counter[bytes] = Counter()
        prompts: Counter[bytes] = Counter()
        wanted = {self._prompt(each.input) for each in placed.values()}
        for place, cells in enumerate(inputs):
            if (prompt := self._prompt(cells)) in wanted:
                if correction := placed.get(place):
                    correction.input, correction.twin = cells, twins[digest(cells)]
                twins[digest(cells)] += 1
                prompts[prompt] += 1
        for correction in placed.values():
            correction.shares_prompt = prompts[self._prompt(correction.input)] > 1

    def applied(
        self, rest: dict[str, Any], correction: Correction | None, fields: Set[Path] | None = None
    ) -> dict[str, Any]:
        """Return a line as a table shows it, without the model's marks on an edited value.

        A value waits if its path is none of the table's `fields`, by default the schema's.
        """
        if correction is None:
            return rest
        fields = fields or self._fields
        rest = rest | ({"notes": correction.notes} if correction.notes else {})
        if not (values := {path: value for path, value in correction.values if path in fields}):
            return rest

        def is_edited(leaf: str) -> bool:
            """A leaf may also stand for a null parent of the field."""
            return any(_is_within(leaf, p) or pointer_of(p).startswith(f"{leaf}/") for p in values)

        for path, value in values.items():
            rest["output"] = with_value(rest["output"], path, value)
        for key in filter(rest.get, _OF_THE_MODEL):
            kept = [at for at in rest[key] if not is_edited(at)]
            rest[key] = kept if isinstance(rest[key], list) else {at: rest[key][at] for at in kept}
        if len(values) == len(fields):
            rest["error"] = None
        cells = [at for at in correction.cells if any(_is_within(at, path) for path in values)]
        return rest | {"edited": cells}

    def _prompt(self, cells: dict[str, Any]) -> bytes:
        return digest(prompt_cells(self._template, cells) or cells)


def _may_be(correction: Correction, cells: dict[str, Any]) -> bool:
    """A row may have changed its other cells, unless those told it from another with its prompt."""
    differs = any(cells.get(name, cell) != cell for name, cell in correction.input.items())
    return not (correction.shares_prompt and differs)


def _is_within(pointer: str, path: Path) -> bool:
    return f"{pointer}/".startswith(f"{pointer_of(path)}/")


def value_at(whole: Any, path: Path) -> Any:
    with contextlib.suppress(LookupError, TypeError):
        for key in path:
            whole = whole[key]
        return whole
    return None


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
