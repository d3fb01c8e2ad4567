"""Builds one complete trace from the spans that a trial's processes wrote, however they ended."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from copy import copy
from time import time_ns
from typing import Final

from spangate.assembly.runs import assemble_runs
from spangate.dialects.spangate_attributes import NATIVE_DIALECT
from spangate.jsonutil import Json, dump
from spangate.outcomes import classify_error
from spangate.redaction import get_default_redactor
from spangate.rules import Trait, has_trait
from spangate.runner.protocol import TrialJob
from spangate.scoring.sharing_report import SharingReport
from spangate.scoring.user_report import UserReport
from spangate.stored_names import (
    ACCEPTANCE,
    DURATION_S,
    ERRORED,
    EXHAUSTED,
    LABEL_KEYS,
    PREFIX,
    PROVENANCE,
    RECORDED_PASS,
    RUNNER_PROCESS,
    SEED,
    SHARED,
    SHARING_REPORT,
    SPAN_COUNT,
    SUITE_CHECK,
    USER_REPORT,
    VERSION_LABELS,
)
from spangate.tracing import state
from spangate.trajectory import Kind, Span

# Only the start of an error message is classified, and its cause has to fit into that.
MAX_WRAPPER_ERROR_CHARS: Final = 200

# These attributes decide a verdict, so an agent may not set them on its own spans.
_RESERVED_ATTRIBUTES: Final = frozenset(
    {SUITE_CHECK, RECORDED_PASS, ERRORED, USER_REPORT, SHARING_REPORT, PROVENANCE, SHARED}
    | {PREFIX + name for name in (*VERSION_LABELS, "retried")}
)


class TrialTrace:
    """The spans of one trial: the agent's, then a verifier for each check, then the root.

    The runner makes the root and the verifiers itself, so a trial that dies cannot lose them.
    """

    def __init__(self, job: TrialJob, labels: Mapping[str, str | None]) -> None:
        self._job = job
        self.redactor = get_default_redactor()  # it remembers the secrets that it has found
        case = job.case
        self._root = self._new_span("run", case.id, job.root_id, None)
        self._root.input_json = None if case.goal is None else dump(case.goal)
        self._root_attributes: dict[str, Json] = {PREFIX + k: v for k, v in labels.items() if v}
        if case.acceptance:
            self._root_attributes[ACCEPTANCE] = case.acceptance
        # Added after redaction, as a word such as "seed" would send every root down its slow path.
        self._numbers: dict[str, Json] = {SEED: job.seed}
        self._agent_spans: list[Span] = []
        self._verifiers: list[Span] = []

    @property
    def crashed(self) -> bool:
        """Whether the agent raised, died or ran out of time."""
        return self._root.ok is False

    @property
    def error(self) -> str | None:
        """The message that the agent crashed with, if it did."""
        return self._root.error_message

    def add_agent_spans(self, spans: Iterable[Span]) -> None:
        """Add all that the agent's processes wrote, now that they have ended."""
        self._root.end_ns = time_ns()
        # A step is written when it starts and again when it ends. The last copy counts.
        for span in {(span.trace_id, span.span_id): span for span in spans}.values():
            if span.kind == "evaluation":  # or an agent could forge a score
                continue
            _strip_reserved(span)
            if span.kind == "run":
                self._merge_into_root(span)
                continue
            self._agent_spans.append(span)
            # A run's first step carries the run's labels too, in case the run never ends.
            for key in LABEL_KEYS.keys() & span.attributes.keys() if span.process else ():
                self._root_attributes.setdefault(key, span.attributes[key])
        self._note_exhaustion()

    def join_agent_spans(self, join: Callable[[list[Span]], list[Span]]) -> list[Span]:
        """Replace the agent's spans by what `join` makes of them, and return that."""
        self._agent_spans = join(self._agent_spans)
        self._note_exhaustion()
        return self._agent_spans

    def record_unknown(self, fact: str) -> None:
        """Record that the run's tool calls, or its model calls, are not known."""
        self._root_attributes[fact] = True

    def record_crash(self, message: str, *, timed_out: bool = False) -> None:
        """Fail the run and its open steps, for a process that ended without recording why."""
        root = self._root
        root.ok, root.error_message = False, message
        if timed_out:
            root.error_code = "TIMEOUT"
            self._root_attributes[EXHAUSTED] = True
        else:
            root.error_code = classify_error(None, message.partition(": ")[2])
        for span in self._agent_spans:
            if span.process and span.end_ns is None:
                span.error_code = "TIMEOUT" if timed_out else span.error_code
                span.error_message = message

    def record_user(self, report: UserReport, waited_s: float, error: str | None) -> None:
        """Record what the user did. The wait for it is not the agent's time, nor its error."""
        self._numbers[USER_REPORT] = report
        if waited_s:
            self._numbers[DURATION_S] = max((self._root.duration_s or 0) - waited_s, 0)
        if error:
            self._root_attributes[ERRORED] = error
            self.record_crash(error)

    def record_sharing(self, report: SharingReport) -> None:
        """Record what the trial took from the baseline's."""
        self._numbers[SHARING_REPORT] = report

    def add_cause(self, cause: str) -> None:
        """Add the exception behind the agent's own to the error, unless a step has recorded it."""
        root = self._root
        if root.error_message and cause not in [span.error_message for span in self._agent_spans]:
            wrapper = root.error_message[:MAX_WRAPPER_ERROR_CHARS]
            root.error_message = f"{wrapper} (caused by {cause})"
            if root.error_code == "INTERNAL":
                root.error_code = classify_error(None, cause)

    def find_answer(self) -> str | None:
        """Return the agent's answer, as grading will read it."""
        self._attach_agent_spans()
        return next(assemble_runs([self._root, *self._agent_spans])).answer

    def add_verifier(self, name: str) -> Span:
        """Start a check's span. It comes after all earlier spans, whatever their clocks said."""
        span = self._new_span("verifier", name, state.new_id(8), self._root.span_id)
        earlier = (*self._agent_spans, *self._verifiers)
        latest_ns = max((each.start_ns or 0 for each in earlier), default=0)
        span.start_ns = span.end_ns = max(span.start_ns or 0, latest_ns + 1)
        span.attributes_json = dump({SUITE_CHECK: True})
        self._verifiers.append(span)
        return span

    def list_spans(self, without: Span | None = None) -> list[Span]:
        """Return the spans so far, redacted, `without` that of a check that has yet to run.

        The root is last, so a stored root means a complete run.
        """
        root, redactor = copy(self._root), self.redactor
        verifiers = [copy(span) for span in self._verifiers if span is not without]
        agent_count = sum(span.kind != "log" for span in self._agent_spans)
        self._root_attributes[SPAN_COUNT] = agent_count + len(verifiers)
        root.attributes_json = dump(self._root_attributes)
        runner_spans = [*verifiers, root]
        for number, span in enumerate(runner_spans):
            span.process, span.sequence = RUNNER_PROCESS, number
            redactor.span(span)
        root.attributes_json = dump({**root.attributes, **self._numbers})
        self._attach_agent_spans()
        spans = [*self._agent_spans, *runner_spans]
        redactor.redact_repeats(spans)
        return spans

    def _note_exhaustion(self) -> None:
        guard_codes = filter(None, (span.guard_code for span in self._agent_spans))
        if any(has_trait(code, Trait.BUDGET) for code in guard_codes):
            self._root_attributes[EXHAUSTED] = True

    def _attach_agent_spans(self) -> None:
        """Put the agent's spans in this run, under the root if their parent is merged or lost."""
        root = self._root
        span_ids = {span.span_id for span in self._agent_spans}
        last_sequence: dict[str, int] = {}  # by process
        for span in sorted(self._agent_spans, key=lambda span: span.sequence or 0):
            span.run_id, span.case_id, span.trial = root.run_id, root.case_id, root.trial
            span.trace_id = root.trace_id
            span.end_ns = span.end_ns or max(root.end_ns or 0, span.start_ns or 0)
            if span.parent_id not in span_ids:
                span.parent_id, span.remote_parent = root.span_id, False
            if span.error_message:
                span.error_message = self.redactor.text(span.error_message)
            # A process can die after numbering a span and before writing it, which leaves a gap.
            if self.crashed and span.process:
                span.sequence = last_sequence.get(span.process, -1) + 1
                last_sequence[span.process] = span.sequence

    def _merge_into_root(self, run_span: Span) -> None:
        """Take over a run span of the trial's process. One that the agent opened adds labels."""
        root = self._root
        self._root_attributes = {**run_span.attributes, **self._root_attributes}
        root.session = root.session or run_span.session
        if run_span.run_id != root.run_id:
            return
        root.start_ns = run_span.start_ns  # the agent's own time, without our start-up
        # The goal, as the agent's own settings redact it.
        root.input_json, root.input_digest = run_span.input_json, run_span.input_digest
        if run_span.end_ns is not None:
            root.end_ns, root.ok = run_span.end_ns, run_span.ok
            root.error_code, root.error_message = run_span.error_code, run_span.error_message

    def _new_span(self, kind: Kind, name: str, span_id: str, parent_id: str | None) -> Span:
        job = self._job
        return Span(
            job.run_id,
            span_id,
            parent_id,
            kind,
            name,
            time_ns(),
            run_id=job.run_id,
            case_id=job.case.id,
            trial=job.trial,
            dialect=NATIVE_DIALECT,
            scope=NATIVE_DIALECT,
        )


def _strip_reserved(span: Span) -> None:
    """Remove from an agent's span all that would make it look like one of the runner's."""
    span.suite_json = None
    if span.process == RUNNER_PROCESS:
        span.process = f"agent-{RUNNER_PROCESS}"
    attributes = span.attributes
    if not _RESERVED_ATTRIBUTES.isdisjoint(attributes):
        kept = {key: value for key, value in attributes.items() if key not in _RESERVED_ATTRIBUTES}
        span.attributes_json = dump(kept)
