"""Extraction from documents: its accuracy, long texts, and what conversion costs.

As a program, it runs one folder through a runner with no model.
"""

import contextlib
import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

import psutil

from benchmarks.bulk import peak_bytes
from benchmarks.fake_runner import FakeRunner
from benchmarks.report import console, print_table
from benchmarks.values import plain
from benchmarks.workload import read_rows
from mlxq.files import read_text
from mlxq_api.bulk import extract
from mlxq_api.runners import Where
from mlxq_documents.conversions import PROCESSES

INVOICE = "vendor, number, date:date, total:float, items:{name, qty:int}[]"
FACTS = {
    "tenant": ("The tenant is Marisol Quenneville.", "Marisol Quenneville"),
    "monthly_rent": ("The monthly rent is 1,437.50 dollars.", 1437.5),
    "deposit": ("The deposit, to be held in trust,\nis 2,875.25 dollars.", 2875.25),
    "end_date": ("The end date is 30 September 2031.", "2031-09-30"),
}
LEASE = "tenant, monthly_rent:float, deposit:float, end_date:date"

Lines = list[dict[str, Any]]


def scans(model: str, receipts: Path, sees: bool = False) -> None:
    """Answers are compared with the known values by their letters and digits alone."""
    rows = {row.cells["id"]: row.cells for row in read_rows(receipts / "rows.jsonl")}
    known = [rows[path.stem] for path in sorted((receipts / "scans").iterdir())]
    job = {"schema": receipts / "schema.json", "system": read_text(receipts / "system.txt")}
    job |= {"show_schema": False, "max_tokens": 200, "model": model}
    if sees:  # SmolVLM answers most receipts with the worked example that follows the instruction.
        job["system"] = str(job["system"]).partition("\n\n")[0]
    keys, table = list(known[0]["gold"]), []
    with tempfile.TemporaryDirectory() as scratch:
        for row in known:
            Path(scratch, f"{row['id']}.txt").write_text(row["text"], encoding="utf-8")
        routes = {"transcripts": Path(scratch), "scans": receipts / "scans"}
        for name, folder in (routes | ({"--vision": routes["scans"]} if sees else {})).items():
            start, lines = time.perf_counter(), _lines(folder, vision=name == "--vision", **job)
            seconds = f"{time.perf_counter() - start:.0f}"
            pairs = list(zip(lines, (row["gold"] for row in known), strict=True))
            right = [
                sum(
                    bool(line["output"])
                    and plain(key, line["output"][key]) == plain(key, gold[key])
                    for line, gold in pairs
                )
                for key in keys
            ]
            held = sum(
                plain("", value) in plain("", line["input"]["text"])
                for line, gold in pairs
                for value in gold.values()
            )
            accuracy = sum(right) / len(keys) / len(pairs)
            table.append([name, *map(str, right), f"{accuracy:.3f}", str(held), seconds])
    print_table([f"right, of {len(known)}", *keys, "accuracy", "values in the text", "s"], table)


def invoices(model: str, folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        output, gold = Path(scratch, "out.jsonl"), str(folder / "gold.jsonl")
        summary = extract(
            folder, output, schema=INVOICE, include="*.pdf", long="split", gold=gold, model=model
        )
        for line in map(json.loads, output.read_text(encoding="utf-8").splitlines()):
            console.print(line["input"]["file"], line["output"] or line["error"], markup=False)
    print_table(
        list(summary.scores), [[f"{s.right} of {s.known}" for s in summary.scores.values()]]
    )
    console.print(f"The rows took {summary.tally.seconds:.0f} s.")


def long_text(model: str, characters: int, chunk_tokens: int | None) -> None:
    """The facts stand at the start, in the middle, across the first cut, and at the end."""
    tenant, rent, deposit, end = (sentence for sentence, _ in FACTS.values())
    half = _clauses(characters // 2)
    text = f"{tenant}\n{half}{rent}\n{half}{end}"
    job = {"schema": LEASE, "model": model, "chunk_tokens": chunk_tokens, "max_tokens": 2048}
    with tempfile.TemporaryDirectory() as scratch:
        (path := Path(scratch, "lease.txt")).write_text(text)
        cut = _first_cut(path, job)
        # The first line of the fact ends at the cut, where one of the same length has ended.
        opening, closing = deposit.split("\n")
        before = text[: cut - len(opening) - 2].rpartition(" ")[0]
        path.write_text(text := f"{before}. {opening}\n{closing}\n{text[cut:]}")
        start = time.perf_counter()
        (line,) = _lines(path, long="split", cite=True, **job)
    seconds, answer = time.perf_counter() - start, line["output"] or {}
    places = {k: (text.index(said), text.index(said) + len(said)) for k, (said, _) in FACTS.items()}
    rows = []
    for key, (low, high) in places.items():
        at = (line["citations"] or {}).get(f"/{key}")
        is_cited = at and low <= at["start"] < high and text[at["start"] : at["end"]] == at["quote"]
        is_cut = any(low < last < high for _, last in line["parts"])
        marks = (answer.get(key) == FACTS[key][1], bool(is_cited), is_cut)
        rows.append([key, str(answer.get(key)), *map(str, marks)])
    print_table(["fact", "answer", "right", "cited at its place", "across a cut"], rows)
    console.print(
        f"{len(line['parts'])} parts of up to {chunk_tokens or 'the most'} tokens, "
        f"{line['usage']['prompt_tokens']:,} prompt tokens, {seconds:.0f} s. "
        f"Error: {line['error']}",
        markup=False,
    )


def _first_cut(path: Path, job: dict[str, Any]) -> int:
    """Ask the engine where it would cut, which runs no model."""
    from mlxq_api.bulk.arguments import sort_arguments
    from mlxq_bulk.rows import Row

    call, text = sort_arguments(job | {"long": "split"}), path.read_text()
    with call.where.open() as runner:
        runner.start()
        first = call.plan.first_job(Row.of("", {"text": text}), text)
        parts = runner.submit("cut", first)().parts
    assert parts
    return parts[0][1]


def _clauses(characters: int) -> str:
    dice, text = random.Random(0), ""
    who = ["Each party", "The occupier", "The managing agent", "Any visitor", "The caretaker"]
    does = ["shall keep clean", "may inspect", "shall not alter", "must report damage to"]
    what = ["the shared stairs", "the boiler", "the garden wall", "the windows", "the drains"]
    when = ["at reasonable hours", "after written notice", "as the law requires", "in winter"]
    while len(text) < characters:
        text += " ".join(map(dice.choice, (who, does, what, when))) + ".\n"
    return text


def conversion(pdfs: list[Path]) -> None:
    rows = []
    for count in (200, 2000):
        with tempfile.TemporaryDirectory() as scratch:
            (folder := Path(scratch, "in")).mkdir()
            for number in range(count):
                # A comment at its end makes each copy a file that has not been converted yet.
                with Path(shutil.copyfile(pdfs[number % len(pdfs)], folder / f"{number}.pdf")).open(
                    "a"
                ) as copy:
                    copy.write(f"\n%{number}\n")
            command = [sys.executable, "-m", "benchmarks.documents", str(folder)]
            seconds, own, converters = json.loads(subprocess.check_output(command))
        figures = (seconds, count / seconds, own / 1e6, converters / 1e6)
        rows.append([f"{count:,}", *(f"{figure:.1f}" for figure in figures)])
    print_table(["PDFs", "seconds", "files/s", "peak MB", f"{PROCESSES} converter(s), MB"], rows)


def _lines(source: Path, **options: Any) -> Lines:
    with tempfile.TemporaryDirectory() as scratch:
        extract(source, output := Path(scratch, "out.jsonl"), **options)
        return list(map(json.loads, output.read_text(encoding="utf-8").splitlines()))


if __name__ == "__main__":
    given, fake, sizes = Path(sys.argv[1]), FakeRunner(), [0]
    fake.answer = lambda job: "An answer."

    def watch(tally: Any) -> None:
        if tally.done % 50 == 0:
            sizes.append(sum(each.memory_info().rss for each in psutil.Process().children()))

    began = time.perf_counter()
    with mock.patch.object(Where, "open", return_value=contextlib.nullcontext(fake)):
        done = extract(given, given.with_name("out.jsonl"), on_progress=watch)
    assert not done.tally.failed, done.tally.first_failure
    print(json.dumps([time.perf_counter() - began, peak_bytes(), max(sizes)]))
