"""`RunContext`: one run with its case, its suite and every fact that rules and metrics read."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Final, Protocol, TypeVar, cast

from msgspec.structs import asdict, replace

from spangate.analysis.cached_property import cached_property
from spangate.analysis.calls.resources import find_undeclared_path
from spangate.analysis.calls.schema_validation import validate_arguments
from spangate.analysis.calls.tool_config import (
    apply_tool_config,
    is_failed_check,
    is_result_lost,
    may_edit_files,
)
from spangate.analysis.detectors import outcome_phrases
from spangate.analysis.detectors.answer_evidence import AnswerEvidence, check_evidence
from spangate.analysis.detectors.check_results import (
    CheckResult,
    collect_check_results,
    is_suite_check,
)
from spangate.analysis.detectors.loops import (
    Loop,
    Similarity,
    find_idle_replans,
    find_loops,
    find_repeated_calls,
)
from spangate.analysis.detectors.shell_claims import FailureTracker, OpenFailure
from spangate.analysis.detectors.step_log_outcome import FinalState, read_final_state
from spangate.analysis.evaluations import ScoreResult, StoredEvaluation, read_evaluations
from spangate.analysis.expectations.path_fit import (
    PathFit,
    compare_with_expectation,
    prepare_expectation,
)
from spangate.analysis.expectations.path_matcher import MismatchKind, PathMismatch
from spangate.analysis.pricing import price_call, price_run
from spangate.analysis.reviews import Review, find_deciding_review
from spangate.analysis.shell.checks import ShellCheck, collect_shell_checks, is_expected_failure
from spangate.analysis.shell.commands import name_failed_command
from spangate.assembly.sessions import EarlierTurns, Session
from spangate.jsonutil import as_text
from spangate.stored_names import NESTED_CALLS, ErrorCode
from spangate.suite import Budget, Case, Expected, Suite
from spangate.suite.stored import StoredSuite, extract_for_case
from spangate.text import lazy_regex
from spangate.trajectory import WORK_KINDS, Run, Span, Step

MAX_COMPARED_ERROR_CHARS: Final = 40  # after these comes what differs, such as a file's name

_NO_BUDGET: Final = Budget()
_NO_KEY: Final = "raw"  # a key id that keeps expected values from being redacted
_CALL_AS_TEXT: Final = lazy_regex(
    r"<(?:tool_call|function_calls?|invoke|function)[ =>]|\[TOOL_CALLS\]"
)


class SessionSummary(Protocol):
    """What a rule works out once from all the turns of a session, and not anew for each."""

    def add(self, turns: Sequence[RunContext]) -> None:
        """Take in the next turns, in the order in which they ended. None overlaps those before."""


S = TypeVar("S", bound=SessionSummary)


class RunContext(Run, frozen=True, kw_only=True, dict=True):
    """What a rule is given: a `Run` with its case and suite. Make one with `build`.

    Its steps carry their prices and what the suite says about their tools. Each analysis is a
    property that is computed when it is first read.
    """

    case: Case
    suite: Suite
    similarity: Similarity | None = None  # finds loops whose wording changes
    suite_key_id: str | None = None  # the key that the suite has been redacted with, if it has
    shell_calls: Sequence[Step] = ()  # the calls of tools that run a command line
    shell_checks: Sequence[ShellCheck] = ()  # the tests, builds and linters that those ran
    scores: Mapping[str, ScoreResult] = {}  # by name; empty in what a scorer or the guard is given

    @classmethod
    def build(
        cls, run: Run, suite: Suite, similarity: Similarity | None = None, *, raw: bool = False
    ) -> RunContext:
        """Return the context of a run under `suite` or, if that is empty, its stored suite.

        Pass `raw=True` for a run that was not redacted, so that the expected values are not either.
        """
        case_id, trial = suite.find_case_id(run), suite.find_trial(run)
        gaps, key_id = list(run.gaps), _NO_KEY if raw else None
        root = run.spans[0] if run.spans else None
        if root and root.suite_json and suite.is_empty:
            if stored := StoredSuite.from_json(root.suite_json):
                suite, key_id = stored, root.key_id
            else:
                gaps.append("the suite that was stored with it is damaged; give one with --suite")
        case = suite.case(case_id)

        steps = [enrich_step(step, suite) for step in run.steps]
        if [call for call in run.tool_calls if call.output_digest is None and call.ok]:
            steps = _mark_swallowed_errors(steps, run.spans)
        calls = [step for step in steps if step.kind == "tool"]
        if suite.tools:
            gaps += _describe_lost_outcome(run.tool_calls, calls)
        if suite.has_tool_conditions:
            gaps += _describe_lost_arguments(calls, suite)
        if root and _restricts_calls(case):
            gaps += _describe_hidden_calls(root, steps, calls)

        fields = asdict(run)
        fields.update(steps=steps, tool_calls=calls, case_id=case_id, trial=trial, gaps=gaps)
        fields.update(case=case, suite=suite, similarity=similarity, suite_key_id=key_id)
        if shell_calls := [call for call in calls if call.command_argument is not None]:
            shell_checks = collect_shell_checks(shell_calls, suite)
            fields.update(shell_calls=shell_calls, shell_checks=shell_checks)
        return cls(**fields)

    def summarize_session(self, summary_type: type[S]) -> S:
        """Return a summary of the whole session, later turns included, under this run's suite."""
        turns = self.earlier_turns
        session = turns.session if isinstance(turns, EarlierTurns) else Session([*turns, self])
        suite, summary, added = session.memo.get(summary_type, (None, None, 0))
        if suite is not self.suite:
            summary, added = summary_type(), 0
        if new_turns := session.turns[added:]:
            session.memo.pop(summary_type, None)  # in case it fails half-way
            summary.add([RunContext.build(turn, self.suite) for turn in new_turns])
            session.memo[summary_type] = self.suite, summary, len(session.turns)
        return cast(S, summary)

    @property
    def shows_all_calls(self) -> bool:
        """Whether no call can be missing from the record."""
        return self.complete and self.path_known

    @property
    def must_not_call(self) -> Sequence[Expected]:
        """The calls that its case rules out."""
        return self.case.must_not_call

    # Steps by kind and outcome.

    @cached_property
    def failed_calls(self) -> Sequence[Step]:
        """The tool calls that failed."""
        return [call for call in self.tool_calls if call.ok is False]

    @cached_property
    def nodes(self) -> Sequence[Step]:
        """The lines of a step log."""
        return [step for step in self.steps if step.kind == "node"]

    @cached_property
    def checks(self) -> Sequence[Step]:
        """The verifiers, and the calls of checking tools."""
        return [step for step in self.steps if step.checks or step.kind == "verifier"]

    @property
    def ending(self) -> Step | None:
        """The step at which the agent stopped, where a finding about work left undone belongs."""
        for step in reversed(self.steps):
            if step.kind in WORK_KINDS or step.kind in ("message", "finish"):
                return step
        return None

    @property
    def has_failures(self) -> bool:
        """Whether any step failed, by its status or, in a step log, by its text."""
        has_failed_nodes = self.final_state is not None and bool(self.final_state.failures)
        return has_failed_nodes or False in [step.ok for step in self.steps]

    @cached_property
    def first_pruned_step(self) -> Step | None:
        """The first step, other than a model call, that had a payload of which no text is left."""
        return next((s for s in self.steps if s.kind != "model" and _is_pruned(s)), None)

    def find_failures(self, *codes: ErrorCode | None) -> list[Step]:
        """Return the failed calls with these codes, except injected faults and failed checks.

        A command such as `grep`, whose status is its answer, has not failed in this sense. Where
        a coding agent's tool gave the same error several times, only the last is returned.
        """
        failures: dict[object, Step] = {}
        for call in self.failed_calls:
            if call.error_code not in codes or call.fault or is_failed_check(call):
                continue
            if call.coding_tool is None:
                failures[call.number] = call
            elif not is_expected_failure(call):
                start = (call.error_message or "")[:MAX_COMPARED_ERROR_CHARS]
                failures[call.name, name_failed_command(call), start] = call
        return list(failures.values())

    def recovered_from(self, call: Step) -> bool:
        """Return whether the tool of a failed call worked later."""
        return self._last_success.get(call.name, 0) > call.number

    def worked_around(self, call: Step) -> bool:
        """Return whether the tool worked later, or the agent went on to make another write."""
        return self.recovered_from(call) or self._last_success.get(None, 0) > call.number

    @cached_property
    def _last_success(self) -> dict[str | None, int]:
        """The number of the last call that worked: by tool, and under None for any write."""
        worked = [call for call in self.tool_calls if call.ok]
        writes = [c for c in worked if c.writes or (c.command_argument and may_edit_files(c))]
        last_write = writes[-1].number if writes else 0
        return {None: last_write} | {call.name: call.number for call in worked}

    # The expected path.

    @cached_property
    def path(self) -> PathFit | None:
        """How the run compares with what was expected of it, or None if nothing was."""
        case, suite, key_id = self.case, self.suite, self.suite_key_id
        expectation = suite.memoize(prepare_expectation, case, key_id)
        return compare_with_expectation(self, case, suite, expectation)

    @property
    def off_path(self) -> bool:
        """Whether the run's calls or statements differ from the expected ones."""
        return self.path is not None and bool(self.path.mismatches or self.path.missing_statements)

    def find_mismatches(self, kind: MismatchKind) -> list[PathMismatch]:
        """Return the differences of one kind between the calls and the expected path."""
        return [each for each in self.path.mismatches if each.kind == kind] if self.path else []

    def excuse_path(self) -> RunContext:
        """Return a run that succeeded without its mismatches: a reference only explains failure."""
        if self.path is None or (self.path.ok and not self.path.mismatches):
            return self
        path = replace(self.path, mismatches=(), missing_statements=(), unknown_reason=None)
        excused = replace(self)
        vars(excused).update(vars(self), path=replace(path, writes_differ=False))
        return excused

    # Checks and claims.

    @cached_property
    def check_results(self) -> Sequence[CheckResult]:
        """What each verifier and checking tool has shown by the end."""
        return collect_check_results(self, self.checks, self.suite) if self.checks else ()

    @property
    def has_checks(self) -> bool:
        """Whether anything was checked, by a verifier, a checking tool or a command."""
        return bool(self.checks or self.shell_checks)

    @cached_property
    def open_failures(self) -> Sequence[OpenFailure]:
        """Those of `shell_checks` that failed, and had not passed again by the end."""
        return FailureTracker(self.shell_checks).advance_to(len(self.steps) + 1)

    @property
    def required_checks(self) -> tuple[str, ...]:
        """The names under the case's `acceptance`, and those that the run recorded as due."""
        return (*self.case.acceptance, *self.acceptance)

    @cached_property
    def acceptance_results(self) -> dict[str, CheckResult]:
        """By name, the result that counts for each verifier and each required check."""
        required, chosen = self.required_checks, {}
        for result in sorted(self.check_results, key=_rank_check):
            step = result.last
            if step.name in self.suite.checks and step.name in required:
                counts = is_suite_check(step)  # nothing of the agent's can replace it
            else:
                counts = step.kind == "verifier" or step.name in required
            if counts:
                chosen[step.name] = result
        return chosen

    @cached_property
    def claims_success(self) -> bool | None:
        """Whether the agent claimed success, to `run.finish` or in its words; None if unknown."""
        if self.claim is not None:
            return self.claim
        # In a conversation the claim is seldom the last word, so all since the last call counts.
        closing = takewhile(lambda step: step.kind != "tool", reversed(self.steps))
        messages = [step for step in closing if step.kind == "message"]
        if any(outcome_phrases.claims_success(as_text(step.output)) for step in messages):
            return True
        if any(step.output_cut or step.output_json is None for step in messages):
            return None
        if self.answer is not None:
            return outcome_phrases.claims_success(self.answer) or (
                None if self.answer_lost else False
            )
        ending = self.ending
        has_lost_reply = self.answer_lost or (
            ending is not None and ending.kind in ("model", "finish") and ending.output_json is None
        )
        return False if self.crashed or (self.complete and not has_lost_reply) else None

    @cached_property
    def evidence(self) -> AnswerEvidence | None:
        """Which claims in the answer are supported, or None if there are none to check."""
        return check_evidence(self)

    @cached_property
    def stored_evaluations(self) -> Mapping[str, StoredEvaluation]:
        """The scores and the judge's decisions that were stored with the run, by question."""
        return read_evaluations(self) if self.evaluations else {}

    @cached_property
    def review(self) -> Review | None:
        """The review that decides whether the task was done, if a person has given one."""
        return find_deciding_review(self) if self.reviews else None

    @cached_property
    def final_state(self) -> FinalState | None:
        """How a step log ended, or None if the run is not one."""
        return read_final_state(self.nodes, self.suite.stages) if self.nodes else None

    # Arguments.

    @cached_property
    def schema_checks(self) -> Sequence[tuple[Step, str | None]]:
        """Each call that has a JSON Schema, with the error in its arguments or None."""
        return validate_arguments(self.tool_calls)

    @cached_property
    def undeclared_paths(self) -> Sequence[tuple[Step, str]]:
        """Each call with a path that `scope` is not checked on, and the name of that argument."""
        if (scope := self.case.scope) is None:
            return ()
        return [
            (call, argument)
            for call in self.tool_calls
            if (argument := find_undeclared_path(call, scope, self.suite)) is not None
        ]

    # Waste and cost.

    @cached_property
    def loops(self) -> Sequence[Loop]:
        """The loops among the nodes of a step log, or else among the tool calls."""
        return find_loops(self.nodes or self.tool_calls, self.similarity)

    @cached_property
    def repeats(self) -> Sequence[Step]:
        """The calls that only did again what had just been done."""
        return find_repeated_calls(self.steps)

    @cached_property
    def idle_replans(self) -> Sequence[Step]:
        """The replans after which nothing new was tried."""
        return find_idle_replans(self.steps)

    @cached_property
    def cost_usd(self) -> float | None:
        """What the run cost, or None if the price or the usage of any call is unknown."""
        return price_run(self, self.suite.prices)

    @property
    def regraded(self) -> bool:
        """Whether the run is graded by another suite than the one that was stored with it."""
        text = self.spans[0].suite_json if self.spans else None
        if not text or isinstance(self.suite, StoredSuite):
            return False
        stored = StoredSuite.from_json(text)
        return stored is not None and stored.source != self.suite.memoize(_fingerprint, self.case)


def enrich_step(step: Step, suite: Suite) -> Step:
    """Return a model call with its price, or a tool call with what the suite says about it."""
    if step.kind == "model" and step.cost_usd is None:
        step = replace(step)
        step.cost_usd = price_call(step, suite.prices)
    elif step.kind == "tool" and suite.tools and (tool := suite.tool(step.name)):
        return apply_tool_config(step, tool)
    return step


def _is_pruned(step: Step) -> bool:
    had_input = step.input_digest is not None or (step.process and step.schema_json)
    return is_result_lost(step) or (step.input_json is None and bool(had_input))


def _mark_swallowed_errors(steps: list[Step], spans: Sequence[Span]) -> list[Step]:
    """Make a call unknown if it has no result and its last inner request failed."""
    last_child = {span.parent_id: span for span in spans}

    def is_suspect(step: Step) -> bool:
        child = last_child.get(step.span_id)
        is_silent = step.kind == "tool" and step.ok and step.output_digest is None
        return bool(is_silent and child and child.kind == "other" and child.ok is False)

    return [replace(s, ok=None, result_clean=False) if is_suspect(s) else s for s in steps]


def _describe_lost_outcome(traced: Sequence[Step], enriched: Sequence[Step]) -> list[str]:
    """Return a gap if the suite needs a lost result, since any rule may depend on its outcome."""
    for before, call in zip(traced, enriched, strict=True):
        if call.ok is None and before.ok is not None and is_result_lost(before):
            return [f"the result of step {call.number}, which the suite has to read, is lost"]
    return []


def _describe_lost_arguments(calls: Sequence[Step], suite: Suite) -> list[str]:
    """Return a gap if the suite tells what a call did by arguments that are cut or pruned."""
    for call in calls:
        is_lost = call.input_cut or call.input_json is None
        if is_lost and (tool := suite.tool(call.name)) and tool.has_conditions:
            return [f"the arguments of step {call.number}, which the suite has to read, are lost"]
    return []


def _restricts_calls(case: Case) -> bool:
    """Return whether one more call could make a run fail this case."""
    limits_path = case.expected is not None and case.match not in ("superset", "ordered")
    is_confined = case.scope is not None or case.expected == () or case.budget != _NO_BUDGET
    return bool(case.forbidden or case.must_not_call) or limits_path or is_confined


def _describe_hidden_calls(
    root: Span, steps: Sequence[Step], calls: Sequence[Step]
) -> Iterator[str]:
    """Yield a gap for each sign that the agent made calls that are not among the run's steps."""
    if NESTED_CALLS in (root.attributes_json or ""):
        nested = ", ".join(root.attributes.get(NESTED_CALLS) or ())
        yield f"a run nested in it called {nested}, which its case cannot see; use one run"
    for step in () if calls else steps:
        if step.kind == "model" and _CALL_AS_TEXT.search(step.output_json or ""):
            yield f"step {step.number} writes a tool call as text, which is not read as a call"
            return
        if step.kind == "model" and is_result_lost(step):
            yield f"it has no tool call, and step {step.number} may have written one as text"
            return


def _rank_check(result: CheckResult) -> tuple[bool, bool]:
    """Of checks with one name, the suite's outranks the agent's verifier, and that a tool."""
    return is_suite_check(result.last), result.last.kind == "verifier"


def _fingerprint(case: Case, suite: Suite) -> str:
    return extract_for_case(suite, case).source
