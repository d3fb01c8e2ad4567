"""Answers an agent's tool calls from a recording, so that the tools do not run."""

from __future__ import annotations

import builtins
import os
import re
from collections import defaultdict, deque
from copy import copy
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Final, NoReturn

import msgspec
from msgspec.structs import astuple
from opentelemetry.context import Context
from opentelemetry.sdk.trace import Span as SdkSpan
from opentelemetry.sdk.trace import SpanProcessor
from opentelemetry.trace import get_current_span, get_tracer_provider

from spangate.analysis.context import enrich_step
from spangate.jsonutil import dump
from spangate.redaction import PSEUDONYM
from spangate.redaction.keyed_hashing import canonicalize
from spangate.runner.protocol import (
    REPLAYED_KINDS,
    ExitFunction,
    ExitReport,
    RecordedCall,
    RecordedError,
)
from spangate.stored_names import ErrorCode
from spangate.suite import Suite
from spangate.tracing import state
from spangate.tracing.interop.foreign_spans import is_ours
from spangate.tracing.lifecycle import get_redactor
from spangate.tracing.state import Interceptor, StubbedResult
from spangate.trajectory import Span, Step

_BYTES_MARKER: Final = rb"<bytes[^ ]* \((\d+) bytes\)"
_LOST: Final = (
    "its recorded payload was pruned, cut or never captured. "
    "Replay a run that still has its full tier"
)
_NOT_RECORDED: Final = (
    "a call with these arguments was not recorded. "
    "Add it to the recording, or list the tool under the case's `live`"
)
_EXCEPTION_BY_CODE: Final[dict[ErrorCode | None, type[Exception]]] = {
    "TIMEOUT": TimeoutError,
    "RATE_LIMITED": ConnectionError,
    "PERMISSION_DENIED": PermissionError,
    "INVALID_ARGUMENT": ValueError,
    "NOT_FOUND": LookupError,
    "UNAVAILABLE": ConnectionError,
}


class ReplayInterceptor(Interceptor):
    """Replays a recording. Equal calls get their results in order, and then the last one again."""

    def __init__(self, file: str, suite: Suite, exit_with: ExitFunction) -> None:
        self._suite, self._exit_with = suite, exit_with
        calls = msgspec.json.decode(Path(file).read_bytes(), type=list[RecordedCall])
        self._lost_tools = {call.tool for call in calls if call.lost}
        # By kind, name and arguments.
        self._calls: defaultdict[tuple[str, str, bytes], deque[RecordedCall]] = defaultdict(deque)
        for call in calls:
            for key in dict.fromkeys(_build_lookup_keys(dump(call.args))):
                self._calls[call.kind, call.tool, key].append(call)
        self._fallbacks = {(call.kind, call.tool): deque([call]) for call in calls if call.any_args}
        if add_processor := getattr(get_tracer_provider(), "add_span_processor", None):
            tools = {call.tool for call in calls if call.kind == "tool"}
            replayed = {name for name in tools if not self._is_listed_as_live(name)}
            add_processor(_UnwrappedToolDetector(replayed, exit_with))

    def before(self, span: Span) -> StubbedResult | None:
        """Return or raise what was recorded for a call. None lets the call really run."""
        if span.kind not in REPLAYED_KINDS or self._is_live(span):
            return None
        queue = self._find_calls(span) or self._fallbacks.get((span.kind, span.name))
        if queue is None and span.kind != "tool" and span.name not in self._lost_tools:
            return None  # a fixed agent may ask for an approval that the incident lacked
        call = queue and (queue.popleft() if len(queue) > 1 else queue[0])
        if not call or call.lost:
            self._fail(span, _LOST if span.name in self._lost_tools else _NOT_RECORDED)
        if getattr(get_current_span(), "row", None) is not span:
            self._fail(span, "a `with` block takes no result. Use the decorator")
        if call.raises is None:
            return StubbedResult(call.result)
        span.error_code = call.raises.code
        raise _rebuild_exception(call.raises)

    def _find_calls(self, span: Span) -> deque[RecordedCall] | None:
        # Redact the whole span, which also covers passwords seen in the run's earlier calls.
        keys = _build_lookup_keys(get_redactor().span(copy(span)).input_json or "{}")
        keys.append(re.sub(_BYTES_MARKER, rb"<\1 bytes>", keys[-1]))  # as older recordings have it
        return next(filter(None, (self._calls[span.kind, span.name, key] for key in keys)), None)

    def _is_listed_as_live(self, name: str) -> bool:
        return any(fnmatchcase(name, glob) for glob in self._suite.defaults.live)

    def _is_live(self, span: Span) -> bool:
        """Return whether a call really runs. Work on a snapshot does, as checks read its files."""
        if self._is_listed_as_live(span.name):
            return True
        if self._suite.defaults.initial_snapshot is None:
            return False
        step = enrich_step(Step(*astuple(span)), self._suite)
        return step.checks or _is_in_workspace(step)

    def _fail(self, span: Span, why: str) -> NoReturn:
        """End the trial. An exception would look to the agent like a failure of its tool."""
        self._exit_with(ExitReport(error=f"cannot replay {span.name}: {why}", replay_failed=True))


class _UnwrappedToolDetector(SpanProcessor):
    """Stops the command when a framework is about to really run a tool that is to be replayed."""

    def __init__(self, tools: set[str], exit_with: ExitFunction) -> None:
        self._tools, self._exit_with = tools, exit_with

    def on_start(self, span: SdkSpan, parent_context: Context | None = None) -> None:
        names = [(span.attributes or {}).get(key) for key in ("gen_ai.tool.name", "tool.name")]
        names.append(span.name.removeprefix("execute_tool "))
        unwrapped = self._tools.intersection(names) - state.tool_names
        if unwrapped and not is_ours(span):
            problem = (
                f"cannot replay {min(unwrapped)}, as it is not wrapped in @spangate.tool, so it "
                "was stopped. Wrap it, or list it under the case's `live` to let it really run"
            )
            self._exit_with(ExitReport(input_error=problem))


def _build_lookup_keys(arguments_json: str) -> list[bytes]:
    """Return the redacted arguments in canonical form: as they are, and with bare pseudonyms.

    A recording made under another key has other pseudonyms, and only their kinds can be compared.
    """
    redacted = get_redactor().json(arguments_json)
    kinds_only = PSEUDONYM.sub(lambda found: found[0].partition(":")[0], redacted)
    return [canonicalize(redacted), canonicalize(kinds_only)]


def _is_in_workspace(step: Step) -> bool:
    name = step.resource
    if not name or Path(name).is_absolute() or name.startswith("..") or "://" in name:
        return False
    given = step.input if isinstance(step.input, dict) else {}
    is_path_argument = any(
        value == name and ("path" in key.lower() or "file" in key.lower())
        for key, value in given.items()
    )
    return is_path_argument or os.path.lexists(name.partition("/")[0])


def _rebuild_exception(error: RecordedError) -> Exception:
    """Return an exception of the recorded class if it is built in, or else one for its code."""
    recorded = getattr(builtins, error.type or "", None)
    if isinstance(recorded, type) and issubclass(recorded, Exception):
        try:
            return recorded(error.message)
        except TypeError:  # it takes more than a message
            pass
    return _EXCEPTION_BY_CODE.get(error.code, RuntimeError)(error.message)
