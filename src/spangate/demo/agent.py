"""Two versions of one repo-fix agent: an ordinary loop of a model and its tools."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from typing import Any, Final
from urllib.request import Request, urlopen

import spangate
from spangate import Task
from spangate.demo.tools import apply_patch, read_file, run_tests

_TOOLS: Final[dict[str, Callable[..., Any]]] = {
    "read_file": read_file,
    "apply_patch": apply_patch,
    "run_tests": run_tests,
}


def baseline(task: Task) -> str:
    """Solve a task with the careful prompt."""
    return _solve(task, "v1", "You fix bugs.\nFinish only once the tests pass.")


def candidate(task: Task) -> str:
    """Solve a task with a shorter prompt, which saves tokens and makes more mistakes."""
    return _solve(task, "v2", "You fix bugs.\nBe fast.")


def _solve(task: Task, version: str, prompt: str) -> str:
    messages: list[dict[str, Any]] = [
        {"role": "system", "content": prompt},
        {"role": "user", "content": task.goal},
    ]
    with spangate.run(task.id, prompt_version=version):
        while "tool_calls" in (reply := _ask_model(messages, task.seed)):
            messages += [reply, *map(_call_tool, reply["tool_calls"])]
        return str(reply["content"])


def _ask_model(messages: list[dict[str, Any]], seed: int) -> Any:
    """Return the model's next message. Nothing here traces the call: the proxy does."""
    tools = [
        {"type": "function", "function": {"name": name, "description": tool.__doc__}}
        for name, tool in _TOOLS.items()
    ]
    request = {"model": "scripted-model", "messages": messages, "tools": tools, "seed": seed}
    body = json.dumps(request).encode()
    url = f"{os.environ['OPENAI_BASE_URL']}/chat/completions"
    with urlopen(Request(url, body, {"Content-Type": "application/json"})) as response:
        return json.load(response)["choices"][0]["message"]


def _call_tool(call: dict[str, Any]) -> dict[str, Any]:
    function = call["function"]
    try:
        result = json.dumps(_TOOLS[function["name"]](**json.loads(function["arguments"])))
    except (OSError, ValueError) as error:
        result = f"Error: {error}"
    return {"role": "tool", "tool_call_id": call["id"], "content": result}
