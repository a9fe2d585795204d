"""How far answers can be trusted: real schemas, confidence, and what showing the schema does."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from jsonschema import Draft202012Validator
from jsonschema.validators import validator_for
from referencing import Registry

from benchmarks import through_queue
from benchmarks.report import console, print_table
from benchmarks.workload import Workload, is_right, read_rows

ONE_LINE = "Extract the details from the text."
WORDINGS = (
    "Answer with JSON that follows this schema:\n{schema}",
    "Answer with JSON that follows this schema:\n{schema}\n"
    "Use null for any value that is not given.",
    "Answer with JSON that follows this schema:\n{schema}\n"
    "Fields that are not known are null:\n{blank}",
)
BINS = 10


def real_schemas(model: str, path: Path) -> None:
    rows = [json.loads(row.json) for row in read_rows(path)]
    job = {"prompt": "Write an example as JSON.", "show_schema": False, "max_tokens": 300}
    with through_queue.serving(model) as app:
        handles = [
            through_queue.send(
                app, {**job, "json_schema": row["schema"], "temperature": 0.8, "seed": seed}
            )
            for seed, row in enumerate(rows)
        ]
        results = [handle.get() for handle in handles]
        retries = through_queue.statistics_of(app)["pool"]["retries"]
    endings: Counter[str] = Counter()
    for row, result in zip(rows, results, strict=True):
        if error := result["error"]:
            endings[error["code"]] += 1
            if error["code"] != "cut_short":
                console.print(f"{row['id']}: {error['message']}", markup=False)
        else:
            endings["valid" if _is_valid(row["schema"], result["text"]) else "invalid success"] += 1
    names = ["valid", "cut_short", "constraint_failed", "schema_refused", "invalid success"]
    print_table([*names, "further tries"], [[*(str(endings[n]) for n in names), str(retries)]])


def _is_valid(schema: dict[str, Any], text: str) -> bool:
    """By stock jsonschema, in this process."""
    draft = validator_for(schema, default=Draft202012Validator)
    validator = draft(schema, format_checker=draft.FORMAT_CHECKER, registry=Registry())
    return bool(validator.is_valid(json.loads(text)))


def confidence(workload: Workload, chart: Path | None) -> None:
    with through_queue.serving(workload.model) as app:
        asking = {"confidence": True, "logprobs": 0}
        handles = [through_queue.send(app, {**job, **asking}) for job in workload.jobs]
        results = [handle.get() for handle in handles]
    fields = [
        (is_right(result["parsed"].get(key), value), result["confidence"][f"/{key}"], plain[key])
        for result, gold in zip(results, workload.gold, strict=True)
        if not result["error"] and (plain := _plain_products(result))
        for key, value in gold.items()
    ]
    right, ours, plains = (np.array(column) for column in zip(*fields, strict=True))
    rows = []
    for name, scores in {"confidence": ours, "a product of token probabilities": plains}.items():
        surest = right[np.argsort(-scores, kind="stable")[: len(right) // 2]]
        figures = area_under_roc(scores, right), right.mean(), surest.mean(), scores.mean()
        rows.append([name, *(f"{figure:.3f}" for figure in figures)])
    console.print(f"{len(right):,} fields")
    print_table(["", "AUC", "accuracy", "of the surer half", "mean score"], rows)
    if chart:
        _draw_calibration(ours, right, Path(workload.model).name, chart)


def confidence_cost(workload: Workload) -> None:
    asking = workload.model_copy(
        update={"jobs": [{**j, "confidence": True} for j in workload.jobs]}
    )
    with through_queue.serving(workload.model) as app:
        through_queue.send(app, workload.jobs[0]).get()
        seconds = [
            through_queue.measure(app, w).seconds for w in (workload, asking, asking, workload)
        ]
    console.print(f"Seconds without, with, with, without: {', '.join(f'{s:.1f}' for s in seconds)}")
    console.print(f"It costs {1 - (seconds[0] + seconds[3]) / (seconds[1] + seconds[2]):.1%}.")


def area_under_roc(scores: Any, right: Any) -> float:
    """The chance that a right field scores above a wrong one. A tie counts half."""
    return float((np.sign(scores[right][:, None] - scores[~right]).mean() + 1) / 2)


def _plain_products(result: dict[str, Any]) -> dict[str, float]:
    """For a flat object: over the tokens that overlap each value."""
    ends = np.cumsum([len(entry["token"]) for entry in result["logprobs"]])
    starts = np.concatenate([[0], ends[:-1]])
    logprobs = np.array([entry["logprob"] for entry in result["logprobs"]])
    products, at = {}, 0
    for key in result["parsed"]:
        at = result["text"].index(label := f"{json.dumps(key, ensure_ascii=False)}: ", at) + len(
            label
        )
        end = json.JSONDecoder().raw_decode(result["text"], at)[1]
        products[key] = float(np.exp(logprobs[(ends > at) & (starts < end)].sum()))
    return products


def _draw_calibration(scores: Any, right: Any, model: str, path: Path) -> None:
    from matplotlib.figure import Figure

    bins = np.array_split(np.argsort(scores), BINS)
    figure = Figure(figsize=(4.6, 4.6), layout="constrained")
    panel = figure.subplots()
    panel.plot([0, 1], [0, 1], "--", color="#999999", label="perfect calibration")
    points = [scores[b].mean() for b in bins], [right[b].mean() for b in bins]
    panel.plot(*points, "o-", color="#1f6feb", label="a tenth of the fields each")
    panel.set(xlabel="confidence", ylabel="share that is right", title=model)
    panel.legend(frameon=False)
    figure.savefig(path, dpi=110)


def wordings(workload: Workload) -> None:
    schema = workload.jobs[0]["json_schema"]
    blank = json.dumps(dict.fromkeys(schema["properties"]))
    text = json.dumps(schema, ensure_ascii=False)
    settings: dict[str, dict[str, Any]] = {
        "off": {"system": ONE_LINE},
        "on": {"system": ONE_LINE, "show_schema": True},
    }
    for wording in WORDINGS:
        shown = wording.format(schema=text, blank=blank)
        settings[repr(wording)] = {"system": f"{ONE_LINE}\n\n{shown}"}
    rows = []
    with through_queue.serving(workload.model) as app:
        for name, setting in settings.items():
            jobs = [{**job, **setting} for job in workload.jobs]
            measured = through_queue.measure(app, workload.model_copy(update={"jobs": jobs}))
            rows.append([name, f"{measured.accuracy(workload.gold):.3f}"])
    print_table(["show_schema, or another wording", "accuracy"], rows)
