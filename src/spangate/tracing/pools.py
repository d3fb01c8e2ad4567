"""Carries a run and its guard into the pools of `multiprocessing` and `concurrent.futures`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, wraps
from typing import TYPE_CHECKING, Any, Final

from opentelemetry.context import Context, attach, detach, get_current
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from spangate.tracing import threads
from spangate.tracing.live import RUN_KEY, run_in
from spangate.tracing.scope import RunScope

if TYPE_CHECKING:
    from spangate.tracing.scope import Policy

Function = Callable[..., Any]

# By module and class, the methods whose first argument is the function to run.
_SUBMITTING: Final = {
    ("multiprocessing.pool", "Pool"): (
        *("apply_async", "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered"),
    ),
    ("concurrent.futures.process", "ProcessPoolExecutor"): ("submit",),
}


def propagate() -> None:
    """Wrap the pools that have been imported. Importing the others would slow every start."""
    for module, name in _SUBMITTING:
        if hasattr(sys.modules.get(module), name):
            _wrap_pool(module, name)


@cache
def _wrap_pool(module: str, name: str) -> None:
    pool = getattr(sys.modules[module], name)
    for method in _SUBMITTING[module, name]:
        setattr(pool, method, _in_callers_run(getattr(pool, method)))


def _in_callers_run(submit: Function) -> Function:
    @wraps(submit)
    def submit_in_run(pool: Any, /, *args: Any, **kwargs: Any) -> Any:
        if args:
            args = (_task(pool, args[0]), *args[1:])
        elif "func" in kwargs:
            kwargs["func"] = _task(pool, kwargs["func"])
        return submit(pool, *args, **kwargs)

    return submit_in_run


def _task(pool: object, function: Function) -> Function:
    if any(kind.__name__ == "ThreadPool" for kind in type(pool).__mro__):
        return threads.in_current_context(function)
    context = get_current() or threads.inherited() or Context()
    if (run := run_in(context)) is None:
        return function
    headers: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(headers, context)
    policies = run.interceptor.policies() if run.interceptor else ()
    return _TaskOfRun(function, headers, run.run_id, run.case_id, run.trial, run.sampled, policies)


@dataclass(frozen=True)
class _TaskOfRun:
    """A function that joins its run in whichever process it is called."""

    function: Function
    headers: dict[str, str]
    run_id: str
    case_id: str | None
    trial: int | None
    sampled: bool
    policies: tuple[Policy, ...]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if (forked_in := run_in(get_current())) and forked_in.run_id == self.run_id:
            return self.function(*args, **kwargs)
        scope = RunScope(self.run_id, self.case_id, self.trial, sampled=self.sampled)
        if self.policies:
            from spangate.tracing.guard import guard_for

            scope.interceptor = guard_for(*self.policies)
        token = attach(
            TraceContextTextMapPropagator().extract(self.headers, Context({RUN_KEY: scope}))
        )
        try:
            return self.function(*args, **kwargs)
        finally:
            detach(token)
