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

from spangate.tracing import loss_counter, otel_internals
from spangate.tracing.output.application_provider import PipelineProcessor, get_exporter
from spangate.tracing.propagation import find_run
from spangate.trajectory import Span


class StoringExporter:
    """Marks a span exporter whose spans are graded."""


class _WholeRunSampler(Sampler):
    """Wraps a tracer's sampler, and overrules it inside a kept run if we record its spans."""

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
        decide = self._sampler.should_sample
        result = decide(parent_context, trace_id, name, kind, attributes, *args, **kwargs)
        if result.decision is Decision.RECORD_AND_SAMPLE:
            return result
        try:
            decision = self._overrule(result.decision, parent_context)
        except Exception as error:
            loss_counter.count("sampling decisions not taken", error)
            return result
        if decision is result.decision:
            return result
        # Earlier releases of the SDK give a span only the attributes that its sampler returns.
        return SamplingResult(decision, dict(attributes or {}), result.trace_state)

    def _overrule(self, decision: Decision, parent_context: Context | None) -> Decision:
        traced_in = find_run(parent_context or get_current())
        # A framework may start a span in a fresh context, which names no run.
        run = traced_in or find_run(get_current())
        if run is None or not run.sampled:
            return decision
        processors = otel_internals.get_span_processors(self._tracer.span_processor)
        listening = any(isinstance(each, PipelineProcessor) for each in processors)
        exporting = any(isinstance(get_exporter(each), StoringExporter) for each in processors)
        if not (listening or exporting):
            return decision  # for example, a library's own telemetry
        if run.always_sample:
            return Decision.RECORD_AND_SAMPLE
        if listening and traced_in:
            # The application's exporters skip such a span, as its sampler meant them to.
            return Decision.RECORD_ONLY
        run.number(Span("", ""))  # skip a number, which makes the run incomplete
        return decision


@cache
def keep_runs_whole() -> None:
    """Put `_WholeRunSampler` in front of the sampler of every SDK tracer, existing ones too."""

    def get(tracer: Tracer) -> Sampler:
        return _WholeRunSampler(tracer, vars(tracer)["sampler"])

    def put(tracer: Tracer, sampler: Sampler) -> None:
        vars(tracer)["sampler"] = sampler

    # Each tracer copies its provider's sampler when it is made, often on a framework's import.
    Tracer.sampler = property(get, put)  # type: ignore[assignment]
