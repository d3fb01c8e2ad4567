"""Starts, flushes and stops the process's tracing pipeline."""

from __future__ import annotations

import atexit
import os

from spangate.redaction import Redactor, get_default_redactor
from spangate.tracing import loss_counter, state
from spangate.tracing.interop.global_provider import join_global_provider
from spangate.tracing.output.pipeline import Pipeline
from spangate.tracing.propagation import patch_threads, remote_context


def is_disabled() -> bool:
    """Return whether OTEL_SDK_DISABLED switches tracing off."""
    return os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"


def start(pipeline: Pipeline) -> None:
    """Send all further spans to this pipeline, and shut the previous one down."""
    if traceparent := os.environ.get("TRACEPARENT"):
        pipeline.outer_context = remote_context(traceparent, os.environ.get("TRACESTATE", ""))
    previous, state.pipeline = state.pipeline, pipeline
    join_global_provider()
    patch_threads()
    if previous is not None:
        previous.shutdown()


def ensure_started(redactor: Redactor | None = None) -> None:
    """Start tracing if it is off. Spans then go only to the application's tracer provider."""
    if state.pipeline is None and not is_disabled():
        start(Pipeline(redactor or get_default_redactor()))


def get_redactor() -> Redactor:
    """Return the redactor that tracing uses now, or the default one if tracing is off."""
    return state.pipeline.redactor if state.pipeline else get_default_redactor()


def flush(timeout_s: float = 30.0) -> bool:
    """Write every ended span to Parquet and send it. This also happens at exit.

    Returns False if any span still waits for a collector, or was lost since the last flush.
    """
    return state.pipeline is None or state.pipeline.flush(timeout_s)


def shutdown() -> None:
    """Stop tracing, as if `configure` had never been called."""
    pipeline, state.pipeline = state.pipeline, None
    state.policy = state.process_guard = None
    if pipeline is not None:
        pipeline.shutdown()


@atexit.register
def _flush_at_exit() -> None:
    """Flush but keep tracing, so that spans of later exit handlers still reach the disk."""
    try:
        if state.pipeline is not None:
            state.pipeline.flush_at_exit()
    except Exception as error:
        loss_counter.count("last flushes not done", error)
    loss_counter.report()
