"""Carries the current span into other threads, which Python starts with an empty context."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, wraps
from typing import Any, Final

from opentelemetry.context import Context, attach, detach, get_current
from opentelemetry.trace import get_current_span

from spangate.tracing import state

_STARTED_IN: Final = "_spangate_context"  # an attribute of the thread
# Not empty, so that the task is not taken for the work of the run that happens to be open.
_OUTSIDE_RUNS: Final = Context({"spangate.outside_runs": True})


def inherited_context() -> Context | None:
    """The context that started this thread, while its span lasts: a worker may outlive a run."""
    context = threading.current_thread().__dict__.get(_STARTED_IN)
    return context if context and get_current_span(context).is_recording() else None


def bind_current_context(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function as a task for a pool's thread, which runs it under the caller's span."""
    context = get_current() or inherited_context() or Context()
    if not context and state.open_runs and not (state.pipeline and state.pipeline.outer_context):
        context = _OUTSIDE_RUNS

    def task(*args: Any, **kwargs: Any) -> Any:
        threading.current_thread().__dict__.pop(_STARTED_IN, None)  # a pool serves many runs
        token = attach(context)
        try:
            return function(*args, **kwargs)
        finally:
            detach(token)

    return task


@cache
def patch_threads() -> None:
    """Only OpenTelemetry's context crosses; the application's context variables stay apart."""
    submit: Callable[..., Any] = ThreadPoolExecutor.submit
    start = threading.Thread.start

    @wraps(submit)
    def submit_in_context(
        pool: ThreadPoolExecutor, function: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        if type(pool).__name__ == "InterpreterPoolExecutor":  # its tasks must pickle
            return submit(pool, function, *args, **kwargs)
        return submit(pool, bind_current_context(function), *args, **kwargs)

    @wraps(start)
    def start_in_context(thread: threading.Thread) -> None:
        if context := get_current() or inherited_context():
            thread.__dict__[_STARTED_IN] = context
        start(thread)

    ThreadPoolExecutor.submit = submit_in_context  # type: ignore[method-assign,assignment]
    threading.Thread.start = start_in_context  # type: ignore[method-assign,assignment]
