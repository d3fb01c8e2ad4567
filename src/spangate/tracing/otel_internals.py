"""Wraps every private OpenTelemetry name that tracing uses.

Any release may remove one. Tracing then goes on without it, and warns once about the effect.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, Final

from opentelemetry import context, trace

_MISSING: Final[Any] = object()


def _read(owner: object, name: str, consequence: str) -> Any:
    """Return a private attribute, or warn and return _MISSING."""
    value = getattr(owner, name, _MISSING)
    if value is _MISSING:
        _warn(name, consequence)
    return value


@cache
def _warn(name: str, consequence: str) -> None:
    logging.getLogger("spangate").warning(
        "This release of OpenTelemetry has no %s, so %s. Upgrade spangate, or install an earlier "
        "opentelemetry-api and opentelemetry-sdk.",
        name,
        consequence,
    )


def set_replaceable_provider(provider: trace.TracerProvider) -> None:
    """Make `provider` global, without using up the one call that `set_tracer_provider` allows."""
    consequence = "frameworks' spans are recorded only once you set a tracer provider"
    if _read(trace, "_TRACER_PROVIDER", consequence) is not _MISSING:
        trace._TRACER_PROVIDER = provider


def after_provider_is_set(callback: Callable[[], None]) -> None:
    """Call `callback` whenever the application has set the global provider."""
    # Prefer the private function: `from ... import` may have copied the public one already.
    name = "_set_tracer_provider"
    consequence = "a tracer provider may be missed unless it is set before spangate.configure()"
    if _read(trace, name, consequence) is _MISSING:
        name = "set_tracer_provider"
    set_provider = getattr(trace, name)

    def set_and_notify(*args: Any, **kwargs: Any) -> None:
        set_provider(*args, **kwargs)
        callback()

    setattr(trace, name, set_and_notify)


def span_context_manager(generator: Callable[..., Any]) -> Callable[..., Any]:
    """Return a context manager that, used as a decorator, covers all of an async function."""
    try:
        from opentelemetry.util._decorator import _agnosticcontextmanager
    except ImportError:
        _warn("_agnosticcontextmanager", "a span that decorates an async function ends too early")
        return contextmanager(generator)
    return _agnosticcontextmanager(generator)


def suppress_instrumentation() -> None:
    """Keep instrumented libraries from tracing what this thread does from now on."""
    consequence = "an instrumented HTTP client may trace the sending of spans"
    key = _read(context, "_SUPPRESS_INSTRUMENTATION_KEY", consequence)
    if key is not _MISSING:
        context.attach(context.set_value(key, True))


def get_active_processor(provider: object) -> Any:
    """Return the processor through which an SDK provider reaches all of its own, or None."""
    consequence = "your tracer provider's exporters do not get spangate's spans"
    processor = _read(provider, "_active_span_processor", consequence)
    return None if processor is _MISSING else processor


def get_span_processors(active: object) -> Sequence[Any]:
    """Return the span processors that were added to a provider, given its active processor."""
    consequence = "your exporters are not flushed, and your sampler may drop a kept run's spans"
    processors = _read(active, "_span_processors", consequence)
    return () if processors is _MISSING else processors


def get_endpoint(exporter: object) -> str | None:
    """Return an OTLP exporter's URL, or its HOST:PORT for gRPC. None for any other exporter."""
    if not type(exporter).__module__.startswith("opentelemetry.exporter.otlp.proto"):
        return None
    endpoint = _read(exporter, "_endpoint", "a collector may get a span twice")
    return None if endpoint is _MISSING else str(endpoint)
