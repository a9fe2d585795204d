import contextlib
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import pytest

from examples.servers import child
from mlxq_api.processes import free_port
from tests.integration.webapp import make_app
from tests.rig.servers import RedisServer, tasks_on
from tests.rig.workers import WorkerProcess
from tests.support import ENDLESS, MLXQ, ONLY_MLXQ, wait_for, whole_lines


@dataclass
class System:
    """A private Redis, and a plain Celery producer on it."""

    url: str
    app: object
    folder: Path
    server: RedisServer

    def worker(self, model, *flags, log="worker.log", url=None, **options):
        flags = ["--model", model, "--redis", url or self.url, *flags]
        return WorkerProcess(self.folder / log, flags, **options)

    @property
    def redis(self):
        return self.server.client

    def is_settled(self):
        """No message is on our queue or unacknowledged."""
        return not self.redis.exists("mlxq", "mlxq:v1:unacked:messages")

    def is_idle(self):
        """No job is queued or held. One that another test has scheduled does not count."""
        return not self.redis.exists("mlxq", "mlxq.tiny", "mlxq:v1:unacked:leases")

    def sent_to_app(self):
        return tasks_on(self.redis, "celery")

    @contextlib.contextmanager
    def app_worker(self):
        log = self.folder / "webapp.log"
        command = [
            sys.executable,
            "-m",
            "celery",
            "-A",
            "webapp",
            "--workdir",
            str(Path(__file__).parent),
        ]
        command += ["worker", "--pool", "threads", "--without-mingle", "--loglevel", "info"]
        with (
            mock.patch.dict(os.environ, WEBAPP_REDIS=self.url),
            child(command, log, lambda: b"ready." in log.read_bytes()),
        ):
            yield

    @contextlib.contextmanager
    def api(self, *wrapper, **variables):
        """Yield the API's address. `wrapper` is a command that starts it."""
        port, log = free_port(), self.folder / f"api{len(variables)}.log"
        # Its usual folder is named after Redis's port, which an earlier test may have had too.
        own = {"XDG_DATA_HOME": self.folder / "data"} | variables
        command = ["env", *(f"{name}={value}" for name, value in own.items()), *wrapper]
        command += [MLXQ, "api", "--redis", self.url, "--port", str(port)]
        with child(command, log, lambda: b"ready:" in log.read_bytes()):
            yield f"http://127.0.0.1:{port}"
        assert "Traceback" not in log.read_text(), log.read_text()

    def job(self, **fields):
        return self.app.signature("mlxq.generate", kwargs=fields, queue="mlxq")

    def task(self, name, *args, **kwargs):
        return self.app.signature(f"webapp.{name}", args=args, kwargs=kwargs)

    def send(self, fields, **options):
        return self.app.send_task("mlxq.generate", kwargs=fields, **{"queue": "mlxq", **options})

    def run(self, /, **fields):
        return self.send(fields).get(timeout=60)

    def statistics(self):
        (worker,) = self.app.control.inspect(**ONLY_MLXQ).stats().values()
        return worker["pool"]

    def statistics_at_rest(self):
        """A job's result comes before the statistics of its last step, so this waits for those."""

        def is_empty():
            pool = self.statistics()
            return not (pool["running"] or pool["waiting"]) and pool

        wait_for(self.is_idle)
        return wait_for(is_empty)

    def wait_for(self, condition):
        wait_for(lambda: condition(self.statistics()))

    def wait_for_batch(self, running, waiting=0):
        """Until the engine holds this many jobs, and the running ones have written something."""

        def holds():
            pool = self.statistics()
            return (pool["running"], pool["waiting"]) == (running, waiting) and pool

        sampled = wait_for(holds)["sampled_tokens"]
        wait_for(lambda: self.statistics()["sampled_tokens"] >= sampled + 5 * running)

    @contextlib.contextmanager
    def endless_jobs(self, running, waiting=0):
        handles = [self.send(ENDLESS) for _ in range(running)]
        try:
            self.wait_for_batch(running)
            handles += [self.send(ENDLESS) for _ in range(waiting)]
            self.wait_for_batch(running, waiting)
            yield handles
        finally:
            for handle in handles:
                handle.revoke()
            wait_for(lambda: all(handle.ready() for handle in handles))

    def log(self):
        return whole_lines(self.folder / "worker.log")


@contextlib.contextmanager
def private_system(folder):
    with RedisServer(folder) as server, make_app(server.url) as app:
        app.mlxq_store = None  # It is plain Celery, though this process has imported mlxq.
        yield System(server.url, app, folder, server)
        # Or a result that is freed later would wait for Redis, to unsubscribe.
        app.backend.result_consumer.subscribed_to.clear()
        app.backend.result_consumer.stop()


@pytest.fixture
def bare(tmp_path):
    """No worker yet."""
    with private_system(tmp_path) as system:
        yield system


@pytest.fixture(scope="session")
def system(tmp_path_factory, tiny):
    """A worker named `tiny` with two slots and two jobs prefetched, beside the app's own worker."""
    with (
        private_system(tmp_path_factory.mktemp("system")) as system,
        system.app_worker(),
        system.worker(tiny, "--max-batch", "2") as worker,
    ):
        yield system
        assert worker.is_alive()
        assert system.log().count("ready:") == 1  # The model stayed loaded.


@pytest.fixture
def mlxq(tmp_path):
    """Runs the command in the test's folder."""

    def run(*args, stdin=None, **env):
        done = subprocess.run(
            [MLXQ, *map(str, args)],
            cwd=tmp_path,
            env={**os.environ, **env},
            input=stdin,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert "Traceback" not in done.stderr
        return done

    return run
