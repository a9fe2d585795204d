"""Turns a known answer into tokens, by having the engine's own code write it."""

import bisect
import contextlib
import itertools
from collections.abc import Collection
from typing import NamedTuple

import mlx.core as mx

from mlxq.errors import JobError
from mlxq.job import Job
from mlxq.result import Path
from mlxq_bulk.learning.spelling import bytes_of_values, in_parts, spellings
from mlxq_worker.engine.grammar.compiler import Compiler
from mlxq_worker.engine.model.loading import device_for, load
from mlxq_worker.engine.options import Options
from mlxq_worker.engine.output.generation import Generation, NextToken
from mlxq_worker.engine.prepare import Preparer
from mlxq_worker.engine.prompt.markers import end_of_turn
from mlxq_worker.engine.prompt.parts import TooLong
from mlxq_worker.engine.sequence import Sequence

_LONGEST_TOKEN = 64


class Lesson(NamedTuple):
    tokens: tuple[int, ...]
    """The prompt, and the answer up to the last token that the model chooses."""
    chosen: tuple[int, ...]
    """The places of the tokens that the model chooses. The grammar writes the others."""


class Lessons:
    def __init__(self, source: str, options: Options) -> None:
        model = load(source, options, device_for(options))
        self._vocabulary = vocabulary = model.vocabulary
        self._compiler = Compiler(vocabulary)
        self._preparer = Preparer(model, self._compiler, model.spare_bytes, forced_text=True)
        own = end_of_turn(model.tokenizer, vocabulary.markers) or {model.tokenizer.eos_token_id}
        self._end = min(own & vocabulary.eos or vocabulary.eos, default=0)

    def of(self, job: Job, answer: object, only: Collection[Path] | None = None) -> list[Lesson]:
        """Return a lesson for a job, or for each of its parts. Raises `JobError`.

        With `only`, the values at those paths alone have a loss.
        """
        # Only under `confidence` is the model asked about the rest of a value that is settled.
        job = job.model_copy(update={"confidence": job.constraint is not None})
        try:
            begun = self._preparer.start(Sequence("", job, (0, 0))).result()
        except TooLong as long:
            parts = in_parts(job, long.parts, answer)
            return [lesson for part in parts for lesson in self.of(*part, only)]
        for text in spellings(answer, job):
            with contextlib.suppress(_NotAllowed, UnicodeError):
                taught = None if only is None else bytes_of_values(text, only)
                lesson = self._written(begun.restarted(), text, taught)
                return [lesson] if lesson.chosen else []
        raise JobError("constraint_failed", "the schema does not allow the answer")

    def close(self) -> None:
        self._preparer.close()
        self._compiler.close()
        del self._preparer
        mx.clear_cache()

    def _written(self, generation: Generation, text: str, taught: set[int] | None) -> Lesson:
        answer, chosen, constraint = text.encode(), [], generation.constraint
        usual = self._vocabulary.split(b"", text)
        ends = list(itertools.accumulate(len(self._vocabulary.pieces[each]) for each in usual))
        while not generation.finish:
            done = bytes(generation.text.raw) + (constraint.held if constraint else b"")
            if not answer.startswith(done):
                raise _NotAllowed
            if (dictated := generation.dictated) is not None:
                token = dictated
            elif done != answer:
                token = self._next(answer, len(done), usual, ends)
                if constraint and not constraint.allows(token):
                    raise _NotAllowed
            elif constraint and not constraint.matcher.is_completed():
                raise _NotAllowed
            else:
                token = self._end
            written = range(len(done), len(done) + len(self._vocabulary.pieces[token]))
            if taught is None or not taught.isdisjoint(written):
                chosen.append(len(generation.tokens))
            generation.push(NextToken(token))
        if generation.finish == "length":
            raise JobError("cut_short", "the answer is longer than max_tokens allows")
        if generation.text.raw != answer:
            raise _NotAllowed
        tokens = [*generation.tokens, self._end][: max(chosen, default=0) + 1]
        return Lesson(tuple(tokens), tuple(chosen))

    def _next(self, answer: bytes, at: int, usual: tuple[int, ...], ends: list[int]) -> int:
        """Return the tokenizer's own token at a place, or one that leads back to its tokens."""
        number = bisect.bisect(ends, at)
        if usual and at == (ends[number - 1] if number else 0):
            return usual[number]
        rest = answer[at : ends[number] if usual else at + _LONGEST_TOKEN]
        if (token := self._vocabulary.first_token(rest, -1)) < 0:
            raise _NotAllowed
        return token


class _NotAllowed(Exception):
    pass
