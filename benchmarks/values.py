"""Whether typed dates and amounts are as right as a plain copy, and whether they are cited.

The rows' `gold` has a `date` and a `total` as they are printed, with the day first.
"""

import json
import math
import re
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from dateutil import parser

import mlxq
from benchmarks import through_queue
from benchmarks.questions import Question, printed, worked_out
from benchmarks.report import console, print_table
from benchmarks.workload import Workload

TYPED = {"date": {"type": "string", "format": "date"}, "total": {"type": "number"}}
IN_BRITAIN = {"locale": "en_GB", "cite": True}

_OUTCOMES = ("right", "right, marked", "wrong, marked", "wrong", "failed")

Results = list[dict[str, Any]]


def run(workload: Workload, is_typed: bool, **fields: Any) -> Results:
    schema = workload.jobs[0]["json_schema"]
    schema = {**schema, "properties": schema["properties"] | (TYPED if is_typed else {})}
    with through_queue.serving(workload.model) as app:
        jobs = [{**job, "json_schema": schema, **fields} for job in workload.jobs]
        return [handle.get() for handle in [through_queue.send(app, job) for job in jobs]]


def by_extract(workload: Workload) -> Results:
    """Run the same jobs as the rows of `mlxq.extract`, with no locale."""
    job = workload.jobs[0]
    options = {name: job[name] for name in ("system", "show_schema", "max_tokens")}
    schema = {**job["json_schema"], "properties": job["json_schema"]["properties"] | TYPED}
    rows = [{"text": each["prompt"]} for each in workload.jobs]
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "out.jsonl")
        mlxq.extract(rows, output, schema=schema, model=workload.model, **options)
        lines = map(json.loads, output.read_bytes().splitlines())
        return [line | {"parsed": line["output"]} for line in lines]


def questions(model: str) -> None:
    """Compare the default with typed numbers, on numbers to work out and on amounts to copy."""
    rows = []
    with through_queue.serving(model) as app:
        for name, asked in {"worked out": [*worked_out()], "printed": [*printed()]}.items():
            for way, fields in {"as_printed=false": {"as_printed": False}, "default": {}}.items():
                before = through_queue.statistics_of(app)["pool"]["retries"]
                handles = [through_queue.send(app, each.job | fields) for each in asked]
                counts = Counter(map(_outcome, asked, (handle.get() for handle in handles)))
                twice = through_queue.statistics_of(app)["pool"]["retries"] - before
                rows.append([f"{name}, {way}", *(str(counts[n]) for n in _OUTCOMES), str(twice)])
    print_table(["", *_OUTCOMES, "generated twice"], rows)


def _outcome(question: Question, result: dict[str, Any]) -> str:
    if result["error"]:
        return "failed"
    is_right = math.isclose(result["parsed"][question.key], question.right)
    is_marked = any(each["ambiguous"] for each in (result["printed"] or {}).values())
    return ("right" if is_right else "wrong") + ", marked" * is_marked


def report(workload: Workload, copied: Results, typed: dict[str, Results], cited: Results) -> None:
    baseline, rows = _rights(workload, copied, is_copy=True), []
    for name, results in {"copied as strings, converted by hand": copied, **typed}.items():
        rights = _rights(workload, results, is_copy=results is copied)
        counts = [sum(key == field for _, key in rights) for field in TYPED]
        rows.append([name, *map(str, counts), str(len(baseline - rights))])
    header = [f"right, of {len(copied)}", *TYPED, "wrong where the copy was right"]
    print_table(header, rows)

    checks = [
        bool(at := result["citations"][f"/{key}"])
        and job["prompt"][at["start"] : at["end"]] == at["quote"]
        and plain(key, at["quote"]) == plain(key, printed)
        for job, gold, result in zip(workload.jobs, workload.gold, cited, strict=True)
        for key, printed in gold.items()
        if not result["error"] and _is_right(key, result["parsed"][key], printed, is_copy=False)
    ]
    console.print(
        f"{sum(checks)} of {len(checks)} right values are cited at a place that holds them."
    )


def _rights(workload: Workload, results: Results, is_copy: bool) -> set[tuple[int, str]]:
    return {
        (row, key)
        for row, (gold, result) in enumerate(zip(workload.gold, results, strict=True))
        for key in TYPED
        if not result["error"] and _is_right(key, result["parsed"][key], gold[key], is_copy)
    }


def _is_right(key: str, answer: Any, printed: str, is_copy: bool) -> bool:
    value = answer if key in TYPED and not is_copy else plain(key, answer)
    return value is not None and bool(value == plain(key, printed))


def plain(key: str, text: str) -> Any:
    """Convert a text as a user's own script might, with no part of mlxq."""
    try:
        if key == "date":
            is_day_first = not re.match(r"(19|20)\d\d\D|20\d{6}", text)
            return parser.parse(text, dayfirst=is_day_first, fuzzy=True).date().isoformat()
        return (
            float(re.sub(r"[^\d.-]", "", text))
            if key == "total"
            else re.sub(r"\W", "", text.lower())
        )
    except (ValueError, OverflowError):
        return None
