import subprocess
import sys

import pytest

# On one core, an engine's thread that runs only when nothing else wants to is the last to end.
PROGRAM = """
import os, sys
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
from mlxq import Job
from mlxq_worker.engine.engine import Engine
from mlxq_worker.engine.options import Options

with Engine(Options(model=sys.argv[1])) as engine:
    engine.submit("a", Job(prompt="a", choices=["a", "b"])).result()
    os.sched_setscheduler(engine._thread.native_id, os.SCHED_IDLE, os.sched_param(0))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it uses Linux's scheduler")
def test_a_program_that_has_closed_its_engine_exits_cleanly(smallest):
    done = subprocess.run([sys.executable, "-c", PROGRAM, smallest], capture_output=True)
    assert done.returncode == 0, done.stderr
