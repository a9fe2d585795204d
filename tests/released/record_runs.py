"""Leaves runs' folders and a cache folder in each state that a person can leave them in.

Run it as `python -m tests.released.record_runs FOLDER/runs`, on the released commit. Each function
makes one scene in a folder of its name, and test_runs.py says what must become of it.
"""

import contextlib
import multiprocessing
import os
import signal
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pandas

from mlxq_api.bulk import extract
from mlxq_api.runners import Where
from tests import documents as formats
from tests.released.run_scenes import (
    CHANGED_SHOPS,
    DOCUMENT,
    LEASE,
    LEASES,
    ORDER,
    ORDERS,
    OTHER_PROMPT,
    PAGE,
    SHOP,
    SHOP_FLAGS,
    SHOPS,
    Model,
    command,
    edit_table,
    read_table,
    save_table,
    write_input,
)


def stop_at(model, words, run, how=signal.SIGKILL):
    """Call `run` in a process that gets a signal once a job has these words."""

    def stopping():
        model.before_answering = lambda text: words in text and signal.raise_signal(how)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with contextlib.suppress(KeyboardInterrupt):
            run()

    process = multiprocessing.get_context("fork").Process(target=stopping)
    process.start()
    process.join()
    assert process.exitcode == (-how if how == signal.SIGKILL else 0)


def _corrected(output):
    write_input(SHOPS, [("010", "Yew 90")] * 2)
    extract("in.csv", output, **SHOP)
    first = {0: {"approved": "ok"}, 1: {"total": None, "checked by": "Ann"}, 4: {"name": "Down"}}
    edit_table(output, first | {2: {"name": "Aspen", "approved": "ok"}, 7: {"total": 91}})
    extract("in.csv", output, update=True, **SHOP)
    edit_table(output, {3: {"total": "lots"}})
    extract("in.csv", output, **SHOP)  # This stores the edit, and leaves the table as it is.
    pending = {0: {"total": 11}, 4: {"name": "Dunes"}, 5: {"checked by": "Bo", "approved": "ok"}}
    edit_table(output, pending)
    rows = read_table(output)
    save_table(output, [*rows[6:], *reversed(rows[:6])])


def corrected_xlsx(model):
    _corrected("out.xlsx")


def corrected_csv(model):
    _corrected("out.csv")


def row_gone(model):
    write_input(SHOPS)
    extract("in.csv", "out.csv", **SHOP)
    edit_table("out.csv", {2: {"name": "Aspen"}, 4: {"total": 41, "checked by": "Ann"}})
    write_input({key: text for key, text in SHOPS.items() if key not in ("003", "005")})
    extract("in.csv", "out.csv", update=True, **SHOP)


def exploded(model):
    write_input(ORDERS)
    extract("in.csv", "out.xlsx", **ORDER)
    edit_table("out.xlsx", {1: {"items.qty": 20}, 2: {"note": "torn"}, 5: {"note": "no items"}})
    extract("in.csv", "out.xlsx", update=True, **ORDER)
    edit_table("out.xlsx", {4: {"items.name": "mug", "note": "blue"}})
    save_table("out.xlsx", read_table("out.xlsx")[1:])


def saved_late(model):
    write_input(SHOPS)
    extract("in.csv", "out.xlsx", **SHOP)
    edit_table("out.xlsx", {0: {"total": 11}})
    extract("in.csv", "out.xlsx", update=True, **SHOP)
    still_open, model.name = Path("out.xlsx").read_bytes(), "large"
    extract("in.csv", "out.xlsx", redo="doubtful", **SHOP)
    Path("out.xlsx").write_bytes(still_open)
    edit_table("out.xlsx", {3: {"total": 31}})


def update_of_input(model):
    write_input(SHOPS)
    extract("in.csv", "out.csv", **SHOP)
    edit_table("out.csv", {2: {"name": "Aspen"}})
    write_input(CHANGED_SHOPS)
    stop_at(model, "Gum", lambda: extract("in.csv", "out.csv", update=True, **SHOP))
    edit_table("out.csv", {4: {"total": 41}})


def update_of_prompt(model):
    write_input(SHOPS)
    extract("in.csv", "out.xlsx", **SHOP)
    edit_table("out.xlsx", {2: {"name": "Aspen"}})
    changed = {"update": True, "prompt": OTHER_PROMPT, **SHOP}
    stop_at(model, "Dune", lambda: extract("in.csv", "out.xlsx", **changed), signal.SIGINT)
    edit_table("out.xlsx", {4: {"total": 41}})


def unfinished_retry(model):
    write_input(SHOPS)
    model.refuses = ("Birch 20", "Cedar 30", "Elm 50")
    extract("in.csv", "out.jsonl", **SHOP)
    model.refuses = ()
    stop_at(model, "Elm", lambda: extract("in.csv", "out.jsonl", retry_failed=True, **SHOP))


def unfinished_redo(model):
    write_input(SHOPS)
    extract("in.csv", "out.csv", **SHOP)
    edit_table("out.csv", {2: {"name": "Aspen"}})
    model.name = "large"
    stop_at(model, "Dune", lambda: extract("in.csv", "out.csv", redo="total>10", **SHOP))
    edit_table("out.csv", {1: {"total": 22}})


def finished_redo(model):
    write_input(SHOPS)
    for output in ("out.csv", "out.jsonl"):
        model.name = "fake"
        extract("in.csv", output, **SHOP)
        model.name = "large"
        extract("in.csv", output, redo="total>30", **SHOP)


def _write_documents():
    Path("in").mkdir()
    Path("in/a.html").write_text("<html><p>Ash 10</p></html>")
    Path("in/b.pdf").write_bytes(formats.pdf("Birch 20", "Cedar 30"))
    Path("in/c.pdf").write_bytes(b"%PDF-1.4 torn")


def documents(model):
    _write_documents()
    Path("in/d.note").write_text("Dune 40")
    Path("convert.sh").write_text('cat "$1"\n')
    extract("in", "out.xlsx", **DOCUMENT)
    edit_table("out.xlsx", {2: {"name": "Typed", "total": 5}})
    extract("in", "out.xlsx", update=True, **DOCUMENT)
    edit_table("out.xlsx", {1: {"total": 21}})


def pages(model):
    _write_documents()
    extract("in", "out.csv", **PAGE)
    edit_table("out.csv", {2: {"name": "Cypress"}, 3: {"name": "Typed", "total": 5}})
    extract("in", "out.csv", update=True, **PAGE)
    edit_table("out.csv", {1: {"total": 21}})


def long_text(model):
    write_input(LEASES)

    def run():
        answer = model.before_answering  # The first job has the whole text, and only cuts it.
        model.before_answering = lambda text: "Tenant" in text or answer(text)
        extract("in.csv", "out.jsonl", **LEASE)

    stop_at(model, "Rent is 950", run)


def embedded(model):
    write_input(SHOPS)
    assert command("embed", "in.csv", "-o", "out.parquet").exit_code == 0
    stop_at(model, "Dune", lambda: command("embed", "in.csv", "-o", "half.parquet"))


def parquet(model):
    write_input(SHOPS)
    extract("in.csv", "out.parquet", **SHOP)


def cached(model):
    write_input(SHOPS)
    with mock.patch.dict(os.environ, MLXQ_CACHE="cache"):
        assert command("extract", "in.csv", *SHOP_FLAGS, "--sample", "2").exit_code == 0
        frame = pandas.DataFrame({"text": SHOPS})
        stop_at(model, "Dune", lambda: extract(frame, **SHOP), signal.SIGINT)


SCENES = [
    *(corrected_xlsx, corrected_csv, row_gone, exploded, saved_late),
    *(update_of_input, update_of_prompt, unfinished_retry, unfinished_redo, finished_redo),
    *(documents, pages, long_text, embedded, parquet, cached),
]


def record(target):
    for scene in SCENES:
        (folder := target / scene.__name__).mkdir(parents=True)
        with (
            contextlib.chdir(folder),
            tempfile.TemporaryDirectory() as cache,
            mock.patch.dict(os.environ, MLXQ_CACHE=cache),
            mock.patch.object(Where, "open", return_value=contextlib.nullcontext(model := Model())),
        ):
            scene(model)


if __name__ == "__main__":
    record(Path(sys.argv[1]).resolve())
