"""Span exporters for an application's own tracer provider."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from spangate.dialects.registry import load_dialects
from spangate.files import StrPath
from spangate.redaction import Redactor
from spangate.tracing import lifecycle, loss_counter, state
from spangate.tracing.interop.foreign_spans import is_first_sighting, is_ours, to_rows
from spangate.tracing.interop.sampling import StoringExporter, keep_runs_whole
from spangate.tracing.interop.sdk_spans import redact_sdk_span
from spangate.tracing.output.store_writer import StoreWriter, Tier, seal_all, validate_tier


def _choose_redactor(redactor: Redactor | None) -> Redactor:
    """Look the redactor up at each export, since `configure` may add patterns later."""
    return redactor or lifecycle.get_redactor()


class ParquetSpanExporter(SpanExporter, StoringExporter):
    """Redacts spans of any instrumentation and writes them to a store.

    Creating one also switches the decorators on, so `configure` is then optional.
    """

    def __init__(
        self,
        store: StrPath,
        *,
        payloads: Tier = "full",
        redactor: Redactor | None = None,
    ) -> None:
        self._writer = StoreWriter(store, validate_tier("payloads", payloads))
        self._redactor = redactor
        load_dialects()  # so that a broken plugin raises here, and does not lose spans later
        lifecycle.ensure_started(redactor)
        keep_runs_whole()

    def _configured_writer(self) -> StoreWriter | None:
        """Return `configure`'s writer if it is for this store, which then has our spans already."""
        configured = state.pipeline.store if state.pipeline else None
        return configured if configured and configured.location == self._writer.location else None

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        """Redact and store spans."""
        shared, stored = self._configured_writer(), True
        for span in spans:
            try:
                if shared is None or (not is_ours(span) and is_first_sighting(span)):
                    for row in to_rows(span, _choose_redactor(self._redactor)):
                        stored &= (shared or self._writer).add(row)
            except Exception as error:
                loss_counter.count("spans not stored", error)
                stored = False
        return SpanExportResult.SUCCESS if stored else SpanExportResult.FAILURE

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        """Convert the stored spans to Parquet."""
        return seal_all()

    def shutdown(self) -> None:
        """Seal the store's journal, waiting only briefly."""
        self._writer.close()
        if shared := self._configured_writer():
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
        self._cut = validate_tier("payloads", payloads, ("summary", "full")) == "summary"
        self._redactor = redactor

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        """Pass redacted copies to the wrapped exporter, dropping any that cannot be redacted."""
        clean = []
        for span in spans:
            try:
                cut = self._cut and not is_ours(span)  # ours are summaries already
                clean.append(redact_sdk_span(span, _choose_redactor(self._redactor), cut=cut))
            except Exception as error:
                loss_counter.count("spans not redacted, so not exported", error)
        return self.wrapped.export(clean)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        """Flush the wrapped exporter."""
        return self.wrapped.force_flush(timeout_millis) is not False

    def shutdown(self) -> None:
        """Shut the wrapped exporter down."""
        self.wrapped.shutdown()
