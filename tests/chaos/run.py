"""A seeded run of jobs through workers that are killed, frozen, stopped, paused and cut off."""

import itertools
import math
import random
import time
from collections import Counter
from dataclasses import dataclass, field

from celery.result import denied_join_result

from mlxq.store.pauses import Pause
from mlxq.store.retry import retry_on_outage
from mlxq.store.states import batches_of
from mlxq.store.store import Store
from mlxq_worker.engine.model.fingerprint import fingerprint_of
from tests.chaos.audit import Audit
from tests.chaos.events import Listener
from tests.chaos.fleet import FAULTS, FAULTS_BEHIND_SENTINEL, Fleet
from tests.chaos.work import Work
from tests.rig.servers import RedisServer, SentinelGroup, find_valkey
from tests.rig.several_models import NAMES, ThreeModels

LOADS = ("mass_revoke", "full_redis", "oversized_prompts")
"""Each round has one of these beside its fault."""
PAUSES = (Pause("queue", "mlxq"), None, Pause("tenant", "ann"), Pause("queue", "mlxq.b"))
"""In a round, one of these lasts from before its jobs are sent until after its revokes."""
MASS_REVOKE = 100_000
WAITING = ("mlxq", "mlxq:v1:waiting", *(f"mlxq.{name}" for name in NAMES))
OF_A_STRETCH = ("celery", "mlxq:v1:job:", "mlxq:v1:stop:", "mlxq:v1:partial:", "mlxq:v1:stream:")
OF_A_STRETCH += ("mlxq:v1:usage:", "mlxq:v1:tenant:", "mlxq:v1:fields:", "mlxq:v1:recipe")


@dataclass
class Outcome:
    """The sums of a run's stretches."""

    problems: list = field(default_factory=list)
    lost: list = field(default_factory=list)
    counts: Counter = field(default_factory=Counter)
    endings: Counter = field(default_factory=Counter)
    injected: Counter = field(default_factory=Counter)
    loads: Counter = field(default_factory=Counter)
    memory: list = field(default_factory=list)

    def add(self, work, audit):
        self.problems += audit.problems
        self.lost += audit.lost
        self.endings += audit.endings
        self.counts.update(
            jobs=len(work.answers),
            callbacks=len(work.callbacks),
            documents=work.documents,
            chords=work.chords,
            revokes=len(work.revoked),
            retries=len(work.retries),
            jobs_for_models_on_demand=len(work.models),
            jobs_run_twice=audit.jobs_twice,
            callbacks_run_twice=audit.callbacks_twice,
        )


def run(folder, model, jobs, rounds, seed, lease, without=None, server="redis", stretches=1):
    """Return the outcome, and the lines of a report.

    After each stretch its jobs are audited and deleted, while the workers go on. In a run of
    several stretches, most jobs are short and plain.
    """
    began, dice, outcome = time.monotonic(), random.Random(seed), Outcome()
    fails_over = server == "sentinel"
    kinds = FAULTS_BEHIND_SENTINEL if fails_over else FAULTS
    faults = itertools.chain.from_iterable(iter(lambda: dice.sample(kinds, len(kinds)), None))
    turns = zip(faults, itertools.cycle(LOADS), itertools.cycle(PAUSES))
    if fails_over:
        unstarted = SentinelGroup(folder, replicas=math.ceil(rounds / len(kinds)))
    else:
        program = find_valkey() if server == "valkey" else "redis-server"
        unstarted = RedisServer(folder, program=program)
    several = ThreeModels(folder)
    fingerprints = several.fingerprints | {None: fingerprint_of(model, None)}
    flags = ["--model", model, "--max-batch", "16" if stretches == 1 else "64", "--drain", "0.2"]
    how = flags, lease, without and f"no_{without}", random.Random(seed), several
    with (
        unstarted as server,
        server.app() as app,
        denied_join_result(),  # The producer subscribes to no result.
    ):
        app.mlxq_store = None  # Its revokes are only broadcasts.
        app.backend.add_pending_result = lambda result, **_: result
        # Events are not stored, so a failover loses some whatever the workers do.
        listener = None if fails_over else Listener(server)
        if listener:
            listener.start()
        with Fleet(server, listener, folder, *how) as fleet:
            for number in range(1, stretches + 1):
                work = Work(app, random.Random(seed + number - 1), f"{number}-", stretches > 1)
                stretch = _Stretch(fleet, server, work, lease, outcome)
                own_rounds, own_jobs = rounds // stretches, jobs // stretches
                for turn in range(1, own_rounds + 1):
                    stretch.play(*next(turns), own_jobs * turn // own_rounds, 20 * own_jobs)
                stretch.settle(patience=2 * lease + (5 if without else 60))
                if listener:
                    listener.stop()
                outcome.add(work, Audit(work, server, listener, fingerprints))
                if number < stretches:
                    said = f"{outcome.counts['jobs']:,} jobs, {len(outcome.problems)} problem(s)"
                    seconds, memory = time.monotonic() - began, outcome.memory[-1] / 1e6
                    print(
                        f"  {said}, {memory:.0f} MB, {seconds:.0f} s",
                        *outcome.problems[-5:],
                        *fleet.surprises[-3:],
                        sep="\n    ",
                        flush=True,
                    )
                    _clear(server, listener)
    outcome.problems += fleet.surprises
    outcome.injected = fleet.injected
    return outcome, _report(outcome, fleet, seed, lease, time.monotonic() - began)


@dataclass
class _Stretch:
    fleet: Fleet
    server: RedisServer
    work: Work
    lease: float
    outcome: Outcome

    def play(self, fault, load, pause, jobs_by_then, strangers):
        fleet, server, work = self.fleet, self.server, self.work
        pauses = Store(work.app).broker.pauses
        work.send_countdown()
        work.retry()
        work.send_failing()
        if load == "oversized_prompts":
            work.send_oversized()
        # A paused queue would leave nothing for a fault to strike in a take.
        if pause := None if fault.endswith("_in_take") and pause == PAUSES[0] else pause:
            pauses.add(pause)
        fleet.inject(fault, lambda: work.send(jobs_by_then - len(work.answers)))
        if load == "mass_revoke":
            work.revoke_strangers(min(MASS_REVOKE // (10 if work.is_light else 1), strangers))
        elif load == "full_redis":
            server.fill()
        work.revoke(may_broadcast=load != "full_redis")
        if pause:
            self._tend(lambda: False, self.lease / 8)
            if not retry_on_outage(lambda: pauses.remove(pause)):
                fleet.surprises.append(f"the pause of {pause} did not outlast a {fault}")
        if not self._tend(lambda: not server.client.exists(*WAITING), 4 * self.lease + 900):
            fleet.surprises.append(f"the queue did not drain under {load}")
        server.make_room()
        server.compact()
        self._tend(lambda: False, self.lease / 8)
        self.outcome.loads.update([load, *([f"pause of a {pause.kind}"] if pause else [])])
        self.outcome.memory.append(fleet.memory())

    def settle(self, patience):
        exists = self.server.client.exists
        # Only a broadcast ends them before they are due, and a worker may be reconnecting.
        for _ in range(15):
            self.work.app.control.revoke(self.work.never_due)
            if self._tend(lambda: not exists("mlxq:v1:unacked:schedule"), 2):
                break
        keys = (*WAITING, "mlxq:v1:unacked:messages")
        for last_step in (self.work.retry, lambda: None):
            self._tend(lambda: not exists(*keys) and not self.fleet.has_sleepers, patience)
            last_step()
        self._tend(lambda: False, 1)  # What a worker that has just woken does counts too.

    def _tend(self, condition, seconds):
        """The condition is not asked again once it has held, as a due job can refill the queue."""
        deadline = time.monotonic() + seconds
        while not (has_held := condition()) and time.monotonic() < deadline:
            self.fleet.tend()
        return has_held


def _clear(server, listener):
    own = tuple(map(str.encode, OF_A_STRETCH))
    for keys in batches_of(
        key for key in server.client.scan_iter(count=10_000) if key.startswith(own)
    ):
        server.client.unlink(*keys)
    server.forget_history()
    listener.endings.clear()
    listener.start()


def _report(outcome, fleet, seed, lease, seconds):
    memory = (outcome.memory[(n * len(outcome.memory) - 1) // 5] for n in range(1, 6))
    loads, loading = map(sum, zip(*fleet.loads.values(), (0, 0), strict=True))
    recoveries = fleet.recoveries.seconds
    return [
        f"seed {seed}, {seconds:.0f} s: {_listed(outcome.counts)}",
        f"faults injected: {_listed(fleet.injected)}",
        f"beside them: {_listed(outcome.loads)}",
        f"models on demand: {loads:,} loads, in {loading / seconds:.1%} of the time",
        "one worker's memory after each fifth of the run, in MB: "
        + ", ".join(f"{each / 1e6:.0f}" for each in memory),
        f"endings: {_listed(outcome.endings)}",
        f"jobs lost: {len(outcome.lost)}",
        f"longest of {len(recoveries):,} recoveries: {max(recoveries, default=0):.1f} s, "
        f"with a lease of {lease:g} s",
        f"problems: {len(outcome.problems)}",
        *(f"  {problem}" for problem in outcome.problems[:20]),
    ]


def _listed(counts):
    return ", ".join(
        f"{count:,} {name.replace('_', ' ')}" for name, count in sorted(counts.items())
    )
