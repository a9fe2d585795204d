"""An extraction's plan: one job for each row, from a prompt that names its columns."""

from typing import Any

from mlxq.bulk.plan import Outcome, error_of
from mlxq.bulk.rows import Row
from mlxq.bulk.template import ColumnError, fill
from mlxq.errors import JobError, SetupError
from mlxq.job import Job
from mlxq.result import Usage


class ExtractionPlan:
    def __init__(self, template: str, fields: dict[str, Any]) -> None:
        """`fields` are all the fields of a job except its prompt."""
        self.template = template
        try:
            self.job = Job.parse({**fields, "prompt": "a row"})
        except JobError as error:
            raise SetupError(error.message) from None
        self._fields = self.job.fields()

    def settings(self) -> dict[str, Any]:
        fields = {**self._fields, "prompt": self.template}
        return {"schema": fields.pop("json_schema", None), **fields}

    def inspect(self, row: Row) -> None:
        """Accept any row, since an extraction's rows are independent."""

    def jobs(self, row: Row) -> list[Job]:
        try:
            return [Job.parse({**self._fields, "prompt": fill(self.template, row.cells)})]
        except ColumnError as error:
            raise JobError("invalid_job", str(error)) from None

    def head(self, index: int, row: Row) -> str:
        # The input goes back as it was written: a number read and written again may change.
        return f'{{"row": {index}, "input": {row.json}, '

    def rest(self, outcome: Outcome, row: Row) -> dict[str, Any]:
        error, output = error_of(outcome), None
        result = outcome[0] if isinstance(outcome, list) else None
        if result and not error:
            output = result.text if self.job.json_schema is None else result.parsed
        rest = {
            "output": output,
            "error": error and error.model_dump(),
            "finish_reason": result and result.finish_reason,
            "model": result and result.model,
            "usage": (result.usage if result else Usage()).model_dump(),
        }
        return rest | ({"confidence": result and result.confidence} if self.job.confidence else {})
