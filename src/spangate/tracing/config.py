"""Switches tracing on, and sees the last spans out."""

from __future__ import annotations

import atexit
import os
import time
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Literal, get_args

from spangate.errors import InputError
from spangate.otlp.destination import find_destination
from spangate.redaction import Redactor, get_default_redactor
from spangate.redaction.config import load_redaction_settings
from spangate.tracing import losses, state
from spangate.tracing import propagation as threads
from spangate.tracing.interop import global_provider as providers
from spangate.tracing.output.pipeline import Pipeline
from spangate.tracing.output.store_writer import (
    TRIAL_FILE_VARIABLE,
    StoreWriter,
    Tier,
    TrialFileWriter,
)
from spangate.tracing.run import remote_context

if TYPE_CHECKING:
    from spangate.suite import Suite


def configure(
    store: str | os.PathLike[str] | None = None,
    *,
    otlp: bool | str = True,
    service_name: str | None = None,
    payloads: Tier = "full",
    export_payloads: Literal["meta", "summary"] = "summary",
    patterns: Mapping[str, str] | None = None,
    exempt: Iterable[str] = (),
    enforce: bool = False,
    suite: Suite | str | os.PathLike[str] | None = None,
) -> None:
    """Start tracing. A second call replaces the first.

    Args:
        store: A folder or an `s3://` URL. By default SPANGATE_STORE, if that is set.
        otlp: A collector's URL; True to use OTEL_EXPORTER_OTLP_ENDPOINT if set; False for none.
        service_name: In place of OTEL_SERVICE_NAME.
        payloads: The most that is kept anywhere.
        export_payloads: The most that goes to a collector or the application's exporters.
        patterns: More secrets to redact, as regular expressions by name.
        exempt: Fields whose values are never redacted.
        enforce: Guard every tool call of this process, in a run or not.
        suite: The policy to enforce. Without one, only approvals are.
    """
    validate_tier("payloads", payloads)
    validate_tier("export_payloads", export_payloads, ("meta", "summary"))
    if suite is not None and not enforce:
        raise InputError("a suite does nothing here by itself", remedy="Add enforce=True")
    policy = None
    if enforce:
        from spangate.tracing import guard

        policy = guard.load_policy(suite)  # first, so that a bad file changes nothing
    if _disabled():
        shutdown()
    else:
        _start(_pipeline(store, otlp, service_name, payloads, export_payloads, patterns, exempt))
    state.policy = policy
    state.outer_guard = None if policy is None else guard.build_process_guard(policy)


def _pipeline(
    store: str | os.PathLike[str] | None,
    otlp: bool | str,
    service_name: str | None,
    payloads: Tier,
    export_payloads: Tier,
    patterns: Mapping[str, str] | None,
    exempt: Iterable[str],
) -> Pipeline:
    redactor = _redactor(patterns or {}, [exempt] if isinstance(exempt, str) else list(exempt))
    tier: Tier = "meta" if payloads == "meta" else export_payloads
    if trial_file := os.environ.get(
        TRIAL_FILE_VARIABLE
    ):  # the runner stores and sends a trial's spans
        return Pipeline(redactor, TrialFileWriter(trial_file, payloads), None, tier, service_name)
    destination = find_destination(otlp if isinstance(otlp, str) else None) if otlp else None
    location = store or os.environ.get("SPANGATE_STORE")
    writer = StoreWriter(location, payloads) if location else None
    return Pipeline(redactor, writer, destination, tier, service_name)


def ensure_started(redactor: Redactor | None) -> None:
    """Without `configure`, the decorators' spans go to the application's provider alone."""
    if state.pipeline is None and not _disabled():
        _start(Pipeline(redactor or get_default_redactor()))


def validate_tier(option: str, tier: Tier, choices: tuple[str, ...] = get_args(Tier)) -> Tier:
    if tier not in choices:
        raise InputError(f"{option} must be one of: {', '.join(choices)}")
    return tier


def flush(timeout_s: float = 30.0) -> bool:
    """Write every ended span to Parquet and send it. This also happens at exit.

    False if any span still waits for a collector, or was lost since the last flush.
    """
    pipeline, application = state.pipeline, providers.application
    if pipeline is None:
        return True
    deadline = time.monotonic() + timeout_s
    done = application is None or application.flush(timeout_s)
    return pipeline.flush(deadline - time.monotonic()) and done


def shutdown() -> None:
    """Stop tracing, as if `configure` had never been called."""
    pipeline, state.pipeline = state.pipeline, None
    state.policy = state.outer_guard = None
    if pipeline is not None:
        pipeline.shutdown()


def _redactor(patterns: Mapping[str, str], exempt: list[str]) -> Redactor:
    """The project's patterns and exemptions, and these beside them."""
    if not (patterns or exempt):
        return get_default_redactor()
    settings = load_redaction_settings()
    settings.add_patterns(patterns)
    settings.exempt += exempt
    return settings.redactor()


def _disabled() -> bool:
    return os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"


def _start(pipeline: Pipeline) -> None:
    if traceparent := os.environ.get("TRACEPARENT"):
        pipeline.outer_context = remote_context(traceparent, os.environ.get("TRACESTATE", ""))
    earlier, state.pipeline = state.pipeline, pipeline
    providers.join_global_provider()
    threads.patch_threads()
    if earlier is not None:
        earlier.shutdown()


@atexit.register
def _at_exit() -> None:
    """Tracing stays on: later exit handlers' spans reach the disk, for the next process."""
    try:
        if state.pipeline is not None:
            state.pipeline.settle()
    except Exception as fault:
        losses.count("last flushes not done", fault)
    losses.report()
