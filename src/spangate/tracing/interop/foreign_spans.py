"""Takes the spans of other instrumentation into our store and on to our collector."""

from __future__ import annotations

from collections import OrderedDict
from typing import Final
from weakref import WeakSet

from opentelemetry.context import Context, get_current
from opentelemetry.sdk import trace as sdk
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.id_generator import IdGenerator

from spangate.dialects import normalize_span
from spangate.dialects.normalizer import read_evaluations
from spangate.redaction import Redactor
from spangate.tracing import loss_counter, state
from spangate.tracing.interop.sampling import keep_runs_whole
from spangate.tracing.interop.sdk_spans import redact_sdk_span, span_key, to_raw
from spangate.tracing.output.application_provider import NO_LIMITS, OUR_SCOPE, PipelineProcessor
from spangate.tracing.output.pipeline import Pipeline
from spangate.tracing.output.store_writer import cut_for_export
from spangate.tracing.propagation import find_run
from spangate.tracing.state import RunState
from spangate.trajectory import WORK_KINDS, Span

_MAX_REMEMBERED_SPANS: Final = 50_000  # far more than a batch processor holds back

_providers: Final[WeakSet[TracerProvider]] = WeakSet()
_run_by_span: Final[OrderedDict[int, RunState]] = OrderedDict()
_stored_spans: Final[OrderedDict[int, object]] = OrderedDict()


def listen_to(provider: TracerProvider) -> None:
    """Record the spans of this provider from now on."""
    if provider not in _providers:
        _providers.add(provider)
        # Not the subclass's method: Phoenix's shuts its own exporter down to make room.
        TracerProvider.add_span_processor(provider, ForeignSpanProcessor())
        keep_runs_whole()


def create_provider() -> TracerProvider:
    """Return a provider for frameworks' spans, for an application that has none."""
    provider = TracerProvider(
        resource=Resource.create(state.pipeline.declared_resource if state.pipeline else None),
        id_generator=_UnseededIds(),
        span_limits=NO_LIMITS,
    )
    listen_to(provider)
    return provider


def is_ours(span: ReadableSpan) -> bool:
    """Return whether an SDK span is the mirror of one of ours."""
    return span.instrumentation_scope is OUR_SCOPE


def to_rows(span: ReadableSpan, redactor: Redactor) -> list[Span]:
    """Return the redacted spans to store for an SDK span: itself, and its events' scores."""
    scores = read_evaluations(to_raw(span)) if span.events else []
    return [to_row(span, redactor), *map(redactor.span, scores)]


def to_row(span: ReadableSpan, redactor: Redactor) -> Span:
    """Convert an SDK span to a redacted `Span` of the run in which it started."""
    return redactor.span(_add_to_run(span))


def is_first_sighting(span: ReadableSpan) -> bool:
    """Return True once per span, which may reach the store by our processor and by an exporter."""
    token = object()
    is_first = _stored_spans.setdefault(span_key(span), token) is token
    if len(_stored_spans) > _MAX_REMEMBERED_SPANS:
        _stored_spans.popitem(last=False)
    return is_first


class ForeignSpanProcessor(PipelineProcessor):
    """Passes the spans of other instrumentation to our pipeline."""

    def on_start(self, span: sdk.Span, parent_context: Context | None = None) -> None:
        """Remember the run in which a span starts."""
        if not is_ours(span) and (run := find_run(parent_context or get_current())):
            _run_by_span[span_key(span)] = run
            if len(_run_by_span) > _MAX_REMEMBERED_SPANS:  # spans that never ended
                _run_by_span.popitem(last=False)

    def on_end(self, span: ReadableSpan) -> None:
        """Store and send a span, if it or its run is sampled."""
        pipeline = state.pipeline
        if pipeline is None or is_ours(span):
            return
        try:
            run = _run_by_span.get(span_key(span))
            sampled = span.context.trace_flags.sampled
            if run and run.interceptor and (row := normalize_span(to_raw(span))).kind == "model":
                run.interceptor.ended(row)  # a framework's model calls count against the budget
            if run and run.sampled and not sampled and _is_work(span):
                run.fully_exported = False  # the application's sampler hides it from its exporters
            if run.sampled if run else sampled:
                _record(pipeline, span)
            _run_by_span.pop(span_key(span), None)
        except Exception as error:
            loss_counter.count("foreign spans not recorded", error)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        """Flush our pipeline."""
        return state.pipeline is None or state.pipeline.flush(timeout_millis / 1000)


class _UnseededIds(IdGenerator):
    def generate_span_id(self) -> int:
        return int(state.new_id(8), 16)

    def generate_trace_id(self) -> int:
        return int(state.new_id(16), 16)


def _is_work(span: ReadableSpan) -> bool:
    return normalize_span(to_raw(span)).kind in WORK_KINDS


def _add_to_run(span: ReadableSpan) -> Span:
    """Normalize a span. Its run counts it if it is a tool call, so that losing it shows."""
    row = normalize_span(to_raw(span))
    if run := _run_by_span.get(span_key(span)):
        run.claim(row)
        if row.kind == "tool":
            run.foreign_calls.add(row.span_id)
    return row


def _record(pipeline: Pipeline, span: ReadableSpan) -> None:
    if pipeline.store is not None and is_first_sighting(span):
        for row in to_rows(span, pipeline.redactor):
            pipeline.store.add(row)
    if pipeline.sender is None:
        return
    if pipeline.export_tier == "meta":  # only its dialect knows which attributes are content
        pipeline.send(cut_for_export(to_row(span, pipeline.redactor), "meta"))
    else:
        from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

        if pipeline.store is None and span_key(span) in _run_by_span:
            _add_to_run(span)
        pipeline.send(encode_spans([redact_sdk_span(span, pipeline.redactor)]).SerializeToString())
