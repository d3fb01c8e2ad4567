"""Every form of usage gives the same counts, in a response, in attributes and through a store."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spangate.analysis.pricing import price_call
from spangate.dialects.normalizer import normalize_and_redact, normalize_span
from spangate.dialects.raw_span import RawSpan
from spangate.dialects.spangate_attributes import to_attributes
from spangate.dialects.usage import EMBEDDING, read_response, read_tokens
from spangate.dialects.usage_counts import COUNT_BY_PATH
from spangate.redaction import Redactor
from spangate.trajectory import Span

HOUR = "cache_write_1h=20"
ANTHROPIC = {
    "input_tokens": 10,
    "output_tokens": 9,
    "cache_read_input_tokens": 60,
    "cache_creation_input_tokens": 30,
    "cache_creation": {"ephemeral_5m_input_tokens": 10, "ephemeral_1h_input_tokens": 20},
    "service_tier": "standard",
    "inference_geo": "not_available",
}
LANGCHAIN_DETAILS = {
    "cache_read": 60,
    "cache_creation": 0,
    "ephemeral_5m_input_tokens": 10,
    "ephemeral_1h_input_tokens": 20,
}
TOTALS = {"input_tokens": 100, "output_tokens": 9}
# Each has 100 input tokens, 60 of them read from the cache, and 9 output tokens.
FORMS = {
    "anthropic": (ANTHROPIC, 30, HOUR),
    "langchain": (TOTALS | {"input_token_details": LANGCHAIN_DETAILS}, 30, HOUR),
    "langchain, flex": (
        TOTALS | {"input_token_details": {"flex": 40, "flex_cache_read": 60}},
        None,
        "service_tier=flex",
    ),
    "pydantic-ai": (
        TOTALS | {"cache_read_tokens": 60, "cache_write_tokens": 30, "cache_write_1h_tokens": 20},
        30,
        HOUR,
    ),
    "older pydantic-ai": (
        {"request_tokens": 100, "response_tokens": 9, "details": {"cache_read_input_tokens": 60}},
        None,
        None,
    ),
    "litellm": (ANTHROPIC | {"prompt_tokens": 100, "completion_tokens": 9}, 30, HOUR),
    "litellm of mid-2025": (ANTHROPIC | {"prompt_tokens": 70, "total_tokens": 79}, 30, HOUR),
    "deepseek": (
        {"prompt_tokens": 100, "completion_tokens": 9, "prompt_cache_hit_tokens": 60},
        None,
        None,
    ),
    "codex": (TOTALS | {"cached_input_tokens": 60, "reasoning_output_tokens": 4}, None, None),
    "older inspect": (TOTALS | {"input_tokens_cache_read": 60, "total_tokens": 109}, None, None),
    "inspect": (
        TOTALS | {"input_tokens": 40, "input_tokens_cache_read": 60, "total_tokens": 109},
        None,
        None,
    ),
    "claude code's totals": (
        {"inputTokens": 40, "outputTokens": 9, "cacheReadInputTokens": 60, "webSearchRequests": 2},
        None,
        "web_searches=2",
    ),
    "gemini cli": (
        {"input": 95, "output": 5, "cached": 60, "thoughts": 4, "tool": 5, "total": 109},
        None,
        None,
    ),
    "gemini interactions": (
        {"total_input_tokens": 95, "total_tool_use_tokens": 5, "total_cached_tokens": 60}
        | {"total_output_tokens": 5, "total_thought_tokens": 4}
        | {"input_tokens_by_modality": [{"modality": "audio", "tokens": 7}]}
        | {"grounding_tool_count": [{"type": "google_search", "count": 3}]},
        None,
        "input_audio=7 web_searches=3",
    ),
    "gemini in openai's form": (
        {"prompt_tokens": 100, "completion_tokens": 5, "total_tokens": 109, "cached_tokens": 60},
        None,
        None,
    ),
    "vertex": (
        {"prompt_token_count": 100, "candidates_token_count": 9, "cached_content_token_count": 60}
        | {"traffic_type": "ON_DEMAND_PRIORITY"},
        None,
        "service_tier=priority",
    ),
}
CHAT = {"gen_ai.operation.name": "chat"}
SPAN_TOTALS = {f"gen_ai.usage.{name}": count for name, count in TOTALS.items()}
RESULT = {"generations": [[{"message": {"kwargs": {"usage_metadata": FORMS["langchain"][0]}}}]]}
DIALECTS = {
    "pydantic-ai": CHAT
    | SPAN_TOTALS
    | {"gen_ai.usage.cache_read.input_tokens": 60, "gen_ai.usage.cache_creation.input_tokens": 30}
    | {"gen_ai.usage.details.ephemeral_1h_input_tokens": 20},
    "openinference": {
        "openinference.span.kind": "LLM",
        "llm.token_count.prompt": 100,
        "output.value": json.dumps({"usage": ANTHROPIC}),
    },
    "openinference on langchain": {
        "openinference.span.kind": "LLM",
        "output.value": json.dumps(RESULT),
    },
    "mlflow": {"mlflow.spanType": '"LLM"', "mlflow.spanOutputs": json.dumps({"usage": ANTHROPIC})},
    "vercel": {
        "ai.operationId": "ai.generateText.doGenerate",
        "ai.usage.inputTokens": 10,
        "ai.response.providerMetadata": json.dumps({"anthropic": {"usage": ANTHROPIC}}),
    },
    "langfuse": {
        "langfuse.observation.type": "generation",
        "langfuse.observation.usage_details": json.dumps(
            {"input": 10, "output": 9} | {f"input_{k}": n for k, n in LANGCHAIN_DETAILS.items()}
        ),
    },
}


def counted(span):
    tokens = span.input_tokens, span.cached_tokens, span.output_tokens
    return (*tokens, span.cache_write_tokens, span.billing)


def to_raw(attributes):
    return RawSpan("a" * 32, "b" * 16, None, "call", 1, 2, attributes=attributes)


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_usage_is_counted_alike(form):
    usage, written, billing = FORMS[form]
    span = Span("", "", model="gemini-3-pro" if "gemini" in form else None)
    read_tokens(span, usage)
    assert counted(span) == (100, 60, 9, written, billing)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_one_hour_writes_are_found_in_each_dialect_and_survive_redaction_and_export(dialect):
    (span,) = normalize_and_redact([to_raw(DIALECTS[dialect])], Redactor(key="k"))
    assert counted(span) == (100, 60, 9, 30, HOUR)
    assert counted(normalize_span(to_raw(to_attributes(span)))) == counted(span)


@pytest.mark.parametrize(
    ("attributes", "billing"),
    [
        (CHAT | {"openai.request.service_tier": "flex"}, "service_tier=flex"),
        (
            CHAT
            | {"openai.request.service_tier": "flex", "openai.response.service_tier": "default"},
            None,
        ),
        (CHAT | {"openai.response.service_tier": "Not a tier=1"}, "service_tier=other"),
        (
            {"openinference.span.kind": "LLM", "llm.token_count.prompt_details.audio": 5},
            "input_audio=5",
        ),
        ({"gen_ai.operation.name": "embeddings"}, EMBEDDING),
        ({"openinference.span.kind": "EMBEDDING"}, EMBEDDING),
        ({"ai.operationId": "ai.embed.doEmbed"}, EMBEDDING),
        ({"llm.request.type": "embedding"}, EMBEDDING),
    ],
)
def test_attributes_give_tiers_audio_and_embeddings(attributes, billing):
    span = normalize_span(to_raw(attributes | SPAN_TOTALS))
    assert (span.input_tokens, span.billing) == (100, billing)


def test_a_response_gives_the_counts_that_its_span_lacks():
    response = json.dumps({"usage": FORMS["deepseek"][0]})
    span = normalize_span(to_raw({"mlflow.spanType": '"LLM"', "mlflow.spanOutputs": response}))
    assert counted(span) == (100, 60, 9, None, None)


@pytest.mark.parametrize(
    "details",
    [
        {"input": 100, "prompt_details.cache_read": 60},
        {"prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 60}},
        {"input": 0, "input_priority": 40, "input_priority_cache_read": 60},
        {"input": 100, "input_priority": 40, "input_priority_cache_read": 60},
    ],
)
def test_langfuse_counts_each_token_once(details):
    usage = {"langfuse.observation.usage_details": json.dumps(details)}
    span = normalize_span(to_raw(DIALECTS["langfuse"] | usage))
    assert (span.input_tokens, span.cached_tokens) == (100, 60)


@pytest.mark.parametrize(("model", "searches"), [("gemini-2.5-flash", 1), ("gemini-3-pro", 2)])
def test_gemini_bills_a_grounded_prompt_or_each_query(model, searches):
    span = Span("", "", model=model)
    grounded = {"groundingMetadata": {"webSearchQueries": ["tides", "moon", "tides", ""]}}
    read_response(span, {"candidates": [grounded], "usageMetadata": {"promptTokenCount": 5}})
    assert span.billing == f"web_searches={searches}"


OTHER_PATHS = ("iterations.type", "cacheDetails.ttl", "candidates.modality", "service_tier", "cost")
PATHS = (*COUNT_BY_PATH, *OTHER_PATHS)
KEYS = st.sampled_from(sorted({key for path in PATHS for key in path.split(".")}))
LEAVES = st.none() | st.integers() | st.floats() | st.sampled_from(["7", "compaction", "1h", True])
VALUES = st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner))


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.dictionaries(KEYS, VALUES, max_size=6))
def test_wrong_types_raise_nothing_and_no_cost_is_negative(usage):
    span = Span("", "", model="claude-sonnet-4-5")
    read_response(span, usage | {"usage": TOTALS | usage})
    assert (price_call(span, {}) or 0) >= 0
