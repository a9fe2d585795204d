"""Pauses and resumes for an operator, and says in words what then holds."""

import contextlib

from mlxq.errors import SetupError
from mlxq.names import QUEUE, is_ours, main_queue, queue_of, worker_name
from mlxq.store.operating.runs import RunReport, Runs
from mlxq.store.pauses import Kind, Pause, pause_over
from mlxq.store.store import Store
from mlxq.store.tenants.keys import ApiKeys


class Pausing:
    """Each method raises `SetupError` with the reason if it would have no effect."""

    def __init__(self, store: Store) -> None:
        self._store, self._pauses = store, store.broker.pauses

    def known_queues(self) -> list[str]:
        named = map(queue_of, self._store.workers.known_names())
        filled = map(main_queue, self._store.broker.filled_queues())
        paused = (pause.name for pause in self._pauses.read() if pause.kind == "queue")
        return sorted({QUEUE, *named, *filled, *paused})

    def named(self, kind: Kind, name: str) -> Pause:
        """Return the pause for what an operator has typed, such as a run's name."""
        if kind == "queue":
            return self._of_queue(name)
        if kind == "run" and Pause(kind, name) not in self._pauses.read():
            return Pause(kind, Runs(self._store).find(name).id)
        return Pause(kind, name)

    def _of_queue(self, given: str) -> Pause:
        """`given` is a queue, or a model's name for that model's queue."""
        known = self.known_queues()
        for queue in (main_queue(given), queue_of(given), queue_of(worker_name(given))):
            if queue in known:
                return Pause("queue", queue)
        if is_ours(given) and not self._store.workers.known_names():
            return Pause.of_queue(given)  # No worker has been up, so it cannot be checked.
        raise SetupError(f"mlxq has no queue {given}; its queues are {', '.join(known)}")

    def pause(self, pause: Pause) -> str:
        run = self._unended(pause.name) if pause.kind == "run" else None
        self._pauses.add(pause)
        said = f"{_named(pause, run)} is paused. Running jobs finish, and the others wait."
        if pause.kind == "queue":
            pauses = self._pauses.read()
            if others := [q for q in self.known_queues() if Pause("queue", q) not in pauses]:
                said += f" Jobs on {', '.join(others)} go on."
        elif pause.kind == "tenant" and not self._is_known(pause.name):
            said += " No job of it is on record, so check the name."
        return said

    def resume(self, pause: Pause) -> str:
        """A queue is also given back to each worker that was told to stop reading it."""
        was_paused, run = self._pauses.remove(pause), None
        if pause.kind == "run":  # The report of a dead one expires, and its pause does not.
            with contextlib.suppress(*[SetupError] * was_paused):
                run = self._unended(pause.name)
        readers = self._store.controls.read_again(pause.name) if pause.kind == "queue" else []
        said = f"{_named(pause, run)} {'is resumed' if was_paused else 'was not paused'}."
        said += f" {', '.join(readers)} will read it again." * bool(readers)
        if run and (other := pause_over(self._pauses.read(), run.queue, run.tenant)):
            if not was_paused:
                raise SetupError(f"the run {run.name} waits because {other} is paused; resume that")
            said += f" It still waits, because {other} is paused."
        return said

    def cancel(self, run_id: str) -> str:
        Runs(self._store).cancel(run := self._unended(run_id))
        kept = "Its answers so far are kept"
        again = ", and the same command goes on from there" * (run.kind == "run")
        return f"The {run.kind} {run.name} is cancelled. {kept}{again}."

    def _is_known(self, tenant: str) -> bool:
        store = self._store
        return store.states.records.has_jobs(tenant) or bool(ApiKeys(store.results).of(tenant))

    def _unended(self, run_id: str) -> RunReport:
        if (run := Runs(self._store).find(run_id)).has_ended:
            raise SetupError(
                f"the {run.kind} {run.name} has ended already: its state is {run.state}"
            )
        return run


def _named(pause: Pause, run: RunReport | None) -> str:
    return f"The {run.kind} {run.name}" if run else f"The {pause.kind} {pause.name}"
