"""Redacts each ended span, and passes it to the store, OTLP and the application's exporters."""

from __future__ import annotations

import os
import time
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, Final

from opentelemetry.context import Context

from spangate.dialects.evaluation_events import EVALUATION_EVENT, read_evaluation_events
from spangate.dialects.spangate_attributes import to_events_and_links, to_span_name
from spangate.jsonutil import Json
from spangate.redaction import Redactor, to_jsonable
from spangate.tracing import loss_counter
from spangate.tracing.output.store_writer import StoreWriter, Tier, cut_for_export, seal_all
from spangate.trajectory import Span

if TYPE_CHECKING:
    from opentelemetry.sdk.trace.sampling import Sampler

    from spangate.otlp.destination import Destination
    from spangate.tracing.output.application_provider import ApplicationProvider, MirrorSpan
    from spangate.tracing.output.otlp_sender import OtlpSender

_DEFAULT_RESOURCE: Final = {
    "service.name": "unknown_service",
    "telemetry.sdk.name": "spangate",
    "telemetry.sdk.language": "python",
}


class Pipeline:
    """The redactor and the outputs that one call of `configure` sets up."""

    # Shared by all pipelines, since the application's provider outlives a call of `configure`.
    application: ClassVar[ApplicationProvider | None] = None

    def __init__(
        self,
        redactor: Redactor,
        store: StoreWriter | None = None,
        destination: Destination | None = None,
        export_tier: Tier = "summary",
        service_name: str | None = None,
    ) -> None:
        self.redactor, self.store, self.export_tier = redactor, store, export_tier
        self.outer_context = Context()  # the parent of spans that start outside any other
        self.has_dropped_turns = False  # its sampler has dropped a run of some session
        self._service_name = service_name
        self._has_sampler_setting = bool(os.environ.get("OTEL_TRACES_SAMPLER"))
        self._losses_at_flush = loss_counter.total()
        self._sender: OtlpSender | None = None
        if destination is not None:
            from spangate.tracing.output import otlp_sender

            self._sender = otlp_sender.OtlpSender(destination, self._exported_resource)

    @property
    def sender(self) -> OtlpSender | None:
        """The OTLP sender, unless the application's provider already sends to that collector."""
        sender, application = self._sender, self.application
        if sender and application and application.sends_to(sender.destination.endpoint):
            return None
        return sender

    @cached_property
    def declared_resource(self) -> dict[str, Json]:
        """The resource attributes that the user has set. A run's root span keeps them."""
        declared = {"service.name": self._service_name} if self._service_name else {}
        if os.environ.get("OTEL_RESOURCE_ATTRIBUTES") or os.environ.get("OTEL_SERVICE_NAME"):
            from opentelemetry.sdk.resources import OTELResourceDetector

            return {**OTELResourceDetector().detect().attributes, **declared}
        return declared

    def should_sample(self, span: Span, parent: Context) -> bool:
        """Return whether to keep a run, or a trace that starts outside any run."""
        if self.application is None and not self._has_sampler_setting:
            return True
        try:
            sampler = self.application.sampler if self.application else self._default_sampler
            result = sampler.should_sample(parent, int(span.trace_id, 16), to_span_name(span))
            return result.decision.name == "RECORD_AND_SAMPLE"
        except Exception as error:
            loss_counter.count("sampling decisions not taken", error)
            return True

    def emit(self, span: Span, mirror: MirrorSpan | None) -> None:
        """Redact a span and pass it to every output. If redaction raises, none gets it."""
        self.redactor.span(span)
        if self.store is not None:
            self.store.add(span)
            if span.attributes_json and EVALUATION_EVENT in span.attributes_json:
                events, _ = to_events_and_links(span)
                for score in read_evaluation_events(span.trace_id, span.span_id, events):
                    self.store.add(self.redactor.span(score))
        if self._sender is not None or mirror is not None:
            exported = cut_for_export(span, self.export_tier)
            self.send(exported)
            if mirror is not None:
                mirror.end(exported)
        elif self.store is None:
            loss_counter.count(
                "spans not kept", "there is no store, OTLP endpoint or tracer provider"
            )

    def send(self, span: Span | bytes) -> None:
        """Queue a redacted span, or an encoded OTLP request, for the collector."""
        try:
            if sender := self.sender:
                sender.add(span)
        except Exception as error:
            loss_counter.count("spans not sent", error)

    def flush(self, timeout_s: float) -> bool:
        """Flush every output, and return whether all spans since the last flush got there."""
        deadline = time.monotonic() + timeout_s
        done = self.application is None or self.application.flush(timeout_s)
        ticket = self._sender.request_flush() if self._sender else 0
        done &= seal_all()
        if self._sender is not None:
            done &= self._sender.wait(ticket, deadline - time.monotonic())
        before, self._losses_at_flush = self._losses_at_flush, loss_counter.total()
        return done and self._losses_at_flush <= before

    def flush_at_exit(self) -> None:
        """Flush with only a short wait. What is left stays on disk for the next process."""
        ticket = self._sender.request_flush() if self._sender else 0
        if self.store is not None:
            self.store.close()
        if self._sender is not None:
            self._sender.wait_at_exit(ticket)

    def shutdown(self) -> None:
        """Flush briefly, and stop the sender's thread."""
        self.flush_at_exit()
        if self._sender is not None:
            self._sender.stop()

    @cached_property
    def _default_sampler(self) -> Sampler:
        from opentelemetry.sdk.trace import TracerProvider

        return TracerProvider(shutdown_on_exit=False).sampler  # it reads OTEL_TRACES_SAMPLER

    def _exported_resource(self) -> dict[str, Json]:
        base = self.application.resource.attributes if self.application else _DEFAULT_RESOURCE
        return dict(self.redactor.value(to_jsonable({**base, **self.declared_resource})))
