import contextlib
import json
from unittest import mock

import pytest

from benchmarks.fake_runner import FakeRunner
from mlxq_api.bulk import extract
from mlxq_api.runners import Where


@pytest.fixture
def runner():
    """It stands in for the engine, and answers with the prompt until told otherwise."""
    fake = FakeRunner()
    with mock.patch.object(Where, "open", return_value=contextlib.nullcontext(fake)):
        yield fake


@pytest.fixture
def run(tmp_path, runner):
    """Extract from a file in the test's folder, first writing `data` to it."""

    def run(source, data=None, output="out.jsonl", **options):
        if data is not None:
            (tmp_path / source).write_bytes(data if isinstance(data, bytes) else data.encode())
        return extract(tmp_path / source, tmp_path / output, **options)

    return run


@pytest.fixture(params=["out.csv", "out.xlsx"])
def table(request, tmp_path):
    """The path of an output that a person can edit."""
    return tmp_path / request.param


@pytest.fixture
def lines(tmp_path):
    return lambda name="out.jsonl": list(
        map(json.loads, (tmp_path / name).read_bytes().splitlines())
    )
