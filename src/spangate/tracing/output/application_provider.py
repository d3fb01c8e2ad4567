"""Copies our spans to the exporters of the application's own OpenTelemetry tracer provider."""

from __future__ import annotations

from typing import Final

from msgspec.structs import replace
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk import trace as sdk
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from spangate.dialects import spangate_attributes
from spangate.tracing.otel_internals import get_active_processor, get_endpoint, get_span_processors
from spangate.trajectory import Span

OUR_SCOPE: Final = InstrumentationScope(spangate_attributes.NATIVE_DIALECT)
NO_LIMITS: Final = sdk.SpanLimits(
    max_attributes=sdk.SpanLimits.UNSET,
    max_span_attributes=sdk.SpanLimits.UNSET,
    max_attribute_length=sdk.SpanLimits.UNSET,
    max_span_attribute_length=sdk.SpanLimits.UNSET,
)


class PipelineProcessor(sdk.SpanProcessor):
    """Marks a span processor that feeds our pipeline, so that flushing does not go in a circle."""


class _SdkSpan(sdk.Span):
    """The SDK allows only subclasses of its span to be created without a tracer."""


class MirrorSpan:
    """An SDK span that mirrors one of ours. It is given only redacted values."""

    def __init__(self, span: sdk.Span) -> None:
        self._span = span
        self.incomplete = False  # on a run's root: the exporters have missed one of its steps

    def end(self, row: Span) -> None:
        """Fill in the SDK's span from the finished row, and hand it to the exporters."""
        span = self._span
        if self.incomplete:
            row = replace(row, dropped=True)
        span.update_name(spangate_attributes.to_span_name(row))
        span.set_attributes(spangate_attributes.to_attributes(row))
        events, links = spangate_attributes.to_events_and_links(row)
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
    """The application's tracer provider, as an output for our spans."""

    def __init__(self, provider: sdk.TracerProvider) -> None:
        self.sampler, self.resource = provider.sampler, provider.resource
        self._provider = provider
        self._processor = get_active_processor(provider) or sdk.SpanProcessor()
        self._inspected_processors: object = None
        self._endpoints: set[str | None] = set()

    def start_mirror(
        self, row: Span, ids: trace.SpanContext, parent: trace.SpanContext | None, outer: Context
    ) -> MirrorSpan:
        """Start a mirror span directly, bypassing the provider's sampler, ids and limits."""
        span = _SdkSpan(
            name=spangate_attributes.to_span_name(row),
            context=ids,
            parent=parent,
            resource=self._provider.resource,
            span_processor=self._processor,
            limits=NO_LIMITS,
            instrumentation_scope=OUR_SCOPE,
        )
        span.start(row.start_ns, outer)
        return MirrorSpan(span)

    def flush(self, timeout_s: float) -> bool:
        """Flush the application's own processors, and return whether all of them succeeded."""
        processors = get_span_processors(self._processor)
        theirs = (each for each in processors if not isinstance(each, PipelineProcessor))
        millis = max(int(timeout_s * 1000), 0)
        return False not in [processor.force_flush(millis) for processor in theirs]

    def sends_to(self, endpoint: str) -> bool:
        """Return whether the provider has an OTLP exporter for this endpoint."""
        processors = get_span_processors(self._processor)
        if processors is not self._inspected_processors:
            self._endpoints = {get_endpoint(get_exporter(each)) for each in processors}
            self._inspected_processors = processors
        return endpoint in self._endpoints


def get_exporter(processor: object) -> object:
    """Return the exporter that a span processor feeds, or None if it has none."""
    exporter = getattr(processor, "span_exporter", None)
    return getattr(exporter, "wrapped", exporter)
