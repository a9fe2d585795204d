"""One step of the batch: plan, run, apply. All of it happens on the engine's own thread.

Where it can, the loop starts a step before it reads the one before, so the device never waits.
"""

import logging
import re
import time
from itertools import zip_longest

import mlx.core as mx

from mlxq.errors import JobError
from mlxq.result import TOKEN_KINDS
from mlxq_worker.engine import sampler
from mlxq_worker.engine.cache.chunks import Chunk
from mlxq_worker.engine.check import Checker
from mlxq_worker.engine.limits import Limits
from mlxq_worker.engine.masks import Masks, wanted
from mlxq_worker.engine.model.loading import Model
from mlxq_worker.engine.model.runner import anything
from mlxq_worker.engine.output.generation import NextToken
from mlxq_worker.engine.planning import Part, Planner, Step
from mlxq_worker.engine.prompt.vocabulary import Bitmask
from mlxq_worker.engine.scheduler import Exit, Scheduler
from mlxq_worker.engine.sequence import Sequence
from mlxq_worker.engine.stops import HandedBack, Stops

log = logging.getLogger(__name__)

_COUNTS = ["jobs", "retries", "steps", "failed_steps", "preemptions"]
_COUNTS += [f"{kind}_tokens" for kind in TOKEN_KINDS]
_TRIAL = "\0trial"
# MLX has no class for this error, only words, which differ between Metal, CUDA and the CPU.
_NO_MEMORY = re.compile(r"malloc\]|unable to allocate|out ?of ?memory|insufficient memory", re.I)


class _NotFinite(Exception):
    """Some sequences have no finite logit. One job's NaN can reach all the others in its lane."""

    def __init__(self, sequences: list[Sequence], was_alone: bool) -> None:
        self.sequences, self.was_alone = sequences, was_alone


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
        is_known = model.vocabulary.is_known  # A head may be wider than its tokenizer.
        self._known = None if is_known.all() else mx.array(is_known)
        self.scheduler = Scheduler(model.runner, model.footprint, limits, stops)
        self._planner = Planner(self.scheduler, model.runner, limits)
        self._unread: Step | None = None
        self._limits, self._beside_images = limits, limits.scaled(model.share_beside_images)
        self._made_way_for = False, 0

    def step(self) -> bool:
        """Run one step. Return False if there is nothing to compute."""
        scheduler, earlier, self._unread = self.scheduler, self._unread, None
        for sequence, why in scheduler.retire():
            self._deliver(sequence, why)
        self._make_way()
        scheduler.admit()
        ready = self._masks.ready(s for s in scheduler.running if s.pending and not s.gives_way)
        step = self._planner.plan(ready, earlier)
        if not step.parts and not earlier:
            return bool(scheduler.running)
        try:
            if step.parts:
                self._run(step, earlier)
            elif earlier:
                self._apply(earlier)
        except Exception as error:
            parts = step.live + (earlier.live if earlier else [])
            self._recover(list({part.sequence: None for part in parts}), error)
        return True

    def statistics(self) -> dict[str, int]:
        scheduler = self.scheduler
        running = sum(not sequence.gives_way for sequence in scheduler.running)
        return {
            **{name: scheduler.counts[name] for name in _COUNTS},
            "slots": scheduler.size.jobs,
            "running": running,
            "waiting": len(scheduler.sequences) - running,
            "cache_limit": scheduler.limits.cache_bytes,
            "prefix_limit": scheduler.limits.prefix_bytes,
            "cache_bytes": self._model.runner.nbytes,
            "prefix_bytes": scheduler.prefixes.nbytes,
            "adapters": len(pool := self._model.adapters.pool),
            "adapter_bytes": pool.nbytes,
            "adapter_loads": pool.loads,
        }

    def erase(self, tenant: str | None) -> None:
        self.scheduler.prefixes.erase(tenant)
        self.scheduler.forecast.erase(tenant)
        self._planner.drafts.erase(tenant)
        self._model.adapters.erase(tenant)

    def close(self) -> None:
        self._masks.close()
        self._checker.close()

    def _make_way(self) -> None:
        """Text has the images' memory until the first image comes, and prefixes the adapters'."""
        images, adapters = self._model.images, self._model.adapters.pool.nbytes
        if (needs := (bool(images and images.is_wanted), adapters)) != self._made_way_for:
            self._made_way_for, limits = needs, self._beside_images if needs[0] else self._limits
            self.scheduler.restrict(limits.beside_adapters(adapters))
        if images:
            images.has_memory = self._model.runner.nbytes <= self._beside_images.cache_bytes

    def _run(self, step: Step, earlier: Step | None) -> None:
        """Start a step's forward pass, read the earlier step while it runs, and then sample."""
        masks = self._masks.start(step.rows)  # They are filled while the model runs.
        try:
            chunks = [part.chunk for part in step.parts]
            logits = self._model.runner.forward(chunks, lambda: wanted(masks.result(), step.rows))
        finally:
            allowed = masks.result()
        if earlier:
            self._apply(earlier)
            self._check_followers(step, earlier)
        if logits is None:
            step.end = mx.zeros(1)  # Without a wait, steps would queue up ahead of any stop.
            mx.async_eval(step.end)
        else:
            unmasked = sampler.adjust(logits, step.rows)
            logits = self._masked(unmasked, allowed)
            step.samples = sampler.Samples(logits, unmasked, self._in_numbers, step.rows)
        if not (may_overlap := self._planner.may_overlap()):
            step.read()
        for part in step.live:
            self.scheduler.advance(part.sequence, part.known)
        if may_overlap and self._planner.can_run_ahead(step):
            self._unread = step
        else:
            self._apply(step)

    def _masked(self, logits: mx.array, allowed: Bitmask | None) -> mx.array:
        if allowed is not None:
            return self._model.mask(logits, allowed)
        return logits if self._known is None else mx.where(self._known, logits, -mx.inf)

    def _check_followers(self, step: Step, earlier: Step) -> None:
        """Void each part that began on an unread token, unless that token alone was appended."""
        for part in step.live:
            if part.chunk.unread:
                generation, token = part.sequence.generation, earlier.read()[part.chunk.unread[1]]
                appended = generation.tokens[part.chunk.start :]
                if not (token and appended == [token.token] and generation.is_unmasked):
                    self.scheduler.reject(part.sequence)
                    part.is_void = True

    def _apply(self, step: Step) -> None:
        scheduler, tokens = self.scheduler, step.read()
        spoiled = []
        for part in step.live:
            sequence = part.sequence
            try:
                self._accept(part, tokens[part.first_row : part.first_row + len(part.rows)])
            except FloatingPointError:
                spoiled.append(sequence)
            except Exception as error:
                scheduler.finish(sequence, JobError.of(error, sequence.id, "a step"))
            else:
                if sequence.generation.finish:
                    self._planner.drafts.remember(sequence)
                    scheduler.finish(sequence)
        scheduler.size.step_fitted()
        computed = sum(len(part.chunk.tokens) for part in step.parts)
        drafted = sum(len(part.chunk.guessed_after) for part in step.parts)
        scheduler.counts.update(steps=1, computed_tokens=computed, drafted_tokens=drafted)
        if spoiled:
            raise _NotFinite(spoiled, was_alone=len(step.parts) == 1)

    def _accept(self, part: Part, tokens: list[NextToken | None]) -> None:
        """Append a part's samples for as long as each one is what the next row had guessed."""
        sequence = part.sequence
        for token, guess in zip_longest(tokens, part.rows[1:]):
            before = sequence.length
            self._append(sequence, token)
            if guess is None or sequence.generation.finish:
                return
            if sequence.generation.tokens[before:] != guess.generation.tokens[before:]:
                self.scheduler.reject(sequence)
                return
            self.scheduler.advance(sequence, sequence.pending)
            self.scheduler.counts["accepted_tokens"] += 1

    def _append(self, sequence: Sequence, token: NextToken | None) -> None:
        sequence.first_token_at = sequence.first_token_at or time.monotonic()
        if token is None:
            raise FloatingPointError
        before = sequence.length
        sequence.generation.push(token)
        added = sequence.length - before
        counts = self.scheduler.counts
        counts["sampled_tokens"] += 1
        counts["generated_tokens"] += added
        counts["forced_tokens"] += max(0, added - 1)
        # A try that only rewrites some values adds nothing to the stream until it has ended.
        if sequence.feed and not (sequence.copied and sequence.copied.ask):
            sequence.feed.post(sequence.generation, None if sequence.copied else sequence.converter)
        if not sequence.generation.finish:
            self._model.footprint.require(sequence.length, self._cache_bytes)

    def _recover(self, suspects: list[Sequence], error: Exception) -> None:
        if isinstance(error, MemoryError) or _NO_MEMORY.search(str(error)):
            self.scheduler.shrink()
        elif isinstance(error, _NotFinite):
            for each in error.sequences:  # Only a second try, in clean caches, shows the cause.
                each.is_isolated = error.was_alone and each.failed_steps > 0
            message = "the model gave no allowed token a finite logit"
            self.scheduler.recover(error.sequences, JobError("engine_error", message))
        else:
            log.error("a step with %d job(s) raised", len(suspects), exc_info=error)
            message = f"a step raised {type(error).__name__}: {str(error)[:300]}"
            self.scheduler.recover(suspects, JobError("engine_error", message))
        mx.clear_cache()
        self._require_working_device()

    def _require_working_device(self) -> None:
        """No job is to blame if the model cannot run at all. This raises then, and the engine dies.

        macOS ignores all the work of a process whose GPU commands have failed too often.
        """
        runner = self._model.runner
        runner.join(_TRIAL, 1, None, 0)
        mx.eval(runner.forward([Chunk(_TRIAL, [0], 0, samples=True)], anything))
        runner.leave(_TRIAL)

    def _deliver(self, sequence: Sequence, why: Exit) -> None:
        """Give a retired sequence its result, or send its answer to the final check."""
        if why == "shutdown":
            sequence.future.set_exception(
                HandedBack("the engine is shutting down, or the job is paused")
            )
        elif why == "revoked":
            sequence.future.set_result(sequence.result(self._name, "revoked"))
        elif why == "timeout":
            error = JobError("timeout", f"the job passed its limit of {sequence.time_limit} s")
            sequence.future.set_result(sequence.result(self._name, "timeout", error))
        elif sequence.error:
            if sequence.error.code == "engine_error":
                self._require_working_device()
            sequence.future.set_result(sequence.result(self._name, "error", sequence.error))
        else:
            self._checker.submit(sequence)
