"""Wraps a function, coroutine function or generator function in a traced one of the same kind."""

from __future__ import annotations

import inspect
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextlib import nullcontext
from functools import wraps
from types import CoroutineType
from typing import Any

from opentelemetry.context import Context, attach, detach, get_current

from spangate.tracing import state
from spangate.tracing.calls.call import Call, StepSpec
from spangate.tracing.calls.signatures import Signature

Function = Callable[..., Any]


def wrap(function: Function, spec: StepSpec, signature: Signature) -> Function:
    """Return a wrapper that traces each call of the function as a step."""
    body = function if inspect.isroutine(function) else type(function).__call__
    wrapper = _wrap_function
    for is_kind, wrapper_of_kind in (
        (inspect.iscoroutinefunction, _wrap_coroutine),
        (inspect.isgeneratorfunction, _wrap_generator),
        (inspect.isasyncgenfunction, _wrap_async_generator),
    ):
        if is_kind(function) or is_kind(body):
            wrapper = wrapper_of_kind
    return wraps(function)(wrapper(function, spec, signature))


def _end_call(call: Call, result: Any) -> Any:
    if call.run is not None and call.run.interceptor is not None:
        result = call.run.interceptor.returned(call.row, result)
    return call.end_with_result(result)


def _wrap_function(function: Function, spec: StepSpec, signature: Signature) -> Function:
    def traced(*args: Any, **kwargs: Any) -> Any:
        if (pipeline := state.pipeline) is None:
            return function(*args, **kwargs)
        call, context = spec.start(pipeline)
        call.set_input(signature.arguments(args, kwargs))
        token = attach(context)
        try:
            stub = call.begin()
            if call.run is not None and call.run.interceptor is not None:
                args, kwargs = call.run.interceptor.arguments(call.row, args, kwargs)
            result = function(*args, **kwargs) if stub is None else stub.result
            if type(result) is CoroutineType:  # an async function behind a plain wrapper
                return _await_in_span(call, context, result)
            return _end_call(call, result)
        except BaseException as error:
            call.end_with_error(error)
            raise
        finally:
            detach(token)

    return traced


async def _await_in_span(call: Call, context: Context, pending: Awaitable[Any]) -> Any:
    token, abandoned = attach(context), False
    try:
        return _end_call(call, await pending)
    except BaseException as error:
        # The garbage collector closes a coroutine in whatever context it finds itself.
        abandoned = isinstance(error, GeneratorExit) and get_current() is not context
        call.end_with_error(error)
        raise
    finally:
        if not abandoned:
            detach(token)


def _wrap_coroutine(function: Function, spec: StepSpec, signature: Signature) -> Function:
    async def body(call: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        stub = call.begin()
        if call.run is not None and call.run.interceptor is not None:
            args, kwargs = call.run.interceptor.arguments(call.row, args, kwargs)
        return await function(*args, **kwargs) if stub is None else stub.result

    async def traced(*args: Any, **kwargs: Any) -> Any:
        if (pipeline := state.pipeline) is None:
            return await function(*args, **kwargs)
        call, context = spec.start(pipeline)
        call.set_input(signature.arguments(args, kwargs))
        return await _await_in_span(call, context, body(call, args, kwargs))

    return traced


class _GeneratorContext:
    """Makes a generator's span current while its body runs, and only then."""

    def __init__(self, call: Call, context: Context) -> None:
        self._call, self._inner = call, context

    def __enter__(self) -> None:
        self._outer = get_current()
        attach(self._inner)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._inner = get_current()  # the body may have yielded inside a span of its own
        attach(self._outer)
        if isinstance(error, StopIteration | StopAsyncIteration):
            self._call.end_generator(getattr(error, "value", None))
        elif error is not None:
            self._call.end_with_error(error)


def _wrap_generator(function: Function, spec: StepSpec, signature: Signature) -> Function:
    def traced(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        if (pipeline := state.pipeline) is None:
            return (yield from function(*args, **kwargs))
        call, context = spec.start(pipeline)
        call.set_input(signature.arguments(args, kwargs))
        in_span = _GeneratorContext(call, context)
        with in_span:
            stub = call.begin()
            source = function(*args, **kwargs) if stub is None else _iterate(stub.result)
        resume, sent = source.send, None
        while True:
            try:
                with in_span:
                    item = resume(sent)
            except StopIteration as stop:
                return stop.value
            call.add_item(item)
            try:
                resume, sent = source.send, (yield item)
            except BaseException as error:  # `close` too: it throws GeneratorExit
                resume, sent = source.throw, error

    return traced


def _wrap_async_generator(function: Function, spec: StepSpec, signature: Signature) -> Function:
    async def traced(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        call = None
        in_span: Any = nullcontext()
        if (pipeline := state.pipeline) is not None:
            call, context = spec.start(pipeline)
            call.set_input(signature.arguments(args, kwargs))
            in_span = _GeneratorContext(call, context)
        with in_span:
            stub = call and call.begin()
            source = _iterate_async(stub.result) if stub else function(*args, **kwargs)
        step = _first_step(source)
        while True:
            try:
                with in_span:
                    item = await step
            except StopAsyncIteration:
                return
            if call is not None:
                call.add_item(item)
            try:
                step = source.asend((yield item))
            except BaseException as error:
                step = source.athrow(error)

    return traced


def _first_step(source: AsyncGenerator[Any, Any]) -> Awaitable[Any]:
    """Start a generator hidden from the event loop, which would close it along with its wrapper."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda generator: None)
    try:
        return source.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)


def _iterate(items: Any) -> Generator[Any, Any, None]:
    yield from items


async def _iterate_async(items: Any) -> AsyncGenerator[Any, Any]:
    for item in items:
        yield item
