"""Runs the rules, and decides `success`, `passed` and the first deviation."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Final

from msgspec.structs import replace

from spangate.analysis.equality import all_of
from spangate.analysis.examined import Examined
from spangate.analysis.tools import only_reads, result_is_lost
from spangate.redaction import default_redactor
from spangate.rules import Finding, Rule, Unchecked
from spangate.rules.execution.aborted import Aborted
from spangate.rules.execution.injected_fault import InjectedFault
from spangate.rules.registry import Rulebook
from spangate.rules.tool_selection.missing_call import MissingCall
from spangate.scoring.cards import Card, Diagnosis, SuccessSource
from spangate.suite.stored import StoredFinding, StoredSuite
from spangate.trajectory import Step

_MOST_A_RULE: Final = 200  # findings of one rule on one run; more would only be more of the same
_NOWHERE: Final = float("inf")
_OF_THE_WHOLE_RUN: Final = (MissingCall.code, Aborted.code)  # they stand at whichever step is last


def diagnose(run: Examined, rules: Rulebook) -> tuple[list[Diagnosis], list[Diagnosis]]:
    """What the rules found, and what they could not check."""
    found: list[Finding] = []
    stored = run.suite if isinstance(run.suite, StoredSuite) else None
    for rule in rules.concerning(run):
        if stored and rule.code in stored.settled:
            continue
        try:
            rest = iter(rule.check(run))
            for first in rest:
                found += _sure_first(chain([first], rest))
                break
        except Exception as error:
            crash = default_redactor().text(f"the rule crashed: {type(error).__name__}: {error}")
            found.append(Unchecked(rule.code, crash))
    if run.path and run.path.doubt:
        found.append(Unchecked(MissingCall.code, run.path.doubt))
    if stopped := [step for step in run.steps if step.guard_code]:
        found += _seen_only_live(stopped, found)
    if run.case.must_not_recur or rules.own_errors:
        found += _blind_without_payloads(run, rules)

    findings: list[Diagnosis] = []
    unchecked: list[Diagnosis] = []
    for finding in found:
        card_list = unchecked if isinstance(finding, Unchecked) else findings
        card_list.append(as_diagnosis(finding, rules.get(finding.code), run.case.must_not_recur))
    if stored and stored.settled:
        findings = [each for each in findings if each.code not in stored.settled]
        for each in stored.findings:
            (unchecked if each.unchecked else findings).append(_restored(each, run))
    if run.path and run.path.writes_differ:
        findings = _with_lookups_excused(findings, run)
    findings.sort(key=place)
    return findings, unchecked


def _restored(stored: StoredFinding, run: Examined) -> Diagnosis:
    step = next((step for step in run.steps if step.span_id == stored.span_id), None)
    finding = as_diagnosis(Finding(stored.code, stored.message, step, stored.recovered), None)
    return replace(finding, layer=stored.layer, severity=stored.severity)


def _blind_without_payloads(run: Examined, rules: Rulebook) -> list[Finding]:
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
    return result_is_lost(step) or (step.input_json is None and bool(had_input))


def _with_lookups_excused(findings: list[Diagnosis], run: Examined) -> list[Diagnosis]:
    """Where the writes differ from the reference's, no look-up is where the run went wrong."""
    lookups = {call.number for call in run.tool_calls if only_reads(call)}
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


def as_diagnosis(finding: Finding, rule: Rule | None, errors: Sequence[str] = ()) -> Diagnosis:
    step = finding.at
    return Diagnosis(
        finding.code,
        finding.code.partition(".")[0],
        getattr(rule, "layer", Rule.layer),
        "error" if finding.code in errors else getattr(rule, "severity", Rule.severity),
        step.number if step else None,
        step.span_id if step else None,
        str(finding.message),  # a user's rule may give any type, and a stored card must read back
        bool(finding.recovered),
    )


def place(finding: Diagnosis) -> tuple[float, bool]:
    return finding.step or _NOWHERE, finding.severity != "error"


def acceptance_of(run: Examined) -> dict[str, bool | None]:
    """Each item's result; None for a listed one that has none, or whose pass is outdated."""
    listed: dict[str, bool | None] = dict.fromkeys(run.due_acceptance)
    return listed | {name: result.ok for name, result in run.accepting.items()}


def success_of(
    run: Examined, acceptance: Mapping[str, bool | None], judged: bool | None = None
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
        success = all_of(answer for answer, _ in answers)
        sources = (source for answer, source in answers if answer is success)
        return success, None if success is None else next(sources)
    if judged is not None:
        return judged, "judge"
    if run.final_state and run.final_state.success is not None:
        return run.final_state.success, "final_state"
    return None, None


def _accepted(
    run: Examined, acceptance: Mapping[str, bool | None], has_other_evidence: bool
) -> list[bool | None]:
    """The listed items, and the agent's own verifiers, which can fail a run but replace nothing."""
    listed = run.due_acceptance
    answers = [acceptance[name] for name in listed]
    for result in run.check_results:
        if result.last.kind == "verifier":
            is_spare = result.flaw == "stale" and (has_other_evidence or bool(listed))
            answers += [] if is_spare else [result.ok]
    return answers


def passed_of(card: Card, recorded: bool | None = None) -> bool | None:
    if (
        card.success is False
        or (recorded is False and not card.errored)
        or _has_error(card.findings)
    ):
        return False
    return None if not (card.success and card.complete) or _has_error(card.unchecked) else True


def first_deviation(card: Card) -> Diagnosis | None:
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


def _has_error(findings: Sequence[Diagnosis]) -> bool:
    return "error" in [finding.severity for finding in findings]
