"""One input of `generate` or `map`, which may take several rounds of jobs."""

from dataclasses import dataclass
from typing import Any

from mlxq.client.submission import Input, Schema, submission_of, value_of
from mlxq.errors import JobError
from mlxq.job import Job
from mlxq.long import rounds
from mlxq.result import Result
from mlxq.rounds import Rounds, Work, rounds_of
from mlxq.validators import MAX_RETRIES
from mlxq.values.citations import citations_of


@dataclass(frozen=True)
class RoundOptions:
    """The arguments that only a call which waits for its answer can take."""

    retries: int
    long_texts: rounds.LongTexts

    @classmethod
    def take(
        cls, schema: Schema, fields: dict[str, Any], defaults: dict[str, Any]
    ) -> "RoundOptions":
        """Remove those arguments from a call's fields."""
        for name in ("task_id", "link", "link_error"):
            if name in fields or name in defaults:
                message = f"{name} goes with submit, since generate and map may send several jobs"
                raise JobError("invalid_job", message, name)
        is_class = isinstance(schema, type)
        retries = fields.pop("retries", defaults.get("retries") if is_class else 0) or 0
        if (
            type(retries) is not int
            or not 0 <= retries <= MAX_RETRIES
            or (retries and not is_class)
        ):
            message = (
                f"retries is from 0 to {MAX_RETRIES}, and needs a pydantic class as the schema"
            )
            raise JobError("invalid_job", message, "retries")
        long, tokens = (fields.pop(name, defaults.get(name)) for name in ("long", "chunk_tokens"))
        return cls(retries, rounds.LongTexts(long, tokens))


class Question(Work[Any]):
    """Its `value` is the answer, or a `JobError`."""

    def __init__(
        self,
        given: Input | None,
        schema: Schema,
        fields: dict[str, Any],
        defaults: dict[str, Any],
        how: RoundOptions,
    ) -> None:
        super().__init__(self._rounds(given, fields, defaults, how))
        self._schema = schema
        self.options: dict[str, Any] = {}
        self.in_flight: list[str] = []
        """The ids of this round's jobs."""

    def _rounds(
        self,
        given: Input | None,
        fields: dict[str, Any],
        defaults: dict[str, Any],
        how: RoundOptions,
    ) -> Rounds[Any]:
        try:
            job, self.options = submission_of(given, self._schema, fields, defaults)
            returns_failures = job.on_error == "return"
            if isinstance(job, Job):
                how.long_texts.check(job)
                job = how.long_texts.first_job(job, 0, len(job.source_text))
                *earlier, result = yield from rounds_of(job, how.retries, self._refusal)
                if earlier and job.cite and job.raw and not result.error:
                    # The worker has looked in the whole prompt, with the refused answers.
                    result.citations = citations_of(result.parsed, job.source_text, job.locale)
            else:
                (result,) = yield [job]
            return value_of(result, self._schema, returns_failures)
        except JobError as failure:
            return failure

    def _refusal(self, result: Result) -> BaseException | None:
        try:
            value_of(result, self._schema, has_succeeded=True, warns=False)
        except JobError as failure:
            return failure.__cause__
        return None
