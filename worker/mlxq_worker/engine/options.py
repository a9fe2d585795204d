"""How an engine is set up."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    """A value left at None is chosen for the device."""

    model: str | None = None
    adapter: str | None = None
    name: str | None = None
    max_batch: int | None = None
    memory: int | None = None
    """Bytes for the weights, the caches and a step's work together."""
    step_timeout: float = 300
    """Seconds after which a step counts as hung, and the engine as dead."""
    refill_seconds: float = 0.0
    """How long a freed slot waits for the next job to be fetched, before a low priority gets it."""

    # The rest is for tests and benchmarks.
    step_tokens: int | None = None
    lane_cells: int | None = None
    packed: bool = True
    shared_prefix: bool = True
    forced_text: bool = True
    short_tail: bool = True
    small_head: bool = True
    cpu_tuning: bool = True
    cpu_float32: bool = True
    """Off, a CPU computes in the model's own type, as a GPU does. BLAS serves only float32."""
