"""Turns an answer into one for each item of a list, with that item's own evidence."""

from collections.abc import Iterator, Sequence

from mlxq.errors import SetupError
from mlxq.result import pointer_of
from mlxq_bulk.answer import Answer, by_item, moved
from mlxq_bulk.decisions import items_of
from mlxq_bulk.fields import Field, with_value


def list_named(name: str | None, fields: Sequence[Field]) -> Field | None:
    if name is None:
        return None
    lists = [each for each in fields if each.kind is list]
    alike = (each for each in lists if each.name.casefold() == name.strip().casefold())
    if found := min(alike, key=lambda each: each.name != name, default=None):
        return found
    names = ", ".join(each.name for each in lists) or "none; add one, as in items:{name, qty:int}[]"
    raise SetupError(f"--explode: {name!r} is not a list of the schema. Its lists are: {names}")


def exploded(answer: Answer, field: Field | None) -> Iterator[tuple[int | None, Answer]]:
    """Yield each item's number from 1, with an answer in which it stands where the list stood.

    A row with no items keeps one answer, whose number is None.
    """
    if field is None or (answer.output is None and not answer.edited):
        yield None, answer
        return
    groups, pointer = by_item(answer.evidence(), field.path), pointer_of(field.path)
    items = items_of(answer.output, field.path)
    for index, item in enumerate(items or [None]):
        own = answer.with_output(
            with_value(answer.output, field.path, item),
            groups[None] + moved(groups.get(index, ()), pointer),
        )
        yield index + 1 if items else None, own
