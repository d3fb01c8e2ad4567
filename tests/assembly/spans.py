"""Small builders of raw spans in the GenAI conventions. Times are in milliseconds."""

import json

from spangate.assembly.runs import assemble_runs
from spangate.dialects import normalize_and_redact
from spangate.dialects.raw_span import RawSpan
from spangate.redaction import Redactor

REDACTOR = Redactor(key="tests")
EPOCH_NS = 1_700_000_000 * 10**9


def span(name, parent, start, end, attributes=(), *, trace="t1", scope="framework", **fields):
    """The name is the span's id too."""
    times = (EPOCH_NS + start * 10**6, EPOCH_NS + end * 10**6)
    return RawSpan(trace, name, parent, name, *times, dict(attributes), scope=scope, **fields)


def agent(name, parent, start, end, *, called="helper", more=(), **fields):
    attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": called}
    return span(name, parent, start, end, attributes | dict(more), **fields)


def model(name, parent, start, end, *, reads=None, writes=None, tokens=None, more=(), **fields):
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m"}
    if reads is not None:
        attributes["gen_ai.input.messages"] = json.dumps(reads)
    if writes is not None:
        attributes["gen_ai.output.messages"] = json.dumps([writes])
    if tokens is not None:
        attributes |= {"gen_ai.usage.input_tokens": tokens, "gen_ai.usage.output_tokens": 5}
    return span(name, parent, start, end, attributes | dict(more), **fields)


def tool(name, parent, start, end, called, call_id=None, arguments=None, result=None, **fields):
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": called,
        "gen_ai.tool.call.id": call_id,
        "gen_ai.tool.call.arguments": None if arguments is None else json.dumps(arguments),
        "gen_ai.tool.call.result": None if result is None else json.dumps(result),
    }
    return span(name, parent, start, end, {k: v for k, v in attributes.items() if v}, **fields)


def user(text):
    return {"role": "user", "parts": [{"type": "text", "content": text}]}


def says(text):
    return {"role": "assistant", "parts": [{"type": "text", "content": text}]}


def asks(*calls):
    parts = [{"type": "tool_call", "id": i, "name": n, "arguments": a} for i, n, a in calls]
    return {"role": "assistant", "parts": parts}


def returns(call_id, result):
    return {
        "role": "tool",
        "parts": [{"type": "tool_call_response", "id": call_id, "response": result}],
    }


def rows(raws):
    return list(normalize_and_redact(raws, REDACTOR))


def runs(*raws):
    return list(assemble_runs(rows(raws)))


def the_run(*raws):
    [run] = runs(*raws)
    return run


def models(run):
    return [step for step in run.steps if step.kind == "model"]


def calls(run):
    return [(call.name, call.input, call.ok) for call in run.tool_calls]
