"""Sorts generated tokens into thinking, markers and the answer."""

import copy

from mlxq_worker.engine.prompt.markers import Markers, Phase

MAX_GAP = 2
"""Models leave a blank line after a closing marker. This many line breaks are let through."""


class Thinking:
    """Follows one sequence from its prompt to its answer. A marker may be several tokens long."""

    def __init__(self, markers: Markers | None, phase: Phase, budget: int | None) -> None:
        self._start = markers.start if markers else ()
        self._end = markers.end if markers else ()
        self._budget = budget
        self._held: list[int] = []  # These tokens may turn out to be the start of a marker.
        self._gap: list[int] = []
        self.phase = phase
        self.happened = phase is Phase.THINKING
        self.tokens: list[int] = []

    def fork(self) -> "Thinking":
        fork = copy.copy(self)
        fork._held, fork._gap = [*self._held], [*self._gap]  # noqa: SLF001
        fork.tokens = [*self.tokens]
        return fork

    @property
    def is_spent(self) -> bool:
        return (
            self.phase is Phase.THINKING
            and self._budget is not None
            and len(self.tokens) + len(self._held) >= self._budget
        )

    @property
    def is_opening(self) -> bool:
        return self.phase is Phase.UNDECIDED and bool(self._held)

    @property
    def closing_from(self) -> int | None:
        """The first token of the closing marker, if the thinking ends with the start of one."""
        return self._held[0] if self.phase is Phase.THINKING and self._held else None

    @property
    def takes_line_break(self) -> bool:
        return self.phase is Phase.CLOSED and len(self._gap) < MAX_GAP

    def rest_of_marker(self) -> tuple[int, ...]:
        """Return the tokens that are still to come of the marker which would end this phase."""
        marker = self._end if self.phase is Phase.THINKING else self._start
        return marker[len(self._held) :]

    def route(self, token: int, is_line_break: bool) -> list[int]:
        """Take the next token, and return the tokens that now prove to be part of the answer."""
        if self.phase is Phase.THINKING:
            self._think(token)
            return []
        if self.phase is Phase.UNDECIDED and token == self.rest_of_marker()[0]:
            self._held.append(token)
            if tuple(self._held) == self._start:
                self._enter(Phase.THINKING)
                self.happened = True
            return []
        between = self.phase is not Phase.ANSWER and not self._held
        if between and is_line_break and len(self._gap) < MAX_GAP:
            self._gap.append(token)
            return []
        return [*self.release(), token]

    def release(self) -> list[int]:
        """Give up waiting for a marker, and return the answer's tokens that were held back."""
        if self.phase is Phase.THINKING:
            self.tokens += self._held
        released = self._gap + self._held if self.phase is Phase.UNDECIDED else []
        self._enter(Phase.ANSWER)
        return released

    def _think(self, token: int) -> None:
        self._held.append(token)
        while tuple(self._held) != self._end[: len(self._held)]:
            self.tokens.append(self._held.pop(0))
        if tuple(self._held) == self._end:
            self._enter(Phase.CLOSED)

    def _enter(self, phase: Phase) -> None:
        self.phase = phase
        self._held = []
        self._gap = []
