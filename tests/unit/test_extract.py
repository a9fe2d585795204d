import json

import pytest

from mlxq import Result
from mlxq.bulk import extract
from mlxq.bulk.extract import Extraction
from mlxq.bulk.template import ColumnError, fill
from mlxq.errors import SetupError


class Echo:
    """Answers with the prompt, and records how many jobs were ever out at once."""

    out = most_out = 0

    def submit(self, job):
        self.out += 1
        self.most_out = max(self.most_out, self.out)

        def wait():
            self.out -= 1
            return Result(id="a", model="echo", text=job.prompt, finish_reason="stop")

        return wait


def run(tmp_path, data, runner=None):
    source, target = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    source.write_bytes(data)
    extraction = Extraction(source, target, "{text}", {})
    count = extraction.check()
    assert len(list(extraction.run(runner or Echo()))) == count
    return [json.loads(line) for line in target.read_bytes().splitlines()]


@pytest.mark.parametrize(
    "data",
    [
        '{"text": "a\u2028£"}\n{"text": "b"}\n',
        '\ufeff{"text": "a\u2028£"}\r\n{"text": "b"}',
        '\n{"text": "a\u2028£"}\n  \n\n{"text": "b"}\n\n',
        '{"Text": "a\u2028£"}\n{"TEXT ": "b"}\n',
    ],
)
def test_files_as_people_save_them_give_the_same_rows(tmp_path, data):
    lines = run(tmp_path, data.encode())
    assert [(line["row"], line["output"]) for line in lines] == [(0, "a\u2028£"), (1, "b")]


def test_a_bad_row_is_one_error_line_and_loses_nothing(tmp_path):
    data = (
        b'Title\n{"text": "a"}\n[1]\n{"body": 1}\n{"text": null}\n{"text": "\\ud800"}\n{"text": 7}'
    )
    lines = run(tmp_path, data)
    assert [line["output"] for line in lines] == [None, "a", None, None, None, None, "7"]
    assert [line["input"] for line in lines[:3]] == ["Title", {"text": "a"}, [1]]
    assert lines[5]["input"] == {"text": "\ud800"}
    causes = ["line 1: it is not JSON", "not an object", "no column 'text'", "is empty", "line 6"]
    for cause, line in zip(causes, [line for line in lines if line["error"]], strict=True):
        assert cause in line["error"]["message"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "it is empty"),
        (b'{"body": "a", "id": 1}\n', "The columns are: body, id"),
        (b'[\n  {\n    "text": "a"\n  }\n]', "holds a JSON array"),
        (b"text,id\na,1\n", "line 1: it is not JSON"),
        ('{"text": "a"}'.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_file_with_no_usable_row_is_refused_before_the_run(tmp_path, data, cause):
    with pytest.raises(SetupError, match=cause):
        run(tmp_path, data)
    assert not (tmp_path / "out.jsonl").exists()


def test_the_input_comes_back_as_it_was_written(tmp_path):
    row = '{"text":"a","id":0.12345678901234567890123,"far":1e999}'
    run(tmp_path, row.encode())
    assert f'"input": {row}, ' in (tmp_path / "out.jsonl").read_text()


def test_an_existing_output_is_left_alone(tmp_path):
    (tmp_path / "out.jsonl").write_text("mine")
    with pytest.raises(SetupError, match="exists already"):
        run(tmp_path, b'{"text": "a"}')
    assert (tmp_path / "out.jsonl").read_text() == "mine"


def test_the_window_is_bounded_and_the_order_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(extract, "WINDOW", 4)
    runner = Echo()
    lines = run(tmp_path, "".join(f'{{"text": "{i}"}}\n' for i in range(20)).encode(), runner)
    assert [line["output"] for line in lines] == [str(i) for i in range(20)]
    assert runner.most_out == 4


def test_only_columns_are_replaced():
    row = {"text": "{id}", "id": 7, "price (£)": [1]}
    assert fill('{"a": {text}} {} {id} {price (£)}', row) == '{"a": {id}} {} 7 [1]'


@pytest.mark.parametrize(
    ("template", "cause"), [("{text}", "could be any of"), ("hello", "names no column")]
)
def test_a_template_that_cannot_be_filled_says_why(template, cause):
    with pytest.raises(ColumnError, match=cause):
        fill(template, {"Text": "a", "TEXT": "b"})
