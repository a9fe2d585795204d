import json
import os
import re
import subprocess
import sys

import jsonschema
import psutil
import pytest

from mlxq_api.processes import free_port
from tests.models import smol_folder
from tests.support import PERSON, ROOT, wait_for

ROWS = [{"id": "007", "text": "Ann, 31"}, {"id": "008", "text": ""}, {"id": "009", "text": "Bo, 4"}]


@pytest.fixture(autouse=True)
def files(tmp_path):
    (tmp_path / "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    (tmp_path / "schema.json").write_text(json.dumps(PERSON))
    (tmp_path / "bad.json").write_text('{"type": "text"}')
    (tmp_path / "torn.json").write_text('{"type": ')


def nowhere():
    return f"redis://:hunter2@127.0.0.1:{free_port()}/0"


@pytest.mark.long
def test_extract_gives_the_same_lines_here_and_through_the_queue(mlxq, system, tiny, tmp_path):
    call = ["extract", "in.jsonl", "--schema", "schema.json", "--no-show-schema", "-o"]
    here = mlxq(*call, "here.jsonl", "--model", tiny, MLXQ_REDIS_URL=nowhere())
    there = mlxq(*call, "there.jsonl", "--remote", MLXQ_REDIS_URL=system.url)
    assert (here.returncode, there.returncode) == (1, 1), here.stderr
    assert "2 of 3 rows succeeded" in there.stderr

    def read(name):
        lines = [json.loads(line) for line in (tmp_path / name).read_text().splitlines()]
        return [{**line, "usage": line["usage"]["completion_tokens"]} for line in lines]

    lines = read("here.jsonl")
    assert lines == read("there.jsonl")
    keys = " ".join(lines[0]).removesuffix(" not_in_source")
    assert keys == "row input output error finish_reason model fingerprint usage"
    assert [(line["row"], line["input"]) for line in lines] == list(enumerate(ROWS))
    jsonschema.validate(lines[2]["output"], PERSON)
    assert (lines[1]["output"], lines[1]["error"]["code"]) == (None, "invalid_job")


def test_extract_exits_with_0_when_every_row_succeeds(mlxq, system, tmp_path):
    call = ["extract", "in.jsonl", "--prompt", "Row {ID}", "--max-tokens", "2", "-o", "out.jsonl"]
    done = mlxq(*call, "--redis", f"{system.url}/", "--model", "org/tiny")
    assert done.returncode == 0
    assert "3 answer(s) were cut off" in done.stderr
    first = json.loads((tmp_path / "out.jsonl").read_text().splitlines()[0])
    assert first["output"] == system.run(prompt="Row 007", max_tokens=2)["text"]


def test_extract_gives_up_on_a_schema_that_does_not_compile(mlxq, system):
    done = mlxq("extract", "in.jsonl", "--schema", "bad.json", "-o", "o", "--redis", system.url)
    assert done.returncode == 3
    assert done.stderr.count("not valid at #/type") == 1


def test_a_sample_is_shown_with_a_projection_and_writes_nothing(mlxq, system, tmp_path):
    call = ["extract", "in.jsonl", "--prompt", "[b]{id}", "--schema", "id:007|008", "--gold", "id"]
    done = mlxq(*call, "--sample", "2", "--confidence", "--redis", system.url, "-o", "out.csv")
    assert done.returncode == 0
    assert "all fields" in done.stdout
    assert "009" not in done.stdout
    assert "so all 3 would take about" in done.stderr
    assert not list(tmp_path.glob("out*"))


@pytest.mark.long
def test_batch_gives_a_file_to_the_worker_that_it_names(mlxq, bare, smallest, tmp_path):
    def batch(output, models, *flags):
        lines = (
            {"custom_id": name, "url": "/v1/completions", "body": {"model": name, **body}}
            for name in models
        )
        given = "\n".join(map(json.dumps, lines))
        return mlxq("batch", "-", "-o", output, "--redis", bare.url, *flags, stdin=given)

    def answered_by(output):
        lines = (tmp_path / output).read_text().splitlines()
        return [json.loads(line)["response"]["body"]["model"] for line in lines]

    body = {"prompt": "a", "max_tokens": 1}
    with bare.worker(smallest), bare.worker(smallest, "--name", "b", "--named-only"):
        assert (batch("one.jsonl", ["b"]).returncode, answered_by("one.jsonl")) == (0, ["b"])
        refused = batch("two.jsonl", ["smallest", "b"])
        assert (refused.returncode, "line 2 for 'b'" in refused.stderr) == (2, True)
        batch("two.jsonl", ["smallest", "b"], "--model", "b")
        assert answered_by("two.jsonl") == ["b", "b"]
        batch("three.jsonl", ["b"], "--model", "smallest")
        assert batch("three.jsonl", ["b"]).returncode == 0
        assert answered_by("three.jsonl") == ["smallest"]


def test_batch_runs_a_file_of_requests(mlxq, system, tmp_path):
    body = {"model": "gpt", "prompt": "a", "max_tokens": 2}
    line = json.dumps({"custom_id": "x", "method": "POST", "url": "/v1/completions", "body": body})
    done = mlxq("batch", "-", "-o", "out.jsonl", "--redis", system.url, stdin=line)
    assert done.returncode == 0
    assert "asks for the model 'gpt', and tiny answers" in done.stderr
    reply = json.loads((tmp_path / "out.jsonl").read_text())["response"]["body"]
    assert reply["choices"][0]["text"] == system.run(prompt="a", raw=True, max_tokens=2)["text"]


@pytest.mark.long
def test_generate_prints_the_answer_or_the_result(mlxq, system, tiny):
    here = mlxq("generate", "-", "--choice", "yes", "--model", tiny, stdin="Well?")
    assert (here.returncode, here.stdout, here.stderr) == (0, "yes\n", "")
    there = mlxq("generate", "Ann", "--schema", "schema.json", "--json", "--redis", system.url)
    jsonschema.validate(json.loads(there.stdout)["parsed"], PERSON)
    failed = mlxq("generate", "Ann", "--regex", "(", "--redis", system.url)
    assert (failed.returncode, failed.stdout) == (1, "")
    assert "schema_refused: regex does not compile" in failed.stderr


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["generate", " "], "prompt is empty"),
        (["generate", "a", "--temperature", "-1"], "temperature"),
        (["generate", "a", "--schema", "torn.json"], "torn.json is not JSON"),
        (["generate", "a", "--system-file", "none.txt"], "cannot read none.txt"),
        (["generate", "a", "--model", "./no/such/model"], "cannot load the model ./no/such/model"),
        (["generate", "a", "--remote"], "cannot reach Redis at redis://:**@127.0.0.1"),
        (["extract", "none.jsonl", "-o", "out.jsonl"], "cannot read none.jsonl"),
        (["extract", "in.jsonl", "-o", "in.jsonl"], "exists already"),
        (["extract", "in.jsonl", "-o", "o", "--prompt", "{body}"], "The columns are: id, text"),
        (["extract", "in.jsonl"], "name the output with -o"),
        (["api", "--host", "0.0.0.0"], "set MLXQ_API_KEY"),
        (["generate", "a", "--chat-template-kwargs", "think=1"], "takes JSON, such as"),
        (["status"], "cannot reach Redis"),
        (["worker"], "cannot reach Redis"),
        (["worker", "--redis", "localhost"], "must look like redis://"),
        (["worker", "--redis", "redis://:hunter2@127.0.0.1:1/0?db=2"], "must look like redis://"),
        (["worker", "--memory", "plenty"], "--memory: "),
        (["generate", "a", "--remote", "--memory", "1GB"], "--memory has no effect"),
    ],
)
@pytest.mark.long
def test_a_wrong_call_names_the_cause_and_exits_with_2(mlxq, args, cause):
    done = mlxq(*args, MLXQ_REDIS_URL=nowhere())
    assert done.returncode == 2
    assert cause in done.stderr
    assert "hunter2" not in done.stderr


def test_a_worker_name_that_nobody_has_is_a_wrong_call(mlxq, system):
    done = mlxq("generate", "a", "--redis", system.url, "--model", "tinny")
    assert done.returncode == 2
    assert "the names are tiny" in done.stderr


@pytest.mark.long
def test_the_demo_prints_a_table_and_stops_what_it_started(tmp_path):
    env = {**os.environ, "MLXQ_MODEL": str(smol_folder())}
    with psutil.Popen(
        [sys.executable, "-m", "examples.demo", tmp_path / "invoices.csv"],
        cwd=ROOT,
        env=env,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        wait_for(lambda: len(process.children()) == 4)  # Redis and the worker each have a guardian.
        children = process.children()
        output = process.communicate()[0]
    assert process.returncode == 0
    assert "8 jobs in" in output
    assert output.endswith(f"mlxq review {tmp_path}/invoices.csv\n")
    assert output.count("Ludlow") == 2  # In its ad, and extracted.
    assert all(total in output for total in ("│ 9.5 ", "│ 164.25 ", "│ 1285.5 ")), output
    assert not any(child.is_running() for child in children)


def test_a_sample_says_what_is_shared_and_what_moving_a_late_instruction_would_save(
    mlxq, system, tmp_path
):
    instruction = "Say how old the person is, and " + "think it over with great care, " * 9
    (tmp_path / "in.csv").write_text("text\n" + "".join(f"{n} is Ann\n" for n in range(5)))

    def sample(prompt):
        call = ["extract", "in.csv", "--sample", 5, "--max-tokens", 4, "--prompt", prompt]
        said = mlxq(*call, "--redis", system.url).stderr
        patterns = (
            r"of which (\d+) are shared",
            r"(\d+) tokens of the prompt come after",
            r"(\d+)%",
        )
        return [int(found[1]) if (found := re.search(each, said)) else None for each in patterns]

    shared, late, saving = sample(f"{{text}}\n{instruction}")
    assert (shared < 40, 70 <= late <= 74, 55 < saving < 90) == (True, True, True)
    shared, late, saving = sample(f"{instruction}\nText: {{text}}\nAge:")
    assert (shared > 90, late, saving) == (True, None, None)
