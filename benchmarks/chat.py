"""A long chat that sends its whole history on every call: disk, time and memory, by each way in.

`python -m benchmarks.chat [TURNS [WAY...]]`. The text is the standard library's source: a system
prompt of 100 KB, and 2 KB from the user in each turn.
"""

import json
import os
import subprocess
import sys
import sysconfig
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks import corpus
from benchmarks.harness import SPANGATE, cost, print_table
from benchmarks.ingest import Spangate, wait_until

TURNS = 600
LAST_CALLS = 9  # of which the median is taken
REPLY = "next"


def texts(turns):
    """The system prompt, then what the user says in each turn."""
    files = sorted(Path(sysconfig.get_paths()["stdlib"]).rglob("*.py"), key=lambda f: len(f.parts))
    source = ""
    while len(source) < 200_000 + 2000 * turns:
        source += files.pop(0).read_text("utf-8", "ignore")
    return [source[:100_000], *(source[200_000 + 2000 * n :][:2000] for n in range(turns))]


def plain_message(role, text):
    return {"role": role, "content": text}


def genai_message(role, text):
    return {"role": role, "parts": [{"type": "text", "content": text}]}


@dataclass
class Message:
    role: str
    content: str


def histories(turns, message):
    """One list, as it stands at each call."""
    system, *said = texts(turns)
    messages = [message("system", system)]
    for text in said:
        messages.append(message("user", text))
        yield messages
        messages.append(message("assistant", REPLY))


def genai_attributes(messages):
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.input.messages": json.dumps(messages),
        "gen_ai.output.messages": json.dumps([genai_message("assistant", REPLY)]),
    }


def size_of(folder):
    return sum(file.stat().st_size for file in Path(folder).rglob("*") if file.is_file())


def trace(way, turns, store):
    """In a process of its own. Prints the journal's size and the cost of one of the last calls."""
    from opentelemetry.trace import get_tracer

    import spangate

    spangate.configure(store, otlp=False)
    ask, costs = spangate.model("m")(lambda messages: REPLY), []
    form = {"objects": Message, "foreign": genai_message}.get(way, plain_message)
    with spangate.run("chat"):
        for turn, messages in enumerate(histories(turns, form)):
            if way == "edited":  # a prompt with the time in it, and a reminder that is not kept
                clock, reminder = form("system", f"Turn {turn}"), form("user", f"Be brief, {turn}")
                messages = [clock, *messages, reminder]
            attributes = genai_attributes(messages) if way == "foreign" else None
            started = time.thread_time()
            if attributes:
                get_tracer("chat").start_span("chat", attributes=attributes).end()
            else:
                ask(messages)
            costs.append(time.thread_time() - started)
            if way == "flushed":
                spangate.flush()
    unsealed = size_of(store)
    spangate.flush()
    print(json.dumps([unsealed, median(costs[-LAST_CALLS:])]))


def traced(way, turns, folder):
    code = f"from benchmarks.chat import trace; trace({way!r}, {turns}, {str(folder / 'store')!r})"
    return json.loads(subprocess.check_output([sys.executable, "-c", code]))


def requests(turns):
    """OTLP, a span a request."""
    for turn, messages in enumerate(histories(turns, genai_message), 1):
        attributes = genai_attributes(messages).items()
        span = {"traceId": f"{1:032x}", "spanId": f"{turn:016x}", "name": "chat"}
        span |= dict.fromkeys(["startTimeUnixNano", "endTimeUnixNano"], str(time.time_ns()))
        span["attributes"] = [{"key": k, "value": {"stringValue": v}} for k, v in attributes]
        yield corpus.request([span])


def imported(way, turns, folder):
    with (folder / "chat.jsonl").open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(request) + "\n" for request in requests(turns))
    cost([SPANGATE, "import", file.name, "--jobs", "1", "--into", folder / "store"], repeats=1)
    return None, None


def served(way, turns, folder):
    with Spangate(folder).start() as server:
        largest, waits = 0, []
        for body in map(corpus.to_protobuf, requests(turns)):
            started = time.monotonic()
            server.send(body)
            waits.append(time.monotonic() - started)
            with suppress(FileNotFoundError):  # a journal has just been sealed
                largest = max(largest, size_of(server.store))
        wait_until(lambda: not any(server.store.glob("_journal/*.journal")))
        time.sleep(2)  # for the merge that may follow
    return largest, median(waits[-LAST_CALLS:])


WAYS = {
    "decorated": ("Decorated", traced),
    "objects": ("Decorated, messages as objects", traced),
    "edited": ("Decorated, both ends change each turn", traced),
    "flushed": ("Decorated, flushed each turn", traced),
    "foreign": ("Another library's spans", traced),
    "import": ("`import`", imported),
    "serve": ("`serve` (wall time of a request)", served),
}


def row(way, turns, unique):
    title, write = WAYS[way]
    with TemporaryDirectory() as name:
        unsealed, last_s = write(way, turns, Path(name))
        store = Path(name, "store")
        sealed, grading = size_of(store), cost([SPANGATE, "eval", store, "--jobs", "1"], repeats=1)
    return (
        title,
        f"{unsealed / unique:.2f}" if unsealed else "",
        f"{sealed / unique:.2f}",
        f"{last_s * 1000:.2f}" if last_s else "",
        f"{grading.cpu_s:.2f} s, {grading.peak_mib:.0f} MiB",
    )


def main():
    turns, ways = int(sys.argv[1]) if sys.argv[1:] else TURNS, sys.argv[2:] or WAYS
    os.environ["SPANGATE_KEY"] = "benchmark"
    unique = sum(len(text.encode()) for text in texts(turns))
    print_table(
        [
            f"{turns} turns, {unique / 1e6:.1f} MB",
            *("Disk / content, under way", "Disk / content, sealed", "Last call, ms", "`eval`"),
        ],
        [row(way, turns, unique) for way in ways],
    )


if __name__ == "__main__":
    main()
