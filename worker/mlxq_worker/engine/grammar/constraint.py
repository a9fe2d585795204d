"""Applies a grammar through xgrammar: which tokens may come next, and which text must."""

import copy
import time
from concurrent.futures import Future
from dataclasses import dataclass

import numpy as np
import xgrammar

from mlxq.errors import JobError
from mlxq_worker.engine.grammar import endings, repeats
from mlxq_worker.engine.grammar.cursor import Cursor
from mlxq_worker.engine.grammar.lookahead import Lookahead
from mlxq_worker.engine.grammar.sets import SetGrammar, Sets, Written
from mlxq_worker.engine.prompt.vocabulary import Bitmask, Vocabulary

MAX_SECONDS = 2
"""The time limit for one mask. Most masks take microseconds."""


@dataclass(eq=False)
class Grammar:
    field: str
    """The job's field that the grammar comes from."""
    source: str
    compiled: xgrammar.CompiledGrammar
    forces_text: bool
    is_slow: bool
    """Whether its masks have been slow. If so, masks.py fills them outside the steps."""
    copying: str | None = None
    """If the answer has its dates and amounts as printed, this is the schema that it is shown."""
    sets: SetGrammar | None = None


class Constraint:
    """One sequence's place in its grammar."""

    def __init__(self, grammar: Grammar, vocabulary: Vocabulary) -> None:
        self.grammar = grammar
        self._vocabulary = vocabulary
        self._before = b""
        self.mask_seconds = 0.0
        self.matcher = xgrammar.GrammarMatcher(grammar.compiled)
        self.mask_ahead: Future[Bitmask] | None = None
        self._ahead = Lookahead(self.matcher, grammar.forces_text)
        self._is_json = grammar.field in ("json_schema", "tools")
        self._cursor = Cursor()
        self._sets = Sets(grammar.sets) if grammar.sets else None

    def fork(self) -> "Constraint":
        fork = copy.copy(self)
        fork.matcher = self.matcher.fork()
        fork._ahead = Lookahead(fork.matcher, self.grammar.forces_text)  # noqa: SLF001
        fork._sets = self._sets and self._sets.fork()  # noqa: SLF001
        return fork

    def allows(self, token: int) -> bool:
        return bool(piece := self._vocabulary.pieces[token]) and self._ahead.accepts(piece)

    @property
    def is_in_value(self) -> bool:
        """Whether the model has begun a value that it has not ended."""
        if self._is_json:
            return self._cursor.is_in_text or self._cursor.is_in_number
        return bool(self._before) and self.grammar.field in endings.TEXT_FIELDS

    @property
    def is_in_number(self) -> bool:
        return self._cursor.is_in_number

    @property
    def held(self) -> bytes:
        """The text that has been accepted, but is not yet part of the answer."""
        return self._sets.held if self._sets else b""

    def repeating_tokens(self) -> frozenset[int]:
        """Return the tokens that the grammar allows, but that would repeat a key or a choice."""
        pieces, starts = self._sets.banned() if self._sets else ([], [])
        pieces += repeats.repeating_pieces(self._cursor, self._ahead)
        vocabulary = self._vocabulary
        return frozenset[int]().union(
            *map(vocabulary.spelled, pieces), *map(vocabulary.starting_with, starts)
        )

    def instead_of(self, chosen: int, wish: int, after_number: int | None) -> int:
        """Return the token to write within a value, if the mask has removed the model's `wish`.

        `chosen` was sampled under the mask, and `after_number` is the best that would end a number.
        """
        vocabulary, ahead = self._vocabulary, self._ahead
        wished, is_eos = vocabulary.pieces[wish], wish in vocabulary.eos
        if wish == chosen or (ahead.accepts(wished) if wished else not is_eos):
            return chosen
        if self._cursor.is_in_text:
            piece = vocabulary.pieces[chosen]
            text = endings.rest_of_string(wished or b'"', piece, self._cursor, ahead)
            return chosen if text == piece else vocabulary.first_token(text, chosen)
        if is_eos and self.matcher.is_completed():  # The mask allowed it.
            return chosen
        if self._is_json:
            return chosen if wished[:1].isdigit() or after_number is None else after_number
        if self.matcher.is_completed() and endings.ends_text(self.grammar.field, wished, ahead):
            return min(vocabulary.eos, default=chosen)
        return chosen

    def closed_if_full(self, token: int) -> int:
        """Return a token that closes an object or a set, in place of one that asks for too much."""
        text = piece = self._vocabulary.pieces[token]
        if self._sets:
            text = self._sets.mended(text)
        if self._is_json:
            text = repeats.closed_if_full(text, self._cursor, self._ahead)
        return token if text == piece else self._vocabulary.first_token(text, token)

    def mask(self) -> Bitmask:
        """Return the bitmask of the tokens that may come next, and record how long it took."""
        allowed = np.empty((1, len(self._vocabulary.known)), dtype=np.int32)
        start = time.thread_time()
        self.matcher.fill_next_token_bitmask(allowed)
        self.mask_seconds = time.thread_time() - start
        return allowed.ravel() & self._vocabulary.known  # xgrammar may set bits past the last id.

    def accept(self, token: int) -> Written | None:
        """Move on by a token, or return None if the grammar does not allow it."""
        if self.mask_seconds > MAX_SECONDS:
            message = f"it takes more than {MAX_SECONDS} seconds to find the tokens that it allows"
            raise JobError("schema_refused", f"{self.grammar.field} is past a limit: {message}")
        if token in self._vocabulary.marker_tokens or not self._vocabulary.pieces[token]:
            return None
        if not self.matcher.accept_token(token):
            return None
        self._before = self._vocabulary.pieces[token]
        if self._is_json:
            self._cursor = self._cursor.after(self._before)
        self.mask_ahead = None
        return self._sets.accept(self._before) if self._sets else Written(self._before)

    def is_closed(self) -> bool:
        """Return whether the answer is complete and the grammar allows nothing more."""
        if not self.matcher.is_completed():
            return False
        if not self.grammar.is_slow:
            allowed = np.bitwise_count(self.mask().view(np.uint32)).sum()
            return int(allowed) <= len(self._vocabulary.eos)
        return not any(self._ahead.accepts(bytes([byte])) for byte in range(256))

    def forced(self) -> tuple[int, ...]:
        """Return the tokens that can be appended without asking the model.

        The last token of the forced text is left to be sampled, unless it ends the answer. The
        model would often join it to what follows (` "` rather than ` ` and `"`), and a split that
        it has never seen ruins the value after it.
        """
        text = self._ahead.forced()
        tokens = self._vocabulary.split(self._before, text) if text else ()
        if not tokens or not self._vocabulary.marker_tokens.isdisjoint(tokens):
            return ()
        if not self.matcher.accept_string(text):
            return ()
        ends_answer = self.is_closed()
        self.matcher.rollback(1)
        return tokens if ends_answer else tokens[:-1]

    def matches(self, text: str) -> bool:
        """Return whether the grammar accepts a whole text, whatever state this sequence reached."""
        matcher = xgrammar.GrammarMatcher(self.grammar.compiled)
        return matcher.accept_string(text) and matcher.is_completed()
