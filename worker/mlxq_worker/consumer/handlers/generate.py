"""The task `mlxq.generate`: parse the job, route it to its model, run it and stream its text."""

import functools
from typing import TYPE_CHECKING, Any

from mlxq.errors import JobError
from mlxq.job import Job
from mlxq.names import queue_of
from mlxq.result import Result
from mlxq.store.retry import retry_on_outage
from mlxq.store.store import Store
from mlxq.store.streams import StreamWriter
from mlxq_worker.consumer.handler import Forward, TaskCall
from mlxq_worker.consumer.handlers.inputs import read_input, with_input
from mlxq_worker.engine.output.feed import Feed

if TYPE_CHECKING:  # Importing it takes seconds, and the worker listens for revokes meanwhile.
    from mlxq_worker.engine.engine import Engine


class Generate:
    def __init__(self, engine: "Engine", store: Store, names: list[str]) -> None:
        self._names = names
        self._engine = engine
        self._store = store

    def run(self, call: TaskCall) -> Result:
        inputs = [read_input(arg) for arg in call.args]
        try:
            job = Job.parse(with_input(call.kwargs, inputs))
            self._check_model(job)
            result = self._generate(job, call)
        except JobError as error:
            result = Result.refusal(call.id, self._engine.name, error)
        result.skipped_inputs = sum(item.skipped for item in inputs)
        return result

    def ended(self, job_id: str, kwargs: dict[str, Any], state: str) -> None:
        if kwargs.get("stream") is True:
            StreamWriter(self._store.results, job_id).end(state)

    def _check_model(self, job: Job) -> None:
        if job.model is not None and job.model not in self._names:
            known = retry_on_outage(self._store.workers.known_names)
            if job.model in known:
                raise Forward(queue_of(job.model))
            message = f"model: no worker is named {job.model!r}; the names are {', '.join(known)}"
            raise JobError("wrong_model", message)

    def _generate(self, job: Job, call: TaskCall) -> Result:
        engine, feed = self._engine, Feed() if job.stream else None
        with call.stop.forwarded_to(functools.partial(engine.stop, call.id)):
            future = engine.submit(call.id, job, call.priority, call.time_limit, call.expires, feed)
            if feed:
                future.add_done_callback(feed.close)
                stream = StreamWriter(self._store.results, call.id)
                stream.start()
                for reasoning, text in feed:
                    stream.update(reasoning, text)
                if (result := future.result()).ran_to_its_end:
                    stream.update(result.reasoning or "", result.text)
            return future.result()
