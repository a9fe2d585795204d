"""Has the sandbox convert one job's answer: piece by piece for a stream, and then as a whole."""

import contextlib
import threading
from typing import Any

from mlxq.errors import JobError
from mlxq.helpers import OverLimit
from mlxq.job import Job
from mlxq_worker.engine.grammar.sandbox import Sandbox

_ONE_STREAM_AT_A_TIME = threading.Lock()
"""The sandbox starts a process for each caller, and hundreds of streams may call at once."""


_MOST_CALLS = 200
"""Each call reads the whole answer, so the next waits until that has grown by one part in these."""


class Converter:
    def __init__(self, sandbox: Sandbox, schema: str, job: Job) -> None:
        self._sandbox, self._schema = sandbox, schema
        self._source, self._earlier, self._locale = job.source_text, job.earlier_text, job.locale
        self._read = self._settled = self._seen = ""
        """The model's text as far as it is converted, its conversion, and the last text seen."""
        self._is_in_free_string = False

    def call(self, step: str, text: str, argument: Any, is_whole: bool = True) -> Any:
        """Run a step of schema/conversion.py."""
        given = [self._schema, text, self._source, self._locale, is_whole, self._earlier]
        return self._sandbox.call(
            "convert", "json_schema", step, given, argument, reads=self._source + self._earlier
        )

    def settled(self, text: str) -> str:
        """Return what the converted answer is sure to begin with. Only one thread calls this."""
        if not text.startswith(self._read):  # The job has another try.
            self._read, self._settled, self._is_in_free_string = "", "", False
        more = text[len(self._read) :]
        if self._is_in_free_string and '"' not in more:
            self._read, self._settled = text, self._settled + more
        elif text != self._seen and len(more) * _MOST_CALLS >= len(text):
            # If this fails, so does the final check, which reports it.
            with _ONE_STREAM_AT_A_TIME, contextlib.suppress(JobError, OverLimit):
                found = self.call("settled", text, len(self._read), is_whole=False)
                self._read, self._is_in_free_string = text[: found["end"]], found["is_free"]
                self._settled += found["text"]
        self._seen = text
        return self._settled
