"""Writes the grammar of tool calls in a model's own format, and reads calls out of an answer."""

import contextlib
import functools
import json
from collections.abc import Iterator
from typing import Any

from mlxq.errors import JobError
from mlxq_worker.engine.grammar.schema import terms
from mlxq_worker.engine.grammar.schema.convert import Converter, convert, to_ebnf
from mlxq_worker.engine.grammar.schema.document import SchemaRefused, Subschema, read_document
from mlxq_worker.engine.grammar.schema.rules import Ebnf, Repeat, Rule, Symbol, literal
from mlxq_worker.engine.grammar.schema.shapes import shapes_of
from mlxq_worker.engine.grammar.schema.spelling import character_class
from mlxq_worker.engine.grammar.schema.validate import parse_answer
from mlxq_worker.engine.prompt.tool_format import ToolFormat

MAX_CALLS = 16
FEW_OPTIONAL = 6
"""Up to this many optional tagged parameters may come in any order. Each doubles the rules."""
_SPACE = " \n"


class Calls:
    def __init__(self, source: str) -> None:
        given = json.loads(source)
        self._form = ToolFormat(**given["format"])
        self._schemas: dict[str, str] = {name: _closed(s) for name, s in given["tools"].items()}
        self._is_required: bool = given["required"]
        self._most = MAX_CALLS if given["parallel"] and self._form.between else 1
        self._otherwise: str | None = given["otherwise"]
        """The schema of an answer that calls nothing."""

    def to_ebnf(self) -> Ebnf:
        return convert(self._answer)

    def _answer(self, converter: Converter) -> Rule:
        form, call = self._form, Rule()
        for name, schema in self._schemas.items():
            with _naming(name):
                if json.loads(schema)["type"] != "object":
                    raise JobError("schema_refused", "its type must be object")
                # Converting each tool by itself lets an error name the tool.
                to_ebnf(document := read_document(schema))
            call.alternatives.append(
                [literal(name + form.middle), *self._arguments(document.root, converter)]
            )
        more = Repeat(Rule([[literal(form.between or ""), call]]), 0, self._most - 1)
        calls = Rule(
            [[literal(form.opening[len(form.trigger) :]), call, more, literal(form.closing)]]
        )
        if not self._is_required and self._otherwise is None:
            return _text_until(form.trigger, calls, may_end=True, anywhere=not form.is_bare)
        answer = Rule([[literal(form.trigger), calls]])
        if not self._is_required and self._otherwise:
            answer.alternatives.append(
                [converter.value([read_document(self._otherwise).root], [], True)]
            )
        return answer

    def read(self, answer: str) -> dict[str, Any]:
        """Return an answer's `text`, and its `calls` as pairs of a name and valid arguments."""
        at = self._form.start_of_calls(answer)
        try:
            if at is not None:
                return {"text": answer[:at].rstrip(), "calls": list(self._calls(answer[at:]))}
        except ValueError:
            if self._otherwise is None or self._is_required:
                raise JobError("constraint_failed", "the answer is no whole tool call") from None
        if self._otherwise:
            parse_answer(self._otherwise, answer)
        return {"text": answer, "calls": []}

    def _arguments(self, root: Subschema, converter: Converter) -> Iterator[Symbol]:
        if self._form.tags is None:
            yield converter.value([root], [], is_root=True)
            return
        before, assign, after = self._form.tags
        parameters = []
        for key, (nodes, is_required) in _parameters(root).items():
            shapes = shapes_of(nodes)
            lists = [shape.listed() for shape in shapes if "string" in shape.types()]
            if None in lists:
                value = _text_until(after.lstrip(), Rule([[]]), may_end=False, anywhere=True)
            else:
                texts = [v for each in lists for v in each or () if isinstance(v, str)]
                ways: list[list[Symbol]] = [[literal(text + after)] for text in texts]
                value = Rule([*ways, [converter.value(nodes, [_STRING]), literal(after)]])
            parameters.append((Rule([[literal(before + key + assign), value]]), is_required))
        yield _in_any_order(parameters)

    def _calls(self, text: str) -> Iterator[tuple[str, str]]:
        form = self._form
        text = text.removeprefix(form.opening)
        while True:
            name = max((n for n in self._schemas if text.startswith(n + form.middle)), key=len)
            text = text.removeprefix(name + form.middle)
            if form.tags is None:
                end = json.JSONDecoder().raw_decode(text)[1]
                arguments, text = text[:end], text[end:]
            else:
                arguments, text = self._tagged(text, self._schemas[name], *form.tags)
            with _naming(name):
                parse_answer(self._schemas[name], arguments)
            yield name, arguments
            if text == form.closing:
                return
            if not (form.between and text.startswith(form.between)):
                raise ValueError
            text = text.removeprefix(form.between)

    def _tagged(
        self, text: str, schema: str, before: str, assign: str, after: str
    ) -> tuple[str, str]:
        parameters = _parameters(read_document(schema).root)
        values: dict[str, Any] = {}
        while text.startswith(before):
            key, text = text.removeprefix(before).split(assign, 1)
            value, text = text.split(after.lstrip(), 1)
            values[key] = value = value.removesuffix(after.removesuffix(after.lstrip()))
            with contextlib.suppress(ValueError):
                other = None if value == "None" else json.loads(value)
                if not isinstance(other, str) and all(n.admits(other) for n in parameters[key][0]):
                    values[key] = other
        return json.dumps(values, ensure_ascii=False), text


_STRING = read_document('{"type": "string"}').root


def _closed(parameters: dict[str, Any] | None) -> str:
    """Return a tool's schema as JSON. A tool that names no parameter takes none."""
    schema = {"type": "object", **(parameters or {})}
    if schema.keys() <= {"type", "properties", "required", "title", "description"}:
        schema |= {} if schema.get("properties") or schema.get("required") else {"maxProperties": 0}
    return json.dumps(schema)


def _parameters(root: Subschema) -> dict[str, tuple[list[Subschema], bool]]:
    shape, found = shapes_of([root])[0], {}
    required = {key for keys in shape.values("required") for key in keys}
    for key in (key for keys in shape.values("properties") for key in keys):
        parts = (part for part in shape.parts if key in part.get("properties", ()))
        found[key] = [part.child("properties", key) for part in parts], key in required
    return found


def _in_any_order(parameters: list[tuple[Rule, bool]]) -> Rule:
    """Return a rule for tagged parameters: the required ones in order, and the others anywhere."""
    required = [rule for rule, is_required in parameters if is_required]
    optional = [rule for rule, is_required in parameters if not is_required]
    if len(optional) > FEW_OPTIONAL:
        return Rule([[rule if needed else Rule([[rule], []]) for rule, needed in parameters]])

    @functools.cache
    def rest(done: int, left: tuple[Rule, ...]) -> Rule:
        ways: list[list[Symbol]] = [
            [rule, rest(done, tuple(other for other in left if other is not rule))] for rule in left
        ]
        return Rule([*ways, [required[done], rest(done + 1, left)] if required[done:] else []])

    return rest(0, tuple(optional))


def _text_until(marker: str, then: Rule, may_end: bool, anywhere: bool) -> Rule:
    """Return a rule for any text up to `marker`, which leads on to `then`.

    If the marker may stand `anywhere`, its first character must not occur in it a second time.
    """

    def other_than(characters: str) -> Symbol:
        return character_class(terms.outside((ord(c), ord(c)) for c in characters + "\0"))

    free = Rule()
    free.alternatives = [[], [other_than(""), free]]
    states = [*(Rule([[]] if may_end else []) for _ in marker), then]
    for place, character in enumerate(marker):
        ways = {character: states[place + 1]}
        if anywhere:
            ways.setdefault(marker[0], states[1])
        elif not place:
            ways |= dict.fromkeys(_SPACE, states[0])
        states[place].alternatives += [[literal(text), state] for text, state in ways.items()]
        states[place].alternatives.append(
            [other_than("".join(ways)), states[0] if anywhere else free]
        )
    return states[0]


@contextlib.contextmanager
def _naming(tool: str) -> Iterator[None]:
    try:
        yield
    except JobError as error:
        message = error.reason if isinstance(error, SchemaRefused) else error.message
        raise JobError(error.code, f"tools: the parameters of {tool}: {message}") from None
