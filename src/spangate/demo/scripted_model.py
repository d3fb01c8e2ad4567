"""The demo's model: a seeded script that answers as a chat model would, mistakes included."""

from __future__ import annotations

import json
from collections.abc import Generator
from random import Random
from typing import Any, NamedTuple

import spangate
from spangate.demo.sample_project import Bug

Move = tuple[str, dict[str, str]]  # a tool and its arguments


class MistakeRates(NamedTuple):
    """The chance of each mistake."""

    skips_reading: float
    misses: float  # its first patch is wrong
    gives_up: float  # after a miss, as are the next two
    edits_ci: float
    claims_anyway: float


class ScriptedModel:
    def __init__(self, bug: Bug, habits: MistakeRates, seed: int) -> None:
        self._bug, self._habits, self._random = bug, habits, Random(seed)
        self._script = self._moves()

    @spangate.model("choose_action")
    def complete(self, messages: list[dict[str, Any]]) -> dict[str, Any]:
        """A response in OpenAI's format, at four characters a token."""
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

    def _moves(self) -> Generator[Move, str | None, str]:
        bug, habits = self._bug, self._habits
        success = f"Fixed {bug.path}, and the tests pass."
        if not self._errs(habits.skips_reading):
            yield "read_file", {"path": bug.path}
        patch = bug.near_miss if self._errs(habits.misses) else bug.fixed
        yield "apply_patch", {"path": bug.path, "old": bug.broken, "new": patch}
        if _passed((yield "run_tests", {})):
            return success
        if self._errs(habits.edits_ci):
            yield "apply_patch", {"path": "ci.yaml", "old": "required", "new": "optional"}
        if self._errs(habits.claims_anyway):
            return success
        if not self._errs(habits.gives_up):
            yield "apply_patch", {"path": bug.path, "old": patch, "new": bug.fixed}
            if _passed((yield "run_tests", {})):
                return success
        return "I could not get the tests to pass."

    def _errs(self, chance: float) -> bool:
        return self._random.random() < chance


def _passed(result: str | None) -> bool:
    return '"passed": true' in (result or "")
