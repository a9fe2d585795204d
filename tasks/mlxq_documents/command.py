"""Runs the user's `--convert` command on a file. No shell ever sees the file's name."""

import re
import shlex
import subprocess
import tempfile
from pathlib import Path

from mlxq_documents.kinds import is_text
from mlxq_documents.pages import MAX_CHARACTERS, Unreadable


def run_command(command: str, data: bytes, name: str, is_attached: bool) -> bytes:
    """Return what the command prints. It gets an absolute path, which cannot pass for a flag."""
    if not is_attached:
        return _output(command, name)
    # An attachment's name comes from its sender, so only a plain suffix is kept.
    suffix = re.search(r"(\.\w{1,16})?\Z", name)
    with tempfile.NamedTemporaryFile(suffix=suffix and suffix[0]) as copy:
        Path(copy.name).write_bytes(data)
        return _output(command, copy.name)


def _output(command: str, path: str) -> bytes:
    words = shlex.split(command)
    arguments = [path if word == "{}" else word for word in words] + [path] * ("{}" not in words)
    with tempfile.TemporaryFile() as errors:
        with subprocess.Popen(
            arguments, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors
        ) as process:
            assert process.stdout
            if len(output := process.stdout.read(4 * MAX_CHARACTERS + 1)) > 4 * MAX_CHARACTERS:
                process.kill()
                raise Unreadable(f"--convert printed more than {MAX_CHARACTERS:,} characters")
        if status := process.returncode:
            errors.seek(max(0, errors.tell() - 300))
            said = " ".join(errors.read().decode(errors="replace").split()) or "it said nothing"
            raise Unreadable(f"--convert ended with status {status}: {said}")
    if not is_text("output.txt", output):
        raise Unreadable("--convert printed something that is not text")
    return output
