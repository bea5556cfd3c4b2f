"""Runs the Python in the docs, with a scripted model and free ports."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import REPOSITORY, running
from scripted import ANSWER, KEY, Handler, chat, serving


class Wordy(Handler):
    """It looks the order up, and repeats the result for as many words as its limit allows."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        last = request["messages"][-1]
        reply, _ = chat(answers=last["role"] == "tool")
        if last["role"] == "tool":
            words, room = last["content"].split(), request["max_tokens"] // 2
            message = {"role": "assistant", "content": " ".join(words[:room])}
            reply["choices"][0] |= {"message": message, "finish_reason": "length" if room < len(words) else "stop"}
        self.reply(200, "application/json", json.dumps(reply))


def test_the_tutorial(binary, tmp_path, monkeypatch):
    page = (REPOSITORY / "docs" / "tutorial.md").read_text()
    with serving(Wordy) as model:
        for name, text in re.findall(r"(?s)Save [^`]* as `([\w.]+)`.*?```\w+\n(.*?)```", page):
            (tmp_path / name).write_text(text.replace("https://api.openai.com", model.url))
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        with running(binary, tmp_path / "backstep.yaml", tmp_path / "data") as server:
            variables = os.environ | {
                "PATH": f"{binary.parent}:{Path(sys.executable).parent}:{os.environ['PATH']}",
                "OPENAI_BASE_URL": f"{model.url}/v1",
                "OTEL_EXPORTER_OTLP_ENDPOINT": server.otlp,
                "BACKSTEP_SERVER": server.url,
            }
            # The pause is for people. A busy machine may need longer, and the gate must do without the server.
            script = "".join(re.findall(r"(?s)```sh\n(.*?)```", page))
            script = script.replace("sleep 2", 'until [ -n "$(backstep runs verdict:fail --ids)" ]; do sleep 0.2; done')
            script = script.replace("backstep eval", "env -u BACKSTEP_SERVER backstep eval")
            done = subprocess.run(
                ["bash", "-ec", script], cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=300
            )
            assert done.returncode == 0, done.stdout + done.stderr
            story = r"(?s)truncated_output.*5 of 5.*0 of 5.*The gate failed.*5 passed"
            assert re.search(story, done.stdout), done.stdout


def snippets(page):
    return re.findall(r"(?s)```python\n(.*?)```", (REPOSITORY / "docs" / page).read_text())


def run_python(source, server, model):
    variables = os.environ | {
        "OPENAI_BASE_URL": f"{model.url}/v1",
        "OPENAI_API_KEY": KEY,
        "OTEL_EXPORTER_OTLP_ENDPOINT": server.otlp,
        "BACKSTEP_SERVER": server.url,
    }
    done = subprocess.run([sys.executable, "-c", source], env=variables, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def server(binary, tmp_path_factory):
    """One of its own, since other tests count the runs of the same agent."""
    config = tmp_path_factory.mktemp("config") / "backstep.yaml"
    config.touch()
    with running(binary, config, tmp_path_factory.mktemp("data")) as server:
        yield server


def test_the_sdk_page(server, model):
    agent, tool_forms, test = snippets("sdk-python.md")
    asked = """
call = create(model="gpt-4o-mini", messages=[{"role": "user", "content": "?"}]).choices[0].message.tool_calls[0]
def run_tool(call):
    return call.function.name
"""
    source = "\n".join([agent, asked, tool_forms, "print(result)", test, "test_it_looks_the_order_up()"])
    assert run_python(source, server, model) == f"{ANSWER}\nlookup_order\n"


def test_the_provider_that_frameworks_share(server, model):
    span = """
with trace.get_tracer("mine").start_as_current_span("work") as span:
    print(f"{span.get_span_context().trace_id:032x}")
"""
    run = run_python(snippets("frameworks.md")[0] + span, server, model).strip()
    assert server.call(f"/runs/{run}")["span_count"] == 1
