"""Turns a loaded model, its device and the options into the limits of a batch."""

from mlxq_worker.engine.limits import Limits
from mlxq_worker.engine.model.device import Device
from mlxq_worker.engine.model.loading import Model
from mlxq_worker.engine.options import Options

SHORT_JOB = 384
"""By default the batch is as many jobs of this many tokens as the memory holds."""


def limits_for(model: Model, device: Device, options: Options) -> Limits:
    # Of what the weights leave, a tenth is MLX's pool of buffers. A step's activations get
    # another tenth, and whatever the caches and the prefixes are not using.
    cache_bytes, prefix_bytes = model.spare_bytes * 3 // 5, model.spare_bytes // 5
    fitting = max(1, cache_bytes // model.footprint.of(SHORT_JOB))
    max_batch = options.max_batch or min(device.max_batch, fitting)
    return Limits(
        max_batch=max_batch,
        step_tokens=max(device.step_tokens, 2 * max_batch),
        cache_bytes=cache_bytes,
        prefix_bytes=prefix_bytes if options.shared_prefix else 0,
        refill_seconds=options.refill_seconds,
        total_bytes=model.spare_bytes * 9 // 10,
        draft_tokens=device.draft_tokens if options.drafts else 0,
        fixed_rows=device.fixed_rows,
        overlaps=options.overlap and not device.has_kernels,
    )
