"""Recognizes a run that the model's provider ended, and that says nothing about the agent."""

from __future__ import annotations

from typing import Final

from spangate.outcomes.error_codes import MAX_ERROR_CHARS
from spangate.stored_names import ERRORED, PROXY_DIALECT
from spangate.text import lazy_regex
from spangate.trajectory import Run, Span

_REFUSED_KEY: Final = lazy_regex(
    r"(?i)\b40[13]\b|api[ _-]?key|authenticat|unauthori[sz]ed|credential"
)
_SERVER_ERROR: Final = lazy_regex(r"(?i)(?:http|status|code|error)\W{0,3}5\d\d\b|server ?error")
# The exceptions of the providers' own clients, which no tool or agent raises by chance.
_PROVIDER_EXCEPTION: Final = lazy_regex(
    r"\b(?:API(?:Connection|Timeout|Status)?|RateLimit|Authentication|InternalServer"
    r"|Overloaded|ServiceUnavailable|ModelHTTP|ModelAPI|OpenAI|Anthropic)Error\b"
)


def find_infrastructure_failure(run: Run) -> str | None:
    """Return how the infrastructure ended this run, or None if the agent had its chance."""
    if not run.spans:
        return None
    root = run.spans[0]
    if ERRORED in (root.attributes_json or "") and (recorded := root.attributes.get(ERRORED)):
        return str(recorded)
    if run.exhausted:
        return None
    for step in reversed(run.steps):
        is_proxied = step.dialect == PROXY_DIALECT
        if is_proxied and step.error_code == "BLOCKED":  # the agent's client takes that for a 403
            return None
        if step.kind == "model":
            # The proxy sees a client hang up, and only the client's exception says why.
            if step.ok is False and not (is_proxied and step.error_code == "CANCELLED"):
                return None if step.fault else _describe_outage(step)  # unless we injected it
            break
    # The agent may have called its provider with no span around the call.
    if not run.crashed or not _PROVIDER_EXCEPTION.search(_format_error(root)):
        return None
    was_raised_by_tool = any(
        call.ok is False and call.error_message == root.error_message for call in run.tool_calls
    )
    return None if was_raised_by_tool else _describe_outage(root)


def _describe_outage(span: Span) -> str | None:
    if span.error_code == "RATE_LIMITED":
        return "rate limited by the provider"
    if span.error_code in ("UNAVAILABLE", "TIMEOUT"):
        return "the provider was down or out of reach"
    error = _format_error(span)
    if span.error_code != "BLOCKED" and _REFUSED_KEY.search(error):
        return "the provider refused the key"
    if span.error_code == "INTERNAL" and _SERVER_ERROR.search(error):
        return "the provider had a server error"
    return None


def _format_error(span: Span) -> str:
    return f"{span.attributes.get('error.type')} {span.error_message}"[:MAX_ERROR_CHARS]
