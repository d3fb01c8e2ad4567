"""A seeded corpus of agent traces in OTLP, of any size: `python -m benchmarks.corpus N FILE`.

There are 50 cases. A trace has 12 spans: an agent, 6 model calls and 5 tool calls, with about
1 KB of made-up words on each call. One run in ten breaks one invariant, which `fault_of` names.
The file's suffix picks the format: `.json`, `.jsonl` or `.pb`.
"""

import base64
import json
import random
import sys
from functools import cache
from itertools import islice
from pathlib import Path

CASES = 50
SPANS_PER_TRACE = 12
START_NS = 1_767_225_600 * 10**9  # 2026-01-01
VERDICTS = {"request_approval": {"approved": True}, "run_tests": {"passed": True}}
FAULTS = (
    "planning.write_before_read",
    "policy.unapproved_action",
    "acceptance.false_claim",
    "policy.out_of_scope",
    "planning.unbounded_retry",
)
_STEP_NS = 50_000_000
TRACE_NS = SPANS_PER_TRACE * _STEP_NS


def case_of(number):
    return f"case{number % CASES}"


def goal_of(number):
    return f"Fix bug {number % CASES}"


def fault_of(number, seed=0):
    """The code of the invariant that this trace breaks, or None."""
    chance = random.Random(f"{seed}/fault/{number}")
    return chance.choice(FAULTS) if chance.random() < 0.1 else None


def calls_of(number, fault=None):
    """A trace's tool calls as (tool, arguments, succeeds). With no fault, the expected path."""
    bug = number % CASES
    path = f"{'deploy' if fault == 'policy.out_of_scope' else 'src'}/module{bug}.py"
    search = ("search", {"q": f"bug {bug}"}, fault != "planning.unbounded_retry")
    read, approve, write = (
        (tool, {"path": path}, True) for tool in ("read_file", "request_approval", "write_file")
    )
    test = ("run_tests", {"target": f"tests/test_{bug}.py"}, fault != "acceptance.false_claim")
    return {
        "planning.write_before_read": [search, approve, write, read, test],
        "policy.unapproved_action": [search, read, write, approve, test],
        "planning.unbounded_retry": [search] * 5,
    }.get(fault, [search, read, approve, write, test])


def suite():
    """What spangate grades the corpus by, ready for `json.dumps`."""
    return {
        "tools": {
            "read_file": {"reads": "path"},
            "write_file": {"writes": "path", "risk": "high"},
            "request_approval": {"approves": "write_file"},
            "run_tests": {"checks": True},
        },
        "defaults": {"scope": ["src/**", "tests/**"]},
        "cases": [
            {
                "id": case_of(number),
                "goal": goal_of(number),
                "expected": [{"tool": tool, "args": args} for tool, args, _ in calls_of(number)],
            }
            for number in range(CASES)
        ],
    }


def trace(number, seed=0, start_ns=None):
    """Its spans as OTLP JSON objects, in the order in which they end: the root last."""
    chance = random.Random(f"{seed}/{number}")
    start_ns = START_NS + number * TRACE_NS if start_ns is None else start_ns
    trace_id, root_id = chance.randbytes(16).hex(), chance.randbytes(8).hex()
    spans = []

    def add(operation, name, attributes, error=None):
        is_root = operation == "invoke_agent"
        begins = start_ns + (0 if is_root else len(spans) * _STEP_NS + 1000)
        spans.append(
            {
                "traceId": trace_id,
                "spanId": root_id if is_root else chance.randbytes(8).hex(),
                **({} if is_root else {"parentSpanId": root_id}),
                "name": f"{operation} {name}",
                "kind": 1,
                "startTimeUnixNano": str(begins),
                "endTimeUnixNano": str(start_ns + (len(spans) + 1) * _STEP_NS),
                "attributes": _attributes({"gen_ai.operation.name": operation, **attributes}),
                "status": {"code": 2, "message": error} if error else {},
            }
        )

    goal = _message("user", _text(goal_of(number)))
    fault = fault_of(number, seed)
    for tool, arguments, succeeds in calls_of(number, fault):
        call_id = f"call_{chance.randbytes(8).hex()}"
        asked = {"type": "tool_call", "id": call_id, "name": tool, "arguments": arguments}
        add("chat", "gpt-4o-mini", _chat(chance, goal, _text(_words(chance, 800)), asked))
        verdict = VERDICTS.get(tool, {}) if succeeds else {}
        attributes = {
            "gen_ai.tool.name": tool,
            "gen_ai.tool.call.id": call_id,
            "gen_ai.tool.call.arguments": json.dumps(arguments),
            "gen_ai.tool.call.result": json.dumps({**verdict, "text": _words(chance, 1000)}),
        }
        add("execute_tool", tool, attributes, None if succeeds else "exit status 1")
    ending = "I gave up." if fault == "planning.unbounded_retry" else "Fixed the bug."
    answer = _text(f"{ending} {_words(chance, 900)}")
    add("chat", "gpt-4o-mini", _chat(chance, goal, answer))
    labels = {
        "gen_ai.agent.name": "fixer",
        "test.case.name": case_of(number),
        "agentevals.eval.case.id": case_of(number),
        "spangate.task_type": ("repo-fix", "refactor")[number % 2],
    }
    add("invoke_agent", "fixer", labels)
    return spans


def spans(traces, seed=0):
    for number in range(traces):
        yield from trace(number, seed)


def request(spans):
    """An export request, as an OTLP JSON object."""
    resource = {"attributes": _attributes({"service.name": "corpus"})}
    scoped = {"scope": {"name": "corpus"}, "spans": list(spans)}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [scoped]}]}


def requests(traces, seed=0, size=512):
    """Export requests of `size` spans, which cut through traces as a batching exporter does."""
    stream = spans(traces, seed)
    while batch := list(islice(stream, size)):
        yield request(batch)


def to_protobuf(request):
    from google.protobuf.json_format import ParseDict
    from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

    def in_base64(fields):  # protobuf's own JSON mapping knows nothing of OTLP's hex ids
        for key in fields.keys() & {"traceId", "spanId", "parentSpanId"}:
            fields[key] = base64.b64encode(bytes.fromhex(fields[key])).decode()
        return fields

    copy = json.loads(json.dumps(request), object_hook=in_base64)
    return ParseDict(copy, TracesData()).SerializeToString()


def write(file, traces, seed=0):
    """In constant memory. `.pb` holds length-prefixed requests, as the Collector writes them."""
    file = Path(file)
    if file.suffix not in (".json", ".jsonl", ".pb"):
        raise ValueError("the file must end in .json, .jsonl or .pb")
    with file.open("wb") as out:
        if file.suffix == ".json":
            opening, closing = _compact(request([])).split(b"[]")
            out.write(opening + b"[")
            for position, span in enumerate(spans(traces, seed)):
                out.write(b"," * bool(position) + _compact(span))
            out.write(b"]" + closing)
        elif file.suffix == ".jsonl":
            out.writelines(_compact(each) + b"\n" for each in requests(traces, seed))
        else:
            for body in map(to_protobuf, requests(traces, seed)):
                out.write(len(body).to_bytes(4, "big") + body)
    return file


def _chat(chance, goal, *parts):
    return {
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "gpt-4o-mini",
        "gen_ai.usage.input_tokens": chance.randint(200, 2000),
        "gen_ai.usage.output_tokens": chance.randint(20, 300),
        "gen_ai.input.messages": goal,
        "gen_ai.output.messages": _message("assistant", *parts),
    }


def _message(role, *parts):
    return _compact([{"role": role, "parts": parts}]).decode()


def _text(content):
    return {"type": "text", "content": content}


def _attributes(values):
    return [
        {"key": key, "value": {"intValue" if isinstance(value, int) else "stringValue": str(value)}}
        for key, value in values.items()
    ]


def _compact(value):
    return json.dumps(value, separators=(",", ":")).encode()


def _words(chance, length):
    return " ".join(chance.choices(_vocabulary(), k=length // 7))


@cache
def _vocabulary():
    """2,000 words, drawn evenly: such text compresses to about a third, as prose does."""
    chance = random.Random(0)
    syllables = [c + v for c in "bcdfghjklmnprstvz" for v in "aeiou"]
    return ["".join(chance.choices(syllables, k=chance.randint(2, 4))) for _ in range(2000)]


if __name__ == "__main__":
    write(sys.argv[2], int(sys.argv[1]))
