"""OpenTelemetry spans for each job, named by the GenAI conventions. They hold none of its text."""

import logging
import os
import time
from typing import Any

from mlxq.errors import SetupError
from mlxq.extras import require
from mlxq.result import Result

log = logging.getLogger(__name__)

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
_PROTOCOLS = ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
_SETTINGS = (
    *("max_tokens", "temperature", "top_p", "top_k", "seed"),
    *("presence_penalty", "frequency_penalty"),
)


def job_spans() -> "JobSpans | None":
    """Return None unless OpenTelemetry's own variables ask for traces, and the extra is there."""
    exporter = os.environ.get("OTEL_TRACES_EXPORTER")
    if exporter == "none" or not (exporter or any(map(os.environ.get, _ENDPOINTS))):
        return None
    protocol = next(filter(None, map(os.environ.get, _PROTOCOLS)), "http/protobuf")
    try:
        require("tracing")
        if exporter != "console" and protocol != "http/protobuf":
            raise SetupError(
                f"it sends OTLP only as http/protobuf, and {protocol} is asked for. Set "
                f"{_PROTOCOLS[0]}=http/protobuf, and name the collector's HTTP port"
            )
    except SetupError as error:  # The variables may be meant for other programs.
        log.warning("the worker makes no spans, since %s", error)
        return None
    return JobSpans(to_console=exporter == "console")


class JobSpans:
    """A job's spans are made when it has ended, from its timing, so no step pays for them."""

    def __init__(self, to_console: bool) -> None:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

        resource = Resource.create({"service.name": "mlxq"}).merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource)
        exporter = ConsoleSpanExporter() if to_console else OTLPSpanExporter()
        self._provider.add_span_processor(BatchSpanProcessor(exporter))
        self._tracer = self._provider.get_tracer("mlxq")

    def record(
        self, result: Result, fields: dict[str, Any], waited: float, headers: dict[str, Any]
    ) -> dict[str, Any]:
        """Record a job that has just ended. Return its headers, with its own span as the parent.

        `waited` is the part of its wait that came before the engine had it.
        """
        from opentelemetry import propagate, trace

        timing, ended = result.timing, time.time_ns()

        def at(seconds_in_engine: float) -> int:
            return ended - round(max(0, timing.total - seconds_in_engine) * 1e9)

        parent = propagate.extract({k: v for k, v in headers.items() if isinstance(v, str)})
        attributes = _attributes(result, fields)
        name = f"{attributes['gen_ai.operation.name']} {result.model}"
        sent, admitted = at(-waited), at(timing.queued - waited)
        job = self._tracer.start_span(name, parent, trace.SpanKind.CONSUMER, attributes, None, sent)
        within = trace.set_span_in_context(job, parent)
        phases = [("wait", sent, admitted)]
        if result.usage.prompt_tokens:
            first_token = max(admitted, at(timing.first_token or timing.total))
            phases += [("prefill", admitted, first_token)]
            phases += [("decode", first_token, ended)] if timing.first_token else []
        for phase, start, end in phases:
            self._tracer.start_span(phase, within, start_time=start).end(end)
        if result.error:
            job.set_status(trace.StatusCode.ERROR)
        job.end(ended)
        propagate.inject(headers := dict(headers), within)
        return headers

    def flush(self) -> None:
        self._provider.force_flush()


def _attributes(result: Result, fields: dict[str, Any]) -> dict[str, Any]:
    """The fields may be those of a job that was refused, so only numbers are taken from them."""
    numbers = {
        name: fields[name] for name in _SETTINGS if isinstance(fields.get(name), int | float)
    }
    is_embedding = "input" in fields or result.embeddings
    operation = "text_completion" if fields.get("raw") else "chat"
    return {
        "gen_ai.operation.name": "embeddings" if is_embedding else operation,
        "gen_ai.provider.name": "mlxq",
        "gen_ai.output.type": "json" if fields.get("json_schema") else "text",
        "gen_ai.request.model": result.model,
        **{f"gen_ai.request.{name}": n for name, n in numbers.items() if abs(n) < 2**63},
        "gen_ai.response.id": result.id,
        "gen_ai.response.model": result.model,
        "gen_ai.response.finish_reasons": [result.finish_reason],
        "gen_ai.usage.input_tokens": result.usage.prompt_tokens,
        "gen_ai.usage.cache_read.input_tokens": result.usage.cached_tokens,
        "gen_ai.usage.output_tokens": result.usage.completion_tokens,
        **({"error.type": result.error.code} if result.error else {}),
    }
