"""The engine, which runs jobs in one continuous batch. Start at loop.py and scheduler.py."""

from mlxq_worker.engine.model.blas import load_openblas

# This has to happen before any module of the package imports MLX or NumPy.
HAS_FAST_BLAS = load_openblas()
