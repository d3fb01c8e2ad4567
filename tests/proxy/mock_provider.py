"""A scripted model on loopback, for the official clients of OpenAI, Anthropic and Gemini.

    with MockProvider([Reply(calls=[("weather", {"city": "Oslo"})]), "It rains."]) as provider:
        subprocess.run(agent, env=provider.environment)

A script is a list of replies, a dict of such lists by a text that the request holds, or a function
from a `Request` to a reply. A list is indexed by how often the model has spoken in the request's
conversation, so trials can share one provider. A reply is a text, a `Reply` or a `RawReply`.
"""

import gzip
import json
import threading
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import groupby

KEY = "made-up-key-of-the-mock-provider"
OUTPUT_TOKENS = 10


@dataclass
class Reply:
    """The model's turn. Half of its input tokens are cached."""

    text: str = ""
    calls: Sequence[tuple[str, dict]] = ()
    input_tokens: int | None = None  # by default 100 in the first turn, 200 in the second, ...
    pause: float = 0  # seconds between the events of a stream


@dataclass
class RawReply:
    """An answer that is sent as it is, such as an error."""

    status: int
    body: bytes = b'{"error": {"type": "api_error", "message": "The script says so."}}'
    headers: dict = field(default_factory=lambda: {"Content-Type": "application/json"})


@dataclass
class Request:
    method: str
    path: str
    headers: dict  # with names in lower case
    body: bytes
    turn: int = 0  # how often the model has spoken in this conversation
    conversation: str = ""  # the body's text, after those that it continues

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def streamed(self):
        return ":streamGenerateContent" in self.path or bool(self.json.get("stream"))


def new_id(prefix):
    return prefix + uuid.uuid4().hex[:24]


def halves(text):
    return [half for half in (text[: len(text) // 2], text[len(text) // 2 :]) if half]


# Each API gives a reply twice: whole, and as the events of a stream.


def chat_completions(request, reply, tokens):
    head = {"id": new_id("chatcmpl-"), "created": 1, "model": request["model"]}
    usage = {
        "prompt_tokens": tokens,
        "completion_tokens": OUTPUT_TOKENS,
        "total_tokens": tokens + OUTPUT_TOKENS,
        "prompt_tokens_details": {"cached_tokens": tokens // 2},
    }
    message = {"role": "assistant", "content": reply.text or None}
    deltas = [{"role": "assistant"}, *({"content": half} for half in halves(reply.text))]
    for index, (name, arguments) in enumerate(reply.calls):
        function = {"name": name, "arguments": json.dumps(arguments)}
        call = {"id": new_id("call_"), "type": "function", "function": function}
        message.setdefault("tool_calls", []).append(call)
        parts = [call | {"function": function | {"arguments": ""}}]
        parts += [{"function": {"arguments": half}} for half in halves(function["arguments"])]
        deltas += [{"tool_calls": [{"index": index, **part}]} for part in parts]

    end = {"index": 0, "finish_reason": "tool_calls" if reply.calls else "stop"}
    chunks = [{"choices": [{"index": 0, "delta": d, "finish_reason": None}]} for d in deltas]
    chunks.append({"choices": [end | {"delta": {}}]})
    if (request.get("stream_options") or {}).get("include_usage"):
        chunks.append({"choices": [], "usage": usage})
    whole = {"object": "chat.completion", "choices": [end | {"message": message}], "usage": usage}
    events = [head | {"object": "chat.completion.chunk"} | chunk for chunk in chunks]
    return head | whole, [*events, "[DONE]"]


def responses(request, reply, tokens):
    output, events = [], []

    def add(item, empty, steps):
        at = {"output_index": len(output)}
        started = item | empty | {"status": "in_progress"}
        events.append({"type": "response.output_item.added", "item": started} | at)
        events.extend(
            {"type": f"response.{kind}", "item_id": item["id"]} | at | rest for kind, rest in steps
        )
        output.append(item | {"status": "completed"})
        events.append({"type": "response.output_item.done", "item": output[-1]} | at)

    if reply.text:
        part = {"type": "output_text", "text": reply.text, "annotations": [], "logprobs": []}
        steps = [
            ("content_part.added", {"part": part | {"text": ""}}),
            *(("output_text.delta", {"delta": d, "logprobs": []}) for d in halves(reply.text)),
            ("output_text.done", {"text": reply.text, "logprobs": []}),
            ("content_part.done", {"part": part}),
        ]
        item = {"type": "message", "id": new_id("msg_"), "role": "assistant", "content": [part]}
        add(item, {"content": []}, [(kind, rest | {"content_index": 0}) for kind, rest in steps])
    for name, arguments in reply.calls:
        call = {"name": name, "arguments": json.dumps(arguments)}
        steps = [("function_call_arguments.delta", {"delta": d}) for d in halves(call["arguments"])]
        item = {"type": "function_call", "id": new_id("fc_"), "call_id": new_id("call_")} | call
        add(item, {"arguments": ""}, [*steps, ("function_call_arguments.done", call)])

    whole = {
        "id": new_id("resp_"),
        "object": "response",
        "created_at": 1,
        "model": request["model"],
        "status": "completed",
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": tokens,
            "input_tokens_details": {"cached_tokens": tokens // 2, "cache_write_tokens": 0},
            "output_tokens": OUTPUT_TOKENS,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": tokens + OUTPUT_TOKENS,
        },
    }
    started = whole | {"status": "in_progress", "output": [], "usage": None}
    events.insert(0, {"type": "response.created", "response": started})
    events.append({"type": "response.completed", "response": whole})
    return whole, [event | {"sequence_number": n} for n, event in enumerate(events)]


def messages(request, reply, tokens):
    content, events = [], []

    def add(block, empty, deltas):
        at = {"index": len(content)}
        events.append({"type": "content_block_start", "content_block": block | empty} | at)
        events.extend({"type": "content_block_delta", "delta": delta} | at for delta in deltas)
        events.append({"type": "content_block_stop"} | at)
        content.append(block)

    if reply.text:
        deltas = [{"type": "text_delta", "text": half} for half in halves(reply.text)]
        add({"type": "text", "text": reply.text}, {"text": ""}, deltas)
    for name, arguments in reply.calls:
        block = {"type": "tool_use", "id": new_id("toolu_"), "name": name, "input": arguments}
        pieces = halves(json.dumps(arguments))
        add(block, {"input": {}}, [{"type": "input_json_delta", "partial_json": p} for p in pieces])

    head = {"id": new_id("msg_"), "type": "message", "role": "assistant", "model": request["model"]}
    end = {"stop_reason": "tool_use" if reply.calls else "end_turn", "stop_sequence": None}
    usage = {
        "input_tokens": tokens - tokens // 2,
        "cache_read_input_tokens": tokens // 2,
        "cache_creation_input_tokens": 0,
        "output_tokens": OUTPUT_TOKENS,
    }
    started = head | dict.fromkeys(end) | {"content": [], "usage": usage | {"output_tokens": 1}}
    return head | end | {"content": content, "usage": usage}, [
        {"type": "message_start", "message": started},
        {"type": "ping"},
        *events,
        {"type": "message_delta", "delta": end, "usage": {"output_tokens": OUTPUT_TOKENS}},
        {"type": "message_stop"},
    ]


def generate_content(request, reply, tokens):
    head = {"responseId": new_id(""), "modelVersion": request["model"]}
    usage = {
        "promptTokenCount": tokens,
        "cachedContentTokenCount": tokens // 2,
        "candidatesTokenCount": OUTPUT_TOKENS,
        "totalTokenCount": tokens + OUTPUT_TOKENS,
    }

    def chunk(parts, last):
        candidate = {"index": 0, "content": {"role": "model", "parts": parts}}
        if last:
            return head | {
                "candidates": [candidate | {"finishReason": "STOP"}],
                "usageMetadata": usage,
            }
        return head | {"candidates": [candidate], "usageMetadata": {"promptTokenCount": tokens}}

    # Like Gemini's own, these calls have no ids.
    calls = [{"functionCall": {"name": name, "args": args}} for name, args in reply.calls]
    parts = [{"text": half} for half in halves(reply.text)] + calls
    whole = chunk([{"text": reply.text}, *calls] if reply.text else calls, last=True)
    return whole, [chunk([part], last=part is parts[-1]) for part in parts]


APIS = {
    "/chat/completions": chat_completions,
    "/responses": responses,
    "/messages": messages,
    ":generateContent": generate_content,
    ":streamGenerateContent": generate_content,
}


def turns_in(body):
    """How often the model has spoken in a request's history, in any of the APIs."""
    history = body.get("messages") or body.get("contents") or body.get("input") or []
    by_model = (
        item.get("role") in ("assistant", "model")
        or item.get("type") in ("function_call", "item_reference")
        for item in ([] if isinstance(history, str) else history)
    )
    return sum(spoke for spoke, _ in groupby(by_model))


def server_sent(event):
    if isinstance(event, str):
        return f"data: {event}\n\n".encode()
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.command, self.path, headers, self.read_body())
        self.server.requests.append(request)
        route = self.path.partition("?")[0]
        api = next((api for end, api in APIS.items() if route.endswith(end)), None)
        if api is None:
            return self.send(self.server.other(request))

        body = {"model": route.rpartition("/")[2].partition(":")[0]} | request.json
        reply = self.server.reply_to(request, body)
        if isinstance(reply, RawReply):
            return self.send(reply)
        whole, events = api(body, reply, reply.input_tokens or 100 * (request.turn + 1))
        if api in (responses, messages):
            self.server.stored[whole["id"]] = request
        if request.streamed:
            return self.stream(events, reply.pause)
        return self.send(RawReply(200, json.dumps(whole).encode()))

    do_GET = do_DELETE = do_POST

    def read_body(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        while "Transfer-Encoding" in self.headers:
            size = int(self.rfile.readline(), 16)
            body += self.rfile.read(size + 2)[:-2]
            if not size:
                break
        return gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body

    def send_head(self, status, headers):
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()

    def send(self, reply):
        self.send_head(reply.status, {"Content-Length": len(reply.body)} | reply.headers)
        self.wfile.write(reply.body)

    def stream(self, events, pause):
        self.send_head(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        for data in map(server_sent, events):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
            time.sleep(pause)
        self.wfile.write(b"0\r\n\r\n")

    def handle(self):
        with suppress(ConnectionError):  # a client may hang up
            super().handle()

    def log_message(self, *_):
        pass


class MockProvider(ThreadingHTTPServer):
    """Serves inside a `with` block. `other` answers the requests that are not for a model."""

    request_queue_size = 128

    def __init__(self, script=("Hello.",), other=lambda request: RawReply(404)):
        super().__init__(("127.0.0.1", 0), Handler)
        self.script, self.other = script, other
        self.requests, self.stored = [], {}
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.environment = {
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "ANTHROPIC_BASE_URL": self.url,
            "GOOGLE_GEMINI_BASE_URL": self.url,
        } | dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"), KEY)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def reply_to(self, request, body):
        request.turn, request.conversation = turns_in(body), request.body.decode()
        thread = body.get("thread") or {}
        previous = body.get("previous_response_id") or thread.get("previous_message_id")
        if earlier := self.stored.get(previous):
            request.turn += earlier.turn + 1
            request.conversation = earlier.conversation + request.conversation
        script = self.script
        if isinstance(script, dict):
            script = next(script[text] for text in script if text in request.conversation)
        # Past the end of a list, its last reply is repeated.
        reply = script(request) if callable(script) else script[min(request.turn, len(script) - 1)]
        return Reply(reply) if isinstance(reply, str) else reply
