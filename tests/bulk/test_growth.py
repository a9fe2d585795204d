"""Ten times the input costs about ten times the work, which is counted and never timed."""

import sqlite3
import sys
from unittest import mock

import pytest

import mlxq
from mlxq_bulk.database import database
from tests.bulk.tables import read, save, without


def work_of(call):
    """Count Python's calls, and SQLite's steps in hundreds."""
    counts, connect = [0, 0], database.connect

    def count(at):
        counts[at] += 1

    def counting(path):
        connection: sqlite3.Connection = connect(path)
        connection.set_progress_handler(lambda: count(1), 100)
        return connection

    with mock.patch.object(database, "connect", counting):
        sys.setprofile(lambda *_: count(0))
        try:
            call()
        finally:
            sys.setprofile(None)
    return counts


def items_edited(path, runner, size):
    runner.answer = lambda job: {"items": [{"name": "pen", "qty": 1}] * size}
    runner.confidence = {f"/items/{n}/qty": 0.5 for n in range(size)}
    source = [{"text": "1 pen\n" * size}]
    mlxq.extract(source, path, schema="items:{name, qty:int}[]", explode="items", confidence=True)
    rows = [row | {"items.qty": n, "note": n} for n, row in enumerate(read(path))]
    save(path, rows[::2] + [without(row, "mlxq_id", "item") for row in rows[::3]])
    return lambda: mlxq.update(path, source, cite=True)


def rows_of_one_text(path, runner, size, dropped=()):
    runner.answer = lambda job: {"name": "Ash"}
    mlxq.extract([{"id": n, "text": "Ash"} for n in range(size)], path, schema="name")
    save(
        path, [without(row, *dropped) | {"name": row["id"], "approved": "ok"} for row in read(path)]
    )
    source = [{"id": n, "text": "Ash", "more": 1} for n in range(size)][::-1]
    return lambda: mlxq.update(path, source, gold=str(path))


def rows_without_ids(path, runner, size):
    return rows_of_one_text(path, runner, size, ["mlxq_id"])


def identical_rows(path, runner, size):
    runner.answer = lambda job: {"name": "Ash"}
    mlxq.extract(source := [{"text": "Ash"}] * size, path, schema="name")
    save(path, [without(row, "mlxq_id") | {"name": n} for n, row in enumerate(read(path))])
    return lambda: mlxq.update(path, source * 2)


def keyed_rows(path, runner, size):
    rows_of_one_text(path, runner, size)
    return lambda: mlxq.update(
        path, [{"id": n, "text": "Elm"} for n in range(size // 2)], key="id", append=True
    )


def files_of_a_folder(path, runner, size):
    runner.answer = lambda job: {"name": "Ash"}
    (folder := path.with_suffix("")).mkdir()
    for n in range(size):
        (folder / f"{n}.txt").write_text(f"Ash {n}")
    return lambda: mlxq.extract(folder, path, schema="name")


@pytest.mark.parametrize(
    "case",
    [
        items_edited,
        rows_of_one_text,
        rows_without_ids,
        identical_rows,
        keyed_rows,
        files_of_a_folder,
    ],
)
def test_ten_times_the_input_is_about_ten_times_the_work(case, runner, tmp_path):
    few, many = (work_of(case(tmp_path / f"{size}.csv", runner, size)) for size in (30, 300))
    assert [
        round(more / less) for less, more in zip(few, many, strict=True) if more > 12 * less
    ] == []
