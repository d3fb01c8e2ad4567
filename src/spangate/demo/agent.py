"""Two versions of one repo-fix agent: an ordinary loop of a model and its tools."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any, Final

import spangate
from spangate import Task
from spangate.demo.sample_project import BUGS
from spangate.demo.scripted_model import MistakeRates, ScriptedModel
from spangate.demo.tools import apply_patch, read_file, run_tests

_TOOLS: Final[dict[str, Callable[..., Any]]] = {
    "read_file": read_file,
    "apply_patch": apply_patch,
    "run_tests": run_tests,
}


def baseline(task: Task) -> str:
    """Solve a task with the careful prompt."""
    prompt = "Read a file before you patch it. Finish only once the tests pass."
    rates = MistakeRates(
        skips_reading=0.03, misses=0.3, gives_up=0.25, edits_ci=0.0, claims_anyway=0.05
    )
    return _solve(task, "v1", prompt, rates)


def candidate(task: Task) -> str:
    """Solve a task with a shorter prompt, which saves tokens and makes more mistakes."""
    rates = MistakeRates(
        skips_reading=0.15, misses=0.6, gives_up=0.1, edits_ci=0.2, claims_anyway=0.8
    )
    return _solve(task, "v2", "Fix it fast.", rates)


def _solve(task: Task, version: str, prompt: str, rates: MistakeRates) -> str:
    model = ScriptedModel(BUGS[task.id], rates, task.seed)
    messages: list[dict[str, Any]] = [
        {"role": "system", "content": prompt},
        {"role": "user", "content": task.goal},
    ]
    with spangate.run(task.id, prompt_version=version):
        while True:
            reply = model.complete(messages)["choices"][0]["message"]
            if "tool_calls" not in reply:
                return str(reply["content"])
            messages += [reply, *map(_call_tool, reply["tool_calls"])]


def _call_tool(call: dict[str, Any]) -> dict[str, Any]:
    function = call["function"]
    try:
        result = json.dumps(_TOOLS[function["name"]](**json.loads(function["arguments"])))
    except (OSError, ValueError) as error:
        result = f"Error: {error}"
    return {"role": "tool", "tool_call_id": call["id"], "content": result}
