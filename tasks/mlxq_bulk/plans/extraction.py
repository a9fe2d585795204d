"""An extraction's plan: one job for each row, from a prompt that names its columns."""

import re
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from mlxq.errors import JobError, SetupError
from mlxq.images import MAX_IMAGES
from mlxq.job import Job
from mlxq.long import rounds
from mlxq.result import Error, Result, total_usage
from mlxq.schemas import Subschemas, schema_of
from mlxq.settings import MAX_JOB_BYTES
from mlxq.text import as_json
from mlxq.validators import MAX_RETRIES, asking_again, problems_of
from mlxq_bulk.plans import evidence
from mlxq_bulk.plans.plan import Outcome, error_of, head_of_row
from mlxq_bulk.rows import Row
from mlxq_bulk.template import ColumnError, cells_for, fill, longest_cell


class ExtractionPlan:
    def __init__(
        self,
        template: str,
        fields: dict[str, Any],
        schema: dict[str, Any] | type[BaseModel] | None = None,
        examples: str | Path | None = None,
        retries: int | None = None,
        long_texts: rounds.LongTexts | None = None,
    ) -> None:
        """`fields` are the other fields of a job, except its prompt."""
        self.template = template
        fields = dict(fields)
        turns = fields.pop("messages", None) or []
        if schema is not None:
            fields = {
                **fields,
                "json_schema": schema_of(schema) if isinstance(schema, type) else schema,
            }
        if fields.get("as_printed") is None and not fields.get("tools"):
            fields = {**fields, "as_printed": fields.get("json_schema") is not None}
        try:
            self.job = Job.parse({**fields, "prompt": "a row"})
            if turns:
                Job.parse({**fields, "messages": [*turns, {"role": "user", "content": "a row"}]})
            self.long_texts = long_texts or rounds.LongTexts()
            self.long_texts.check(self.job, dashes="--")
        except JobError as error:
            raise SetupError(error.message) from None
        if retries is not None and not (isinstance(schema, type) and 0 <= retries <= MAX_RETRIES):
            raise SetupError(
                f"--retries is from 0 to {MAX_RETRIES}, and needs a pydantic class as --schema"
            )
        self._retries = retries
        self._class = schema if isinstance(schema, type) and retries is not None else None
        self._subschemas = Subschemas(self.job.json_schema or {"enum": self.job.choices})
        # A row is cited here and not by the worker, in its cells and not in the prompt's own words.
        self._fields = self.job.model_copy(update={"cite": False}).fields()
        self._examples = list(turns)
        if examples is not None:
            from mlxq_bulk.plans.examples import read_examples

            self._examples += read_examples(examples, template, self.job)

    @property
    def revises(self) -> bool:
        return self.job.cite or self.job.locale is not None

    def settings(self) -> dict[str, Any]:
        """A setting at its default is left out, so that a run from before it existed resumes."""
        fields = {**self._fields, "prompt": self.template}
        fields.pop("locale", None)
        if (
            not fields.pop("as_printed", False)
            and self.job.json_schema is not None
            and not self.job.tools
        ):
            fields["as_printed"] = False
        fields |= {"examples": self._examples} if self._examples else {}
        fields |= {} if self._retries is None else {"retries": self._retries}
        fields |= vars(self.long_texts) if self.long_texts.cuts else {}
        return {"schema": fields.pop("json_schema", None), **fields}

    def inspect(self, row: Row) -> None:
        """Accept any row, since an extraction's rows are independent."""

    def jobs(self, row: Row) -> list[Job]:
        try:
            prompt = fill(self.template, row.seen)
        except ColumnError as error:
            raise JobError("invalid_job", str(error)) from None
        said: dict[str, Any] = {"prompt": prompt}
        if (self._examples or row.images) and prompt:
            content = _with_images(prompt, row.images) if row.images else prompt
            messages = [*self._examples, {"role": "user", "content": content}]
            said = {"prompt": None, "messages": messages}
        job = Job.parse(self._fields | said)
        if self.long_texts.cuts:
            job = self.long_texts.first_job(job, *longest_cell(self.template, row.seen)[1:])
        return [job]

    def more_jobs(self, jobs: list[Job], results: list[Result]) -> list[Job]:
        if results[0].parts:
            return rounds.more_jobs(jobs, results)
        if len(jobs) > (self._retries or 0) or error_of(results):
            return []
        refusal = self._refusal(results[-1].parsed)
        return (
            [asking_again(jobs[-1], results[-1], refusal)]
            if isinstance(refusal, ValidationError)
            else []
        )

    def outcome(self, jobs: list[Job], results: list[Result]) -> list[Result]:
        if results[0].parts:
            results = [rounds.whole_result(jobs, results)]
        if (error := results[-1].error) and (cure := self._cure(error)):
            named = Error(code=error.code, message=f"{error.message}. {cure}")
            return [*results[:-1], results[-1].model_copy(update={"error": named})]
        return results

    def head(self, index: int, row: Row) -> str:
        return head_of_row(index, row)

    def rest(self, outcome: Outcome, row: Row) -> dict[str, Any]:
        error, output = error_of(outcome), None
        results = outcome if isinstance(outcome, list) else []
        result = results[-1] if results else None
        if result and not error:
            output = result.text if self.job.json_schema is None else result.parsed
        rest = {
            "output": output,
            "error": error and error.model_dump(),
            "finish_reason": result and result.finish_reason,
            "model": result and result.model,
            "usage": total_usage(results),
        }
        if row.shown and results:  # The line's `input` has the values, and not what the model saw.
            seen = cells_for(self.template, row.seen).keys() & row.shown.keys()
            rest |= {"shown": {name: row.shown[name] for name in sorted(seen)}} if seen else {}
        if self.job.confidence:
            rest["confidence"] = result and result.confidence
        printed = result.printed or {} if result and not error else {}
        if several := {at: each for at, each in printed.items() if len(each.readings) > 1}:
            rest["printed"] = {
                at: each.model_dump(exclude={"ambiguous"}) for at, each in several.items()
            }
            rest["ambiguous"] = sorted(at for at, each in several.items() if each.ambiguous)
        if result and result.parts:
            is_truncated = self.long_texts.long == "truncate"
            rest |= evidence.of_parts(
                result, row, longest_cell(self.template, row.seen), is_truncated
            )
        return self.revised(rest, row)

    def revised(self, rest: dict[str, Any], row: Row) -> dict[str, Any]:
        if not rest["error"] and self.job.locale and "printed" in rest:
            rest = evidence.under_locale(rest, self.job.locale)
        if not rest["error"] and (refusal := self._refusal(rest["output"])):
            causes = (
                problems_of(refusal) if isinstance(refusal, ValidationError) else [repr(refusal)]
            )
            error = {
                "code": "constraint_failed",
                "message": f"the class refuses the answer: {'; '.join(causes):.1000}",
            }
            rest = {
                name: value for name, value in rest.items() if name not in ("printed", "ambiguous")
            }
            rest |= {"output": None, "error": error}
        return (
            self.cited(rest, row)
            if self.job.cite or self.job.confidence or "citations" in rest
            else rest
        )

    def cited(self, rest: dict[str, Any], row: Row) -> dict[str, Any]:
        found: dict[str, Any] = {"citations": None, "not_in_source": None}
        if not rest["error"] and not row.images:
            cells = cells_for(self.template, row.seen)
            found = evidence.cited(rest, row, cells, self._subschemas, self.job.locale)
        if not (self.job.cite or "citations" in rest):
            del found["citations"]
        return rest | found

    def _cure(self, error: Error) -> str | None:
        is_too_long = error.code == "context_exceeded" or "of cache" in error.message
        if is_too_long and not self.long_texts.cuts:
            return "See --long split, or --long truncate"
        if error.code == "cut_short" and self.long_texts.long == "split":
            return "With a smaller --chunk-tokens, each part has less to say"
        return None

    def _refusal(self, output: Any) -> Exception | None:
        try:
            if self._class:
                self._class.model_validate_json(as_json(output))
        except Exception as error:  # The validators are the user's own code.
            return error
        return None


def _with_images(prompt: str, images: dict[str, str]) -> list[dict[str, Any]]:
    """Return a prompt as parts, with each page's image where its mark was."""
    if len(images) > MAX_IMAGES or sum(map(len, images.values())) > MAX_JOB_BYTES * 0.9:
        message = f"its {len(images):,} pages are too much for one job; see --per page"
        raise JobError("too_large", message)
    return [
        {"type": "image_url", "image_url": {"url": images[piece]}}
        if piece in images
        else {"type": "text", "text": piece.strip()}
        for piece in re.split(f"({'|'.join(map(re.escape, images))})", prompt)
        if piece.strip()
    ]
