"""Makes one whole run of what a trial's processes left, however they ended."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from time import time_ns
from typing import Final

from spangate.assembly.runs import assemble_runs
from spangate.conventions import (
    ACCEPTANCE,
    ERRORED,
    EXHAUSTED,
    LABEL_KEYS,
    PREFIX,
    RECORDED_PASS,
    SPAN_COUNT,
    SUITE_CHECK,
    VERSION_LABELS,
)
from spangate.dialects.native import NATIVE_DIALECT
from spangate.jsonutil import Json, dump
from spangate.outcomes import classify_error
from spangate.redaction import get_default_redactor
from spangate.rules.policy.over_budget import OverBudget
from spangate.runner.protocol import TrialJob
from spangate.tracing import state
from spangate.trajectory import Kind, Span

MAX_WRAPPER_CHARS: Final = 200  # so that a cause stands within the part of a message that is read

_PROCESS: Final = "runner"
# These decide a verdict, so an agent may not set them on its own spans.
_RESERVED: Final = frozenset(
    {SUITE_CHECK, RECORDED_PASS, ERRORED, *(PREFIX + name for name in (*VERSION_LABELS, "retried"))}
)


class TrialTrace:
    """The runner writes the root and the verifiers itself, so a dying trial cannot lose them."""

    def __init__(self, job: TrialJob, labels: Mapping[str, str | None]) -> None:
        self._job = job
        case = job.suite.defaults
        self._root = self._span("run", case.id, job.root_id, None)
        self._root.input_json = None if case.goal is None else dump(case.goal)
        self._facts: dict[str, Json] = {PREFIX + k: v for k, v in labels.items() if v}
        if case.acceptance:
            self._facts[ACCEPTANCE] = case.acceptance
        self._steps: list[Span] = []
        self._verifiers: list[Span] = []

    @property
    def crashed(self) -> bool:
        return self._root.ok is False

    @property
    def error(self) -> str | None:
        """What the agent crashed with, if it did."""
        return self._root.error_message

    def answer(self) -> str | None:
        self._mend()
        return next(assemble_runs([self._root, *self._steps])).answer

    def take(self, written: Iterable[Span]) -> None:
        """The agent has ended. A run that it opened itself is this run, and adds its labels."""
        self._root.end_ns = time_ns()
        # A step's last record replaces the one from when it began.
        for span in {(span.trace_id, span.span_id): span for span in written}.values():
            _strip_reserved(span)
            if span.kind == "run":
                self._absorb(span)
            else:
                self._steps.append(span)
                # A run's first span carries its labels, in case it never ends.
                for key in LABEL_KEYS.keys() & span.attributes.keys() if span.process else ():
                    self._facts.setdefault(key, span.attributes[key])
        if any(span.guard_code == OverBudget.code for span in self._steps):
            self._facts[EXHAUSTED] = True

    def fail(self, message: str, *, timed_out: bool = False) -> None:
        """The agent's process ended badly, with no exception that its own run recorded."""
        root = self._root
        root.ok, root.error_message = False, message
        root.error_code = (
            "TIMEOUT" if timed_out else classify_error(None, message.partition(": ")[2])
        )
        if timed_out:
            self._facts[EXHAUSTED] = True
        for span in self._steps:
            if span.process and span.end_ns is None:
                span.error_code = "TIMEOUT" if timed_out else span.error_code
                span.error_message = message

    def add_cause(self, cause: str) -> None:
        """Name the exception behind the agent's own, unless a step has recorded it."""
        root = self._root
        if root.error_message and cause not in [span.error_message for span in self._steps]:
            root.error_message = f"{root.error_message[:MAX_WRAPPER_CHARS]} (caused by {cause})"
            if root.error_code == "INTERNAL":
                root.error_code = classify_error(None, cause)

    def verifier(self, name: str) -> Span:
        """Begin one. It stands after all that the agent did, whatever the agent's clock said."""
        span = self._span("verifier", name, state.new_id(8), self._root.span_id)
        latest = max((each.start_ns or 0 for each in (*self._steps, *self._verifiers)), default=0)
        span.start_ns = span.end_ns = max(span.start_ns or 0, latest + 1)
        span.attributes_json = dump({SUITE_CHECK: True})
        self._verifiers.append(span)
        return span

    def spans(self) -> list[Span]:
        """Redacted, and with the root last: a run whose root is stored is stored whole."""
        root, redactor = self._root, get_default_redactor()
        self._facts[SPAN_COUNT] = len(self._verifiers) + sum(s.kind != "log" for s in self._steps)
        root.attributes_json = dump(self._facts)
        ours = [*self._verifiers, root]
        for number, span in enumerate(ours):
            span.process, span.sequence = _PROCESS, number
            redactor.span(span)
        # Added afterwards, as the word "seed" would send every root through the slow search.
        root.attributes_json = dump({**root.attributes, f"{PREFIX}seed": self._job.seed})
        self._mend()
        spans = [*self._steps, *ours]
        redactor.redact_repeats(spans)
        return spans

    def _mend(self) -> None:
        """What hung from a span that was absorbed or cut off now hangs from the root."""
        root = self._root
        known = {span.span_id for span in self._steps}
        numbers: dict[str, int] = {}
        for span in sorted(self._steps, key=lambda span: span.sequence or 0):
            span.run_id, span.case_id, span.trial = root.run_id, root.case_id, root.trial
            span.trace_id = root.trace_id
            span.end_ns = span.end_ns or max(root.end_ns or 0, span.start_ns or 0)
            if span.parent_id not in known:
                span.parent_id, span.remote_parent = root.span_id, False
            if span.error_message:
                span.error_message = get_default_redactor().text(span.error_message)
            if self.crashed and span.process:  # a step may die between its number and its record
                span.sequence = numbers[span.process] = numbers.get(span.process, -1) + 1

    def _absorb(self, run: Span) -> None:
        root = self._root
        self._facts = {**run.attributes, **self._facts}
        root.session = root.session or run.session
        if run.run_id != root.run_id:
            return
        # The agent's own time, without our start-up, and its goal as its own settings redact it.
        root.start_ns, root.input_json, root.input_digest = (
            run.start_ns,
            run.input_json,
            run.input_digest,
        )
        if run.end_ns is not None:
            root.end_ns, root.ok = run.end_ns, run.ok
            root.error_code, root.error_message = run.error_code, run.error_message

    def _span(self, kind: Kind, name: str, span_id: str, parent_id: str | None) -> Span:
        job = self._job
        return Span(
            job.run_id,
            span_id,
            parent_id,
            kind,
            name,
            time_ns(),
            run_id=job.run_id,
            case_id=job.suite.defaults.id,
            trial=job.trial,
            dialect=NATIVE_DIALECT,
            scope=NATIVE_DIALECT,
        )


def _strip_reserved(span: Span) -> None:
    span.suite_json = None
    if span.process == _PROCESS:
        span.process = f"agent-{_PROCESS}"
    attributes = span.attributes
    if not _RESERVED.isdisjoint(attributes):
        span.attributes_json = dump({k: v for k, v in attributes.items() if k not in _RESERVED})
