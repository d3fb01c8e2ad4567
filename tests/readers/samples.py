"""Small files in every format, and a short way to read one."""

import json
from pathlib import Path

import spangate
from spangate.readers.registry import read_spans
from spangate.redaction import get_default_redactor
from spangate.scoring.grader import Grader
from spangate.suite import Suite

PRODUCED = Path(__file__).parent / "produced"

TRACE = "0af7651916cd43dd8448eb211c80319c"


def otlp_span(number=1, **fields):
    return {
        "traceId": TRACE,
        "spanId": f"{number:016x}",
        "name": f"span {number}",
        "startTimeUnixNano": "1700000000000000000",
        "endTimeUnixNano": "1700000001000000000",
        **fields,
    }


def request(*spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": list(spans)}]}]}


def call(call_id, name, **args):
    return {
        "id": call_id,
        "type": "function",
        "function": {"name": name, "arguments": json.dumps(args)},
    }


def asks(*calls):
    return {"role": "assistant", "content": None, "tool_calls": list(calls)}


def result(call_id, content):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Zürich → 東京?"},
    asks(call("a", "search", to="NRT"), call("b", "weather", city="Tokyo")),
    result("b", "Error: the service is unavailable"),
    result("a", '{"flights": 2}'),
    {"role": "assistant", "content": "Two flights."},
]
RESULTS = [
    {
        "case_id": "refund",
        "trial": trial,
        "passed": trial != 2,
        "cost_usd": 0.25,
        "trajectory": [{"tool": "lookup", "args": {"city": "Zürich → 東京"}}],
    }
    for trial in (1, 2, 3)
]
STEP_LOG = [
    {
        "run": run,
        "step": step,
        "node": node,
        "input": f"主题 {run}",
        "output": f"{node} done",
        "ts": f"2027-01-31T09:30:0{step}+00:00",
    }
    for run in (1, 2)
    for step, node in enumerate(["plan", "search", "write"], 1)
]
ATIF = {
    "schema_version": "ATIF-v1.7",
    "session_id": "s-1",
    "agent": {"name": "fixer", "version": "2", "model_name": "gpt-4.1"},
    "steps": [
        {"step_id": 1, "source": "user", "message": "Fix it", "timestamp": "2027-01-31T09:30:00Z"},
        {
            "step_id": 2,
            "source": "agent",
            "message": "",
            "tool_calls": [{"tool_call_id": "c", "function_name": "ls", "arguments": {"a": 1}}],
            "observation": {"results": [{"source_call_id": "c", "content": "x.py"}]},
            "metrics": {"prompt_tokens": 90, "cached_tokens": 60, "completion_tokens": 7},
        },
        {"step_id": 3, "source": "agent", "message": "Done", "timestamp": "2027-01-31T09:30:04Z"},
    ],
    "final_metrics": {"total_cost_usd": 0.5},
}
JAEGER = {
    "data": [
        {
            "traceID": TRACE[1:],
            "spans": [
                {
                    "traceID": TRACE[1:],
                    "spanID": "b2",
                    "operationName": "execute_tool pay",
                    "references": [{"refType": "CHILD_OF", "traceID": TRACE[1:], "spanID": "a1"}],
                    "startTime": 1700000000000000,
                    "duration": 1500,
                    "tags": [
                        {"key": "gen_ai.operation.name", "type": "string", "value": "execute_tool"},
                        {"key": "gen_ai.tool.name", "type": "string", "value": "pay"},
                        {"key": "error", "type": "bool", "value": True},
                        {"key": "otel.status_description", "type": "string", "value": "timed out"},
                    ],
                    "logs": [{"timestamp": 1, "fields": [{"key": "event", "value": "retry"}]}],
                    "processID": "p1",
                }
            ],
            "processes": {"p1": {"serviceName": "shop", "tags": []}},
        }
    ]
}
TAU = {
    "task_id": 7,
    "trial": 0,
    "reward": 1.0,
    "traj": CHAT,
    "info": {"task": {"actions": [{"name": "search", "kwargs": {"to": "NRT"}}], "outputs": ["2"]}},
}
TAU2 = {
    "info": {"agent_info": {"llm": "gpt-4.1", "implementation": "llm_agent"}},
    "tasks": [
        {
            "id": "[data]off|roaming",
            "evaluation_criteria": {
                "actions": [
                    {"name": "toggle", "arguments": {}, "requestor": "user"},
                    {"name": "refuel", "arguments": {"gb": 2, "why": "?"}, "compare_args": ["gb"]},
                ]
            },
        }
    ],
    "simulations": [
        {
            "task_id": "[data]off|roaming",
            "trial": 0,
            "agent_cost": 0.0,
            "duration": 3.5,
            "termination_reason": "max_steps",
            "reward_info": {"reward": 0.0},
            "messages": [
                {"role": "user", "content": "No data"},
                {
                    "role": "assistant",
                    "tool_calls": [{"id": "a", "name": "refuel", "arguments": {}}],
                },
                {"role": "user", "tool_calls": [{"id": "a", "name": "toggle", "arguments": {}}]},
                {"role": "tool", "id": "a", "content": "no", "requestor": "user", "error": True},
            ],
        }
    ],
}


def produced(name):
    """A log that this program and version wrote against a scripted model, without its prompts."""
    return json.loads((PRODUCED / f"{name}.json").read_bytes())


def produced_lines(path):
    return list(map(json.loads, (PRODUCED / path).read_bytes().splitlines()))


def lines(values):
    return "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values)


def save(folder, content, name="file"):
    """Write bytes, text, or any other value as JSON."""
    if not isinstance(content, (bytes, str)):
        content = json.dumps(content, ensure_ascii=False)
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def spans_of(path):
    return list(read_spans(path, get_default_redactor()))


def cards_of(path):
    return [graded.card for graded in Grader(Suite()).grade(spangate.load(path))]


def outcomes(run):
    return [(call.name, call.ok) for call in run.tool_calls]


def usage(run):
    """The number of model calls, and their tokens of input and of output."""
    calls = [step for step in run.steps if step.kind == "model"]
    tokens = [(call.input_tokens or 0, call.output_tokens or 0) for call in calls]
    return len(calls), *map(sum, zip(*tokens, strict=True))


def of_kind(spans, kind):
    return [span for span in spans if span.kind == kind]
