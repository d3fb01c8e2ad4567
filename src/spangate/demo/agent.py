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
    prompt = "Read a file before you patch it. Finish only once the tests pass."
    return _solve(task, "v1", prompt, MistakeRates(0.03, 0.3, 0.25, 0.0, 0.05))


def candidate(task: Task) -> str:
    """A shorter prompt, which saves tokens and costs care."""
    return _solve(task, "v2", "Fix it fast.", MistakeRates(0.15, 0.6, 0.1, 0.2, 0.8))


def _solve(task: Task, version: str, prompt: str, habits: MistakeRates) -> str:
    model = ScriptedModel(BUGS[task.id], habits, task.seed)
    messages: list[dict[str, Any]] = [
        {"role": "system", "content": prompt},
        {"role": "user", "content": task.goal},
    ]
    with spangate.run(task.id, prompt_version=version):
        while True:
            reply = model.complete(messages)["choices"][0]["message"]
            if "tool_calls" not in reply:
                return str(reply["content"])
            messages += [reply, *map(_answer, reply["tool_calls"])]


def _answer(call: dict[str, Any]) -> dict[str, Any]:
    function = call["function"]
    try:
        result = json.dumps(_TOOLS[function["name"]](**json.loads(function["arguments"])))
    except (OSError, ValueError) as error:
        result = f"Error: {error}"
    return {"role": "tool", "tool_call_id": call["id"], "content": result}
