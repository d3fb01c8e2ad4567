"""Injects faults into an agent's tool calls."""

from __future__ import annotations

import threading
from typing import Any, Final

from spangate.jsonutil import dump
from spangate.redaction import to_jsonable
from spangate.runner.protocol import TrialJob
from spangate.suite.fault_schedule import FAULT_MESSAGES, FaultSchedule
from spangate.tracing import state
from spangate.tracing.calls.resource_names import locate_resource
from spangate.tracing.state import Interceptor
from spangate.trajectory import Span

_SEQUENCE_TYPES: Final = (str, bytes, list, tuple)


class RateLimited(ConnectionError):
    """The error that the `rate_limit` fault raises."""

    status_code = 429
    retry_after = 0


_ERROR_TYPES: Final = {
    "permission_denied": PermissionError,
    "timeout": TimeoutError,
    "rate_limit": RateLimited,
}


class FaultInjector(Interceptor):
    """Injects the faults that the case lists, and the trial's own from `--faults`."""

    def __init__(self, job: TrialJob) -> None:
        self._job = job
        self._schedule = FaultSchedule(job.case, job.fault, job.seed)
        self._pending: dict[str, str] = {}  # by span id, faults that apply later in the call
        self._lock = threading.Lock()

    def before(self, span: Span) -> None:
        """Choose this call's fault, and raise it now if the tool is not to run."""
        if span.kind != "tool":
            return
        with self._lock:
            pending = self._job.fault in self._pending.values()
            may_write = self._may_write(span)
            kind = self._schedule.choose(span.name, may_write=may_write, pending=pending)
            if kind in _ERROR_TYPES:
                self._schedule.record(span, kind)
                raise _ERROR_TYPES[kind](FAULT_MESSAGES[kind].format(tool=span.name))
            if kind is not None:
                self._pending[span.span_id] = kind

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
        self._schedule.record(span, self._pending.pop(span.span_id))
        return [values.pop(index) for index in range(len(args))], values

    def returned(self, span: Span, result: Any) -> Any:
        """Return the result as the call's fault changes it."""
        if (kind := self._pending.pop(span.span_id, None)) is None:
            return result
        self._schedule.record(span, kind)
        if kind == "empty":
            return type(result)() if type(result) in (*_SEQUENCE_TYPES, dict, set) else None
        if kind == "format_change":
            return self._schedule.change_format(to_jsonable(result))
        # A partial write that had no argument to cut.
        raise ConnectionResetError(FAULT_MESSAGES[kind])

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


def _is_content(value: Any, resource: object) -> bool:
    """Return whether an argument can be cut in half, and is not the name of what is written."""
    if type(value) not in (*_SEQUENCE_TYPES, dict) or len(value) < 2 or value == resource:
        return False
    return not isinstance(value, str) or locate_resource("path", value, None)[0] != resource


def _cut_in_half(value: Any) -> Any:
    if isinstance(value, dict):
        return dict(list(value.items())[: len(value) // 2])
    return value[: len(value) // 2]
