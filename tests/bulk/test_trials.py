"""Random samples, scores as JSON, and comparing two runs."""

import json
import os
import time

import pytest
from typer.testing import CliRunner

from mlxq.errors import SetupError
from mlxq_api.cli.main import app
from mlxq_bulk.scoring.score import FieldScore


@pytest.fixture
def command(tmp_path, runner, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.csv").write_text("text,n\n" + "".join(f"{n},{n}\n" for n in range(100)))
    runner.answer = lambda job: {"n": int(job.prompt.split()[-1])}

    def run(*flags, source="in.csv"):
        done = CliRunner().invoke(app, ["extract", source, "--schema", "n:int", *map(str, flags)])
        assert done.exit_code == 0, done.exception
        return json.loads(done.stdout) if "--json" in flags else done

    return run


def drawn(command, *flags, **options):
    return [each["row"] for each in command("--sample", 5, "--json", *flags, **options)["answers"]]


def test_a_random_sample_repeats_and_the_full_run_uses_its_answers(command, runner, cache):
    rows = drawn(command, "--random")
    assert rows == drawn(command, "--random") != drawn(command) == [0, 1, 2, 3, 4]
    assert max(rows) > 50
    assert drawn(command, "--random-seed", 1, "--max-tokens", 9) != rows
    runner.submitted = 0
    assert "10 answer(s) came from the sample" in command("-o", "out.jsonl").stderr
    assert runner.submitted == 90
    (folder,) = cache.glob("*/*")
    assert (len(list(folder.iterdir())), folder.stat().st_mode & 0o77) == (5, 0)
    for path in (*folder.iterdir(), folder):
        os.utime(path, (long_ago := time.time() - 8 * 86_400, long_ago))
    command("-o", "other.jsonl", "--max-tokens", 9)
    assert (runner.submitted, folder.exists()) == (190, False)


def test_a_random_sample_of_documents_reads_only_those_that_it_draws(command, tmp_path):
    (folder := tmp_path / "pages").mkdir()
    for n in range(30):
        (folder / f"{n:02}.html").write_text(f"<html><p>{n}</p></html>")
    found = command("--sample", 3, "--random", "--json", source="pages")["answers"]
    assert [each["output"]["n"] for each in found] == [each["row"] for each in found] != [0, 1, 2]


def test_scores_come_as_json_with_their_intervals_and_an_update_says_what_it_reused(
    command, runner
):
    runner.answer = lambda job: {"n": min(int(job.prompt), 79)}
    found = command("-o", "out.csv", "--gold", "n", "--json")
    assert (found["rows"], found["scores"]["n"]["accuracy"]) == (100, 0.8)
    assert found["scores"]["n"]["interval"] == pytest.approx([0.7112, 0.8666], abs=1e-4)
    assert FieldScore(0, 10).interval() == pytest.approx((0, 0.2775), abs=1e-4)
    assert "100 reused, 0 new" in command("-o", "out.csv", "--update").stderr


def test_a_run_is_compared_with_an_earlier_one_even_as_it_replaces_it(command, runner):
    runner.answer = lambda job: {"n": max(int(job.prompt), 10)}
    command("-o", "out.xlsx")
    runner.answer = lambda job: {"n": min(int(job.prompt.split()[-1]), 97)}
    flags = ["--prompt", "Say {text}", "--gold", "n", "--compare", "out.xlsx"]
    assert "3 of the 3 rows in both runs changed" in command("--sample", 3, *flags).stderr
    found = command("-o", "out.xlsx", "--update", "--json", *flags)["comparison"]
    counts = {
        "changed": 12,
        "known": 100,
        "right_before": 90,
        "fixed": 10,
        "broken": 2,
        "right_now": 98,
    }
    assert found["fields"]["n"] == counts | {"p_value": pytest.approx(0.0433, abs=1e-4)}
    assert (found["changed_rows"], found["changes"][-1]) == (
        12,
        {"row": 99, "field": "n", "before": 99, "now": 97},
    )


@pytest.mark.parametrize(
    ("name", "cause"), [("in.csv", "must be a run's JSONL"), ("none", "no file")]
)
def test_what_is_no_earlier_run_is_refused(run, runner, tmp_path, name, cause):
    with pytest.raises(SetupError, match=cause):
        run("in.csv", "text\na\n", compare=tmp_path / name)
    assert not runner.submitted


def test_gold_tells_none_from_unknown(run, runner):
    runner.answer = lambda job: {"n": None if job.prompt == "a" else 1, "tags": []}
    data = "text,n,tags\na,None,null\nb,(none),x\nc,,\n"
    scores = run("in.csv", data, schema="n:int?, tags:str[]", gold=["n", "tags"]).scores
    assert [(score.right, score.known) for score in scores.values()] == [(1, 2), (1, 2)]


def test_gold_is_read_under_the_locale_and_a_date_may_be_its_serial_number(run, runner):
    runner.answer = lambda job: {"on": "2026-04-03", "n": 1250}
    data = "text;on;n\na;03/04/2026;1.250\nb;46115;1250\nc;04/03/2026;1,250\n"
    scores = run("in.csv", data, schema="on:date, n:float", gold=["on", "n"], locale="de_DE").scores
    assert [(score.right, score.known) for score in scores.values()] == [(2, 3), (2, 3)]
