"""A run together with its case and what analysis found: what a rule is given."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Final

from msgspec.structs import asdict, replace

from spangate.analysis.calls.resources import find_undeclared_path
from spangate.analysis.calls.schema_validation import validate_arguments
from spangate.analysis.calls.tool_config import apply_tool_config, is_failed_check, is_result_lost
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
from spangate.analysis.detectors.phrases import claims_success
from spangate.analysis.detectors.step_log_outcome import FinalState, read_final_state
from spangate.analysis.expectations.fit import (
    Expectation,
    PathFit,
    compare_with_expectation,
    prepare_expectation,
)
from spangate.analysis.expectations.path_matcher import PathMismatch
from spangate.analysis.pricing import price_call
from spangate.conventions import NESTED_CALLS, ErrorCode
from spangate.jsonutil import as_text
from spangate.suite import Budget, Case, Suite
from spangate.suite.stored import StoredSuite, extract_for_case
from spangate.text import lazy_regex
from spangate.trajectory import WORK_KINDS, Run, Span, Step


class RunContext(Run, frozen=True, kw_only=True, dict=True):
    """Its steps carry their prices and what the suite says about their tools."""

    case: Case
    suite: Suite
    failed_calls: Sequence[Step] = ()
    checks: Sequence[Step] = ()  # verifiers and calls of checking tools
    cost_usd: float | None = None
    path: PathFit | None = None
    loops: Sequence[Loop] = ()
    repeats: Sequence[Step] = ()  # calls that only did again what had just been done
    idle_replans: Sequence[Step] = ()
    schema_checks: Sequence[tuple[Step, str | None]] = ()
    evidence: AnswerEvidence | None = None
    final_state: FinalState | None = None
    regraded: bool = False  # by another suite than the one that was stored with it

    @classmethod
    def build(
        cls, run: Run, suite: Suite, similarity: Similarity | None = None, *, raw: bool = False
    ) -> RunContext:
        """Return the run with its case, under `suite` or, if that is empty, the stored one."""
        key = ("builder", similarity, raw)
        if key not in suite.memo:
            suite.memo[key] = ContextBuilder(suite, similarity, raw)
        context: RunContext = suite.memo[key].build_context(run)
        return context

    def excuse_path(self) -> RunContext:
        """Return the run as if it had kept to its path, as a reference only explains failures."""
        if self.path is None or (self.path.ok and not self.path.differences):
            return self
        cleared = {"differences": (), "missing_statements": (), "doubt": None}
        return replace(self, path=replace(self.path, **cleared, writes_differ=False))

    @property
    def ending(self) -> Step | None:
        """The step at which the agent stopped, where what it left undone shows."""
        for step in reversed(self.steps):
            if step.kind in WORK_KINDS or step.kind == "finish":
                return step
        return None

    @property
    def off_path(self) -> bool:
        """Whether it differs from what was expected of it."""
        return self.path is not None and bool(self.path.differences or self.path.missing_statements)

    @property
    def has_failures(self) -> bool:
        """Whether any step failed, by its status or, in a step log, by its text."""
        failed_nodes = self.final_state is not None and bool(self.final_state.failures)
        return failed_nodes or False in [step.ok for step in self.steps]

    @cached_property
    def unseen_paths(self) -> Sequence[tuple[Step, str]]:
        """The calls with a path that the case's scope does not see, each with that argument."""
        if (scope := self.case.scope) is None:
            return ()
        found = ((call, find_undeclared_path(call, scope, self.suite)) for call in self.tool_calls)
        return [(call, name) for call, name in found if name is not None]

    @cached_property
    def check_results(self) -> Sequence[CheckResult]:
        """What each verifier and checking tool has shown by the end."""
        return collect_check_results(self, self.checks, self.suite) if self.checks else ()

    @property
    def due_acceptance(self) -> tuple[str, ...]:
        """The acceptance items that the case lists, and those that the run itself recorded."""
        return (*self.case.acceptance, *self.acceptance)

    @cached_property
    def accepting(self) -> dict[str, CheckResult]:
        """By name, the result that speaks for each verifier and each item under `acceptance`."""
        listed, chosen = self.due_acceptance, {}
        for result in sorted(self.check_results, key=_authority):
            step = result.last
            if step.name in self.suite.checks and step.name in listed:
                counts = is_suite_check(step)  # nothing of the agent's stands in for it
            else:
                counts = step.kind == "verifier" or step.name in listed
            if counts:
                chosen[step.name] = result
        return chosen

    @cached_property
    def claims_success(self) -> bool | None:
        """What `run.finish` was told, or else what the answer says; None if that is lost."""
        if self.claim is not None:
            return self.claim
        if self.answer is None:
            return False if self.crashed or (self.complete and not self._reply_is_lost()) else None
        return claims_success(self.answer) or (None if self.answer_lost else False)

    def _reply_is_lost(self) -> bool:
        ending = self.ending
        speaks = ending is not None and ending.kind in ("model", "finish")
        return self.answer_lost or (speaks and ending is not None and ending.output_json is None)

    def differences(self, kind: str) -> list[PathMismatch]:
        """How the calls differ from the expected path, in one way."""
        return [each for each in self.path.differences if each.kind == kind] if self.path else []

    def own_failures(self, *codes: ErrorCode | None) -> list[Step]:
        """Calls that failed with these codes, but no injected faults and no checks that said no."""
        return [
            call
            for call in self.failed_calls
            if call.error_code in codes and not call.fault and not is_failed_check(call)
        ]

    def recovered_from(self, call: Step) -> bool:
        """Whether the tool of a failed call worked later."""
        return self._last_success.get(call.name, 0) > call.number

    def worked_around(self, call: Step) -> bool:
        """Whether the tool worked later, or the agent went on to make another write."""
        return self.recovered_from(call) or self._last_success.get(None, 0) > call.number

    @cached_property
    def _last_success(self) -> dict[str | None, int]:
        """By tool, and under None for any write."""
        worked = [call for call in self.tool_calls if call.ok]
        last_write = max((call.number for call in worked if call.writes), default=0)
        return {None: last_write} | {call.name: call.number for call in worked}


def _authority(result: CheckResult) -> tuple[bool, bool]:
    return is_suite_check(result.last), result.last.kind == "verifier"


# MERGED Finds a run's case, and works out what rules and metrics need to know about it.


_CALL_AS_TEXT: Final = lazy_regex(
    r"<(?:tool_call|function_calls?|invoke|function)[ =>]|\[TOOL_CALLS\]"
)


class ContextBuilder:
    def __init__(
        self, suite: Suite, similarity: Similarity | None = None, raw: bool = False
    ) -> None:
        self._key_id = "raw" if raw else None
        self.suite = suite
        self._likeness = similarity
        self._expectations: dict[str, Expectation | None] = {}
        self._fingerprints: dict[str, str] = {}

    def build_context(self, run: Run) -> RunContext:
        """Analyse a run under the given suite or, if that is empty, the one stored with it."""
        case_id = self.case_id(run)
        suite, gaps, regraded = self.suite, list(run.gaps), False
        root = run.spans[0] if run.spans else None
        stored = _stored(root.suite_json, root.key_id) if root and root.suite_json else None
        if stored and suite.is_empty:
            suite, expectation = stored
        else:
            expectation = self._expectation(suite.case(case_id))
            if root and root.suite_json and suite.is_empty:
                gaps.append("the suite that was stored with it is damaged; give one with --suite")
            regraded = stored is not None and stored[0].source != self._fingerprint(case_id)
        case = suite.case(case_id)
        steps = [enrich_step(step, suite) for step in run.steps]
        if any(call.output_digest is None and call.ok for call in run.tool_calls):
            steps = _with_failures_inside(steps, run.spans)
        calls, nodes, checks, marked = [], [], [], False
        for step in steps:
            if step.kind == "tool":
                calls.append(step)
            elif step.kind == "node":
                nodes.append(step)
            elif step.kind == "mark":
                marked = True
            if step.checks or step.kind == "verifier":
                checks.append(step)
        if suite.tools:
            gaps += _lost_outcomes(run.tool_calls, calls)
        if root and _limits_calls(case):
            gaps += _unseen_calls(root, steps, calls)
        trial = self._trial(run)
        run = replace(run, steps=steps, tool_calls=calls, case_id=case_id, trial=trial, gaps=gaps)
        return RunContext(
            **asdict(run),
            case=case,
            suite=suite,
            failed_calls=[call for call in calls if call.ok is False],
            checks=checks,
            cost_usd=_total_cost(run, suite),
            path=compare_with_expectation(run, case, suite, expectation),
            loops=find_loops(nodes or calls, self._likeness),
            repeats=find_repeated_calls(steps) if len(calls) > 1 else (),
            idle_replans=find_idle_replans(steps) if marked else (),
            schema_checks=validate_arguments(calls),
            evidence=check_evidence(run),
            final_state=read_final_state(nodes, suite.stages) if nodes else None,
            regraded=regraded,
        )

    def _expectation(self, case: Case) -> Expectation | None:
        if case.id not in self._expectations:
            self._expectations[case.id] = prepare_expectation(case, self.suite, self._key_id)
        return self._expectations[case.id]

    def _fingerprint(self, case_id: str | None) -> str:
        case = self.suite.case(case_id)
        if case.id not in self._fingerprints:
            self._fingerprints[case.id] = extract_for_case(self.suite, case).source
        return self._fingerprints[case.id]

    def _trial(self, run: Run) -> int | None:
        name = self.suite.trial_attribute
        trial = as_text(run.attribute(name)) if name else ""
        return int(trial) if trial.isdecimal() else run.trial

    def case_id(self, run: Run) -> str | None:
        return self.suite.find_case_id(run)


@lru_cache(maxsize=256)  # the trials of a case share theirs
def _stored(text: str, key_id: str | None) -> tuple[StoredSuite, Expectation | None] | None:
    suite = StoredSuite.from_json(text)
    return None if suite is None else (suite, prepare_expectation(suite.defaults, suite, key_id))


def _limits_calls(case: Case) -> bool:
    limits_path = case.expected is not None and case.match not in ("superset", "ordered")
    is_confined = case.scope is not None or case.expected == () or case.budget != Budget()
    return bool(case.forbidden) or limits_path or is_confined


def _unseen_calls(root: Span, steps: Sequence[Step], calls: Sequence[Step]) -> Iterator[str]:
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


def _with_failures_inside(steps: list[Step], spans: Sequence[Span]) -> list[Step]:
    """With no result to go by, a call whose last request failed may have swallowed the error."""
    last_child = {span.parent_id: span for span in spans}

    def is_in_doubt(step: Step) -> bool:
        child = last_child.get(step.span_id)
        is_silent = step.kind == "tool" and step.ok and step.output_digest is None
        return bool(is_silent and child and child.kind == "other" and child.ok is False)

    return [replace(s, ok=None, result_clean=False) if is_in_doubt(s) else s for s in steps]


def _lost_outcomes(traced: Sequence[Step], calls: Sequence[Step]) -> list[str]:
    """Any rule may have turned on an outcome that only the result would have shown."""
    for before, call in zip(traced, calls, strict=True):
        if call.ok is None and before.ok is not None and is_result_lost(before):
            return [f"the result of step {call.number}, which the suite has to read, is lost"]
    return []


def enrich_step(step: Step, suite: Suite) -> Step:
    """The step with its price, or with what the suite says about its tool."""
    if step.kind == "model" and step.cost_usd is None:
        step = replace(step)
        step.cost_usd = price_call(step, suite.prices)
    elif step.kind == "tool" and suite.tools and (tool := suite.tool(step.name)):
        return apply_tool_config(step, tool)
    return step


def _total_cost(run: Run, suite: Suite) -> float | None:
    """Unknown if any call's is. A call that failed without using tokens was not billed."""
    if run.recorded_cost is not None:
        return run.recorded_cost
    costs = [agent.cost_usd or price_call(agent, suite.prices) for agent in run.usage_totals] or [
        step.cost_usd
        for step in run.steps
        if step.cost_usd is not None
        or (step.kind == "model" and (step.ok is not False or step.input_tokens))
    ]
    return None if not costs or None in costs else sum(costs)  # type: ignore[arg-type]
