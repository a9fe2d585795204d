import subprocess
import sys

import pytest

from mlxq import extras
from mlxq.errors import SetupError


def test_the_producer_side_and_the_command_line_import_no_model_library():
    code = (
        "import sys, mlxq.testing, mlxq_api.bulk, mlxq_api.cli.main;"
        "print([name for name in ('mlx', 'torch', 'transformers', 'numpy') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_a_missing_extra_prints_the_line_that_installs_it(monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda module: None)
    with pytest.raises(SetupError, match=r'pip install "mlxq\[worker\] @ file://'):
        extras.require("worker")


def test_help_imports_nothing_slow():
    code = (
        "import sys, mlxq_api.cli.main; print({'celery', 'pydantic', 'redis'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
