"""The providers' real clients, against a loopback server that plays back canned replies."""

import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anthropic
import openai
import pytest
from google import genai

import spangate

ASK = [{"role": "user", "content": "Weather?"}]
ANSWER = [
    {"type": "text", "content": "Let me look."},
    {"type": "tool_call", "id": "call_1", "name": "weather", "arguments": {"city": "Oslo"}},
]
PIECES = '{"city":', '"Oslo"}'

CHAT = {"id": "r1", "model": "m-1", "created": 1}
CHAT_USAGE = {
    "prompt_tokens": 1000,
    "completion_tokens": 50,
    "total_tokens": 1050,
    "prompt_tokens_details": {"cached_tokens": 800},
    "completion_tokens_details": {"reasoning_tokens": 20},
}
CALL = {"id": "call_1", "type": "function"}
CHAT_MESSAGE = {
    "role": "assistant",
    "content": "Let me look.",
    "tool_calls": [CALL | {"function": {"name": "weather", "arguments": "".join(PIECES)}}],
}
CHAT_DELTAS = [
    {"role": "assistant", "content": "Let me "},
    {"content": "look."},
    {"tool_calls": [CALL | {"index": 0, "function": {"name": "weather", "arguments": PIECES[0]}}]},
    {"tool_calls": [{"index": 0, "function": {"arguments": PIECES[1]}}]},
]
CHUNK = CHAT | {"object": "chat.completion.chunk"}

RESPONSE = CHAT | {
    "object": "response",
    "output": [
        {
            "type": "message",
            "role": "assistant",
            "content": [{"type": "output_text", "text": "Let me look."}],
        },
        {
            "type": "function_call",
            "call_id": "call_1",
            "name": "weather",
            "arguments": "".join(PIECES),
        },
    ],
    "usage": {
        "input_tokens": 1000,
        "output_tokens": 50,
        "input_tokens_details": {"cached_tokens": 800},
        "output_tokens_details": {"reasoning_tokens": 20},
    },
}

TOOL_USE = {"type": "tool_use", "id": "call_1", "name": "weather"}
MESSAGE = CHAT | {
    "type": "message",
    "role": "assistant",
    "stop_reason": "tool_use",
    "content": [{"type": "text", "text": "Let me look."}, TOOL_USE | {"input": {"city": "Oslo"}}],
    "usage": {
        "input_tokens": 150,
        "cache_read_input_tokens": 800,
        "cache_creation_input_tokens": 50,
        "output_tokens": 50,
    },
}

GEMINI_PARTS = [
    {"text": "Let me look."},
    {"functionCall": {"id": "call_1", "name": "weather", "args": {"city": "Oslo"}}},
]


def gemini(parts):
    return {
        "responseId": "r1",
        "modelVersion": "m-1",
        "candidates": [{"content": {"role": "model", "parts": parts}}],
        "usageMetadata": {
            "promptTokenCount": 1000,
            "cachedContentTokenCount": 800,
            "candidatesTokenCount": 30,
            "thoughtsTokenCount": 20,
        },
    }


def block(event, index, **fields):
    return {"type": f"content_block_{event}", "index": index, **fields}


# By the end of the path: the whole reply, and its events.
REPLIES = {
    "completions": (
        CHAT | {"choices": [{"index": 0, "message": CHAT_MESSAGE}], "usage": CHAT_USAGE},
        [
            *(CHUNK | {"choices": [{"index": 0, "delta": delta}]} for delta in CHAT_DELTAS),
            CHUNK | {"choices": [], "usage": CHAT_USAGE},
        ],
    ),
    "responses": (
        RESPONSE,
        [
            {"type": "response.created", "response": RESPONSE | {"output": [], "usage": None}},
            {"type": "response.completed", "response": RESPONSE},
        ],
    ),
    "messages": (
        MESSAGE,
        [
            {
                "type": "message_start",
                "message": MESSAGE
                | {"content": [], "usage": MESSAGE["usage"] | {"output_tokens": 1}},
            },
            block("start", 0, content_block={"type": "text", "text": ""}),
            block("delta", 0, delta={"type": "text_delta", "text": "Let me look."}),
            block("start", 1, content_block=TOOL_USE | {"input": {}}),
            *(
                block("delta", 1, delta={"type": "input_json_delta", "partial_json": p})
                for p in PIECES
            ),
            {"type": "message_delta", "delta": {}, "usage": {"output_tokens": 50}},
            {"type": "message_stop"},
        ],
    ),
    "Content": (gemini(GEMINI_PARTS), [gemini([part]) for part in GEMINI_PARTS]),
}


class Provider(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        whole, events = next(reply for end, reply in REPLIES.items() if end in self.path)
        kind, body = "application/json", json.dumps(whole)
        if request.get("stream") or "stream" in self.path:
            kind = "text/event-stream"
            body = "".join(
                (f"event: {e['type']}\n" if "type" in e else "") + f"data: {json.dumps(e)}\n\n"
                for e in events
            )
        self.send_response(200)
        self.send_header("content-type", kind)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *args):
        pass


@pytest.fixture(scope="module")
def clients():
    with ThreadingHTTPServer(("127.0.0.1", 0), Provider) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        yield {
            "openai": openai.OpenAI(base_url=url, api_key="x"),
            "async openai": openai.AsyncOpenAI(base_url=url, api_key="x"),
            "anthropic": anthropic.Anthropic(base_url=url, api_key="x"),
            "async anthropic": anthropic.AsyncAnthropic(base_url=url, api_key="x"),
            "gcp.gemini": genai.Client(vertexai=False, api_key="x", http_options={"base_url": url}),
        }
        server.shutdown()


def check(span, provider):
    assert (span.ok, span.provider, span.model, span.response_id) == (True, provider, "m-1", "r1")
    assert (span.input_tokens, span.cached_tokens, span.output_tokens) == (1000, 800, 50)
    if provider == "anthropic":
        assert span.cache_write_tokens == 50
    else:
        assert span.reasoning_tokens == 20
    assert span.input == [{"role": "user", "parts": [{"type": "text", "content": "Weather?"}]}]
    assert [part for message in span.output for part in message["parts"]] == ANSWER
    assert span.asked_names == ("weather",)


def traced(client, method):
    for name in method.split("."):
        client = getattr(client, name)
    return spangate.model("ask")(client)


OPTIONS = {
    "chat": {"messages": ASK},
    "responses": {"input": "Weather?"},
    "messages": {"messages": ASK, "max_tokens": 9},
    "models": {"contents": "Weather?"},
}


def call(client, method, **options):
    return traced(client, method)(model="m", **OPTIONS[method.split(".")[0]], **options)


CREATES = [
    ("openai", "chat.completions.create"),
    ("openai", "responses.create"),
    ("anthropic", "messages.create"),
]


@pytest.mark.parametrize(
    ("provider", "method"), [*CREATES, ("gcp.gemini", "models.generate_content")]
)
def test_a_whole_response(stored, clients, provider, method):
    call(clients[provider], method)
    check(stored["ask"], provider)


@pytest.mark.parametrize(("provider", "method"), CREATES)
def test_a_stream(stored, clients, provider, method):
    with call(clients[provider], method, stream=True) as stream:
        assert isinstance(stream, openai.Stream | anthropic.Stream)
        assert stream.response.status_code == 200
        assert stored.all() == []
        assert len(list(stream)) >= 2
    check(stored["ask"], provider)


@pytest.mark.parametrize(("provider", "method"), CREATES)
def test_an_async_stream(stored, clients, provider, method):
    async def read():
        return [c async for c in await call(clients[f"async {provider}"], method, stream=True)]

    assert len(asyncio.run(read())) >= 2
    check(stored["ask"], provider)


@pytest.mark.parametrize(("provider", "method"), CREATES)
def test_a_clients_streaming_helper(stored, clients, provider, method):
    with call(clients[provider], method.replace("create", "stream")) as stream:
        stream.until_done()
    check(stored["ask"], provider)


def test_an_async_streaming_helper(stored, clients):
    async def read():
        async with call(clients["async anthropic"], "messages.stream") as stream:
            return [text async for text in stream.text_stream]

    assert asyncio.run(read()) == ["Let me look."]
    check(stored["ask"], "anthropic")


def test_a_gemini_stream(stored, clients):
    assert len(list(call(clients["gcp.gemini"], "models.generate_content_stream"))) == 2
    check(stored["ask"], "gcp.gemini")


def test_a_stream_that_is_dropped_keeps_what_was_read_and_guesses_no_usage(stored, clients):
    for _ in call(clients["openai"], "chat.completions.create", stream=True):
        break
    span = stored["ask"]
    assert span.output[0]["parts"] == [{"type": "text", "content": "Let me "}]
    assert (span.ok, span.input_tokens) == (True, None)


def test_a_stream_that_breaks_fails_its_call(stored):
    def pieces():
        yield "Half"
        raise ConnectionResetError

    with pytest.raises(ConnectionResetError):
        list(spangate.model("ask")(lambda: pieces())())
    assert stored["ask"].error_code == "UNAVAILABLE"


def test_a_generator_of_text_is_one_message(stored):
    @spangate.model
    def ask(prompt, system):
        yield from ("Sun", "ny")

    assert list(ask("Weather?", "Be brief.")) == ["Sun", "ny"]
    assert [message["role"] for message in stored["ask"].input] == ["system", "user"]
    assert stored["ask"].output[0]["parts"] == [{"type": "text", "content": "Sunny"}]


def test_an_unknown_kind_of_response_is_kept_as_it_is(stored):
    decision = {"tool": "read", "args": {"path": "a"}, "usage": {"input_tokens": 3}}
    spangate.model("ask")(lambda state: decision)({"turn": 1})
    span = stored["ask"]
    assert (span.input, span.output, span.input_tokens) == ({"state": {"turn": 1}}, decision, 3)


def test_a_stream_that_can_be_read_both_ways_still_can(stored):
    class Both:
        def __init__(self):
            self.pieces = ["b", "a"]

        def __next__(self):
            return self.pieces.pop()

        async def __anext__(self):
            return self.pieces.pop()

        def close(self):
            return "closed"

    stream = spangate.model("ask")(lambda: Both())()
    assert [next(stream), asyncio.run(anext(stream)), stream.close()] == ["a", "b", "closed"]
    assert not hasattr(stream, "aclose")
    assert stored["ask"].output[0]["parts"] == [{"type": "text", "content": "ab"}]
