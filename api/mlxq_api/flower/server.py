"""Starts Flower with mlxq's tasks, pages and controls."""

import contextlib
import signal
from typing import Any

from celery import Celery
from flower import command
from flower.app import Flower, rewrite_handler
from flower.urls import settings
from tornado.ioloop import PeriodicCallback
from tornado.options import Error as OptionError
from tornado.options import options
from tornado.web import StaticFileHandler, url

from mlxq.celery_internals.calls import register_idle_task
from mlxq.errors import SetupError
from mlxq.names import HIDDEN, HIDDEN_ARGUMENTS
from mlxq.store.store import Store
from mlxq.store.task_events import TaskEvent, without_text
from mlxq.tasks import TASKS
from mlxq_api.flower import controls, pages
from mlxq_api.flower.look import OWN, Templates
from mlxq_api.flower.reconciler import RECONCILE_SECONDS, Reconciler
from mlxq_api.network import is_loopback, listen

_COLUMNS = "name,uuid,state,result,received,runtime,worker"
"""A failed job's result is its code, which Flower's own list of tasks would leave out."""
_PAGES: list[Any] = [
    (r"/runs", pages.RunsPage),
    (r"/run/(.+)", pages.RunPage),
    (r"/jobs", pages.JobsPage),
    (r"/usage", pages.UsagePage),
    (r"/broker", pages.BrokerPage),
    (r"/worker/(.+)", pages.WorkerPage),
    (r"/task/(.+)", pages.JobPage),
    (r"/mlxq/(.+)", StaticFileHandler, {"path": OWN / "static"}),
]


def serve(celery: Celery, host: str, port: int, arguments: list[str]) -> None:
    _read_options([f"--address={host}", f"--port={port}", *arguments])
    if not (is_loopback(options.address) or options.basic_auth or options.auth):
        advice = "set FLOWER_BASIC_AUTH=USER:PASSWORD, or use 127.0.0.1"
        raise SetupError(f"on {options.address} others could read the results: {advice}")
    listen(options.address, options.port).close()

    store = Store(celery)
    for task in TASKS:  # Flower sets limits only for a task that it knows.
        register_idle_task(celery, task)
    ours = {"mlxq_store": store, "template_loader": Templates()}
    flower = Flower(capp=celery, options=options, **ours, **settings)
    _hide_text(flower.events)
    _show_progress(flower.events)
    routes = [url(*route) for route in (*_PAGES, *controls.ROUTES)]
    if options.url_prefix:
        routes = [rewrite_handler(route, options.url_prefix) for route in routes]
    flower.add_handlers(".*", routes)
    PeriodicCallback(Reconciler(flower, store).reconcile, 1000 * RECONCILE_SECONDS).start()

    command.print_banner(celery, "ssl_options" in settings, flower.start_http_server())
    # Stopping between two events lets Flower save a history that is whole.
    for number in (signal.SIGTERM, signal.SIGINT):
        flower.io_loop.asyncio_loop.add_signal_handler(number, flower.stop)
    with contextlib.suppress(KeyboardInterrupt):
        flower.start()


def _hide_text(events: Any) -> None:
    """Under `task_send_sent_event`, plain Celery's own event quotes a job's prompt.

    And the app's task that follows a job often returns a part of its answer.
    """
    on_event = events.on_event

    def hide_result(task_id: str) -> None:
        task = events.state.tasks.get(task_id)
        if task and task.name not in TASKS and task.args == HIDDEN_ARGUMENTS:
            task.result = task.result and HIDDEN

    def hiding(event: TaskEvent) -> None:
        is_sent_job = event.get("type") == "task-sent" and event.get("name") in TASKS
        on_event(without_text(event) if is_sent_job else event)
        if event.get("type") in ("task-received", "task-succeeded"):  # They come in either order.
            events.io_loop.add_callback(hide_result, event.get("uuid"))

    events.on_event = hiding


def _show_progress(events: Any) -> None:
    """Flower would give the job the state PROGRESS, for which it has no button to stop it."""
    on_event = events.on_event

    def show(event: TaskEvent) -> None:
        job = events.state.tasks.get(event.get("uuid"))
        if job and job.name not in TASKS:
            events.state.event(event)
        elif job and not job.ready:
            job.result = event.get("result")

    def showing(event: TaskEvent) -> None:
        if event.get("type") == "task-progress":
            events.io_loop.add_callback(show, event)  # So it comes after the events before it.
        else:
            on_event(event)

    events.on_event = showing


def _read_options(arguments: list[str]) -> None:
    """Read Flower's variables, its file and its flags, as `celery flower` does."""
    if unknown := [each for each in arguments if not command.is_flower_option(each)]:
        raise SetupError(f"Flower has no flag {unknown[0]}. Write its flags as --name=value")
    options.tasks_columns = _COLUMNS
    try:
        command.apply_env_options()
        command.apply_options("mlxq flower", arguments)
    except (OptionError, ValueError, OSError) as error:
        raise SetupError(f"Flower's settings are wrong: {error}") from None
    command.extract_settings()
    command.setup_logging()
