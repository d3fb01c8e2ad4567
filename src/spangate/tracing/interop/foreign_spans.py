"""Takes other instrumentation's spans into our store and on to our collector."""

from __future__ import annotations

from collections import OrderedDict
from typing import Final

from opentelemetry.context import Context, get_current
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor
from opentelemetry.sdk.trace import Span as SdkSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from spangate.dialects import normalize_span
from spangate.dialects.native import NATIVE_DIALECT
from spangate.redaction import Redactor
from spangate.tracing import config as setup
from spangate.tracing import losses, state
from spangate.tracing.interop.sdk_spans import redact_sdk_span, span_key, to_raw
from spangate.tracing.live_span import find_run
from spangate.tracing.output.pipeline import Pipeline
from spangate.tracing.output.store_writer import cut_for_export
from spangate.tracing.state import RunState
from spangate.trajectory import WORK_KINDS, Span

OUR_SCOPE: Final = InstrumentationScope(NATIVE_DIALECT)
_MAX_REMEMBERED_SPANS: Final = 50_000  # far more than a batch processor holds back

_runs: Final[OrderedDict[int, RunState]] = OrderedDict()
_stored: Final[OrderedDict[int, object]] = OrderedDict()


def is_ours(span: ReadableSpan) -> bool:
    return span.instrumentation_scope is OUR_SCOPE


def to_row(span: ReadableSpan, redactor: Redactor) -> Span:
    return redactor.span(_claimed(span))


def _claimed(span: ReadableSpan) -> Span:
    """Its run counts a framework's tool calls, so that the loss of one shows."""
    row = normalize_span(to_raw(span))
    if run := _runs.get(span_key(span)):
        run.claim(row)
        if row.kind == "tool":
            run.foreign_calls.add(row.span_id)
    return row


def is_first_sighting(span: ReadableSpan) -> bool:
    """For the configured store, which a span may reach by our processor and by an exporter."""
    mine = object()
    first = _stored.setdefault(span_key(span), mine) is mine
    if len(_stored) > _MAX_REMEMBERED_SPANS:
        _stored.popitem(last=False)
    return first


class ForeignSpanProcessor(SpanProcessor):
    def on_start(self, span: SdkSpan, parent_context: Context | None = None) -> None:
        if not is_ours(span) and (run := find_run(parent_context or get_current())):
            _runs[span_key(span)] = run
            if len(_runs) > _MAX_REMEMBERED_SPANS:  # spans that never ended
                _runs.popitem(last=False)

    def on_end(self, span: ReadableSpan) -> None:
        pipeline = state.pipeline
        if pipeline is None or is_ours(span):
            return
        try:
            run = _runs.get(span_key(span))
            if run and run.interceptor and (row := normalize_span(to_raw(span))).kind == "model":
                run.interceptor.ended(row)  # a framework's model calls count against the budget
            sampled = span.context.trace_flags.sampled
            if (
                run
                and run.sampled
                and not sampled
                and normalize_span(to_raw(span)).kind in WORK_KINDS
            ):
                run.exported_whole = False  # the application's sampler keeps it from its exporters
            if run.sampled if run else sampled:
                _take(pipeline, span)
            _runs.pop(span_key(span), None)
        except Exception as fault:
            losses.count("foreign spans not recorded", fault)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return setup.flush(timeout_millis / 1000)


def _take(pipeline: Pipeline, span: ReadableSpan) -> None:
    if pipeline.store is not None and is_first_sighting(span):
        pipeline.store.add(to_row(span, pipeline.redactor))
    if pipeline.sender is None:
        return
    if pipeline.export_tier == "meta":  # only its dialect knows which attributes are content
        pipeline.send(cut_for_export(to_row(span, pipeline.redactor), "meta"))
    else:
        from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

        if pipeline.store is None and span_key(span) in _runs:
            _claimed(span)
        pipeline.send(encode_spans([redact_sdk_span(span, pipeline.redactor)]).SerializeToString())
