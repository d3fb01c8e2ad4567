"""Finds the current run in OpenTelemetry's context, and carries that context into threads."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, wraps
from typing import Any, Final

from opentelemetry.context import Context, attach, detach, get_current
from opentelemetry.trace import INVALID_SPAN, get_current_span, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from spangate.tracing import state
from spangate.tracing.state import RunState

RUN_KEY: Final = "spangate.run"
(SPAN_KEY,) = set_span_in_context(INVALID_SPAN, Context())

_THREAD_ATTRIBUTE: Final = "_spangate_context"  # the context in which a thread was started
# Not empty, so that a task is not attributed to whichever run happens to be open.
_OUTSIDE_RUNS: Final = Context({"spangate.outside_runs": True})


def find_run(context: Context) -> RunState | None:
    """Return the run that a context is inside, if any."""
    run: Any = context.get(RUN_KEY)
    if run is None:  # `use_span` can carry one of our spans into another context
        span: Any = context.get(SPAN_KEY)
        run = span.run if getattr(span, "is_ours", False) is True else None
    return run  # type: ignore[no-any-return]


def current_context() -> Context:
    """Return the current context or, as threads start with none, the one that started this thread.

    A worker thread may outlive a run, so the inherited context counts only while its span is open.
    """
    if context := get_current():
        return context
    inherited: Context | None = threading.current_thread().__dict__.get(_THREAD_ATTRIBUTE)
    return inherited if inherited and get_current_span(inherited).is_recording() else context


def remote_context(traceparent: str, tracestate: str = "") -> Context:
    """Return the current context, baggage included, under the remote span in these W3C headers."""
    here = get_current_span().get_span_context()
    if f"-{here.trace_id:032x}-" in traceparent:  # a propagator has read the same request
        tracestate = tracestate or here.trace_state.to_header()
    outside = set_span_in_context(INVALID_SPAN, Context({**get_current(), RUN_KEY: None}))
    headers = {"traceparent": traceparent, "tracestate": tracestate}
    return TraceContextTextMapPropagator().extract(headers, outside)


def to_headers(context: Context) -> dict[str, str]:
    """Return the W3C headers that put another process's spans under this context's span."""
    headers: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(headers, context)
    return headers


def bind_current_context(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function so that a pool's thread runs it under the caller's span."""
    context = current_context()
    if not context and state.open_runs and not (state.pipeline and state.pipeline.outer_context):
        context = _OUTSIDE_RUNS

    def task(*args: Any, **kwargs: Any) -> Any:
        threading.current_thread().__dict__.pop(_THREAD_ATTRIBUTE, None)  # a pool serves many runs
        token = attach(context)
        try:
            return function(*args, **kwargs)
        finally:
            detach(token)

    return task


@cache
def patch_threads() -> None:
    """Make threads and thread pools inherit OpenTelemetry's context, but no other variables."""
    submit: Callable[..., Any] = ThreadPoolExecutor.submit
    start = threading.Thread.start

    @wraps(submit)
    def submit_in_context(
        pool: ThreadPoolExecutor, function: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        if type(pool).__name__ == "InterpreterPoolExecutor":  # its tasks must be picklable
            return submit(pool, function, *args, **kwargs)
        return submit(pool, bind_current_context(function), *args, **kwargs)

    @wraps(start)
    def start_in_context(thread: threading.Thread) -> None:
        if context := current_context():
            thread.__dict__[_THREAD_ATTRIBUTE] = context
        start(thread)

    ThreadPoolExecutor.submit = submit_in_context  # type: ignore[method-assign,assignment]
    threading.Thread.start = start_in_context  # type: ignore[method-assign,assignment]
