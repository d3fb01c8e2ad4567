"""Reads a model call's tokens, cost and status, from span attributes or a provider's response.

Providers disagree on whether cached and reasoning tokens are part of the totals. In a `Span` they
always are.
"""

from __future__ import annotations

from typing import Final

from spangate.dialects.attributes import (
    Attributes,
    as_count,
    as_dict,
    as_name,
    decode_json,
    get_first,
)
from spangate.jsonutil import Json, as_text
from spangate.outcomes import record_failure
from spangate.trajectory import Span

_PREFIX: Final = "gen_ai.usage."
INPUT_TOKENS: Final = _PREFIX + "input_tokens"
OUTPUT_TOKENS: Final = _PREFIX + "output_tokens"
TOTAL_TOKENS: Final = _PREFIX + "total_tokens"
CACHED_TOKENS: Final = _PREFIX + "cache_read.input_tokens"
WRITTEN_TOKENS: Final = _PREFIX + "cache_creation.input_tokens"
REASONING_TOKENS: Final = _PREFIX + "reasoning.output_tokens"
COST: Final = _PREFIX + "cost"

# What else follows the prefix for each count, in order of preference.
_ALIASES: Final = {
    INPUT_TOKENS: ("prompt_tokens",),
    OUTPUT_TOKENS: ("completion_tokens",),
    TOTAL_TOKENS: (),
    CACHED_TOKENS: (
        "cache_read_input_tokens",
        "cache_read_tokens",
        "cached_tokens",
        "cached_input_tokens",
        "input_tokens.cached",
        "details.cache_read_tokens",
        "details.cache_read_input_tokens",
    ),
    WRITTEN_TOKENS: (
        "cache_write.input_tokens",
        "cache_creation_input_tokens",
        "cache_write_input_tokens",
        "details.cache_write_tokens",
        "details.cache_creation_input_tokens",
    ),
    REASONING_TOKENS: ("reasoning_tokens", "details.reasoning_tokens"),
}
# For every key: the standard key that it stands for, and its rank among that one's aliases.
_MEANINGS: Final = {
    key: (standard, rank)
    for standard, aliases in _ALIASES.items()
    for rank, key in enumerate((standard, *(_PREFIX + alias for alias in aliases)))
}
_TOKEN_KEYS: Final = frozenset(_MEANINGS)
_MAX_COST_USD: Final = 1e12


def read_usage(span: Span, attributes: Attributes) -> None:
    """Move the token counts and the cost from a span's attributes into its fields."""
    span.input_tokens = as_count(attributes.pop(INPUT_TOKENS, None))
    span.output_tokens = as_count(attributes.pop(OUTPUT_TOKENS, None))
    if not _TOKEN_KEYS.isdisjoint(attributes):
        _read_token_details(span, attributes)
    if COST in attributes:
        cost = decode_json(attributes.pop(COST))
        is_valid = type(cost) in (int, float) and 0 <= cost < _MAX_COST_USD
        span.cost_usd = float(cost) if is_valid else None


def read_response(span: Span, response: dict[str, Json]) -> None:
    """Fill in what a span lacks from a response in OpenAI's, Anthropic's or Gemini's form."""
    read_response_failure(span, response)
    usage = as_dict(get_first(response, "usage", "usage_metadata", "usageMetadata"))
    provider = _detect_provider(response)
    if provider is None and not usage:
        return
    details = as_dict(response.get("response_metadata"))  # LangChain's
    model = get_first(response, "model", "model_version", "modelVersion")
    span.model = as_name(model or get_first(details, "model_name", "model")) or span.model
    span.provider = span.provider or provider
    span.response_id = as_name(get_first(response, "id", "response_id", "responseId"))
    read_tokens(span, usage)
    if span.cost_usd is None and type(usage.get("cost")) in (int, float):  # some gateways add it
        span.cost_usd = float(usage["cost"])


def read_response_failure(span: Span, response: dict[str, Json]) -> None:
    """Mark a span as failed if its response says so, which a provider may do with HTTP 200."""
    error, status = response.get("error"), response.get("status")
    if (error or status in ("failed", "cancelled")) and span.ok and _detect_provider(response):
        details = filter(None, (as_dict(error).get(key) for key in ("code", "type", "message")))
        record_failure(span, ": ".join(map(str, details)) or as_text(error or status))


def read_tokens(span: Span, usage: dict[str, Json]) -> None:
    """Fill in the token counts that a span lacks from a provider's usage object."""
    is_gemini = get_first(usage, "prompt_token_count", "promptTokenCount") is not None
    for field, tokens in (_count_gemini(usage) if is_gemini else _count_others(usage)).items():
        if getattr(span, field) is None:
            setattr(span, field, tokens)


def _read_token_details(span: Span, attributes: Attributes) -> None:
    counts = {INPUT_TOKENS: span.input_tokens, OUTPUT_TOKENS: span.output_tokens}
    for key in sorted(_TOKEN_KEYS.intersection(attributes), key=_MEANINGS.__getitem__):
        value = attributes.pop(key)
        if counts.get(standard := _MEANINGS[key][0]) is None:
            counts[standard] = as_count(value)
    inputs, outputs = counts[INPUT_TOKENS], counts[OUTPUT_TOKENS]
    span.cached_tokens = counts.get(CACHED_TOKENS)
    span.cache_write_tokens = counts.get(WRITTEN_TOKENS)
    span.reasoning_tokens = counts.get(REASONING_TOKENS)
    cache = (span.cached_tokens or 0) + (span.cache_write_tokens or 0)
    reasoning = span.reasoning_tokens or 0
    surplus = (counts.get(TOTAL_TOKENS) or 0) - (inputs or 0) - (outputs or 0)
    # Anthropic and Bedrock count the cache separately, and Gemini its thinking. Where an
    # instrumentation passes that on, a part exceeds its whole, or the total has a surplus.
    if inputs is not None and (cache > inputs or surplus in (cache, cache + reasoning)):
        inputs += cache
        surplus -= cache
    if outputs is not None and (reasoning > outputs or surplus == reasoning):
        outputs += reasoning
    span.input_tokens, span.output_tokens = inputs, outputs


def _detect_provider(response: dict[str, Json]) -> str | None:
    if "candidates" in response:
        return "gcp.gemini"
    if response.get("type") == "message" and "stop_reason" in response:
        return "anthropic"
    if "choices" in response or response.get("object") == "response":
        return "openai"
    return None


def _count_others(usage: dict[str, Json]) -> dict[str, int | None]:
    """Return the counts in OpenAI's, Anthropic's or LangChain's usage, by `Span` field."""
    inputs = as_count(get_first(usage, "prompt_tokens", "input_tokens"))
    input_details = as_dict(
        get_first(usage, "prompt_tokens_details", "input_tokens_details", "input_token_details")
    )
    output_details = as_dict(
        get_first(
            usage, "completion_tokens_details", "output_tokens_details", "output_token_details"
        )
    )
    cache_read = as_count(usage.get("cache_read_input_tokens"))
    cache_written = as_count(usage.get("cache_creation_input_tokens"))
    if usage.get("prompt_tokens") is None:  # only Anthropic counts the cache beside the input
        inputs = _sum_known(inputs, cache_read, cache_written)
    cached = as_count(get_first(usage | input_details, "cached_tokens", "cache_read"))
    written = as_count(get_first(input_details, "cache_write_tokens", "cache_creation"))
    reasoning = get_first(output_details, "reasoning_tokens", "thinking_tokens", "reasoning")
    return {
        "input_tokens": inputs,
        "cached_tokens": cache_read if cached is None else cached,
        "cache_write_tokens": written or cache_written,
        "output_tokens": as_count(get_first(usage, "completion_tokens", "output_tokens")),
        "reasoning_tokens": as_count(reasoning),
    }


def _count_gemini(usage: dict[str, Json]) -> dict[str, int | None]:
    """Return the counts in Gemini's usage, which lists thoughts and its tools' prompts apart."""
    counts = {key.replace("_", "").lower(): as_count(value) for key, value in usage.items()}
    thoughts, tool_prompts = counts.get("thoughtstokencount"), counts.get("tooluseprompttokencount")
    return {
        "input_tokens": _sum_known(counts["prompttokencount"], tool_prompts),
        "cached_tokens": counts.get("cachedcontenttokencount"),
        "output_tokens": _sum_known(counts.get("candidatestokencount"), thoughts),
        "reasoning_tokens": thoughts,
    }


def _sum_known(*counts: int | None) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None
