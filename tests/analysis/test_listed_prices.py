"""For random usage in each provider's form, a call costs what genai-prices itself works out."""

import random
from datetime import datetime, timedelta, timezone

import pytest
from genai_prices import calc_price
from genai_prices.data_snapshot import get_snapshot

from spangate.analysis.pricing import price_call
from spangate.dialects.usage import read_response
from spangate.trajectory import Span

PROVIDERS = {provider.id: provider for provider in get_snapshot().providers}
NOW = datetime(2027, 1, 2, tzinfo=timezone.utc)


class Draw(random.Random):
    def tokens(self):
        return self.randrange(1, self.choice([100, 10_000, 300_000]))

    def part(self, whole):
        return self.choice([0, self.randint(0, whole)])


def anthropic(draw, rates):
    short = draw.part(draw.tokens())
    long = draw.part(draw.tokens()) if rates.cache_write_1h_mtok else 0
    searches = draw.part(5) if rates.web_searches_kcount else 0
    return {
        "input_tokens": draw.tokens(),
        "output_tokens": draw.tokens(),
        "cache_read_input_tokens": draw.part(draw.tokens()),
        "cache_creation_input_tokens": short + long,
        "cache_creation": {"ephemeral_5m_input_tokens": short, "ephemeral_1h_input_tokens": long},
        "server_tool_use": {"web_search_requests": searches, "web_fetch_requests": draw.part(3)},
    }


def anthropic_resold(draw, rates):
    return anthropic(draw, rates) | {"server_tool_use": None}


def chat(draw, rates):
    inputs, outputs = draw.tokens(), draw.tokens()
    return {
        "prompt_tokens": inputs,
        "completion_tokens": outputs,
        "total_tokens": inputs + outputs,
        "prompt_tokens_details": {"cached_tokens": draw.part(inputs // 3)},
        "completion_tokens_details": {"reasoning_tokens": draw.part(outputs // 2)},
    }


def openai_chat(draw, rates):
    usage = chat(draw, rates)
    details, third = usage["prompt_tokens_details"], usage["prompt_tokens"] // 3
    details["cache_write_tokens"] = draw.part(third)
    if rates.input_audio_mtok:
        details["audio_tokens"] = draw.part(third)
    if rates.output_audio_mtok:
        audio = draw.part(usage["completion_tokens"] // 2)
        usage["completion_tokens_details"]["audio_tokens"] = audio
    return usage


def xai_chat(draw, rates):
    usage, reasoning = chat(draw, rates), draw.part(draw.tokens())
    usage["completion_tokens_details"]["reasoning_tokens"] = reasoning
    return usage | {"total_tokens": usage["total_tokens"] + reasoning}


def perplexity(draw, rates):
    usage = chat(draw, rates) | {"prompt_tokens_details": None, "completion_tokens_details": None}
    if rates.output_citation_mtok:
        usage |= {"citation_tokens": draw.tokens(), "reasoning_tokens": draw.tokens()}
    return usage | {"num_search_queries": draw.part(9) if rates.web_searches_kcount else 0}


def responses(draw, rates):
    renamed = {"prompt": "input", "completion": "output"}
    split = ((*key.split("_", 1), value) for key, value in chat(draw, rates).items())
    return {f"{renamed.get(side, side)}_{rest}": value for side, rest, value in split}


def embeddings(draw, rates):
    return dict.fromkeys(("prompt_tokens", "total_tokens"), draw.tokens())


def converse(draw, rates):
    usage = anthropic(draw, rates)
    counts = {
        "inputTokens": usage["input_tokens"],
        "outputTokens": usage["output_tokens"],
        "cacheReadInputTokens": usage["cache_read_input_tokens"],
        "cacheWriteInputTokens": usage["cache_creation_input_tokens"],
    }
    writes = [{"ttl": k[10:12], "inputTokens": n} for k, n in usage["cache_creation"].items()]
    return counts | {"totalTokens": sum(counts.values()), "cacheDetails": writes}


def gemini(draw, rates):
    def listed(counts):
        return [{"modality": kind, "tokenCount": n} for kind, n in counts.items()]

    prompt = {kind: draw.part(draw.tokens()) for kind in ("AUDIO", "IMAGE", "VIDEO", "DOCUMENT")}
    prompt["TEXT"] = draw.tokens()
    cache = {kind: draw.part(n) for kind, n in prompt.items()}
    if rates.input_video_mtok:  # the table cannot price cached video
        cache["VIDEO"] = 0
    reply = {"TEXT": draw.tokens(), "IMAGE": draw.tokens() if rates.output_image_mtok else 0}
    counts = {
        "promptTokenCount": sum(prompt.values()),
        "candidatesTokenCount": sum(reply.values()),
        "thoughtsTokenCount": draw.part(draw.tokens()),
        "toolUsePromptTokenCount": draw.part(draw.tokens()),
    }
    return counts | {
        "totalTokenCount": sum(counts.values()),
        "cachedContentTokenCount": sum(cache.values()),
        "promptTokensDetails": listed(prompt),
        "cacheTokensDetails": listed(cache),
        "candidatesTokensDetails": listed(reply),
    }


APIS = [
    ("anthropic", "default", anthropic),
    ("aws", "default", converse),
    ("aws", "anthropic", anthropic_resold),
    ("azure", "chat", openai_chat),
    ("deepseek", "chat", chat),
    ("zai", "chat", chat),
    ("google", "default", gemini),
    ("google", "anthropic", anthropic_resold),
    ("groq", "default", chat),
    ("mistral", "default", chat),
    ("moonshotai", "chat", chat),
    ("openai", "chat", openai_chat),
    ("openai", "responses", responses),
    ("openai", "embeddings", embeddings),
    ("openrouter", "chat", openai_chat),
    ("perplexity", "default", perplexity),
    ("x-ai", "chat", xai_chat),
    ("x-ai", "responses", responses),
]


def is_billed_by_tokens(rates):
    keys = {key for key, rate in vars(rates).items() if rate is not None}
    fees = {"requests_kcount", "web_searches_kcount", "storage_searches_kcount"}
    return "input_mtok" in keys and all(key.endswith("_mtok") for key in keys - fees)


@pytest.mark.parametrize(("provider_id", "api", "make_usage"), APIS)
def test_a_call_costs_what_genai_prices_extracts_and_calculates(provider_id, api, make_usage):
    draw, provider = Draw(f"{provider_id} {api}"), PROVIDERS[provider_id]
    if api not in {extractor.api_flavor for extractor in provider.extractors}:
        pytest.skip("the last genai-prices for Python 3.10 does not read this API")
    models = [model for model in provider.models if provider.find_model(model.id) is model]
    compared = 0
    for model in draw.choices(models, k=150):
        when = NOW - timedelta(minutes=draw.randrange(draw.choice([100_000, 1_500_000])))
        rates = model.get_prices(when)
        if not is_billed_by_tokens(rates):
            continue
        usage = make_usage(draw, rates)
        context = draw.choice([{}, *(variant.when for variant in model.price_variants or ())])
        if "route" in context or "search_type" in context:  # no response says these
            context = {}
        usage |= {"service_tier": "batch"} if "processing" in context else context
        response = {"model": model.id, "usageMetadata" if make_usage is gemini else "usage": usage}
        call = Span("", "", provider=provider_id, start_ns=int(when.timestamp()) * 10**9)
        read_response(call, response)

        _, extracted = provider.extract_usage(response, api_flavor=api)
        request = {"provider_id": provider_id, "genai_request_timestamp": when}
        try:
            listed = calc_price(extracted, model.id, price_context=context, **request)
            expected = pytest.approx(float(listed.total_price), rel=1e-9, abs=1e-12)
        except ValueError:  # it does not say how much of the audio was cached
            listed = expected = None
        if listed and set(context.values()) - {"default"} and listed.model_price == rates:
            expected = None  # the mode was not listed yet, and the standard price would be wrong
        assert price_call(call, {}) == expected, (response, when)
        compared += expected is not None
    assert compared >= 50
