"""The process of `mlxq worker --model A --model B`. It loads each model when its jobs come."""

import logging
import time
from collections.abc import Callable
from typing import Any

from mlxq.errors import SetupError
from mlxq.names import QUEUE, for_documents, queue_of, queue_of_kind
from mlxq.result import Timing
from mlxq.settings import Settings
from mlxq.store.retry import retry_on_outage
from mlxq.tasks import DECLARED, KINDS, TASKS
from mlxq_worker.consumer.delivery import ANNOUNCE_SECONDS, POLL_SECONDS, Delivery
from mlxq_worker.consumer.handler import Handler
from mlxq_worker.consumer.heartbeat import HEARTBEAT_SECONDS
from mlxq_worker.consumer.intake import Intake
from mlxq_worker.consumer.on_demand.budget import shares_of
from mlxq_worker.consumer.on_demand.child import CannotLoad, Child, Weigh
from mlxq_worker.consumer.on_demand.controls import EveryModelsControls
from mlxq_worker.consumer.on_demand.model import Model
from mlxq_worker.consumer.on_demand.policy import Policy, Switch
from mlxq_worker.consumer.on_demand.router import Refuser, Router
from mlxq_worker.consumer.on_demand.watching import Watcher
from mlxq_worker.consumer.places import HOLD_SECONDS
from mlxq_worker.consumer.threads import in_thread, repeat, share_heaps, wait_until
from mlxq_worker.engine.options import Options

log = logging.getLogger(__name__)

TICK_SECONDS = 0.05
SLEEP_SECONDS = 5
"""A tick that takes this long means that the machine has slept."""
PROCESS_BYTES = 500_000_000
"""What Python and the libraries take in each process. The device's own budget pays for them."""
ROUTED_AT_ONCE = 64
DEFERENCE_SECONDS = 0.5
"""Before a busy model is unloaded, a worker with room to spare gets this long to step in."""


class Supervisor:
    def __init__(self, each: list[tuple[Settings, Options]], set_up: Callable[[], None]) -> None:
        """`each` has the settings of every model. Each child process calls `set_up` first."""
        share_heaps()
        self._settings, self._set_up = each[0][0], set_up
        self._delivery = Delivery(self._settings, "")
        self._store = store = self._delivery.store
        self._models = [Model(store, *own) for own in each]
        self._router = Router(store, self._models)
        self._watcher = Watcher(store, self._models, self._router)
        self._spare: Child | None = None
        self._weighing: tuple[Child, list[Model]] | None = None
        self._budget: int = self._settings.memory or 0
        self._overhead = 0 if self._settings.memory else PROCESS_BYTES
        self._shares: dict[str, int] = {}
        self._policy: Policy | None = None
        self._began = self._ticked_at = time.monotonic()

    def run(self) -> int:
        """Serve jobs until told to exit, and return the exit status."""
        delivery, models = self._delivery, self._models
        named = [queue_of(name) for model in models for name in model.identity.names]
        queues = [QUEUE, *map(queue_of_kind, KINDS), *named, *map(for_documents, named)]
        hostname = models[0].identity.hostname.replace("mlxq-", "mlxq-models-", 1)
        repeat(self._announce, ANNOUNCE_SECONDS)
        repeat(self._watcher.report, HEARTBEAT_SECONDS)
        limits = EveryModelsControls(self._store, [model.identity for model in models])
        delivery.listen(hostname, queues, list(TASKS), self._statistics, self._count, limits)
        log.info("loading models on demand; revokes are heard from now on")
        try:
            self._weigh(models)
            self._tick_until(lambda: not self._weighing)
            if not delivery.must_exit():
                self._serve()
        finally:
            self._stop()
        return int(delivery.has_failed)

    def _serve(self) -> None:
        delivery, models = self._delivery, self._models
        if all(model.problem for model in models):
            raise SetupError(f"none of the models can load. The first: {models[0].problem}")
        repeat(self._hold, HOLD_SECONDS)
        repeat(self._watcher.look_around, POLL_SECONDS)
        repeat(self._watcher.look_at_queues, 2 * TICK_SECONDS)
        retry_on_outage(self._announce)
        handlers: dict[str, Handler] = {
            t.name: Refuser(t, self._router, self._store) for t in DECLARED
        }
        own = delivery.controls, self._router, ROUTED_AT_ONCE, self._router.route
        self._intake = Intake(delivery.services(handlers), delivery.in_flight, *own)
        taking = in_thread(self._intake.run)
        if self._all_fit:
            for model in models:
                if model.state == "unloaded":
                    self._load(model)
        wait_until(in_thread(self._watcher.report).done, 1)
        shares = ", ".join(f"{name} {nbytes / 1e9:.3g}" for name, nbytes in self._shares.items())
        message = (
            "ready: %d models in a budget of %.3g GB. While it is loaded, each takes, in GB: %s"
        )
        log.info(message, len(models), self._budget / 1e9, shares)
        self._tick_until(taking.done, self._switch)
        if taking.done():
            log.critical("cannot take jobs: %r", taking.exception())
            delivery.fail()
        self._intake.close()

    def _tick_until(
        self, is_over: Callable[[], bool], work: Callable[[], None] = lambda: None
    ) -> None:
        while not (is_over() or self._delivery.must_exit()):
            self._tend()
            work()
            time.sleep(TICK_SECONDS)

    def _tend(self) -> None:
        before, self._ticked_at = self._ticked_at, time.monotonic()
        for model in self._models:
            model.tend(has_slept=self._ticked_at - before > SLEEP_SECONDS)
        if self._weighing:
            self._collect_weights(*self._weighing)

    @property
    def _all_fit(self) -> bool:
        return sum(self._shares.values()) <= self._budget

    def _switch(self) -> None:
        assert self._policy
        if not self._weighing and (again := self._watcher.to_try_again()):
            self._weigh(again)
        switch = self._policy.next_switch(now := time.monotonic())
        if switch.model and self._watcher.is_fresh:
            self._carry_out(self._policy, switch, now)
        # It starts late, so that its imports do not slow the load down.
        is_loading = any(model.state == "loading" for model in self._models)
        if not (self._spare or self._all_fit or is_loading):
            self._spare = Child(self._set_up)

    def _carry_out(self, policy: Policy, switch: Switch, now: float) -> None:
        by_demand = {model.demand: model for model in self._models}
        assert switch.model
        wanted, waited = by_demand[switch.model], now - (switch.model.backlog_since or now)
        if any(each.is_busy for each in switch.unload) and waited < DEFERENCE_SECONDS:
            return
        is_coming = (
            switch.unload or switch.can_load or any(m.state == "unloading" for m in self._models)
        )
        if not (is_coming and self._watcher.has_claimed(wanted)):
            return
        for each in switch.unload:
            log.info("unloading %s, to make room for %s", each.name, wanted.name)
            policy.note_unloading(each, now)
            by_demand[each].unload()
        for each, model in by_demand.items():
            is_in_the_way = each.state == "unloading" and not switch.can_load
            if is_in_the_way and wanted.demand.priority < each.priority:
                model.hurry()
        if switch.can_load:
            policy.note_loading(switch, now)
            self._load(wanted)

    def _load(self, model: Model) -> None:
        model.demand.nbytes = self._shares[model.name]
        model.load(self._new_child(), model.demand.nbytes - self._overhead)

    def _new_child(self) -> Child:
        spare, self._spare = self._spare, None
        if spare and spare.exit_status is not None:
            spare.close()
            spare = None
        return spare or Child(self._set_up)

    def _weigh(self, models: list[Model]) -> None:
        """Find out each model's size and kind. That downloads it, and shows most faults."""
        self._weighing = (child := self._new_child()), list(models)
        self._watcher.being_weighed = self._weighing[1]
        child.send(Weigh({model.name: model.options for model in models}))

    def _collect_weights(self, child: Child, left: list[Model]) -> None:
        status = child.exit_status
        for news in child.news():
            if isinstance(news, CannotLoad):
                left[0].fail(news.cause)
            else:
                self._budget = self._budget or news.device_memory + self._overhead
                self._accept(left[0], news.kind, news.fingerprint, news.weights)
            del left[0]
        if status is not None:
            child.close()
            self._weighing = None
            if left:
                left[0].fail(f"its process ended with status {status} while it read the model")
                del left[0]
            if left:
                self._weigh(left)
            else:
                self._arrange()

    def _accept(self, model: Model, kind: str, fingerprint: str, weights: int) -> None:
        model.kind, model.fingerprint = kind, fingerprint
        if weights + self._overhead < self._budget:
            model.weights = weights
        else:
            model.fail(
                f"it needs {weights / 1e9:.3g} GB for its weights alone, and the budget is "
                f"{(self._budget - self._overhead) / 1e9:.3g} GB; choose a smaller model, or "
                "raise --memory"
            )

    def _arrange(self) -> None:
        """Share out the budget. The jobs that name no model go to the first one of each kind."""
        models = self._models
        weights = {m.name: m.weights + self._overhead for m in models if m.weights is not None}
        self._shares = shares_of(weights, self._budget)
        for place, model in enumerate(models):
            is_second = any(other.kind == model.kind for other in models[:place])
            if not model.child and model.name in self._shares:
                model.demand.nbytes = self._shares[model.name]
                model.recover()
            model.take_places(self._settings.named_only or is_second)
        self._policy = Policy([model.demand for model in models], self._budget, self._settings.turn)

    def _stop(self) -> None:
        delivery, models = self._delivery, self._models
        for child in filter(None, (self._spare, self._weighing and self._weighing[0])):
            child.close()
        self._weighing = None
        for model in models:
            model.unload()
        if any(model.child for model in models):
            seconds = self._settings.drain
            log.info("draining for up to %g s; a second signal hands the jobs back now", seconds)
        leaving, has_hurried = in_thread(self._leave), False
        while any(model.child for model in models):
            if not has_hurried and (has_hurried := delivery.requests_to_exit > 1):
                for child in filter(None, (model.child for model in models)):
                    child.send(None)
            self._tend()
            time.sleep(TICK_SECONDS)
        wait_until(lambda: leaving.done() and not delivery.in_flight, 2)
        delivery.close()

    def _leave(self) -> None:
        for model in self._models:
            model.leave()
        time.sleep(2 * HOLD_SECONDS)  # By then no child holds them again.
        for places in filter(None, (model.places for model in self._models)):
            places.leave()

    def _hold(self) -> None:
        for model in self._models:
            model.hold_places()

    def _announce(self) -> None:
        for model in self._models:
            self._delivery.announce(model.identity.names, model.identity.converts)
            if self._policy and not model.identity.named_only:
                self._store.workers.announce_kind(model.kind)

    def _count(self, outcome: str, timing: Timing) -> None:
        failed = (model for model in self._models if model.problem and outcome == "load_failed")
        next(failed, self._models[0]).count(outcome, timing)

    def _statistics(self) -> dict[str, Any]:
        """Return what `inspect stats` and Flower show of this process."""
        loading = sum(model.loading_seconds for model in self._models)
        return {
            "models": ", ".join(f"{model.name} ({model.state})" for model in self._models),
            "budget": f"{self._budget / 1e9:.2f} GB",
            "loads": sum(model.loads for model in self._models),
            "share_of_time_loading": round(loading / (time.monotonic() - self._began), 3),
        }
