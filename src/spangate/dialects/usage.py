"""Reads a model call's tokens, cost and status, from span attributes or a provider's response.

Providers disagree on whether cached and reasoning tokens are part of the totals. In a `Span` they
always are. What else changes the bill goes into `Span.billing`, as words like `web_searches=2`.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Final

from spangate.dialects.attributes import (
    Attributes,
    as_count,
    as_dict,
    as_list,
    as_name,
    decode_json,
    get_first,
)
from spangate.dialects.usage_counts import (
    CACHED_PARTS,
    COUNT_BY_PATH,
    Counts,
    complete_counts,
    count_searches,
    count_usage,
)
from spangate.jsonutil import Json, as_text
from spangate.outcomes import record_failure
from spangate.trajectory import Span

PREFIX: Final = "gen_ai.usage."  # any path of a provider's usage may follow
INPUT_TOKENS: Final = PREFIX + "input_tokens"
OUTPUT_TOKENS: Final = PREFIX + "output_tokens"
TOTAL_TOKENS: Final = PREFIX + "total_tokens"
CACHED_TOKENS: Final = PREFIX + "cache_read.input_tokens"
WRITTEN_TOKENS: Final = PREFIX + "cache_creation.input_tokens"
REASONING_TOKENS: Final = PREFIX + "reasoning.output_tokens"
INPUT_AUDIO_TOKENS: Final = PREFIX + "input_audio_tokens"
OUTPUT_AUDIO_TOKENS: Final = PREFIX + "output_audio_tokens"
COST: Final = PREFIX + "cost"
RESPONSE: Final = PREFIX + "response"  # ours: the provider's response, where a dialect has it

EMBEDDING: Final = "operation=embeddings"  # the billing of a span that is paid for but is no step
# The tools that a provider runs for a fee, by their names in a response, and what counts each.
PAID_TOOLS: Final = {
    "web_search": "web_searches",
    "google_search": "web_searches",
    "file_search": "storage_searches",
    "code_interpreter": "code_executions",
    "image_generation": "image_generations",
    "x_search": "social_searches",
    "advisor": "advisor_calls",
}

_COUNT_BY_KEY: Final = {PREFIX + path: name for path, name in COUNT_BY_PATH.items()}
_TIER_KEYS: Final = (
    *("openai.response.service_tier", "gen_ai.openai.response.service_tier"),
    *("openai.request.service_tier", "gen_ai.openai.request.service_tier", PREFIX + "service_tier"),
)
_DETAIL_KEYS: Final = frozenset({*_COUNT_BY_KEY, *_TIER_KEYS})
# The keys that say how a call was served, and their values that leave its price as listed.
_MODE_KEYS: Final = {
    **dict.fromkeys(("service_tier", "serviceTier", "traffic_type", "trafficType"), "service_tier"),
    "speed": "speed",
    "performanceConfig": "speed",
    "inference_geo": "inference_geo",
}
_STANDARD_MODES: Final = frozenset(
    {"standard", "default", "auto", "on_demand", "global", "not_available"}
    | {"unspecified", "traffic_type_unspecified", "service_tier_unspecified"}
)
_MODE: Final = re.compile("[a-z_]{1,32}")
_MAX_COST_USD: Final = 1e12


def read_usage(span: Span, attributes: Attributes) -> None:
    """Move the token counts and the cost from a span's attributes into its fields."""
    span.input_tokens = as_count(attributes.pop(INPUT_TOKENS, None))
    span.output_tokens = as_count(attributes.pop(OUTPUT_TOKENS, None))
    if not _DETAIL_KEYS.isdisjoint(attributes):
        _read_details(span, attributes)
    if COST in attributes:
        span.cost_usd = _as_cost(decode_json(attributes.pop(COST)))
    if RESPONSE in attributes:
        _read_billed_response(span, as_dict(attributes.pop(RESPONSE)))


def read_response(span: Span, response: dict[str, Json]) -> None:
    """Fill in what a span lacks from a whole response, a provider's own or LangChain's."""
    read_response_failure(span, response)
    usage = as_dict(get_first(response, "usage", "usage_metadata", "usageMetadata"))
    provider = _detect_provider(response)
    if provider is None and not usage:
        return
    details = as_dict(response.get("response_metadata"))  # LangChain's
    model = get_first(response, "model", "model_version", "modelVersion")
    span.model = as_name(model or get_first(details, "model_name", "model")) or span.model
    span.provider = span.provider or provider or as_name(details.get("model_provider"))
    span.response_id = as_name(get_first(response, "id", "response_id", "responseId"))
    _read_bill(span, response)
    if span.cost_usd is None and "cost" in usage:  # a gateway's own 0 means free
        span.cost_usd = _as_cost(usage["cost"])


def read_response_failure(span: Span, response: dict[str, Json]) -> None:
    """Mark a span as failed if its response says so, which a provider may do with HTTP 200."""
    error, status = response.get("error"), response.get("status")
    if (error or status in ("failed", "cancelled")) and span.ok and _detect_provider(response):
        details = filter(None, (as_dict(error).get(key) for key in ("code", "type", "message")))
        record_failure(span, ": ".join(map(str, details)) or as_text(error or status))


def read_tokens(span: Span, usage: dict[str, Json]) -> None:
    """Fill in what a span lacks from a usage object, as a provider or a framework returned it."""
    _fill_in(span, count_usage(usage, span.model or ""))
    read_modes(span, usage)
    if span.cost_usd is None and "cost" in usage:  # some gateways add it
        span.cost_usd = _as_cost(usage["cost"]) or None


def read_modes(span: Span, source: dict[str, Json]) -> None:
    """Note a service tier, speed or region that changes the price, from a response or its usage."""
    for key in _MODE_KEYS.keys() & source.keys():
        value = source[key]
        if type(value) is dict:  # Bedrock's
            value = get_first(value, "type", "latency")
        if value and type(value) is str and (mode := value.lower()) not in _STANDARD_MODES:
            mode = mode.removeprefix("on_demand_")
            add_billing(span, {_MODE_KEYS[key]: mode if _MODE.fullmatch(mode) else "other"})


def add_billing(span: Span, facts: Mapping[str, int | str]) -> None:
    """Add to a span's billing the counts and modes that it does not state yet."""
    stated = f" {span.billing}" if span.billing else ""
    added = [f" {name}={value}" for name, value in facts.items() if f" {name}=" not in stated]
    span.billing = (stated + "".join(added))[1:] or None


def _fill_in(span: Span, counts: Counts) -> None:
    inputs, outputs = counts.pop("input", None), counts.pop("output", None)
    cached, written = counts.pop("cache_read", None), counts.pop("cache_write", None)
    reasoning = counts.pop("output_reasoning", None)
    if span.input_tokens is None:
        span.input_tokens = inputs
    if span.output_tokens is None:
        span.output_tokens = outputs
    if span.cached_tokens is None:
        span.cached_tokens = cached
    if span.cache_write_tokens is None:
        span.cache_write_tokens = written
    if span.reasoning_tokens is None:
        span.reasoning_tokens = reasoning
    for tier in ("priority", "flex") if counts else ():  # LangChain names a count after the tier
        if counts.pop(tier, None) is not None:
            add_billing(span, {"service_tier": tier})
    if any(counts.values()):
        # A 0 is worth keeping only where it says that none of the audio or images were cached.
        parts = [CACHED_PARTS[name] for name in CACHED_PARTS.keys() & counts if counts[name]]
        add_billing(span, {name: n for name, n in counts.items() if n or name in parts})


def _read_details(span: Span, attributes: Attributes) -> None:
    counts: Counts = {}
    for key in _DETAIL_KEYS.intersection(attributes):
        if not (name := _COUNT_BY_KEY.get(key)):
            read_modes(span, {"service_tier": get_first(attributes, *_TIER_KEYS)})
        elif (count := as_count(attributes.pop(key))) is not None:
            counts[name] = max(count, counts.get(name, 0))
    if span.input_tokens is not None:
        counts["input"], span.input_tokens = span.input_tokens, None
    if span.output_tokens is not None:
        counts["output"], span.output_tokens = span.output_tokens, None
    complete_counts(counts, span.model or "")
    _fill_in(span, dict(sorted(counts.items())))  # a set's order differs between processes


def _read_billed_response(span: Span, response: dict[str, Json]) -> None:
    """Take a response's own usage if an instrumentation has none, or misses what it bills for."""
    for generation in as_list(next(iter(as_list(response.get("generations"))), None))[:1]:
        message = as_dict(as_dict(generation).get("message"))  # of LangChain's result
        response = as_dict(message.get("kwargs")) or message
    if span.input_tokens is None:
        _read_bill(span, response)
        return
    billed = Span("", "", model=span.model)
    _read_bill(billed, response)
    if not billed.billing:
        return
    add_billing(billed, dict(word.split("=") for word in (span.billing or "").split()))
    span.billing = billed.billing
    if billed.input_tokens is not None and billed.output_tokens is not None:
        span.input_tokens, span.output_tokens = billed.input_tokens, billed.output_tokens
        span.cached_tokens = billed.cached_tokens
        span.cache_write_tokens = billed.cache_write_tokens


def _read_bill(span: Span, response: dict[str, Json]) -> None:
    """Read a response's usage, and what it says beside that of its modes and its paid tools."""
    read_modes(span, response)
    if details := as_dict(response.get("response_metadata")):  # LangChain's, with the provider's
        read_modes(span, details)
        read_tokens(span, as_dict(details.get("usage")))
    read_tokens(span, as_dict(get_first(response, "usage", "usage_metadata", "usageMetadata")))
    if type(items := response.get("output")) is list:
        _count_openai_tools(span, items, as_dict(response.get("tool_usage")))
    elif "candidates" in response:  # a reassembled stream has them under `messages`
        _count_gemini_searches(span, as_list(response["candidates"] or response.get("messages")))


def _count_openai_tools(span: Span, items: list[Json], tool_usage: dict[str, Json]) -> None:
    counts: Counts = {}
    for item in map(as_dict, items):
        if name := PAID_TOOLS.get(str(item.get("type")).removesuffix("_call")):
            is_free = as_dict(item.get("action")).get("type") in ("open_page", "find_in_page")
            counts[name] = counts.get(name, 0) + (not is_free)
    searches = as_count(as_dict(tool_usage.get("web_search")).get("num_requests"))
    if searches is not None and (searches or "web_searches" in counts):
        counts["web_searches"] = searches
    if counts:
        add_billing(span, counts)


def _count_gemini_searches(span: Span, candidates: list[Json]) -> None:
    queries = set()
    for candidate in map(as_dict, candidates):
        grounding = as_dict(get_first(candidate, "grounding_metadata", "groundingMetadata"))
        listed = as_list(get_first(grounding, "web_search_queries", "webSearchQueries"))
        queries |= {as_text(query) for query in listed if query}
    if queries:
        add_billing(span, {"web_searches": count_searches(len(queries), span.model or "")})


def _detect_provider(response: dict[str, Json]) -> str | None:
    if "candidates" in response:
        return "gcp.gemini"
    if response.get("type") == "message" and "stop_reason" in response:
        return "anthropic"
    if "choices" in response or response.get("object") == "response":
        return "openai"
    return "aws.bedrock" if "stopReason" in response and "metrics" in response else None


def _as_cost(value: Json) -> float | None:
    return float(value) if type(value) in (int, float) and 0 <= value < _MAX_COST_USD else None
