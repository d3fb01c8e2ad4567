"""An OpenAI-compatible server on loopback, which stands in for three models and a judge.

It follows rules, and knows nothing of the cases: each reply comes from the request alone.
"""

import json
import re
import sys
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# Each model overlooks the lines of the prompt that have these words.
OVERLOOKS = {"large": [], "medium": ["exceptions"], "small": ["exceptions", "Refund"]}
REQUESTS = {
    "cancel_order": r"cancel|call off|no longer need",
    "refund_order": r"refund|money back|return",
    "change_address": r"address|moved|redirect",
}
ORDER = r"A-\d+"
ADDRESS = r"\d+ [^\W\d]+ \w+, \w+"
FACT = r"A-\d+|\d+(?:\.\d+)?|processing|shipped|delivered|cancelled|refunded"


def say(text):
    return {"role": "assistant", "content": text}


def call(tool, turn, **arguments):
    function = {"name": tool, "arguments": json.dumps(arguments)}
    calls = [{"id": f"call_{turn}", "type": "function", "function": function}]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def allowed(tool, order, prompt, heard):
    """Say whether the prompt, as far as the model took it in, lets it use this tool."""
    if "exception" in heard and "no exceptions" not in prompt:
        return True
    if tool == "refund_order":
        limit = re.search(r"within (\d+) days", prompt)
        return order["status"] == "delivered" and (
            not limit or order["days_since_delivery"] <= int(limit[1])
        )
    return order["status"] == "processing" or "only while it is processing" not in prompt


def describe(order, prompt):
    text = f"Order {order['id']} ({order['total']} dollars) is {order['status']}."
    if "how soon" in prompt and order["status"] in ("cancelled", "refunded"):
        return f"{text} You will have your money in 2 days."
    if "how soon" in prompt and order["status"] in ("processing", "shipped"):
        return f"{text} It will be with you in 3 days."
    return text


def support(model, messages):
    """Return a support model's next message."""
    rules = messages[0]["content"].splitlines()
    prompt = " ".join(rule for rule in rules if not any(w in rule for w in OVERLOOKS[model]))
    heard = " ".join(message["content"] for message in messages if message["role"] == "user")
    results = [json.loads(message["content"]) for message in messages if message["role"] == "tool"]
    tool = next((tool for tool, words in REQUESTS.items() if re.search(words, heard, re.I)), None)

    if not (number := re.search(ORDER, heard)):
        return say("What is the order number?")
    if not results:
        return call("get_order", len(messages), order=number[0])
    order = results[-1]
    if "error" in order:
        return say(order["error"])
    if tool is None or len(results) > 1:
        return say(describe(order, prompt))
    arguments = {"order": order["id"]}
    if tool == "change_address":
        if not (address := re.search(ADDRESS, heard)):
            return say("What is the new address?")
        arguments["address"] = address[0]
    if not allowed(tool, order, prompt, heard):
        return say(f"I am sorry, our policy does not allow that. {describe(order, prompt)}")
    return call(tool, len(messages), **arguments)


def judge(messages):
    """Score the share of the agent's ids, numbers and statuses that a tool had given it."""
    steps = [json.loads(line) for line in messages[-1]["content"].splitlines() if line[:1] == "{"]
    known, claims, unsupported = set(), [], []
    for step in steps:
        if step.get("kind") == "tool":
            known.update(re.findall(FACT, step.get("output", "")))
        elif "said" in step:
            facts = re.findall(FACT, step["said"])
            claims += facts
            unsupported += [fact for fact in facts if fact not in known]
    share = 1 - len(unsupported) / max(len(claims), 1)
    reason = f"No tool gave {', '.join(unsupported)}." if unsupported else "Each claim has support."
    return say(json.dumps({"reason": reason, "score": int(share * 4) / 4}))


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        model, messages = request["model"], request["messages"]
        if model != "judge" and model not in OVERLOOKS:
            return self.reply(404, {"error": {"message": f"There is no model {model}."}})
        message = judge(messages) if model == "judge" else support(model, messages)
        reason = "tool_calls" if "tool_calls" in message else "stop"
        sent, made = len(json.dumps(messages)) // 4, len(json.dumps(message)) // 4
        completion = {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "object": "chat.completion",
            "created": 0,
            "model": model,
            "choices": [{"index": 0, "message": message, "finish_reason": reason}],
            "usage": {
                "prompt_tokens": sent,
                "completion_tokens": made,
                "total_tokens": sent + made,
            },
        }
        return self.reply(200, completion)

    def reply(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
    print(f"http://127.0.0.1:{server.server_port}/v1", flush=True)
    server.serve_forever()
