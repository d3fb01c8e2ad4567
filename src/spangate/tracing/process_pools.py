"""Carries a run and its guard into the pools of `multiprocessing` and `concurrent.futures`."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, wraps
from importlib import import_module
from typing import TYPE_CHECKING, Any, Final, NamedTuple

from opentelemetry.context import Context, attach, detach, get_current
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from spangate.redaction import get_default_redactor
from spangate.tracing import lifecycle, state
from spangate.tracing.output.pipeline import Pipeline
from spangate.tracing.output.store_writer import StoreWriter
from spangate.tracing.propagation import (
    RUN_KEY,
    bind_current_context,
    current_context,
    find_run,
    to_headers,
)
from spangate.tracing.state import RunState

if TYPE_CHECKING:
    from spangate.otlp.destination import Destination
    from spangate.tracing.output.store_writer import Tier
    from spangate.tracing.state import GuardPolicy

MAX_FLUSH_S: Final = 1.0

Function = Callable[..., Any]

# By module and class, the methods whose first argument is the function to run.
_SUBMIT_METHODS: Final = {
    ("multiprocessing.pool", "Pool"): (
        *("apply_async", "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered"),
    ),
    ("concurrent.futures.process", "ProcessPoolExecutor"): ("submit",),
}


@cache
def patch_process_pools() -> None:
    """Make tasks in process pools join the run that submits them.

    The pools are imported here, since a program may import one only inside its run.
    """
    for (module, name), methods in _SUBMIT_METHODS.items():
        with suppress(ImportError):  # this Python has no processes
            pool = getattr(import_module(module), name)
            for method in methods:
                setattr(pool, method, _wrap_submit(getattr(pool, method)))


def _wrap_submit(submit: Function) -> Function:
    @wraps(submit)
    def submit_in_run(pool: Any, /, *args: Any, **kwargs: Any) -> Any:
        if args:
            args = (_bind_task(pool, args[0]), *args[1:])
        elif "func" in kwargs:
            kwargs["func"] = _bind_task(pool, kwargs["func"])
        return submit(pool, *args, **kwargs)

    return submit_in_run


def _bind_task(pool: object, function: Function) -> Function:
    if any(kind.__name__ == "ThreadPool" for kind in type(pool).__mro__):
        return bind_current_context(function)
    context = current_context()
    if (run := find_run(context)) is None:
        return function
    policies = run.interceptor.policies() if run.interceptor else ()
    identity = run.run_id, run.case_id, run.trial
    return _RunTask(
        function, to_headers(context), *identity, run.sampled, policies, _describe_outputs()
    )


class _Outputs(NamedTuple):
    """Where a process's spans go, in a form that can be sent to another."""

    store: tuple[type[StoreWriter], Any, Tier] | None
    destination: Destination | None
    export_tier: Tier


def _describe_outputs() -> _Outputs | None:
    pipeline = state.pipeline
    if pipeline is None or not (pipeline.store or pipeline.sender):
        return None
    # A worker lacks the patterns that `configure` was given, so then it keeps no payload.
    same_redactor, store = pipeline.redactor is get_default_redactor(), pipeline.store
    return _Outputs(
        (type(store), store.location, store.tier if same_redactor else "meta") if store else None,
        pipeline.sender.destination if pipeline.sender else None,
        pipeline.export_tier if same_redactor else "meta",
    )


class _WorkerPipeline(Pipeline):
    """Sends the spans of a worker that never called `configure` where its caller's go."""

    def __init__(self, outputs: _Outputs) -> None:
        store = outputs.store[0](*outputs.store[1:]) if outputs.store else None
        super().__init__(get_default_redactor(), store, outputs.destination, outputs.export_tier)
        self.outputs = outputs


def _use_outputs(outputs: _Outputs) -> None:
    """In a worker: start tracing as its caller does, unless it has outputs of its own."""
    lifecycle.ensure_started()
    if (current := state.pipeline) is None:
        return
    if isinstance(current, _WorkerPipeline):
        if current.outputs == outputs:
            return
    elif current.sender or (current.store and current.store.location != os.devnull):
        return  # a pool that the runner's agent starts at import has only the null device
    state.pipeline = _WorkerPipeline(outputs)
    current.shutdown()


@dataclass(frozen=True)
class _RunTask:
    """A function that joins its run in whichever process it is called."""

    function: Function
    headers: dict[str, str]
    run_id: str
    case_id: str | None
    trial: int | None
    sampled: bool
    policies: tuple[GuardPolicy, ...]
    outputs: _Outputs | None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if (forked_in := find_run(get_current())) and forked_in.run_id == self.run_id:
            return self.function(*args, **kwargs)
        if self.outputs:
            _use_outputs(self.outputs)
        run = RunState(self.run_id, self.case_id, self.trial, sampled=self.sampled)
        if self.policies:
            from spangate.tracing.guard import build_guard

            run.interceptor = build_guard(*self.policies)
        token = attach(
            TraceContextTextMapPropagator().extract(self.headers, Context({RUN_KEY: run}))
        )
        try:
            return self.function(*args, **kwargs)
        finally:
            detach(token)
            if isinstance(state.pipeline, _WorkerPipeline) and state.pipeline.store is None:
                state.pipeline.flush(MAX_FLUSH_S)  # the pool may end this process without notice
