"""Decides whether a run got its task done. The agent's own claim never counts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Final, Literal

from spangate.analysis.context import RunContext
from spangate.analysis.equality import all_true
from spangate.analysis.evaluations import OUTCOME
from spangate.analysis.rejected_calls import find_rejected_calls

SuccessSource = Literal[
    "acceptance", "reward", "crash", "path", "judge", "final_state", "score", "review"
]


JudgeVerdict = Literal["pass", "fail", "unknown"]

_JUDGE_VERDICTS: Final[Mapping[bool | None, JudgeVerdict]] = {
    True: "pass",
    False: "fail",
    None: "unknown",
}


def collect_acceptance(run: RunContext) -> dict[str, bool | None]:
    """Return each acceptance item's result. It is None if there is none, or a pass is outdated."""
    required: dict[str, bool | None] = dict.fromkeys(run.required_checks)
    return required | {name: result.ok for name, result in run.acceptance_results.items()}


def decide_success(
    run: RunContext, acceptance: Mapping[str, bool | None], judged: bool | None
) -> tuple[bool | None, SuccessSource | None]:
    """Return whether the run succeeded, and which evidence says so.

    Acceptance items, a reward and the expected path must all hold. Only if there is none of those
    does the judge's verdict, `judged`, decide, after that the final state of a step log, and last
    the scores that have limits.
    """
    if run.crashed:
        return False, "crash"
    answers: list[tuple[bool | None, SuccessSource]] = []
    if (recorded := run.recorded_pass if run.reward is None else run.rewarded) is not None:
        answers.append((recorded, "reward"))
    for fits in run.path.required if run.path else ():
        # A call that is missing from an incomplete run may still have been made.
        answers.append((fits if run.complete or fits else None, "path"))
    if run.must_not_call and find_rejected_calls(run)[0]:
        answers.append((False, "path"))
    if acceptance or run.checks:
        results = _list_check_results(run, acceptance, has_other_evidence=bool(answers))
        answers[:0] = [(ok, "acceptance") for ok in results]
    if answers:
        success = all_true(answer for answer, _ in answers)
        sources = (source for answer, source in answers if answer is success)
        return success, None if success is None else next(sources)
    if judged is not None:
        return judged, "judge"
    if run.final_state and run.final_state.success is not None:
        return run.final_state.success, "final_state"
    limits = [score.keeps_limits for score in run.scores.values() if score.is_required]
    if limits and (success := all_true(limits)) is not None:
        return success, "score"
    return None, None


def is_left_to_judge(run: RunContext, acceptance: Mapping[str, bool | None]) -> bool:
    """Return whether the run is whole, and nothing that outranks the judge decides its success."""
    product = run.final_state.product if run.final_state else None
    if product and product.ok is False:
        return False  # the record says that its last product is an error, so nobody is asked
    is_complete = run.complete and not run.answer_lost
    return is_complete and decide_success(run, acceptance, judged=True)[1] == "judge"


def read_judged_success(run: RunContext) -> bool | None:
    """Return whether the judge found the task done, or None if it was not asked or cannot tell."""
    outcome = run.stored_evaluations.get(OUTCOME)
    return {"pass": True, "fail": False}.get(outcome.verdict or "") if outcome else None


def read_judge_verdict(run: RunContext) -> JudgeVerdict | None:
    """Return all that the judge decided, on success and on required rubrics, as one verdict."""
    rubrics = {each.score for each in run.stored_evaluations.values() if each.judge}
    answers = [
        score.keeps_limits
        for name, score in run.scores.items()
        if name in rubrics and score.is_required
    ]
    if OUTCOME in run.stored_evaluations:
        answers.append(read_judged_success(run))
    return _JUDGE_VERDICTS[all_true(answers)] if answers else None


def _list_check_results(
    run: RunContext, acceptance: Mapping[str, bool | None], *, has_other_evidence: bool
) -> list[bool | None]:
    """Return the results of the required items, and of the agent's own verifiers.

    A verifier can fail a run, but cannot stand in for a required item. One whose pass is outdated
    is skipped if anything else can decide.
    """
    required = run.required_checks
    skips_outdated = has_other_evidence or bool(required)
    return [acceptance[name] for name in required] + [
        result.ok
        for result in run.check_results
        if result.last.kind == "verifier" and not (skips_outdated and result.flaw == "stale")
    ]
