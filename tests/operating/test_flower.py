"""mlxq's own pages and controls in Flower, in a real browser."""

import re

import pytest
from playwright.sync_api import expect

from benchmarks.browser import BROWSER, NO_BROWSER
from mlxq import Client
from tests.integration import test_browser
from tests.integration.test_browser import has_state, our_flower, serving, shows, workers_in
from tests.operating.test_jobs_and_retries import push, unpushed
from tests.operating.test_runs import NAME, run_when
from tests.support import ENDLESS, wait_for

pytestmark = pytest.mark.skipif(BROWSER is None, reason=NO_BROWSER)
expect.set_options(timeout=60_000)
page = test_browser.page

QUICK = {"prompt": "a", "max_tokens": 1}


def press(page, button, within=None):
    """Return the status of the reply, and the message that the page then shows."""
    with page.expect_response(lambda reply: reply.request.method == "POST") as reply:
        (within or page).get_by_role("button", name=button, exact=True).click()
    message = reply.value.json()["message"] if reply.value.ok else reply.value.text()
    expect(page.locator("#toast-container")).to_contain_text(message)
    return reply.value.status, message


def row(page, text):
    return page.get_by_role("row").filter(has_text=text)


@pytest.mark.long
def test_a_runs_page_follows_it_through_a_pause_to_its_failures(
    page, bare, store, extract, smallest
):
    with our_flower(page, bare) as url:
        page.get_by_role("link", name="Runs").click()
        with extract() as command:
            expect(row(page, NAME)).to_contain_text("0 of 60")
            press(page, "Pause")
            expect(row(page, NAME)).to_contain_text("paused")
            press(page, "Cancel")
            assert command.wait(60) == 3
        expect(row(page, NAME)).to_contain_text("cancelled")
        with extract() as command:
            expect(row(page, NAME)).to_contain_text("running")
            press(page, "Pause")
            with bare.worker(smallest):
                wait_for(lambda: workers_in(page, url))
                page.get_by_role("link", name=NAME).click()
                press(page, "Resume")
                expect(row(page, "context_exceeded")).to_contain_text(
                    "line 10, line 20, line 30, line 40, line 50, line 60"
                )
                expect(page.locator("#mlxq-run")).to_contain_text("finished with failures")
        page.goto(f"{url}/tasks?state=FAILURE")
        expect(row(page, "context_exceeded")).to_have_count(6)
        found = page.request.get(f"{url}/api/tasks?search=context_exceeded").json()
        assert [task["state"] for task in found.values()] == ["FAILURE"] * 6
        run = run_when(store, bool)
        store.results.redis.hset(
            f"mlxq:v1:run:{run.id}",
            mapping={
                "time": 0,
                "report": run.model_copy(update={"state": "running"}).model_dump_json(),
            },
        )
        shows(page, f"{url}/runs", r"died\s+The command of the run <b>out.jsonl on .* has died")


def test_a_queued_job_is_found_and_revoked_and_a_failed_one_is_retried(page, bare, store, smallest):
    queued, failing = bare.send({**QUICK, "tenant": "<i>ann"}), unpushed(bare).delay()
    expired = bare.send(QUICK, expires=0.01)
    with our_flower(page, bare) as url:
        press(page, "Pause", page.locator("tr#mlxq"))
        expect(page.locator("tr#mlxq")).to_contain_text("paused")
        shows(
            page,
            f"{url}/task/{queued.id}",
            "This job is paused, on the queue mlxq, for the tenant <i>ann",
        )
        page.goto(f"{url}/jobs")
        page.get_by_label("Tenant").fill("<i>ann")
        page.get_by_role("button", name="Find").click()
        assert press(page, "Revoke")[0] == 200
        page.goto(f"{url}/broker")
        press(page, "Resume", page.locator("tr#mlxq"))
        with bare.worker(smallest):
            has_state(page, url, expired.id, "REVOKED.*expired")
            has_state(page, url, failing.id, "FAILURE.*invalid_job")
            push(store)
            press(page, "Retry")
            page.get_by_role("link", name="Its retry").click()
            expect(page.locator("#task-page")).to_contain_text("SUCCESS")
            late = page.request.post(page.url.replace("/task/", "/api/task/revoke/"))
            assert (late.status, "has succeeded already" in late.text()) == (409, True)
            assert page.request.post(f"{url}/api/task/abort/{failing.id}").status == 409
        assert queued.state == "REVOKED"
        shows(page, f"{url}/task/nothing", "It was never sent, was erased, or has expired")
        page.goto(f"{url}/usage")
        expect(row(page, "<i>ann").get_by_role("cell")).to_contain_text(
            ["<i>ann", "1", "0", "0", "1"]
        )
        press(page, "Pause", row(page, "<i>ann"))
        assert [pause.name for pause in store.broker.pauses.read()] == ["<i>ann"]


@pytest.mark.long
def test_a_workers_page_keeps_itself_current_and_its_controls_tell_the_truth(page, bare, smallest):
    def running(count):
        return expect(page.locator("#tab-pool")).to_contain_text(
            re.compile(rf"Running\s*{count}\b")
        )

    with our_flower(page, bare) as url:
        with bare.worker(smallest):
            name = wait_for(lambda: workers_in(page, url))[0]["hostname"]
            page.goto(f"{url}/worker/{name}")
            jobs = [bare.send(ENDLESS) for _ in range(2)]
            running(2)
            expect(page.locator("#tab-pool")).to_contain_text(
                re.compile(r"Model\s*smallest.*Peak MLX memory\s*[\d.]+ [kMG]B", re.DOTALL)
            )
            expect(page.get_by_text("Restart Pool")).to_have_count(0)
            Client(bare.url).revoke(jobs)
            bare.statistics_at_rest()
            assert re.search(r"Running</td>\s*<td>0<", page.request.get(page.url).text())
            page.get_by_role("tab", name="Limits").click()

            def limit(label, button, value):
                page.get_by_label(f"{label} for mlxq.generate").fill(value)
                return press(page, button, row(page, "mlxq.generate").filter(visible=True))

            assert limit("Rate limit", "Apply", "-1")[0] == limit("Timeout", "Hard", "-1")[0] == 403
            limit("Rate limit", "Apply", "0.5")
            limit("Timeout", "Soft", "5")
            limit("Timeout", "Hard", "7.5")
            expect(page.locator("#mlxq-worker")).to_contain_text(
                "a rate limit of 0.5/s and a soft time limit of 5 s and a time limit of 7.5 s"
            )
        expect(page.locator("#mlxq-worker")).to_contain_text("does not answer")
        for control in ("shutdown", "pool/grow", "queue/cancel-consumer"):
            reply = page.request.post(f"{url}/api/worker/{control}/{name}", form={"queue": "mlxq"})
            assert (reply.ok, "does not answer" in reply.text()) == (False, True)
        foreign = page.request.post(
            f"{url}/api/worker/queue/add-consumer/app@host", form={"queue": "mlxq"}
        )
        assert "would fail each job" in foreign.text()


@pytest.mark.parametrize(
    ("flags", "reason"),
    [([], "only if it has a login"), (["--basic-auth=me:secret", "--read-only"], "Read only")],
)
def test_no_control_works_without_a_login_or_when_read_only(page, bare, store, flags, reason):
    command = ["mlxq_api", "flower", "--redis", bare.url, "--url-prefix=ops", *flags]
    with serving(command, bare.folder) as url:
        page.goto(f"{url}/ops/broker")
        page.get_by_role("link", name="Usage").click()
        expect(page.locator("main")).to_contain_text("No job has ended")
        reply = page.request.post(f"{url}/ops/api/pause", form={"kind": "queue", "name": "mlxq"})
    assert (reason in reply.text(), store.broker.pauses.read()) == (True, {})
