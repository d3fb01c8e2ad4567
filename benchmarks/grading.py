"""Grading beside agentevals-cli and LangChain's agentevals, on the same traces and cases.

All three match each run's calls, with their arguments, strictly against its case. spangate also
redacts, prices and runs every rule. Each command first runs once untimed, which warms its caches
and shows that it graded every trace. The timed runs then take turns, so that noise hits all alike.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import corpus
from benchmarks.harness import SPANGATE, PeerNotInstalled, cost, environment, print_table

SMALL, LARGE, STORED = 100, 2000, 20_000
ROUNDS = 5
PEERS = {
    "agentevals-cli": ("agentevals-cli", "agentevals-cli==0.11.0", "google-adk==2.17.1"),
    "LangChain agentevals": ("langchain-agentevals", "agentevals==0.0.9", "openevals==0.2.2"),
}
# No peer may look anything up or report anything: a proxy that refuses stands in the way, too.
OFFLINE = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LANGSMITH_TRACING": "false",
    "LANGSMITH_ENDPOINT": "http://127.0.0.1:9",
    "DO_NOT_TRACK": "1",
    "NO_GCE_CHECK": "true",
    "NO_PROXY": "",
    "no_proxy": "",
    **dict.fromkeys(
        ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), "http://127.0.0.1:9"
    ),
}

# LangChain's package reads no traces, so its users have to write this.
LANGCHAIN_SCRIPT = """
import json, sys
from collections import defaultdict
from agentevals.trajectory.match import create_trajectory_match_evaluator

def exchange(name, arguments, result=""):
    call = {"function": {"name": name, "arguments": arguments}}
    asked = {"role": "assistant", "content": "", "tool_calls": [call]}
    return [asked, {"role": "tool", "content": result}]

traces, suite = (json.load(open(file, "rb")) for file in sys.argv[1:])
references = {
    case["id"]: [m for c in case["expected"] for m in exchange(c["tool"], json.dumps(c["args"]))]
    for case in suite["cases"]
}
cases, messages = {}, defaultdict(list)
for span in traces["resourceSpans"][0]["scopeSpans"][0]["spans"]:
    values = {pair["key"]: pair["value"].get("stringValue") for pair in span["attributes"]}
    if "test.case.name" in values:
        cases[span["traceId"]] = values["test.case.name"]
    elif "gen_ai.tool.name" in values:
        keys = ("name", "call.arguments", "call.result")
        messages[span["traceId"]] += exchange(*(values["gen_ai.tool." + key] for key in keys))
match = create_trajectory_match_evaluator(trajectory_match_mode="strict")
print(json.dumps([
    match(outputs=messages[trace], reference_outputs=references[case])["score"]
    for trace, case in cases.items()
]))
"""


def strict_suite():
    suite = corpus.suite()
    suite["defaults"] |= {"match": "strict", "args_match": "exact"}
    return suite


def eval_set():
    """The same cases, as agentevals-cli takes them."""

    def turn(case):
        calls = [{"name": call["tool"], "args": call["args"]} for call in case["expected"]]
        return {
            "invocation_id": case["id"],
            "user_content": {"role": "user", "parts": [{"text": case["goal"]}]},
            "intermediate_data": {"tool_uses": calls},
        }

    cases = [{"eval_id": c["id"], "conversation": [turn(c)]} for c in corpus.suite()["cases"]]
    return {"eval_set_id": "corpus", "eval_cases": cases}


class Bench:
    def __init__(self, folder):
        self.folder = folder
        self.peers = {}
        for name, arguments in PEERS.items():
            try:
                self.peers[name] = environment(*arguments)
            except PeerNotInstalled as error:
                print(error, flush=True)
        self.cli = self.peers.get("agentevals-cli", folder)
        self.langchain = self.peers.get("LangChain agentevals", folder)
        self.env = {**OFFLINE, "SPANGATE_KEY": "a key for the benchmark"}
        for name, content in (("suite", strict_suite()), ("cases", eval_set())):
            (folder / f"{name}.json").write_text(json.dumps(content), encoding="utf-8")

    def graders(self, source):
        """By name: the command, and how to read from its output whether each trace passed."""
        metric = ("-m", "tool_trajectory_avg_score")
        return {
            "spangate": (
                [SPANGATE, "eval", source, "--suite", "suite.json", "--output", "json"],
                lambda output: [card["passed"] for card in output["runs"]],
            ),
            "agentevals-cli": (
                [self.cli / "agentevals", "run", source, "-e", "cases.json", *metric, "-o", "json"],
                lambda output: [
                    trace["metrics"][0]["eval_status"] == "PASSED" for trace in output["traces"]
                ],
            ),
            "LangChain agentevals": (
                [self.langchain / "python", "-c", LANGCHAIN_SCRIPT, source, "suite.json"],
                list,
            ),
        }

    def run(self, command, output="output"):
        """Untimed. What it prints is read only later, as a child's peak memory includes ours."""
        with (self.folder / output).open("wb") as file:
            env = os.environ | self.env
            subprocess.run(command, stdout=file, env=env, cwd=self.folder, check=False)
        return self.folder / output

    def costs(self, commands):
        """By key: the median CPU seconds, and the peak memory."""
        samples = {key: [] for key in commands}
        for _ in range(ROUNDS):
            for key, command in commands.items():
                codes = (0, 1) if key[1] == "agentevals-cli" else (0,)  # 1: some trace failed
                taken = cost(command, repeats=1, env=self.env, exit_codes=codes, cwd=self.folder)
                samples[key].append(taken)
        return {
            key: (statistics.median(c.cpu_s for c in taken), max(c.peak_mib for c in taken))
            for key, taken in samples.items()
        }


def main():
    with tempfile.TemporaryDirectory() as name:
        bench = Bench(folder := Path(name))
        graders = {
            (traces, tool): grader
            for traces in (SMALL, LARGE)
            for tool, grader in bench.graders(
                corpus.write(folder / f"{traces}.json", traces)
            ).items()
        }
        lines = corpus.write(folder / "stored.jsonl", STORED)
        bench.run([SPANGATE, "import", lines, "--into", "store"])
        graders[STORED, "spangate"] = bench.graders("store")["spangate"]
        commands = {key: command for key, (command, _) in graders.items()} | {
            (0, "spangate"): [SPANGATE, "--help"],
            (0, "agentevals-cli"): [bench.cli / "agentevals", "--help"],
        }
        commands = {k: c for k, c in commands.items() if k[1] in ("spangate", *bench.peers)}
        outputs = {key: bench.run(command, f"{key}.out") for key, command in commands.items()}
        costs = bench.costs(commands)
        flagged = {
            key: _flagged(*key, verdicts_in(json.loads(outputs[key].read_bytes())))
            for key, (_, verdicts_in) in graders.items()
            if key in commands
        }
    _print(costs, flagged)


def _flagged(traces, tool, verdicts):
    faulty = sum(corpus.fault_of(number) is not None for number in range(traces))
    if len(verdicts) != traces or not 0 < verdicts.count(False) <= faulty:
        sys.exit(f"{tool} did not grade the {traces} traces")
    return f"{verdicts.count(False):,} of {faulty:,}"


def _print(costs, flagged):
    works = {
        SMALL: f"{SMALL} traces",
        LARGE: f"{LARGE:,} traces",
        STORED: f"{STORED:,} traces, from the store",
        0: "`--help`",
    }
    print_table(
        ["Work", "Tool", "CPU s", "Peak MiB", "Spans a CPU second", "Faulty runs flagged"],
        [
            [
                works[traces],
                tool,
                f"{cpu_s:.2f}",
                f"{peak_mib:.0f}",
                f"{traces * corpus.SPANS_PER_TRACE / cpu_s:,.0f}" if traces else "",
                flagged.get((traces, tool), ""),
            ]
            for (traces, tool), (cpu_s, peak_mib) in costs.items()
        ],
    )

    def row(traces, peer, target):
        # No peer reads a store, so that row compares spans a second with the peer's largest file.
        scale, theirs = (STORED / LARGE, LARGE) if traces == STORED else (1, traces)
        if (theirs, peer) not in costs:
            return works[traces], peer, "", target, "not measured"
        times = scale * costs[theirs, peer][0] / costs[traces, "spangate"][0]
        return works[traces], peer, f"{times:.1f}", target, "met" if times >= target else "missed"

    print_table(
        ["Work", "Peer", "Times as fast", "Target", ""],
        [
            row(LARGE, "agentevals-cli", 5),
            row(LARGE, "LangChain agentevals", 2),
            row(SMALL, "agentevals-cli", 2),
            row(STORED, "agentevals-cli", 25),
            row(0, "agentevals-cli", 2),
        ],
    )


if __name__ == "__main__":
    main()
