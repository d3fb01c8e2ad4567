"""The six faults, and the choice of the calls that they hit."""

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

_CHANCE_OF_ANOTHER_TOOL: Final = 0.25
_SEQUENCES: Final = (str, bytes, list, tuple)


class RateLimited(ConnectionError):
    """What the `rate_limit` fault raises."""

    status_code = 429
    retry_after = 0


class FaultInjector(Interceptor):
    """A fault hits one call, and a retry goes through. Only `permission_denied` lasts."""

    def __init__(self, job: TrialJob) -> None:
        self._job = job
        self._random = Random(job.seed)
        self._calls: Counter[int] = Counter()  # for each listed fault, the calls that it names
        self._seen: set[str] = set()
        self._denied: set[str] = set()
        self._due: dict[str, str] = {}  # by span, for faults that come later in the call
        self._hit = False
        self._lock = threading.Lock()

    def before(self, span: Span) -> None:
        if span.kind != "tool":
            return
        with self._lock:
            kind = self._choose(span)
        if kind == "permission_denied":
            self._denied.add(span.name)
            raise self._mark(span, kind, PermissionError("403 Forbidden: permission denied"))
        if kind == "timeout":
            raise self._mark(span, kind, TimeoutError(f"{span.name} timed out"))
        if kind == "rate_limit":
            raise self._mark(span, kind, RateLimited("429 Too Many Requests"))
        if kind is not None:
            self._due[span.span_id] = kind

    def arguments(self, span: Span, args: Any, kwargs: Any) -> tuple[Any, Any]:
        """A partial write gets the first half of its longest argument, and reports no error."""
        if self._due.get(span.span_id) != "partial_write":
            return args, kwargs
        values = {**dict(enumerate(args)), **kwargs}
        resource = self._resource(span)
        contents = [key for key, value in values.items() if _is_content(value, resource)]
        if not contents:
            return args, kwargs
        key = max(contents, key=lambda key: len(dump(to_jsonable(values[key]))))
        values[key] = self._mark(span, self._due.pop(span.span_id), _half(values[key]))
        return [values.pop(place) for place in range(len(args))], values

    def returned(self, span: Span, result: Any) -> Any:
        kind = self._due.pop(span.span_id, None)
        if kind == "empty":
            is_collection = type(result) in (*_SEQUENCES, dict, set)
            return self._mark(span, kind, type(result)() if is_collection else None)
        if kind == "format_change":
            return self._mark(span, kind, self._reshaped(result))
        if kind == "partial_write":  # it had no argument to cut
            lost = ConnectionResetError("connection reset; part of the write may have been applied")
            raise self._mark(span, kind, lost)
        return result

    def _choose(self, span: Span) -> str | None:
        listed = None
        for place, fault in enumerate(self._job.listed_faults):
            if fnmatchcase(span.name, fault.tool):
                self._calls[place] += 1
                if self._calls[place] == fault.call:
                    listed = listed or fault.kind
        if span.name in self._denied:
            return "permission_denied"
        return listed or self._roaming(span)

    def _roaming(self, span: Span) -> str | None:
        """The first call that it can hit, since there may be no second, and some tools' first."""
        kind = self._job.fault
        if kind is None or (kind == "partial_write" and not self._may_write(span)):
            return None
        is_first = span.name not in self._seen
        self._seen.add(span.name)
        if not (self._hit or kind in self._due.values()):
            return kind
        return kind if is_first and self._random.random() < _CHANCE_OF_ANOTHER_TOOL else None

    def _may_write(self, span: Span) -> bool:
        """Any tool may, where none is declared to."""
        suite = self._job.suite
        if not suite.marks_writes and state.tool_accesses.isdisjoint(("writes", "creates")):
            return True
        tool = suite.tool(span.name)
        return span.writes or bool(tool and (tool.writes or tool.creates))

    def _resource(self, span: Span) -> object:
        tool, given = self._job.suite.tool(span.name), span.input
        argument = tool and (tool.writes or tool.creates)
        return given.get(argument) if argument and isinstance(given, dict) else span.resource

    def _mark(self, span: Span, kind: str, effect: Any) -> Any:
        span.fault = kind
        self._hit |= kind == self._job.fault
        return effect

    def _reshaped(self, result: Any) -> Any:
        """The same data as a new version of a service might send it."""
        envelope = self._random.choice(("data", "result", "payload"))
        return {"api_version": 2, envelope + "_v2": to_jsonable(result)}


def _is_content(value: Any, resource: object) -> bool:
    if type(value) not in (*_SEQUENCES, dict) or len(value) < 2 or value == resource:
        return False
    return not isinstance(value, str) or locate_resource("path", value, None)[0] != resource


def _half(value: Any) -> Any:
    if isinstance(value, dict):
        return dict(list(value.items())[: len(value) // 2])
    return value[: len(value) // 2]
