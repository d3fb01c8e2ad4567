"""Answers an agent's tool calls from a recording, so that the tools do not run."""

from __future__ import annotations

import builtins
import os
import re
from collections import defaultdict, deque
from collections.abc import Iterable
from copy import copy
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Final

import msgspec
from msgspec.structs import astuple
from opentelemetry.trace import get_current_span

from spangate.analysis.context import enrich_step
from spangate.conventions import ErrorCode
from spangate.jsonutil import dump
from spangate.redaction import PSEUDONYM, Redactor, get_default_redactor
from spangate.redaction.hashing import canonicalize
from spangate.runner.protocol import REPLAYED_KINDS, RecordedCall, RecordedError
from spangate.suite import Suite
from spangate.tracing import state
from spangate.tracing.state import Interceptor, StubbedResult
from spangate.trajectory import Span, Step

_BYTES_MARKER: Final = rb"<bytes[^ ]* \((\d+) bytes\)"
_EXCEPTION_BY_CODE: Final[dict[ErrorCode | None, type[Exception]]] = {
    "TIMEOUT": TimeoutError,
    "RATE_LIMITED": ConnectionError,
    "PERMISSION_DENIED": PermissionError,
    "INVALID_ARGUMENT": ValueError,
    "NOT_FOUND": LookupError,
    "UNAVAILABLE": ConnectionError,
}


class ReplayError(Exception):
    """A call has no recorded result that could be returned."""


class ReplayInterceptor(Interceptor):
    """Replays a recording. Equal calls get their results in order, and then the last one again."""

    def __init__(self, file: str, suite: Suite) -> None:
        self._suite = suite
        calls = msgspec.json.decode(Path(file).read_bytes(), type=list[RecordedCall])
        self._tools = {call.tool for call in calls if call.kind == "tool"}
        self._lost_tools = {call.tool for call in calls if call.lost}
        # By kind, name and arguments.
        self._calls: defaultdict[tuple[str, str, bytes], deque[RecordedCall]] = defaultdict(deque)
        for call in calls:
            for key in dict.fromkeys(_build_lookup_keys(dump(call.args))):
                self._calls[call.kind, call.tool, key].append(call)

    def before(self, span: Span) -> StubbedResult | None:
        """Return or raise what was recorded for a call. None lets the call really run."""
        if span.kind not in REPLAYED_KINDS or self._is_live(span):
            return None
        queue = self._find_calls(span)
        if queue is None and span.kind != "tool" and span.name not in self._lost_tools:
            return None  # a fixed agent may ask for an approval that the incident lacked
        call = queue and (queue.popleft() if len(queue) > 1 else queue[0])
        if not call or call.lost:
            raise ReplayError(f"cannot replay {span.name}: {self._explain_miss(span.name)}")
        if getattr(get_current_span(), "row", None) is not span:
            raise ReplayError(
                f"cannot replay {span.name}: a `with` block takes no result. Use the decorator"
            )
        if call.raises is None:
            return StubbedResult(call.result)
        span.error_code = call.raises.code
        raise _rebuild_exception(call.raises)

    def find_unwrapped_tool(self, names: Iterable[object]) -> str | None:
        """Return one of these names that is a recorded tool, but neither wrapped nor `live`."""
        unwrapped = self._tools.intersection(names) - state.tool_names
        return next((name for name in unwrapped if not self._is_listed_as_live(name)), None)

    def _find_calls(self, span: Span) -> deque[RecordedCall] | None:
        # Redact the whole span, which also covers passwords seen in the run's earlier calls.
        keys = _build_lookup_keys(_get_redactor().span(copy(span)).input_json or "{}")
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

    def _explain_miss(self, tool: str) -> str:
        if tool in self._lost_tools:
            return (
                "its recorded payload was pruned, cut or never captured. "
                "Replay a run that still has its full tier"
            )
        return (
            "a call with these arguments was not recorded. "
            "Add it to the recording, or list the tool under the case's `live`"
        )


def _get_redactor() -> Redactor:
    return state.pipeline.redactor if state.pipeline else get_default_redactor()


def _build_lookup_keys(arguments_json: str) -> list[bytes]:
    """Return the redacted arguments in canonical form: as they are, and with bare pseudonyms.

    A recording made under another key has other pseudonyms, and only their kinds can be compared.
    """
    redacted = _get_redactor().json(arguments_json)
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
