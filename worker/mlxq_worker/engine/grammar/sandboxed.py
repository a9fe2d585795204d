"""The program that a sandbox's helper runs. It tries constraints out, and checks answers."""

import contextlib
import importlib
import importlib.util
import json
import math
import random
import re
import signal
import sys
import time
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from mlxq.errors import Code, JobError
from mlxq.values.citations import citations_of
from mlxq_worker.engine.grammar.schema import validate
from mlxq_worker.engine.grammar.schema.as_printed import Copying, copying_schema
from mlxq_worker.engine.grammar.schema.calls import Calls
from mlxq_worker.engine.grammar.schema.conversion import Conversion
from mlxq_worker.engine.grammar.schema.convert import to_ebnf
from mlxq_worker.engine.grammar.schema.document import read_document

MAX_COMPILED_BYTES = 64 << 20
MAX_FORCED = 4000
MAX_FORCED_COUNT = 256
"""Text is forced only up to this many characters, and up to this count in a repeat.

xgrammar finds forced text in one call, which cannot be stopped and slows down with the length.
"""
TRIAL_TOKENS = 64
TRIAL_SECONDS = 0.2
ORPHAN_SECONDS = 300
"""One call may use this much CPU time. The limit ends a helper whose worker has been killed."""

_SOURCE_LOCATION = re.compile(r"^\[[\d:]+\] \S+:\d+: ")


def bare_xgrammar() -> Any:
    """Import only xgrammar's C++ classes.

    The package imports torch, which takes seconds and 300 MB.
    """
    sys.modules.update(torch=None, transformers=None)  # type: ignore[call-overload]
    spec = importlib.util.find_spec("xgrammar")
    assert spec is not None
    sys.modules["xgrammar"] = importlib.util.module_from_spec(spec)
    importlib.import_module("xgrammar.load_binding")
    return importlib.import_module("xgrammar.base")._core  # noqa: SLF001


class Functions:
    def __init__(self, pieces: list[str], eos: list[int]) -> None:
        self._core = core = bare_xgrammar()
        self._size = len(pieces)
        raw = [piece.encode("latin-1") for piece in pieces]
        info = core.TokenizerInfo(raw, 0, None, eos or None, False)
        self._compiler = core.GrammarCompiler(info, 2, False, -1, False)

    def compile(self, field: str, text: str) -> tuple[str, bool, bool, str, list[list[str]]]:
        """Return xgrammar's input, whether its masks are slow, and whether to force text.

        The `probed` and the `sets` of its `Ebnf` follow.
        """
        sets, probed = list[list[str]](), ""
        if field in ("json_schema", "tools"):
            text, forced, sets, probed = (
                Calls(text).to_ebnf() if field == "tools" else to_ebnf(read_document(text))
            )
        elif field == "regex":
            forced = len(text) * math.prod(max(1, count) for count in _counts(text))
        else:  # A user's own grammar may force text without end.
            forced = max(map(len, text.split('" | "'))) if field == "choices" else MAX_FORCED + 1
        forces = forced <= MAX_FORCED and max(_counts(text), default=0) <= MAX_FORCED_COUNT
        try:
            if field == "regex":
                validate.compile_regex(text)
                grammar = self._compiler.compile_regex(text)
            else:
                grammar = self._compiler.compile_grammar_from_strings(text, "root")
        except (RuntimeError, ValueError) as error:
            cause = _SOURCE_LOCATION.sub("", str(error).strip())[:500]
            raise JobError("schema_refused", f"{field} does not compile: {cause}") from None
        if grammar.memory_size_bytes() > MAX_COMPILED_BYTES:
            limit = f"{MAX_COMPILED_BYTES >> 20} MiB"
            raise JobError("schema_refused", f"{field} compiles to more than the limit of {limit}")
        return text, self._is_slow(grammar), forces, probed, sets

    def check(self, field: str, text: str, answer: str) -> dict[str, Any]:
        if field == "tools":
            return Calls(text).read(answer)
        (validate.match_answer if field == "regex" else validate.parse_answer)(text, answer)
        return {"text": answer, "calls": []}

    def loosen(self, field: str, text: str, how: Copying) -> list[str] | None:
        """Return the schema that lets a model copy its dates and amounts, and the one to show it.

        There are none if the schema has no number and no date.
        """
        to_ebnf(read_document(text))
        schema = json.loads(text)
        if copying_schema(schema, "dates and amounts") == schema:
            return None
        loose = [copying_schema(schema, how), copying_schema(schema)]
        asked, shown = (json.dumps(each, ensure_ascii=False) for each in loose)
        try:
            to_ebnf(read_document(asked))
        except JobError:
            return [text, text]
        return [asked, shown]

    def convert(self, field: str, step: str, given: list[Any], argument: Any) -> Any:
        """Run one of the methods of a `Conversion`."""
        return getattr(Conversion(*given), step)(argument)

    def cite(self, field: str, answer: str, source: str, locale: str) -> dict[str, Any]:
        found = citations_of(json.loads(answer), source, locale or None)
        return {pointer: each and each.model_dump() for pointer, each in found.items()}

    def _is_slow(self, grammar: Any) -> bool:
        """Time the masks on a random walk. A grammar that hangs or crashes early does so here."""
        matcher = self._core.GrammarMatcher(grammar, None, False, -1, None)
        mask, choose = np.empty((1, -(-self._size // 32)), np.int32), random.Random(0).choice
        times: list[float] = []
        while len(times) < TRIAL_TOKENS and sum(times) < TRIAL_SECONDS:
            start = time.thread_time()
            matcher.fill_next_token_bitmask(mask, 0, False)
            times.append(time.thread_time() - start)
            # xgrammar may set the bits of the last word that are past the vocabulary.
            bits = np.unpackbits(mask.view(np.uint8), count=self._size, bitorder="little")
            allowed = np.flatnonzero(bits)
            if len(allowed):
                matcher.accept_token(int(allowed[choose(range(len(allowed)))]), False)
            if not len(allowed) or matcher.is_terminated():
                break
        return sum(times) >= TRIAL_SECONDS


def _counts(text: str) -> list[int]:
    """Return the minimum count of each repeat in a pattern or a grammar."""
    return [int(count) for count in re.findall(r"\{\s*(\d{1,18})", text)]


def serve(connection: Connection) -> None:
    functions = Functions(*json.loads(connection.recv_bytes()))
    connection.send_bytes(b"{}")
    while True:
        name, field, *args = json.loads(connection.recv_bytes())
        signal.setitimer(signal.ITIMER_PROF, ORPHAN_SECONDS)
        code: Code = "schema_refused" if name in ("compile", "loosen") else "constraint_failed"
        try:
            reply = {"value": getattr(functions, name)(field, *args)}
        except JobError as error:
            reply = {"error": [error.code, error.message]}
        except RecursionError:
            reply = {"error": [code, f"{field} nests or refers to itself too deeply to {name}"]}
        except Exception as error:  # The error's own message could quote the answer.
            reply = {"error": [code, f"{field}: trying to {name} raised {type(error).__name__}"]}
        connection.send_bytes(json.dumps(reply).encode())


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A supervisor may send SIGTERM to every process.
    sys.setrecursionlimit(10_000)
    with contextlib.suppress(EOFError, ConnectionError):
        serve(Connection(sys.stdin.fileno()))
