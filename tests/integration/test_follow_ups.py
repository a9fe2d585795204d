"""What the tasks after a job keep: their own options, the job's headers, and its trace."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest
from celery import Celery, chord, group
from opentelemetry import trace
from opentelemetry.instrumentation.celery import CeleryInstrumentor
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider

from mlxq import Client, JobError
from mlxq_api.processes import free_port
from tests.support import wait_for

JOB = {"prompt": "a", "choices": ["b"]}
APP = """
from celery import Celery
app = Celery("shop", broker=URL, backend=URL, set_as_current=False, task_default_priority=5)
app.conf.task_routes = {"shop.routed": {"queue": "far"}}

@app.task(name="shop.save", queue="db", time_limit=7, shared=False)
def save(value): ...

@app.task(name="shop.routed", shared=False)
def routed(value): ...
"""


def next_message(system, queue, priority=3):
    name = f"{queue}\x06\x16{priority}" if priority else queue
    message = json.loads(wait_for(lambda: system.redis.rpop(name)))
    return message["headers"] | {"priority": message["properties"]["priority"]}


def test_through_the_client_each_kind_of_follow_up_keeps_its_options(system):
    exec(APP, shop := {"URL": system.url})
    save, client = shop["save"], Client(shop["app"])
    job, linking = client.signature(**JOB), client.signature(**JOB, link=save.s())
    for send in (
        lambda: (job | save.s())(),
        lambda: (system.task("echo", "a").set(queue="celery") | job | save.s())(),
        lambda: (job | group(save.s()))(),
        lambda: chord([job.clone(), job.clone()], app=shop["app"])(save.s()),
        lambda: client.submit(**JOB, link=save.s()),
        lambda: (job | linking)(),
        lambda: client.submit("a", regex="(", link_error=save.s()),
    ):
        send()
        found = next_message(system, "db")
        assert (found["task"], found["timelimit"], found["priority"]) == ("shop.save", [7, None], 5)
    (job | shop["routed"].s().set(priority=0))()
    assert next_message(system, "far", priority=0)["task"] == "shop.routed"


def test_for_plain_celery_the_worker_takes_the_options_from_the_app(bare, smallest, tmp_path):
    (config := tmp_path / "shop.py").write_text(f"URL = {bare.url!r}{APP}")
    with bare.worker(smallest, "--celery-config", str(config)):
        (bare.job(**JOB) | bare.app.signature("shop.save"))()
        found = next_message(bare, "db")
        assert (found["timelimit"], found["priority"]) == ([7, None], 5)
        (bare.job(**JOB) | bare.app.signature("shop.unknown"))()
        assert next_message(bare, "celery")["priority"] == 5


def test_submit_takes_an_id_and_headers_which_its_follow_ups_get(system):
    client, after = Client(system.url), system.task("echo").set(queue="unread")
    handle = client.submit(**JOB, task_id="order-7", headers={"request": "r1"}, link=after)
    assert (handle.id, handle.get(60).id) == ("order-7", "order-7")
    found = next_message(system, "unread", priority=0)
    assert (found["request"], found["parent_id"]) == ("r1", "order-7")
    assert "mlxq_direct" not in found

    parts = [system.job(**JOB).set(headers={"request": "r2"}, compression="zlib") for _ in "ab"]
    chord(parts)(after.clone())
    found = next_message(system, "unread", priority=0)
    assert (found["request"], found.get("compression")) == ("r2", None)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda client: client.submit("a", headers={"task": "other"}), "uses the header 'task'"),
        (lambda client: client.submit({"prompt": "a", "link": {"task": "x"}}), "unknown field"),
        (lambda client: client.submit("a", link="webapp.save"), "link"),
        (lambda client: client.generate("a", task_id="one"), "task_id goes with submit"),
    ],
)
def test_an_option_that_cannot_be_kept_is_refused(system, call, words):
    with pytest.raises(JobError, match=words):
        call(Client(system.url))


@pytest.fixture
def collector(tmp_path):
    """The bytes of each export that a worker with the fault `traced` sends."""
    exports = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            exports.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", port := free_port()), Handler) as server:
        (tmp_path / "collector").write_text(f"http://127.0.0.1:{port}")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield exports
        server.shutdown()


def spans_in(exports, trace_id):
    requests = map(ExportTraceServiceRequest.FromString, list(exports))
    scopes = [scope for each in requests for of in each.resource_spans for scope in of.scope_spans]
    return {s.name: s for scope in scopes for s in scope.spans if s.trace_id.hex() == trace_id}


def test_without_the_extra_a_trace_runs_through_a_job(system):
    provider = TracerProvider()
    (instrumentor := CeleryInstrumentor()).instrument(tracer_provider=provider)
    try:
        with provider.get_tracer("app").start_as_current_span("request") as span:
            (system.job(**JOB) | system.task("echo").set(queue="traced"))()
    finally:
        instrumentor.uninstrument()
    trace_id = trace.format_trace_id(span.get_span_context().trace_id)
    assert next_message(system, "traced", priority=0)["traceparent"].split("-")[1] == trace_id


def test_the_worker_adds_spans_to_the_trace_without_the_jobs_text(bare, smallest, collector):
    after = Celery(set_as_current=False).signature("webapp.echo")
    with bare.worker(smallest, fault="traced"), bare.api() as url:
        with TracerProvider().get_tracer("app").start_as_current_span("request") as caller:
            result = Client(bare.url).submit("a secret", regex="hidden[a-z]{9}", link=after).get(60)
        trace_id = trace.format_trace_id(caller.get_span_context().trace_id)
        wait_for(lambda: len(spans_in(collector, trace_id)) == 4)
        following = next_message(bare, "celery", priority=0)

        parent = {"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"}
        body = {"input": "a", "max_output_tokens": 2}
        httpx.post(f"{url}/v1/responses", json=body, headers=parent, timeout=60)
        wait_for(lambda: "decode" in spans_in(collector, "ab" * 16))
    spans = spans_in(collector, trace_id)
    job, phases = spans["chat smallest"], [spans[name] for name in ("wait", "prefill", "decode")]
    assert job.parent_span_id.hex() == trace.format_span_id(caller.get_span_context().span_id)
    assert following["traceparent"].split("-")[1:3] == [trace_id, job.span_id.hex()]
    assert {phase.parent_span_id for phase in phases} == {job.span_id}
    ends = [job.start_time_unix_nano, *(phase.end_time_unix_nano for phase in phases)]
    assert [phase.start_time_unix_nano for phase in phases] == sorted(ends)[:-1]
    attributes = {each.key: each.value for each in job.attributes}
    assert attributes["gen_ai.usage.output_tokens"].int_value == result.usage.completion_tokens
    assert not any(word in b"".join(collector) for word in (b"secret", b"hidden"))
