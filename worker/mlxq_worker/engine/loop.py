"""One step of the batch: schedule, run, apply. All of it happens on the engine's own thread."""

import logging
import re
import time

import mlx.core as mx

from mlxq.errors import JobError
from mlxq.result import TOKEN_KINDS
from mlxq_worker.engine import sampler
from mlxq_worker.engine.cache.chunks import Chunk
from mlxq_worker.engine.check import Checker
from mlxq_worker.engine.limits import Limits
from mlxq_worker.engine.masks import Masks, wanted
from mlxq_worker.engine.model.loading import Model
from mlxq_worker.engine.output.generation import NextToken
from mlxq_worker.engine.scheduler import Exit, Scheduler, Shares
from mlxq_worker.engine.sequence import Sequence
from mlxq_worker.engine.stops import HandedBack, Stops

log = logging.getLogger(__name__)

_COUNTS = ("jobs", "retries", "steps", "failed_steps", *(f"{kind}_tokens" for kind in TOKEN_KINDS))
# MLX has no class for this error, only words, which differ between Metal, CUDA and the CPU.
_NO_MEMORY = re.compile(r"malloc\]|unable to allocate|out ?of ?memory|insufficient memory", re.I)


class Loop:
    def __init__(
        self, name: str, model: Model, checker: Checker, stops: Stops, limits: Limits
    ) -> None:
        self._name = name
        self._model = model
        self._checker = checker
        self._cache_bytes = limits.cache_bytes
        self._masks = Masks(model.vocabulary)
        self._in_numbers = mx.array(model.vocabulary.in_numbers)
        self.scheduler = Scheduler(model.runner, model.footprint, limits, stops)

    def step(self) -> bool:
        """Run one step. Return False if there is nothing to compute."""
        if not (shares := self._schedule()):
            return bool(self.scheduler.running)
        try:
            tokens = self._run(shares)
        except Exception as error:
            self._recover([sequence for sequence, _ in shares], error)
        else:
            self._apply(shares, tokens)
        return True

    def statistics(self) -> dict[str, int]:
        scheduler, running = self.scheduler, len(self.scheduler.running)
        return {
            **{name: scheduler.counts[name] for name in _COUNTS},
            "slots": scheduler.size.jobs,
            "running": running,
            "waiting": len(scheduler.sequences) - running,
            "cache_bytes": self._model.runner.nbytes,
            "prefix_bytes": scheduler.prefixes.nbytes,
        }

    def close(self) -> None:
        self._masks.close()
        self._checker.close()

    def _schedule(self) -> Shares:
        for sequence, why in self.scheduler.retire():
            self._deliver(sequence, why)
        self.scheduler.admit()
        return self.scheduler.share(self._masks.ready(self.scheduler.running))

    def _run(self, shares: Shares) -> dict[str, NextToken | None]:
        """Run one forward pass, and sample. The order of its rows does not outlive this call."""
        chunks, sampling = [], []
        for sequence, count in shares:
            start, end = sequence.computed, sequence.computed + count
            samples = end == sequence.length
            chunks.append(Chunk(sequence.id, sequence.generation.tokens[start:end], start, samples))
            if samples:
                sampling.append(sequence)
        masks = self._masks.start(sampling)  # They are filled while the model runs.
        try:
            logits = self._model.runner.forward(chunks, lambda: wanted(masks.result(), sampling))
        finally:
            allowed = masks.result()
        if logits is None:
            mx.synchronize()  # Otherwise steps would queue up on the device, ahead of any stop.
            return {}
        unmasked = sampler.adjust(logits, sampling)
        logits = unmasked if allowed is None else self._model.mask(unmasked, allowed)
        tokens = sampler.sample(logits, unmasked, self._in_numbers, sampling)
        return dict(zip((s.id for s in sampling), tokens, strict=True))

    def _apply(self, shares: Shares, tokens: dict[str, NextToken | None]) -> None:
        scheduler = self.scheduler
        for sequence, count in shares:
            scheduler.advance(sequence, count)
            if sequence.id not in tokens:
                continue
            try:
                self._append(sequence, tokens[sequence.id])
            except Exception as error:
                scheduler.finish(sequence, JobError.of(error, sequence.id, "a step"))
            else:
                if sequence.generation.finish:
                    scheduler.finish(sequence)
        scheduler.size.step_fitted()
        computed = sum(count for _, count in shares)
        scheduler.counts.update(steps=1, computed_tokens=computed, sampled_tokens=len(tokens))

    def _append(self, sequence: Sequence, token: NextToken | None) -> None:
        sequence.first_token_at = sequence.first_token_at or time.monotonic()
        if token is None:
            raise JobError("engine_error", "the model gave no allowed token a finite logit")
        before = sequence.length
        sequence.generation.push(token)
        added = sequence.length - before
        self.scheduler.counts.update(generated_tokens=added, forced_tokens=max(0, added - 1))
        if sequence.feed:
            sequence.feed.post(sequence.generation)
        if not sequence.generation.finish:
            self._model.footprint.require(sequence.length, self._cache_bytes)

    def _recover(self, suspects: list[Sequence], error: Exception) -> None:
        if isinstance(error, MemoryError) or _NO_MEMORY.search(str(error)):
            self.scheduler.shrink()
        else:
            log.error("a step with %d job(s) raised", len(suspects), exc_info=error)
            message = f"a step raised {type(error).__name__}: {str(error)[:300]}"
            self.scheduler.recover(suspects, JobError("engine_error", message))
        mx.clear_cache()

    def _deliver(self, sequence: Sequence, why: Exit) -> None:
        """Give a retired sequence its result, or send its answer to the final check."""
        if why == "shutdown":
            sequence.future.set_exception(HandedBack("the engine is shutting down"))
        elif why == "revoked":
            sequence.future.set_result(sequence.result(self._name, "revoked"))
        elif why == "timeout":
            error = JobError("timeout", f"the job passed its limit of {sequence.time_limit} s")
            sequence.future.set_result(sequence.result(self._name, "timeout", error))
        elif sequence.error:
            sequence.future.set_result(sequence.result(self._name, "error", sequence.error))
        else:
            self._checker.submit(sequence)
