"""Token counts under all their names, made to include cached and reasoning tokens."""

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
# The last part of each name, the preferred alias first.
_ALIASES: Final = {
    "input": ("input_tokens", "prompt_tokens"),
    "output": ("output_tokens", "completion_tokens"),
    "total": ("total_tokens",),
    "cached": (
        "cache_read.input_tokens",
        "cache_read_input_tokens",
        "cache_read_tokens",
        "cached_tokens",
        "cached_input_tokens",
        "input_tokens.cached",
        "details.cache_read_tokens",
        "details.cache_read_input_tokens",
    ),
    "written": (
        "cache_creation.input_tokens",
        "cache_write.input_tokens",
        "cache_creation_input_tokens",
        "cache_write_input_tokens",
        "details.cache_write_tokens",
        "details.cache_creation_input_tokens",
    ),
    "reasoning": ("reasoning.output_tokens", "reasoning_tokens", "details.reasoning_tokens"),
}
_MEANINGS: Final = {
    _PREFIX + alias: (meaning, rank)
    for meaning, aliases in _ALIASES.items()
    for rank, alias in enumerate(aliases)
}
_KEYS: Final = frozenset(_MEANINGS)

INPUT_TOKENS, OUTPUT_TOKENS, TOTAL_TOKENS, CACHED_TOKENS, WRITTEN_TOKENS, REASONING_TOKENS = (
    _PREFIX + aliases[0] for aliases in _ALIASES.values()
)
COST: Final = _PREFIX + "cost"


def read_usage(span: Span, attributes: Attributes) -> None:
    span.input_tokens = as_count(attributes.pop(INPUT_TOKENS, None))
    span.output_tokens = as_count(attributes.pop(OUTPUT_TOKENS, None))
    if not _KEYS.isdisjoint(attributes):
        _read_details(span, attributes)
    if COST in attributes:
        span.cost_usd = _amount(attributes.pop(COST))


def _read_details(span: Span, attributes: Attributes) -> None:
    found = {"input": span.input_tokens, "output": span.output_tokens}
    for key in sorted(_KEYS.intersection(attributes), key=_MEANINGS.__getitem__):
        value = attributes.pop(key)
        if found.get(meaning := _MEANINGS[key][0]) is None:
            found[meaning] = as_count(value)
    read, wrote = found["input"], found["output"]
    span.cached_tokens = found.get("cached")
    span.cache_write_tokens = found.get("written")
    span.reasoning_tokens = found.get("reasoning")
    cache = (span.cached_tokens or 0) + (span.cache_write_tokens or 0)
    reasoning = span.reasoning_tokens or 0
    beyond = (found.get("total") or 0) - (read or 0) - (wrote or 0)
    # Anthropic and Bedrock count the cache apart, and Gemini its thinking. Some
    # instrumentations pass that on, which shows in a part that exceeds its whole or in the total.
    if read is not None and (cache > read or beyond in (cache, cache + reasoning)):
        read += cache
        beyond -= cache
    if wrote is not None and (reasoning > wrote or beyond == reasoning):
        wrote += reasoning
    span.input_tokens, span.output_tokens = read, wrote


def _amount(value: Json) -> float | None:
    value = decode_json(value)
    return float(value) if type(value) in (int, float) and 0 <= value < 1e12 else None


# MERGED Reads a model's response, as plain JSON, in the forms of OpenAI, Anthropic and Gemini.


def read_response(span: Span, response: dict[str, Json]) -> None:
    """Fill in what the response tells and the span does not have yet."""
    read_failure(span, response)
    usage = as_dict(get_first(response, "usage", "usage_metadata", "usageMetadata"))
    provider = _provider(response)
    if provider is None and not usage:
        return
    details = as_dict(response.get("response_metadata"))  # LangChain's
    named = get_first(response, "model", "model_version", "modelVersion")
    span.model = as_name(named or get_first(details, "model_name", "model")) or span.model
    span.provider = span.provider or provider
    span.response_id = as_name(get_first(response, "id", "response_id", "responseId"))
    read_tokens(span, usage)
    if span.cost_usd is None and type(usage.get("cost")) in (int, float):  # some gateways add it
        span.cost_usd = float(usage["cost"])


def read_failure(span: Span, response: dict[str, Json]) -> None:
    """Fail the span if its response says that it failed, as a provider may under a 200."""
    error, status = response.get("error"), response.get("status")
    if (error or status in ("failed", "cancelled")) and span.ok and _provider(response):
        said = [as_dict(error).get(key) for key in ("code", "type", "message")]
        record_failure(span, ": ".join(map(str, filter(None, said))) or as_text(error or status))


def read_tokens(span: Span, usage: dict[str, Json]) -> None:
    """Fill in the counts that the span does not have yet, from a provider's usage object."""
    gemini = get_first(usage, "prompt_token_count", "promptTokenCount") is not None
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
    given = as_count(get_first(usage, "prompt_tokens", "input_tokens"))
    inputs = as_dict(
        get_first(usage, "prompt_tokens_details", "input_tokens_details", "input_token_details")
    )
    outputs = as_dict(
        get_first(
            usage, "completion_tokens_details", "output_tokens_details", "output_token_details"
        )
    )
    read = as_count(usage.get("cache_read_input_tokens"))
    written = as_count(usage.get("cache_creation_input_tokens"))
    if usage.get("prompt_tokens") is None:  # Anthropic alone counts the cache beside the input
        given = _sum(given, read, written)
    cached = as_count(get_first(usage | inputs, "cached_tokens", "cache_read"))
    return {
        "input_tokens": given,
        "cached_tokens": read if cached is None else cached,
        "cache_write_tokens": as_count(get_first(inputs, "cache_write_tokens", "cache_creation"))
        or written,
        "output_tokens": as_count(get_first(usage, "completion_tokens", "output_tokens")),
        "reasoning_tokens": as_count(
            get_first(outputs, "reasoning_tokens", "thinking_tokens", "reasoning")
        ),
    }


def _gemini_usage(usage: dict[str, Json]) -> dict[str, int | None]:
    """Thoughts are counted beside the answer, and built-in tools' prompts beside the prompt."""
    counts = {key.replace("_", "").lower(): as_count(value) for key, value in usage.items()}
    thoughts = counts.get("thoughtstokencount")
    return {
        "input_tokens": _sum(counts["prompttokencount"], counts.get("tooluseprompttokencount")),
        "cached_tokens": counts.get("cachedcontenttokencount"),
        "output_tokens": _sum(counts.get("candidatestokencount"), thoughts),
        "reasoning_tokens": thoughts,
    }
