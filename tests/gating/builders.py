"""Trials and results files from counts such as "5/5", or marks such as "++-?"."""

import json

from msgspec.structs import replace

from spangate.gating.decision import decide
from spangate.gating.thresholds import GatePolicy
from spangate.gating.trials import Trial

STEADY = [("5/5", "5/5")] * 20


def trials(case_id, count, **fields):
    passes, total = map(int, count.split("/"))
    return [Trial(case_id, n, n <= passes, **fields) for n in range(1, total + 1)]


def sides(changes):
    """The baseline's and the candidate's trials, for cases named c0, c1 and so on."""
    return [
        [trial for n, change in enumerate(changes) for trial in trials(f"c{n}", change[side])]
        for side in (0, 1)
    ]


def verdict(changes, **policy):
    return decide(*sides(changes), GatePolicy(**policy))


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def write_trials(path, rows):
    return write_rows(
        path, [{"case_id": t.case_id, "trial": t.trial, "passed": t.passed} for t in rows]
    )


def gate_files(folder, changes):
    """The options that name two results files with these counts."""
    baseline, candidate = sides(changes)
    return [
        *("--baseline", write_trials(folder / "baseline.jsonl", baseline)),
        *("--candidate", write_trials(folder / "candidate.jsonl", candidate)),
    ]


def said(reasons, *phrases):
    return any(all(phrase in reason for phrase in phrases) for reason in reasons)


FORBIDDEN = "policy.forbidden_action"


LIMITED = "rate limited by the provider"


MARKS = {"+": True, "-": False, "?": None, "e": None, "r": True}


def marked_trials(*cases, **fields):
    """Each mark is a trial: + passed, - failed, ? unknown, e errored, r passed when retried."""
    return [
        replace(
            Trial(f"c{case}", number, MARKS[mark], **fields),
            **({"errored": LIMITED} if mark == "e" else {}),
            **({"labels": {"retried": "1"}} if mark == "r" else {}),
        )
        for case, marks in enumerate(cases)
        for number, mark in enumerate(marks, 1)
    ]


def as_rows(trials, **more):
    keys = ("case_id", "trial", "passed", "errored")
    return [{key: getattr(trial, key) for key in keys} | more for trial in trials]
