"""scripts/setup.sh, with stand-ins for Python that install nothing."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT

STAND_IN = """#!/bin/sh
if [ "$1 $2" = "-m venv" ]; then
  mkdir -p "$3/bin" && cp "$0" "$3/bin/python" && echo {minor} > "$3/pyvenv.cfg"
  echo '#!/bin/sh' > "$3/bin/pip" && chmod +x "$3/bin/pip"
  exit
fi
if [ "$1" = -c ]; then code=$2; shift; else code=$(cat); fi
shift
exec "{python}" -c "import sys; sys.version_info = (3, {minor}); sys.base_prefix = '{minor}'
$code" "$@"
"""


@pytest.fixture
def setup(tmp_path):
    for name in ("scripts/setup.sh", "pyproject.toml", "constraints.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    for name, minor in {"python3": 15, "python3.13": 13, "python3.12": 12}.items():
        (tmp_path / name).write_text(STAND_IN.format(minor=minor, python=sys.executable))
        (tmp_path / name).chmod(0o755)
    for name in ("apt-get", "brew", "sudo"):
        (tmp_path / name).symlink_to(shutil.which("true"))

    def run(python=""):
        variables = {**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}", "PYTHON": python}
        command = ["bash", tmp_path / "scripts/setup.sh"]
        done = subprocess.run(command, env=variables, capture_output=True, text=True)
        return done.stderr or (tmp_path / ".venv/pyvenv.cfg").read_text().strip()

    return run


def test_a_python_with_no_wheels_is_passed_over_or_refused(setup):
    assert "mlxq needs Python 3.11 to 3.14" in setup("python3")
    assert setup() == "13"


def test_an_environment_of_the_wrong_python_is_built_again(setup, tmp_path):
    subprocess.run([tmp_path / "python3", "-m", "venv", tmp_path / ".venv"], check=True)
    assert [setup(), setup("python3.12"), setup()] == ["13", "12", "12"]
