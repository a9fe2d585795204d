"""What the fork server does before it starts any worker."""

import gc
import importlib

for module in ("mlxq_worker.engine.opening", "mlxq_worker.consumer.worker", "mlxq_api.cli.main"):
    importlib.import_module(module)
for name in ("AutoTokenizer", "PreTrainedTokenizerFast"):
    getattr(importlib.import_module("transformers"), name)
importlib.import_module("mlxq_worker.engine.model.cpu.kernels").library()
gc.freeze()
