"""`mlxq extract` as a process, through a real queue."""

import contextlib
import subprocess

from tests.support import MLXQ


@contextlib.contextmanager
def extracting(folder, url, source, output, *flags):
    """What the command says goes to the file `said`. It is killed at the end of the block."""
    command = [MLXQ, "extract", source, "-o", output, "--redis", url, "--window", "20"]
    command += ["--model", "smallest", "--max-tokens", "3", *flags]
    with (
        (folder / "said").open("w") as said,
        subprocess.Popen(command, cwd=folder, stderr=said) as process,
    ):
        try:
            yield process
        finally:
            process.kill()
