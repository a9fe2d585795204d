"""Stock Flower and the example web app, in a real browser."""

import contextlib
import re
import shutil
import sys

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from examples.servers import child
from mlxq_api.processes import free_port
from tests.support import ENDLESS, ROOT, wait_for

MAC_CHROME = "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome"
BROWSER = next(filter(None, map(shutil.which, ("chromium", "google-chrome", MAC_CHROME))), None)
pytestmark = pytest.mark.skipif(BROWSER is None, reason="neither Chromium nor Chrome is installed")


@pytest.fixture(scope="module")
def page():
    with sync_playwright() as playwright:
        quiet = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=BROWSER, args=quiet)
        yield browser.new_page(
            http_credentials={"username": "me", "password": "secret", "send": "always"}
        )
        browser.close()


@contextlib.contextmanager
def serving(command, folder):
    port = free_port()

    def answers():
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}/")

    with child([sys.executable, "-m", *command, f"--port={port}"], folder / "server.log", answers):
        yield f"http://127.0.0.1:{port}"


def shows(page, address, pattern):
    def has_it():
        page.goto(address)
        return re.search(pattern, page.locator("body").text_content(), re.DOTALL | re.IGNORECASE)

    return wait_for(has_it)


def test_flower_shows_workers_jobs_and_queues_and_its_buttons_stop_a_job(page, bare, smallest):
    flower = ["celery", "-b", bare.url, "flower", "--address=127.0.0.1", "--basic-auth=me:secret"]
    with bare.worker(smallest, "--max-batch", "1") as worker, serving(flower, bare.folder) as url:
        name = shows(page, f"{url}/workers?json=1", r"mlxq-smallest-[^\"]+")[0]
        done = bare.send({"prompt": "a", "choices": ["hello"]})
        shows(page, f"{url}/task/{done.id}", r"SUCCESS.*'text': 'hello'.*Runtime")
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
        page.on("dialog", lambda dialog: dialog.accept())
        page.get_by_role("button", name="Terminate").click()
        wait_for(running.ready)
        shows(page, f"{url}/task/{running.id}", "REVOKED")
        page.request.post(f"{url}/api/task/revoke/{waiting[0].id}", headers=xsrf(page))
        shows(page, f"{url}/task/{waiting[0].id}", "REVOKED")
        assert worker.is_alive()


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
