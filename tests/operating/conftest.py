import functools
import json

import pytest
from typer.testing import CliRunner

from mlxq.errors import SetupError
from mlxq.store.store import Store
from mlxq_api.cli.main import app
from tests.integration import conftest as integration
from tests.rig.runs import extracting

bare, mlxq = integration.bare, integration.mlxq


@pytest.fixture
def store(bare):
    return Store(bare.app)


@pytest.fixture
def operate(bare):
    """Runs a command on the test's Redis, in this process. Returns its status and what it said."""

    def run(*arguments):
        done = CliRunner().invoke(app, [*arguments, "--redis", bare.url])
        if isinstance(done.exception, SetupError):
            return 2, str(done.exception)
        assert isinstance(done.exception, SystemExit | None), done.exception
        return done.exit_code, done.output

    def rows(*arguments):
        said = run(*arguments, "--json")[1]
        return [json.loads(line) for line in said.splitlines() if line.startswith("{")]

    run.rows = rows
    return run


@pytest.fixture
def extract(bare, tmp_path):
    """Starts a run of 60 rows through the queue. Every tenth is too long for the model."""
    texts = ("1 " * 120_000 if number % 10 == 9 else f"row {number}" for number in range(60))
    lines = (json.dumps({"text": f"{text} {number}"}) for number, text in enumerate(texts))
    (tmp_path / "in.jsonl").write_text("\n".join(lines))

    start = functools.partial(extracting, tmp_path, bare.url, "in.jsonl", "<b>out.jsonl")
    start.said = (tmp_path / "said").read_text
    return start
