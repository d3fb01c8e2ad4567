"""Runs the rules, and decides `success`, `passed` and the first deviation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import astuple

from spangate.analysis.context import RunContext
from spangate.analysis.equality import all_true
from spangate.rules import Trait, has_trait
from spangate.rules.registry import RuleSet
from spangate.scoring.card import Card, CardFinding, SuccessSource


def run_rules(run: RunContext, rules: RuleSet) -> tuple[Any, Any]:  # TEMP
    return tuple([CardFinding(*astuple(f)[:9]) for f in each] for each in rules.check(run))  # type: ignore[return-value]


def finding_sort_key(finding: CardFinding) -> tuple[float, bool]:  # TEMP
    return finding.step or float("inf"), finding.severity != "error"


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
        or not (finding.recovered or (errors and has_trait(finding.code, Trait.INJECTED)))
    )
    return min(standing, key=lambda finding: finding.by_model, default=None)


def _has_error(findings: Sequence[CardFinding]) -> bool:
    return "error" in [finding.severity for finding in findings]
