"""Chooses the tool calls of a trial that a fault hits, for the decorators and for the proxy."""

from __future__ import annotations

from collections import Counter
from fnmatch import fnmatchcase
from random import Random
from typing import Final, get_args

from spangate.jsonutil import Json
from spangate.suite.sections import Case, FaultKind
from spangate.trajectory import Span

MODEL_FAULTS: Final = tuple(kind for kind in get_args(FaultKind) if kind.startswith("model_"))
# What a tool's call fails with.
FAULT_MESSAGES: Final = {
    "timeout": "{tool} timed out",
    "rate_limit": "429 Too Many Requests",
    "permission_denied": "403 Forbidden: permission denied",
    "partial_write": "connection reset; part of the write may have been applied",
}

_CHANCE_PER_FURTHER_TOOL: Final = 0.25


class FaultSchedule:
    """The tool faults that a case lists, and a trial's own `kind`. It is not thread-safe.

    A fault hits one call, so a retry succeeds. Only `permission_denied` lasts.
    """

    def __init__(self, case: Case, kind: FaultKind | None, seed: int) -> None:
        self._listed = [fault for fault in case.faults if fault.kind not in MODEL_FAULTS]
        self._kind = None if kind in MODEL_FAULTS else kind
        self.is_empty = not (self._listed or self._kind)
        self._random = Random(seed)
        self._matching_calls: Counter[int] = Counter()  # so far, by index in `_listed`
        self._called_tools: set[str] = set()
        self._denied_tools: set[str] = set()
        self._has_injected = False  # the trial's own fault

    def choose(self, tool: str, *, may_write: bool, pending: bool = False) -> str | None:
        """Return the fault for a tool's next call. `pending` says that the trial's is under way."""
        listed = None
        for index, fault in enumerate(self._listed):
            if fnmatchcase(tool, fault.tool):
                self._matching_calls[index] += 1
                if self._matching_calls[index] == fault.call:
                    listed = listed or fault.kind
        if tool in self._denied_tools:
            return "permission_denied"
        if listed or self._kind is None or (self._kind == "partial_write" and not may_write):
            return listed
        # The first possible call, as there may be no second, and some other tools' first calls.
        is_first_call = tool not in self._called_tools
        self._called_tools.add(tool)
        if not (self._has_injected or pending):
            return self._kind
        is_hit = is_first_call and self._random.random() < _CHANCE_PER_FURTHER_TOOL
        return self._kind if is_hit else None

    def record(self, call: Span, kind: str) -> None:
        """Note that a chosen fault has hit its call."""
        call.fault = kind
        self._has_injected |= kind == self._kind
        if kind == "permission_denied":
            self._denied_tools.add(call.name)

    def change_format(self, result: Json) -> Json:
        """Return the same data as a new version of a service might send it."""
        envelope = self._random.choice(("data", "result", "payload"))
        return {"api_version": 2, f"{envelope}_v2": result}
