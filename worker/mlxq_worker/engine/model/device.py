"""The defaults that suit the device."""

from dataclasses import dataclass

import mlx.core as mx
import psutil


@dataclass(frozen=True)
class Device:
    is_gpu: bool
    needs_float32: bool
    """BLAS serves only float32. A GPU computes in the model's own type."""
    model: str
    memory: int
    max_batch: int
    step_tokens: int
    """A step has enough tokens to keep the device busy, and few enough that a stop is read soon."""
    lane_cells: int
    """A wider lane saves calls, but each of its jobs attends over the others' masked cells."""
    buffer_cache: int
    """The size of MLX's pool of freed buffers.

    Its default is unbounded on Metal, and small on a CPU.
    """


def this_device() -> Device:
    memory = psutil.virtual_memory().total * 2 // 3
    if mx.default_device() == mx.cpu:
        return Device(
            is_gpu=False,
            needs_float32=True,
            model="HuggingFaceTB/SmolLM2-360M-Instruct",
            memory=memory,
            max_batch=64,
            step_tokens=192,
            lane_cells=640,
            buffer_cache=128 << 20,
        )
    info = mx.device_info()
    reported = info.get("max_recommended_working_set_size") or info.get("total_memory")
    return Device(
        is_gpu=True,
        needs_float32=False,
        model="mlx-community/Qwen3-4B-Instruct-2507-4bit",
        memory=int(reported or memory),
        max_batch=128,
        step_tokens=768,
        lane_cells=2048,
        buffer_cache=1 << 30,
    )
