"""A step while it runs: what it was given, what it gave back and what that means."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from threading import get_ident
from typing import TYPE_CHECKING, Any, Final

from msgspec import structs
from opentelemetry import trace
from opentelemetry.context import Context

from spangate.conventions import CHANGED_FILE
from spangate.errors import Blocked
from spangate.jsonutil import Json, dump
from spangate.outcomes import DeclaredVerdict, read_approval, read_declared_verdict, record_result
from spangate.redaction import to_jsonable
from spangate.redaction.payloads import serialize_payload
from spangate.tracing import losses, state
from spangate.tracing.calls.resource_names import FileVersion, locate_resource, read_file_version
from spangate.tracing.calls.signatures import Signature
from spangate.tracing.live_span import LiveSpan, current_context
from spangate.tracing.state import StubbedResult
from spangate.trajectory import Span

if TYPE_CHECKING:
    from spangate.tracing.output.pipeline import Pipeline

_MAX_YIELDED_ITEMS: Final = 1000  # kept of a generator's, since it may never end


@dataclass(frozen=True)
class StepSpec:
    """What a decorator was told, from which each call starts."""

    template: Span
    call_type: type[Call]
    resource_argument: str | None = None
    signature: Signature | None = None

    def for_function(self, name: str, signature: Signature) -> StepSpec:
        template = structs.replace(self.template, name=self.template.name or name)
        return replace(self, template=template, signature=signature)

    def start(self, pipeline: Pipeline) -> tuple[Call, Context]:
        """A running step, and the context for its code."""
        outer = current_context(pipeline)
        if not outer and len(open_runs := state.open_runs.copy()) == 1:
            # A worker that is older than the run has no context, and only one run to work for.
            ((run, inside),) = open_runs.items()
            outer = outer if run.thread == get_ident() else inside
        call = self.call_type(pipeline, structs.replace(self.template), outer)
        call.spec = self
        return call, call.inside(outer)


class StepHandle(trace.NonRecordingSpan):
    """What `with spangate.tool(...) as step` gives. While tracing is off it does nothing."""

    def set_input(self, value: Any) -> None:
        """Record what the step was given; for a tool, its arguments by name."""

    def set_output(self, result: Any) -> None:
        """Record the result. It decides a check, an approval or a verifier as a return would."""

    def set_usage(
        self,
        *,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        cached_tokens: int | None = None,
        cache_write_tokens: int | None = None,
        reasoning_tokens: int | None = None,
        cost_usd: float | None = None,
        model: str | None = None,
        retries: int | None = None,
    ) -> None:
        """Record what no response tells. Input includes cached tokens, and output reasoning."""


class Call(LiveSpan, StepHandle):
    spec: StepSpec
    _items: list[Json] | None = None  # what a generator has yielded

    def __repr__(self) -> str:
        return f"<{self.row.kind} step {self.row.span_id}>"

    def set_input(self, value: Any) -> None:
        try:
            if self.row.risk == "high" or self.row.kind == "approval":
                value = to_jsonable(value, identify=True)  # a yes to one table is none to another
            value, self.row.input_json = serialize_payload(value)
            self.read_input(value)
        except Exception as fault:
            losses.count("inputs not recorded", fault)

    def set_output(self, result: Any) -> None:
        try:
            value, self.row.output_json = serialize_payload(result)
            self.read_output(result, value)
        except Exception as fault:
            losses.count("outputs not recorded", fault)

    def set_usage(self, **usage: Any) -> None:
        for field, value in usage.items():
            convert = str if field == "model" else float if field == "cost_usd" else int
            try:
                if value is not None:
                    setattr(self.row, field, convert(value))
            except Exception as fault:
                losses.count("usage figures not recorded", fault)

    def read_input(self, value: Json) -> None:
        """Take from the plain input what this kind of step needs."""

    def read_output(self, result: Any, value: Json) -> None:
        """The same for its result, of which `value` is the plain form."""

    def begin(self) -> StubbedResult | None:
        """Just before the step's code. This raises only what the run's interceptor does."""
        row, run = self.row, self.run
        if run not in state.open_runs and state.open_runs and row.kind == "tool":
            self._ask_open_runs()
        if run is None:
            return None if state.outer_guard is None else state.outer_guard.before(row)
        outer = run.outer
        while outer is not None and row.kind == "tool":
            outer.nested_calls.add(row.name)
            outer = outer.outer
        if run.failures and (failure := run.failures.get(row.name)):
            row.retries = failure[1] if failure[0] == hash(row.input_text) else 0
        return None if run.interceptor is None else run.interceptor.before(row)

    def _ask_open_runs(self) -> None:
        """Nothing says which of them this call is for, so each may stop it, and none is whole."""
        has_own_guard = bool(self.run.interceptor if self.run else state.outer_guard)
        run_id = self.run and self.run.run_id
        others = [run for run in list(state.open_runs) if run.run_id != run_id]
        for run in others if self.parent is None else ():
            run.strays.add(self.row.name)
        for run in others:
            try:
                if run.interceptor is not None:
                    run.interceptor.before_unattributed(self.row, has_own_guard=has_own_guard)
            except Blocked:
                run.strays.add(self.row.name)
                raise

    def returned(self, result: Any) -> Any:
        """End with a result, and return what the caller gets."""
        self.set_output(result)
        self.end()
        return result

    def yielded(self, item: Any) -> None:
        if self._items is None:
            self._items = []
        if len(self._items) < _MAX_YIELDED_ITEMS:
            self._items.append(to_jsonable(item))
        else:
            self.row.output_cut = True

    def exhausted(self, result: Any) -> None:
        """End a generator. Its output is what it returned or, without that, what it yielded."""
        if result is not None:
            self.set_output(result)
        self.end()

    def end(self, end_time: int | None = None) -> None:
        row, run = self.row, self.run
        if self._items is not None and row.output_json is None:
            row.output_json = dump(self._items)
        if run is not None and not self._ended:
            if row.ok is False:
                run.failures[row.name] = hash(row.input_text), (row.retries or 0) + 1
            elif run.failures:
                run.failures.pop(row.name, None)
        elif state.outer_guard is not None and not self._ended:
            state.outer_guard.ended(row)
        LiveSpan.end(self, end_time)


class ToolCall(Call):
    _path: Path | None = None  # where its resource lies, if that is a local file
    _version: FileVersion = None  # of that file, before the call

    def read_input(self, value: Json) -> None:
        row, argument, signature = self.row, self.spec.resource_argument, self.spec.signature
        row.cleared_patterns = ()  # a block may set its input after the guard has looked
        if signature is not None:
            row.schema_json = signature.schema_json
        if argument is not None and isinstance(value, dict):
            named = value.get(
                argument, to_jsonable(signature.default(argument)) if signature else None
            )
            if named not in (None, []):
                folder = self.run.folder if self.run else None
                row.resource, self._path = locate_resource(argument, named, folder)
        if self._path is not None:
            self._version = read_file_version(self._path)
            if self.run is not None and row.writes:
                row.stale = self.run.seen.pop(self._path, self._version) != self._version

    def read_output(self, result: Any, value: Json) -> None:
        row = self.row
        if row.ok is False and row.result_clean is None:
            return  # its status has been set to an error
        row.error_code = row.error_message = None  # of an earlier `set_output`
        flag: bool | None = isinstance(result, BaseException) or None
        if self._version and not row.writes and _is_whole_file(value, self._version[1]):
            flag = False  # whatever the file says, reading it worked
        record_result(row, value, flag)

    def raised(self, error: BaseException) -> None:
        if isinstance(error, GeneratorExit) and (self.row.writes or self.row.checks):
            # Its consumer stopped it half-way, so the work may not have been done.
            self.row.output_json = dump(self._items or [])
            self.row.ok, self.row.result_clean = None, False
        super().raised(error)

    def end(self, end_time: int | None = None) -> None:
        row, path, version = self.row, self._path, self._version
        if self._items and row.output_json is None and row.ok is not False:
            self.read_output(None, self._items[-1])  # a generator reports at its end
        if path is not None and row.writes:
            version = read_file_version(path)
            if row.ok is False and version != self._version:
                self.set_attribute(CHANGED_FILE, True)
            row.created = None if version is None else self._version is None
        if self.run is not None:
            if path is not None and (row.writes or row.ok or version is None):
                self.run.seen[path] = version
            elif row.writes:
                self.run.seen.clear()  # the agent's own write, to files that it did not name
        Call.end(self, end_time)


def _is_whole_file(result: Json, size: int) -> bool:
    return type(result) is str and size in (len(result), len(result.encode()))


class VerifierCall(Call):
    def read_output(self, result: Any, value: Json) -> None:
        self._decide(read_declared_verdict(value))

    def _decide(self, verdict: DeclaredVerdict) -> None:
        self.row.ok = verdict.ok
        self.row.error_message = None if verdict.ok else verdict.reason


class ApprovalCall(VerifierCall):
    def read_output(self, result: Any, value: Json) -> None:
        self._decide(read_approval(value, self.row.input))
