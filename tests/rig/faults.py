"""Faults that a test can put into a worker's process. Each is given the test's folder."""

import os
import signal
import sys
import threading
import time

from redis import Redis

from mlxq import JobError, Result
from mlxq.store import connection
from mlxq.store.leases import Lease, Leases
from mlxq.store.states import JobStates
from mlxq.store.tenants.sorting import TenantSorter
from mlxq_worker.consumer import delivery, worker
from mlxq_worker.consumer.handlers import HANDLERS
from mlxq_worker.consumer.on_demand import child, model
from mlxq_worker.engine import engine
from mlxq_worker.engine.loop import Loop
from tests.support import wait_for

# isort: split
import mlx.core as mx  # Last: the engine has to load OpenBLAS before it.


def _on_poison(action):
    compute = Loop._run

    def poisoned(self, step, earlier):
        if any(part.sequence.job.metadata == "poison" for part in step.parts):
            action()
        compute(self, step, earlier)

    Loop._run = poisoned


def _exit_loop():
    raise SystemExit


def poison_kills(folder):
    _on_poison(lambda: os.kill(os.getpid(), signal.SIGKILL))


def poison_hangs(folder):
    _on_poison(threading.Event().wait)


def poison_ends_the_engine(folder):
    _on_poison(_exit_loop)


def device_dies_on_a_signal(folder):
    """After SIGUSR2 MLX evaluates nothing, as when macOS ignores a process after GPU faults."""

    def refuse(*_):
        raise RuntimeError("[METAL] Command buffer execution failed: Ignored")

    def die(*_):
        mx.eval = mx.async_eval = refuse

    signal.signal(signal.SIGUSR2, die)


def every_step_raises(folder):
    Loop._run = lambda *_: 1 / 0


def held_by_a_file(folder, tokens=1):
    """No step computes anything, and so no job ends, until the file `go` exists."""
    compute = Loop._run

    def held(self, step, earlier):
        written = max(part.sequence.generation.generated for part in step.parts)
        if written < tokens or (folder / "go").exists():
            compute(self, step, earlier)
        elif earlier:
            self._apply(earlier)
        else:
            time.sleep(0.01)

    Loop._run = held


def stalls_midway(folder):
    held_by_a_file(folder, tokens=50)


def loads_slowly(folder):
    load = engine.load
    engine.load = lambda *args: wait_for((folder / "go").exists) and load(*args)


def impatient(folder):
    """Shorter timeouts, for a shorter test."""
    connection.REPLY_SECONDS = delivery.HAND_BACK_SECONDS = worker.HAND_BACK_SECONDS = 1


def stores_no_revoke(folder):
    """No revoke that the worker hears is stored until the file `go` exists."""
    revoke = JobStates.revoke
    JobStates.revoke = lambda *args: wait_for((folder / "go").exists, 300) and revoke(*args)


def dies_before_its_ack(folder):
    """The worker is killed once it has stored its first ending."""
    Leases.ack = lambda *_: os.kill(os.getpid(), signal.SIGKILL)


def clock_ahead(folder, seconds=600):
    now = time.time
    time.time = lambda: now() + seconds


def clock_behind(folder):
    clock_ahead(folder, -600)


def late_replies(folder):
    """Each reading of Redis's clock is further behind, as when its replies take longer to come."""
    take, began = Leases.take, time.monotonic()

    def take_late(self, *arguments):
        leases = take(self, *arguments)
        self.clock_offset -= (time.monotonic() - began) / 4
        return leases

    Leases.take = take_late


def no_lease(folder):
    """Nothing puts back the messages of a worker that has died."""

    def renew(self):
        self.seconds = 1e6  # The processes of models on demand still requeue what is overdue.
        return set(), 0

    Leases.renew = renew


def no_atomic_take(folder):
    """As kombu does it: pop, and then record."""

    def take(self, queues, room, ahead):
        name = self._broker.lists("mlxq")[0]
        message = self._db.redis.rpop(name) if room else None
        if message is None:
            return []
        self._serial += 1
        lease = Lease(f"{self._worker}:{self._serial}", "mlxq", 0, message)
        with self._db.redis.pipeline() as pipeline:
            pipeline.hset(self._keys[0], lease.id, name.encode() + b"\n" + message)
            pipeline.zadd(self._keys[1], {lease.id: time.time() + self.seconds})
            pipeline.execute()
        self._mine.add(lease.id)
        return [lease]

    Leases.take = take
    TenantSorter.sort = lambda *_: None


def second_task(folder):
    """Not a fault: a task that is added as a later one would be, without a change to delivery."""

    class Shout:
        def __init__(self, engine, store, names):
            self._name = engine.name

        def run(self, call):
            if call.kwargs.get("waits"):
                stopped = threading.Event()
                with call.stop.forwarded_to(lambda reason: stopped.set()):
                    stopped.wait()
            (text,) = call.args
            if not text:
                raise JobError("invalid_job", "there is nothing to shout")
            return Result(id=call.id, model=self._name, text=text.upper(), finish_reason="stop")

        def ended(self, job_id, kwargs, state):
            (folder / job_id).write_text(state)

    HANDLERS["test.shout"] = Shout


def without_django(folder):
    """As in an environment that has none of the app's libraries."""
    sys.modules.update(dict.fromkeys(("django", "django_celery_results")))


def declared_keys_only(folder):
    """Redis then refuses a script's use of a key that it has not declared, as Dragonfly does."""
    guard = """local redis = setmetatable({call = function(command, key, ...)
      for _, declared in ipairs(KEYS) do
        if key == declared then return redis.call(command, key, ...) end
      end
      error('script tried accessing undeclared key')
    end}, {__index = redis})
    """
    register = Redis.register_script
    Redis.register_script = lambda self, script: register(self, guard + script)


def traced(folder):
    os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = (folder / "collector").read_text()
    os.environ["OTEL_BSP_SCHEDULE_DELAY"] = "50"


def quick_children(folder):
    """Not a fault: the processes of models on demand are forked, and so import nothing."""
    from tests.rig import workers

    child.CONTEXT = workers.CONTEXT


def tries_again_soon(folder):
    model.FIRST_PAUSE = model.LONGEST_PAUSE = 1


def without_documents(folder):
    sys.modules["pypdfium2"] = None


def slow_steps(folder):
    compute = Loop._run
    Loop._run = lambda *arguments: time.sleep(0.03) or compute(*arguments)
