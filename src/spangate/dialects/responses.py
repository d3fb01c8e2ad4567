"""Reads a model's response, as plain JSON, in the forms of OpenAI, Anthropic and Gemini."""

from __future__ import annotations

from spangate.dialects.decoding import count, first, mapping, text
from spangate.outcomes import record_failure
from spangate.trajectory import Span
from spangate.values import Json, as_text


def read_response(span: Span, response: dict[str, Json]) -> None:
    """Fill in what the response tells and the span does not have yet."""
    read_failure(span, response)
    usage = mapping(first(response, "usage", "usage_metadata", "usageMetadata"))
    provider = _provider(response)
    if provider is None and not usage:
        return
    details = mapping(response.get("response_metadata"))  # LangChain's
    named = first(response, "model", "model_version", "modelVersion")
    span.model = text(named or first(details, "model_name", "model")) or span.model
    span.provider = span.provider or provider
    span.response_id = text(first(response, "id", "response_id", "responseId"))
    read_tokens(span, usage)
    if span.cost_usd is None and type(usage.get("cost")) in (int, float):  # some gateways add it
        span.cost_usd = float(usage["cost"])


def read_failure(span: Span, response: dict[str, Json]) -> None:
    """Fail the span if its response says that it failed, as a provider may under a 200."""
    error, status = response.get("error"), response.get("status")
    if (error or status in ("failed", "cancelled")) and span.ok and _provider(response):
        said = [mapping(error).get(key) for key in ("code", "type", "message")]
        record_failure(span, ": ".join(map(str, filter(None, said))) or as_text(error or status))


def read_tokens(span: Span, usage: dict[str, Json]) -> None:
    """Fill in the counts that the span does not have yet, from a provider's usage object."""
    gemini = first(usage, "prompt_token_count", "promptTokenCount") is not None
    for field, tokens in (_gemini_usage(usage) if gemini else _usage(usage)).items():
        if getattr(span, field) is None:
            setattr(span, field, tokens)


def _provider(response: dict[str, Json]) -> str | None:
    if "candidates" in response:
        return "gcp.gemini"
    if response.get("type") == "message" and "stop_reason" in response:
        return "anthropic"
    if "choices" in response or response.get("object") == "response":
        return "openai"
    return None


def _sum(*parts: int | None) -> int | None:
    known = [number for number in parts if number is not None]
    return sum(known) if known else None


def _usage(usage: dict[str, Json]) -> dict[str, int | None]:
    given = count(first(usage, "prompt_tokens", "input_tokens"))
    inputs = mapping(
        first(usage, "prompt_tokens_details", "input_tokens_details", "input_token_details")
    )
    outputs = mapping(
        first(usage, "completion_tokens_details", "output_tokens_details", "output_token_details")
    )
    read = count(usage.get("cache_read_input_tokens"))
    written = count(usage.get("cache_creation_input_tokens"))
    if usage.get("prompt_tokens") is None:  # Anthropic alone counts the cache beside the input
        given = _sum(given, read, written)
    cached = count(first(usage | inputs, "cached_tokens", "cache_read"))
    return {
        "input_tokens": given,
        "cached_tokens": read if cached is None else cached,
        "cache_write_tokens": count(first(inputs, "cache_write_tokens", "cache_creation"))
        or written,
        "output_tokens": count(first(usage, "completion_tokens", "output_tokens")),
        "reasoning_tokens": count(
            first(outputs, "reasoning_tokens", "thinking_tokens", "reasoning")
        ),
    }


def _gemini_usage(usage: dict[str, Json]) -> dict[str, int | None]:
    """Thoughts are counted beside the answer, and built-in tools' prompts beside the prompt."""
    counts = {key.replace("_", "").lower(): count(value) for key, value in usage.items()}
    thoughts = counts.get("thoughtstokencount")
    return {
        "input_tokens": _sum(counts["prompttokencount"], counts.get("tooluseprompttokencount")),
        "cached_tokens": counts.get("cachedcontenttokencount"),
        "output_tokens": _sum(counts.get("candidatestokencount"), thoughts),
        "reasoning_tokens": thoughts,
    }
