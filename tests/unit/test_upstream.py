"""The parts of Celery that the consumer replaces or reaches into. Reread them when one fails."""

import inspect

import pytest
from celery import Celery
from celery.backends import redis as redis_backend
from celery.worker import control, state
from kombu.transport import redis as redis_transport

from mlxq_worker.consumer.backend import Backend
from mlxq_worker.consumer.control import Commands
from mlxq_worker.consumer.node import LastingConsumer, ReportingPool
from mlxq_worker.consumer.transport import Channel


def parameters(function):
    return list(inspect.signature(function).parameters)


@pytest.mark.parametrize("ours", [Backend, Channel, LastingConsumer, ReportingPool])
def test_each_method_that_we_override_is_still_there(ours):
    overrides = {
        name: value
        for name, value in vars(ours).items()
        if inspect.isfunction(value) and name != "_join"
    }
    assert overrides
    for name, method in overrides.items():
        assert parameters(method) == parameters(getattr(ours.__base__, name))


def test_we_replace_every_command_that_revokes():
    commands = {name for name in control.Panel.meta if "revoke" in name or "terminate" in name}
    assert commands - {"revoked"} == {"revoke", "terminate", "revoke_by_stamped_headers"}
    for name in commands - {"revoked"}:
        assert parameters(getattr(Commands, name))[1:3] == parameters(getattr(control, name))[:2]


def test_kombu_pops_only_from_the_active_queues_that_we_hide():
    assert isinstance(redis_transport.Channel.active_queues, property)
    poll = inspect.getsource(redis_transport.MultiChannelPoller.on_poll_start)
    assert poll.index("if channel.active_queues") < poll.index("_register_BRPOP")


def test_the_chord_scripts_still_take_their_arguments_in_our_order():
    for line in (
        "jkey, tkey, skey, dkey, gkey, ckey = KEYS[1], KEYS[2], KEYS[3], KEYS[4], KEYS[5], KEYS[6]",
        "tid, value, ordered, score = ARGV[1], ARGV[2], ARGV[3], ARGV[4]",
        "claim_expires = tonumber(ARGV[7])",
        "claim_token = ARGV[8]",
    ):
        assert line in redis_backend.CHORD_PART_RETURN_LUA
    assert "ckey = KEYS[1]" in redis_backend.CHORD_CLEANUP_LUA


def test_a_results_key_still_ends_in_the_name_that_we_cut_off():
    options = {"result_backend_transport_options": {"global_keyprefix": "shop"}}
    app = Celery(backend="redis://", config_source=options, set_as_current=False)
    assert app.backend.task_keyprefix == b"shop_celery-task-meta-"


def test_the_node_still_stops_on_the_flag_that_we_set(monkeypatch):
    monkeypatch.setattr(state, "should_stop", 0)
    with pytest.raises(SystemExit):
        state.maybe_shutdown()
