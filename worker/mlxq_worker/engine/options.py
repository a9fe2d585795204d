"""How an engine is set up."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    """A value left at None is chosen for the device."""

    model: str | None = None
    name: str | None = None
    max_batch: int | None = None
    memory: int | None = None
    """Bytes for the weights and all caches together."""

    # The rest is for tests and benchmarks.
    step_tokens: int | None = None
    lane_cells: int | None = None
    packed: bool = True
    forced_text: bool = True
    cpu_tuning: bool = True
