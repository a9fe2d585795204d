"""Validates a constrained answer, since its grammar may admit too much."""

import json
import math
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from mlxq.errors import JobError
from mlxq_worker.engine.grammar.schema import ecmascript
from mlxq_worker.engine.grammar.schema.dialect import best_match
from mlxq_worker.engine.grammar.schema.document import read_document

MAX_DEPTH = 128


def parse_answer(schema: str, text: str) -> Any:
    """Return the answer's value. Raises `constraint_failed` unless it is valid under the schema."""
    try:
        value = json.loads(
            text, parse_float=_finite, parse_constant=_finite, object_pairs_hook=_object
        )
        json.dumps(value, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        _fail("holds half of a surrogate pair")
    except json.JSONDecodeError as error:
        _fail(f"is not JSON: {error}")
    except (ValueError, RecursionError):
        _fail("holds a number or a depth that is out of range")
    if _depth(value) > MAX_DEPTH:
        _fail(f"is nested deeper than {MAX_DEPTH} levels")
    problem = best_match(read_document(schema).validator.iter_errors(value))
    if problem is not None:
        _fail(f"breaks the schema's rule {problem.validator or 'false'!r} at {_place(problem)}")
    return value


def compile_regex(pattern: str) -> Callable[[str], bool]:
    try:
        return ecmascript.compile(pattern, is_whole=True)
    except ValueError as error:
        raise JobError("schema_refused", f"regex does not compile: {error}") from None


def match_answer(pattern: str, text: str) -> None:
    if not compile_regex(pattern)(text):
        _fail("does not match regex")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs) and any(members[key] != value for key, value in pairs):
        _fail("gives one key two values")
    return members


def _finite(literal: str) -> float:
    number = float(literal)
    if not math.isfinite(number):
        raise ValueError
    return number


def _depth(value: Any) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)


def _place(problem: Any) -> str:
    return shown_path(problem.absolute_path, set(problem.absolute_schema_path).__contains__)


def shown_path(path: Iterable[str | int], is_named: Callable[[str], bool]) -> str:
    """Return a path in the answer. A key that the schema does not name is shown as `*`."""
    parts = (part if isinstance(part, int) or is_named(part) else "*" for part in path)
    return "".join(f"/{part}" for part in parts) or "its top level"


def _fail(what: str) -> NoReturn:
    raise JobError("constraint_failed", f"the answer {what}") from None
