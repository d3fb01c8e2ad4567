"""Injects faults into an agent's tool calls."""

from __future__ import annotations

import threading
from collections import Counter
from fnmatch import fnmatchcase
from random import Random
from typing import Any, Final

from spangate.jsonutil import dump
from spangate.redaction import to_jsonable
from spangate.runner.protocol import TrialJob
from spangate.tracing import state
from spangate.tracing.calls.resource_names import locate_resource
from spangate.tracing.state import Interceptor
from spangate.trajectory import Span

_CHANCE_PER_FURTHER_TOOL: Final = 0.25
_SEQUENCE_TYPES: Final = (str, bytes, list, tuple)


class RateLimited(ConnectionError):
    """The error that the `rate_limit` fault raises."""

    status_code = 429
    retry_after = 0


class FaultInjector(Interceptor):
    """Injects the faults that the case lists, and the trial's own from `--faults`.

    A fault hits one call, so a retry succeeds. Only `permission_denied` lasts.
    """

    def __init__(self, job: TrialJob) -> None:
        self._job = job
        self._random = Random(job.seed)
        self._matching_calls: Counter[int] = Counter()  # so far, by index in the case's `faults`
        self._called_tools: set[str] = set()
        self._denied_tools: set[str] = set()
        self._pending: dict[str, str] = {}  # by span id, faults that apply later in the call
        self._has_injected = False  # the trial's own fault
        self._lock = threading.Lock()

    def before(self, span: Span) -> None:
        """Choose this call's fault, and raise it now if the tool is not to run."""
        if span.kind != "tool":
            return
        with self._lock:
            kind = self._choose_fault(span)
        if kind == "permission_denied":
            self._denied_tools.add(span.name)
            error: Exception = PermissionError("403 Forbidden: permission denied")
        elif kind == "timeout":
            error = TimeoutError(f"{span.name} timed out")
        elif kind == "rate_limit":
            error = RateLimited("429 Too Many Requests")
        else:
            if kind is not None:
                self._pending[span.span_id] = kind
            return
        self._record_fault(span, kind)
        raise error

    def arguments(self, span: Span, args: Any, kwargs: Any) -> tuple[Any, Any]:
        """Return the arguments, with the longest cut in half for a `partial_write`."""
        if self._pending.get(span.span_id) != "partial_write":
            return args, kwargs
        values = {**dict(enumerate(args)), **kwargs}
        resource = self._find_resource(span)
        content_keys = [key for key, value in values.items() if _is_content(value, resource)]
        if not content_keys:
            return args, kwargs
        key = max(content_keys, key=lambda key: len(dump(to_jsonable(values[key]))))
        values[key] = _cut_in_half(values[key])
        self._record_fault(span, self._pending.pop(span.span_id))
        return [values.pop(index) for index in range(len(args))], values

    def returned(self, span: Span, result: Any) -> Any:
        """Return the result as the call's fault changes it."""
        if (kind := self._pending.pop(span.span_id, None)) is None:
            return result
        self._record_fault(span, kind)
        if kind == "empty":
            return type(result)() if type(result) in (*_SEQUENCE_TYPES, dict, set) else None
        if kind == "format_change":  # the same data, as a new version of a service might send it
            envelope = self._random.choice(("data", "result", "payload"))
            return {"api_version": 2, f"{envelope}_v2": to_jsonable(result)}
        # A partial write that had no argument to cut.
        raise ConnectionResetError("connection reset; part of the write may have been applied")

    def _choose_fault(self, span: Span) -> str | None:
        listed = None
        for index, fault in enumerate(self._job.case.faults):
            if fnmatchcase(span.name, fault.tool):
                self._matching_calls[index] += 1
                if self._matching_calls[index] == fault.call:
                    listed = listed or fault.kind
        if span.name in self._denied_tools:
            return "permission_denied"
        return listed or self._choose_trial_fault(span)

    def _choose_trial_fault(self, span: Span) -> str | None:
        """Hit the first possible call, as there may be no second, and some tools' first calls."""
        kind = self._job.fault
        if kind is None or (kind == "partial_write" and not self._may_write(span)):
            return None
        is_first_call = span.name not in self._called_tools
        self._called_tools.add(span.name)
        if not (self._has_injected or kind in self._pending.values()):
            return kind
        return kind if is_first_call and self._random.random() < _CHANCE_PER_FURTHER_TOOL else None

    def _may_write(self, span: Span) -> bool:
        """Return whether the tool is declared to write. If none is, any tool may."""
        suite = self._job.suite
        if not suite.marks_writes and state.tool_accesses.isdisjoint(("writes", "creates")):
            return True
        tool = suite.tool(span.name)
        return span.writes or bool(tool and (tool.writes or tool.creates))

    def _find_resource(self, span: Span) -> object:
        tool, given = self._job.suite.tool(span.name), span.input
        argument = tool and (tool.writes or tool.creates)
        return given.get(argument) if argument and isinstance(given, dict) else span.resource

    def _record_fault(self, span: Span, kind: str) -> None:
        span.fault = kind
        self._has_injected |= kind == self._job.fault


def _is_content(value: Any, resource: object) -> bool:
    """Return whether an argument can be cut in half, and is not the name of what is written."""
    if type(value) not in (*_SEQUENCE_TYPES, dict) or len(value) < 2 or value == resource:
        return False
    return not isinstance(value, str) or locate_resource("path", value, None)[0] != resource


def _cut_in_half(value: Any) -> Any:
    if isinstance(value, dict):
        return dict(list(value.items())[: len(value) // 2])
    return value[: len(value) // 2]
