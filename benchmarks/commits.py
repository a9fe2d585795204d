"""Runs the source of another commit, to measure it in the same run."""

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Iterator
from unittest import mock

from mlxq.errors import SetupError


@contextlib.contextmanager
def checked_out(commit: str) -> Iterator[str]:
    """Within the block, a new process runs that commit's source. Yield the folder that has it."""
    roots = ("tasks", "worker", "api")
    with tempfile.TemporaryDirectory() as folder:
        command = ["git", "archive", commit, *roots, "benchmarks", "examples"]
        if (archive := subprocess.run(command, capture_output=True)).returncode:
            raise SetupError(f"--against: {archive.stderr.decode().strip()}")
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        path = os.pathsep.join(f"{folder}/{root}" for root in roots)
        with mock.patch.dict(os.environ, PYTHONPATH=path):
            yield folder
