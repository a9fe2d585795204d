import contextlib
import shutil
from pathlib import Path
from unittest import mock

import pytest

from mlxq_api.runners import Where
from tests.integration.conftest import bare, mlxq, system  # noqa: F401
from tests.released.run_scenes import Model

RELEASES = sorted(Path(__file__).parent.glob("*/runs"))


@pytest.fixture
def model():
    with mock.patch.object(Where, "open", return_value=contextlib.nullcontext(fake := Model())):
        yield fake


@pytest.fixture(params=RELEASES, ids=lambda path: path.parent.name)
def enter(request, tmp_path, monkeypatch, model):
    """Go into a copy of a scene."""
    return lambda name: monkeypatch.chdir(shutil.copytree(request.param / name, tmp_path / name))
