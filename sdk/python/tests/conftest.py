import json
import os
import re
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path
from urllib.request import Request, urlopen

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from scripted import Handler, RefundModel, serving

import backstep

REPOSITORY = Path(__file__).parents[3]
HEADLINE_GRADERS = {"tool_choice", "argument_validity", "stop_correctness"}

for name in list(os.environ):
    if re.match("OTEL_|OPENAI_|ANTHROPIC_|BACKSTEP_(?!ENGINE$)", name):
        del os.environ[name]
os.environ["no_proxy"] = "127.0.0.1"


@pytest.fixture(autouse=True)
def no_recorder():
    backstep.join(trace.NoOpTracerProvider())
    yield
    assert trace.get_current_span() is trace.INVALID_SPAN


class Spans:
    def __init__(self):
        self.exporter, self.provider = InMemorySpanExporter(), TracerProvider()
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))

    def all(self):
        return self.exporter.get_finished_spans()

    def __getitem__(self, name):
        [span] = [span for span in self.all() if span.name == name]
        return span

    def parents(self):
        names = {span.context.span_id: span.name for span in self.all()}
        return {span.name: span.parent and names[span.parent.span_id] for span in self.all()}


@pytest.fixture
def spans(no_recorder):
    """The spans of an application's own provider, which the SDK has joined."""
    spans = Spans()
    backstep.join(spans.provider)
    return spans


def passed(run):
    return {grade["grader"] for grade in run["grades"] if grade["verdict"] == "VERDICT_PASS"}


class Server:
    def __init__(self, announcement):
        self.url, self.otlp = (re.search(rf"{label} +(\S+)", announcement)[1] for label in ["Dashboard", "OTLP/HTTP"])

    def call(self, path, body=None):
        with urlopen(Request(f"{self.url}/api/v1{path}", body and json.dumps(body).encode()), timeout=60) as reply:
            return json.load(reply)


@pytest.fixture(scope="session")
def binary():
    path = REPOSITORY / ".build" / "python" / "backstep"
    subprocess.run(["go", "build", "-o", path, "./cmd/backstep"], cwd=REPOSITORY, check=True)
    return path


@pytest.fixture(scope="session")
def refund_model():
    with serving(RefundModel) as model:
        yield model


@pytest.fixture(scope="session")
def server(binary, model, refund_model, tmp_path_factory):
    config = tmp_path_factory.mktemp("config") / "backstep.yaml"
    provider = {"name": "scripted", "api": "openai-chat", "base_url": f"{refund_model.url}/v1", "models": ["*"]}
    full = {"openai-chat": "full-chat", "openai-responses": "full-responses", "anthropic": "full-anthropic"}
    others = [{"name": api, "api": api, "base_url": f"{model.url}/v1", "models": [name]} for api, name in full.items()]
    config.write_text(json.dumps({"providers": [*others, provider]}))
    with running(binary, config, tmp_path_factory.mktemp("data")) as server:
        yield server


@contextmanager
def running(binary, config, data):
    ports = [f"--{name}-addr=127.0.0.1:0" for name in ["http", "grpc", "otlp-http", "otlp-grpc"]]
    command = [binary, "serve", "--config", config, "--data", data, *ports]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        # The first start may have to fetch the engine.
        watchdog = threading.Timer(600, process.kill)
        watchdog.start()
        try:
            announcement = ""
            while "Dashboard" not in announcement or "OTLP/HTTP" not in announcement:
                line = process.stdout.readline()
                assert line, "the server exited before it was ready"
                announcement += line
            watchdog.cancel()
            yield Server(announcement)
        finally:
            watchdog.cancel()
            process.terminate()


@pytest.fixture
def recorded(server, no_recorder):
    """Runs an agent's work against the real server, and returns the run as its API has it."""
    provider = backstep.setup(endpoint=server.otlp, service_name="shop")

    def recorded(work):
        with backstep.agent("support", input="Where is order 7?", conversation_id="c1", user_id="u1") as run:
            trace_id = trace.get_current_span().get_span_context().trace_id
            run.record(work())
        assert provider.force_flush()
        return server.call(f"/runs/{trace_id:032x}")

    yield recorded
    provider.shutdown()


@pytest.fixture(scope="session")
def model():
    with serving(Handler) as model:
        yield model


@pytest.fixture(scope="session")
def model_url(model):
    return model.url
