"""Times steps of several sizes on the loaded model, and picks the sizes that suit the device."""

import contextlib
import statistics
import time
from collections.abc import Callable, Iterator

import mlx.core as mx

from mlxq_worker.engine.cache.chunks import Chunk
from mlxq_worker.engine.model.loading import Model
from mlxq_worker.engine.model.packed import PackedRunner
from mlxq_worker.engine.model.probe import SAMPLE_TEXT
from mlxq_worker.engine.sizing import SHORT_JOB, Sizes

PREFIX, PROMPT, HELD, DECODED = 256, 64, 96, 3
"""A job shares a prefix, and then computes a prompt, or holds some tokens and decodes a few."""
LONGEST_STEP = 1.5
"""A stop waits for the step in progress, so no size is chosen whose step takes more seconds."""
GOOD_ENOUGH = 0.98
"""A size that is cheaper in memory or in latency wins if it has this share of the best rate."""
ACCEPTANCE = 0.8
"""The share of guesses that extraction is expected to get right."""

Report = Callable[[str, dict[int, float]], None]
"""Takes a size's name, and the tokens a second at each value that was tried."""


class Trials:
    def __init__(self, model: Model, report: Report) -> None:
        self._model, self._runner, self._report = model, model.runner, report
        self._sample = model.vocabulary.encode(SAMPLE_TEXT)
        self._runner.join("prefix", PREFIX, None, 0)
        self._runner.forward([Chunk("prefix", self._tokens(PREFIX), 0, samples=False)])
        self._prefix = self._runner.snapshot("prefix", PREFIX)
        self._runner.leave("prefix")
        self.tokens_per_second = 0.0

    def best(self, sizes: Sizes) -> Sizes:
        """Return the best sizes. The fallback path has only a step's size to choose."""
        found: dict[str, float] = {"step_tokens": self._step_tokens()}
        if isinstance(runner := self._runner, PackedRunner):
            found["max_batch"] = jobs = self._max_batch(runner)
            found["lane_cells"] = self._lane_cells(runner, jobs)
            found["draft_tokens"], found["fixed_rows"] = self._drafts(runner)
        return Sizes.model_validate(sizes.model_dump() | found)

    def _step_tokens(self) -> int:
        def seconds(tokens: int) -> float:
            def step() -> float:
                with self._joined(tokens // PROMPT) as ids:
                    return self._step([Chunk(i, self._tokens(PROMPT), PREFIX, True) for i in ids])

            return _median(step)

        sizes = [n for n in (128, 256, 384, 512, 768, 1024, 2048) if self._fits(n // PROMPT, n)]
        rates = self._rates("step_tokens", sizes or [PROMPT], seconds, 1)
        self.tokens_per_second = max(rates.values())
        return min(_good(rates))

    def _max_batch(self, runner: PackedRunner) -> int:
        sizes = [n for n in (8, 16, 32, 64, 128, 256) if self._fits(n, n * DECODED)]
        rates = self._rates("max_batch", sizes or [1], lambda n: self._decode(runner, n), DECODED)
        return min(_good(rates))

    def _lane_cells(self, runner: PackedRunner, jobs: int) -> int:
        rates = {}
        for runner.lanes.width in (512, 1024, 2048, 4096):
            rates[runner.lanes.width] = jobs * DECODED / self._decode(runner, jobs)
        self._report("lane_cells", rates)
        return max(_good(rates))  # Each lane has its own copy of the prefix.

    def _drafts(self, runner: PackedRunner) -> tuple[int, float]:
        seconds = {n: self._decode(runner, 1, n + 1, guesses=True) for n in (0, 2, 4, 6, 8, 12)}
        rates = {n: sum(ACCEPTANCE**i for i in range(n + 1)) / each for n, each in seconds.items()}
        self._report("draft_tokens", rates)
        row = max((seconds[12] - seconds[0]) / 12, seconds[0] / 64)
        return min(_good(rates)), round(seconds[0] / row, 1) or 0.1

    def _rates(
        self, name: str, sizes: list[int], seconds: Callable[[int], float], tokens: int
    ) -> dict[int, float]:
        rates: dict[int, float] = {}
        for size in sizes:
            if (taken := seconds(size)) > LONGEST_STEP and rates:
                break
            rates[size] = size * tokens / taken
        self._report(name, rates)
        return rates

    def _fits(self, jobs: int, tokens: int) -> bool:
        """Return whether the caches and the activations stay within their shares of the budget."""
        footprint, spare = self._model.footprint, self._model.spare_bytes
        activations = footprint.activations.of_chunk(tokens, SHORT_JOB)
        activations += 4 * jobs * footprint.activations.logits
        return jobs * footprint.of(SHORT_JOB) <= spare * 3 // 5 and activations <= spare * 3 // 10

    def _decode(
        self, runner: PackedRunner, jobs: int, tokens: int = DECODED, guesses: bool = False
    ) -> float:
        with self._joined(jobs) as ids:
            for lane in runner.lanes:  # Zeros take as long to attend to, and no time to compute.
                cells = lane.extend([Chunk(i, [0] * HELD, PREFIX, False) for i in lane.members])
                for cache, arrays in zip(lane.caches, self._prefix.layers, strict=True):
                    blank = (
                        mx.zeros((*a.shape[:2], len(cells), a.shape[3]), a.dtype) for a in arrays
                    )
                    mx.eval(cache.update_and_fetch(*blank))
            start, guessed = PREFIX + HELD - tokens, tuple(range(tokens - 1)) if guesses else ()

            def step() -> float:
                nonlocal start
                start += tokens
                return self._step(
                    [Chunk(i, self._tokens(tokens), start, True, guessed) for i in ids]
                )

            return _median(step)

    def _step(self, chunks: list[Chunk]) -> float:
        start = time.perf_counter()
        logits = self._runner.forward(chunks)
        assert logits is not None
        mx.eval(logits.argmax(axis=-1))
        return time.perf_counter() - start

    @contextlib.contextmanager
    def _joined(self, jobs: int) -> Iterator[list[str]]:
        ids = [str(number) for number in range(jobs)]
        for job_id in ids:
            self._runner.join(job_id, PREFIX + PROMPT, self._prefix, PREFIX)
        yield ids
        for job_id in ids:
            self._runner.leave(job_id)

    def _tokens(self, count: int) -> list[int]:
        return (self._sample * count)[:count]


def _median(step: Callable[[], float]) -> float:
    """Time a step three times or more. The first run is left out, as it may compile kernels."""
    if (first := step()) > 2 * LONGEST_STEP:
        return min(first, step())
    times = [step() for _ in range(3)]
    while sum(times) < 0.5 and len(times) < 9:
        times.append(step())
    return statistics.median(times)


def _good(rates: dict[int, float]) -> list[int]:
    return [size for size, rate in rates.items() if rate >= GOOD_ENOUGH * max(rates.values())]
