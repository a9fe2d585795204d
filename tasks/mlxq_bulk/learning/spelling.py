"""Spells a known answer as a job's model has to write it."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from decimal import Decimal
from typing import Any

from mlxq.job import Job
from mlxq.long.rounds import part_jobs
from mlxq.result import Path, leaves_of, pointer_of, with_leaves
from mlxq.schemas import Subschemas
from mlxq.text import as_json, as_text
from mlxq.values.citations import citations_of
from mlxq_bulk.cells import CellReader
from mlxq_bulk.plans.examples import as_copied

_DECIMAL = re.compile(r"-?(0|[1-9]\d*)\.\d+")


def spellings(answer: Any, job: Job) -> Iterator[str]:
    """Yield the texts that give this answer. The first that the grammar allows is taught."""
    if job.json_schema is None:
        yield as_text(answer)
        return
    answer, text = _in_order(answer, (), Subschemas(job.json_schema)), job.source_text
    copied = as_copied(answer, text, job, CellReader(job.json_schema, job.locale, is_strict=False))
    citations = citations_of(answer, text, job.locale)
    digits = {  # 12.50 is easier to copy than 12.5.
        pointer_of(path): Decimal(at.quote)
        for path, value in leaves_of(copied)
        if type(value) in (int, float) and (at := citations.get(pointer_of(path)))
        if _DECIMAL.fullmatch(at.quote) and float(at.quote) == value
    }
    yield from dict.fromkeys(map(as_json, (with_leaves(copied, digits), copied, answer)))


def bytes_of_values(text: str, paths: Collection[Path]) -> set[int]:
    """Return where some values stand in a spelling's UTF-8, each with the sign that ends it."""
    found, decode = set[int](), json.JSONDecoder().raw_decode

    def visit(start: int, path: Path) -> int:
        value, end = decode(text, start)
        if path in paths:
            found.update(range(len(text[:start].encode()), len(text[:end].encode()) + 1))
        elif isinstance(value, dict):
            at = start + len("{")
            for key in value:
                at = visit(at + len(f"{as_json(key)}: "), (*path, key)) + len(", ")
        return end

    visit(0, ())
    return found


def in_parts(job: Job, spans: list[tuple[int, int]], answer: Any) -> Iterator[tuple[Job, Any]]:
    """Yield each part's job, with as much of the answer as that part holds.

    A value that the text does not spell out, such as a label, counts for every part. An item
    counts for the parts that hold most of it.
    """
    assert job.split
    whole = citations_of(answer, job.source_text, job.locale)
    homes: defaultdict[Path, list[set[tuple[int, int]]]] = defaultdict(list)

    def weight(item: Any, path: Path, span: tuple[int, int]) -> int:
        places = (whole.get(pointer_of((*path, *at))) for at, _ in leaves_of(item))
        return sum(
            len(at.quote) for at in places if at and span[0] <= at.start and at.end <= span[1]
        )

    def within(value: Any, path: Path, span: tuple[int, int], own: dict[str, Any]) -> Any:
        if isinstance(value, dict):
            return {key: within(inner, (*path, key), span, own) for key, inner in value.items()}
        if not isinstance(value, list):
            return None if whole.get(at := pointer_of(path)) and not own.get(at) else value
        for index, item in enumerate(value if path not in homes else ()):
            weights = [weight(item, (*path, index), each) for each in spans]
            most = max(weights)
            homes[path].append({e for e, own in zip(spans, weights, strict=True) if own == most})
        return [item for item, parts in zip(value, homes[path], strict=True) if span in parts]

    for part, span in zip(part_jobs(job, job.split, spans), spans, strict=True):
        own = citations_of(answer, part.source_text, job.locale)
        yield part, answer if job.json_schema is None else within(answer, (), span, own)


def _in_order(value: Any, path: Path, subschemas: Subschemas) -> Any:
    """The grammar has an object's keys in the schema's order."""
    if isinstance(value, list):
        return [_in_order(item, (*path, at), subschemas) for at, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    listed = (node.get("properties") for node in subschemas.at(path))
    keys = [key for each in listed if isinstance(each, dict) for key in each if key in value]
    return {key: _in_order(value[key], (*path, key), subschemas) for key in (*keys, *value)}
