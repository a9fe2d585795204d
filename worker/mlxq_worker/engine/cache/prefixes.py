"""Shared prefixes: found without a hint, computed once, and kept under a byte cap."""

from array import array
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from mlxq_worker.engine.cache.chunks import Snapshot
from mlxq_worker.engine.cache.memory import Footprint
from mlxq_worker.engine.model.runner import Runner
from mlxq_worker.engine.sequence import Sequence

MIN_SHARED = 32
MAX_UNPROVEN = 4
"""How many finished prompts are kept on the chance that a later job starts the same way."""
MAX_REMEMBERED = 256
"""How many prompts are remembered by their tokens alone, to spot a prefix that comes back."""

_TOKEN_BYTES = 4


def key_of(tokens: list[int]) -> bytes:
    """Tokens in a form that `startswith` compares at the speed of memory."""
    return array("i", tokens).tobytes()


@dataclass(eq=False)
class _Entry:
    key: bytes
    snapshot: Snapshot
    is_proven: bool


class Prefixes:
    def __init__(self, runner: Runner, footprint: Footprint, max_bytes: int) -> None:
        self._runner = runner
        self._max_bytes = max_bytes
        self._max_length = (max_bytes - footprint.fixed) // max(1, footprint.per_token)
        self._entries: list[_Entry] = []  # Least recently used first.
        self._remembered: deque[bytes] = deque(maxlen=MAX_REMEMBERED)

    @property
    def nbytes(self) -> int:
        return sum(entry.snapshot.nbytes for entry in self._entries)

    def join(self, sequence: Sequence, running: Iterable[Sequence]) -> bool:
        """Seat a sequence after the longest prefix at hand.

        Return False if it had better wait, because a running one is about to compute more of it.
        """
        # The last token is always computed: sampling needs its logits.
        usable = min(len(sequence.generation.tokens) - 1, self._max_length)
        key = sequence.prompt_key[: max(0, usable) * _TOKEN_BYTES]
        entry, shared = self._longest(key)
        worthwhile = _worthwhile(shared)

        leaders = [
            (length, other)
            for other in running
            if (length := _common(key, other.prompt_key, worthwhile))
            and (self._runner.rewinds or other.computed < length)
        ]
        if leaders:
            length = _usual_length([length for length, _ in leaders])
            leader = max((o for n, o in leaders if n >= length), key=lambda o: o.computed)
            if leader.computed < length:
                self._mark(leader, length)
                return False
            if self._runner.rewinds:
                self._keep(leader, length, is_proven=True)
                entry, shared = self._longest(key)
        elif returning := [n for old in self._remembered if (n := _common(key, old, worthwhile))]:
            self._mark(sequence, _usual_length(returning))
        elif worthwhile <= sequence.opening <= usable:
            # A state that cannot be rewound has to be copied on the way, on a guess.
            sequence.marks[sequence.opening] = False

        if entry:
            entry.is_proven = True
            self._entries.remove(entry)
            self._entries.append(entry)
        prefix = entry.snapshot if entry else None
        sequence.computed = self._runner.join(
            sequence.id, len(sequence.generation.tokens), prefix, shared
        )
        self._remembered.append(key)
        return True

    def reached(self, sequence: Sequence) -> None:
        """Call after each step: keep the prefix that other jobs wanted, if it now ends here."""
        if sequence.computed in sequence.marks:
            self._keep(sequence, sequence.computed, sequence.marks.pop(sequence.computed))

    def offer(self, sequence: Sequence) -> None:
        """Call before a sequence leaves: keep its prompt for a while, if much of it is new."""
        length = min(sequence.computed, sequence.generation.prompt_length, self._max_length)
        _, known = self._longest(sequence.prompt_key)
        if self._runner.rewinds and length >= max(known + MIN_SHARED, known * 3 // 2):
            self._keep(sequence, length, is_proven=False)

    def clear(self) -> None:
        self._entries.clear()

    def _mark(self, sequence: Sequence, length: int) -> None:
        near = (mark for mark in sequence.marks if length - MIN_SHARED < mark <= length)
        sequence.marks[max(near, default=length)] = True

    def _longest(self, key: bytes) -> tuple[_Entry | None, int]:
        best, longest = None, 0
        for entry in self._entries:
            length = _common(key, entry.key, MIN_SHARED)
            if length > longest and (self._runner.rewinds or length == entry.snapshot.length):
                best, longest = entry, length
        return best, longest

    def _keep(self, sequence: Sequence, length: int, is_proven: bool) -> None:
        key = sequence.prompt_key[: length * _TOKEN_BYTES]
        if any(entry.key == key for entry in self._entries):
            return
        self._entries.append(_Entry(key, self._runner.snapshot(sequence.id, length), is_proven))
        unproven = [entry for entry in self._entries if not entry.is_proven]
        while len(unproven) > MAX_UNPROVEN or self.nbytes > self._max_bytes:
            self._entries.remove(unproven.pop(0) if unproven else self._entries[0])


def _worthwhile(shared: int) -> int:
    """The shortest prefix that is worth a copy of its own, beside one of `shared` tokens."""
    return shared + max(MIN_SHARED, shared // 8)


def _usual_length(lengths: list[int]) -> int:
    """The longest match, less the few tokens that two rows happen to start with."""
    longest = max(lengths)
    return min(length for length in lengths if length > longest - MIN_SHARED)


def _common(key: bytes, other: bytes, at_least: int) -> int:
    """How many tokens two keys start with in common, or 0 if that is under `at_least`."""
    size = at_least * _TOKEN_BYTES
    if len(key) < size or not other.startswith(key[:size]):
        return 0
    count = min(len(key), len(other)) // _TOKEN_BYTES
    differ = np.frombuffer(key, np.int32, count) != np.frombuffer(other, np.int32, count)
    return int(differ.argmax()) if differ.any() else count
