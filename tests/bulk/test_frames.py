"""`mlxq.extract` on a DataFrame, an Arrow table or a list of dicts."""

import collections
import csv
import dataclasses
import datetime
import sqlite3

import numpy
import pandas
import polars
import pyarrow
import pytest

import mlxq
from mlxq.testing import FakeClient
from tests.bulk.test_resume import stop_at

ROWS = [{"Text": "a", "n": 1}, {"Text": None, "n": 2}, {"Text": "ccc", "n": 3}]
SCHEMA = "n:int, ok:bool, on:date, tags:str[]"
DAY = datetime.date(2026, 3, 4)
KINDS = {
    "pandas": (
        pandas.DataFrame,
        lambda frame: pyarrow.Table.from_pandas(frame, preserve_index=False).to_pylist(),
    ),
    "polars": (polars.DataFrame, polars.DataFrame.to_dicts),
    "arrow": (pyarrow.Table.from_pylist, pyarrow.Table.to_pylist),
    "dicts": (list, list),
}


@pytest.fixture(autouse=True)
def answers(runner):
    runner.answer = lambda job: {
        "n": len(job.prompt),
        "ok": True,
        "on": str(DAY),
        "tags": [*job.prompt],
    }


@pytest.mark.parametrize("kind", KINDS)
def test_it_returns_the_same_kind_with_typed_columns_and_leaves_nothing(kind, cache, capsys):
    make, rows_of = KINDS[kind]
    found = mlxq.extract(frame := make(ROWS), schema=SCHEMA)
    assert (type(found), rows_of(frame)) == (type(frame), ROWS)
    first, failed, _ = rows_of(found)
    assert str(first.pop("on")).startswith(str(DAY))
    assert first.pop("not_in_source") == "n_extracted, on"
    assert first == {**ROWS[0], "n_extracted": 1, "ok": True, "tags": ["a"], "error": None}
    assert (type(first["n_extracted"]), failed["ok"]) == (int, None)
    assert "prompt is empty" in failed["error"]
    assert "3/3" in capsys.readouterr().err
    assert not list(cache.glob("*/*"))
    exploded = rows_of(mlxq.extract(frame, schema=SCHEMA, explode="tags"))
    assert [(row["n"], row["tags"]) for row in exploded] == [(1, "a"), (2, None), *[(3, "c")] * 3]
    assert len(mlxq.extract(frame[:0], schema=SCHEMA)) == 0


def test_a_pandas_frame_keeps_its_index_and_its_own_types():
    index = pandas.MultiIndex.from_tuples([("z", 1), ("z", 1), ("a", 0)], names=["k", "j"])
    frame = pandas.DataFrame({"text": ["a", pandas.NA, "ccc"], 0: [object()] * 3}, index=index)
    frame["kind"] = pandas.Categorical(["x", "y", "x"])
    found = mlxq.extract(frame, schema=SCHEMA)
    pandas.testing.assert_frame_equal(found[frame.columns], frame)
    assert (found["n"].dtype, found["ok"].dtype, found["on"].dtype.kind) == (
        "Int64",
        "boolean",
        "M",
    )
    assert found["n"].tolist() == [1, pandas.NA, 3]


def test_an_interrupted_call_goes_on_where_it_was(runner):
    frame = [{"text": "x" * n} for n in range(1, 11)]
    with stop_at(runner, "x" * 8, KeyboardInterrupt):
        mlxq.extract(frame, schema=SCHEMA, window=2)
    runner.submitted = 0
    assert [row["n"] for row in mlxq.extract(frame, schema=SCHEMA)] == [*range(1, 11)]
    assert runner.submitted == 3


def test_with_an_output_a_frame_can_be_updated(tmp_path):
    frame, output = polars.DataFrame(ROWS), tmp_path / "out.parquet"
    mlxq.extract(frame[:1], output, schema=SCHEMA)
    assert mlxq.extract(frame, output, schema=SCHEMA, update=True).tally.reused == 1
    assert polars.read_parquet(output)["n_extracted"].to_list() == [1, None, 3]


@pytest.mark.parametrize(
    ("frame", "options", "cause"),
    [
        (ROWS, {"prompt": "{body}"}, "no column 'body'. The columns are: Text, n"),
        ([*ROWS, "text"], {}, "item 3 of the list"),
        (pandas.Series(["a"]), {}, "cannot read a Series"),
        (polars.LazyFrame(ROWS), {}, "cannot read a LazyFrame"),
        (pandas.DataFrame([["a", "b"]], columns=["text"] * 2), {}, "two columns named"),
        (ROWS, {"sheet": "a"}, "do not apply to a frame"),
        (ROWS, {"update": True}, "name an output"),
        ("in.csv", {}, "cannot read in.csv"),
        ([("a", 1)], {}, "does not name its columns"),
        (ROWS, {"header_row": "1"}, "header_row: Input should be a valid integer"),
        (ROWS, {"window": 0}, "window: Input should be greater"),
    ],
)
def test_a_wrong_call_names_its_cause(runner, frame, options, cause):
    with pytest.raises(mlxq.SetupError, match=cause):
        mlxq.extract(frame, **options)
    assert not runner.submitted


def test_a_database_goes_in_and_out_as_the_docs_show():
    database = sqlite3.connect(":memory:")
    database.executescript("CREATE TABLE notes (id, text); INSERT INTO notes VALUES (7, 'abc')")
    frame = pandas.read_sql("SELECT id, text FROM notes", database, index_col="id")
    mlxq.extract(frame, schema="n:int").to_sql("found", database)
    assert database.execute("SELECT id, n FROM found").fetchall() == [(7, 3)]


@pytest.mark.parametrize("kind", ["pandas", "polars", "arrow"])
def test_map_takes_a_frames_rows_and_never_its_column_names(kind):
    make, client = KINDS[kind][0], FakeClient(lambda job: f"{job.prompt} {job.max_tokens}")
    assert [r.text for r in client.map(make([{"text": "a"}, {"text": "b"}]), max_tokens=1)] == [
        "a 1",
        "b 1",
    ]
    assert [r.text for r in client.map(make([{"prompt": "a", "max_tokens": 2}]))] == ["a 2"]
    with pytest.raises(ValueError, match=r"Text, n\. Give it one column, or use mlxq\.extract"):
        next(client.map(make(ROWS)))


def test_what_pandas_and_numpy_put_in_a_dict_is_read_as_in_a_frame(runner, tmp_path, lines):
    rows = [{"text": text, "n": numpy.int64(3)} for text in (pandas.NA, pandas.NaT, "Ash")]
    assert mlxq.extract(rows, tmp_path / "out.jsonl").tally.failed == 2
    assert lines()[2]["input"] == {"text": "Ash", "n": 3}


def test_a_named_index_is_a_column_of_an_output_file(runner, tmp_path, lines):
    mlxq.extract(
        pandas.DataFrame({"id": [7], "text": ["Ash"]}).set_index("id"), tmp_path / "out.jsonl"
    )
    assert lines()[0]["input"] == {"id": 7, "text": "Ash"}


@pytest.mark.parametrize(
    ("given", "options", "cause"),
    [
        (pandas.DataFrame(index=[1, 2]), {}, "no columns"),
        (["Ash"], {}, "a text is"),
        ([{"text": "Ash"}], {"gold": pandas.DataFrame({"a": [1]})}, "there is no column 'text'"),
        ([{"text": "Ash"}], {"examples": [{"text": "a"}]}, "the frame has no answers"),
    ],
)
def test_a_wrong_call_with_a_frame_names_its_cause(runner, given, options, cause):
    with pytest.raises(mlxq.SetupError, match=cause):
        mlxq.extract(given, **options)


@pytest.mark.parametrize("kind", KINDS)
def test_a_sample_returns_its_rows_and_the_full_call_uses_their_answers(kind, runner):
    make, rows_of = KINDS[kind]
    frame = make([{"text": "x" * n} for n in range(1, 21)])
    assert [row["n"] for row in rows_of(mlxq.extract(frame, schema=SCHEMA, sample=2))] == [1, 2]
    drawn = rows_of(mlxq.extract(frame, schema=SCHEMA, sample=3, random_seed=1))
    assert [row["n"] for row in drawn] == [len(row["text"]) for row in drawn] == [3, 5, 19]
    mlxq.extract(frame, schema=SCHEMA)
    assert runner.submitted == 20


def test_frames_serve_as_examples_and_as_gold_and_an_example_is_not_scored(runner, caplog):
    known = pandas.DataFrame({"text": ["a", "b", "c"], "n": [1, 2, 3], "on": pandas.Timestamp(DAY)})
    runner.answer = lambda job: {"n": len(job.messages) - 1, "on": str(DAY)}
    summary = mlxq.extract(known[["text"]], schema="n:int, on:date", examples=known[:1], gold=known)
    assert {name: (s.right, s.known) for name, s in summary.scores.items()} == {
        "n": (1, 2),
        "on": (2, 2),
    }
    assert (summary.frame["n"].tolist(), "1 row(s) are not scored" in caplog.text) == (
        [2, 2, 2],
        True,
    )


def test_a_folder_needs_no_output(tmp_path, cache):
    (tmp_path / "a.txt").write_text("ab")
    (tmp_path / "b.html").write_text("<html><p>abc</p></html>")
    found = mlxq.extract(tmp_path, schema="n:int")
    assert [(row["file"], row["n"]) for row in found] == [("a.txt", 2), ("b.html", 3)]
    assert not list(cache.glob("frames*/*"))


def test_any_iterable_of_rows_is_read():
    database = sqlite3.connect(":memory:")
    Pair = collections.namedtuple("Pair", ["text"])
    Record = dataclasses.make_dataclass("Record", ["text"])
    sources = [
        ({"text": text} for text in ["ab"]),
        csv.DictReader(["text", "ab"]),
        database.execute("SELECT 'ab' AS text"),
        iter([Pair("ab")]),
        [Record("ab")],
    ]
    for rows in sources:
        (row,) = mlxq.extract(rows, schema="n:int")
        assert row == {"text": "ab", "n": 2, "error": None, "not_in_source": "n"}
