"""Flower and the example web app, in a real browser."""

import contextlib
import re
import signal
import sys

import httpx
import pytest
from playwright.sync_api import expect

from benchmarks.browser import BROWSER, NO_BROWSER, chromium
from examples.servers import child
from mlxq import Client
from mlxq.store.store import Store
from mlxq_api.network import answers
from mlxq_api.processes import free_port
from tests.integration.test_document_jobs import PAGES, RECIPE, SHORT, SLOW
from tests.support import ENDLESS, MLXQ, ROOT, wait_for

pytestmark = pytest.mark.skipif(BROWSER is None, reason=NO_BROWSER)


@pytest.fixture(scope="module")
def page():
    with chromium() as browser:
        page = browser.new_page(
            http_credentials={"username": "me", "password": "secret", "send": "always"}
        )
        page.on("dialog", lambda dialog: dialog.accept())
        yield page


@contextlib.contextmanager
def serving(command, folder):
    port = free_port()

    def is_up():
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}/")

    with child([sys.executable, "-m", *command, f"--port={port}"], folder / "server.log", is_up):
        yield f"http://127.0.0.1:{port}"


def shows(page, address, pattern):
    def has_it():
        page.goto(address)
        return re.search(pattern, page.locator("body").text_content(), re.DOTALL | re.IGNORECASE)

    return wait_for(has_it)


def press(page, button, within=None):
    with page.expect_response("**/api/task/**") as reply:
        (within or page).get_by_role("button", name=button).click()
    assert reply.value.status == 200


@pytest.mark.long
def test_stock_flower_shows_workers_jobs_and_queues_and_its_buttons_stop_a_job(
    page, bare, smallest
):
    flower = ["celery", "-b", bare.url, "flower", "--address=127.0.0.1", "--basic-auth=me:secret"]
    with bare.worker(smallest, "--max-batch", "1") as worker, serving(flower, bare.folder) as url:
        name = shows(page, f"{url}/workers?json=1", r"mlxq-smallest-[^\"]+")[0]
        done = bare.send({"prompt": "a", "choices": ["hello"]})
        shows(page, f"{url}/task/{done.id}", r"SUCCESS.*'finish_reason': 'stop'.*Runtime")
        assert "hello" not in page.content()
        running, *waiting = (bare.send(ENDLESS) for _ in range(8))
        bare.wait_for_batch(1, 2)
        shows(page, f"{url}/broker", r"mlxq\s+5\b")
        for label in (
            "model.*smallest",
            "running",
            "waiting",
            "tokens.per.second",
            "cache.hit.rate",
            "GB",
        ):
            shows(page, f"{url}/worker/{name}", label)

        grow = page.request.post(
            f"{url}/api/worker/pool/grow/{name}", form={"n": 1}, headers=xsrf(page)
        )
        assert "--max-batch" in grow.text()
        shows(page, f"{url}/task/{running.id}", "STARTED")
        press(page, "Terminate")
        wait_for(running.ready)
        shows(page, f"{url}/task/{running.id}", "REVOKED")
        page.request.post(f"{url}/api/task/revoke/{waiting[0].id}", headers=xsrf(page))
        shows(page, f"{url}/task/{waiting[0].id}", "REVOKED")
        assert worker.is_alive()


@contextlib.contextmanager
def our_flower(page, system):
    command = ["mlxq_api", "flower", "--redis", system.url, "--basic-auth=me:secret"]
    with serving(command, system.folder) as url:
        page.goto(f"{url}/broker")  # A browser sends the login only below where it was asked.
        yield url


def has_state(page, url, job_id, state):
    return shows(page, f"{url}/task/{job_id}", rf"Status\s+{state}")


def workers_in(page, url):
    return page.request.get(f"{url}/workers?json=1").json()["data"]


def test_flower_shows_the_backlog_at_once_and_sets_limits_on_a_later_worker(page, bare, smallest):
    jobs = [bare.send({**ENDLESS, "tenant": "a"}, priority=priority) for priority in [0, 9] * 6]
    with our_flower(page, bare) as url:
        expect(page.locator("tr#mlxq")).to_contain_text(re.compile(r"mlxq\s+12\b"))
        with bare.worker(smallest, "--max-batch", "1"):
            bare.wait_for_batch(1, 2)
            shows(page, f"{url}/broker", r"mlxq\s+9\b")
            Client(bare.app).revoke(jobs)
            name = wait_for(lambda: workers_in(page, url))[0]["hostname"]
            page.goto(f"{url}/worker/{name}")
            page.get_by_role("tab", name="Limits").click()
            for label, button in (("Timeout", "Hard"), ("Rate limit", "Apply")):
                page.get_by_label(f"{label} for mlxq.generate").fill("1")
                press(page, button, page.get_by_role("row").filter(has_text="mlxq.generate"))
            has_state(page, url, bare.send(ENDLESS).id, r"FAILURE.*TimeLimitExceeded")
            assert "mlxq.generate [rate_limit=1]" in bare.app.control.inspect().registered()[name]


@pytest.mark.long
def test_after_a_kill_flower_shows_no_job_as_running_and_a_revoke_holds(page, bare, smallest):
    with our_flower(page, bare) as url:
        with bare.worker(smallest, "--lease", "1"):
            wait_for(lambda: workers_in(page, url))  # Flower hears events from now on.
            doomed, other = bare.send(ENDLESS), bare.send(ENDLESS)
            wait_for(lambda: [each["active"] for each in workers_in(page, url)] == [2])
            has_state(page, url, other.id, "STARTED")  # The kill loses any event that is unsent.
            has_state(page, url, doomed.id, "STARTED")
        press(page, "Terminate")
        has_state(page, url, doomed.id, "REVOKED")
        has_state(page, url, other.id, "RETRY")
        assert [(w["active"], w["status"]) for w in workers_in(page, url)] == [(0, False)]

        with bare.worker(smallest, "--lease", "1"):
            has_state(page, url, other.id, "STARTED")
            wait_for(
                lambda: [(w["active"], w["status"]) for w in workers_in(page, url)] == [(1, True)]
            )
            wait_for(lambda: doomed.state == "REVOKED")
            bare.wait_for_batch(1)  # A job is STARTED before the engine has it.
            assert bare.statistics()["running"] == 1


def test_flower_shows_the_endings_of_dead_letters_countdowns_and_unheard_jobs(page, bare, smallest):
    with our_flower(page, bare) as url, bare.worker(smallest, fault="held_by_a_file"):
        wait_for(lambda: workers_in(page, url))
        has_state(page, url, bare.send({"prompt": "a"}, serializer="pickle").id, "FAILURE.*dead")
        later = bare.send(ENDLESS, countdown=3000)
        has_state(page, url, later.id, "RECEIVED")
        press(page, "Revoke")
        has_state(page, url, later.id, "REVOKED")

        unheard = bare.send({**ENDLESS, "max_tokens": 5})
        has_state(page, url, unheard.id, "STARTED")
        # Until it restarts, Redis carries no event.
        bare.redis.execute_command("ACL SETUSER default resetchannels &celery-task-meta-*")
        (bare.folder / "go").touch()
        wait_for(bare.is_settled)
        bare.server.kill()
        bare.server.start()
        has_state(page, url, unheard.id, "SUCCESS.*'finish_reason': 'length'")


@pytest.mark.long
def test_flowers_history_survives_a_restart_of_up(page, smallest, tmp_path):
    redis, api, flower = (free_port() for _ in range(3))
    command = [MLXQ, "up", "--model", smallest, "--data", str(tmp_path), f"--port={api}"]
    command += [f"--redis-port={redis}", f"--flower-port={flower}", "--show-text"]
    log, url = tmp_path / "up.log", f"http://127.0.0.1:{flower}"
    (tmp_path / "flower-login").write_text("me:secret")
    with child(command, log, lambda: b"Try:" in log.read_bytes()) as up:
        wait_for(lambda: workers_in(page, url))
        job = Client(f"redis://127.0.0.1:{redis}/0").submit("a", choices=["kept"])
        has_state(page, url, job.id, "SUCCESS")
        up.send_signal(signal.SIGINT)
        assert up.wait(60) == 0
    with child(command, log, lambda: answers("127.0.0.1", flower)):
        has_state(page, url, job.id, "SUCCESS.*kept")
        assert len(workers_in(page, url)) == 1


def test_mlxq_flower_hides_the_prompt_in_a_producers_own_event(page, bare):
    bare.app.conf.task_send_sent_event = True
    with serving(["mlxq_api", "flower", "--redis", bare.url], bare.folder) as url:

        def sent_job():
            reply = page.request.get(f"{url}/task/{sent[-1].id}") if sent else None
            sent.append(bare.send({"prompt": "a private text"}))
            return reply and reply.ok and reply.text()

        sent = []
        shown = wait_for(sent_job)
    assert ("mlxq.generate" in shown, "a private text" in shown) == (True, False)


def test_mlxq_flower_hides_what_the_task_after_a_job_returns(page, bare):
    with (
        serving(["mlxq_api", "flower", "--redis", bare.url], bare.folder) as url,
        bare.app.events.default_dispatcher("app@host") as events,
    ):

        def page_of(task_id, args):
            events.send("task-received", uuid=task_id, name="save", args=args)
            events.send("task-succeeded", uuid=task_id, result="a private text", runtime=1)
            text = page.request.get(f"{url}/task/{task_id}").text()
            return "SUCCESS" in text and text

        assert "a private text" in wait_for(lambda: page_of("own", "(1,)"))
        wait_for(lambda: page_of("follows", "(...)"))
        wait_for(lambda: "a private text" not in page.request.get(f"{url}/task/follows").text())


def xsrf(page):
    cookies = {cookie["name"]: cookie["value"] for cookie in page.context.cookies()}
    return {"X-XSRFToken": cookies.get("_xsrf", "")}


def test_the_example_web_app_submits_streams_and_cancels(page, bare, tiny, monkeypatch):
    monkeypatch.setenv("MLXQ_REDIS_URL", bare.url)
    app = ["uvicorn", "examples.webapp:app", f"--app-dir={ROOT}"]
    with bare.worker(tiny, fault="stalls_midway"), serving(app, bare.folder) as url:
        page.goto(url)
        page.get_by_label("Question").fill("Why?")
        page.get_by_role("button", name="Ask").click()
        expect(page.locator("#answer")).not_to_be_empty(timeout=60_000)
        page.get_by_role("button", name="Cancel").click()
        expect(page.locator("#ending")).to_have_text("revoked", timeout=60_000)


@pytest.mark.long
def test_the_example_web_app_reads_an_upload_and_flower_shows_how_far(
    page, bare, smallest, monkeypatch
):
    monkeypatch.setenv("MLXQ_REDIS_URL", bare.url)
    monkeypatch.setenv("INVOICES", str(bare.folder / "invoices.sqlite3"))
    app, recipes = ["uvicorn", "examples.webapp:app", f"--app-dir={ROOT}"], Store(bare.app).recipes

    def upload(name, data):
        page.goto(url)
        page.get_by_label("Invoice").set_input_files({"name": name, "mimeType": "", "buffer": data})
        with page.expect_response(lambda reply: reply.request.method == "POST") as reply:
            page.get_by_role("button", name="Read").click()
        return reply.value.json()["id"]

    with (
        bare.worker(smallest, "--max-batch", "1", fault="slow_steps"),
        our_flower(page, bare) as flower,
        serving(app, bare.folder) as url,
    ):
        recipes.push("invoice", SLOW)
        upload("long.pdf", PAGES)
        expect(page.locator("#progress")).to_contain_text("part(s) done", timeout=60_000)
        page.get_by_role("button", name="Cancel").click()
        expect(page.locator("#ending")).to_have_text("revoked", timeout=60_000)

        job_id = upload("again.pdf", PAGES)
        shows(page, f"{flower}/task/{job_id}", r"STARTED.*extracting: \d+ of \d+ part")
        press(page, "Terminate")
        has_state(page, flower, job_id, "REVOKED")

        recipes.push("invoice", RECIPE)
        upload("<b>.pdf", SHORT)
        expect(page.locator("#ending")).to_have_text("stop", timeout=60_000)
        page.reload()
        cells = page.get_by_role("row").filter(has_text="total").get_by_role("cell")
        expect(cells).to_have_text(["<b>.pdf", "total", "12.5", "page 2: 12.50", "fails a check"])
