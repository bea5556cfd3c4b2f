"""Makes one kind of step a decorator and a context manager, sync and async."""

import functools
import inspect
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextlib import suppress
from types import TracebackType
from typing import Any, TypeVar, cast

from ._step import Span, Step, open_spans

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)
Begin = Callable[[tuple[Any, ...], dict[str, Any]], Span]


class Helper:
    """What a helper such as `tool("search")` returns."""

    def __init__(self, kind: type[Span], name: str, given: dict[str, Any]) -> None:
        self._kind = kind
        self._name = name
        self._given = given
        self._entered: list[Span] = []

    def __enter__(self) -> Step:
        span = self._kind(self._name, self._given)
        span.start()
        span.enter()
        self._entered.append(span)
        return Step(span)

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, at: TracebackType | None) -> None:
        # Several tasks may be inside one helper at once.
        span = next((span for span in open_spans() if span in self._entered), self._entered[-1])
        self._entered.remove(span)
        span.leave()
        span.end(error)

    async def __aenter__(self) -> Step:
        return self.__enter__()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, at: TracebackType | None
    ) -> None:
        self.__exit__(kind, error, at)

    def __call__(self, function: F) -> F:
        """Records each call of the function as a step, with its arguments and its result."""
        name = self._name or getattr(function, "__name__", type(function).__name__)
        signature = None
        with suppress(ValueError):
            signature = inspect.signature(function)

        def begin(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Span:
            span = self._kind(name, self._given)
            span.start(lambda: _by_name(signature, args, kwargs))
            return span

        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            if not self._kind.streams:
                raise TypeError(f"a {self._kind.operation} step has one result, so {name} cannot be a generator")
            wrap = _wrap_generator if inspect.isgeneratorfunction(function) else _wrap_async_generator
        else:
            wrap = _wrap_coroutine if inspect.iscoroutinefunction(function) else _wrap_function
        return cast(F, functools.wraps(function)(wrap(function, begin)))


def helper(kind: type[Span], name: str | Function, /, **given: Any) -> Any:
    """Returns a Helper or, for a decorator without parentheses, the decorated function."""
    return Helper(kind, "", given)(name) if callable(name) else Helper(kind, name, given)


def _by_name(signature: inspect.Signature | None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Names a call's arguments as a model would, leaving out self and cls."""
    named: dict[str, Any] = {}
    for place, parameter in enumerate(list(signature.parameters.values())[: len(args)] if signature else []):
        if parameter.kind is parameter.VAR_POSITIONAL:
            named[parameter.name] = args[place:]
            break
        if place > 0 or parameter.name not in ("self", "cls"):
            named[parameter.name] = args[place]
    return named | kwargs


def _wrap_function(function: Function, begin: Begin) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        span = begin(args, kwargs)
        try:
            with span.resumed():
                result = function(*args, **kwargs)
        except BaseException as error:
            span.end(error)
            raise
        # Other decorators often hide an async function in a plain one.
        return _await(span, lambda: result) if inspect.iscoroutine(result) else span.returned(result)

    return wrapper


def _wrap_coroutine(function: Function, begin: Begin) -> Function:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        return await _await(begin(args, kwargs), lambda: function(*args, **kwargs))

    return wrapper


async def _await(span: Span, work: Callable[[], Awaitable[Any]]) -> Any:
    try:
        with span.resumed():
            result = await work()
    except BaseException as error:
        span.end(error)
        raise
    return span.returned(result)


# A generator's step is current only while the generator runs, and not while its consumer does.


def _wrap_generator(function: Function, begin: Begin) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        span = begin(args, kwargs)
        try:
            generator = function(*args, **kwargs)
            resume, value = generator.send, None
            while True:
                with span.resumed():
                    try:
                        item = resume(value)
                    except StopIteration as done:
                        result = done.value
                        break
                span.item(item)
                try:
                    resume, value = generator.send, (yield item)
                except BaseException as thrown:
                    resume, value = generator.throw, thrown
        except BaseException as error:
            span.end(error)
            raise
        span.end()
        return result

    return wrapper


def _wrap_async_generator(function: Function, begin: Begin) -> Function:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        span = begin(args, kwargs)
        try:
            generator = function(*args, **kwargs)
            pending = _first_step(generator)
            while True:
                with span.resumed():
                    try:
                        item = await pending
                    except StopAsyncIteration:
                        break
                span.item(item)
                try:
                    pending = generator.asend((yield item))
                except BaseException as thrown:
                    pending = generator.athrow(thrown)
        except BaseException as error:
            span.end(error)
            raise
        span.end()

    return wrapper


def _first_step(generator: AsyncGenerator[Any, Any]) -> Awaitable[Any]:
    """Hides the generator from the event loop, which would close it and its wrapper at the same time."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return generator.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)
