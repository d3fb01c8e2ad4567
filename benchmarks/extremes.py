"""Inputs that are extreme in one way, each at a fifth of its size and whole.

Where nothing is quadratic, five times the size costs at most five times the CPU time.
"""

import json
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks import corpus
from benchmarks.harness import SPANGATE, cost, print_table

PART = 5
TOOLS = {
    "read": {"reads": "path"},
    "write": {"writes": "path", "risk": "high"},
    "ask": {"approves": "write"},
    "test": {"checks": True},
}
LIMITS = {"scope": ["src/**"], "forbidden": ["erase"], "budget": {"max_steps": 10**6}}


def span(trace, number, attributes, *, failed=False, together=False):
    """Span 0 is the root. Those that are `together` overlap, and so share a turn."""
    start = corpus.START_NS + trace * 2 * 10**9 + number * 1000
    return {
        "traceId": f"{trace + 1:032x}",
        "spanId": f"a{number:015x}",
        "parentSpanId": f"a{0:015x}" if number else "",
        "startTimeUnixNano": str(start),
        "endTimeUnixNano": str(start + (10**9 if together or not number else 500)),
        "attributes": [{"key": k, "value": {"stringValue": v}} for k, v in attributes.items()],
        "status": {"code": 2 * failed},
    }


def request(calls, trace=0, together=False, session=None):
    """One run of calls, each a tool, its arguments and its result, which is None if it failed."""
    root = {"gen_ai.operation.name": "invoke_agent", "test.case.name": "extreme"}
    spans = [span(trace, 0, root | ({"session.id": session} if session else {}))]
    for number, (tool, arguments, result) in enumerate(calls, 1):
        attributes = {
            "gen_ai.tool.name": tool,
            "gen_ai.tool.call.arguments": json.dumps(arguments),
            "gen_ai.tool.call.result": json.dumps(result),
        }
        spans.append(span(trace, number, attributes, failed=result is None, together=together))
    return json.dumps(corpus.request(spans))


def one_run(folder, calls, together=False, **case):
    (folder / "runs.json").write_text(request(calls, together=together), encoding="utf-8")
    return "runs.json", case


def path(number):
    return {"path": f"src/module{number}.py"}


def busy_run(folder, steps):
    """Each round reads, asks, writes and tests."""
    calls = [
        (tool, path(number), {"ok": True, "round": number})
        for number in range(steps // 4)
        for tool in ("read", "ask", "write", "test")
    ]
    return one_run(folder, calls)


def stuck_run(folder, steps):
    """Thousands of short loops, half of them of failures."""
    calls = [("read", path(n // 5), None if n % 10 < 5 else "nothing new") for n in range(steps)]
    return one_run(folder, calls)


def stale_approvals(folder, steps):
    """Every second approval is never used."""
    calls = [
        (tool, path(2 * number + offset), {"ok": True})
        for number in range(steps // 4)
        for tool, offset in (("ask", 0), ("ask", 1), ("read", 1), ("write", 1))
    ]
    return one_run(folder, calls)


def long_session(folder, turns):
    """Each turn writes what the one before has read and asked about."""
    with (folder / "runs.jsonl").open("w", encoding="utf-8") as file:
        for number in range(turns):
            tools = [("write", number), ("read", number + 1), ("ask", number + 1)]
            calls = [(tool, path(n), {"ok": True}) for tool, n in tools]
            print(request(calls, trace=number, session="chat"), file=file)
    return "runs.jsonl", {}


def expected_calls(folder, count, *, together=False, **case):
    """The second half is expected backwards, and no arguments are spelt as expected."""
    calls = [("read", {**path(number), "line": 1}, "text") for number in range(count)]
    expected = [{"tool": "read", "args": {"line": 1, **path(n)}} for n in range(count)]
    expected[count // 2 :] = reversed(expected[count // 2 :])
    return one_run(folder, calls, together, expected=expected, **case)


def expecting(name, **options):
    return name, 5000, "expected calls", partial(expected_calls, **options)


def small_files(folder, count):
    (folder / "runs").mkdir()
    for number in range(count):
        content = request([("read", path(number), "text")], trace=number)
        (folder / "runs" / f"{number}.json").write_text(content, encoding="utf-8")
    return "runs", {}


def large_payload(folder, size):
    """A test log with an address on every hundredth line."""
    lines = (
        f"line {n:07}: " + (f"mail user{n}@example.com" if n % 100 == 0 else "all is as expected")
        for n in range(size // 34)
    )
    return one_run(folder, [("test", {}, "\n".join(lines))])


EXTREMES = [
    ("one run", 50_000, "steps", busy_run),
    ("one run of loops and retries", 50_000, "steps", stuck_run),
    ("one run with unused approvals", 50_000, "steps", stale_approvals),
    expecting("`match: strict`", match="strict"),
    expecting("`match: ordered`", match="ordered"),
    expecting("`match: unordered`", match="unordered"),
    expecting("`args_match: superset`", args_match="superset"),
    expecting("`match: strict`, all in parallel", match="strict", together=True),
    expecting("`match: ordered`, all in parallel", match="ordered", together=True),
    ("one session", 25_000, "turns", long_session),
    ("a folder", 100_000, "files", small_files),
    ("one payload", 50_000_000, "bytes", large_payload),
]


def measure(build, size):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with ProcessPoolExecutor(1) as pool:  # or our peak memory would count as spangate's
            source, case = pool.submit(build, folder, size).result()
        suite = {"tools": TOOLS, "cases": [{"id": "extreme", **LIMITS, **case}]}
        (folder / "suite.json").write_text(json.dumps(suite), encoding="utf-8")
        command = [SPANGATE, "eval", source, "--suite", "suite.json"]
        return cost(command, repeats=1, env={"SPANGATE_KEY": "a key for the benchmark"}, cwd=folder)


def row(name, size, unit, build):
    part, whole = measure(build, size // PART), measure(build, size)
    return (
        name,
        f"{size:,} {unit}",
        f"{part.cpu_s:.2f}",
        f"{whole.cpu_s:.2f}",
        f"{whole.cpu_s / part.cpu_s:.1f}",
        f"{whole.peak_mib:.0f}",
    )


def main():
    header = ["`eval` of", "Size", "CPU s, a fifth", "CPU s, whole", "Growth", "Peak MiB"]
    print_table(header, [row(*extreme) for extreme in EXTREMES])


if __name__ == "__main__":
    main()
