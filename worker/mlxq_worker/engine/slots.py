"""Gives a step's slots to the best priorities, without starving those that give way."""

import time

from mlxq_worker.engine.sequence import Sequence

TURN_STEPS = 8
"""One step in so many belongs to the sequences that have given way."""
LONGEST_WITHOUT_CACHE = 30
"""A sequence whose memory went to better priorities gets the best one after so many seconds."""


class Slots:
    """A sequence that gives way keeps its cache, so it computes nothing twice."""

    def __init__(self) -> None:
        self._step = 0
        self._handed_out_at = time.monotonic()

    def hand_out(self, running: list[Sequence], preempted: list[Sequence], slots: int) -> None:
        now, self._step = time.monotonic(), self._step + 1
        seconds, self._handed_out_at = now - self._handed_out_at, now
        if len(running) > slots:
            running = sorted(running, key=lambda sequence: sequence.rank)
            if self._step % TURN_STEPS == 0:
                running = sorted(running[slots:], key=lambda s: s.last_step) + running[:slots]
        for place, sequence in enumerate(running):
            sequence.seconds_aside += seconds * sequence.gives_way
            sequence.gives_way = place >= slots
            sequence.last_step = sequence.last_step if sequence.gives_way else self._step
        best = min((sequence.priority for sequence in running), default=None)
        for sequence in preempted:
            sequence.gives_way = False
            if best is not None and best < sequence.priority and sequence.admitted_at is not None:
                sequence.seconds_aside += seconds
                sequence.seconds_without_cache += seconds
                if sequence.seconds_without_cache > LONGEST_WITHOUT_CACHE:
                    sequence.rank = 0, sequence.rank[1]
