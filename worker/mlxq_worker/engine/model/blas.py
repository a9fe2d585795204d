"""Loads a fast BLAS for MLX on Linux, where its wheel bundles one that is 50 times slower."""

import ctypes
import os
import sys


def load_openblas() -> bool:
    """Put the system's OpenBLAS ahead of MLX's own.

    Return False if MLX is left with the slow one.
    """
    if sys.platform != "linux":
        return True
    # By default an idle pool spins for 2**28 cycles, on cores that NumPy needs. This is just long
    # enough to bridge two products in a row.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")
    if "mlx.core" in sys.modules:
        return hasattr(ctypes.CDLL(None), "openblas_get_config")
    try:
        ctypes.CDLL("libopenblas.so.0", mode=ctypes.RTLD_GLOBAL)
    except OSError:
        return False
    return True
