"""What `spangate run` says about its trials when less was tested than it seems."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from spangate.dialects.spangate_attributes import NATIVE_DIALECT
from spangate.runner.checks.acceptance import SCOPE_CHECK
from spangate.runner.parent.plan import RunPlan
from spangate.runner.parent.scheduler import FinishedTrial
from spangate.scoring.card import Card
from spangate.stored_names import COMMAND_PROCESS, RUNNER_PROCESS
from spangate.suite import Budget, Case, Suite
from spangate.text import abbreviate, pluralize


class TrialNotices:
    """Collects the notices of one invocation. The `cases` of `suite` are those that it runs."""

    def __init__(self, suite: Suite, plan: RunPlan) -> None:
        self._suite, self._plan = suite, plan
        self._unknown_checks: dict[str, str] = {}  # by name, why a check gave no result
        self._untraced_trials = 0  # of a command that sent no span, in cases that limit its calls
        self._has_unguarded_calls = False
        self._proxy_notes: Counter[str] = Counter()  # in how many trials
        self._unanswered_trials = 0  # in which the agent asked a user who was not there
        self._read_params: set[str] | None = None  # None until some trial has told

    def record(self, trial: FinishedTrial, case: Case) -> None:
        """Take note of one trial."""
        run, output, plan = trial.run, trial.output, self._plan
        for step in run.steps:
            if step.kind == "verifier" and step.ok is None and step.error_message:
                self._unknown_checks.setdefault(step.name, step.error_message)
        has_asked = any(step.kind == "message" for step in run.steps)
        self._unanswered_trials += has_asked and case.user is None
        if output and output.report.read_params is not None:
            self._read_params = {*(self._read_params or ()), *output.report.read_params}
        if plan.uses_proxy:
            self._proxy_notes.update(output.proxy_notes if output else ())
            return
        limits_calls = case.forbidden or case.tools is not None or case.budget != Budget()
        if plan.command and trial.request.side == "candidate" and limits_calls:
            processes = {span.process for span in run.spans}
            self._untraced_trials += processes <= {RUNNER_PROCESS, COMMAND_PROCESS}
        needs_guard = plan.enforce is not False and (case.forbidden or case.scope is not None)
        if output and needs_guard and run.tool_calls:
            dialects = {span.dialect for span in output.spans if span.kind == "tool"}
            self._has_unguarded_calls |= NATIVE_DIALECT not in dialects

    def describe(self, candidate: Sequence[Card], changed_checks: Sequence[str]) -> list[str]:
        """Return the notices, given the candidate's cards and the checks' files that changed."""
        return [
            *self._describe_tasks(),
            *self._describe_checks(candidate, changed_checks),
            *self._describe_unseen_calls(),
        ]

    def _describe_tasks(self) -> Iterator[str]:
        cases = self._suite.cases
        given = (each.goal or each.input is not None or each.initial_snapshot for each in cases)
        if not any(given) and (hidden := {name: None for each in cases for name in each.data}):
            yield (
                f"No case has a `goal` or an `input`, and the agent does not see `data` "
                f"({abbreviate([*hidden])}). Name the column with the user's request `goal`."
            )
        if self._unanswered_trials and not any(case.user for case in cases):
            trials = pluralize(self._unanswered_trials, "trial")
            yield f"The agent asked the user in {trials}, but no case has a `user` to answer."
        for name in self._plan.vary if self._read_params is not None else ():
            if name not in (self._read_params or ()):
                yield f"The agent never read task.params[{name!r}], so its values changed nothing."

    def _describe_checks(self, candidate: Sequence[Card], changed: Sequence[str]) -> Iterator[str]:
        for name in dict.fromkeys(name for case in self._suite.cases for name in case.acceptance):
            has_check = name in self._suite.checks or name == SCOPE_CHECK
            if not has_check and all(card.acceptance.get(name) is None for card in candidate):
                yield f"`{name}` has no entry under `checks` and no verifier: success is unknown."
        for name, why in self._unknown_checks.items():
            yield f"The check `{name}` gave no result, so success is unknown: {why}"
        if changed:
            yield (
                f"{', '.join(changed)} changed while the trials ran. The checks ran as they "
                "were before; if you did not edit it, an agent did."
            )

    def _describe_unseen_calls(self) -> Iterator[str]:
        for note, count in self._proxy_notes.items():
            yield f"Not checked in {pluralize(count, 'trial')}: {note}."
        if self._untraced_trials:
            trials = pluralize(self._untraced_trials, "trial")
            yield (
                f"Not checked: the command sent no span in {trials}, so `forbidden`, `tools` and "
                "`budget` saw no call. Add --proxy, or have it export every span to "
                "OTEL_EXPORTER_OTLP_ENDPOINT, with no sampler, and flush before it exits."
            )
        if self._has_unguarded_calls:
            yield (
                "The guard could stop nothing, as the tools are not wrapped in @spangate.tool; "
                "their calls were graded afterwards. Add --proxy to guard any tool."
            )
