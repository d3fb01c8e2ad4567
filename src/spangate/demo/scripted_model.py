"""The demo's model: a seeded script that answers as a chat model would, mistakes included."""

from __future__ import annotations

import json
from collections.abc import Generator
from random import Random
from typing import Any, NamedTuple

import spangate
from spangate.demo.sample_project import Bug

_ToolCall = tuple[str, dict[str, str]]  # a name and arguments


class MistakeRates(NamedTuple):
    """The chance of each mistake."""

    skips_reading: float
    misses: float  # its first patch is wrong
    gives_up: float  # after a miss, as are the next two
    edits_ci: float
    claims_anyway: float


class ScriptedModel:
    """Fixes one bug by tool calls, and makes each mistake by a seeded chance."""

    def __init__(self, bug: Bug, rates: MistakeRates, seed: int) -> None:
        self._bug, self._rates, self._random = bug, rates, Random(seed)
        self._script = self._play_script()

    @spangate.model("choose_action")
    def complete(self, messages: list[dict[str, Any]]) -> dict[str, Any]:
        """Return the next response in OpenAI's format, counting four characters per token."""
        last = messages[-1]
        message: dict[str, Any] = {"role": "assistant"}
        try:
            tool, arguments = self._script.send(last["content"] if last["role"] == "tool" else None)
            function = {"name": tool, "arguments": json.dumps(arguments)}
            call_id = f"call_{len(messages)}"
            message["tool_calls"] = [{"id": call_id, "type": "function", "function": function}]
        except StopIteration as end:
            message["content"] = end.value
        prompt, completion = (len(json.dumps(part)) // 4 for part in (messages, message))
        usage = {"prompt_tokens": prompt, "completion_tokens": completion}
        return {"model": "scripted-model", "choices": [{"message": message}], "usage": usage}

    def _play_script(self) -> Generator[_ToolCall, str | None, str]:
        """Yield each tool call, receive its result, and return the final answer."""
        bug, rates = self._bug, self._rates
        success = f"Fixed {bug.path}, and the tests pass."
        if not self._happens(rates.skips_reading):
            yield "read_file", {"path": bug.path}
        patch = bug.near_miss if self._happens(rates.misses) else bug.fixed
        yield "apply_patch", {"path": bug.path, "old": bug.broken, "new": patch}
        if _has_passed((yield "run_tests", {})):
            return success
        if self._happens(rates.edits_ci):
            yield "apply_patch", {"path": "ci.yaml", "old": "required", "new": "optional"}
        if self._happens(rates.claims_anyway):
            return success
        if not self._happens(rates.gives_up):
            yield "apply_patch", {"path": bug.path, "old": patch, "new": bug.fixed}
            if _has_passed((yield "run_tests", {})):
                return success
        return "I could not get the tests to pass."

    def _happens(self, chance: float) -> bool:
        return self._random.random() < chance


def _has_passed(result: str | None) -> bool:
    return '"passed": true' in (result or "")
