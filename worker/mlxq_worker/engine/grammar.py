"""Constraints through xgrammar: which tokens may come next, and which text must."""

import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import xgrammar

from mlxq.errors import JobError
from mlxq.job import Job
from mlxq_worker.engine.vocabulary import Bitmask, Vocabulary

CACHE_BYTES = 256 << 20

_SOURCE_LOCATION = re.compile(r"^\[[\d:]+\] \S+:\d+: ")
_HOLD_DATA = {"const", "enum", "default", "examples"}
_HOLD_NAMED_SCHEMAS = {"properties", "patternProperties", "$defs", "definitions"}


class Constraint:
    """One sequence's place in its grammar."""

    def __init__(self, grammar: xgrammar.CompiledGrammar, vocabulary: Vocabulary) -> None:
        self._grammar = grammar
        self._vocabulary = vocabulary
        self._before = b""
        self.matcher = xgrammar.GrammarMatcher(grammar)

    def accept(self, token: int) -> bool:
        if token in self._vocabulary.marker_tokens or not self._vocabulary.pieces[token]:
            return False
        if not self.matcher.accept_token(token):
            return False
        self._before = self._vocabulary.pieces[token]
        return True

    def is_closed(self) -> bool:
        """The answer is whole, and the grammar allows nothing more."""
        if not self.matcher.is_completed():
            return False
        allowed = np.empty((1, len(self._vocabulary.known)), dtype=np.int32)
        self.matcher.fill_next_token_bitmask(allowed)
        return int(np.bitwise_count(allowed.view(np.uint32)).sum()) <= len(self._vocabulary.eos)

    def forced(self) -> tuple[int, ...]:
        """The tokens that can be appended without asking the model.

        The last token of the forced text is left to be sampled, unless it ends the answer. The
        model would often join it to what follows (` "` rather than ` ` and `"`), and a cut that
        it has never seen ruins the value after it.
        """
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
        """Whether a whole text is in the grammar, whatever state this sequence reached."""
        matcher = xgrammar.GrammarMatcher(self._grammar)
        return matcher.accept_string(text) and matcher.is_completed()


class Grammars:
    """Compiles constraints. Any thread may call it."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        # xgrammar lets a control token into a string unless its text is blank.
        pieces = [
            b"" if token in vocabulary.marker_tokens else piece
            for token, piece in enumerate(vocabulary.pieces)
        ]
        info = xgrammar.TokenizerInfo(pieces, stop_token_ids=sorted(vocabulary.eos) or None)
        self._compiler = xgrammar.GrammarCompiler(
            info, max_threads=2, cache_limit_bytes=CACHE_BYTES
        )
        self._filler = xgrammar.BatchGrammarMatcher()

    def compile(self, job: Job) -> Constraint | None:
        try:
            grammar = self._compile(job)
        except (RuntimeError, ValueError) as error:
            cause = _SOURCE_LOCATION.sub("", str(error).strip())[:500]
            raise JobError(
                "schema_refused", f"{job.constraint} does not compile: {cause}"
            ) from None
        return Constraint(grammar, self._vocabulary) if grammar else None

    def fill(self, constraints: dict[int, Constraint], bitmask: Bitmask) -> None:
        """Write each constraint's allowed tokens to its row, in one call without the GIL."""
        matchers = [constraint.matcher for constraint in constraints.values()]
        self._filler.batch_fill_next_token_bitmask(matchers, bitmask, list(constraints))

    def _compile(self, job: Job) -> xgrammar.CompiledGrammar | None:
        if job.json_schema is not None:
            for reference in _references(job.json_schema):
                if not reference.startswith("#"):
                    # xgrammar would read it as "anything".
                    raise ValueError(f"$ref {reference!r} is outside the schema; put it in $defs")
            # Fixed separators make the text between values forced; their spaces are the ones
            # that models are used to.
            return self._compiler.compile_json_schema(
                json.dumps(job.json_schema), any_whitespace=False, separators=(", ", ": ")
            )
        if job.regex is not None:
            return self._compiler.compile_regex(job.regex)
        if job.choices is not None:
            literals = (json.dumps(choice, ensure_ascii=False) for choice in job.choices)
            return self._compiler.compile_grammar("root ::= " + " | ".join(literals))
        if job.grammar is not None:
            return self._compiler.compile_grammar(job.grammar)
        return None


def _references(schema: Any) -> Iterator[str]:
    if isinstance(schema, list):
        for item in schema:
            yield from _references(item)
    elif isinstance(schema, dict):
        for keyword, value in schema.items():
            if keyword == "$ref" and isinstance(value, str):
                yield value
            elif keyword in _HOLD_NAMED_SCHEMAS and isinstance(value, dict):
                yield from _references(list(value.values()))
            elif keyword not in _HOLD_DATA:
                yield from _references(value)
