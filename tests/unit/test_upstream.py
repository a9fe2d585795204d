"""The parts of Celery that the consumer replaces or reaches into. Reread them when one fails."""

import inspect

import pytest
from celery.backends.redis import RedisBackend
from celery.concurrency.thread import TaskPool
from celery.worker import control, state
from celery.worker.request import Request
from mlxq_worker.consumer.pool import BatchPool
from mlxq_worker.consumer.request import JobRequest

from mlxq_worker.consumer import control as our_control


def parameters(function):
    return list(inspect.signature(function).parameters)


@pytest.mark.parametrize(("ours", "theirs"), [(JobRequest, Request), (BatchPool, TaskPool)])
def test_each_method_that_we_override_is_still_there(ours, theirs):
    overrides = {name: value for name, value in vars(ours).items() if inspect.isfunction(value)}
    assert overrides
    for name, method in overrides.items():
        assert parameters(method) == parameters(getattr(theirs, name))


def test_only_the_methods_that_we_override_announce_a_revoke():
    callers = {
        name
        for name, method in inspect.getmembers(Request, inspect.isfunction)
        if "self._announce_revoked(" in inspect.getsource(method)
    }
    assert callers == {"revoked", "terminate", "on_failure"}  # The last is for a killed child.


def test_we_replace_every_command_that_revokes():
    commands = {name for name in control.Panel.meta if "revoke" in name or "terminate" in name}
    assert commands - {"revoked"} == {"revoke", "terminate", "revoke_by_stamped_headers"}
    for name in commands - {"revoked"}:
        assert parameters(getattr(our_control, name))[:2] == parameters(getattr(control, name))[:2]


def test_the_backend_can_still_end_the_rest_of_a_chain():
    assert {"chain", "exc", "state"} <= set(parameters(RedisBackend._fail_chain))


def test_the_worker_still_stops_on_the_flag_that_a_dead_engine_sets(monkeypatch):
    monkeypatch.setattr(state, "should_stop", 1)
    with pytest.raises(SystemExit):
        state.maybe_shutdown()
