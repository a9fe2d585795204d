"""The private parts of Celery and kombu that mlxq.celery_internals uses.

When one of these tests fails after an upgrade, reread that part before you change the test.
"""

import ast
import inspect
from pathlib import Path

import pytest
from celery import Celery, Task
from celery.app.amqp import AMQP
from celery.app.task import Context
from celery.backends import redis as redis_backend
from celery.worker import control, state
from kombu import Connection
from kombu.transport import redis as redis_transport

from mlxq.celery_internals import calls
from mlxq.celery_internals.backend import Backend
from mlxq.celery_internals.commands import Commands
from mlxq.celery_internals.node import ReconnectingConsumer, ReportingPool
from mlxq.celery_internals.transport import Channel

CALLS = {
    (redis_backend.RedisBackend, "_get_result_meta"): "result state traceback request",
    (redis_backend.RedisBackend, "_get_task_meta_for"): "task_id",
    (redis_backend.RedisBackend, "_store_result"): "task_id result state traceback request",
    (redis_backend.RedisBackend, "_fail_chain"): "chain exc",
    (redis_backend.RedisBackend, "_call_task_errbacks"): "request exc traceback",
    (redis_backend.RedisBackend, "_unpack_chord_result"): "tup decode",
    (redis_transport.Channel, "_connparams"): "",
    (redis_transport.Channel, "_q_for_pri"): "queue pri",
    (redis_transport.Channel, "_get_message_priority"): "message",
    (redis_transport.Channel, "_put"): "queue message",
    (redis_transport.Channel, "_queue_bind"): "exchange routing_key pattern queue",
    (redis_transport.Channel, "_get_publish_topic"): "exchange routing_key",
    (redis_backend.SentinelBackend, "_get_pool"): "",
    (Task, "_get_exec_options"): "",
    (Connection, "_reraise_as_library_errors"): "",
    (ReportingPool.__base__, "_get_info"): "",
    (AMQP, "as_task_v2"): "task_id name args kwargs",
}
"""Each method that we call, with the arguments that we give it in order."""
ATTRIBUTES = {
    *("_chord_part_return_script", "_chord_cleanup_script"),
    *("_chord_zset", "_chord_result_expires"),
}
"""The private attributes of Celery's Redis backend that we read."""
OUR_METHODS = {"_join", "_write", "_leave", "_on_ready"}


def parameters(function):
    return list(inspect.signature(function).parameters)


@pytest.mark.parametrize("ours", [Backend, Channel, ReconnectingConsumer, ReportingPool])
def test_each_method_that_we_override_is_still_there(ours):
    overrides = {
        name: value
        for name, value in vars(ours).items()
        if inspect.isfunction(value) and name not in OUR_METHODS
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


def test_every_private_name_that_we_use_is_listed_here():
    used, ours = set(), set()
    for path in Path(calls.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Attribute):
                (ours if isinstance(node.ctx, ast.Store) else used).add(node.attr)
    private = {name for name in used - ours if name.startswith("_") and not name.endswith("__")}
    listed = ATTRIBUTES | {name for _, name in CALLS}
    assert private - listed == OUR_METHODS


@pytest.mark.parametrize(("owner", "name"), CALLS, ids=[name for _, name in CALLS])
def test_each_method_that_we_call_still_takes_our_arguments(owner, name):
    ours = CALLS[owner, name].split()
    signature = inspect.signature(getattr(owner, name))
    assert list(signature.parameters)[1 : 1 + len(ours)] == ours
    signature.bind("self", *ours)


def test_each_attribute_that_we_read_is_still_there():
    backend = Celery(backend="redis://", set_as_current=False).backend
    assert [name for name in ATTRIBUTES if not hasattr(backend, name)] == []


def test_a_state_that_we_encode_is_one_that_celery_decodes():
    backend = Celery(backend="redis://", set_as_current=False).backend
    stored = calls.encode_state(backend, Context(id="7"), "FAILURE", ValueError("a", "b"), {})
    meta = backend.decode_result(stored)
    assert (meta["task_id"], meta["status"], meta["result"].args) == ("7", "FAILURE", ("a", "b"))


def test_celerys_variables_no_longer_override_our_settings(monkeypatch):
    for name in ("BROKER_URL", "BROKER_READ_URL", "BROKER_WRITE_URL", "RESULT_BACKEND"):
        monkeypatch.setenv(f"CELERY_{name}", "redis://theirs")
    app = Celery(set_as_current=False)
    calls.ignore_celery_variables(app)
    app.conf.update(broker_url="redis://ours", result_backend="redis://ours")
    assert (app.connection_for_write().hostname, app.backend.connparams["host"]) == ("ours", "ours")
