"""A released run resumes, although its documents and cells are now read as a person sees them."""

import contextlib
import json
import shutil
from pathlib import Path
from unittest import mock

import pytest

from benchmarks.fake_runner import FakeRunner
from mlxq_api.bulk import extract
from mlxq_api.runners import Where


@pytest.mark.parametrize(
    ("name", "prompts"),
    [("pages", ["<p>One</p>", "Two", "Three", "Four"]), ("book.xlsx", ["0.15", "1.15", "215%"])],
)
def test_its_lines_stay_and_the_other_rows_run(tmp_path, name, prompts):
    folder = shutil.copytree(Path(__file__).parent / "7766342/inputs", tmp_path / "inputs")
    before = (output := folder / f"{name}.jsonl").read_text()
    with mock.patch.object(Where, "open", return_value=contextlib.nullcontext(FakeRunner())):
        assert extract(folder / name, output).tally.ran == len(prompts) - 2
        assert extract(folder / name, output).tally.ran == 0
    assert output.read_text().startswith(before)
    assert [json.loads(line)["output"] for line in output.read_text().splitlines()] == prompts
