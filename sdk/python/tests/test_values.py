import dataclasses
import datetime
import decimal
import enum
import json

import pydantic
import pytest

import backstep

MIB = 1 << 20


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Order:
    day: datetime.date
    total: decimal.Decimal


class Customer(pydantic.BaseModel):
    name: str


class Broken:
    def model_dump(self, **_):
        raise RuntimeError("no")


def ring():
    items = []
    items.append(items)
    return items


def deep():
    items = []
    for _ in range(100_000):
        items = [items]
    return items


@pytest.fixture
def record(spans):
    def record(value):
        with backstep.agent("a"), backstep.tool("t") as step:
            assert step.record(value) is value
        recorded = spans["execute_tool t"].attributes
        return recorded["gen_ai.tool.call.result"], recorded.get("backstep.truncated", False)

    return record


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ('{"a":1}{', '{"a":1}{'),
        (b"a\xffb", "a\ufffdb"),
        (["é<\udc00", 2**70, b"ab"], '["é<\ufffd",1180591620717411303424,"YWI="]'),
        (Order(datetime.date(2026, 1, 2), decimal.Decimal("0.10")), '{"day":"2026-01-02","total":"0.10"}'),
        ({1: Customer(name="x"), "tags": {Colour.RED}}, '{"1":{"name":"x"},"tags":["red"]}'),
    ],
    ids=range(5),
)
def test_values_that_are_kept(record, value, text):
    assert record(value) == (text, False)


@pytest.mark.parametrize(
    ("make", "start"),
    [
        (object, '"[object not recorded: it has no form in JSON]"'),
        (lambda: {"id": 7, "db": Broken()}, '{"id":7,"db":"[Broken not recorded: no]"}'),
        (lambda: iter([1]), '"[list_iterator not recorded'),
        (lambda: [float("nan")], '"[list not recorded: Out of range'),
        (lambda: {(1, 2): 3}, '"[dict not recorded: keys must be'),
        (ring, '"[list not recorded: Circular'),
        (deep, '"[list not recorded: '),
        (lambda: ["x" * 1000] * 9000, '"[list not recorded: 9027001 bytes is over the limit'),
    ],
)
def test_values_that_are_replaced(record, make, start):
    text, truncated = record(make())
    assert text.startswith(start) and truncated and json.loads(text)


def test_long_text_is_cut_between_characters(record):
    text, truncated = record("a" + "é" * (5 * MIB))
    assert truncated and len(text.encode()) <= 8 * MIB and text.endswith("é…[truncated 2097218 bytes]")


def test_large_json_keeps_its_shape(record):
    text, truncated = record({"id": 2**63 + 1, "pages": ["x" * 9 * MIB, "short"]})
    kept = json.loads(text)
    assert truncated and (kept["id"], kept["pages"][1]) == (2**63 + 1, "short") and len(text) < 17_000


def test_names_and_messages_are_cut(spans):
    with pytest.raises(ValueError, match="m"), backstep.agent("n" * 5000):
        raise ValueError("m" * MIB)
    [span] = spans.all()
    assert max(len(span.name), len(span.attributes["gen_ai.agent.name"])) <= 1024
    assert len(span.status.description) <= 64 << 10
