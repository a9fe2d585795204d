"""The work on a job that needs no model: templating and tokenizing."""

import logging

from mlxq.errors import JobError
from mlxq_worker.engine.cache.prefixes import key_of
from mlxq_worker.engine.grammar.compiler import Compiling
from mlxq_worker.engine.model.loading import Model
from mlxq_worker.engine.output.generation import Generation
from mlxq_worker.engine.prompt.template import Prompts
from mlxq_worker.engine.sequence import Sequence

log = logging.getLogger(__name__)


class Preparer:
    """It runs on helper threads, so it keeps no reference to the model's arrays."""

    def __init__(self, model: Model, cache_bytes: int, forced_text: bool) -> None:
        self._vocabulary = model.vocabulary
        self._context = model.context
        self._footprint = model.footprint
        self._prompts = Prompts(
            model.tokenizer, model.vocabulary, model.context, finds_opening=not model.runner.rewinds
        )
        self._cache_bytes = cache_bytes
        self._forced_text = forced_text

    def prepare(self, sequence: Sequence, compiling: Compiling) -> None:
        """Leave the sequence ready, or with an error."""
        try:
            self._prepare(sequence, compiling)
        except JobError as error:
            sequence.error = error
        except Exception as error:
            log.exception("job %s: preparing it raised", sequence.id)
            sequence.error = JobError("engine_error", f"preparing the job raised {error!r:.300}")

    def _prepare(self, sequence: Sequence, compiling: Compiling) -> None:
        # Many jobs share this error, and raising it for each would grow its traceback.
        if isinstance(refusal := compiling.exception(), JobError):
            raise JobError(refusal.code, refusal.message)
        job, size = sequence.job, self._vocabulary.size
        if (token := max(job.logit_bias, default=0)) >= size:
            message = f"logit_bias: there is no token {token}; this model's ids end at {size - 1}"
            raise JobError("invalid_job", message)
        prompt = self._prompts.build(job)
        self._footprint.require(len(prompt.tokens), self._cache_bytes)
        sequence.generation = Generation(
            job, prompt, compiling.result(), self._vocabulary, self._context, self._forced_text
        )
        sequence.prompt_key = key_of(prompt.tokens)
        sequence.opening = prompt.opening
        sequence.is_ready = True
