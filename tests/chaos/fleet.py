"""Three workers, a fourth with models on demand, a Redis, and what goes wrong with them."""

import contextlib
import os
import signal
import time
from collections import Counter

import psutil

from mlxq.store.store import Store
from tests.chaos.recoveries import Recoveries
from tests.rig.servers import Network, SentinelGroup
from tests.rig.several_models import NAMES, pid_of
from tests.rig.workers import WorkerProcess
from tests.support import is_alive

FAULTS = ("kill", "kill_in_take", "freeze", "stop", "restart_redis", "cut", "cut_in_take")
FAULTS += ("dead_device", "kill_a_model", "kill_on_demand")
FAULTS_BEHIND_SENTINEL = ("kill", "freeze", "stop", "failover")
"""There the workers find the master themselves, so no relay of ours can cut them off."""
DEADLY = ("kill", "kill_in_take", "stop", "dead_device")
CLOCKS = ("", "clock_ahead", "clock_behind")


class Fleet:
    """The first worker is never ended, so that its memory can be watched over the whole run."""

    def __init__(self, server, listener, folder, flags, lease, fault, random, several):
        self._several, self._store = several, Store(server.app())
        self._listener = listener
        self._server, self._folder, self._random = server, folder, random
        self._flags, self._lease, self._fault = flags, lease, fault
        self._stack = contextlib.ExitStack()
        self._networks = [self._stack.enter_context(Network(server)) for _ in range(4)]
        self._started = 0
        self._workers = [self._start(place) for place in range(4)]
        self._looked_at = 0
        self.loads = {}
        """By worker process and model, how often it was loaded, and for how many seconds."""
        self._wake_at = {}
        self._doomed, self._failing = set(), set()
        self.injected = Counter()
        self.recoveries = self._stack.enter_context(Recoveries(server))
        self.surprises = []

    def inject(self, name, send_jobs):
        """Do it to a worker that is busy with the jobs of `send_jobs`."""
        # A worker that finds no Redis as it starts says so and exits, as it does for a wrong URL.
        places = range(name in DEADLY, 3)
        while not (ready := [p for p in places if self._is_ready(p)]) or not all(
            "loading" in worker.log() for worker in self._workers
        ):
            self.tend()
        if name in ("kill_a_model", "kill_on_demand"):
            self._strike_on_demand(name, send_jobs)
            return
        place = self._random.choices(range(3), [p in ready for p in range(3)])[0]
        worker, network = self._workers[place], self._networks[place]
        delay, length = self._random.uniform(0, 0.15), self._random.random()
        if name in DEADLY:
            self._doomed.add(worker.pid)
        if name.endswith("_in_take"):  # Redis has popped a message, and the worker never hears.
            action = worker.kill if name == "kill_in_take" else network.cut
            sprung = network.ambush(b"delivery_tag", action)
            send_jobs()
            if not sprung.wait(5):
                name = name.removesuffix("_in_take")
                action()
        else:
            send_jobs()
            time.sleep(delay)
            self._strike(name, worker, network, length)
            if name in ("kill", "freeze"):
                self.recoveries.note_victim(worker.pid, self._store.broker.pauses.read())
        self.injected[name] += 1

    def tend(self):
        """Replace the dead, wake the frozen, and check the budget of the models on demand."""
        time.sleep(0.05)
        now = time.monotonic()
        for place, worker in enumerate(self._workers):
            if not worker.is_alive():
                if worker.pid not in self._doomed or worker.wait() > (worker.pid in self._failing):
                    self.surprises.append(f"a worker exited with {worker.wait()}: {worker.log()}")
                self._workers[place] = self._start(place)
            elif self._wake_at.get(worker.pid, now) < now:
                del self._wake_at[worker.pid]
                worker.signal(signal.SIGCONT)
        if now - self._looked_at > 0.5:
            self._looked_at = now
            self._check_budget()

    @property
    def has_sleepers(self):
        return bool(self._wake_at)

    def memory(self):
        return psutil.Process(self._workers[0].pid).memory_info().rss

    def _check_budget(self):
        own = [
            each
            for each in self._store.workers.live()
            if each.on_demand and each.pid == self._workers[3].pid
        ]
        self.loads |= {(each.pid, each.name): (each.loads, each.loading_seconds) for each in own}
        loaded = [each for each in own if (pid := each.statistics.get("pid")) and is_alive(pid)]
        peak = sum(each.statistics.get("peak_mlx_bytes", 0) for each in loaded)
        if loaded[2:] or peak > self._several.budget():
            self.surprises.append(
                f"{len(loaded)} models took {peak:,} bytes, which is past the budget"
            )

    def _strike_on_demand(self, name, send_jobs):
        send_jobs()
        worker, deadline = self._workers[3], time.monotonic() + 20
        while (
            not (pids := [p for each in NAMES if (p := pid_of(self._store, each)) and is_alive(p)])
            and time.monotonic() < deadline
        ):
            self.tend()
        if name == "kill_a_model" and pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._random.choice(pids), signal.SIGKILL)
        else:
            self._doomed.add(worker.pid)
            worker.kill()
        self.injected[name] += 1

    def _strike(self, name, worker, network, length):
        if name == "kill":
            worker.kill()
        elif name == "stop":
            worker.signal(signal.SIGTERM)
        elif name == "dead_device":  # It exits with an error, once it has work.
            self._failing.add(worker.pid)
            worker.signal(signal.SIGUSR2)
        elif name == "failover":
            self._server.fail_over()
        elif name == "cut":
            network.cut()
        elif name == "freeze":
            worker.signal(signal.SIGSTOP)
            self._wake_at[worker.pid] = time.monotonic() + self._lease * (0.5 + length)
        else:
            self._restart_redis(self._lease * length / 5)

    def _restart_redis(self, seconds):
        """The listener is the last to leave and the first to return, so it misses no event."""
        with contextlib.ExitStack() as outage:
            for network in self._networks:
                outage.enter_context(network.down())
            time.sleep(0.1)  # A request may still be on its way.
            self._listener.stop()
            self._server.kill()
            time.sleep(seconds)
            self._server.start()
            self._listener.start()

    def _is_ready(self, place):
        worker = self._workers[place]
        is_hurt = worker.pid in self._doomed or worker.pid in self._wake_at
        return not is_hurt and "ready:" in worker.log()

    def _start(self, place):
        self._started += 1
        way = self._server if isinstance(self._server, SentinelGroup) else self._networks[place]
        flags = [*self._flags, "--lease", str(self._lease), "--redis", way.url]
        if place == 3:
            flags = [
                *flags[2:],
                *self._several.flags(),
                "--named-only",
                "--turn",
                str(self._lease / 3),
            ]
        own = "quick_children" if place == 3 else f"device_dies_on_a_signal {CLOCKS[place]}"
        faults = f"{own} {self._fault or ''}"
        worker = WorkerProcess(self._folder / f"worker-{self._started}.log", flags, faults)
        self._stack.push(worker)
        return worker

    def __enter__(self):
        with contextlib.ExitStack() as unless_all_start:
            unless_all_start.push(self)
            for worker in self._workers:
                worker.__enter__()
            unless_all_start.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()
