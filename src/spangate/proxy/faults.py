"""Injects a trial's faults into its model calls, and into the tool results in its requests."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Sequence
from fnmatch import fnmatchcase
from typing import Final, TypeAlias

from spangate.dialects.attributes import as_dict, as_name
from spangate.jsonutil import Json, digest_json, dump
from spangate.proxy.apis import ProxyError, ResultField, iter_result_fields
from spangate.proxy.http_messages import ProxyRequest
from spangate.suite import FaultKind, Suite
from spangate.suite.fault_schedule import FAULT_MESSAGES, MODEL_FAULTS, FaultSchedule
from spangate.trajectory import Span

CUT_STREAM: Final = "model_cut_stream"
_MODEL_ERRORS: Final = {
    "model_rate_limit": (429, "Too Many Requests"),
    "model_error": (500, "Internal Server Error"),
    "model_timeout": (504, "the request timed out"),
}

# Tells one result from all others: a digest of it and of its call, and how many equal ones precede.
_ResultKey: TypeAlias = tuple[str, int]


def find_injected_error(fault: str | None) -> ProxyError | None:
    """Return the error that a fault answers with, unless it lets the request through."""
    return ProxyError(*_MODEL_ERRORS[fault]) if fault in _MODEL_ERRORS else None


class ProxyFaults:
    """The faults that a case lists, and its trial's own from `--faults`.

    `list_wrapped_tools` names those that `@spangate.tool` has run so far, and injects faults into.
    """

    def __init__(
        self,
        suite: Suite,
        kind: FaultKind | None,
        seed: int,
        list_wrapped_tools: Callable[[], Container[str]] = frozenset,
    ) -> None:
        self._suite, self._kind, self._list_wrapped_tools = suite, kind, list_wrapped_tools
        self._tool_faults = FaultSchedule(suite.defaults, kind, seed)
        self._model_faults = [f for f in suite.defaults.faults if f.kind in MODEL_FAULTS]
        self._model_calls: Counter[int | None] = Counter()  # by index in those; None counts all
        self._rewrites: dict[_ResultKey, tuple[Json, bool] | None] = {}  # and if it is an error
        self._answered: set[str] = set()  # the span ids of calls whose results have come

    def choose_model_fault(self, request: ProxyRequest) -> str | None:
        """Return the fault for the next model call. A listed fault's `tool` matches the model."""
        self._model_calls[None] += 1
        is_first = self._model_calls[None] == 1
        chosen = self._kind if is_first and self._kind in MODEL_FAULTS else None
        for index, fault in enumerate(self._model_faults):
            if fault.tool == "*" or fnmatchcase(_read_model(request), fault.tool):
                self._model_calls[index] += 1
                chosen = fault.kind if self._model_calls[index] == fault.call else chosen
        return chosen

    def rewrite_results(self, request: ProxyRequest, waiting: Sequence[Span]) -> ProxyRequest:
        """Return the request with the results that a fault hits now, or has hit before, changed."""
        if self._tool_faults.is_empty:
            return request
        body, is_changed, equal = _parse_body(request), False, Counter[str]()
        for field in iter_result_fields(body):
            digest = digest_json([field.call_id, field.name, field.holder.get(field.key)], 16)
            key = digest, equal[digest]
            equal[digest] += 1
            if key not in self._rewrites:
                self._rewrites[key] = self._choose_rewrite(field, waiting)
            if rewrite := self._rewrites[key]:
                field.write(rewrite[0], is_error=rewrite[1])
                is_changed = True
        return request.with_body(dump(body).encode()) if is_changed else request

    def _choose_rewrite(
        self, field: ResultField, waiting: Sequence[Span]
    ) -> tuple[Json, bool] | None:
        calls = (call for call in waiting if call.span_id not in self._answered)
        call = next((call for call in calls if _is_result_of(field, call)), None)
        if call is None:
            return None
        self._answered.add(call.span_id)
        if call.name in self._list_wrapped_tools():
            return None
        tool = self._suite.tool(call.name)
        may_write = not self._suite.marks_writes or bool(tool and (tool.writes or tool.creates))
        if (kind := self._tool_faults.choose(call.name, may_write=may_write)) is None:
            return None
        self._tool_faults.record(call, kind)
        if kind in FAULT_MESSAGES:
            return FAULT_MESSAGES[kind].format(tool=call.name), True
        result = field.read()
        if kind == "format_change":
            return self._tool_faults.change_format(result), False
        return (type(result)() if isinstance(result, list | dict) else ""), False


def _is_result_of(field: ResultField, call: Span) -> bool:
    if field.call_id and call.call_id:
        return field.call_id == call.call_id
    return field.name in (None, call.name)


def _parse_body(request: ProxyRequest) -> dict[str, Json]:
    try:
        return as_dict(request.decode_body().decode())
    except ValueError:
        return {}


def _read_model(request: ProxyRequest) -> str:
    return request.model or as_name(_parse_body(request).get("model")) or ""
