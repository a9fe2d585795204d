"""One input of `generate` or `map`, which may take several rounds of jobs."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from mlxq.client.submission import Schema, value_of
from mlxq.errors import JobError
from mlxq.job import Job
from mlxq.long import rounds
from mlxq.result import Result
from mlxq.validators import MAX_RETRIES, asking_again
from mlxq.values.citations import citations_of


@dataclass(frozen=True)
class Rounds:
    """The arguments that only a call which waits for its answer can take."""

    retries: int
    long_texts: rounds.LongTexts

    @classmethod
    def take(cls, schema: Schema, fields: dict[str, Any], defaults: dict[str, Any]) -> "Rounds":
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


@dataclass
class Question:
    schema: Schema
    retries: int = 0
    options: dict[str, Any] = field(default_factory=dict)
    returns_failures: bool = False
    jobs: list[Any] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    in_flight: list[str] = field(default_factory=list)
    """The ids of this round's jobs. Once there are none, `value` is the answer or a `JobError`."""
    value: Any = None

    def more_jobs(self) -> list[Job]:
        """Return the next round's jobs. If there are none, the question is settled."""
        first, result, is_long = self.jobs[0], self.results[-1], bool(self.results[0].parts)
        if is_long:
            if jobs := rounds.more_jobs(self.jobs, self.results):
                return jobs
            result = rounds.whole_result(self.jobs, self.results)
        elif len(self.jobs) > 1 and first.cite and not result.error:
            # The worker has looked in the last message, which is ours.
            result.citations = citations_of(result.parsed, first.source_text, first.locale)
        try:
            self.value = value_of(result, self.schema, self.returns_failures)
        except JobError as failure:
            self.value, cause = failure, failure.__cause__
            if (
                isinstance(cause, ValidationError)
                and len(self.jobs) <= self.retries
                and not is_long
            ):
                return [asking_again(self.jobs[-1], result, cause)]
        return []
