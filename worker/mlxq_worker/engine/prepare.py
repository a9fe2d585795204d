"""The work on a job that needs no model: compiling its grammar and tokenizing its prompt."""

import json
from concurrent.futures import Future

from mlxq.errors import JobError
from mlxq.job import MIN_PART_TOKENS, Job, Split
from mlxq_worker.engine.grammar.compiler import Compiler, Compiling
from mlxq_worker.engine.grammar.schema.as_printed import copying_schema
from mlxq_worker.engine.model.loading import Model
from mlxq_worker.engine.output.generation import Generation
from mlxq_worker.engine.prompt.parts import TooLong, parts_of
from mlxq_worker.engine.prompt.template import Prompts
from mlxq_worker.engine.sequence import Sequence
from mlxq_worker.engine.turns import Caller, FairPool

_SEAM_TOKENS = 8
"""A text may take this many more tokens within a prompt than by itself."""


class Preparer:
    """Builds generations on helper threads. It keeps no reference to the model's arrays."""

    def __init__(
        self, model: Model, compiler: Compiler, cache_bytes: int, forced_text: bool
    ) -> None:
        self._compiler = compiler
        self._vocabulary = model.vocabulary
        self._context = model.context
        self._footprint = model.footprint
        finds_opening = not model.runner.rewinds or bool(model.footprint.sliding)
        self._prompts = Prompts(model.tokenizer, model.vocabulary, model.context, finds_opening)
        self._cache_bytes = cache_bytes
        self._forced_text = forced_text
        self._threads = FairPool(4, "mlxq-prepare")

    def start(self, job: Job, caller: Caller, bound: Job | None = None) -> Future[Generation]:
        """Start to prepare a job. The future raises `JobError` if the job cannot run.

        If `bound` is given, the grammar comes from that job, and only the prompt from this one.
        """
        prepared: Future[Generation] = Future()
        self._threads.submit(
            caller, lambda: self._prepare(job, bound or job, caller, prepared, None)
        )
        return prepared

    def restart(self, sequence: Sequence) -> Future[Generation]:
        """Start to prepare another try of the same job."""
        if (copied := sequence.copied) is None:
            return self._threads.submit(sequence.caller, sequence.generation.restarted)
        job = sequence.job.model_copy(update={"as_printed": False, "split": None})
        bound = job.model_copy(update={"json_schema": copied.ask or job.json_schema})
        return self.start(job, sequence.caller, bound)

    def close(self) -> None:
        self._threads.close()

    def _prepare(
        self,
        job: Job,
        bound: Job,
        caller: Caller,
        prepared: Future[Generation],
        grammar: Compiling | None,
    ) -> None:
        def resume(grammar: Compiling) -> None:
            self._threads.submit(
                caller, lambda: self._prepare(job, bound, caller, prepared, grammar)
            )

        try:
            grammar = grammar or self._compiler.compile(bound, caller, prepared.cancelled)
            if not grammar.done():
                # No thread waits for a grammar, so a slow one holds up only its own jobs.
                grammar.add_done_callback(resume)
            elif prepared.set_running_or_notify_cancel():
                prepared.set_result(self._build(job, grammar))
        except Exception as error:
            prepared.set_exception(error)

    def _build(self, job: Job, grammar: Compiling) -> Generation:
        # Many jobs share this error, and raising it for each would grow its traceback.
        if isinstance(refusal := grammar.exception(), JobError):
            raise JobError(refusal.code, refusal.message)
        size = self._vocabulary.size
        if (token := max(job.logit_bias, default=0)) >= size:
            message = f"logit_bias: there is no token {token}; this model's ids end at {size - 1}"
            raise JobError("invalid_job", message)
        if (compiled := grammar.result()) and compiled.copying:
            job = job.model_copy(update={"json_schema": json.loads(compiled.copying)})
        if (shown := job.shown_schema) is not None:
            shown = copying_schema(shown) if job.as_printed else shown
            job = job.model_copy(update={"json_schema": shown})
        if job.split:
            self._require_one_part(job, job.split)
        prompt = self._prompts.build(job)
        self._footprint.require(len(prompt.tokens), self._cache_bytes)
        return Generation(job, prompt, compiled, self._vocabulary, self._context, self._forced_text)

    def _require_one_part(self, job: Job, split: Split) -> None:
        """Raise `TooLong` with the parts, unless the text leaves room for an answer."""
        text, vocabulary = job.source_text, self._vocabulary
        bare = job.with_source_text(f"{text[: split.start]}.{text[split.end :]}")
        context = min(self._context, self._footprint.tokens_in(self._cache_bytes))
        try:
            others = len(self._prompts.build(bare).tokens) + _SEAM_TOKENS
        except JobError as error:
            if error.code != "context_exceeded":
                raise
            others = context
        room = context - others - min(job.max_tokens, context // 4)
        if room < MIN_PART_TOKENS:
            raise JobError(
                "context_exceeded",
                f"the instructions and the schema take so many of the {context:,} tokens that a "
                "job can have here that no part of the text fits beside them; shorten them",
            )
        parts = parts_of(
            text,
            (split.start, split.end),
            min(room, split.tokens or room),
            lambda part: len(vocabulary.encode_quoted(vocabulary.quoted(part))),
        )
        if (first := next(parts)) != (split.start, split.end):
            raise TooLong([first] if split.truncates else [first, *parts])
