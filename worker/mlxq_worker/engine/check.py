"""The second look at a constrained answer, since a grammar enforces less than it accepts."""

import functools
import json
import math
from collections.abc import Callable
from typing import Any, NoReturn

import regex
from jsonschema import Draft202012Validator, SchemaError, ValidationError
from jsonschema.exceptions import best_match
from jsonschema.protocols import Validator
from jsonschema.validators import validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable

from mlxq.errors import JobError
from mlxq.job import Job

MATCH_SECONDS = 5


class Check:
    """Built before the job runs, so that a constraint that cannot be checked is refused early."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._validator = None
        self._patterns: list[regex.Pattern[str]] = []
        if job.json_schema is not None:
            self._validator = _validator(json.dumps(job.json_schema))
        if job.regex is not None:
            try:
                # xgrammar's \w and \d are ASCII but its \s is not, so either reading passes.
                self._patterns = [
                    regex.compile(job.regex, classes | regex.DOTALL)
                    for classes in (regex.ASCII, regex.UNICODE)
                ]
            except regex.error as error:
                raise JobError("schema_refused", f"regex does not compile: {error}") from None

    def run(self, answer: bytes, in_grammar: Callable[[str], bool]) -> Any:
        """Return the parsed value under a schema, else None. Raise if the answer is invalid."""
        try:
            text = answer.decode()
        except UnicodeDecodeError:
            _fail("is not valid UTF-8")
        if self._validator is not None:
            return _parse(text, self._validator)
        if self._patterns:
            try:
                is_valid = any(p.fullmatch(text, timeout=MATCH_SECONDS) for p in self._patterns)
            except TimeoutError:
                _fail(f"could not be checked against regex in {MATCH_SECONDS} seconds")
        elif self._job.choices is not None:
            is_valid = text in self._job.choices
        else:
            is_valid = in_grammar(text)
        if not is_valid:
            _fail(f"does not match {self._job.constraint}")
        return None


@functools.lru_cache(maxsize=256)
def _validator(schema_text: str) -> Validator:
    schema = json.loads(schema_text)
    if not isinstance(schema.get("$schema", ""), str):
        raise JobError("schema_refused", "json_schema is not valid at $.$schema: not a string")
    draft = validator_for(schema, default=Draft202012Validator)
    try:
        draft.check_schema(schema)
    except SchemaError as error:
        message = f"json_schema is not valid at {error.json_path}: {error.message[:300]}"
        raise JobError("schema_refused", message) from None
    # Without a registry of ours, jsonschema fetches remote references.
    return draft(schema, format_checker=Draft202012Validator.FORMAT_CHECKER, registry=Registry())


def _parse(text: str, validator: Validator) -> Any:
    try:
        value = json.loads(text, parse_float=_finite, parse_constant=_finite)
        json.dumps(value, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        _fail("holds half of a surrogate pair")
    except json.JSONDecodeError as error:
        _fail(f"is not JSON: {error}")
    except (ValueError, RecursionError):
        _fail("holds a number or a depth that is out of range")
    try:
        problem = best_match(validator.iter_errors(value))
    except Unresolvable as error:
        raise JobError("schema_refused", f"json_schema has a broken $ref: {error.ref}") from None
    if problem is not None:
        _fail(f"breaks the schema's rule {problem.validator!r} at {_place(problem)}")
    return value


def _finite(literal: str) -> float:
    number = float(literal)
    if not math.isfinite(number):
        raise ValueError
    return number


def _place(problem: ValidationError) -> str:
    """Where in the answer. A key that the model made up is generated text, and shows as `*`."""
    named = set(problem.absolute_schema_path)
    parts = (
        part if isinstance(part, int) or part in named else "*" for part in problem.absolute_path
    )
    return "".join(f"/{part}" for part in parts) or "its top level"


def _fail(what: str) -> NoReturn:
    raise JobError("constraint_failed", f"the answer {what}") from None
