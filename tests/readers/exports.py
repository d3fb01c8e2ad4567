"""Small exports of tracing tools, and what the tests of their readers share."""

import gzip
import json
from pathlib import Path

import spangate
from tests.readers.samples import asks, call, result, save

PRODUCED = Path(__file__).parent / "produced"
TRACE = "0af7651916cd43dd8448eb211c80319c"
QUESTION = {"role": "user", "content": "Refund A-1."}
REQUEST = asks(call("call_7Hq2LmX9aB1", "refund", order="A-1"))
# What the scripted model and tools did in the produced files of LangSmith and MLflow.
SCRIPTED = {
    "calls": [("lookup", {"order": "A-1"}, None), ("refund", {"order": "A-1"}, "TIMEOUT")],
    "tokens": [(100, 0, 10), (200, 32, 10), (300, 64, 10)],
    "goal": "Refund A-1.",
    "answer": "The refund failed.",
    "gaps": [],
}


def read_produced(name):
    return gzip.decompress((PRODUCED / f"{name}.gz").read_bytes()).decode()


def load(folder, *contents):
    return spangate.load(*(save(folder, each, f"{n}.json") for n, each in enumerate(contents)))


def summarize(run):
    models = [step for step in run.steps if step.kind == "model"]
    return {
        "calls": [(step.name, step.input, step.error_code) for step in run.tool_calls],
        "tokens": [(m.input_tokens, m.cached_tokens or 0, m.output_tokens) for m in models],
        "goal": run.goal,
        "answer": run.answer,
        "gaps": list(run.gaps),
    }


def grade(folder, content):
    """Return the card of the only run, by a suite that any known path of these exports meets."""
    rules = {"defaults": {"budget": {"max_calls": 9}}, "cases": [{"id": "a"}]}
    suite = save(folder, rules, "suite.json")
    (card,) = spangate.evaluate(save(folder, content), suite=suite).runs
    return card


def at(second):
    return f"2027-01-31T09:30:{second:02}.000Z"


def observation(name, kind, parent, start, end, **fields):
    return {
        "id": name,
        "traceId": TRACE,
        "parentObservationId": parent,
        "type": kind,
        "name": name,
        "startTime": at(start),
        "endTime": end and at(end),
        "level": "DEFAULT",
        **fields,
    }


def generation(name, parent, start, messages, reply, tokens, **fields):
    content = {"input": json.dumps(messages), "output": json.dumps(reply), "model": "gpt-4o"}
    usage = {"usageDetails": {"input": tokens, "input_cache_read": 20, "output": 5}}
    return observation(name, "GENERATION", parent, start, start + 1, **content | usage | fields)


LANGFUSE_TRACE = {
    "id": TRACE,
    "name": "support",
    "timestamp": at(0),
    "latency": 9,
    "input": json.dumps(json.dumps({"question": "Refund A-1."})),
    "sessionId": "s-1",
    "metadata": json.dumps({"ticket": 7}),
    "public": False,
}
OBSERVATIONS = [
    generation(
        "second",
        "agent",
        5,
        [QUESTION, REQUEST, result("call_7Hq2LmX9aB1", "Try later.")],
        {"role": "assistant", "content": "The refund failed."},
        200,
    ),
    observation(
        "refund",
        "TOOL",
        "agent",
        3,
        4,
        input={"order": "A-1"},
        level="ERROR",
        statusMessage="timed out",
    ),
    observation("agent", "AGENT", None, 0, 9, usageDetails={"input": 7, "output": 1}),
    generation("first", "agent", 1, [QUESTION], REQUEST, 100),
]
LANGFUSE = {"trace": LANGFUSE_TRACE, "observations": OBSERVATIONS}


def plain_span(number, parent, attributes, **fields):
    return {
        "trace_id": TRACE,
        "span_id": f"{number:016x}",
        "parent_span_id": parent and f"{parent:016x}",
        "name": "span",
        "start_time": 1_800_000_000 * 10**9 + number,
        "end_time": 1_800_000_001 * 10**9 - number,
        "attributes": attributes,
        "scope": {"name": "strands.telemetry.tracer"},
        "status": {"code": "OK"},
        "span_events": [],
        **fields,
    }


SPAN_LIST = [
    plain_span(1, None, {"gen_ai.operation.name": "invoke_agent"}),
    plain_span(
        2,
        1,
        {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "refund"}
        | {"gen_ai.tool.status": "success"},
        status={"code": "ERROR", "message": "timed out"},
        span_events=[
            {"event_name": "gen_ai.tool.message", "attributes": {"content": '{"order": "A-1"}'}}
        ],
    ),
]


def parse_lines(text):
    return list(map(json.loads, text.splitlines()))


RECORDS = {
    "Langfuse": [LANGFUSE],
    "Langfuse observations": OBSERVATIONS,
    "LangSmith": parse_lines(read_produced("langsmith-0.18.5-traceable.jsonl")),
    "LangSmith patches": parse_lines(read_produced("langsmith-0.18.5-langchain.jsonl"))[:8],
    "MLflow 2": parse_lines(read_produced("mlflow-2.22.1.json")),
    "MLflow 3": parse_lines(read_produced("mlflow-3.19.0.json")),
    "Phoenix": json.loads(read_produced("phoenix-20.26.1-client.json"))[:4],
    "Phoenix dataframe": parse_lines(read_produced("phoenix-20.26.1-dataframe.json")),
    "span list": SPAN_LIST,
}
