"""Runs the rules, and decides `success`, `passed` and the first deviation."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Final

from msgspec.structs import replace

from spangate.analysis.calls.tool_config import is_read_only, is_result_lost
from spangate.analysis.context import RunContext
from spangate.analysis.equality import all_true
from spangate.redaction import get_default_redactor
from spangate.rules import Finding, Rule, Unchecked
from spangate.rules.execution.aborted import Aborted
from spangate.rules.execution.injected_fault import InjectedFault
from spangate.rules.registry import RuleSet
from spangate.rules.tool_selection.missing_call import MissingCall
from spangate.scoring.card import Card, CardFinding, SuccessSource
from spangate.suite.stored import StoredFinding, StoredSuite
from spangate.trajectory import Step

_MOST_A_RULE: Final = 200  # findings of one rule on one run; more would only be more of the same
_NOWHERE: Final = float("inf")
_OF_THE_WHOLE_RUN: Final = (MissingCall.code, Aborted.code)  # they stand at whichever step is last


def run_rules(run: RunContext, rules: RuleSet) -> tuple[list[CardFinding], list[CardFinding]]:
    """What the rules found, and what they could not check."""
    found: list[Finding] = []
    stored = run.suite if isinstance(run.suite, StoredSuite) else None
    for rule in rules.applicable(run):
        if stored and rule.code in stored.settled:
            continue
        try:
            rest = iter(rule.check(run))
            for first in rest:
                found += _sure_first(chain([first], rest))
                break
        except Exception as error:
            crash = get_default_redactor().text(
                f"the rule crashed: {type(error).__name__}: {error}"
            )
            found.append(Unchecked(rule.code, crash))
    if run.path and run.path.doubt:
        found.append(Unchecked(MissingCall.code, run.path.doubt))
    if stopped := [step for step in run.steps if step.guard_code]:
        found += _seen_only_live(stopped, found)
    if run.case.must_not_recur or rules.own_errors:
        found += _blind_without_payloads(run, rules)

    findings: list[CardFinding] = []
    unchecked: list[CardFinding] = []
    for finding in found:
        card_list = unchecked if isinstance(finding, Unchecked) else findings
        card_list.append(as_diagnosis(finding, rules.get(finding.code), run.case.must_not_recur))
    if stored and stored.settled:
        findings = [each for each in findings if each.code not in stored.settled]
        for each in stored.findings:
            (unchecked if each.unchecked else findings).append(_restored(each, run))
    if run.path and run.path.writes_differ:
        findings = _with_lookups_excused(findings, run)
    findings.sort(key=finding_sort_key)
    return findings, unchecked


def _restored(stored: StoredFinding, run: RunContext) -> CardFinding:
    step = next((step for step in run.steps if step.span_id == stored.span_id), None)
    finding = as_diagnosis(Finding(stored.code, stored.message, step, stored.recovered), None)
    return replace(finding, layer=stored.layer, severity=stored.severity)


def _blind_without_payloads(run: RunContext, rules: RuleSet) -> list[Finding]:
    """A rule that only warns, or that a user wrote, may take a pruned payload for a clean one."""
    lost = next((step for step in run.steps if step.kind != "model" and _is_pruned(step)), None)
    if lost is None:
        return []
    promoted = (rule for code in run.case.must_not_recur if (rule := rules.get(code)))
    return [
        Unchecked(rule.code, f"the payloads of step {lost.number} have been pruned", lost)
        for rule in {each.code: each for each in (*rules.own_errors, *promoted)}.values()
        if getattr(rule, "needs_payloads", True)
    ]


def _is_pruned(step: Step) -> bool:
    had_input = step.input_digest is not None or (step.process and step.schema_json)
    return is_result_lost(step) or (step.input_json is None and bool(had_input))


def _with_lookups_excused(findings: list[CardFinding], run: RunContext) -> list[CardFinding]:
    """Where the writes differ from the reference's, no look-up is where the run went wrong."""
    lookups = {call.number for call in run.tool_calls if is_read_only(call)}
    return [
        replace(each, recovered=True)
        if each.step in lookups and each.severity != "error" and each.code not in _OF_THE_WHOLE_RUN
        else each
        for each in findings
    ]


def _sure_first(findings: Iterable[Finding]) -> list[Finding]:
    """Doubts must not crowd out a breach, so of them only the first is kept."""
    sure: list[Finding] = []
    doubts: list[Finding] = []
    for finding in findings:
        if not isinstance(finding, Finding):
            raise TypeError(f"it yielded {type(finding).__name__}, not a Finding")
        (doubts if isinstance(finding, Unchecked) else sure).append(finding)
        if len(sure) == _MOST_A_RULE:
            break
    return sure + doubts[:1]


def _seen_only_live(stopped: Sequence[Step], found: Sequence[Finding]) -> list[Finding]:
    """The live guard saw the raw arguments, so it may know what the rules cannot."""
    known = {(each.code, id(each.at)) for each in found if not isinstance(each, Unchecked)}
    return [
        Finding(step.guard_code, step.guard_message or "", step)
        for step in stopped
        if step.guard_code and (step.guard_code, id(step)) not in known
    ]


def as_diagnosis(finding: Finding, rule: Rule | None, errors: Sequence[str] = ()) -> CardFinding:
    step = finding.at
    return CardFinding(
        finding.code,
        finding.code.partition(".")[0],
        getattr(rule, "layer", Rule.layer),
        "error" if finding.code in errors else getattr(rule, "severity", Rule.severity),
        step.number if step else None,
        step.span_id if step else None,
        str(finding.message),  # a user's rule may give any type, and a stored card must read back
        bool(finding.recovered),
    )


def finding_sort_key(finding: CardFinding) -> tuple[float, bool]:
    return finding.step or _NOWHERE, finding.severity != "error"


def collect_acceptance(run: RunContext) -> dict[str, bool | None]:
    """Each item's result; None for a listed one that has none, or whose pass is outdated."""
    listed: dict[str, bool | None] = dict.fromkeys(run.due_acceptance)
    return listed | {name: result.ok for name, result in run.accepting.items()}


def decide_success(
    run: RunContext, acceptance: Mapping[str, bool | None], judged: bool | None = None
) -> tuple[bool | None, SuccessSource | None]:
    """All that the case declares and the record says must hold. The agent's claim never counts."""
    if run.crashed:
        return False, "crash"
    answers: list[tuple[bool | None, SuccessSource]] = []
    if (recorded := run.recorded_pass if run.reward is None else run.rewarded) is not None:
        answers.append((recorded, "reward"))
    for fits in run.path.required if run.path else ():
        # What is absent from an incomplete record may yet have happened.
        answers.append((fits if run.complete or fits else None, "path"))
    if acceptance or run.checks:
        answers[:0] = [(ok, "acceptance") for ok in _accepted(run, acceptance, bool(answers))]
    if answers:
        success = all_true(answer for answer, _ in answers)
        sources = (source for answer, source in answers if answer is success)
        return success, None if success is None else next(sources)
    if judged is not None:
        return judged, "judge"
    if run.final_state and run.final_state.success is not None:
        return run.final_state.success, "final_state"
    return None, None


def _accepted(
    run: RunContext, acceptance: Mapping[str, bool | None], has_other_evidence: bool
) -> list[bool | None]:
    """The listed items, and the agent's own verifiers, which can fail a run but replace nothing."""
    listed = run.due_acceptance
    answers = [acceptance[name] for name in listed]
    for result in run.check_results:
        if result.last.kind == "verifier":
            is_spare = result.flaw == "stale" and (has_other_evidence or bool(listed))
            answers += [] if is_spare else [result.ok]
    return answers


def decide_passed(card: Card, recorded: bool | None = None) -> bool | None:
    if (
        card.success is False
        or (recorded is False and not card.errored)
        or _has_error(card.findings)
    ):
        return False
    return None if not (card.success and card.complete) or _has_error(card.unchecked) else True


def find_first_deviation(card: Card) -> CardFinding | None:
    """The earliest finding that the run did not recover from; a judge's only if no rule's."""
    if not card.findings:
        return None
    errors = [finding for finding in card.findings if finding.severity == "error"]
    if card.success:
        return errors[0] if errors else None  # it got over whatever else there was
    standing = (
        finding
        for finding in card.findings
        if finding.severity == "error"
        or not (finding.recovered or (errors and finding.code == InjectedFault.code))
    )
    return min(standing, key=lambda finding: finding.by_model, default=None)


def _has_error(findings: Sequence[CardFinding]) -> bool:
    return "error" in [finding.severity for finding in findings]
