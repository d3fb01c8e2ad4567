"""Finds a run's case, and works out what rules and metrics need to know about it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Final

from msgspec.structs import asdict, replace

from spangate.analysis.evidence import weigh_evidence
from spangate.analysis.examined import Examined
from spangate.analysis.expectation import Expectation, expectation_of, fulfilment
from spangate.analysis.loops import Likeness, find_loops
from spangate.analysis.repetition import idle_replans, repeated_calls
from spangate.analysis.schemas import schema_breaches
from spangate.analysis.step_logs import final_state
from spangate.analysis.tools import described, result_is_lost
from spangate.conventions import NESTED_CALLS
from spangate.lazy import regex
from spangate.redaction import PSEUDONYM, default_redactor
from spangate.scoring.prices import cost_of
from spangate.suite import Budget, Case, Suite
from spangate.suite.stored import StoredSuite, part_for
from spangate.trajectory import Run, Span, Step
from spangate.values import as_text

_CALL_AS_TEXT: Final = regex(r"<(?:tool_call|function_calls?|invoke|function)[ =>]|\[TOOL_CALLS\]")


class Examiner:
    def __init__(self, suite: Suite, likeness: Likeness | None = None) -> None:
        self.suite = suite
        self._likeness = likeness
        self._expectations: dict[str, Expectation | None] = {}
        self._by_goal: dict[str, str | None] | None = None
        self._fingerprints: dict[str, str] = {}

    def examine(self, run: Run) -> Examined:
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
        steps = [completed(step, suite) for step in run.steps]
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
        return Examined(
            **asdict(run),
            case=case,
            suite=suite,
            failed_calls=[call for call in calls if call.ok is False],
            checks=checks,
            cost_usd=_cost(run, suite),
            path=fulfilment(run, case, suite, expectation),
            loops=find_loops(nodes or calls, self._likeness),
            repeats=repeated_calls(steps) if len(calls) > 1 else (),
            idle_replans=idle_replans(steps) if marked else (),
            schema_checks=schema_breaches(calls),
            evidence=weigh_evidence(run),
            final_state=final_state(nodes, suite.stages) if nodes else None,
            regraded=regraded,
        )

    def _expectation(self, case: Case) -> Expectation | None:
        if case.id not in self._expectations:
            self._expectations[case.id] = expectation_of(case, self.suite)
        return self._expectations[case.id]

    def _fingerprint(self, case_id: str | None) -> str:
        case = self.suite.case(case_id)
        if case.id not in self._fingerprints:
            self._fingerprints[case.id] = part_for(self.suite, case).source
        return self._fingerprints[case.id]

    def _trial(self, run: Run) -> int | None:
        name = self.suite.trial_attribute
        trial = as_text(run.attribute(name)) if name else ""
        return int(trial) if trial.isdecimal() else run.trial

    def case_id(self, run: Run) -> str | None:
        """From the attribute that the user names, from the trace, or by the first message."""
        if (name := self.suite.case_attribute) and (value := run.attribute(name)) is not None:
            return as_text(value)
        if run.case_id is not None or not run.goal or not self.suite.cases:
            return run.case_id
        if self._by_goal is None:
            self._by_goal = self._index_goals()
        goal = _plain(run.goal)
        return self._by_goal.get(goal) or self._by_goal.get(PSEUDONYM.sub("", goal))

    def _index_goals(self) -> dict[str, str | None]:
        """Also without pseudonyms, which differ between keys. A shared goal names no case."""
        index: dict[str, str | None] = {}
        for case in self.suite.cases:
            if case.goal:
                goal = _plain(default_redactor().text(case.goal))
                for form in {goal, PSEUDONYM.sub("", goal)}:
                    index[form] = None if form in index else default_redactor().case_id(case.id)
        return index


@lru_cache(maxsize=256)  # the trials of a case share theirs
def _stored(text: str, key_id: str | None) -> tuple[StoredSuite, Expectation | None] | None:
    suite = StoredSuite.from_json(text)
    return None if suite is None else (suite, expectation_of(suite.defaults, suite, key_id))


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
        if step.kind == "model" and result_is_lost(step):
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
        if call.ok is None and before.ok is not None and result_is_lost(before):
            return [f"the result of step {call.number}, which the suite has to read, is lost"]
    return []


def completed(step: Step, suite: Suite) -> Step:
    """The step with its price, or with what the suite says about its tool."""
    if step.kind == "model" and step.cost_usd is None:
        step = replace(step)
        step.cost_usd = cost_of(step, suite.prices)
    elif step.kind == "tool" and suite.tools and (tool := suite.tool(step.name)):
        return described(step, tool)
    return step


def _cost(run: Run, suite: Suite) -> float | None:
    """Unknown if any call's is. A call that failed without using tokens was not billed."""
    if run.recorded_cost is not None:
        return run.recorded_cost
    costs = [agent.cost_usd or cost_of(agent, suite.prices) for agent in run.usage_totals] or [
        step.cost_usd
        for step in run.steps
        if step.cost_usd is not None
        or (step.kind == "model" and (step.ok is not False or step.input_tokens))
    ]
    return None if not costs or None in costs else sum(costs)  # type: ignore[arg-type]


def _plain(goal: str) -> str:
    return " ".join(goal.casefold().split()).rstrip(".!?。！？")
