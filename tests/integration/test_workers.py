"""Workers that start, stop and share a Redis."""

import json

import jsonschema
import pytest
from celery.exceptions import TaskRevokedError

from tests.support import ENDLESS, EOS, PERSON, wait_for


@pytest.mark.long
def test_settings_stay_with_their_job_on_a_model_that_thinks(bare, thinker):
    # SmolLM2 was not trained to think, and would end its turn at once if it could.
    violations, keep_going = [], {"logit_bias": {str(EOS): -100}}
    with bare.worker(thinker):
        for pair in range(15):
            # The plain job's length varies, so that it ends before, as and after the other joins.
            plain = bare.send(
                {"prompt": f"Tell me about {pair}.", "max_tokens": 1 + pair, **keep_going}
            )
            wait_for(lambda plain=plain: plain.state != "PENDING")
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


def test_workers_share_a_queue_evenly_whatever_their_names(bare, smallest):
    def held():
        replies = bare.app.control.inspect(limit=2, timeout=30).active()
        return sorted(len(jobs) for jobs in replies.values())

    flags = ("--max-batch", "32", "--drain", "0")
    with (
        bare.worker(smallest, "--name", "a", *flags, log="a.log"),
        bare.worker(smallest, "--name", "b", *flags, log="b.log"),
    ):
        wait_for(lambda: bare.redis.hlen("mlxq:v1:takers:mlxq") == 2)
        for _ in range(20):
            bare.send(ENDLESS, queue="parked")
        bare.redis.rename("parked", "mlxq")  # Either worker has room for all, and sees all at once.
        wait_for(lambda: sum(held()) == 20)
        assert held() == [10, 10]


def test_a_workers_own_queue_does_not_starve_the_shared_one(bare, smallest):
    job = {"prompt": "a", "max_tokens": 1}
    own = [bare.send(job, queue="mlxq.smallest") for _ in range(40)]
    shared = [bare.send(job) for _ in range(40)]
    with bare.worker(smallest, "--max-batch", "1"):
        for handle in own + shared:
            handle.get(timeout=60)
    assert shared[0].date_done < own[20].date_done
    assert own[0].date_done < shared[20].date_done


def test_a_second_task_gets_chains_failures_and_revokes_from_the_same_delivery(bare, smallest):
    def shout(text, **fields):
        return bare.app.signature("test.shout", [text], fields, queue="mlxq")

    with bare.worker(smallest, fault="second_task"):
        tail = (shout("hey") | bare.job(prompt="{input}", choices=["ho"])).delay()
        assert (tail.get(timeout=60)["text"], tail.parent.get()["text"]) == ("ho", "HEY")
        with pytest.raises(ValueError, match="nothing to shout"):
            shout("").delay().get(timeout=60)
        waiting = shout("hey", waits=True).delay()
        wait_for(lambda: waiting.state == "STARTED")
        waiting.revoke()
        wait_for(bare.is_settled)
    assert (waiting.state, (bare.folder / waiting.id).read_text()) == ("REVOKED", "REVOKED")
