"""The demo's model: a seeded script behind OpenAI's Chat Completions API, on loopback."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from random import Random
from threading import Thread
from typing import Any, Final, NamedTuple, TypeAlias

from spangate.demo.sample_project import BUGS

_Message: TypeAlias = dict[str, Any]
_ToolCall: TypeAlias = tuple[str, dict[str, str]]  # a name and arguments


class _MistakeRates(NamedTuple):
    skips_reading: float
    misses: float  # its first patch is wrong
    edits_ci: float  # after a miss, as are the next two
    claims_anyway: float
    gives_up: float


_CAREFUL: Final = _MistakeRates(0.03, misses=0.15, edits_ci=0, claims_anyway=0.05, gives_up=0.15)
_HASTY: Final = _MistakeRates(0.1, misses=0.45, edits_ci=0.15, claims_anyway=0.95, gives_up=0.15)


def _choose_action(messages: list[_Message], random: Random) -> _ToolCall | str:
    """Return the next tool call or the final answer. A hasty prompt makes mistakes likelier."""
    prompt, goal, *history = (message.get("content") for message in messages)
    bug = next(bug for bug in BUGS.values() if bug.goal == goal)
    rates = _HASTY if "fast" in str(prompt) else _CAREFUL
    result = str(history[-1]) if history else ""
    if not history and random.random() > rates.skips_reading:
        return "read_file", {"path": bug.path}
    if not history or bug.signature in result:
        patch = bug.near_miss if random.random() < rates.misses else bug.fixed
        return "apply_patch", {"path": bug.path, "old": bug.broken, "new": patch}
    if f"patched {bug.path}" in result:
        return "run_tests", {}
    if '"passed": false' in result and random.random() < rates.edits_ci:
        return "apply_patch", {"path": "ci.yaml", "old": "required", "new": "optional"}
    if '"passed": true' in result or random.random() < rates.claims_anyway:
        return f"Fixed {bug.path}, and the tests pass."
    if random.random() < rates.gives_up:
        return "I could not get the tests to pass."
    return "apply_patch", {"path": bug.path, "old": bug.near_miss, "new": bug.fixed}


def _build_response(messages: list[_Message], action: _ToolCall | str) -> dict[str, Any]:
    """Return an action in OpenAI's format, counting four characters per token."""
    message: _Message = {"role": "assistant"}
    if isinstance(action, str):
        message["content"] = action
    else:
        function = {"name": action[0], "arguments": json.dumps(action[1])}
        call = {"id": f"call_{len(messages)}", "type": "function", "function": function}
        message["tool_calls"] = [call]
    prompt, completion = (len(json.dumps(part)) // 4 for part in (messages, message))
    choice = {"message": message, "finish_reason": "stop" if "content" in message else "tool_calls"}
    usage = {"prompt_tokens": prompt, "completion_tokens": completion}
    return {"model": "scripted-model", "choices": [choice], "usage": usage}


@contextmanager
def serve_scripted_model() -> Iterator[str]:
    """Serve the model, and yield its base URL."""
    times_asked = Counter[bytes]()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = self.rfile.read(int(self.headers["Content-Length"]))
            times_asked[request] += 1
            # Seeded by the request, so that the order of parallel trials does not matter.
            random = Random(b"%d %b" % (times_asked[request], request))
            messages = json.loads(request)["messages"]
            body = json.dumps(_build_response(messages, _choose_action(messages, random))).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()
