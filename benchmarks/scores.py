"""What three Python scores add to grading, from a store and from a file.

One reads the answer, one walks the steps and gives a reason, and one has a limit and reads `data`.
The two commands take turns, so that noise hits both alike.
"""

import json
import statistics
import subprocess
import tempfile
from pathlib import Path

from benchmarks import corpus
from benchmarks.harness import SPANGATE, cost, print_table

RUNS = 10_000
ROUNDS = 5
FUNCTIONS = """
def words(answer):
    return len(answer.split())

def clean_calls(run):
    failed = [call.name for call in run.tool_calls if call.ok is False]
    return 1 - len(failed) / len(run.tool_calls), f"failed: {failed}"

def mentions(answer, data):
    return data["word"] in answer.lower()
"""
SCORES = {
    "words": {"python": "own_scores:words", "higher_is_better": False},
    "clean_calls": {"python": "own_scores:clean_calls"},
    "mentions": {"python": "own_scores:mentions", "min": 1},
}


def main():
    with tempfile.TemporaryDirectory() as name:
        folder, suite = Path(name), corpus.suite()
        suite["defaults"]["data"] = {"word": "e"}
        (folder / "own_scores.py").write_text(FUNCTIONS, encoding="utf-8")
        (folder / "plain.json").write_text(json.dumps(suite), encoding="utf-8")
        (folder / "scored.json").write_text(
            json.dumps(suite | {"scores": SCORES}), encoding="utf-8"
        )
        traces = corpus.write(folder / "traces.jsonl", RUNS)
        run = {"cwd": folder, "check": True, "capture_output": True}
        subprocess.run([SPANGATE, "import", traces, "--into", "store"], **run)

        check = [SPANGATE, "eval", "store", "--suite", "scored.json", "--output", "json"]
        summary = json.loads(subprocess.run(check, **run).stdout)["summary"]
        assert [each["count"] for each in summary["scores"].values()] == [RUNS] * 3, summary[
            "scores"
        ]

        rows = []
        for label, source in {"a store": "store", "OTLP JSON lines": traces}.items():
            seconds = {"plain.json": [], "scored.json": []}
            for _ in range(ROUNDS):
                for file, taken in seconds.items():
                    command = [SPANGATE, "eval", source, "--suite", file, "--jobs", "1"]
                    taken.append(cost(command, repeats=1, cwd=folder).cpu_s)
            plain, scored = map(statistics.median, seconds.values())
            rows.append([label, f"{plain:.2f}", f"{scored:.2f}", f"{scored / plain:.2f}"])
    print_table([f"{RUNS:,} runs in", "No scores, CPU s", "Three scores, CPU s", "Ratio"], rows)
