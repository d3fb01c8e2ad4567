"""A running step: records its input and result, and reads the outcome from them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from threading import get_ident
from typing import TYPE_CHECKING, Any, Final

from msgspec import structs
from opentelemetry import trace
from opentelemetry.context import Context

from spangate.dialects.usage import add_billing, read_modes
from spangate.errors import Blocked
from spangate.jsonutil import Json, dump
from spangate.outcomes import DeclaredVerdict, read_approval, read_declared_verdict, record_result
from spangate.redaction import serialize_payload, to_jsonable
from spangate.stored_names import CHANGED_FILE
from spangate.tracing import loss_counter, state
from spangate.tracing.calls.resource_names import locate_resource, read_file_version
from spangate.tracing.calls.signatures import Signature
from spangate.tracing.live_span import LiveSpan
from spangate.tracing.propagation import current_context
from spangate.tracing.state import FileVersion, StubbedResult
from spangate.trajectory import Span

if TYPE_CHECKING:
    from spangate.tracing.output.pipeline import Pipeline

_MAX_YIELDED_ITEMS: Final = 1000  # a generator may never end


@dataclass(frozen=True)
class StepSpec:
    """A decorator's options, as the template from which each call starts."""

    template: Span
    call_type: type[Call]
    resource_argument: str | None = None
    signature: Signature | None = None

    def for_function(self, name: str, signature: Signature) -> StepSpec:
        """Return this spec bound to a decorated function."""
        template = structs.replace(self.template, name=self.template.name or name)
        return replace(self, template=template, signature=signature)

    def start(self, pipeline: Pipeline) -> tuple[Call, Context]:
        """Start a call, and return it with the context for its code."""
        outer = current_context() or pipeline.outer_context
        if not outer and len(open_runs := state.open_runs.copy()) == 1:
            # A worker thread started before the run has no context, but can only work for it.
            ((run, inside),) = open_runs.items()
            outer = outer if run.thread == get_ident() else inside
        call = self.call_type(pipeline, structs.replace(self.template), outer)
        call.spec = self
        return call, call.activate(outer)


class StepHandle(trace.NonRecordingSpan):
    """Records details of a step, in `with spangate.tool(...)`. A no-op if tracing is off."""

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
        cache_write_1h_tokens: int | None = None,
        web_searches: int | None = None,
        service_tier: str | None = None,
        cost_usd: float | None = None,
        model: str | None = None,
        retries: int | None = None,
    ) -> None:
        """Record usage that the response lacks. Input includes cached tokens, output reasoning."""


class Call(LiveSpan, StepHandle):
    """A step while it runs. Subclasses add what is particular to tools, models and verdicts."""

    spec: StepSpec
    _items: list[Json] | None = None  # what a generator has yielded

    def __repr__(self) -> str:
        return f"<{self.row.kind} step {self.row.span_id}>"

    def set_input(self, value: Any) -> None:
        """Record the input, counting a loss if it cannot be serialized."""
        try:
            if self.row.risk == "high" or self.row.kind == "approval":
                value = to_jsonable(value, identify=True)  # an approval is for one object only
            value, self.row.input_json = serialize_payload(value)
            self.read_input(value)
        except Exception as error:
            loss_counter.count("inputs not recorded", error)

    def set_output(self, result: Any) -> None:
        """Record the result and read the outcome from it, counting a loss if that fails."""
        try:
            value, self.row.output_json = serialize_payload(result)
            self.read_output(result, value)
        except Exception as error:
            loss_counter.count("outputs not recorded", error)

    def set_usage(self, **usage: Any) -> None:
        """Record the usage figures that are not None."""
        for field, value in usage.items():
            convert = str if field == "model" else float if field == "cost_usd" else int
            try:
                if value is None:
                    continue
                if field == "service_tier":
                    read_modes(self.row, {field: value})
                elif field in ("cache_write_1h_tokens", "web_searches"):
                    add_billing(self.row, {field.removesuffix("_tokens"): int(value)})
                else:
                    setattr(self.row, field, convert(value))
            except Exception as error:
                loss_counter.count("usage figures not recorded", error)

    def read_input(self, value: Json) -> None:
        """Read what this kind of step needs from its input, given as a JSON value."""

    def read_output(self, result: Any, value: Json) -> None:
        """Read what this kind of step needs from its result; `value` is that as a JSON value."""

    def begin(self) -> StubbedResult | None:
        """Consult the run's interceptor just before the step's code. Raises only what that does."""
        row, run = self.row, self.run
        if run not in state.open_runs and state.open_runs and row.kind == "tool":
            self._consult_open_runs()
        if run is None:
            return None if state.process_guard is None else state.process_guard.before(row)
        outer = run.outer
        while outer is not None and row.kind == "tool":
            outer.nested_calls.add(row.name)
            outer = outer.outer
        if run.failures and (failure := run.failures.get(row.name)):
            row.retries = failure[1] if failure[0] == hash(row.input_text) else 0
        return None if run.interceptor is None else run.interceptor.before(row)

    def _consult_open_runs(self) -> None:
        """Let each open run block a call that may be for any of them, and mark them incomplete."""
        has_own_guard = bool(self.run.interceptor if self.run else state.process_guard)
        run_id = self.run and self.run.run_id
        others = [run for run in list(state.open_runs) if run.run_id != run_id]
        for run in others if self.parent is None else ():
            run.unattributed_calls.add(self.row.name)
        for run in others:
            try:
                if run.interceptor is not None:
                    run.interceptor.before_unattributed(self.row, has_own_guard=has_own_guard)
            except Blocked:
                run.unattributed_calls.add(self.row.name)
                raise

    def end_with_result(self, result: Any) -> Any:
        """End with a result, and return what the caller gets."""
        self.set_output(result)
        self.end()
        return result

    def add_item(self, item: Any) -> None:
        """Record an item that a generator or stream has yielded."""
        if self._items is None:
            self._items = []
        if len(self._items) < _MAX_YIELDED_ITEMS:
            self._items.append(to_jsonable(item))
        else:
            self.row.output_cut = True

    def end_generator(self, result: Any) -> None:
        """End a generator. Its output is what it returned or, without that, what it yielded."""
        if result is not None:
            self.set_output(result)
        self.end()

    def end(self, end_time: int | None = None) -> None:
        """End the step, and keep count of its consecutive failures."""
        row, run = self.row, self.run
        if self._items is not None and row.output_json is None:
            row.output_json = dump(self._items)
        if run is not None and not self._ended:
            if row.ok is False:
                run.failures[row.name] = hash(row.input_text), (row.retries or 0) + 1
            elif run.failures:
                run.failures.pop(row.name, None)
        elif state.process_guard is not None and not self._ended:
            state.process_guard.ended(row)
        LiveSpan.end(self, end_time)


class ToolCall(Call):
    """A running tool call, which also tracks the local file that it reads or writes."""

    _path: Path | None = None  # its resource, if that is a local file
    _version: FileVersion = None  # of that file, before the call

    def read_input(self, value: Json) -> None:
        """Record the argument schema and the resource, and whether that file is stale."""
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
                row.stale = self.run.file_versions.pop(self._path, self._version) != self._version

    def read_output(self, result: Any, value: Json) -> None:
        """Decide the outcome from the result."""
        row = self.row
        if row.ok is False and row.result_clean is None:
            return  # its status has been set to an error
        row.error_code = row.error_message = None  # of an earlier `set_output`
        flag: bool | None = isinstance(result, BaseException) or None
        if self._version and not row.writes and _is_whole_file(value, self._version[1]):
            flag = False  # whatever the file says, reading it worked
        record_result(row, value, flag)

    def end_with_error(self, error: BaseException) -> None:
        """End with an exception. A write or check that was abandoned has an unknown outcome."""
        if isinstance(error, GeneratorExit) and (self.row.writes or self.row.checks):
            # Its consumer stopped it half-way, so the work may not have been done.
            self.row.output_json = dump(self._items or [])
            self.row.ok, self.row.result_clean = None, False
        super().end_with_error(error)

    def end(self, end_time: int | None = None) -> None:
        """End the call, and record what it did to its file."""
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
                self.run.file_versions[path] = version
            elif row.writes:
                self.run.file_versions.clear()  # it may have written to any of them
        Call.end(self, end_time)


def _is_whole_file(result: Json, size: int) -> bool:
    return type(result) is str and size in (len(result), len(result.encode()))


class VerifierCall(Call):
    """A running verifier."""

    def read_output(self, result: Any, value: Json) -> None:
        """Read whether the verifier passed."""
        self._decide(read_declared_verdict(value))

    def _decide(self, verdict: DeclaredVerdict) -> None:
        self.row.ok = verdict.ok
        self.row.error_message = None if verdict.ok else verdict.reason


class ApprovalCall(VerifierCall):
    """A running request for approval."""

    def read_output(self, result: Any, value: Json) -> None:
        """Read whether the approval was granted."""
        self._decide(read_approval(value, self.row.input))
