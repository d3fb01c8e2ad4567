"""Gives our spans to the exporters of the application's OpenTelemetry SDK provider."""

from __future__ import annotations

import logging
from copy import copy
from typing import Final
from weakref import WeakSet

from msgspec.structs import replace
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk import trace as sdk
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.id_generator import IdGenerator

from spangate.dialects import native
from spangate.tracing import otel_internals as internals
from spangate.tracing import state
from spangate.tracing.interop.foreign_spans import OUR_SCOPE, ForeignSpanProcessor
from spangate.tracing.interop.sampling import get_exporter, keep_runs_whole
from spangate.tracing.live_span import LiveSpan
from spangate.tracing.state import RunState
from spangate.trajectory import Span

_NO_LIMITS: Final = SpanLimits(
    max_attributes=SpanLimits.UNSET,
    max_span_attributes=SpanLimits.UNSET,
    max_attribute_length=SpanLimits.UNSET,
    max_span_attribute_length=SpanLimits.UNSET,
)
_listened_to: Final[WeakSet[TracerProvider]] = WeakSet()


class _SdkSpan(sdk.Span):
    """The SDK lets only its subclasses be made without a tracer."""


class MirrorSpan:
    """One of our spans as the SDK's. Only what has passed the redactor is put on it."""

    def __init__(self, span: sdk.Span, run: RunState | None) -> None:
        self._span, self._run = span, run

    def end(self, row: Span) -> None:
        """Fill in the SDK's span from the finished row, and hand it to the exporters."""
        span = self._span
        if row.kind == "run" and self._run and not self._run.exported_whole:
            row = replace(row, dropped=True)
        span.update_name(native.to_span_name(row))
        span.set_attributes(native.to_attributes(row))
        events, links = native.to_events_and_links(row)
        for event in events:
            span.add_event(event.name, event.attributes, event.time_ns)
        for link in links:
            ids = int(link.trace_id, 16), int(link.span_id, 16)
            trace_state = trace.TraceState.from_header([link.trace_state])
            span.add_link(trace.SpanContext(*ids, True, trace_state=trace_state), link.attributes)
        if row.ok is False:
            span.set_status(trace.StatusCode.ERROR, row.error_message)
        span.end(row.end_ns)


class ApplicationProvider:
    """The application's tracer provider, and the processor that feeds all of its exporters."""

    def __init__(self, provider: TracerProvider, processor: sdk.SpanProcessor) -> None:
        self.provider, self.sampler, self.resource = provider, provider.sampler, provider.resource
        self._processor = processor
        self._inspected: object = None
        self._endpoints: set[str | None] = set()

    def start_mirror(self, live: LiveSpan, outer: Context) -> MirrorSpan:
        """Made by hand, so that the provider's sampler, ids and limits leave it as it is."""
        row = copy(live.row)
        row.name = live.pipeline.redactor.text(row.name)
        span = _SdkSpan(
            name=native.to_span_name(row),
            context=live.get_span_context(),
            parent=live.parent.get_span_context() if row.parent_id else None,
            resource=self.provider.resource,
            span_processor=self._processor,
            limits=_NO_LIMITS,
            instrumentation_scope=OUR_SCOPE,
        )
        span.start(row.start_ns, outer)
        return MirrorSpan(span, live.run)

    def flush(self, timeout_s: float) -> bool:
        """Flush the provider's own processors, and return whether all of them succeeded."""
        processors = internals.get_span_processors(self._processor)
        others = (each for each in processors if not isinstance(each, ForeignSpanProcessor))
        millis = max(int(timeout_s * 1000), 0)
        return False not in [processor.force_flush(millis) for processor in others]

    def sends_to(self, endpoint: str) -> bool:
        """Whether one of the provider's exporters is OpenTelemetry's own, for this endpoint."""
        processors = internals.get_span_processors(self._processor)
        if processors is not self._inspected:
            self._endpoints = {internals.get_endpoint(get_exporter(each)) for each in processors}
            self._inspected = processors
        return endpoint in self._endpoints


def attach_to_provider(provider: trace.TracerProvider) -> ApplicationProvider | None:
    """Listen to a provider's spans. None if it is not the SDK's, or a wrapper around that."""
    inner = getattr(provider, "provider", provider)
    if isinstance(inner, TracerProvider):
        _listen_to(inner)
        processor = internals.get_active_processor(inner)
        return ApplicationProvider(inner, processor or sdk.SpanProcessor())
    if not isinstance(provider, trace.NoOpTracerProvider):
        logging.getLogger("spangate").warning(
            "The tracer provider is a %s, not the OpenTelemetry SDK's, so no spans are exchanged.",
            type(provider).__name__,
        )
    return None


def _listen_to(provider: TracerProvider) -> None:
    if provider not in _listened_to:
        _listened_to.add(provider)
        # Not the subclass's method: Phoenix's shuts its own exporter down to make room.
        TracerProvider.add_span_processor(provider, ForeignSpanProcessor())
        keep_runs_whole()


class _PrivateIds(IdGenerator):
    def generate_span_id(self) -> int:
        return int(state.new_id(8), 16)

    def generate_trace_id(self) -> int:
        return int(state.new_id(16), 16)


def own_provider() -> TracerProvider:
    """For frameworks' spans where the application has no provider."""
    provider = TracerProvider(
        resource=Resource.create(state.pipeline.declared_resource if state.pipeline else None),
        id_generator=_PrivateIds(),
        span_limits=_NO_LIMITS,
    )
    _listen_to(provider)
    return provider
