"""Checks at load that the packed step gives the same logits as mlx-lm's plain decoding."""

import itertools
from collections.abc import Callable

import mlx.core as mx
import numpy as np

from mlxq_worker.engine.cache.chunks import Chunk
from mlxq_worker.engine.model.packed import PackedRunner
from mlxq_worker.engine.model.plain import PlainRunner
from mlxq_worker.engine.model.runner import Allowed, Runner, anything

# The error allowed in the log-probabilities, as a share of their spread over the vocabulary.
# Rounding in each type stays well under its figure, and a wrong mask or position is well over all.
_TOLERANCE = {mx.float32: 0.005, mx.float16: 0.03, mx.bfloat16: 0.1}
_CHUNK = 256

SAMPLE_TEXT = (
    "The ferry leaves the north pier at 7:45 and calls at three islands before noon. Tickets cost "
    '£12, bicycles go free, and the timetable is kept as {"route": "outer", "stops": [3, 8, 21]}. '
    "In winter, when the wind is from the east, ask the harbour office whether it will sail."
)


def probe(
    packed: PackedRunner, plain: PlainRunner, tokens: list[int], context: int, rounds: bool
) -> str | None:
    """Say how the two runners differ, or return None if they agree.

    With `rounds`, the products are rounded to 16 bits although the logits are not.
    """

    def compare(
        case: str, run: Callable[[Runner, list[int]], mx.array], on: list[int]
    ) -> str | None:
        return _compare(case, run(packed, on), run(plain, on), rounds)

    problem = compare("a ragged batch", _ragged, tokens) or compare("a few tokens", _few, tokens)
    window = max((size for size in packed.windows_seen if size + 8 < context), default=0)
    if problem or not window:
        return problem
    length = min(window + window // 4 + 8, context)
    order = np.random.default_rng(0).integers(len(tokens), size=length)
    return compare(f"its window of {window}", _long, [tokens[i] for i in order])


def _ragged(runner: Runner, sample: list[int]) -> mx.array:
    """Prefill prompts of unequal length together, and then decode beside two jobs that share a
    prefix.
    """
    source = itertools.cycle(sample)
    computed = {"a": 0, "b": 0, "c": 11, "d": 11}
    rows = []

    def step(**counts: int) -> None:
        chunks = [
            Chunk(name, list(itertools.islice(source, count)), computed[name], samples=True)
            for name, count in counts.items()
        ]
        for name, count in counts.items():
            computed[name] += count
        rows.append(_logits(runner, chunks))

    runner.join("a", 11, None, 0)
    runner.join("b", 5, None, 0)
    step(a=11, b=5)
    prefix = runner.snapshot("a", 11)
    runner.join("c", 14, prefix, 11)
    runner.join("d", 13, prefix, 11)
    step(b=1, c=3, a=1, d=2)
    for name in computed:
        runner.leave(name)
    return mx.concatenate(rows)


def _few(runner: Runner, tokens: list[int]) -> mx.array:
    """Run rows that allow only the first 128 tokens."""
    allowed = np.full((3, 4), -1, dtype=np.int32)
    chunks = [Chunk(name, tokens[i : i + 2], 0, samples=True) for i, name in enumerate("abc")]
    for chunk in chunks:
        runner.join(chunk.id, 2, None, 0)
    logits = _logits(runner, chunks, lambda: allowed)
    for chunk in chunks:
        runner.leave(chunk.id)
    return logits[:, :128]


def _long(runner: Runner, tokens: list[int]) -> mx.array:
    runner.join("a", len(tokens), None, 0)
    last = len(tokens) - 4
    for start in range(0, last, _CHUNK):
        runner.forward(
            [Chunk("a", tokens[start : min(start + _CHUNK, last)], start, samples=False)]
        )
    rows = [
        _logits(runner, [Chunk("a", tokens[start:stop], start, samples=True)])
        for start, stop in itertools.pairwise((last, last + 2, last + 3, last + 4))
    ]
    runner.leave("a")
    return mx.concatenate(rows)


def _logits(runner: Runner, chunks: list[Chunk], allowed: Allowed = anything) -> mx.array:
    logits = runner.forward(chunks, allowed)
    assert logits is not None
    return logits


def _compare(case: str, packed: mx.array, plain: mx.array, rounds: bool) -> str | None:
    if packed.shape != plain.shape:
        return f"on {case} its logits have the shape {packed.shape}, not {plain.shape}"
    expected = plain.astype(mx.float32)
    # A spread ignores a constant shift, so logits serve as well as log-probabilities.
    error = mx.std(packed.astype(mx.float32) - expected, axis=-1) / mx.std(expected, axis=-1)
    dtype = mx.bfloat16 if rounds else plain.dtype
    # In half precision one row can be far off, where rounding sent it to another expert.
    worst = float(mx.max(error) if dtype == mx.float32 else mx.sort(error)[-2])
    if worst <= _TOLERANCE[dtype]:
        return None
    return f"on {case} its log-probabilities are off by {worst:.1%} of their spread"
