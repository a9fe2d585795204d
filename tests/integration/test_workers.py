"""Workers that start, stop and share a Redis."""

import json
import signal
import sys
import time

import jsonschema
import pytest
from celery.exceptions import TaskRevokedError

from mlxq_api.processes import child
from tests.support import ENDLESS, EOS, PERSON, wait_for


def test_settings_stay_with_their_job_on_a_model_that_thinks(bare, thinker):
    # SmolLM2 was not trained to think, and would end its turn at once if it could.
    violations, keep_going = [], {"logit_bias": {str(EOS): -100}}
    with bare.worker(thinker):
        for pair in range(15):
            # The plain job's length varies, so that it ends before, as and after the other joins.
            plain = bare.send(
                {"prompt": f"Tell me about {pair}.", "max_tokens": 1 + pair, **keep_going}
            )
            time.sleep(0.3)
            budget = 2 + pair % 5
            fields = {
                "prompt": f"Ann is {20 + pair} and has a cat.",
                "show_schema": False,
                **keep_going,
            }
            bound = bare.send({**fields, "json_schema": PERSON, "thinking_budget": budget})
            plain, bound = plain.get(timeout=120), bound.get(timeout=120)
            if (
                not jsonschema.Draft202012Validator(PERSON).is_valid(json.loads(bound["text"]))
                or bound["usage"]["reasoning_tokens"] != budget
                or not bound["reasoning"].strip()
                or plain["parsed"] is not None
                or plain["usage"]["reasoning_tokens"] != 1 + pair
            ):
                violations.append((plain, bound))
    assert violations == []


def test_a_job_for_another_model_is_forwarded_with_its_chain_and_its_stamps(bare, tiny):
    with bare.worker(tiny, "--name", "b", log="b.log"):
        pass  # The name is known now, though its worker is down.
    with bare.worker(tiny, "--name", "a"):
        first = bare.job(prompt="x", model="b", choices=["hello"])
        tail = (first | bare.job(model="a", max_tokens=1))()
        stamped = bare.job(**ENDLESS, model="b")
        stamped.stamp(batch="doomed")
        stamped = stamped.apply_async()
        wait_for(lambda: bare.app.backend.client.llen("mlxq.b") == 2)
        assert tail.parent.state == "PENDING"
        bare.app.control.revoke_by_stamped_headers({"batch": "doomed"})
        with bare.worker(tiny, "--name", "b", log="b.log"):
            assert tail.get(timeout=60)["model"] == "a"
            assert tail.parent.get()["model"] == "b"
            with pytest.raises(TaskRevokedError):
                stamped.get(timeout=60)


def test_a_worker_that_is_told_to_stop_hands_its_jobs_back(bare, tiny):
    redis = bare.app.backend.client
    for ending in (signal.SIGTERM, signal.SIGINT):
        with bare.worker(tiny, "--max-batch", "2") as worker:
            if ending == signal.SIGTERM:
                handles = [bare.send(ENDLESS) for _ in range(5)]
            bare.wait_for_batch(2, waiting=2)
            worker.send_signal(ending)
            assert worker.wait(timeout=30) == 0
        assert (redis.llen("mlxq"), redis.hlen("mlxq:v1:unacked")) == (5, 0)
        assert [handle.state for handle in handles] == ["PENDING"] * 5
        assert "Traceback" not in bare.log()


def test_a_worker_whose_engine_dies_hands_its_job_back_and_exits(bare, tiny):
    script = """
from mlxq_api.cli.main import main
from mlxq_worker.engine.loop import Loop
admit = Loop._admit
Loop._admit = lambda self: 1 / 0 if self.running else admit(self)
main()
"""
    log = bare.folder / "worker.log"
    command = [sys.executable, "-c", script, "worker", "--model", tiny, "--redis", bare.url]
    with child(command, log, lambda: "ready:" in log.read_text()) as worker:
        bare.send(ENDLESS)
        assert worker.wait(timeout=30) == 1
    assert "the engine has died" in bare.log()
    assert bare.app.backend.client.llen("mlxq") == 1
