"""The batch, a step at a time. Everything here runs on the engine's own thread."""

import logging
import time
from collections import Counter

import mlx.core as mx

from mlxq.errors import JobError
from mlxq.result import TOKEN_KINDS
from mlxq_worker.engine import sampler
from mlxq_worker.engine.cache.chunks import Chunk
from mlxq_worker.engine.cache.memory import Limits, is_out_of_memory
from mlxq_worker.engine.cache.prefixes import Prefixes
from mlxq_worker.engine.check import Checker
from mlxq_worker.engine.masks import Masks
from mlxq_worker.engine.model.loading import Model
from mlxq_worker.engine.output.generation import NextToken
from mlxq_worker.engine.scheduler import BatchSize, FreedSlots, by_rank, is_full, plan
from mlxq_worker.engine.sequence import Sequence
from mlxq_worker.engine.stops import HandedBack, Stops

log = logging.getLogger(__name__)

GROWTH = 256
"""Tokens of room that each sequence needs at admission, beyond those that it has."""
MAX_FAILED_STEPS = 3
"""After this many, a sequence stays alone: it is the company that makes the step fail."""

_COUNTS = ("jobs", "retries", "steps", "failed_steps", *(f"{kind}_tokens" for kind in TOKEN_KINDS))


class Loop:
    def __init__(
        self, name: str, model: Model, checker: Checker, stops: Stops, limits: Limits
    ) -> None:
        self._name = name
        self._model = model
        self._runner = model.runner
        self._checker = checker
        self._stops = stops
        self._limits = limits
        self._masks = Masks(model.vocabulary)
        self._prefixes = Prefixes(model.runner, model.footprint, limits.prefix_bytes)
        self._size = BatchSize(limits.max_batch, limits.step_tokens)
        self._freed = FreedSlots(limits.refill_seconds)
        self.waiting: dict[str, Sequence] = {}
        self.running: dict[str, Sequence] = {}
        self._counts: Counter[str] = Counter(dict.fromkeys(_COUNTS, 0))

    def step(self) -> bool:
        """Run one step. Return False if there is nothing to compute."""
        self._retire()
        self._admit()
        shares = plan(self._masks.unhindered(self.running.values()), self._size.tokens)
        if not shares:
            return bool(self.running)
        try:
            picks = self._compute(shares)
        except Exception as error:
            self._recover([sequence for sequence, _ in shares], error)
            return True
        self._size.step_fitted()
        for sequence, count in shares:
            sequence.computed += count
            self._prefixes.reached(sequence)
            if sequence.id in picks:
                self._advance(sequence, picks[sequence.id])
        self._counts.update(
            steps=1, computed_tokens=sum(count for _, count in shares), sampled_tokens=len(picks)
        )
        return True

    def statistics(self) -> dict[str, int]:
        return {
            **self._counts,
            "slots": self._size.jobs,
            "running": len(self.running),
            "waiting": len(self.waiting),
            "cache_bytes": self._runner.nbytes,
            "prefix_bytes": self._prefixes.nbytes,
        }

    def close(self) -> None:
        self._masks.close()
        self._checker.close()

    def _retire(self) -> None:
        """End the sequences that are over. This is the one place that reads a stop."""
        for sequence in [*self.running.values(), *self.waiting.values()]:
            stop = self._stops.reason(sequence.id, has_joined=sequence.joined_at is not None)
            future = sequence.future
            if stop == "revoked" or sequence.is_expired():
                self._remove(sequence)
                future.set_result(sequence.result(self._name, "revoked"))
            elif sequence.error:
                self._remove(sequence)
                future.set_result(sequence.result(self._name, "error", sequence.error))
            elif sequence.is_finished:
                self._remove(sequence)
                self._checker.submit(sequence)
            elif sequence.is_overdue():
                self._remove(sequence)
                error = JobError("timeout", f"the job passed its limit of {sequence.time_limit} s")
                future.set_result(sequence.result(self._name, "timeout", error))
            elif stop == "shutdown":
                self._remove(sequence)
                future.set_exception(HandedBack("the engine is shutting down"))

    def _admit(self) -> None:
        """Fill the batch by priority while memory allows. Shrink it if memory has run out."""
        footprint, budget = self._model.footprint, self._limits.cache_bytes
        held = self._runner.nbytes
        if held > budget and len(self.running) > 1:
            self._set_aside(by_rank(self.running.values())[-1])
            return
        ready = by_rank(s for s in self.waiting.values() if s.is_ready and not s.is_finished)
        for sequence in ready:
            if sequence.is_new:
                sequence.is_new = False
                self._freed.refill()
        slots = self._size.jobs - len(self.running)
        if not slots or not ready:
            return
        room = budget - held
        for sequence in self.running.values():
            room -= footprint.per_token * (
                len(sequence.generation.tokens) - sequence.computed + GROWTH
            )
        # A sequence that waits for a shared prefix keeps its slot and its room meanwhile.
        for place, sequence in enumerate(ready[:slots]):
            if sequence.priority > 0 and place >= slots - len(self._freed):
                return
            room -= footprint.of(len(sequence.generation.tokens) + GROWTH)
            if room < 0 and self.running:
                return
            if self._prefixes.join(sequence, self.running.values()):
                self.running[sequence.id] = self.waiting.pop(sequence.id)
                if sequence.joined_at is None:
                    self._note_joining(sequence)
                if is_full(self.running.values(), self._size.tokens):
                    return

    def _note_joining(self, sequence: Sequence) -> None:
        sequence.joined_at = time.monotonic()
        sequence.cached, generation = sequence.computed, sequence.generation
        self._counts.update(prompt_tokens=generation.prompt_length, cached_tokens=sequence.cached)
        self._counts.update(
            generated_tokens=generation.generated, forced_tokens=generation.generated
        )

    def _compute(self, shares: list[tuple[Sequence, int]]) -> dict[str, NextToken | None]:
        """One forward pass. The order of its rows does not outlive this call."""
        runs, sampling = [], []
        for sequence, count in shares:
            tokens, start = sequence.generation.tokens, sequence.computed
            catches_up = start + count == len(tokens)
            runs.append(Chunk(sequence.id, tokens[start : start + count], start, catches_up))
            if catches_up:
                sampling.append(sequence)
        masks = self._masks.start(sampling)  # First, so that they are filled while the model runs.
        try:
            logits = self._runner.forward(runs, masks.result)
        finally:
            allowed = masks.result()
        if logits is None:
            mx.synchronize()  # Otherwise steps would queue up on the device, ahead of any stop.
            return {}
        if allowed is not None:
            logits = self._model.mask(logits, allowed)
        picks = sampler.sample(logits, sampling)
        return {sequence.id: pick for sequence, pick in zip(sampling, picks, strict=True)}

    def _advance(self, sequence: Sequence, pick: NextToken | None) -> None:
        sequence.alone = sequence.failed_steps >= MAX_FAILED_STEPS
        sequence.first_token_at = sequence.first_token_at or time.monotonic()
        try:
            if pick is None:
                raise JobError("engine_error", "the model gave no allowed token a finite logit")
            before = sequence.generation.generated
            sequence.generation.push(pick)
            added = sequence.generation.generated - before
            self._counts.update(generated_tokens=added, forced_tokens=max(0, added - 1))
            if sequence.feed:
                sequence.feed.post(sequence.generation)
            if not sequence.is_finished:
                self._model.footprint.require(
                    len(sequence.generation.tokens), self._limits.cache_bytes
                )
        except JobError as error:
            sequence.error = error
        except Exception as error:
            log.exception("job %s: appending a token raised", sequence.id)
            sequence.error = JobError("engine_error", f"a step raised {type(error).__name__}")

    def _recover(self, suspects: list[Sequence], error: Exception) -> None:
        """A step raised, so no cache can be trusted. Every sequence is computed afresh."""
        self._counts.update(failed_steps=1)
        if is_out_of_memory(error):
            self._shrink()
        else:
            log.error("a step with %d job(s) raised", len(suspects), exc_info=error)
            self._isolate(suspects, error)
        for sequence in list(self.running.values()):
            self._set_aside(sequence)
        self._prefixes.clear()
        mx.clear_cache()

    def _shrink(self) -> None:
        if self._size.shrink(len(self.running)):
            size = self._size
            log.warning(
                "out of memory: trying %d job(s) and %d tokens a step", size.jobs, size.tokens
            )
        else:
            message = "the device ran out of memory with this job alone; shorten it, or free some"
            (sequence,) = self.running.values()
            sequence.error = JobError("too_large", message)

    def _isolate(self, suspects: list[Sequence], error: Exception) -> None:
        for sequence in suspects:
            if sequence.alone:
                message = f"a step raised {type(error).__name__}: {str(error)[:300]}"
                sequence.error = JobError("engine_error", message)
            sequence.alone = True
            sequence.failed_steps += 1

    def _set_aside(self, sequence: Sequence) -> None:
        """Free a sequence's cache. It keeps its tokens, and goes on from them when it rejoins."""
        self._runner.leave(sequence.id)
        sequence.computed = 0
        sequence.marks.clear()
        self.waiting[sequence.id] = self.running.pop(sequence.id)

    def _remove(self, sequence: Sequence) -> None:
        if sequence.id in self.running:
            if not sequence.error:
                self._prefixes.offer(sequence)
            self._set_aside(sequence)
            self._freed.add()
        del self.waiting[sequence.id]
        self._stops.end_attempt(sequence.id)
        self._counts.update(["jobs" if sequence.tries == 1 else "retries"])
