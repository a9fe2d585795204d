"""Decides which sequences run in the next step, and how many tokens each computes.

There is no prefill phase and no decode phase. A sequence has known tokens and a count of those
computed, and a step lets sequences catch up within a token budget. One that catches up samples.
"""

import logging
import time
from collections import Counter
from concurrent.futures import Future
from typing import TYPE_CHECKING, Literal

from mlxq.errors import JobError
from mlxq_worker.engine.cache.chunks import Caches
from mlxq_worker.engine.cache.memory import Footprint
from mlxq_worker.engine.cache.prefixes import MAX_UNPROVEN, MIN_SHARED, PrefixCache, key_of
from mlxq_worker.engine.forecast import Forecast, most_growth
from mlxq_worker.engine.limits import BatchSize, Limits, ReservedSlots, Room
from mlxq_worker.engine.sequence import Sequence, Status
from mlxq_worker.engine.slots import Slots
from mlxq_worker.engine.stops import Stops
from mlxq_worker.engine.turns import Turns

if TYPE_CHECKING:
    from mlxq_worker.engine.output.generation import Generation

log = logging.getLogger(__name__)

SLACK = 0.1
"""Admission leaves this share of the caches' memory for their spare and their dead cells."""
SOON = 256
"""A step's activations leave room for each cache to grow by so many tokens."""
MAX_SCORES = 1 << 24
"""The most queries times keys for one sequence in one step, which bounds attention's memory."""
MAX_DECODE_TOKENS = 8
"""A sequence with more tokens pending than this is in prefill. Fewer are usually forced text."""
MAX_FAILED_STEPS = 3
"""After this many, a sequence stays isolated, since its steps fail only beside others."""

Exit = Literal["revoked", "finished", "timeout", "shutdown"]
Shares = list[tuple[Sequence, int]]
"""The sequences in a step, each with the number of tokens that it computes."""


class Scheduler:
    """Holds every sequence in the engine, and makes every change to their status."""

    def __init__(self, caches: Caches, footprint: Footprint, limits: Limits, stops: Stops) -> None:
        self._caches = caches
        self._footprint = footprint
        self.limits = limits
        self._stops = stops
        self._turns = Turns()
        self._slots = Slots()
        self._reserved = ReservedSlots(limits.refill_seconds)
        self._preparing: dict[Sequence, Future[Generation]] = {}
        self.prefixes = PrefixCache(caches, footprint, limits.prefix_bytes)
        self.forecast = Forecast(footprint)
        self.size = BatchSize(limits.max_batch, limits.step_tokens)
        self.sequences: dict[str, Sequence] = {}
        self.counts: Counter[str] = Counter()

    @property
    def running(self) -> list[Sequence]:
        return self._ranked(Status.RUNNING)

    def add(self, sequence: Sequence, preparing: "Future[Generation]") -> None:
        """Take a new sequence, or a finished one for another try. It waits for `preparing`."""
        assert sequence.id not in self.sequences, f"job {sequence.id} is scheduled already"
        if sequence.status is Status.FINISHED:
            sequence.move_to(Status.PREPARING)
            sequence.prepared, sequence.tries = None, sequence.tries + 1
        self.sequences[sequence.id] = sequence
        self._preparing[sequence] = preparing

    def retire(self) -> list[tuple[Sequence, Exit]]:
        """Remove the sequences that are over, and say why. Only this method reads a stop."""
        for sequence in [s for s, preparing in self._preparing.items() if preparing.done()]:
            self._take_prepared(sequence)
        leaving: list[tuple[Sequence, Exit]] = []
        for sequence in self.sequences.values():
            stop = self._stops.reason(sequence.id, was_admitted=sequence.admitted_at is not None)
            if stop == "revoked" or sequence.is_expired():
                leaving.append((sequence, "revoked"))
            elif sequence.status is Status.FINISHED:
                leaving.append((sequence, "finished"))
            elif sequence.is_overdue():
                leaving.append((sequence, "timeout"))
            elif stop == "shutdown":
                leaving.append((sequence, "shutdown"))
        for sequence, _ in leaving:
            if sequence.status is not Status.FINISHED:
                self.finish(sequence)
            del self.sequences[sequence.id]
            self._stops.end_attempt(sequence.id)
            self.counts["jobs" if sequence.tries == 1 else "retries"] += 1
        return leaving

    def admit(self) -> None:
        """Fill the batch in turn while memory allows, and preempt if the step would not fit."""
        running = self.running
        self._fill(running)
        # Drafts, and a token that is not read yet, are not among those that are pending.
        guessed, limit = 4 * self.limits.draft_tokens + 1, self.limits.cache_bytes
        tokens = {s.id: min(s.pending + guessed, self.size.tokens) for s in running}
        while running and not self._caches.make_room(tokens, self._footprint, limit):
            if len(running) == 1:  # Alone it may pass the cap by its spare cells, and no more.
                break
            last = max(running, key=_rank)
            self.counts["preemptions"] += bool(last.admitted_at) and last.computed > last.cached
            self._preempt(last)
            running.remove(last)
        for sequence in running:  # One that had to leave again at once has not begun.
            if sequence.admitted_at is None:
                self._count_as_begun(sequence)
        self._slots.hand_out(running, self._with(Status.PREEMPTED), self.size.jobs)

    def restrict(self, limits: Limits) -> None:
        """Go on with less memory. The next `admit` preempts what no longer fits."""
        self.limits = limits
        self.prefixes.restrict(limits.prefix_bytes)

    def _fill(self, running: list[Sequence]) -> None:
        """A sequence competes for a slot and for memory only with those of its priority or better.

        The others give way to it, and `admit` preempts them once their memory is really needed.
        """
        waiting = self._ranked(Status.WAITING, Status.PREEMPTED)
        if not waiting or sum(s.priority <= waiting[0].priority for s in running) >= self.size.jobs:
            return
        courses = {sequence: self.forecast.course_of(sequence) for sequence in running}
        room = (1 - SLACK) * self.limits.cache_bytes - self._caches.nbytes
        for sequence in self._turns.in_order(waiting, lambda s: s.caller):
            rivals = [c for other, c in courses.items() if other.priority <= sequence.priority]
            if self.size.jobs - len(rivals) <= (len(self._reserved) if sequence.priority else 0):
                return
            of_others = sum(
                c.held for other, c in courses.items() if other.priority > sequence.priority
            )
            courses[sequence] = self.forecast.course_of(sequence)
            if rivals and most_growth([*rivals, courses[sequence]]) > room + of_others:
                return
            # A sequence that waits for a shared prefix keeps its slot and its memory meanwhile.
            if not self._waits_for_prefix(sequence, running):
                self._start(sequence)
                running.append(sequence)
                # More jobs would only sit in their lanes, and spread each lane over more steps.
                # A long prefill is not counted, so that it holds no other job back.
                budget = self.size.tokens
                ahead = (s.pending for s in running if s.priority <= sequence.priority)
                if sum(pending for pending in ahead if pending <= budget) >= budget:
                    return

    def room(self) -> Room:
        """Return how large the next step may be."""
        held, running = self._caches.nbytes, self._with(Status.RUNNING)
        growth = sum(self._footprint.per_token * (s.length - s.computed + SOON) for s in running)
        promised = max(held, min(self.limits.cache_bytes, held + growth))
        # The other half covers the error of the estimate, and the copy of a cache that grows.
        free = self.limits.total_bytes - promised - self.prefixes.nbytes
        return Room(self.size.tokens, free / 2)

    def share(self, ready: list[Sequence], room: Room) -> Shares:
        """Share out the room, with fewer tokens if their activations would not fit."""
        budget = room.tokens
        while True:
            shares = [(s, _with_whole_images(s, n)) for s, n in share_budget(ready, budget)]
            tokens = sum(count for _, count in shares)
            nbytes = sum(self.cost(s, n, s.computed + n == s.length) for s, n in shares)
            if min(budget, tokens) <= 1 or nbytes <= room.nbytes:
                room.take(tokens, nbytes)
                return shares
            budget = min(budget, tokens) * 3 // 4

    def cost(self, sequence: Sequence, tokens: int, samples: int) -> int:
        """Return the bytes of activations for so many of a sequence's tokens and samples."""
        cost = self._footprint.activations
        computing = cost.of_chunk(tokens, sequence.computed + tokens)
        return computing + samples * cost.of_sampling(sequence.job)

    def backlog(self) -> int:
        """Return roughly how many tokens the next step could compute."""
        running = self._with(Status.RUNNING)
        slots = max(0, self.size.jobs - len(running))
        waiting = self._with(Status.WAITING)[:slots]
        uncached = (s.length - self.prefixes.match(s.prompt_key, s.length).length for s in waiting)
        return sum(s.pending for s in running if not s.gives_way) + sum(uncached)

    def advance(self, sequence: Sequence, count: int) -> None:
        """Record that a step has computed `count` more of a sequence's tokens."""
        assert sequence.status is Status.RUNNING, f"job {sequence.id} ran without a cache"
        assert 0 < count <= sequence.pending, f"job {sequence.id} ran past its tokens"
        sequence.computed += count
        if (is_wanted := sequence.checkpoints.pop(sequence.computed, None)) is not None:
            self.prefixes.add(sequence.id, sequence.prompt_key, sequence.computed, is_wanted)
        if not sequence.pending:  # Its whole step has run, so it is not the cause of a failure.
            sequence.is_isolated = sequence.failed_steps >= MAX_FAILED_STEPS

    def reject(self, sequence: Sequence) -> None:
        """Drop the tokens that a step computed for a sequence on a wrong guess."""
        sequence.computed = self._caches.take_back(sequence.id, sequence.computed)

    def finish(self, sequence: Sequence, error: JobError | None = None) -> None:
        """Free a sequence's cache. It leaves at the next `retire`, where a stop still wins."""
        if sequence.status is Status.RUNNING:
            # Among many like it, its copy would be evicted before any job could use it.
            peers = sum(s.priority == sequence.priority for s in self.sequences.values())
            if not error and peers <= 2 * MAX_UNPROVEN:
                length = min(sequence.computed, sequence.generation.prompt_length)
                self.prefixes.offer(sequence.id, sequence.prompt_key, length)
            if sequence.generation.finish:
                self.forecast.record(sequence)
            self._free(sequence)
            self._reserved.reserve()
        if preparing := self._preparing.pop(sequence, None):
            preparing.cancel()
        sequence.move_to(Status.FINISHED)
        sequence.error = error

    def recover(self, suspects: list[Sequence], error: JobError) -> None:
        """After a step has raised, run its sequences one by one. One that failed alone ends."""
        for sequence in suspects:
            if sequence.is_isolated:
                self.finish(sequence, error)
            sequence.is_isolated = True
            sequence.failed_steps += 1
        self._preempt_all()

    def shrink(self) -> None:
        """After a step has run out of memory, try a smaller one, or fail a job that is alone."""
        size = self.size
        if size.shrink(len(self.running)):
            message = "out of memory: trying %d job(s) and %d tokens a step"
            log.warning(message, size.jobs, size.tokens)
        else:
            message = "the device ran out of memory with this job alone; shorten it, or free some"
            for sequence in self.running[:1]:
                self.finish(sequence, JobError("too_large", message))
        self._preempt_all()

    def _with(self, *statuses: Status) -> list[Sequence]:
        return [s for s in self.sequences.values() if s.status in statuses]

    def _ranked(self, *statuses: Status) -> list[Sequence]:
        return sorted(self._with(*statuses), key=_rank)

    def _take_prepared(self, sequence: Sequence) -> None:
        try:
            sequence.prepared = self._preparing.pop(sequence).result()
        except Exception as error:
            self.finish(sequence, JobError.of(error, sequence.id, "preparing the job"))
            return
        if sequence.generation.finish:  # Its grammar forced the whole answer.
            self.finish(sequence)
            return
        prompt = sequence.generation.prompt
        tenant, adapter = sequence.job.tenant, sequence.adapter_digest
        sequence.prompt_key = key_of(prompt.identity, tenant, prompt.shared, adapter)
        sequence.move_to(Status.WAITING)
        if sequence.tries == 1:
            self._reserved.release()

    def _waits_for_prefix(self, sequence: Sequence, running: list[Sequence]) -> bool:
        """Return True if a running sequence is about to compute a prefix that this one shares.

        Otherwise have the best prefix copied now, or have this sequence leave one for later jobs.
        """
        rewinds = self._caches.rewinds
        match = self.prefixes.match(sequence.prompt_key, sequence.length)
        if match.usable < match.worthwhile:
            return False
        leaders = {
            other: length
            for other in running
            if (length := match.longer_with(other.prompt_key))
            and (rewinds or other.computed < length)
            and not (other.gives_way and other.computed < length)
            and self._caches.earliest(other.id) <= length - MIN_SHARED
        }
        if leaders:
            length = _usual_length(list(leaders.values()))
            leader = max((o for o in leaders if leaders[o] >= length), key=lambda o: o.computed)
            if leader.computed < length:
                _add_checkpoint(leader, length)
                return True
            if rewinds:
                self.prefixes.add(leader.id, leader.prompt_key, length, is_proven=True)
        elif lengths := [n for key in self.prefixes.recent if (n := match.longer_with(key))]:
            _add_checkpoint(sequence, _usual_length(lengths))
        elif match.worthwhile <= (opening := sequence.generation.prompt.opening) <= match.usable:
            # A recurrent state or a window cannot go back, so it is copied on the way, on a guess.
            sequence.checkpoints[opening] = False
        return False

    def _start(self, sequence: Sequence) -> None:
        prefix, shared = self.prefixes.use(sequence.prompt_key, sequence.length)
        sequence.computed = self._caches.join(sequence.id, sequence.length, prefix, shared)
        assert sequence.pending > 0, f"job {sequence.id} has no token left to compute"
        sequence.move_to(Status.RUNNING)
        self._turns.serve(sequence.caller)

    def _count_as_begun(self, sequence: Sequence) -> None:
        sequence.admitted_at, sequence.cached = time.monotonic(), sequence.computed
        prompt, forced = sequence.generation.prompt_length, sequence.generation.generated
        self.counts.update(prompt_tokens=prompt, cached_tokens=sequence.cached)
        self.counts.update(generated_tokens=forced, forced_tokens=forced)

    def _preempt(self, sequence: Sequence) -> None:
        self._free(sequence)
        sequence.move_to(Status.PREEMPTED)

    def _preempt_all(self) -> None:
        """No cache can be trusted after a failed step, so every sequence is computed again."""
        for sequence in self.running:
            self._preempt(sequence)
        self.prefixes.clear()
        self.counts["failed_steps"] += 1

    def _free(self, sequence: Sequence) -> None:
        self._caches.leave(sequence.id)
        sequence.computed = 0
        sequence.checkpoints.clear()


def share_budget(running: list[Sequence], budget: int) -> Shares:
    """Share out a step's tokens: decoding first, then by priority, yet no prefill starves."""
    ranked = sorted(running, key=_rank)
    ranked = [s for s in ranked if s.is_isolated][:1] or ranked
    wants = {s: min(s.pending, max(1, MAX_SCORES // (s.computed + s.pending))) for s in ranked}
    counts = dict.fromkeys(ranked, 0)
    in_prefill = [s for s in ranked if s.pending > MAX_DECODE_TOKENS]
    if oldest := min(in_prefill, key=lambda s: s.rank[1], default=None):
        counts[oldest] = min(wants[oldest], max(1, budget // 4))
        budget -= counts[oldest]
    for sequence in sorted(ranked, key=_nearness):
        more = min(wants[sequence] - counts[sequence], budget)
        counts[sequence] += more
        budget -= more
    return [(sequence, count) for sequence, count in counts.items() if count]


def _with_whole_images(sequence: Sequence, count: int) -> int:
    """Stop before an image whose tokens attend to each other or, if it is next, take all of it."""
    if not (block := sequence.block_around(sequence.computed + count)):
        return count
    return block[block[0] <= sequence.computed] - sequence.computed


def _nearness(sequence: Sequence) -> tuple[bool, int, int]:
    return sequence.pending > MAX_DECODE_TOKENS, sequence.priority, sequence.pending


def _rank(sequence: Sequence) -> tuple[int, int]:
    return sequence.rank


def _usual_length(lengths: list[int]) -> int:
    """Return the longest shared length, less the few tokens that two rows share by chance."""
    longest = max(lengths)
    return min(length for length in lengths if length > longest - MIN_SHARED)


def _add_checkpoint(sequence: Sequence, length: int) -> None:
    """Have a sequence's cache copied at this length, or at a checkpoint just short of it."""
    length = block[1] if (block := sequence.block_around(length)) else length
    near = (at for at in sequence.checkpoints if length - MIN_SHARED < at <= length)
    sequence.checkpoints[max(near, default=length)] = True
