import json

import openpyxl
import pandas
import pytest

from mlxq.errors import GaveUp, JobError, SetupError
from mlxq_api.bulk.plain import run_plan
from mlxq_api.runners import Where
from mlxq_bulk.database.answers import Answers
from mlxq_bulk.outputs.lines import LinesOutput
from mlxq_bulk.plans.batch import BatchPlan
from mlxq_bulk.readers.table_file import TableFile
from mlxq_bulk.rows import ReadOptions

INPUT = "text\n" + "".join(f"row {i}\n" for i in range(30))
TEXTS = INPUT.splitlines()[1:]


class Killed(BaseException):
    """Nothing handles it, as nothing handles `kill -9`."""


def stop_at(runner, text, how=Killed):
    before = runner.answer

    def answer(job):
        if job.prompt == text:
            runner.answer = before
            raise how
        return before(job)

    runner.answer = answer
    return pytest.raises(how)


def fail_where(runner, condition):
    runner.answer = lambda job: JobError("cut_short", "too long") if condition(job) else job.prompt


def content(path):
    """An output's rows without their ids, which name their own run."""
    if path.suffix == ".jsonl":
        return path.read_bytes()
    readers = {
        ".csv": pandas.read_csv,
        ".xlsx": lambda path: pandas.read_excel(path, engine="openpyxl"),
        ".parquet": pandas.read_parquet,
    }
    return readers[path.suffix](path).drop(columns="mlxq_id").to_csv()


@pytest.mark.parametrize(
    ("suffix", "torn"),
    [
        *(("jsonl", torn) for torn in (b"", b'{"row": 7, "inp', b"\0" * 9)),
        ("csv", None),
        ("xlsx", None),
        ("parquet", None),
    ],
)
def test_a_broken_run_resumes_to_the_same_file(run, runner, tmp_path, suffix, torn):
    output = f"out.{suffix}"
    for text in ("row 0", "row 7"):
        with stop_at(runner, text):
            run("in.csv", INPUT, output, window=3)
        if suffix == "jsonl":
            with (tmp_path / output).open("ab") as file:
                file.write(torn)
    assert run("in.csv", output=output).tally.ran == 23
    assert run("in.csv", output=output).tally.ran == 0
    run("in.csv", output=f"unbroken.{suffix}")
    assert content(tmp_path / output) == content(tmp_path / f"unbroken.{suffix}")


def test_a_full_disk_gives_up_and_leaves_the_jobs_out(run, runner, lines, monkeypatch):
    store = Answers.store

    def fill_up(self, answers):
        if any(b"row 5" in each.answer for each in answers):
            self._db.execute("PRAGMA max_page_count = 1")
            self._db.execute("INSERT INTO parts VALUES ('large', zeroblob(1000000))")
        store(self, answers)

    with monkeypatch.context() as patch, pytest.raises(GaveUp, match="disk is full"):  # noqa: PT012
        patch.setattr(Answers, "store", fill_up)
        run("in.csv", INPUT, window=4)
    assert (len(lines()), len(runner.out)) == (5, 4)
    run("in.csv")
    assert ([line["output"] for line in lines()], runner.out) == (TEXTS, set())


def test_an_interrupt_revokes_and_the_rows_get_new_ids(run, runner):
    with stop_at(runner, "row 4", KeyboardInterrupt):
        run("in.csv", INPUT, window=5)
    assert set(runner.revoked) == runner.out
    run("in.csv", window=5)
    assert (len(runner.out), runner.most_out) == (5, 10)


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"schema": "a"}, "schema"),
        ({"prompt": "Say {text}"}, "prompt"),
        ({"max_tokens": 9}, "max_tokens"),
        ({"data": INPUT + "more\n"}, "input"),
        ({}, "model"),
    ],
)
def test_it_refuses_to_resume_with_a_change(run, runner, lines, change, name):
    with stop_at(runner, "row 2"):
        run("in.csv", INPUT)
    runner.name = "other" if name == "model" else runner.name
    with pytest.raises(SetupError, match=f"started with another {name}\\."):
        run("in.csv", **change)
    assert len(lines()) == 2


@pytest.mark.parametrize("output", ["out.jsonl", "out.csv"])
@pytest.mark.parametrize("has_run", [False, True])
@pytest.mark.parametrize("mine", ["mine", "mine\n"])
def test_a_file_that_is_not_its_own_is_left_alone(run, tmp_path, output, has_run, mine):
    if has_run:
        run("in.csv", INPUT, output)
    (tmp_path / output).write_text(mine)
    with pytest.raises(SetupError, match="exists already"):
        run("in.csv", INPUT, output)
    assert (tmp_path / output).read_text() == mine


@pytest.mark.parametrize("output", ["out.jsonl", "out.csv"])
def test_once_the_output_is_removed_other_settings_start_afresh(run, tmp_path, output):
    run("in.csv", INPUT, output)
    (tmp_path / output).unlink()
    assert run("in.csv", output=output, max_tokens=5).tally.ran == 30


def test_two_runs_cannot_share_an_output(run, runner):
    def answer(job):
        with pytest.raises(SetupError, match="another run is writing"):
            run("in.csv")
        return "a"

    runner.answer = answer
    assert run("in.csv", "text\na\n").tally.ran == 1


def test_a_retry_runs_only_the_failed_rows_may_change_settings_and_survives_a_kill(
    run, runner, lines
):
    fail_where(runner, lambda job: job.max_tokens == 5 and job.prompt.endswith("3"))
    assert run("in.csv", INPUT, max_tokens=5).tally.failed == 3
    with stop_at(runner, "row 13"):
        run("in.csv", max_tokens=50, retry_failed=True)
    tally = run("in.csv", max_tokens=50, retry_failed=True).tally
    assert (tally.ran, tally.done, tally.failed) == (2, 30, 0)
    assert [(line["row"], line["output"]) for line in lines()] == list(enumerate(TEXTS))
    with pytest.raises(SetupError, match="another schema"):
        run("in.csv", schema="a", retry_failed=True)


def test_a_run_whose_early_rows_all_fail_stops_and_can_be_mended(run, runner, lines):
    fail_where(runner, lambda job: job.max_tokens == 5)
    with pytest.raises(GaveUp, match="first 20 rows all failed as cut_short: too long"):
        run("in.csv", INPUT, max_tokens=5)
    assert run("in.csv", output="all.jsonl", max_tokens=5, keep_going=True).tally.failed == 30
    assert (run("in.csv", max_tokens=50).tally.failed, len(lines())) == (0, 30)


@pytest.mark.parametrize(("temperature", "jobs"), [(0, 2), (1, 4)])
def test_identical_greedy_jobs_are_computed_once(run, runner, lines, temperature, jobs):
    run("in.csv", "text\na\nb\na\na\n", temperature=temperature)
    assert ([line["output"] for line in lines()], runner.submitted) == (list("abaa"), jobs)


def run_batch(tmp_path, runner, requests):
    path = tmp_path / "in.jsonl"
    path.write_text("".join(json.dumps(request) + "\n" for request in requests))
    rows, output = TableFile(path, "in", ReadOptions()), LinesOutput(tmp_path / "out.jsonl")
    return run_plan(rows, BatchPlan(), output, Where(), "mlxq.generate")


def test_a_batch_file_gives_openais_output_and_error_lines(runner, lines, tmp_path):
    from openai.types.chat import ChatCompletion

    body = {"messages": [{"role": "user", "content": "a"}], "n": 2, "temperature": 0.5}
    good = {"custom_id": "a", "method": "POST", "url": "/v1/chat/completions", "body": body}
    runner.answer = lambda job: "hello"
    requests = [good, {**good, "custom_id": "b", "url": "/v1/moderations"}]
    assert [run_batch(tmp_path, runner, requests).ran for _ in range(2)] == [2, 0]
    done, failed = lines()
    assert (list(done), done["response"]["status_code"]) == (
        ["id", "custom_id", "response", "error"],
        200,
    )
    assert len(ChatCompletion.model_validate(done["response"]["body"]).choices) == 2
    assert (failed["custom_id"], failed["response"], failed["error"]["code"]) == (
        "b",
        None,
        "invalid_job",
    )
    with pytest.raises(SetupError, match="line 1 and line 2 have one custom_id"):
        run_batch(tmp_path, runner, [good, good])


def test_a_refused_request_has_its_400_in_response_and_counts_as_failed(runner, lines, tmp_path):
    azure = {"custom_id": "a", "url": "/chat/completions"}
    azure["body"] = {"messages": [{"role": "user", "content": "a"}]}
    wrong = {"custom_id": "b", "url": "/v1/responses", "body": {"input": "a", "temperature": -1}}
    runner.answer = lambda job: "hello"
    for _ in range(2):
        tally = run_batch(tmp_path, runner, [azure, wrong])
        assert (tally.done, tally.failed) == (2, 1)
    done, refused = lines()
    assert (done["response"]["status_code"], refused["response"]["status_code"]) == (200, 400)
    assert refused["error"] is None
    assert refused["response"]["body"]["error"]["param"] == "temperature"


def test_answers_that_were_cut_off_are_marked_and_counted_across_a_resume(run, runner, tmp_path):
    runner.finish_reason = "length"
    with stop_at(runner, "row 7"):
        run("in.csv", INPUT, "out.xlsx")
    runner.finish_reason = "stop"
    assert run("in.csv", output="out.xlsx").tally.cut_off == 7
    header, *rows = openpyxl.load_workbook(tmp_path / "out.xlsx").active.values
    assert [row[header.index("cut_off")] for row in rows] == [True] * 7 + [False] * 23
