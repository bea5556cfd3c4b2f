import socket
import threading

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExporter, SpanExportResult
from test_server import run_python

import backstep
from backstep import _queue
from backstep._setup import traces_url


def test_the_endpoint(monkeypatch):
    assert traces_url(None) == "http://127.0.0.1:4318/v1/traces"
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", " https://a.example/otlp/ ")
    assert traces_url(None) == "https://a.example/otlp/v1/traces"
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "https://b.example/in")
    assert traces_url(None) == "https://b.example/in"
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    assert traces_url("http://c.example/v1/traces") == "http://c.example/v1/traces"
    with pytest.raises(ValueError, match="set to grpc"):
        traces_url(None)
    with pytest.raises(ValueError, match="'localhost:4318' is not a URL"):
        backstep.setup(endpoint="localhost:4318")


@pytest.mark.parametrize(("name", "value"), [("OTEL_SDK_DISABLED", "TRUE"), ("OTEL_TRACES_EXPORTER", "none")])
def test_recording_can_be_turned_off(monkeypatch, server, name, value):
    monkeypatch.setenv(name, value)
    backstep.setup(endpoint=server.otlp)
    assert backstep.agent(lambda: trace.get_current_span().is_recording())() is False


def test_headers_and_the_service_name_arrive(monkeypatch, server):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "from-variable")
    provider = backstep.setup(endpoint=server.otlp, headers={"Backstep-Project": "other"})
    trace_id = backstep.agent(lambda: trace.get_current_span().get_span_context().trace_id)()
    provider.shutdown()
    assert server.call(f"/runs/{trace_id:032x}?project=other")["service"] == "from-variable"
    assert isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


def test_a_joined_run_is_part_of_the_applications_trace(spans):
    with spans.provider.get_tracer("app").start_as_current_span("request"), backstep.agent("a"):
        backstep.stop("completed")
    assert spans.parents() == {"request": None, "invoke_agent a": "request", "stop": "invoke_agent a"}


def test_another_providers_spans_leave_no_hole(spans, server):
    provider = backstep.setup(endpoint=server.otlp)
    provider.add_span_processor(SimpleSpanProcessor(spans.exporter))
    foreign = TracerProvider().get_tracer("app")
    with foreign.start_as_current_span("request") as request:
        backstep.stop("error")
        with backstep.agent("a"), foreign.start_as_current_span("query"):
            backstep.stop("completed")
    assert spans.parents() == {"invoke_agent a": None, "stop": "invoke_agent a"}
    assert spans["invoke_agent a"].links[0].context == request.get_span_context()
    provider.shutdown()


def test_a_server_that_hangs_does_not_hold_the_agent_or_its_exit():
    code = "import backstep; backstep.setup(); print(backstep.agent(lambda: 'done')())"
    with socket.create_server(("127.0.0.1", 0)) as silent:
        endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}"
        done = run_python(code, OTEL_EXPORTER_OTLP_ENDPOINT=endpoint, OTEL_EXPORTER_OTLP_TIMEOUT="3600")
    assert (done.returncode, done.stdout) == (0, "done\n")
    assert done.stderr == "spans did not reach Backstep: 0 lost, 1 not yet sent\n"


class Held(SpanExporter):
    def __init__(self, result):
        self.result, self.released, self.spans = result, threading.Event(), 0

    def export(self, spans):
        self.released.wait()
        self.spans += len(spans)
        return self.result


@pytest.mark.parametrize(
    ("max_spans", "size", "result", "sent", "lost"),
    [
        (4, 1, SpanExportResult.SUCCESS, 4, 6),
        (99, 30_000, SpanExportResult.SUCCESS, 3, 7),
        (99, 1, SpanExportResult.FAILURE, 10, 10),
    ],
)
def test_the_queue_is_bounded_and_counts_its_losses(monkeypatch, caplog, max_spans, size, result, sent, lost):
    monkeypatch.setattr(_queue, "_MAX_BYTES", 100_000)
    exporter, provider = Held(result), TracerProvider()
    provider.add_span_processor(_queue.Queue(lambda: exporter, max_spans))
    backstep.join(provider)
    for _ in range(10):
        backstep.agent(lambda: "x" * size)()
    exporter.released.set()
    assert (provider.force_flush(), exporter.spans) == (False, sent)
    assert f"{lost} lost, 0 not yet sent" in caplog.text
    assert provider.force_flush()
    provider.shutdown()
