"""Joins the application's tracer provider, whenever that is set, and stands in until it is.

OpenTelemetry lets the global provider be set once. Using up that turn would make the
application's own set-up fail, so the stand-in goes in by the back door and gives way later.
The SDK is imported only when there is a provider or a foreign span.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING, Any

from opentelemetry import trace
from opentelemetry.context import Context

from spangate.dialects.native import to_span_name
from spangate.tracing import losses
from spangate.tracing import otel_internals as internals
from spangate.trajectory import Span

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider

    from spangate.tracing.output.application_provider import ApplicationProvider

application: ApplicationProvider | None = None
_joined: object = None
_sampler_is_set = False


def join_global_provider() -> None:
    """Exchange spans with the global provider from now on."""
    global _sampler_is_set
    _sampler_is_set = bool(os.environ.get("OTEL_TRACES_SAMPLER"))
    _watch_for_provider()
    provider = trace.get_tracer_provider()
    if type(provider) is trace.ProxyTracerProvider:
        internals.set_replaceable_provider(_DeferredProvider())
    elif not isinstance(provider, _DeferredProvider):
        _adopt(provider)


def _adopt(provider: trace.TracerProvider) -> None:
    global application, _joined
    if provider is not _joined:
        from spangate.tracing.output.application_provider import attach_to_provider

        _joined = provider
        application = attach_to_provider(provider)


@cache
def _watch_for_provider() -> None:
    def join_safely() -> None:
        try:
            join_global_provider()
        except Exception as fault:
            losses.count("tracer providers not joined", fault)

    internals.after_provider_is_set(join_safely)


def samples(row: Span, outer: Context) -> bool:
    """Whether to keep a run, or a trace that starts outside any."""
    if application is None and not _sampler_is_set:
        return True
    try:
        sampler = (application or _own_provider()).sampler
        result = sampler.should_sample(outer, int(row.trace_id, 16), to_span_name(row))
        return result.decision.name == "RECORD_AND_SAMPLE"
    except Exception as fault:
        losses.count("sampling decisions not taken", fault)
        return True


@cache
def _own_provider() -> TracerProvider:
    from spangate.tracing.output.application_provider import own_provider

    return own_provider()


class _DeferredProvider(trace.ProxyTracerProvider):
    """A proxy provider still, since that is how libraries tell that they may set their own."""

    def get_tracer(self, *args: Any, **kwargs: Any) -> trace.Tracer:
        return _DeferredTracer(args, kwargs)

    def add_span_processor(self, processor: Any) -> None:
        _own_provider().add_span_processor(processor)
        _adopt(_own_provider())

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return _own_provider().force_flush(timeout_millis)


class _DeferredTracer(trace.Tracer):
    """Looks for the provider at each span."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._args, self._kwargs = args, kwargs
        self._bound: tuple[object, trace.Tracer] = None, trace.NoOpTracer()

    def _tracer(self) -> trace.Tracer:
        provider = trace.get_tracer_provider()
        if provider is not self._bound[0]:
            source = _own_provider() if isinstance(provider, _DeferredProvider) else provider
            self._bound = provider, source.get_tracer(*self._args, **self._kwargs)
        return self._bound[1]

    def start_span(self, *args: Any, **kwargs: Any) -> trace.Span:
        return self._tracer().start_span(*args, **kwargs)

    @internals.span_context_manager
    def start_as_current_span(self, *args: Any, **kwargs: Any) -> Iterator[trace.Span]:
        with self._tracer().start_as_current_span(*args, **kwargs) as span:
            yield span
