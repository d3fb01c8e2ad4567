"""Attaches to the application's global tracer provider, whenever the application sets it.

OpenTelemetry lets the global provider be set only once. If we used that call, the application's
own set-up would fail, so until then we install a placeholder that the application can replace.
The OpenTelemetry SDK is imported only once there is a provider or another library's span.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING, Any

from opentelemetry import trace

from spangate.tracing import loss_counter, otel_internals
from spangate.tracing.output.pipeline import Pipeline

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider

_attached: object = None  # the provider that `Pipeline.application` stands for


def join_global_provider() -> None:
    """Exchange spans with the global provider from now on."""
    _watch_for_provider()
    provider = trace.get_tracer_provider()
    if type(provider) is trace.ProxyTracerProvider:
        otel_internals.set_replaceable_provider(_PlaceholderProvider())
    elif not isinstance(provider, _PlaceholderProvider):
        _attach(provider)


def _attach(provider: trace.TracerProvider) -> None:
    global _attached
    if provider is _attached:
        return
    from opentelemetry.sdk.trace import TracerProvider

    from spangate.tracing.interop.foreign_spans import listen_to
    from spangate.tracing.output.application_provider import ApplicationProvider

    _attached, Pipeline.application = provider, None
    unwrapped = getattr(provider, "provider", provider)
    if isinstance(unwrapped, TracerProvider):
        listen_to(unwrapped)
        Pipeline.application = ApplicationProvider(unwrapped)
    elif not isinstance(provider, trace.NoOpTracerProvider):
        logging.getLogger("spangate").warning(
            "The tracer provider is a %s, not the OpenTelemetry SDK's, so no spans are exchanged.",
            type(provider).__name__,
        )


@cache
def _watch_for_provider() -> None:
    def join_safely() -> None:
        try:
            join_global_provider()
        except Exception as error:
            loss_counter.count("tracer providers not joined", error)

    otel_internals.after_provider_is_set(join_safely)


@cache
def _own_provider() -> TracerProvider:
    from spangate.tracing.interop.foreign_spans import create_provider

    return create_provider()


class _PlaceholderProvider(trace.ProxyTracerProvider):
    """Still a proxy provider, because that is how libraries tell that they may set their own."""

    def get_tracer(self, *args: Any, **kwargs: Any) -> trace.Tracer:
        return _DeferredTracer(args, kwargs)

    def add_span_processor(self, processor: Any) -> None:
        _own_provider().add_span_processor(processor)
        _attach(_own_provider())

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return _own_provider().force_flush(timeout_millis)


class _DeferredTracer(trace.Tracer):
    """A tracer that looks up the global provider for each span."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._args, self._kwargs = args, kwargs
        self._bound: tuple[object, trace.Tracer] = None, trace.NoOpTracer()

    def _tracer(self) -> trace.Tracer:
        provider = trace.get_tracer_provider()
        if provider is not self._bound[0]:
            source = _own_provider() if isinstance(provider, _PlaceholderProvider) else provider
            self._bound = provider, source.get_tracer(*self._args, **self._kwargs)
        return self._bound[1]

    def start_span(self, *args: Any, **kwargs: Any) -> trace.Span:
        return self._tracer().start_span(*args, **kwargs)

    @otel_internals.span_context_manager
    def start_as_current_span(self, *args: Any, **kwargs: Any) -> Iterator[trace.Span]:
        with self._tracer().start_as_current_span(*args, **kwargs) as span:
            yield span
