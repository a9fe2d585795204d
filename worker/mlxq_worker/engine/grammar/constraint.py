"""Applies a grammar through xgrammar: which tokens may come next, and which text must."""

import time
from concurrent.futures import Future
from dataclasses import dataclass

import numpy as np
import xgrammar

from mlxq.errors import JobError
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


class Constraint:
    """One sequence's place in its grammar."""

    def __init__(self, grammar: Grammar, vocabulary: Vocabulary) -> None:
        self.grammar = grammar
        self._vocabulary = vocabulary
        self._before = b""
        self.mask_seconds = 0.0
        self.matcher = xgrammar.GrammarMatcher(grammar.compiled)
        self.mask_ahead: Future[Bitmask] | None = None

    def mask(self) -> Bitmask:
        """Return the bitmask of the tokens that may come next, and record how long it took."""
        allowed = np.empty((1, len(self._vocabulary.known)), dtype=np.int32)
        start = time.thread_time()
        self.matcher.fill_next_token_bitmask(allowed)
        self.mask_seconds = time.thread_time() - start
        return allowed.ravel()

    def accept(self, token: int) -> bool:
        if self.mask_seconds > MAX_SECONDS:
            message = f"it takes more than {MAX_SECONDS} seconds to find the tokens that it allows"
            raise JobError("schema_refused", f"{self.grammar.field} is past a limit: {message}")
        if token in self._vocabulary.marker_tokens or not self._vocabulary.pieces[token]:
            return False
        if not self.matcher.accept_token(token):
            return False
        self._before = self._vocabulary.pieces[token]
        self.mask_ahead = None
        return True

    def is_closed(self) -> bool:
        """Return whether the answer is complete and the grammar allows nothing more."""
        if not self.matcher.is_completed():
            return False
        if not self.grammar.is_slow:
            allowed = np.bitwise_count(self.mask().view(np.uint32)).sum()
            return int(allowed) <= len(self._vocabulary.eos)
        if any(self.matcher.accept_string(bytes([byte])) for byte in range(256)):
            self.matcher.rollback(1)
            return False
        return True

    def forced(self) -> tuple[int, ...]:
        """Return the tokens that can be appended without asking the model.

        The last token of the forced text is left to be sampled, unless it ends the answer. The
        model would often join it to what follows (` "` rather than ` ` and `"`), and a split that
        it has never seen ruins the value after it.
        """
        if not self.grammar.forces_text:
            return ()
        try:
            text = self.matcher.find_jump_forward_string()
        except UnicodeDecodeError:  # The last token ended in the middle of a character.
            return ()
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
