"""Who runs in the next step, and how many tokens each gets.

There is no prefill phase and no decode phase. A sequence has tokens and a count of those
computed, and a step lets sequences catch up within a budget. One that catches up samples.
"""

import time
from collections import deque
from collections.abc import Iterable
from typing import Protocol, TypeVar

MAX_SCORES = 1 << 24
"""Most queries times keys for one sequence in one step, which bounds attention's memory."""
FORCED_RUN = 8
"""More tokens pending than this are a prompt. Fewer sort near the front anyway."""


class Schedulable(Protocol):
    computed: int
    alone: bool
    """It was in a step that raised, and runs by itself to show whether it was the cause."""

    @property
    def rank(self) -> tuple[int, int]:
        """Priority, then order of arrival. The lowest goes first."""

    @property
    def pending(self) -> int:
        """How many tokens it can compute next."""


S = TypeVar("S", bound=Schedulable)


def by_rank(sequences: Iterable[S]) -> list[S]:
    return sorted(sequences, key=lambda sequence: sequence.rank)


class BatchSize:
    """The most jobs and tokens in a step: halved when memory runs out, and won back slowly."""

    CALM_STEPS = 200
    FEWEST_TOKENS = 16

    def __init__(self, jobs: int, tokens: int) -> None:
        self._full = jobs, tokens
        self.jobs, self.tokens = jobs, tokens
        self._calm = 0

    def shrink(self, jobs: int) -> bool:
        """A batch of so many did not fit. False if there is no smaller step to try."""
        self._calm = 0
        if self.jobs == 1 and self.tokens <= self.FEWEST_TOKENS:
            self.jobs, self.tokens = self._full  # The one job was the trouble, and it is leaving.
            return False
        self.jobs = max(1, jobs // 2)
        self.tokens = max(self.FEWEST_TOKENS, self.jobs, self.tokens // 2)
        return True

    def step_fitted(self) -> None:
        self._calm += 1
        if self._calm % self.CALM_STEPS == 0:
            self.jobs = min(self._full[0], self.jobs + max(1, self.jobs // 2))
            self.tokens = min(self._full[1], max(self.jobs, self.tokens * 3 // 2))


class FreedSlots:
    """Keeps a slot that has just come free from the low priorities that already wait here.

    The job that is fetched for it is the best in the whole queue, and may outrank them.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._since: deque[float] = deque()

    def add(self) -> None:
        self._since.append(time.monotonic())

    def refill(self) -> None:
        if self._since:
            self._since.popleft()

    def __len__(self) -> int:
        while self._since and time.monotonic() - self._since[0] >= self._seconds:
            self._since.popleft()
        return len(self._since)


def plan(running: Iterable[S], budget: int) -> list[tuple[S, int]]:
    """Share `budget` tokens out: those nearest to sampling first, yet no prompt starves."""
    ranked = by_rank(running)
    suspect = next((sequence for sequence in ranked if sequence.alone), None)
    if suspect is not None:
        ranked = [suspect]

    counts = [0] * len(ranked)
    wants = [_wanted(sequence) for sequence in ranked]
    share = max(1, budget // 4)
    oldest_prompt = next((i for i, s in enumerate(ranked) if s.pending > FORCED_RUN), None)
    if oldest_prompt is not None:
        counts[oldest_prompt] = min(wants[oldest_prompt], share)
        budget -= counts[oldest_prompt]
    for i in sorted(range(len(ranked)), key=lambda i: ranked[i].pending):
        more = min(wants[i] - counts[i], budget)
        counts[i] += more
        budget -= more
    return [(sequence, count) for sequence, count in zip(ranked, counts, strict=True) if count]


def is_full(running: Iterable[Schedulable], budget: int) -> bool:
    """Whether the next step has enough short runs already. A long prompt holds no one back.

    More jobs would only wait in their lanes, and spread each lane's work over more steps.
    """
    return sum(s.pending for s in running if s.pending <= budget) >= budget


def _wanted(sequence: Schedulable) -> int:
    keys = sequence.computed + sequence.pending
    return min(sequence.pending, max(1, MAX_SCORES // keys))
