"""Span exporters for an application's own tracer provider."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Literal

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from spangate.redaction import Redactor, get_default_redactor
from spangate.tracing import config as setup
from spangate.tracing import losses, state
from spangate.tracing.interop.foreign_spans import is_first_sighting, is_ours, to_row
from spangate.tracing.interop.sampling import StoresSpans, keep_runs_whole
from spangate.tracing.interop.sdk_spans import redact_sdk_span
from spangate.tracing.output.store_writer import StoreWriter, Tier, seal_all


def _current(redactor: Redactor | None) -> Redactor:
    """`configure` may come later, with the user's patterns."""
    return redactor or (state.pipeline.redactor if state.pipeline else get_default_redactor())


class ParquetSpanExporter(SpanExporter, StoresSpans):
    """Redacts spans of any instrumentation and writes them to a store.

    Making one also switches the decorators on, so `configure` is optional beside it.
    """

    def __init__(
        self,
        store: str | os.PathLike[str],
        *,
        payloads: Tier = "full",
        redactor: Redactor | None = None,
    ) -> None:
        self._writer = StoreWriter(store, setup.validate_tier("payloads", payloads))
        self._redactor = redactor
        setup.ensure_started(redactor)
        keep_runs_whole()

    def _shared(self) -> StoreWriter | None:
        """The configured store, if it is this one. Our own spans are in it already."""
        configured = state.pipeline.store if state.pipeline else None
        return configured if configured and configured.location == self._writer.location else None

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        shared, stored = self._shared(), True
        for span in spans:
            try:
                if shared is None or (not is_ours(span) and is_first_sighting(span)):
                    stored &= (shared or self._writer).add(to_row(span, _current(self._redactor)))
            except Exception as fault:
                losses.count("spans not stored", fault)
                stored = False
        return SpanExportResult.SUCCESS if stored else SpanExportResult.FAILURE

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return seal_all()

    def shutdown(self) -> None:
        self._writer.close()
        if shared := self._shared():
            shared.close()


class RedactingSpanExporter(SpanExporter):
    """Redacts names, attributes, events, links, status and resource for any other exporter.

    Long values are cut to the summary tier unless `payloads` is "full".
    """

    def __init__(
        self,
        exporter: SpanExporter,
        *,
        payloads: Literal["summary", "full"] = "summary",
        redactor: Redactor | None = None,
    ) -> None:
        self.wrapped = exporter
        self._cut = setup.validate_tier("payloads", payloads, ("summary", "full")) == "summary"
        self._redactor = redactor

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        clean = []
        for span in spans:
            try:
                cut = self._cut and not is_ours(span)  # ours are summaries already
                clean.append(redact_sdk_span(span, _current(self._redactor), cut=cut))
            except Exception as fault:
                losses.count("spans not redacted, so not exported", fault)
        return self.wrapped.export(clean)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return self.wrapped.force_flush(timeout_millis) is not False

    def shutdown(self) -> None:
        self.wrapped.shutdown()
