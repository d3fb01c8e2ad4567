"""`spangate.configure`: turns options and environment variables into a tracing pipeline."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Literal

from spangate.dialects.registry import load_dialects
from spangate.errors import InputError
from spangate.files import StrPath
from spangate.otlp.destination import find_destination
from spangate.redaction import Redactor, get_default_redactor
from spangate.redaction.config import load_redaction_settings
from spangate.tracing import lifecycle, state
from spangate.tracing.output.pipeline import Pipeline
from spangate.tracing.output.store_writer import (
    TRIAL_FILE_VARIABLE,
    StoreWriter,
    Tier,
    TrialFileWriter,
    validate_tier,
)

if TYPE_CHECKING:
    from spangate.suite import Suite


def configure(
    store: StrPath | None = None,
    *,
    otlp: bool | str = True,
    service_name: str | None = None,
    payloads: Tier = "full",
    export_payloads: Literal["meta", "summary"] = "summary",
    patterns: Mapping[str, str] | None = None,
    exempt: Iterable[str] = (),
    enforce: bool = False,
    suite: Suite | StrPath | None = None,
) -> None:
    """Start tracing. A second call replaces the first.

    Args:
        store: A folder or an `s3://` URL. By default SPANGATE_STORE, if that is set.
        otlp: A collector's URL; True to use OTEL_EXPORTER_OTLP_ENDPOINT if set; False for none.
        service_name: Overrides OTEL_SERVICE_NAME.
        payloads: The highest tier that is kept anywhere.
        export_payloads: The highest tier that goes to a collector or the application's exporters.
        patterns: More secrets to redact, as regular expressions by name.
        exempt: Fields whose values are never redacted.
        enforce: Guard every tool call of this process, in a run or not.
        suite: The policy to enforce. Without one, only approvals are enforced.
    """
    validate_tier("payloads", payloads)
    validate_tier("export_payloads", export_payloads, ("meta", "summary"))
    if suite is not None and not enforce:
        raise InputError("`suite` has no effect on its own", remedy="Add enforce=True")
    load_dialects()  # so that a broken plugin raises here, and does not lose spans later
    policy = None
    if enforce:
        from spangate.tracing import guard

        policy = guard.load_policy(suite)  # first, so that a bad file changes nothing
    if lifecycle.is_disabled():
        lifecycle.shutdown()
    else:
        lifecycle.start(
            _build_pipeline(store, otlp, service_name, payloads, export_payloads, patterns, exempt)
        )
    state.policy = policy
    state.process_guard = None if policy is None else guard.build_process_guard(policy)


def _build_pipeline(
    store: StrPath | None,
    otlp: bool | str,
    service_name: str | None,
    payloads: Tier,
    export_payloads: Tier,
    patterns: Mapping[str, str] | None,
    exempt: Iterable[str],
) -> Pipeline:
    redactor = _build_redactor(
        patterns or {}, [exempt] if isinstance(exempt, str) else list(exempt)
    )
    tier: Tier = "meta" if payloads == "meta" else export_payloads
    if trial_file := os.environ.get(TRIAL_FILE_VARIABLE):
        # The runner stores and sends a trial's spans.
        return Pipeline(redactor, TrialFileWriter(trial_file, payloads), None, tier, service_name)
    destination = find_destination(otlp if isinstance(otlp, str) else None) if otlp else None
    location = store or os.environ.get("SPANGATE_STORE")
    writer = StoreWriter(location, payloads) if location else None
    return Pipeline(redactor, writer, destination, tier, service_name)


def _build_redactor(patterns: Mapping[str, str], exempt: list[str]) -> Redactor:
    """Return a redactor with these patterns and exemptions added to the project's."""
    if not (patterns or exempt):
        return get_default_redactor()
    settings = load_redaction_settings()
    settings.add_patterns(patterns)
    settings.exempt += exempt
    return settings.make_redactor()
