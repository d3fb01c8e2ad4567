"""Keeps a sampler from dropping single spans out of a run that is kept.

A run is kept or dropped whole. One that lost its framework's spans would be graded on what is left,
and might pass with a forbidden call among them.
"""

from __future__ import annotations

from functools import cache
from typing import Any

from opentelemetry.context import Context, get_current
from opentelemetry.sdk.trace import Tracer
from opentelemetry.sdk.trace.sampling import Decision, Sampler, SamplingResult
from opentelemetry.trace import SpanKind
from opentelemetry.util.types import Attributes

from spangate.tracing import losses
from spangate.tracing import otel_internals as internals
from spangate.tracing.interop.foreign_spans import ForeignSpanProcessor
from spangate.tracing.live_span import find_run
from spangate.trajectory import Span


class StoresSpans:
    """Marks a span exporter whose spans are graded."""


def get_exporter(processor: object) -> object:
    """Return the exporter that a span processor feeds, or None if it has none."""
    exporter = getattr(processor, "span_exporter", None)
    return getattr(exporter, "wrapped", exporter)


class _WholeRuns(Sampler):
    """A tracer's own sampler, overruled inside a kept run if the tracer's spans come to us."""

    def __init__(self, tracer: Tracer, sampler: Sampler) -> None:
        self._tracer, self._sampler = tracer, sampler

    def get_description(self) -> str:
        return self._sampler.get_description()

    def should_sample(
        self,
        parent_context: Context | None,
        trace_id: int,
        name: str,
        kind: SpanKind | None = None,
        attributes: Attributes = None,
        *args: Any,
        **kwargs: Any,
    ) -> SamplingResult:
        ask = self._sampler.should_sample
        result = ask(parent_context, trace_id, name, kind, attributes, *args, **kwargs)
        if result.decision is Decision.RECORD_AND_SAMPLE:
            return result
        try:
            decision = self._overrule(result.decision, parent_context)
        except Exception as fault:
            losses.count("sampling decisions not taken", fault)
            return result
        if decision is result.decision:
            return result
        # Earlier releases of the SDK give a span only the attributes that its sampler returns.
        return SamplingResult(decision, dict(attributes or {}), result.trace_state)

    def _overrule(self, decision: Decision, parent_context: Context | None) -> Decision:
        traced_in = find_run(parent_context or get_current())
        # A framework may start a span in a context of its own making, which names no run.
        run = traced_in or find_run(get_current())
        if run is None or not run.sampled:
            return decision
        processors = internals.get_span_processors(self._tracer.span_processor)
        listening = any(isinstance(each, ForeignSpanProcessor) for each in processors)
        exporting = any(isinstance(get_exporter(each), StoresSpans) for each in processors)
        if not (listening or exporting):
            return decision  # such as a library's own telemetry, which is none of our business
        if run.always_sample:
            return Decision.RECORD_AND_SAMPLE
        if listening and traced_in:
            # The application's exporters skip such a span, as its sampler meant them to.
            return Decision.RECORD_ONLY
        run.number(Span("", ""))  # the number that never arrives makes the run incomplete
        return decision


@cache
def keep_runs_whole() -> None:
    """Put `_WholeRuns` in front of the sampler of every SDK tracer, those made earlier too."""

    def get(tracer: Tracer) -> Sampler:
        return _WholeRuns(tracer, vars(tracer)["sampler"])

    def put(tracer: Tracer, sampler: Sampler) -> None:
        vars(tracer)["sampler"] = sampler

    # Each tracer copies its provider's sampler when it is made, often on a framework's import.
    Tracer.sampler = property(get, put)  # type: ignore[assignment]
