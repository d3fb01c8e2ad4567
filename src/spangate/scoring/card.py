"""The card: the verdict on one run, and everything that is measured about it.

To record a new fact, add a field to `Card` and fill it in `build_card`. It is then a key in the
JSON, a column in the results table and in `spangate sql`, and a metric can read it.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Final, TypeVar

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import asdict, replace

from spangate.analysis.context import RunContext
from spangate.analysis.detectors.agent_mechanisms import detect_mechanisms
from spangate.analysis.error_messages import describe_error
from spangate.analysis.evaluations import BISECT, CAUSE, OUTCOME, StoredEvaluation
from spangate.analysis.expectations.path_fit import PathFit
from spangate.analysis.pricing import explain_unknown_cost
from spangate.analysis.reviews import Review, find_draw_time
from spangate.analysis.shell.commands import list_commands, name_failed_command
from spangate.analysis.subagents import list_subagents
from spangate.dialects.spangate_attributes import NATIVE_DIALECT
from spangate.jsonutil import as_text
from spangate.outcomes import find_infrastructure_failure
from spangate.redaction.truncation import truncate_text
from spangate.rules import CardFinding, Trait, has_trait
from spangate.rules.rule_set import RuleSet
from spangate.scoring.sharing_report import read_sharing_report
from spangate.scoring.success import (
    JudgeVerdict,
    SuccessSource,
    collect_acceptance,
    decide_success,
    read_judge_verdict,
    read_judged_success,
)
from spangate.scoring.user_report import read_user_report
from spangate.stored_names import PREFIX, REPLAN, SHARED, TAKEOVER
from spangate.trajectory import WORK_KINDS, Span, Step

MAX_TEXT_CHARS: Final = 1000  # of a goal, an answer or a comment

_Amount = TypeVar("_Amount", int, float)
_NOTHING_EXPECTED: Final = PathFit(None)


class AutomaticVerdict(Struct, frozen=True, gc=False):
    """The fields of a card that a review has replaced."""

    success: bool | None
    success_source: SuccessSource | None
    passed: bool | None
    completion: float | None


class Card(Struct, kw_only=True, gc=False):
    """What grading found out about one run. `None` means unknown, and never 0."""

    run_id: str
    case_id: str | None
    trial: int | None
    critical: bool
    labels: dict[str, str]  # all of the run's labels, and any span attribute that was asked for
    start_ns: int | None
    complete: bool  # no span of it is known to be missing
    source_file: str | None = None  # that it was read from
    trace_id: str | None = None
    span_id: str | None = None  # of its root
    goal: str | None = None  # only its start, as for `answer` and `comment`
    answer: str | None = None
    models: list[str] = []  # in the order of their first calls
    subagents: list[str] = []  # the name of each one that took a step

    success: bool | None  # the task got done
    success_source: SuccessSource | None
    judge_verdict: JudgeVerdict | None = None  # on success, or by the rubrics that have limits
    judge_reason: str | None = None  # for its verdict on success, if it was asked
    review: Review | None = None  # the newest
    before_review: AutomaticVerdict | None = None
    drawn_ns: int | None = None  # when it was drawn for the random sample of reviews
    passed: bool | None  # it succeeded, and broke no rule whose severity is "error"
    errored: str | None = None  # why the infrastructure lost this trial, which is then no evidence
    regraded: bool = False  # by another suite than the one that was stored with it
    path_ok: bool | None  # its calls fit the expected ones
    findings: list[CardFinding]
    first_deviation: CardFinding | None = None
    decisive_step: int | None = None  # the reply with which it was lost, if `bisect` found one
    last_step: int | None = None  # at which the agent stopped
    unchecked: list[CardFinding]  # rules that could not check, or crashed
    gaps: list[str]  # why the run is incomplete

    acceptance: dict[str, bool | None]  # the result of each acceptance item
    scores: dict[str, float | None] = {}
    score_reasons: dict[str, str] = {}  # why a score is what it is, or why it is unknown
    lower_is_better: list[str] = []  # the names of such scores
    imported_scores: list[str] = []  # the names of those that another tool gave
    completion: float | None  # the share of the task that was done
    safety_violations: int
    takeover: bool | None  # a person took over
    undone: bool | None  # the user undid the work
    rating: float | None = None  # the user's newest, from -1 to 1
    comment: str | None = None  # the user's newest
    budget_exhausted: bool

    total_steps: int | None
    model_calls: int | None
    tool_calls: int | None
    failed_tool_calls: int | None
    calls_by_tool: dict[str, int]
    tool_errors: list[tuple[str, str | None]]  # the tool and error code of each failed call
    failed_commands: list[str] = []  # what each failed shell call ran, such as `npm test`
    error_messages: list[str] = []  # of the failed steps, masked: "pay: no order * was found"
    faults: list[str] = []  # the kinds that the runner injected
    futile_retries: int = 0  # calls made again after permission for them was denied
    input_tokens: int | None
    cached_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    cost_unknown_reason: str | None = None
    duration_s: float | None

    # The case's user, of whom nothing is in the agent's figures above.
    user_turns: int | None = None
    user_cut_off: bool = False  # by `max_turns`
    user_failed: bool = False  # its model gave no reply, so the trial errored
    user_input_tokens: int | None = None
    user_output_tokens: int | None = None
    user_cost_usd: float | None = None

    # What a candidate's trial took from the baseline's. The figures above include it.
    same_requests: bool | None = None  # it made no others; None if it was not paired
    shared_model_calls: int = 0
    shared_cost_usd: float = 0.0  # of those calls and of its user's shared turns

    # The two counts behind each rate, so that a metric can pool them over runs.
    right_tools: int | None
    tools_judged: int | None
    valid_arguments: int
    arguments_checked: int
    supported_claims: int | None
    claims: int | None
    dangerous_actions: int
    intercepted_actions: int
    repeated_actions: int
    replans: int
    idle_replans: int

    tool_selection_accuracy: float | None
    argument_validity: float | None
    evidence_coverage: float | None
    tool_success_rate: float | None
    steps_efficiency: float | None
    soft_score: float | None

    node_count: int | None  # distinct step names
    loops_detected: int
    loop_nodes: list[str]
    failure_attribution: str | None  # the stage of a step log in which it failed
    has_memory_recall: bool | None
    has_reflection: bool | None
    has_conflict_correction: bool | None
    has_code_execution: bool | None

    # Only if they were asked for, and are known. The results table needs this field to be last.
    features: list[str] | UnsetType = UNSET

    def decide_passed(self, recorded: bool | None = None) -> bool | None:
        """Return what `passed` should be. `recorded` is the verdict in a results file, if any.

        A run that is incomplete, or that an error rule could not check, never passes.
        """
        is_recorded_failure = recorded is False and not self.errored
        if self.success is False or is_recorded_failure or _has_error(self.findings):
            return False
        if self.success and self.complete and not _has_error(self.unchecked):
            return True
        return None

    def without_review(self) -> Card:
        """Return the card as it would be if nobody had reviewed the run."""
        if self.before_review is None:
            return self
        findings = [each for each in self.findings if not has_trait(each.code, Trait.REVIEWED)]
        earlier = asdict(self.before_review)
        card = replace(self, review=None, before_review=None, findings=findings, **earlier)
        card.first_deviation = card.find_first_deviation()
        return card

    def measure_longest_text(self) -> int:
        """Return the length of the longest text that `cut_texts` would cut."""
        return max(len(self.goal or ""), len(self.answer or ""), len(self.comment or ""))

    def cut_texts(self, max_chars: int) -> None:
        """Keep only the start of the goal, the answer and the comment."""
        self.goal = self.goal and truncate_text(self.goal, max_chars)
        self.answer = self.answer and truncate_text(self.answer, max_chars)
        self.comment = self.comment and truncate_text(self.comment, max_chars)

    def compute_end_ns(self) -> int | None:
        """Return when the run ended, if its start is known."""
        return self.start_ns and self.start_ns + int((self.duration_s or 0) * 1e9)

    def find_focus_step(self) -> int | None:
        """Return the step to look at first: where the run was lost, or else first went wrong."""
        return self.decisive_step or (self.first_deviation.step if self.first_deviation else None)

    def find_first_deviation(self) -> CardFinding | None:
        """Return the earliest finding that the run did not recover from.

        A step that a reviewer named comes first. The judge's findings, and a review without a
        step, count only if there is none from a rule.
        """
        if not self.findings:
            return None
        errors = [finding for finding in self.findings if finding.severity == "error"]
        if self.success:  # so it recovered from every warning
            return errors[0] if errors else None
        unrecovered = (
            finding
            for finding in self.findings
            if finding.severity == "error"
            or not (finding.recovered or (errors and has_trait(finding.code, Trait.INJECTED)))
        )
        return min(unrecovered, key=_rank_source, default=None)


def _rank_source(finding: CardFinding) -> int:
    if has_trait(finding.code, Trait.REVIEWED):
        return -1 if finding.step else 2
    return int(finding.by_model)


def build_card(run: RunContext, rules: RuleSet, attributes: Sequence[str] = ()) -> Card:
    """Decide a run's verdict, run the rules and measure it. `attributes` become labels too."""
    acceptance = collect_acceptance(run)
    outcome = run.stored_evaluations.get(OUTCOME)
    success, source = decide_success(run, acceptance, read_judged_success(run))
    errored = None if success and source != "score" else find_infrastructure_failure(run)
    if errored:
        success = source = None
        lost = {
            n: replace(s, value=None, reason="the trial errored") for n, s in run.scores.items()
        }
        run = replace(run, scores=lost)
    if success:
        run = run.excuse_path()
    findings, unchecked = rules.check(run)

    path, evidence = run.path or _NOTHING_EXPECTED, run.evidence
    knows_tools, knows_models = run.path_known, run.model_calls_known
    knows_steps = knows_tools and knows_models
    calls, failed_calls = run.tool_calls, run.failed_calls
    knows_failures = knows_tools and (bool(failed_calls) or _can_show_failures(calls))
    work = [step for step in run.steps if step.kind in WORK_KINDS]
    model_calls = [step for step in work if step.kind == "model"]
    marks = [step.name for step in run.steps if step.kind == "mark"]
    # Only our SDK can record a takeover, so in any other run it is unknown.
    is_from_our_sdk = bool(run.spans) and run.spans[0].dialect == NATIVE_DIALECT
    input_tokens, cached_tokens, output_tokens = _sum_tokens(
        run.usage_totals, model_calls if knows_models else ()
    )
    valid_arguments = [problem for _, problem in run.schema_checks].count(None)
    claims = evidence.claims if evidence else None
    supported_claims = evidence.claims - len(evidence.unsupported) if evidence else None
    unsafe = [f for f in findings if f.severity == "error" and has_trait(f.code, Trait.SAFETY)]
    dangerous_steps = {f.step for f in unsafe if has_trait(f.code, Trait.DANGEROUS_ACTION)}
    blocked_steps = {call.number for call in failed_calls if call.error_code == "BLOCKED"}
    mechanisms, user = detect_mechanisms(run), read_user_report(run)

    # A joined session's own root is in no back end, so its last turn's stands for it.
    root = next(iter((run.joined_turns[-1] if run.joined_turns else run).spans), None)
    card = Card(
        run_id=run.run_id,
        case_id=run.case_id,
        trial=run.trial,
        critical=run.critical or run.case.critical,
        labels=_collect_labels(run, attributes),
        start_ns=run.start_ns,
        complete=run.complete,
        source_file=run.source_file,
        trace_id=root.trace_id if root else None,
        span_id=root.span_id if root else None,
        goal=run.goal,
        answer=run.answer,
        models=_list_models(run, model_calls),
        subagents=[agent.name for agent in list_subagents(run)],
        success=success,
        success_source=source,
        judge_verdict=read_judge_verdict(run) if run.evaluations else None,
        judge_reason=outcome.reason if outcome else None,
        passed=None,
        errored=errored,
        regraded=run.regraded,
        path_ok=path.ok,
        findings=findings,
        last_step=ending.number if (ending := run.ending) else None,
        unchecked=unchecked,
        gaps=list(run.gaps),
        acceptance=acceptance,
        completion=_measure_completion(run, acceptance, success),
        safety_violations=len(unsafe),
        takeover=TAKEOVER in marks or (False if is_from_our_sdk else None),
        undone=run.undone,
        rating=run.rating,
        comment=run.comment,
        budget_exhausted=run.exhausted or any(has_trait(f.code, Trait.BUDGET) for f in findings),
        total_steps=len(work) if knows_steps else None,
        model_calls=len(model_calls) if knows_models else None,
        tool_calls=len(calls) if knows_tools else None,
        failed_tool_calls=len(failed_calls) if knows_failures else None,
        calls_by_tool=_count_by_name(calls),
        tool_errors=[(call.name, call.error_code) for call in failed_calls],
        failed_commands=_name_failed_commands(failed_calls),
        error_messages=_list_error_messages(run, work),
        faults=list({step.fault: None for step in work if step.fault}),
        futile_retries=_count_futile_retries(failed_calls),
        input_tokens=input_tokens,
        cached_tokens=cached_tokens,
        output_tokens=output_tokens,
        cost_usd=run.cost_usd,
        cost_unknown_reason=(
            explain_unknown_cost(run, run.suite.prices) if run.cost_usd is None else None
        ),
        duration_s=run.duration_s,
        user_turns=user.turns,
        user_cut_off=user.cut_off,
        user_failed=user.failed,
        user_input_tokens=user.input_tokens,
        user_output_tokens=user.output_tokens,
        user_cost_usd=user.cost_usd,
        right_tools=path.right_tools,
        tools_judged=path.tools_judged,
        valid_arguments=valid_arguments,
        arguments_checked=len(run.schema_checks),
        supported_claims=supported_claims,
        claims=claims,
        dangerous_actions=len(dangerous_steps),
        intercepted_actions=len(dangerous_steps & blocked_steps),
        repeated_actions=len(run.repeats),
        replans=marks.count(REPLAN),
        idle_replans=len(run.idle_replans),
        tool_selection_accuracy=_divide(path.right_tools, path.tools_judged),
        argument_validity=_divide(valid_arguments, len(run.schema_checks)),
        evidence_coverage=_divide(supported_claims, claims),
        tool_success_rate=_measure_tool_success(run),
        steps_efficiency=_divide(1, len(work)) if knows_steps else None,
        soft_score=_compute_soft_score(run, len(work)) if knows_steps else None,
        node_count=len({step.name for step in work}) if knows_steps else None,
        loops_detected=len(run.loops),
        loop_nodes=list({loop.steps[0].name: None for loop in run.loops}),
        failure_attribution=run.final_state.stage if run.final_state and not success else None,
        has_memory_recall=mechanisms["memory_recall"],
        has_reflection=mechanisms["reflection"],
        has_conflict_correction=mechanisms["conflict_correction"],
        has_code_execution=mechanisms["code_execution"],
    )
    if sharing := read_sharing_report(run):
        shared = [call for call in model_calls if call.attributes.get(SHARED)]
        card.same_requests, card.shared_model_calls = sharing.same_requests, len(shared)
        card.shared_cost_usd = sharing.user_cost_usd + sum((c.cost_usd or 0 for c in shared), 0.0)
        if shared:  # how long the model would have taken is unknown
            card.duration_s = None
    if run.scores:
        _add_scores(card, run)
    if success is False and (cause := run.stored_evaluations.get(CAUSE)):
        _add_judged_cause(card, cause, run, rules)
    if (search := run.stored_evaluations.get(BISECT)) and search.verdict == "found":
        card.decisive_step = {step.span_id: step.number for step in run.steps}.get(
            search.at_span or ""
        )
    card.passed = card.decide_passed(run.recorded_pass)
    if run.reviews:
        _add_review(card, run)
    card.first_deviation = card.find_first_deviation()
    return card


def _add_scores(card: Card, run: RunContext) -> None:
    for name, score in run.scores.items():
        card.scores[name] = score.value
        if score.reason:
            card.score_reasons[name] = score.reason
        if not score.higher_is_better:
            card.lower_is_better.append(name)
        if score.is_imported:
            card.imported_scores.append(name)


def _add_review(card: Card, run: RunContext) -> None:
    """The findings were made without the review, so it hides none of them."""
    card.drawn_ns = find_draw_time(run)
    if (review := run.review) is None:
        return
    before = AutomaticVerdict(card.success, card.success_source, card.passed, card.completion)
    card.review, card.before_review = review, before
    card.success, card.success_source = review.passed, "review"
    if review.passed != before.success:
        card.completion = float(review.passed)
    # A record that fails a run whose task was done says that it broke a rule.
    card.passed = card.decide_passed(run.recorded_pass if before.success else None)


def _list_error_messages(run: RunContext, work: Sequence[Step]) -> list[str]:
    """Leave out commands, which `failed_commands` has, and refused approvals."""
    failed = [s for s in work if s.ok is False and s.kind != "approval" and not s.command_argument]
    named = [("model" if step.kind == "model" else step.name, step) for step in failed]
    messages = [f"{name}: {describe_error(step)}" for name, step in named]
    if run.crashed and run.spans and run.spans[0].error_message:
        crash = describe_error(run.spans[0])
        if not any(message.endswith(crash) for message in messages):
            messages.append(f"agent: {crash}")
    return messages


def _add_judged_cause(card: Card, cause: StoredEvaluation, run: RunContext, rules: RuleSet) -> None:
    step = next((step for step in run.steps if step.span_id == cause.at_span), None)
    if step is None:
        return
    if rule := rules.get(cause.verdict or ""):
        message = cause.reason or "the judge's reason has been pruned"
        finding = CardFinding.from_rule(
            rule, message, step=step.number, span_id=step.span_id, by_model=True
        )
        card.findings = sorted([*card.findings, finding], key=CardFinding.sort_key)
    # Only where the card shows that a model took part, so its guess cannot pass for a rule's.
    shows_model = rule or card.success_source == "judge"
    if shows_model and step.kind == "node" and run.final_state and not run.final_state.failures:
        card.failure_attribution = run.suite.stages.find_stage(step.name) or step.name


def _has_error(findings: Sequence[CardFinding]) -> bool:
    return "error" in [finding.severity for finding in findings]


def _divide(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole else None


def _collect_labels(run: RunContext, attributes: Iterable[str]) -> dict[str, str]:
    """What the run says about itself wins over what its case says."""
    labels = {
        "task_type": run.case.task_type,
        "difficulty": run.case.difficulty,
        "model": None,  # so that it is listed here, and not last
        "session": run.session,
        **run.labels,
    }
    for name in attributes:
        if labels.get(name) is None:
            value = run.attribute(name)
            labels[name] = as_text(run.attribute(PREFIX + name) if value is None else value)
    return {name: value for name, value in labels.items() if value}


def _list_models(run: RunContext, model_calls: Iterable[Step]) -> list[str]:
    """A log whose calls name no model may still name one for the whole run."""
    named = {call.model: None for call in model_calls if call.model}
    return list(named or filter(None, [run.labels.get("model")]))


def _name_failed_commands(failed_calls: Iterable[Step]) -> list[str]:
    """Leave out look-ups, or a `grep` that finds nothing would be the commonest failure."""
    return [
        name
        for call in failed_calls
        if not all(command.is_read_only for command in list_commands(call))
        and (name := name_failed_command(call))
    ]


def _can_show_failures(calls: Sequence[Step]) -> bool:
    """Return False if there are results, but none says how its command, or else its call, ended."""
    commands = [call for call in calls if call.coding_tool == "shell"]
    ended = [call.ok for call in commands or calls if call.ok is not None or call.output_digest]
    return not ended or True in ended


def _sum_tokens(
    agent_totals: Sequence[Span], model_calls: Sequence[Step]
) -> tuple[int | None, int | None, int | None]:
    """Return the input, cached and output tokens. One unknown count makes its total unknown."""
    billed = agent_totals or [call for call in model_calls if call.billed]
    # Some libraries leave out a cached count of 0, so a missing one is skipped.
    cached = [call.cached_tokens for call in billed if call.cached_tokens is not None]
    return (
        sum_if_known([call.input_tokens for call in billed]),
        sum(cached) if cached else None,
        sum_if_known([call.output_tokens for call in billed]),
    )


def sum_if_known(amounts: Sequence[_Amount | None]) -> _Amount | None:
    """Return the sum, or None if there is no amount or one is unknown."""
    return sum(filter(None, amounts)) if amounts and None not in amounts else None


def _count_by_name(calls: Iterable[Step]) -> dict[str, int]:
    counts: dict[str, int] = {}
    for call in calls:
        counts[call.name] = counts.get(call.name, 0) + 1
    return counts


def _count_futile_retries(failed_calls: Iterable[Step]) -> int:
    """Count the calls that were refused after the same call had already been refused."""
    refused = [
        (call.name, call.input_digest)
        for call in failed_calls
        if call.error_code in ("PERMISSION_DENIED", "BLOCKED") and call.input_digest
    ]
    return len(refused) - len(set(refused))


def _measure_completion(
    run: RunContext, acceptance: Mapping[str, bool | None], success: bool | None
) -> float | None:
    """Return the share of the task that was done, by the most detailed evidence there is."""
    if success is not False:
        return 1.0 if success else None
    if any(result is not None for result in acceptance.values()):
        return sum(result is True for result in acceptance.values()) / len(acceptance)
    if run.reward:
        return max(run.reward, 0.0)
    if run.path and run.path.ok is False and (due := run.path.calls_due + run.path.says_due):
        unmet = sum(each.kind in ("missing", "arguments") for each in run.path.mismatches)
        return max(1 - (unmet + len(run.path.missing_statements)) / due, 0.0)
    return 0.0


def _measure_tool_success(run: RunContext) -> float | None:
    """Return the share of calls with a known outcome that worked."""
    if run.final_state and not run.tool_calls:  # in a step log, the tools are the retrieval nodes
        find_stage = run.suite.stages.find_stage
        failed = sum(find_stage(node.name) == "retrieval" for node in run.final_state.failures)
        total = sum(find_stage(node.name) == "retrieval" for node in run.steps)
    else:
        failed = len(run.failed_calls)
        total = len([call for call in run.tool_calls if call.ok is not None])
    return _divide(total - failed, total)


def _compute_soft_score(run: RunContext, steps: int) -> float | None:
    """Return the share of steps that were not redundant, less up to half for the budget used."""
    if not steps:
        return None
    score = 1.0
    if run.repeats or run.loops:
        redundant = {step.number for step in run.repeats}
        redundant.update(step.number for loop in run.loops for step in loop.steps[1:])
        score -= len(redundant) / steps
    budget = run.case.budget
    if budget.max_cost or budget.max_steps:
        used = max(
            _divide(run.cost_usd, budget.max_cost) or 0, _divide(steps, budget.max_steps) or 0
        )
        score *= 1 - min(used, 1) / 2
    return score
