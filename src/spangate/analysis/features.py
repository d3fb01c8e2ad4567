"""The yes-or-no features of a run among which `patterns` searches, and their wording.

A feature is its kind and its subjects, with a tab between them.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import Final

from spangate.analysis.error_messages import describe_error
from spangate.analysis.shell.commands import list_commands
from spangate.jsonutil import dump
from spangate.trajectory import Run, Step

MAX_VALUE_CHARS: Final = 40
MAX_ARGUMENTS: Final = 30  # of one call; more are a table, and not options

# The plainest first: of features that hold in the same runs, the first gives its name.
WORDING: Final = {
    "none": "makes no tool call",
    "calls": "calls {}",
    "runs": "runs the command {}",
    "last": "its last call is {}",
    "twice": "calls {} more than once",
    "message": "{} fails with: {}",
    "fails": "{} fails",
    "empty": "{} returns nothing",
    "after": "calls {1} right after {0}",
    "given": "{} is given {}",
    "value": "{} is given {} = {}",
}
PAYLOAD_KINDS: Final = frozenset({"runs", "message", "empty", "given", "value"})
LACKS_PAYLOADS: Final = "lacks_payloads"  # listed like a feature, if those kinds are unknown

_EMPTY_RESULTS: Final = frozenset({'""', "[]", "{}", "null", '"[]"', '"{}"', '"None"', '"null"'})


def list_features(run: Run) -> list[str] | None:
    """Return the features that a run has, or None if some of its calls may be missing."""
    if not (run.path_known and run.complete):
        return None
    calls = run.tool_calls or [step for step in run.steps if step.kind == "node"]
    names = [call.name.replace("\t", " ") for call in calls]
    features = {f"last\t{names[-1]}" if names else "none"}
    for name, call in zip(names, calls, strict=True):
        features.add(f"twice\t{name}" if f"calls\t{name}" in features else f"calls\t{name}")
        features.update(_list_call_features(name, call))
    features.update(f"after\t{one}\t{other}" for one, other in pairwise(names))
    for step in run.steps:
        if step.ok is False and step.kind in ("model", "retrieval"):
            name = "a model call" if step.kind == "model" else step.name.replace("\t", " ")
            features.update(_list_failure_features(name, step))
    return sorted(features)


def describe_feature(feature: str) -> str:
    """Return a feature in words, such as "calls pay right after search"."""
    kind, *subjects = feature.split("\t")
    return WORDING[kind].format(*subjects)


def _list_call_features(name: str, call: Step) -> Iterator[str]:
    if call.ok is False:
        yield from _list_failure_features(name, call)
    elif call.output_json in _EMPTY_RESULTS:
        yield f"empty\t{name}"
    if call.input_json is None:
        yield LACKS_PAYLOADS
    elif call.command_argument:
        yield from (f"runs\t{' '.join(each.name.split())}" for each in list_commands(call))
    elif call.kind == "tool" and isinstance(arguments := call.input, dict):
        for key, value in arguments.items() if len(arguments) <= MAX_ARGUMENTS else ():
            if value is not None and "\t" not in key:
                yield f"given\t{name}\t{key}"
                if type(value) in (bool, int, float) or _is_short_text(value):
                    yield f"value\t{name}\t{key}\t{dump(value)}"


def _is_short_text(value: object) -> bool:
    return type(value) is str and len(value) <= MAX_VALUE_CHARS


def _list_failure_features(name: str, step: Step) -> tuple[str, str]:
    message = " ".join(describe_error(step).split())
    return f"fails\t{name}", f"message\t{name}\t{message}"
