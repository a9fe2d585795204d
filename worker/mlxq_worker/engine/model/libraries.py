"""Sets up the native libraries under MLX on Linux, before they are loaded."""

import contextlib
import ctypes
import os
import sys
from collections.abc import Iterator

_VARIABLES = {
    # An idle thread spins for some milliseconds by default, on a core that others need. Each of
    # these is just long enough to bridge two products in a row.
    "OPENBLAS_THREAD_TIMEOUT": "18",
    "GOMP_SPINCOUNT": "2000",
    # MLX's CUDA back end keeps a plan for each shape, and counts its misses over the life of the
    # process. It raises after some hundreds, and nearly each of our steps has a new shape.
    "MLX_ENABLE_CACHE_THRASHING_CHECK": "0",
    # A plan for cuDNN's attention is slow to build, and would be used once.
    "MLX_CUDA_USE_CUDNN_SDPA": "0",
}


def set_up_libraries() -> bool:
    """Put the system's OpenBLAS ahead of the one in MLX's wheel, which is 50 times slower.

    Return False if MLX is left with the slow one. A variable that the user has set is kept.
    """
    if sys.platform != "linux":
        return True
    for name, value in _VARIABLES.items():
        os.environ.setdefault(name, value)
    if "mlx.core" in sys.modules:
        return hasattr(ctypes.CDLL(None), "openblas_get_config")
    try:
        ctypes.CDLL("libopenblas.so.0", mode=ctypes.RTLD_GLOBAL)
    except OSError:
        return False
    return True


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """torch calls our OpenBLAS from each of its own threads, and two pools are 30 times slower."""
    process = ctypes.CDLL(None)
    if not hasattr(process, "openblas_set_num_threads"):
        yield
        return
    threads = process.openblas_get_num_threads()
    process.openblas_set_num_threads(1)
    try:
        yield
    finally:
        process.openblas_set_num_threads(threads)
