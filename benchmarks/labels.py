"""How often the first provable deviation is the step that people named as the root cause.

The labels are AgentRx's (Barke, Goyal, Khare, Singh, Nath and Bansal, arXiv:2602.02475). To use
another copy than the one beside the checkout, name its folder: `python -m benchmarks.labels DIR`.
"""

import json
import sys
from pathlib import Path

import msgspec

from benchmarks.harness import print_table
from spangate.results.evaluation import evaluate
from spangate.sources.run_loader import load
from spangate.suite import Suite

DATA = Path(__file__).parent.parent.parent / "shared" / "data" / "agentrx"
HEADER = ("Predicted step", "Exact", "Within 2", "Within 5")
WRITES = ("cancel_", "modify_", "return_", "exchange_")
SUITE = msgspec.convert(
    {"tools": {f"{verb}*": {"writes": True} for verb in WRITES}, "defaults": {"match": "writes"}},
    Suite,
)


def labelled_messages(folder):
    """By case, the message that holds the root cause, counted from 1."""
    labels = json.loads((folder / "tau_ground_truth.json").read_text(encoding="utf-8-sig"))
    return {
        str(label["trajectory_id"]): failure["step_number"]
        for label in labels
        for failure in label["failures"]
        if str(failure["failure_id"]) == str(label["root_cause"]["failure_id"])
    }


def predictions(run, card):
    """The step that each method names, or None."""
    writes = [call for call in run.tool_calls if call.name.startswith(WRITES)]
    expected = [(each["tool"], each["args"]) for each in run.expectation.input["expected"]]
    stray = next((c for c in writes if c.ok and (c.name, c.input) not in expected), None)
    earlier = run.steps[: stray.number] if stray else []
    texts = [step for step in earlier if step.kind == "model" and not step.asked_names]
    first = card.first_deviation
    return {
        "**spangate's first provable deviation**": first and run.steps[first.step - 1],
        "Last assistant message": None,
        "First write": next(iter(writes), None),
        "First failed call": next((call for call in run.tool_calls if call.ok is False), None),
        "First unexpected write that succeeded": stray,
        "The assistant's text before that write": texts[-1] if texts else None,
    }


def agreement(folder):
    labels, runs = labelled_messages(folder), load(folder / "tau_dataset_failed.json.gz")
    cards = {card.run_id: card for card in evaluate(runs, suite=SUITE).runs}
    distances = {}
    for run in runs:
        last = [step for step in run.steps if step.kind == "model"][-1]
        for method, step in predictions(run, cards[run.run_id]).items():
            message = (step or last).attributes["spangate.message"]
            distances.setdefault(method, []).append(abs(message - labels[run.case_id]))
    return [
        (method, *(f"{sum(d <= most for d in each)} of {len(each)}" for most in (0, 2, 5)))
        for method, each in distances.items()
    ]


def main():
    folder = Path(sys.argv[1]) if sys.argv[1:] else DATA
    if folder.is_dir():
        print_table(HEADER, agreement(folder))
    else:
        print(f"Skipped: the AgentRx data is not in {folder}\n")


if __name__ == "__main__":
    main()
