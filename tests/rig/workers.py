"""`mlxq worker` in a process of its own, which starts quickly and can be given a fault."""

import multiprocessing
import os
import signal
import sys

from tests.support import wait_for, whole_lines

# The imports take seconds, so they are done once and forked. Metal does not survive a fork.
CONTEXT = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
CONTEXT.set_forkserver_preload(["tests.rig.warm"])


class WorkerProcess:
    def __init__(self, log, flags, fault=None, until="ready:"):
        """`fault` names functions of tests/rig/faults.py, with spaces between them."""
        self._log = log
        log.write_text("")
        self._process = CONTEXT.Process(target=_main, args=(log, flags, fault))
        self._process.start()
        self.pid = self._process.pid
        self._until = until

    def log(self):
        return whole_lines(self._log)

    def is_alive(self):
        return self._process.is_alive()

    def signal(self, number):
        if self.is_alive():
            os.kill(self.pid, number)

    def kill(self):
        self.signal(signal.SIGKILL)

    def wait(self):
        wait_for(lambda: not self.is_alive())
        return self._process.exitcode

    def __enter__(self):
        wait_for(lambda: self._until in self.log() or not self.is_alive(), 180)
        assert self._until in self.log(), self.log()
        return self

    def __exit__(self, *_):
        self.kill()
        self.wait()


def _main(log, flags, fault):
    with log.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    from mlxq_api.cli.main import main
    from tests.rig import faults

    for name in (fault or "").split():
        getattr(faults, name)(log.parent)
    sys.argv = ["mlxq", "worker", *flags]
    main()
