"""The work on a job before it joins the batch: its adapter, grammar, prompt and images."""

import json
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import Any

from mlxq.errors import JobError
from mlxq.job import MIN_PART_TOKENS, Job, Split
from mlxq_worker.engine.adapters.weights import Weights
from mlxq_worker.engine.grammar.compiler import Compiler, Compiling
from mlxq_worker.engine.grammar.schema.as_printed import copying_schema
from mlxq_worker.engine.model.loading import Model
from mlxq_worker.engine.model.vision.encoder import Request
from mlxq_worker.engine.output.converter import Converter
from mlxq_worker.engine.output.generation import Generation
from mlxq_worker.engine.prompt.images import EncodedImage, PromptImages
from mlxq_worker.engine.prompt.parts import TooLong, parts_of
from mlxq_worker.engine.prompt.template import Prompt, Prompts
from mlxq_worker.engine.sequence import Sequence
from mlxq_worker.engine.turns import FairPool

_SEAM_TOKENS = 8
"""A text may take this many more tokens within a prompt than by itself."""
_STRAY_IMAGE = "the model's chat template does not give the prompt one place for each image"


@dataclass
class _Work:
    """One try's preparation. It is taken up again whenever something that it waits for is done."""

    sequence: Sequence
    job: Job
    bound: Job
    """The grammar comes from this job, and only the prompt from the other."""
    prepared: Future[Generation] = field(default_factory=Future)
    adapter: Future[Weights] | None = None
    grammar: Compiling | None = None
    images: Future[list[EncodedImage]] | None = None


class Preparer:
    """Builds generations on helper threads. It keeps no reference to the model's arrays."""

    def __init__(
        self, model: Model, compiler: Compiler, cache_bytes: int, forced_text: bool
    ) -> None:
        self._compiler = compiler
        self._pool, self._own_adapter = model.adapters.pool, model.adapters.own
        self._vocabulary = model.vocabulary
        self._context = model.context
        self._footprint = model.footprint
        finds_opening = not model.runner.rewinds or bool(model.footprint.sliding)
        self._prompts = Prompts(
            model.tokenizer, model.vocabulary, model.context, finds_opening, model.takes_only_parts
        )
        self._images, self._why_no_images = model.images, model.why_no_images
        self._cache_bytes = cache_bytes
        self._bytes_beside_images = int(cache_bytes * model.share_beside_images)
        self._forced_text = forced_text
        self._threads = FairPool(4, "mlxq-prepare")

    def start(self, sequence: Sequence) -> Future[Generation]:
        """Start to prepare a job. The future raises `JobError` if the job cannot run."""
        return self._resume(_Work(sequence, sequence.job, sequence.job))

    def restart(self, sequence: Sequence) -> Future[Generation]:
        """Start to prepare another try of the same job."""
        if (copied := sequence.copied) is None:
            return self._threads.submit(sequence.caller, sequence.generation.restarted)
        job = sequence.job.model_copy(update={"as_printed": False, "split": None})
        bound = job.model_copy(update={"json_schema": copied.ask or job.json_schema})
        return self._resume(_Work(sequence, job, bound))

    def close(self) -> None:
        self._threads.close()

    def _resume(self, work: _Work) -> Future[Generation]:
        self._threads.submit(work.sequence.caller, lambda: self._prepare(work))
        return work.prepared

    def _resume_after(self, awaited: Future[Any], work: _Work) -> None:
        """A future keeps its callbacks for ever, and a cached one must not keep the job too."""
        waiting = [work]
        awaited.add_done_callback(lambda _: self._resume(waiting.pop()))

    def _prepare(self, work: _Work) -> None:
        """No thread waits for an adapter, a grammar or an image, so that holds up no other job."""
        prepared, caller = work.prepared, work.sequence.caller
        try:
            if not self._has_its_adapter(work):
                return
            work.grammar = work.grammar or self._compiler.compile(
                work.bound, caller, prepared.cancelled
            )
            awaited: Future[Any] | None = work.grammar
            if work.grammar.done():
                job = self._as_shown(_as_learned(work.job, work.sequence.adapter), work.grammar)
                awaited = work.images = work.images or self._encode_images(job, work)
            if awaited and not awaited.done():
                self._resume_after(awaited, work)
            elif prepared.set_running_or_notify_cancel():
                prompt = self._prompt(job, work.images.result() if work.images else [])
                sizes = self._vocabulary, self._context, self._forced_text
                if (grammar := work.grammar.result()) and grammar.copying:
                    sandbox = self._compiler.sandbox
                    work.sequence.converter = Converter(sandbox, grammar.source, work.job)
                prepared.set_result(Generation(job, prompt, grammar, *sizes))
        except Exception as error:
            prepared.set_exception(error)

    def _has_its_adapter(self, work: _Work) -> bool:
        """Return False if the work is taken up again once its adapter has loaded."""
        sequence = work.sequence
        if sequence.adapter:
            return True
        if not (source := sequence.adapter_source):
            if sequence.job.adapter:
                cause = "a job can name one only through the queue; here, give --adapter FOLDER"
                raise JobError("invalid_job", f"adapter: {cause}", "adapter")
            sequence.adapter = self._own_adapter
            return True
        if not work.adapter:
            work.adapter = self._pool.lease(source, sequence.job.tenant, sequence.future)
            self._resume_after(work.adapter, work)
            return False
        if isinstance(refusal := work.adapter.exception(), JobError):
            raise JobError(refusal.code, refusal.message, refusal.field)
        sequence.adapter = work.adapter.result()
        return True

    def _as_shown(self, job: Job, grammar: Compiling) -> Job:
        """Return the job with the schema that its prompt shows, or raise what is wrong with it."""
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
            shown = copying_schema(shown) if job.reads_as_printed else shown
            job = job.model_copy(update={"json_schema": shown})
        return job

    def _encode_images(self, job: Job, work: _Work) -> Future[list[EncodedImage]] | None:
        if not (images := job.shown_images):
            return None
        if not self._images:
            raise JobError("wrong_model", f"this model takes no images: {self._why_no_images}")

        def check(texts: list[str]) -> None:
            self._fitting(job, self._expanding(texts))

        check([""] * len(images))
        sequence, is_stopped = work.sequence, work.prepared.cancelled
        return self._images.encode(
            Request(images, sequence.caller, check, is_stopped, sequence.future)
        )

    def _prompt(self, job: Job, images: list[EncodedImage]) -> Prompt:
        if job.split:
            self._require_one_part(job, job.split)
        if not (images and self._images):
            return self._fitting(job)
        prompt = self._fitting(job, self._expanding([image.text for image in images]))
        token, looks_ahead = self._images.tower.image_token, self._images.looks_ahead
        try:
            return replace(prompt, images=PromptImages(prompt.tokens, images, token, looks_ahead))
        except ValueError:
            raise JobError("invalid_job", _STRAY_IMAGE) from None

    def _fitting(self, job: Job, expand: Callable[[str], str] = str) -> Prompt:
        prompt = self._prompts.build(job, expand)
        budget = self._bytes_beside_images if job.shown_images else self._cache_bytes
        self._footprint.require(len(prompt.tokens), budget)
        return prompt

    def _expanding(self, texts: list[str]) -> Callable[[str], str]:
        """Return what puts these texts in place of a rendered prompt's placeholders."""
        assert self._images
        placeholder = self._images.tower.placeholder

        def expand(rendered: str) -> str:
            if len(pieces := rendered.split(placeholder)) != len(texts) + 1:
                raise JobError("invalid_job", _STRAY_IMAGE)
            return "".join(piece + text for piece, text in zip(pieces, [*texts, ""], strict=True))

        return expand

    def _require_one_part(self, job: Job, split: Split) -> None:
        """Raise `TooLong` with the parts, unless the text leaves room for an answer."""
        text, vocabulary = job.source_text, self._vocabulary
        bare = job.with_source_text(f"{text[: split.start]}.{text[split.end :]}")
        context = min(self._context, self._footprint.tokens_in(self._bytes_beside_images))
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


def _as_learned(job: Job, adapter: Weights | None) -> Job:
    """A learned adapter knows its schema, and answers worse under a prompt that it has not seen."""
    if not (adapter and adapter.system) or job.raw:
        return job
    has_own = job.system is not None or any(each.role == "system" for each in job.messages or ())
    system = job.system if has_own else adapter.system
    return job.model_copy(update={"show_schema": False, "system": system})
