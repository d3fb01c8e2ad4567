"""Runs as plain OpenTelemetry traces them, and what people say about runs afterwards."""

import json
import os
import time
from itertools import count

from benchmarks import corpus
from spangate.jsonutil import dump
from spangate.redaction import get_default_redactor
from spangate.store import Store
from spangate.tracing.feedback import build_feedback
from tests.alerts.traffic import normalize_spans

_ticks = count()


def foreign_run(*calls, goal="Where is it?", answer="On its way.", trace_id=None, **attributes):
    """OTLP JSON spans of an agent, the root last. A call is a tool, its arguments and a result."""
    trace_id, root_id = trace_id or os.urandom(16).hex(), os.urandom(8).hex()
    start_ns, spans = time.time_ns() - 60 * 10**9 + next(_ticks) * 10**6, []

    def add(span_id, values, error=None):
        is_root = span_id == root_id
        spans.append(
            {
                "traceId": trace_id,
                "spanId": span_id,
                "parentSpanId": "" if is_root else root_id,
                "name": "span",
                "startTimeUnixNano": start_ns + (0 if is_root else 10 * len(spans) + 1),
                "endTimeUnixNano": start_ns + 10 * len(spans) + 9,
                "attributes": corpus._attributes(values),
                "status": {"code": 2, "message": error} if error else {},
            }
        )

    for tool, arguments, result in calls or [("find_order", {"id": 1}, "found")]:
        values = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": tool}
        values["gen_ai.tool.call.arguments"] = json.dumps(arguments)
        if isinstance(result, Exception):
            add(os.urandom(8).hex(), values, str(result))
        else:
            add(os.urandom(8).hex(), values | {"gen_ai.tool.call.result": json.dumps(result)})
    values = {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.input.messages": corpus._message("user", corpus._text(goal)),
        "gen_ai.output.messages": corpus._message("assistant", corpus._text(answer)),
    }
    add(root_id, values | attributes)
    return spans


def id_of(spans):
    return spans[0]["traceId"]


def feedback_on(run_id, rating=None, comment=None, undone=None):
    span, attributes = build_feedback(rating, comment, undone)
    span.trace_id, span.span_id, span.run_id = os.urandom(16).hex(), os.urandom(8).hex(), run_id
    span.start_ns = span.end_ns = time.time_ns()
    span.attributes_json = dump(attributes)
    return get_default_redactor().span(span)


def store_of(folder, *runs):
    """A store with these OTLP runs, sealed."""
    store = Store(folder / "store", create=True)
    store.add(normalize_spans([span for run in runs for span in run]))
    return store
