"""Records an agent's steps as OpenTelemetry spans, for Backstep.

Each helper for a step is a decorator and a context manager, sync and async. None of them changes
what the agent returns or raises.
"""

from ._errors import class_of, classify
from ._model import model_call
from ._setup import join, setup
from ._step import Step, retry, state
from ._steps import (
    Approval,
    Choice,
    Document,
    Outline,
    Verdict,
    agent,
    approve,
    critique,
    plan,
    retrieve,
    route,
    stop,
    tool,
)

__all__ = [
    "Approval",
    "Choice",
    "Document",
    "Outline",
    "Step",
    "Verdict",
    "agent",
    "approve",
    "class_of",
    "classify",
    "critique",
    "join",
    "model_call",
    "plan",
    "retrieve",
    "retry",
    "route",
    "setup",
    "state",
    "stop",
    "tool",
]
