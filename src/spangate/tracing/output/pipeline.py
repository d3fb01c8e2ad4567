"""Where ended spans go: through the redactor, then to the store, OTLP and the application."""

from __future__ import annotations

import os
import time
from functools import cached_property
from typing import TYPE_CHECKING, Final

from opentelemetry.context import Context

from spangate.jsonutil import Json
from spangate.redaction import Redactor, to_jsonable
from spangate.tracing import losses
from spangate.tracing.interop import global_provider as providers
from spangate.tracing.output.store_writer import StoreWriter, Tier, cut_for_export, seal_all
from spangate.trajectory import Span

if TYPE_CHECKING:
    from spangate.otlp.destination import Destination
    from spangate.otlp.sender import Sender
    from spangate.tracing.output.application_provider import MirrorSpan

_DEFAULT_RESOURCE: Final = {
    "service.name": "unknown_service",
    "telemetry.sdk.name": "spangate",
    "telemetry.sdk.language": "python",
}


class Pipeline:
    def __init__(
        self,
        redactor: Redactor,
        store: StoreWriter | None = None,
        destination: Destination | None = None,
        export_tier: Tier = "summary",
        service_name: str | None = None,
    ) -> None:
        self.redactor, self.store, self.export_tier = redactor, store, export_tier
        self._service_name = service_name
        self.outer_context = Context()  # for spans that start outside any other
        self._losses_at_flush = losses.total()
        self._sender: Sender | None = None
        if destination is not None:
            from spangate.otlp import sender

            self._sender = sender.Sender(destination, self._resource)

    @property
    def sender(self) -> Sender | None:
        """None too if the application's provider already sends every span to that collector."""
        sender, application = self._sender, providers.application
        if sender and application and application.sends_to(sender.destination.endpoint):
            return None
        return sender

    @cached_property
    def declared_resource(self) -> dict[str, Json]:
        """What the user has said of this process. A run's root keeps it."""
        declared = {"service.name": self._service_name} if self._service_name else {}
        if os.environ.get("OTEL_RESOURCE_ATTRIBUTES") or os.environ.get("OTEL_SERVICE_NAME"):
            from opentelemetry.sdk.resources import OTELResourceDetector

            return {**OTELResourceDetector().detect().attributes, **declared}
        return declared

    def _resource(self) -> dict[str, Json]:
        application = providers.application
        base = application.resource.attributes if application else _DEFAULT_RESOURCE
        return dict(self.redactor.value(to_jsonable({**base, **self.declared_resource})))

    def emit(self, row: Span, twin: MirrorSpan | None) -> None:
        """Raises if redaction does, and then nothing has left."""
        self.redactor.span(row)
        if self.store is not None:
            self.store.add(row)
        if self._sender is not None or twin is not None:
            exported = cut_for_export(row, self.export_tier)
            self.send(exported)
            if twin is not None:
                twin.end(exported)
        elif self.store is None:
            losses.count("spans not kept", "there is no store, OTLP endpoint or tracer provider")

    def send(self, span: Span | bytes) -> None:
        try:
            if sender := self.sender:
                sender.add(span)
        except Exception as fault:
            losses.count("spans not sent", fault)

    def flush(self, timeout_s: float) -> bool:
        deadline = time.monotonic() + timeout_s
        ticket = self._sender.request_flush() if self._sender else 0
        done = seal_all()
        if self._sender is not None:
            done &= self._sender.wait(ticket, deadline - time.monotonic())
        before, self._losses_at_flush = self._losses_at_flush, losses.total()
        return done and self._losses_at_flush <= before

    def settle(self) -> None:
        """A flush short enough for exit. What is left is on disk, for the next process."""
        ticket = self._sender.request_flush() if self._sender else 0
        if self.store is not None:
            self.store.close()
        if self._sender is not None:
            self._sender.settle(ticket)

    def shutdown(self) -> None:
        self.settle()
        if self._sender is not None:
            self._sender.stop()
