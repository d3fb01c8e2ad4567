"""Runs as OTLP or as cards, and a webhook to send their alerts to."""

import json
import os
import threading
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, HTTPServer

from msgspec.structs import replace

from benchmarks import corpus
from spangate.assembly.runs import assemble_runs
from spangate.dialects import normalize_and_redact
from spangate.otlp.json_decoder import decode_json_traces
from spangate.redaction import get_default_redactor
from spangate.results.evaluation import evaluate

HOUR = 3600
NOW = 1_800_000_000


def run_spans(
    at_s, *, steps=1, tool="fetch", error=None, lies=False, cost=0.01, task_type="fix", answer=None
):
    """One run of ours as OTLP JSON spans, the root last. Its id is its trace id."""
    trace_id, root_id = os.urandom(16).hex(), os.urandom(8).hex()
    parts = [("tool", tool, error, {"step.error_code": error})] * steps
    ending = {"claim": True, "step.output": answer and json.dumps(answer)}
    parts += [("verifier", "tests", lies and "no", {}), ("finish", "", None, ending)]
    parts += [("run", "agent", None, {"task_type": task_type, "step.cost_usd": cost})]
    spans = []
    for position, (kind, name, failure, more) in enumerate(parts):
        values = {"step.kind": kind, "step.name": name, "run.id": trace_id, **more}
        start_ns = int(at_s * 1e9) - (0 if kind == "run" else -position - 1) - 10**6
        spans.append(
            {
                "traceId": trace_id,
                "spanId": root_id if kind == "run" else os.urandom(8).hex(),
                "parentSpanId": "" if kind == "run" else root_id,
                "startTimeUnixNano": start_ns,
                "endTimeUnixNano": start_ns + (10**6 if kind == "run" else 1),
                "attributes": [_attribute(k, v) for k, v in values.items() if v is not None],
                "status": {"code": 2 if failure else 0},
            }
        )
    return spans


def _attribute(key, value):
    kind = {str: "stringValue", bool: "boolValue", float: "doubleValue"}[type(value)]
    return {"key": f"spangate.{key}", "value": {kind: value}}


def as_json(spans):
    return json.dumps(corpus.request(spans)).encode()


def normalize_spans(spans):
    return list(normalize_and_redact(decode_json_traces(as_json(spans)), get_default_redactor()))


def cards(count, at_s, **shape):
    """Return the cards of equal runs: one is graded, and the others are copies."""
    start_ns = int(at_s * 1e9) - 10**6
    model = _graded(**shape)
    return [replace(model, run_id=os.urandom(8).hex(), start_ns=start_ns) for _ in range(count)]


@cache
def _graded(**shape):
    return evaluate(assemble_runs(normalize_spans(run_spans(NOW, **shape)))).runs[0]


@contextmanager
def webhook(*statuses):
    """Yields its URL and the bodies that it took. It answers `statuses` first, and then 200."""
    answers, taken = list(statuses), []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if not answers:
                taken.append(body)
            self.send_response(answers.pop(0) if answers else 200)
            self.end_headers()

        def log_message(self, *ignored):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/hooks/hush-hush", taken
        server.shutdown()
