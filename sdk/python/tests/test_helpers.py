import asyncio
import contextvars
import functools
import inspect
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor

import backstep


def mark(name):
    with backstep.plan(name):
        pass


def test_a_decorator_records_arguments_by_name(spans):
    class Shop:
        @backstep.tool
        def find(self, order, *more, page=1, **filters):
            """Finds an order."""
            return {"order": order}

    with backstep.agent("a"):
        assert Shop().find(7, 8, 9, late=True) == {"order": 7}
    recorded = spans["execute_tool find"].attributes
    assert recorded["gen_ai.tool.call.arguments"] == '{"order":7,"more":[8,9],"late":true}'
    assert recorded["gen_ai.tool.call.result"] == '{"order":7}'
    assert (Shop.find.__doc__, next(iter(inspect.signature(Shop().find).parameters))) == ("Finds an order.", "order")


@pytest.mark.parametrize(
    ("helper", "result", "key", "value"),
    [
        (backstep.plan, "Think.", "backstep.plan.text", "Think."),
        (backstep.plan, ["a", "b"], "backstep.plan.steps", ("a", "b")),
        (backstep.critique, True, "backstep.critique.passed", True),
        (backstep.critique, {"ok": 1}, "backstep.critique.feedback", '{"ok":1}'),
        (backstep.route, "small", "backstep.routing.decision", "small"),
        (backstep.approve, False, "backstep.approval.granted", False),
        (backstep.approve, "no", "backstep.approval.granted", None),
        (backstep.retrieve, [], "gen_ai.retrieval.query.text", "refunds"),
        (backstep.tool, None, "gen_ai.tool.call.result", "null"),
    ],
)
def test_plain_results(spans, helper, result, key, value):
    with backstep.agent("a"):
        assert helper("step")(lambda limit, query: result)(3, "refunds") is result
    assert spans.all()[0].attributes.get(key) == value


def test_concurrent_tasks_keep_their_own_steps(spans):
    shared = backstep.tool("shared")

    async def work(name, turns):
        async with backstep.agent(name), shared as step:
            for _ in range(turns):
                await asyncio.sleep(0)
            step.record(name)

    @backstep.agent
    async def both():
        await asyncio.gather(work("first", 1), work("second", 3))

    assert inspect.iscoroutinefunction(both)
    asyncio.run(both())
    tools = [span for span in spans.all() if span.name == "execute_tool shared"]
    for name, tool in zip(["first", "second"], tools, strict=True):
        assert tool.attributes["gen_ai.tool.call.result"] == name
        assert tool.parent.span_id == spans[f"invoke_agent {name}"].context.span_id
        assert spans.parents()[f"invoke_agent {name}"] == "invoke_agent both"


def test_an_async_function_behind_a_plain_one(spans):
    async def answer(question):
        await asyncio.sleep(0)
        mark("inner")
        return "Yes."

    hidden = functools.wraps(answer)(lambda question: answer(question))
    assert asyncio.run(backstep.agent(hidden)("Well?")) == "Yes."
    assert spans.parents()["plan inner"] == "invoke_agent answer"
    assert "Yes." in spans["invoke_agent answer"].attributes["gen_ai.output.messages"]


def raising(error):
    def plain():
        raise error

    async def coroutine():
        raise error

    def generator():
        yield "a"
        raise error

    async def async_generator():
        yield "a"
        raise error

    def block():
        with backstep.agent("a"):
            raise error

    def drive(awaitable):
        awaitable.send(None)

    async def drain(items):
        return [item async for item in items]

    decorate = backstep.agent("a")
    return [
        decorate(plain),
        lambda: drive(decorate(coroutine)()),
        lambda: list(decorate(generator)()),
        lambda: drive(drain(decorate(async_generator)())),
        block,
    ]


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize("form", range(5))
@pytest.mark.parametrize(
    ("error", "error_type"),
    [
        (ValueError("bad"), "ValueError"),
        (Unprintable(), "test_helpers.Unprintable"),
        (TimeoutError(), "timeout"),
        (asyncio.CancelledError(), "cancelled"),
        (KeyboardInterrupt(), "cancelled"),
        (SystemExit(3), "SystemExit"),
        (SystemExit(0), None),
    ],
)
def test_the_agents_exception_passes_unchanged(spans, form, error, error_type):
    with pytest.raises(BaseException) as caught:
        raising(error)[form]()
    assert caught.value is error
    span = spans["invoke_agent a"]
    assert (span.attributes.get("error.type"), span.status.is_ok) == (error_type, error_type is None)


def test_a_class_is_found_through_causes():
    denied, outer, ring = backstep.classify(PermissionError(), "denied"), RuntimeError(), RuntimeError()
    outer.__cause__, ring.__cause__ = denied, ring
    assert [backstep.class_of(error) for error in [denied, outer, ring]] == ["denied", "denied", None]
    assert backstep.class_of(backstep.classify(outer, "missing_input")) == "missing_input"


def test_a_generators_step_is_current_only_while_it_runs(spans):
    @backstep.agent
    def talk():
        with backstep.tool("slow"):
            reply = yield "It has "
            mark("inner")
        try:
            yield reply
        except KeyError:
            yield "."
        return 7

    # A web framework may resume it in another thread each time.
    def elsewhere(resume, *args):
        with ThreadPoolExecutor() as pool:
            return pool.submit(contextvars.copy_context().run, resume, *args).result()

    talking = talk()
    assert next(talking) == "It has "
    assert trace.get_current_span() is trace.INVALID_SPAN
    assert (elsewhere(talking.send, "shipped"), talking.throw(KeyError())) == ("shipped", ".")
    with pytest.raises(StopIteration, match="7"):
        next(talking)
    assert spans.parents() == {
        "invoke_agent talk": None,
        "execute_tool slow": "invoke_agent talk",
        "plan inner": "execute_tool slow",
    }
    assert '"It has shipped."' in spans["invoke_agent talk"].attributes["gen_ai.output.messages"]


@pytest.mark.parametrize("closing", ["sync", "async", "at shutdown"])
def test_an_abandoned_generator_cleans_up_and_is_cancelled(spans, closing, caplog):
    cleaned = []

    @backstep.tool("pages")
    def pages():
        try:
            yield from [1, 2]
        finally:
            cleaned.append(True)

    @backstep.tool("pages")
    async def async_pages():
        try:
            yield 1
            yield 2
        finally:
            await asyncio.sleep(0)
            cleaned.append(True)

    @backstep.agent("a")
    async def work():
        if closing == "sync":
            return next(pages())
        reading = async_pages()
        await anext(reading)
        return await reading.aclose() if closing == "async" else reading

    with asyncio.Runner() as runner:
        kept = runner.run(work())
    del kept
    recorded = spans["execute_tool pages"].attributes
    assert (cleaned, recorded["error.type"], recorded["gen_ai.tool.call.result"]) == ([True], "cancelled", "[1]")
    assert caplog.text == ""


def test_a_step_with_one_result_refuses_a_generator():
    with pytest.raises(TypeError, match="a critique step has one result, so judge cannot be a generator"):

        @backstep.critique
        def judge():
            yield True


def test_outside_a_run_helpers_only_do_the_work(spans):
    assert backstep.tool(lambda: 7)() == 7
    with backstep.model_call({"model": "m"}) as call:
        assert call.record("text") == "text"
    backstep.state({})
    backstep.retry()
    backstep.stop("completed")
    assert spans.all() == ()


def test_state_between_steps_is_taken_at_once_and_bounded(spans):
    with backstep.agent("a"):
        snapshot = {"cart": []}
        backstep.state(snapshot)
        snapshot["cart"].append("x" * (7 << 20))
        for _ in range(6):
            backstep.state(snapshot)
    run = spans["invoke_agent a"]
    assert json.loads(run.events[0].attributes["backstep.state"]) == {"cart": []}
    assert (len(run.events), run.attributes["backstep.truncated"]) == (5, True)


@pytest.mark.parametrize("hook", ["on_start", "on_end"])
def test_a_broken_provider_does_not_reach_the_agent(spans, caplog, hook):
    spans.provider.add_span_processor(type("Broken", (SpanProcessor,), {hook: lambda *_, **__: 1 / 0})())
    assert backstep.agent(lambda: backstep.tool(lambda: 7)())() == 7
    assert "ZeroDivisionError" in caplog.text
