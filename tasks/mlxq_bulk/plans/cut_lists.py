"""Saves an answer whose list ran into `max_tokens`, so that it keeps its other fields.

The list keeps its finished items. The job runs again with that list empty, for the fields after it.
"""

from typing import Any, TypeVar

from mlxq.job import Job
from mlxq.partial import PartialJson
from mlxq.result import Path, Result, Usage, leaves_of, pointer_of, total_usage, with_leaves
from mlxq.rounds import Rounds
from mlxq.schemas import Subschemas, list_of

MAX_LISTS = 4
"""So many lists of one answer may be cut."""

T = TypeVar("T")


def keeping_cut_lists(rounds: Rounds[T]) -> Rounds[tuple[T, bool]]:
    """Run some rounds with each such answer saved. Also return whether there was one."""
    results: Any = None
    has_cut_list = False
    while True:
        try:
            jobs = rounds.send(results)
        except StopIteration as ended:
            return ended.value, has_cut_list
        results = list((yield jobs))
        for at, job in enumerate(jobs):
            if isinstance(job, Job) and (saved := (yield from _saved(job, results[at]))):
                results[at], has_cut_list = saved, True


def _saved(job: Job, first: Result) -> Rounds[Result | None]:
    """Return None if the job ended otherwise, or if what can be saved is not a valid answer."""
    lists: dict[Path, list[Any]] = {}
    results = [first]
    while (error := results[-1].error) and () not in lists:
        cut = _cut_list(results[-1].text) if error.code == "cut_short" and job.json_schema else None
        if not cut or job.tools or cut[0] in lists or len(lists) == MAX_LISTS:
            return None
        lists[cut[0]] = cut[1]
        if cut[0]:
            results += yield [_without_items(job, list(lists))]
    if not lists or results[-1].finish_reason == "revoked":
        return results[-1] if lists else None
    answer = with_leaves(results[-1].parsed, {pointer_of(at): own for at, own in lists.items()})
    (checked,) = yield [job.checking(answer)]
    if checked.error or checked.finish_reason == "revoked":
        return None if checked.error else checked
    # Each leaf has the evidence of the job that wrote it.
    writers = dict(zip(lists, results, strict=False))
    leaves = {
        pointer_of(path): next(
            (by for at, by in writers.items() if path[: len(at)] == at), results[-1]
        )
        for path, _ in leaves_of(answer)
    }
    evidence = {
        "printed": {
            at: by.printed[at] for at, by in leaves.items() if by.printed and at in by.printed
        },
        "confidence": (
            {at: (by.confidence or {}).get(at, 0) for at, by in leaves.items()}
            if job.confidence
            else None
        ),
        "usage": Usage(**total_usage(results)),
    }
    return checked.model_copy(update=evidence)


def _cut_list(text: str) -> tuple[Path, list[Any]] | None:
    """Return the outermost list that an unfinished answer has open, with its finished items."""
    containers = PartialJson.of(text).open
    for depth, each in enumerate(containers):
        if isinstance(each.value, list):
            return each.path, each.value[: -1 if containers[depth + 1 :] else None]
    return None


def _without_items(job: Job, paths: list[Path]) -> Job:
    schema = job.json_schema or {}
    rules = []
    for path in paths:
        least = [each["minItems"] for each in Subschemas(schema).at(path) if "minItems" in each]
        rule: dict[str, Any] = {"type": "array", "maxItems": max(least, default=0)}
        for key in reversed(path):
            rule = {"type": "object", "properties": {key: rule}, "required": [key]}
        rules.append(rule)
    bound = schema | {"allOf": [*list_of(schema.get("allOf")), *rules]}
    shown = job.shown_schema or schema
    return job.model_copy(update={"json_schema": bound, "shown_schema": shown, "split": None})
