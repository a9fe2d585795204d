"""A model that reads by rule, with the worker's own cutting and validating. A token is a word."""

import json

from benchmarks.fake_runner import FakeRunner
from mlxq.errors import JobError
from mlxq.result import Result, leaves_of, pointer_of
from mlxq_worker.engine.grammar.schema.validate import parse_answer
from mlxq_worker.engine.prompt.parts import TooLong, parts_of

CONTEXT = 100


def words(text):
    return len(text.split())


def respond(job, read):
    """`read` gives the answer for a text."""
    text, said = job.source_text, {"id": "a", "model": "fake", "finish_reason": "stop"}
    try:
        if split := job.split:
            spans = list(parts_of(text, (split.start, split.end), split.tokens or CONTEXT, words))
            if len(spans) > 1:
                raise TooLong(spans[:1] if split.truncates else spans)
        if words(text) > CONTEXT + 20:
            raise JobError("context_exceeded", "the prompt is too long")
        answer = json.loads(job.check) if job.check else read(text)
        if isinstance(answer, JobError):
            raise answer
        if job.json_schema is None:
            return Result(**said, text=answer, confidence={"": 0.9})
        parse_answer(json.dumps(job.json_schema), json.dumps(answer))
    except JobError as error:
        parts = getattr(error, "parts", None)
        return Result.refusal("a", "fake", error).model_copy(update={"parts": parts})
    sure = {pointer_of(path): 0.9 for path, _ in leaves_of(answer)}
    return Result(**said, text=json.dumps(answer), parsed=answer, confidence=sure)


class Reader(FakeRunner):
    def __init__(self):
        super().__init__()
        self.read = lambda text: text
        self.ran = []

    def submit(self, job_id, job):
        super().submit(job_id, job)
        results = []

        def wait():
            if not results:
                results.append(respond(job, self.read))
                self.ran.append(job)
            return results[0]

        return wait
