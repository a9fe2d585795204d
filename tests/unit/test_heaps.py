import platform
import subprocess
import sys

import pytest

EIGHT_THREADS = """
import ctypes, threading
from mlxq_worker.consumer.threads import in_thread, share_heaps

share_heaps()
together = threading.Barrier(8)
for each in [in_thread(lambda: (bytes(10_000), together.wait())) for _ in range(8)]:
    each.result()
ctypes.CDLL(None).malloc_stats()
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc has these heaps")
def test_a_workers_threads_share_two_heaps(monkeypatch):
    monkeypatch.delenv("MALLOC_ARENA_MAX", raising=False)
    ran = subprocess.run([sys.executable, "-c", EIGHT_THREADS], capture_output=True, check=True)
    assert ran.stderr.count(b"Arena ") == 2
