"""The final check, which gives a finished sequence a success, a failure or another try."""

import json
import secrets
from collections.abc import Callable
from os.path import commonprefix
from typing import Any

from mlxq.errors import JobError
from mlxq.helpers import OverLimit
from mlxq.partial import PartialJson
from mlxq.result import Citation, Printed, Result
from mlxq_worker.engine.grammar.constraint import Constraint
from mlxq_worker.engine.grammar.sandbox import Sandbox
from mlxq_worker.engine.output.confidence import confidence_of
from mlxq_worker.engine.output.converter import Converter
from mlxq_worker.engine.sequence import Copied, Sequence
from mlxq_worker.engine.turns import FairPool

MAX_TRIES = 3


class _Unconverted(Exception):
    """An answer as printed gives no valid value, so the model has to write one itself."""


class Checker:
    """A grammar may admit too much, so each constrained answer is validated again."""

    def __init__(self, name: str, sandbox: Sandbox, retry: Callable[[Sequence], None]) -> None:
        self._name = name
        self._sandbox = sandbox
        self._retry = retry
        self._threads = FairPool(3, "mlxq-check")

    def submit(self, sequence: Sequence) -> None:
        constraint = sequence.generation.constraint
        if constraint is None or sequence.generation.text.is_stopped:  # It is free text.
            sequence.future.set_result(
                sequence.result(self._name, sequence.generation.finish or "stop")
            )
        else:
            self._threads.submit(sequence.caller, lambda: self._deliver(sequence, constraint))

    def submit_given(self, sequence: Sequence, answer: str) -> None:
        """Validate an answer that came with its job. The job never reaches the scheduler."""

        def deliver() -> None:
            result, schema = sequence.result(self._name, "stop"), sequence.job.json_schema
            try:
                self._sandbox.call("check", "json_schema", json.dumps(schema), answer)
                result.text, result.parsed = answer, json.loads(answer)
            except Exception as error:
                result = self._unchecked(sequence, "json_schema", error)
            sequence.future.set_result(result)

        self._threads.submit(sequence.caller, deliver)

    def close(self) -> None:
        self._threads.close(finishes_work=True)

    def _deliver(self, sequence: Sequence, constraint: Constraint) -> None:
        try:
            result = self._result(sequence, constraint)
        except _Unconverted:
            self._retry(sequence)
            return
        except JobError as error:
            if error.code == "value_unreadable":  # Another try would only make a value up.
                result = self._failure(sequence, error)
                result.text = sequence.copied.first.text if sequence.copied else result.text
                sequence.future.set_result(result)
                return
            # Another try can give another answer only if some token was drawn at random.
            if (
                sequence.tries < MAX_TRIES
                and sequence.first_token_at
                and not sequence.job.is_greedy
            ):
                self._retry(sequence)
                return
            tries = f", in the last of {sequence.tries} tries" * (sequence.tries > 1)
            result = self._failure(sequence, JobError(error.code, error.message + tries))
        except Exception as error:
            result = self._unchecked(sequence, constraint.grammar.field, error)
        sequence.future.set_result(result)

    def _result(self, sequence: Sequence, constraint: Constraint) -> Result:
        generation, job = sequence.generation, sequence.job
        if generation.finish == "length":
            return self._unfinished(sequence)
        try:
            text = generation.text.raw.decode()
        except UnicodeDecodeError:
            raise JobError("constraint_failed", "the answer is not valid UTF-8") from None
        grammar = constraint.grammar
        result = sequence.result(self._name, "stop")
        if job.confidence:
            result.confidence = confidence_of(text, generation.decisions, is_json=not job.choices)
        if sequence.converter:
            text = result.text = _converted(sequence, sequence.converter, result, text)
        elif grammar.field not in ("choices", "grammar"):
            found = self._sandbox.call("check", grammar.field, grammar.source, text)
            result.text = found["text"]
            result.tool_calls = [_call(*pair) for pair in found["calls"]]
        elif not (text in job.choices if job.choices else constraint.matches(text)):
            raise JobError("constraint_failed", f"the answer does not match {grammar.field}")
        if result.tool_calls:
            result.finish_reason = "tool_calls"
        elif job.json_schema is not None:
            result.parsed = json.loads(text)
        if job.cite:
            answer = json.dumps(text) if job.choices else text
            source, locale = job.source_text, job.locale or ""
            found = self._sandbox.call("cite", "cite", answer, source, locale, reads=source)
            result.citations = {at: each and Citation(**each) for at, each in found.items()}
        return result

    def _unfinished(self, sequence: Sequence) -> Result:
        """The values that were finished by then are converted, and have their confidence."""
        generation, job, copied = sequence.generation, sequence.job, sequence.copied
        result = sequence.result(
            self._name, "length", None if generation.is_prose else _cut_short(sequence)
        )
        if (
            job.confidence
            and job.json_schema is not None
            and (partial := PartialJson.of(result.text)).open
        ):
            closed = partial.closed(result.text)
            kept = len(commonprefix([closed.encode(), result.text.encode()]))
            decisions = [each for each in generation.decisions if each.offset < kept]
            result.confidence = confidence_of(closed, decisions, is_json=True)
        if sequence.converter and not (copied and not copied.ask):
            text = copied.first.text if copied else result.text
            found = sequence.converter.call("settled", text, 0, is_whole=False)
            result.text, result.printed = found["text"], _printed(found)
        return result

    def _unchecked(self, sequence: Sequence, field: str, error: Exception) -> Result:
        if isinstance(error, OverLimit):
            message = f"the answer is unchecked: {field} {error} to check it"
            error = JobError("constraint_failed", message)
        return self._failure(sequence, JobError.of(error, sequence.id, "checking the answer"))

    def _failure(self, sequence: Sequence, error: JobError) -> Result:
        return sequence.result(self._name, "error", error)


def _converted(sequence: Sequence, converter: Converter, result: Result, text: str) -> str:
    """Return an answer with its types, and give the result its marks. Raises `_Unconverted`."""
    copied = sequence.copied
    if copied is None:
        found = converter.call("whole", text, None)
    elif copied.ask:
        found = converter.call("whole", copied.first.text, text)
        result.confidence = result.confidence and result.confidence | (
            copied.first.confidence or {}
        )
        result.reasoning = copied.first.reasoning
    else:
        found = converter.call("afresh", text, copied.first.model_dump()["printed"])
    result.printed = _printed(found)
    if "text" in found:
        return str(found["text"])
    sure = (result.confidence or {}).items()
    result.confidence = {at: share for at, share in sure if at not in found["open"]}
    sequence.copied = Copied(result, found["ask"])
    raise _Unconverted


def _printed(found: dict[str, Any]) -> dict[str, Printed]:
    return {at: Printed(**each) for at, each in found["printed"].items()}


def _call(name: str, arguments: str) -> dict[str, Any]:
    function = {"name": name, "arguments": arguments}
    return {"id": f"call_{secrets.token_hex(12)}", "type": "function", "function": function}


def _cut_short(sequence: Sequence) -> JobError:
    generation = sequence.generation
    at_max_tokens = generation.generated >= sequence.job.max_tokens
    return JobError(
        "cut_short",
        f"the answer was unfinished after {generation.generated:,} tokens, at "
        + ("max_tokens; raise it" if at_max_tokens else "the end of the model's context")
        + (", or lower thinking_budget" if generation.thinking.tokens else ""),
    )
