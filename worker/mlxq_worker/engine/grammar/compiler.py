"""Compiles a job's constraint into a grammar, and caches it.

Each is tried in the sandbox first, and then compiled again here. The sandbox cannot send its own
result, because xgrammar's serialized form grows with the square of the number of rules.
"""

import hashlib
import json
import re
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field

import xgrammar

from mlxq.errors import JobError
from mlxq.helpers import OverLimit
from mlxq.job import Job
from mlxq.values.copies.reading import has_printed_amounts
from mlxq_worker.engine.grammar.constraint import Grammar
from mlxq_worker.engine.grammar.sandbox import Sandbox
from mlxq_worker.engine.grammar.sets import SetGrammar
from mlxq_worker.engine.prompt.tool_format import ToolFormat
from mlxq_worker.engine.prompt.vocabulary import Vocabulary
from mlxq_worker.engine.turns import Caller, FairPool

MAX_SOURCE_BYTES = 1 << 20
CACHE_BYTES = 256 << 20
CACHE_ENTRIES = 1024
REFUSAL_SECONDS = 60
"""A refusal is cached for this long, since a busy machine may have been its cause."""

_DATES, _DATES_AND_AMOUNTS = "dates", "dates and amounts"
"""What a model may copy under a schema, as schema/as_printed.py names it."""

Compiling = Future[Grammar | None]


_Key = tuple[str, bytes, str | None]
"""A kind of constraint, its digest, and its tenant. The time of a compile would show a guess."""


@dataclass
class _Entry:
    tenant: str | None
    """The tenant whose job brought it. Under `shared_system` it serves the others too."""
    compiling: Compiling = field(default_factory=Future)
    nbytes: int = 0
    expires: float = float("inf")
    requests: int = 0
    """How many jobs have queued its compile. The first to get a thread does it for all."""
    is_started: bool = False


class Compiler:
    """Compiles on threads of its own. Any thread may call it, and no call waits."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        # xgrammar lets a control token into a string unless its text is blank.
        pieces = [
            b"" if token in vocabulary.marker_tokens else piece
            for token, piece in enumerate(vocabulary.pieces)
        ]
        eos = sorted(vocabulary.eos)
        info = xgrammar.TokenizerInfo(pieces, stop_token_ids=eos or None)
        self._xgrammar = xgrammar.GrammarCompiler(info, max_threads=2, cache_enabled=False)
        self.sandbox = Sandbox([[piece.decode("latin-1") for piece in pieces], eos])
        self._tool_format = vocabulary.tool_format
        self._threads = FairPool(3, "mlxq-compile")
        self._lock = threading.Lock()
        # The oldest comes first.
        self._entries: OrderedDict[_Key, _Entry] = OrderedDict()
        self.nbytes = 0

    def compile(self, job: Job, caller: Caller, is_stopped: Callable[[], bool]) -> Compiling:
        """Start to compile in the caller's turn, unless the job is stopped by then.

        The future gives None for a job with no constraint, or raises `JobError`.
        """
        name = "tools" if job.callable_tools else job.constraint
        if name is None:
            nothing: Compiling = Future()
            nothing.set_result(None)
            return nothing
        source = _tools(job, self._tool_format) if name == "tools" else _source(job)
        if job.reads_as_printed:
            text = job.source_text if re.search(r"\d", job.source_text) else job.earlier_text
            has_amounts = bool(job.shown_images) or has_printed_amounts(text)
            is_typed = '"number"' in source or '"integer"' in source
            name = _DATES_AND_AMOUNTS if has_amounts and is_typed else _DATES
        digest = hashlib.sha256(source.encode(errors="surrogatepass")).digest()
        key = name, digest, None if job.shared_system else job.tenant or ""
        with self._lock:
            entry = self._entries.get(key)
            if entry is None or time.monotonic() > entry.expires:
                entry = self._entries[key] = _Entry(job.tenant)
            if not entry.is_started:
                entry.requests += 1
                self._threads.submit(caller, lambda: self._start(key, entry, source, is_stopped()))
            self._entries.move_to_end(key)
        return entry.compiling

    def erase(self, tenant: str | None) -> None:
        with self._lock:
            kept = ((key, each) for key, each in self._entries.items() if each.tenant != tenant)
            self._entries = OrderedDict(kept)
        self._trim()

    def close(self) -> None:
        self._threads.close()
        self.sandbox.close()

    def _start(self, key: _Key, entry: _Entry, source: str, is_stopped: bool) -> None:
        with self._lock:
            entry.requests -= 1
            if entry.is_started:
                return
            if is_stopped:
                if not entry.requests and self._entries.get(key) is entry:
                    del self._entries[key]
                return
            entry.is_started = True
        self._fill(entry, key[0], source)

    def _fill(self, entry: _Entry, name: str, source: str) -> None:
        try:
            grammar = self._build(name, source)
        except Exception as error:
            is_refusal = isinstance(error, JobError) and error.code == "schema_refused"
            entry.expires = time.monotonic() + REFUSAL_SECONDS * is_refusal
            self._trim()
            entry.compiling.set_exception(error.with_traceback(None))
        else:
            entry.nbytes = grammar.compiled.memory_size_bytes + len(source)
            entry.nbytes += grammar.sets.probed.memory_size_bytes if grammar.sets else 0
            self._trim()
            entry.compiling.set_result(grammar)

    def _build(self, name: str, source: str) -> Grammar:
        how = name if name in (_DATES, _DATES_AND_AMOUNTS) else None
        name = "json_schema" if how else name
        try:
            if len(source.encode()) > MAX_SOURCE_BYTES:
                raise OverLimit(f"has more than {MAX_SOURCE_BYTES >> 20} MiB of text")
            loose = self.sandbox.call("loosen", name, source, how) if how else None
            asked, copying = loose or (source, None)
            text, is_slow, forces, probed, sets = self.sandbox.call("compile", name, asked)
        except UnicodeEncodeError:
            raise JobError("schema_refused", f"{name} holds half of a surrogate pair") from None
        except OverLimit as limit:
            message = f"{name} is past a limit: to compile, it {limit}. Make it smaller or simpler"
            raise JobError("schema_refused", message) from None
        build = self._xgrammar.compile_regex if name == "regex" else self._xgrammar.compile_grammar
        of_sets = SetGrammar.of(probed, sets) if sets else None
        return Grammar(name, source, build(text), forces, is_slow, copying, of_sets)

    def _trim(self) -> None:
        with self._lock:
            self.nbytes = sum(entry.nbytes for entry in self._entries.values())
            while self.nbytes > CACHE_BYTES or len(self._entries) > CACHE_ENTRIES:
                self.nbytes -= self._entries.popitem(last=False)[1].nbytes


def _source(job: Job) -> str:
    if job.json_schema is not None:
        return json.dumps(job.json_schema, ensure_ascii=False)
    if job.choices is not None:
        return "root ::= " + " | ".join(json.dumps(c, ensure_ascii=False) for c in job.choices)
    return job.regex or job.grammar or ""


def _tools(job: Job, form: ToolFormat) -> str:
    """Return the job's tools as the JSON that schema/calls.py reads."""
    return json.dumps(
        {
            "format": vars(form),
            "tools": {function.name: function.parameters for function in job.callable_tools},
            "required": job.tool_choice != "auto",
            "parallel": job.parallel_tool_calls and isinstance(job.tool_choice, str),
            "otherwise": None if job.json_schema is None else _source(job),
        },
        ensure_ascii=False,
    )
