"""The engine, which runs jobs in one continuous batch. Start at loop.py and scheduler.py."""

from mlxq_worker.engine.model.libraries import set_up_libraries

# This has to happen before any module of the package imports MLX or NumPy.
HAS_FAST_BLAS = set_up_libraries()
