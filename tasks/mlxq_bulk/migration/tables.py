"""Records what the last tables of a run of version 1 showed, with the corrections that they had."""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from mlxq.files import digest_of_file
from mlxq.result import pointer_of
from mlxq.text import folded
from mlxq_bulk.answer import DOUBT, Answer, Evidence
from mlxq_bulk.database.answers import digest_of
from mlxq_bulk.database.exports import APPROVED, Export, Exports, Layout
from mlxq_bulk.database.view import Entry, View
from mlxq_bulk.decisions import with_field
from mlxq_bulk.fields import Field, fields_of, value_at
from mlxq_bulk.migration import corrections
from mlxq_bulk.migration.folder import OldFolder, OldLayout, OldLine, read_json
from mlxq_bulk.migration.inference import inferred_schema
from mlxq_bulk.plans.extraction import ExtractionPlan
from mlxq_bulk.reviewed import Review, review
from mlxq_bulk.rows import Row
from mlxq_bulk.tally import Tally
from mlxq_bulk.template import ColumnError, find_columns
from mlxq_bulk.writers import free_name
from mlxq_bulk.writers.contents import Contents
from mlxq_bulk.writers.table import Table

_FIRST_MARKS = ("error", "cut_off", "lowest_confidence", "not_in_source")

RowsOf = Callable[[Iterable[OldLine]], Iterator[tuple[int, Row, bytes]]]
"""It gives the id, the row and the answer of each line."""


class OldTables:
    def __init__(self, view: View, old: OldFolder, rows: RowsOf, has_files: bool) -> None:
        self._view, self._db, self._plan = view, view.db, view.plan
        self._old, self._rows, self._has_files = old, rows, has_files

    def take(self) -> None:
        """Record what the last tables showed, and store the corrections that they had."""
        old, view, state = self._old, self._view, self._old.state
        kept = corrections.OldCorrections()
        if (path := old.path / "corrections.json").exists():
            kept = kept.model_validate(read_json(path))
        fields = state.layout or OldLayout(
            fields={each.name: each.path for each in self._plan.fields}
        )
        shown = Layout(fields=fields.fields, exploded=fields.exploded)
        was_read = bool(state.tables) and kept.table == state.tables[-1]
        written = corrections.rows_of(
            kept.written if was_read else kept.rows, view, self._has_files
        )
        latest = corrections.rows_of(kept.rows, view, self._has_files) if was_read else written
        for row_id, each in written.items():
            corrections.store(view, row_id, each, None, shown)
        export = None
        for name in ("earlier.jsonl", None, "shown.jsonl") if state.tables else ():
            if name is None or (old.path / name).exists():
                layout = state.earlier_layout if name == "earlier.jsonl" else state.layout
                export = self._record(layout, name)
        if export:
            for export.digest in state.tables:  # A kill may have left either of the last two.
                Exports(self._db).save(export)
            if (own := digest_of_file(old.output)) in state.tables:
                export.digest = own
                Exports(self._db).save(export)
        if was_read and export and digest_of_file(old.output) not in state.tables:
            for row_id in written | latest:
                now = latest.get(row_id) or corrections.Correction(input={})
                corrections.store(view, row_id, now, written.get(row_id), shown, export.number)

    def _record(self, old: OldLayout | None, lines: str | None) -> Export:
        view, exports, export = self._view, Exports(self._db), Export(path="", digest="")
        columns: dict[str, Any] = {}

        def entries() -> Iterator[Entry]:
            for row_id, row, line in self._rows(self._old.lines(lines)):
                columns.update(row.cells)
                made = view.decisions(row_id, row_id, row)
                answer = Answer.decode(line)
                if old is None and isinstance(self._plan, ExtractionPlan):
                    with contextlib.suppress(
                        ColumnError
                    ):  # 7766342 cited only as it wrote a table.
                        answer = self._plan.cited(answer, row)
                found = review(answer, made, fields, lambda answer: answer)
                if not (old and old.exploded is not None):
                    found.answer = _with_whole_lists(found, fields)
                yield Entry(0, row_id, row_id, row, line, found, bool(made))

        schema = self._schema(old)
        fields = fields_of(schema)
        exports.save(export)
        if isinstance(self._plan, ExtractionPlan):
            recorded = functools.partial(exports.recording, export, entries())
            export.lines = sum(1 for _ in self._table(self._plan, old, schema, recorded).lines())
            export.layout = self._layout(old, list(columns), schema)
        exports.save(export)
        return export

    def _table(
        self,
        plan: ExtractionPlan,
        old: OldLayout | None,
        schema: dict[str, Any] | None,
        entries: Callable[[], Iterator[Entry]],
    ) -> Table:
        """Return a table with every column that the run may have filled, to record their cells."""
        plan, asked = copy.copy(plan), {"json_schema": schema, "confidence": True, "cite": True}
        plan.job = plan.job.model_copy(update=asked)
        tally = Tally(0, ambiguous=1, split=1, truncated=1, disputed=1, redone=1, edited=1)
        explode = Field(old.exploded, list) if old and old.exploded is not None else None
        contents = Contents(entries, tally, self._db.state.columns, is_editable=True)
        return Table(plan, DOUBT, explode, contents)

    def _schema(self, old: OldLayout | None) -> dict[str, Any] | None:
        schema = self._plan.settings().get("schema")
        is_own = self._old.state.settings.get("schema") == digest_of(schema)
        paths = {each.path for each in fields_of(schema)}
        whole = old and old.exploded
        has_all = old and all(
            p in paths or (whole and p[: len(whole)] == whole) for p in old.fields.values()
        )
        return (
            schema
            if is_own or (has_all and (not whole or whole in paths))
            else inferred_schema(self._old)
        )

    def _layout(self, old: OldLayout | None, inputs: list[str], schema: Any) -> Layout:
        if old is None:  # 7766342 stored none.
            old = OldLayout()
            for each in fields_of(schema):
                old.fields[free_name(each.name, [*inputs, *old.fields])] = each.path
            for wish in (*_FIRST_MARKS, *(f"{name}_confidence" for name in old.fields)):
                old.marks.append(free_name(wish, [*inputs, *old.fields]))
        marks = {name: name for name in old.marks} | ({"item": old.item} if old.item else {})
        own = {name: given for name, given in old.notes.items() if folded(given) != APPROVED}
        named = next(iter(old.notes.keys() - own), free_name(APPROVED, [*inputs, *old.fields]))
        columns = [*inputs, *old.fields, *marks.values(), *old.notes]
        if old.exploded is None:
            marks[APPROVED] = named
            columns.append(named)
        else:  # Its cells are about single items, and an approval is of them all.
            own[named] = corrections.OF_ITEMS
        return Layout(
            columns=list(dict.fromkeys(columns)),
            inputs=inputs,
            in_prompt=find_columns(self._plan.template, inputs) or inputs[:1],
            fields=old.fields,
            exploded=old.exploded,
            marks=marks,
            own=own,
            json_schema=schema,
        )


def _with_whole_lists(found: Review, fields: list[Field]) -> Answer:
    """In version 1, a list that was corrected in one cell lost the evidence of all its items."""
    answer = found.answer
    for each in fields:
        if (pointer := pointer_of(each.path)) in found.items:
            value = value_at(answer.output, each.path)
            answer = with_field(answer, each, value, [Evidence("edited", pointer)])
    return answer
