"""Traces whose cards depend on their case's other trials, on the key and on a user's rule."""

import json
import random
from itertools import islice

from benchmarks import corpus

RULES = """
import os
import signal
from pathlib import Path

from spangate import Finding
from wording import SAID


class Searched:
    code = "planning.searched"
    severity = "warning"

    def check(self, run):
        if (lethal := os.environ.get("KILL_ONCE")) and run.case_id == "case7":
            try:
                Path(lethal).touch(exist_ok=False)
                os.kill(os.getpid(), signal.SIGKILL)
            except FileExistsError:
                pass
        yield Finding(self.code, SAID, at=run.tool_calls[0])
"""
SUITE = {
    "rules": ["own_rules:Searched"],
    "cases": [{"id": "case1", "expected": [{"tool": "search", "args": {"q": "ann@example.com"}}]}],
}


def spans(traces):
    """No trial has a number, and a run with a fault has no reward."""
    for number in range(traces):
        trace = corpus.trace(number)
        if number % corpus.CASES == 1:
            trace = json.loads(json.dumps(trace).replace("bug 1", "ann@example.com"))
        else:
            reward = {"intValue": int(not corpus.fault_of(number))}
            trace[-1]["attributes"].append({"key": "spangate.reward", "value": reward})
        yield from trace


def write(file, spans, a_line=7):
    remaining = iter(spans)
    with file.open("w", encoding="utf-8") as out:
        while batch := list(islice(remaining, a_line)):
            print(json.dumps(corpus.request(batch)), file=out)
    return file


def scatter(folder, traces, files):
    """Every trace is split across files."""
    mixed = list(spans(traces))
    random.Random(0).shuffle(mixed)
    folder.mkdir()
    for number in range(files):
        write(folder / f"{number}.jsonl", mixed[number::files])
    return folder


def write_suite(folder):
    (folder / "own_rules.py").write_text(RULES)
    (folder / "wording.py").write_text("SAID = 'it searched'")
    (folder / "suite.json").write_text(json.dumps(SUITE))
    return folder / "suite.json"
