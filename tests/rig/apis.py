"""`mlxq api` in a process that a test can kill, with the official client for it."""

import subprocess

import openai

from mlxq_api.processes import free_port
from tests.support import MLXQ, wait_for, whole_lines


class ApiProcess:
    """APIs whose logs are in one folder share their files."""

    def __init__(self, log, redis_url):
        self._log, port = log, free_port()
        self.files = log.parent / "files"
        self.url = f"http://127.0.0.1:{port}"
        self.client = openai.OpenAI(
            base_url=f"{self.url}/v1", api_key="unused", _strict_response_validation=True
        )
        command = [MLXQ, "api", "--redis", redis_url, "--port", str(port), "--files", self.files]
        with log.open("wb") as output:
            self._process = subprocess.Popen(command, stdout=output, stderr=output)

    def log(self):
        return whole_lines(self._log)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def __enter__(self):
        wait_for(lambda: "ready:" in self.log() or self._process.poll() is not None)
        assert "ready:" in self.log(), self.log()
        return self

    def __exit__(self, *_):
        self.kill()
        assert "Traceback" not in self.log(), self.log()
