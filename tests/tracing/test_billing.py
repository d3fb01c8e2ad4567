"""What changes a bill reaches the store from a decorated call, whatever the tier."""

import pytest
from opentelemetry import trace

import spangate

USAGE = {
    "input_tokens": 0,
    "output_tokens": 1,
    "cache_creation_input_tokens": 100_000,
    "cache_creation": {"ephemeral_5m_input_tokens": 0, "ephemeral_1h_input_tokens": 100_000},
}
LATER = {"output_tokens": 1000, "server_tool_use": {"web_search_requests": 2}}
MESSAGE = {"type": "message", "model": "claude-sonnet-4-5", "stop_reason": None, "content": []}


def whole():
    return MESSAGE | {"usage": USAGE | LATER}


def streamed():
    yield {"type": "message_start", "message": MESSAGE | {"usage": USAGE}}
    yield {"type": "message_delta", "usage": LATER}


def by_hand():
    spangate.current_step().set_usage(
        model="claude-sonnet-4-5",
        input_tokens=100_000,
        output_tokens=1000,
        cache_write_tokens=100_000,
        cache_write_1h_tokens=100_000,
        web_searches=2,
        service_tier="standard",
    )
    return "Done."


@pytest.mark.parametrize("tier", ["full", "meta"])
@pytest.mark.parametrize("ask", [whole, streamed, by_hand])
def test_one_hour_writes_and_searches_are_paid_for(store, ask, tier):
    spangate.configure(store.folder, payloads=tier)
    with spangate.run("digest"):
        list(spangate.model(ask)())
    spangate.flush()
    (card,) = spangate.evaluate(store.folder).runs
    assert card.cost_usd == pytest.approx(0.1 * 6 + 0.001 * 15 + 2 * 0.01)


def test_a_streams_service_tier_is_kept(stored):
    @spangate.model
    def ask():
        yield {"choices": [], "service_tier": "flex", "usage": {"prompt_tokens": 5}}

    list(ask())
    assert stored["ask"].billing == "service_tier=flex"


def test_an_instrumented_embedding_adds_to_the_cost_and_not_to_the_steps(stored):
    embedding = {
        "gen_ai.operation.name": "embeddings",
        "gen_ai.request.model": "text-embedding-3-small",
        "gen_ai.usage.input_tokens": 1_000_000,
    }
    with spangate.run("digest"):
        trace.get_tracer("client").start_span("embeddings", attributes=embedding).end()
        spangate.model(whole)()
    spangate.flush()
    (card,) = spangate.evaluate(stored.folder).runs
    assert (card.model_calls, card.cost_usd) == (1, pytest.approx(0.635 + 0.02))
