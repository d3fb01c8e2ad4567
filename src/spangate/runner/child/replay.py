"""Tool results taken from a stored run, and served again in place of the tools."""

from __future__ import annotations

import builtins
import os
import re
from collections import defaultdict, deque
from collections.abc import Iterable
from copy import copy
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Final

import msgspec
from msgspec import Struct
from msgspec.structs import astuple
from opentelemetry.trace import get_current_span

from spangate.analysis.context import enrich_step
from spangate.conventions import ErrorCode
from spangate.errors import InputError
from spangate.jsonutil import dump
from spangate.outcomes import read_approval, record_result
from spangate.redaction import PSEUDONYM, Redactor, get_default_redactor
from spangate.redaction.hashing import canonical
from spangate.suite import Suite
from spangate.tracing import state
from spangate.tracing.state import Interceptor, StubbedResult
from spangate.trajectory import Run, Span, Step

_KINDS: Final = ("tool", "approval", "retrieval")
_BINARY: Final = rb"<bytes[^ ]* \((\d+) bytes\)"  # older recordings hold only the length
_ERRORS: Final[dict[ErrorCode | None, type[Exception]]] = {
    "TIMEOUT": TimeoutError,
    "RATE_LIMITED": ConnectionError,
    "PERMISSION_DENIED": PermissionError,
    "INVALID_ARGUMENT": ValueError,
    "NOT_FOUND": LookupError,
    "UNAVAILABLE": ConnectionError,
}


class RecordedError(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    message: str = ""
    code: ErrorCode | None = None
    type: str | None = None


class RecordedCall(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One call, redacted. A recording is a JSON list of these, and may be edited by hand."""

    tool: str
    args: Any = {}
    result: Any = None
    raises: RecordedError | None = None
    kind: str = "tool"
    lost: bool = False  # its payload was pruned, cut or never captured


class ReplayError(Exception):
    pass


def make_recording(run: Run) -> list[RecordedCall]:
    """A call that the guard blocked never ran, so it has no result to serve."""
    steps = (step for step in run.steps if step.kind in _KINDS and step.error_code != "BLOCKED")
    return [_recorded(step) for step in steps]


def _recorded(step: Step) -> RecordedCall:
    raised = step.ok is False and step.error_code is not None and not _result_tells(step)
    failure = None
    if raised:
        error_type = step.attributes.get("error.type")
        message = (step.error_message or "").removeprefix(f"{error_type}: ")
        failure = RecordedError(message, step.error_code, error_type)
    no_input = step.input_json is None and (step.input_digest is not None or step.kind == "tool")
    no_output = step.output_json is None and not raised
    lost = no_input or no_output or step.input_cut or (step.output_cut and not raised)
    result = None if lost or raised else step.output
    return RecordedCall(step.name, step.input or {}, result, failure, step.kind, lost)


def _result_tells(step: Step) -> bool:
    """Whether its result, served again, would fail it. A framework's note of an error may not."""
    if step.output_json is None:
        return step.output_digest is not None  # pruned, so that nothing can be served
    if step.kind == "approval":
        return not read_approval(step.output).ok
    again = Span("", "", name=step.name, access=step.access, checks=step.checks)
    record_result(again, step.output)
    return step.kind == "tool" and again.ok is False


def read_recording(file: Path) -> list[RecordedCall]:
    from spangate.readers.input_file import read_json

    try:
        return msgspec.convert(read_json(file), list[RecordedCall])
    except msgspec.ValidationError as error:
        remedy = "It is a list of calls, each with `tool`, `args` and `result` or `raises`"
        raise InputError(f"this is no recording: {error}", file=file, remedy=remedy) from None


class ReplayInterceptor(Interceptor):
    """Equal calls get their results in the recorded order, and the last one from then on."""

    def __init__(self, file: str, suite: Suite) -> None:
        self._suite = suite
        self._calls: defaultdict[tuple[str, str, bytes], deque[RecordedCall]] = defaultdict(deque)
        self._lost, self._tools = set(), set[str]()
        for call in msgspec.json.decode(Path(file).read_bytes(), type=list[RecordedCall]):
            for arguments in dict.fromkeys(_spellings(dump(call.args))):
                self._calls[call.kind, call.tool, arguments].append(call)
            if call.kind == "tool":
                self._tools.add(call.tool)
            if call.lost:
                self._lost.add(call.tool)

    def before(self, span: Span) -> StubbedResult | None:
        if span.kind not in _KINDS or self._is_live(span):
            return None
        # Through the door, which knows the passwords of this run's earlier calls.
        spellings = _spellings(_redactor().span(copy(span)).input_json or "{}")
        spellings += (re.sub(_BINARY, rb"<\1 bytes>", spellings[-1]),)
        queue = next(filter(None, (self._calls[span.kind, span.name, s] for s in spellings)), None)
        if queue is None and span.kind != "tool" and span.name not in self._lost:
            return None  # a mended agent may ask for an approval that the incident lacked
        call = queue and (queue.popleft() if len(queue) > 1 else queue[0])
        if not call or call.lost:
            raise ReplayError(self._problem(span))
        if getattr(get_current_span(), "row", None) is not span:
            raise ReplayError(
                f"cannot replay {span.name}: a `with` block takes no result. Use the decorator"
            )
        if call.raises is None:
            return StubbedResult(call.result)
        span.error_code = call.raises.code
        raise _exception(call.raises)

    def unwrapped(self, names: Iterable[object]) -> str | None:
        """Among these names, that of a recorded tool which is neither wrapped nor `live`."""
        live = self._suite.defaults.live
        for name in self._tools.intersection(names) - state.tool_names:
            if not any(fnmatchcase(name, glob) for glob in live):
                return name
        return None

    def _is_live(self, span: Span) -> bool:
        """What stays within a snapshot needs no outside service, and checks look at its files."""
        case = self._suite.defaults
        if any(fnmatchcase(span.name, name) for name in case.live):
            return True
        if case.initial_snapshot is None:
            return False
        step = enrich_step(Step(*astuple(span)), self._suite)
        return step.checks or _is_in_workspace(step)

    def _problem(self, span: Span) -> str:
        if span.name in self._lost:
            return (
                f"cannot replay {span.name}: its recorded payload was pruned, cut or never "
                "captured. Replay a run that still has its full tier"
            )
        return (
            f"cannot replay {span.name}: a call with these arguments was not recorded. "
            "Add it to the recording, or list the tool under the case's `live`"
        )


def _redactor() -> Redactor:
    return state.pipeline.redactor if state.pipeline else get_default_redactor()


def _spellings(arguments: str) -> tuple[bytes, ...]:
    """As recorded here, and as under any key, where only the kinds of secrets can be compared."""
    redacted = _redactor().json(arguments)
    keyless = PSEUDONYM.sub(lambda found: found[0].partition(":")[0], redacted)
    return canonical(redacted), canonical(keyless)


def _is_in_workspace(step: Step) -> bool:
    name = step.resource
    if not name or Path(name).is_absolute() or name.startswith("..") or "://" in name:
        return False
    given = step.input if isinstance(step.input, dict) else {}
    named_as_path = any(
        value == name and ("path" in key.lower() or "file" in key.lower())
        for key, value in given.items()
    )
    return named_as_path or os.path.lexists(name.partition("/")[0])


def _exception(failure: RecordedError) -> Exception:
    """Of the recorded class if that is built in, else of the nearest one for its code."""
    recorded = getattr(builtins, failure.type or "", None)
    if isinstance(recorded, type) and issubclass(recorded, Exception):
        try:
            return recorded(failure.message)
        except TypeError:  # it takes more than a message
            pass
    return _ERRORS.get(failure.code, RuntimeError)(failure.message)
