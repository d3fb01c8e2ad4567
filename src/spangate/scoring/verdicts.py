"""Runs the rules, and decides `success`, `passed` and the first deviation."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Final

from spangate.analysis.equality import all_of
from spangate.analysis.examined import Examined
from spangate.redaction import default_redactor
from spangate.rules import Finding, Rule, Unchecked
from spangate.rules.execution.injected_fault import InjectedFault
from spangate.rules.registry import Rulebook
from spangate.rules.tool_selection.missing_call import MissingCall
from spangate.scoring.cards import Card, Diagnosis, SuccessSource
from spangate.trajectory import Step

_MOST_A_RULE: Final = 200  # findings of one rule on one run; more would only be more of the same
_NOWHERE: Final = float("inf")


def diagnose(run: Examined, rules: Rulebook) -> tuple[list[Diagnosis], list[Diagnosis]]:
    """What the rules found, and what they could not check."""
    found: list[Finding] = []
    for rule in rules.concerning(run):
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

    findings: list[Diagnosis] = []
    unchecked: list[Diagnosis] = []
    for finding in found:
        card_list = unchecked if isinstance(finding, Unchecked) else findings
        card_list.append(as_diagnosis(finding, rules.get(finding.code), run.case.must_not_recur))
    findings.sort(key=place)
    return findings, unchecked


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
    """Each item's last result; None for one that is listed and has none."""
    results: dict[str, bool | None] = dict.fromkeys((*run.case.acceptance, *run.acceptance))
    verified = set()
    for check in run.checks:
        if check.kind == "verifier":
            verified.add(check.name)
            results[check.name] = check.ok
        elif check.name in results and check.name not in verified:
            results[check.name] = check.ok  # a listed item may also be a checking tool
    return results


def success_of(
    run: Examined, acceptance: Mapping[str, bool | None], judged: bool | None = None
) -> tuple[bool | None, SuccessSource | None]:
    """The first of these that has something to say decides. The agent's claim never does."""
    if run.crashed:
        return False, "crash"
    recorded = run.recorded_pass if run.reward is None else run.rewarded
    if acceptance and (recorded is None or any(each is not None for each in acceptance.values())):
        accepted = all_of([*acceptance.values(), recorded is not False])
        return accepted, None if accepted is None else "acceptance"
    if recorded is not None:
        return recorded, "reward"
    if run.path is not None and run.path.ok is not None:
        # What is absent from an incomplete record may yet have happened.
        return (run.path.ok, "path") if run.complete or run.path.ok else (None, None)
    if judged is not None:
        return judged, "judge"
    if run.final_state and run.final_state.success is not None:
        return run.final_state.success, "final_state"
    return None, None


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
