"""The plan of `mlxq embed`, which gives each row a vector."""

from typing import Any

from mlxq.errors import JobError, SetupError
from mlxq.job import EmbedJob
from mlxq.rounds import Rounds
from mlxq_bulk.answer import Answer
from mlxq_bulk.plans.plan import Plan, Task, answer_of
from mlxq_bulk.rows import Row
from mlxq_bulk.template import ColumnError, fill


class EmbeddingPlan(Plan):
    def __init__(self, template: str, fields: dict[str, Any]) -> None:
        """`fields` are the other fields of a job, except its input."""
        self.template = template
        try:
            self._fields = EmbedJob.parse({**fields, "input": "a row"}).fields()
        except JobError as error:
            raise SetupError(error.message) from None
        del self._fields["input"]

    def settings(self) -> dict[str, Any]:
        return {"command": "embed", "prompt": self.template, **self._fields}

    def _task(self, row: Row) -> Task:
        try:
            text = fill(self.template, row.seen)
        except ColumnError as error:
            raise JobError("invalid_job", str(error)) from None
        return Task(text, True, _rounds(EmbedJob.parse({**self._fields, "input": text})))


def _rounds(job: EmbedJob) -> Rounds[Answer]:
    (result,) = yield [job]
    answer = answer_of([result])
    answer.output = result.embeddings[0] if result.embeddings else None
    answer.truncated = bool(result.truncated) or None
    return answer
