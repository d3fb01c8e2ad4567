"""A call costs what it was billed, or its cost is unknown. Amounts are worked out by hand."""

import os
import subprocess
import sys
from datetime import datetime

import pytest
from genai_prices import Usage, calc_price

from spangate.analysis.pricing import explain_unknown_cost, price_call, price_run
from spangate.dialects.usage import EMBEDDING, read_response
from spangate.suite import Price
from spangate.trajectory import Run, Span, Step

TIMES = ["2024-01-01T00:00", "2025-06-09T23:59", "2025-06-10T00:00", "2026-09-01T16:29"]
NOVEMBER_2026 = 1_794_000_000 * 10**9
SONNET = "claude-sonnet-4-5"  # $3 in, $15 out, $0.30 read, $3.75 and $6 written; more past 200,000
PLAIN = {"input_tokens": 1000, "output_tokens": 100}


def call(model, usage=PLAIN, *, provider=None, kind="model", **response):
    step = Step("", "", kind=kind, model=model, provider=provider, start_ns=NOVEMBER_2026)
    read_response(step, {"usage": usage, **response})
    return step


def explain(step, prices=None):
    run = Run(run_id="", steps=[step], tool_calls=[])
    assert price_run(run, prices or {}) is None
    return explain_unknown_cost(run, prices or {})


def written_for_an_hour(tokens):
    return {
        "cache_creation_input_tokens": tokens,
        "cache_creation": {"ephemeral_1h_input_tokens": tokens},
    }


@pytest.mark.parametrize(
    ("provider", "model", "listed_as"),
    [
        (None, "claude-sonnet-4-5-20250929", f"anthropic {SONNET}"),
        (None, "claude-sonnet-4-5[1m]", f"anthropic {SONNET}"),
        (None, "claude-3-5-sonnet-latest", "anthropic claude-3-5-sonnet"),
        ("openai", "anthropic/claude-sonnet-4.5", f"anthropic {SONNET}"),
        ("langgraph", "litellm_proxy/gpt-4o-2024-08-06", "openai gpt-4o"),
        (None, "models/gemini-2.5-pro-preview-05-06", "google gemini-2.5-pro"),
        (None, "vertex_ai/claude-3-5-sonnet-v2@20241022", "google claude-3-5-sonnet"),
        (None, "us.anthropic.claude-opus-4-6-v1", "aws us.anthropic.claude-opus-4-6-v1"),
        (None, "bedrock/us.amazon.nova-pro-v1:0", "aws amazon.nova-pro-v1:0"),
        (None, "openrouter/deepseek/deepseek-r1", "openrouter deepseek/deepseek-r1"),
        ("openai", "deepseek-chat", "deepseek deepseek-chat"),
        (None, "deepseek-r1-0528", "deepseek deepseek-r1"),
        ("openai", "ft:gpt-4o-2024-08-06:acme::a1B2", "openai ft:gpt-4o-2024-08-06"),
        (None, "text-embedding-3-small", "openai text-embedding-3-small"),
    ],
)
def test_a_model_is_found_under_its_other_names(provider, model, listed_as):
    seller, name = listed_as.split()
    when = datetime.fromtimestamp(NOVEMBER_2026 / 1e9).astimezone()
    listed = calc_price(Usage(**PLAIN), name, provider_id=seller, genai_request_timestamp=when)
    cost = price_call(call(model, provider=provider), {})
    assert cost == pytest.approx(float(listed.total_price))


@pytest.mark.parametrize(
    ("provider", "model"),
    [
        ("openai", "deepseek-r1:8b"),
        (None, "deepseek-r1:latest"),
        ("ollama", "deepseek-r1"),
        (None, "ollama_chat/deepseek-r1"),
        (None, "hosted_vllm/mistral-small-latest"),
        (None, "deepseek-ai/DeepSeek-R1"),
        (None, "deepseek-r1-distill-qwen-7b"),
        ("groq", "deepseek-chat"),
        (None, "claude-sonnet-4-5-distilled"),
        (None, "claude-opus-4-10"),
        ("openai", "my-moderation-agent"),
        ("openai", "whisper-1"),
    ],
)
def test_a_local_or_merely_similar_model_has_no_price(provider, model):
    assert explain(call(model, provider=provider)) == f"no price is listed for {model}"


@pytest.mark.parametrize(
    ("model", "extra", "billed_for"),
    [
        (SONNET, {"inference_geo": "us"}, "inference_geo=us"),
        (SONNET, {"service_tier": "priority"}, "service_tier=priority"),
        (SONNET, {"speed": "fast"}, "speed=fast"),
        (SONNET, {"iterations": [{"type": "advisor_message", **PLAIN}]}, "advisor_calls"),
        (SONNET, {"iterations": [{"type": "fallback_message", **PLAIN}]}, "fallback_calls"),
        ("gpt-4o", {"service_tier": "scale"}, "service_tier=scale"),
        ("gpt-4o", {"input_tokens_details": {"audio_tokens": 9}}, "input_audio"),
        ("grok-4", {"num_server_side_tools_used": 2}, "server_tools"),
    ],
)
def test_what_has_no_rate_makes_the_cost_unknown(model, extra, billed_for):
    reason = explain(call(model, PLAIN | extra))
    assert reason == f"{model} was billed for {billed_for}, which has no listed rate"


def test_a_compaction_is_paid_for_at_the_rate_for_its_own_length():
    def compacted(size):
        reply = {"input_tokens": 50_000, "output_tokens": 100}
        summary = {"type": "compaction", "input_tokens": size, "output_tokens": 2000}
        return call(SONNET, reply | {"iterations": [summary, {"type": "message", **reply}]})

    assert price_call(compacted(180_000), {}) == pytest.approx(0.23 * 3 + 0.0021 * 15)
    assert "only their total" in explain(compacted(210_000))


@pytest.mark.parametrize("kind", ["agent", "usage"])
def test_a_total_over_many_calls_is_not_taken_for_one_long_prompt(kind):
    many = {"input_tokens": 900_000, "output_tokens": 0}
    assert price_call(call(SONNET, many), {}) == pytest.approx(0.9 * 6)
    assert price_call(call(SONNET, many, kind=kind), {}) is None
    assert price_call(call(SONNET, kind=kind), {}) == pytest.approx(0.0045)
    assert price_call(call("gpt-4o", many, kind=kind), {}) == pytest.approx(0.9 * 2.5)


def test_searches_are_paid_for_and_opening_a_page_is_not():
    def cost(*actions, **response):
        output = [{"type": "web_search_call", "action": {"type": each}} for each in actions]
        return price_call(call("gpt-4o", output=output, **response), {}) - 0.0035

    assert cost("search", "open_page", "search") == pytest.approx(0.02)
    assert cost("search", tool_usage={"web_search": {"num_requests": 3}}) == pytest.approx(0.03)
    assert "code_executions" in explain(call("gpt-4o", output=[{"type": "code_interpreter_call"}]))


def test_a_search_that_the_usage_does_not_count_makes_the_cost_unknown():
    step = call("gpt-4o")
    step.asked_names, step.provider_codes = ("web_search",), ("",)  # the agent's own tool
    assert price_call(step, {}) == pytest.approx(0.0035)
    step.provider_codes = ("OK",)
    assert "used web_search" in explain(step)
    step.billing = "web_searches=0"
    assert price_call(step, {}) == pytest.approx(0.0035)


def test_a_suites_own_prices_cover_what_they_state_and_no_more():
    usage = PLAIN | written_for_an_hour(2000) | {"server_tool_use": {"web_search_requests": 2}}
    step = call("ours", usage | {"service_tier": "batch"})
    rates = {"input": 1, "output": 10, "cache_write": 2, "cache_write_1h": 4, "web_searches": 5}
    rates["multipliers"] = {"batch": 0.5}
    assert price_call(step, {"ours": Price(**rates)}) == pytest.approx(0.01 * 0.5 + 0.01)
    for missing in ("cache_write_1h", "web_searches", "multipliers"):
        fewer = {name: rate for name, rate in rates.items() if name != missing}
        assert "was billed for" in explain(step, {"ours": Price(**fewer)})
    assert price_call(step, {"ours": Price(0, 0)}) == 0


def test_embeddings_are_paid_for_once():
    def cost(*embeddings):
        return price_run(Run(run_id="", steps=[chat], tool_calls=[], spans=embeddings), {})

    def embedding(span_id, parent_id, tokens, model="text-embedding-3-small"):
        return Span("", span_id, parent_id, model=model, input_tokens=tokens, billing=EMBEDDING)

    chat = call("gpt-4o")
    assert cost(embedding("a", "r", 10**6), embedding("b", "a", 10**6)) == pytest.approx(0.0235)
    assert cost(embedding("a", "r", None), embedding("b", "a", 10**6)) == pytest.approx(0.0235)
    assert cost(embedding("a", "r", None, "all-MiniLM-L6-v2")) == pytest.approx(0.0035)
    assert cost(embedding("a", "r", None)) is None


@pytest.mark.parametrize("billing", ["=", "x", "web_searches=-1", "input_audio=" + "9" * 5000])
def test_billing_that_a_sender_made_up_is_unknown(billing):
    step = call(SONNET)
    step.billing = billing
    assert price_call(step, {}) is None


@pytest.mark.parametrize("model", ["gpt-4o", "o3", "deepseek-chat", "claude-sonnet-4-6"])
@pytest.mark.parametrize("time", [*TIMES, "2026-09-01T16:30"])
def test_a_call_costs_what_the_table_says_for_its_time(model, time):
    when = datetime.fromisoformat(time + "+00:00")
    tokens = {"input_tokens": 300_000, "output_tokens": 1000}
    call = Span("", "", model=model, start_ns=int(when.timestamp()) * 10**9, **tokens)
    listed = calc_price(Usage(**tokens), model, genai_request_timestamp=when)
    assert price_call(call, {}) == pytest.approx(float(listed.total_price))


def test_the_table_is_loaded_once_and_again_if_the_cache_is_damaged(tmp_path):
    script = """
import sys
from spangate.analysis.pricing import price_call, Span
print(price_call(Span("", "", model="o3", input_tokens=5, output_tokens=7), {}))
print("genai_prices" in sys.modules)
"""
    homes = dict.fromkeys(
        ("HOME", "XDG_CACHE_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA"), str(tmp_path)
    )

    def price():
        command = [sys.executable, "-c", script]
        return subprocess.check_output(command, env=os.environ | homes, text=True).split()

    cost, loaded = price()
    assert (float(cost) > 0, loaded) == (True, "True")
    assert price() == [cost, "False"]
    (file,) = tmp_path.rglob("prices/*.json")
    file.write_bytes(file.read_bytes()[:20])
    assert price() == [cost, "True"]
