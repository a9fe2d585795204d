import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from mlxq.store.round_trips import SharedScript
from tests.support import wait_for

SCRIPT = "if ARGV[1] == 'bad' then return redis.error_reply('refused') end return ARGV[1]"


def test_calls_share_a_pipeline_and_each_gets_its_own_reply_or_error(bare, monkeypatch):
    script, sizes, execute = (
        SharedScript(bare.redis.register_script(SCRIPT)),
        [],
        redis.client.Pipeline.execute,
    )
    assert script([], ["first"]) == b"first"  # Redis did not know the script yet.

    def counted(pipeline, **options):
        sizes.append(len(pipeline))
        return execute(pipeline, **options)

    def together(values):
        script._sender.submit((gate := threading.Event()).wait)
        with ThreadPoolExecutor(len(values)) as threads:
            futures = [threads.submit(script, [], [value]) for value in values]
            wait_for(lambda: len(script._waiting) == len(values))
            gate.set()
        return [type(each.exception()) if each.exception() else each.result() for each in futures]

    monkeypatch.setattr(redis.client.Pipeline, "execute", counted)
    assert together(["a", "bad", "c"]) == [b"a", redis.ResponseError, b"c"]
    assert sizes == [3]
    assert together(["a", "\ud800"]) == [b"a", UnicodeEncodeError]


def test_an_outage_reaches_the_caller(tmp_path):
    away = redis.Redis(unix_socket_path=str(tmp_path / "none"), retry=None)
    with pytest.raises(redis.ConnectionError):
        SharedScript(away.register_script(SCRIPT))([], ["a"])
