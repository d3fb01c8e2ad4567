"""Every metric, declared once, as SQL on the results table.

To add one, add a `Metric` to `METRICS`. It then shows in the summary, in each slice and in
`compare` and, if it is a `headline`, in the text of `eval` and on the report's overview.
"""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Final, Literal

Unit = Literal["rate", "usd", "seconds", "count", "number"]


@dataclass(frozen=True)
class Metric:
    """One figure on a set of runs. Its SQL reads the fields of `Card`, and NULL means unknown.

    It takes one of three forms:

    - An aggregate: `sql` alone, such as `sum(tool_calls)`.
    - A ratio: `sql` and `per` are amounts of one run (true counts as 1), and each is summed over
      the runs where both are known. It gets an interval. With the unit "rate" it must lie between
      0 and 1, and is also listed under `rates`.
    - A percentile: `sql` is an amount of one run, and `percentile` is between 0 and 1.
    """

    name: str  # its key in the summary
    title: str
    unit: Unit
    sql: str
    _: KW_ONLY
    per: str | None = None
    percentile: float | None = None
    needs: str | None = None  # it is unknown unless some run meets this condition
    higher_is_better: bool | None = None  # None if neither direction is better
    headline: bool = False
    if_unknown: str = "no outcome known"  # what the report says when no run counts towards it


_COUNTS: Final = (
    Metric("runs", "Runs", "count", "count(*)"),
    Metric("cases", "Cases", "count", "count(DISTINCT case_key)"),
    Metric("successes", "Successes", "count", "count(*) FILTER (success)"),
    Metric("passed", "Passed", "count", "count(*) FILTER (passed)"),
    Metric("failed", "Failed", "count", "count(*) FILTER (NOT passed)"),
    Metric("unknown", "Neither passed nor failed", "count", "count(*) - count(passed)"),
    Metric("errored", "Lost to the infrastructure", "count", "count(errored)"),
    Metric("incomplete", "Incomplete runs", "count", "count(*) FILTER (NOT complete)"),
    Metric(
        "rule_crashes",
        "Rule crashes",
        "count",
        "coalesce(sum(len([1 FOR finding IN unchecked IF finding.crashed])), 0)",
    ),
    Metric(
        "safety_violations", "Safety violations", "count", "coalesce(sum(safety_violations), 0)"
    ),
    Metric("model_calls", "Model calls", "count", "sum(model_calls)"),
    Metric("tool_calls", "Tool calls", "count", "sum(tool_calls)"),
    Metric("failed_tool_calls", "Failed tool calls", "count", "sum(failed_tool_calls)"),
    Metric("input_tokens", "Input tokens", "count", "sum(input_tokens)"),
    Metric("cached_tokens", "Cached tokens", "count", "sum(cached_tokens)"),
    Metric("output_tokens", "Output tokens", "count", "sum(output_tokens)"),
    Metric("user_turns", "Turns of the user", "count", "sum(user_turns)"),
    Metric("users_cut_off", "Users cut off", "count", "count(*) FILTER (user_cut_off)"),
    Metric("users_failed", "Users whose model failed", "count", "count(*) FILTER (user_failed)"),
    Metric("user_input_tokens", "Input tokens of the user", "count", "sum(user_input_tokens)"),
    Metric("user_output_tokens", "Output tokens of the user", "count", "sum(user_output_tokens)"),
    Metric("user_cost_usd", "Cost of the user", "usd", "sum(user_cost_usd)"),
    Metric("rated", "Rated by users", "count", "count(rating)"),
    Metric("bad_ratings", "Bad ratings", "count", "count(*) FILTER (rating < 0)"),
    Metric("reviewed", "Reviewed", "count", "count(review)"),
    Metric("costed_runs", "Runs with a known cost", "count", "count(cost_usd)"),
)

# In the order of the report's overview.
_HEADLINES: Final = (
    Metric(
        "success_rate",
        "Success",
        "rate",
        "success IS TRUE",
        per="1",
        needs="success IS NOT NULL",
        higher_is_better=True,
        headline=True,
    ),
    Metric(
        "cost_per_success",
        "Cost per success",
        "usd",
        "cost_usd",
        per="success IS TRUE",
        higher_is_better=False,
        headline=True,
        if_unknown="no cost known",
    ),
    Metric(
        "p95_duration_s",
        "P95 duration",
        "seconds",
        "duration_s",
        percentile=0.95,
        higher_is_better=False,
        headline=True,
    ),
    Metric(
        "tool_error_rate",
        "Tool errors",
        "rate",
        "failed_tool_calls",
        per="tool_calls",
        higher_is_better=False,
        headline=True,
        if_unknown="no tool calls",
    ),
    Metric(
        "takeover_rate",
        "Taken over",
        "rate",
        "takeover",
        per="1",
        higher_is_better=False,
        headline=True,
    ),
    Metric(
        "budget_exhaustion_rate",
        "Out of budget",
        "rate",
        "budget_exhausted",
        per="1",
        higher_is_better=False,
        headline=True,
    ),
    Metric(
        "safety_block_rate",
        "Safety blocks",
        "rate",
        "intercepted_actions > 0",
        per="tool_calls IS NOT NULL OR intercepted_actions > 0",
        higher_is_better=False,
        headline=True,
    ),
    Metric(
        "undo_rate",
        "Undone by user",
        "rate",
        "undone IS TRUE",
        # Our SDK could have recorded an undo wherever it could record a takeover.
        per="undone IS NOT NULL OR takeover IS NOT NULL",
        higher_is_better=False,
        headline=True,
    ),
    Metric(
        "bad_rating_rate",
        "Rated bad",
        "rate",
        "rating < 0",
        per="1",
        higher_is_better=False,
        headline=True,
        if_unknown="no ratings",
    ),
)

_OUTCOMES: Final = (
    Metric(
        "pass_rate",
        "Pass rate",
        "rate",
        "passed IS TRUE",
        per="1",
        needs="passed IS NOT NULL",
        higher_is_better=True,
    ),
    Metric(
        "partial_completion", "Completion", "rate", "completion", per="1", higher_is_better=True
    ),
    Metric("mean_rating", "Mean rating", "number", "favg(rating)", higher_is_better=True),
    Metric(
        "success_after_takeover",
        "Success after a takeover",
        "rate",
        "success IS TRUE",
        per="takeover",
        higher_is_better=True,
    ),
    Metric(
        "safety_violation_rate",
        "Unsafe runs",
        "rate",
        "safety_violations > 0",
        per="tool_calls IS NOT NULL OR safety_violations > 0",
        higher_is_better=False,
    ),
    Metric(
        "interception_rate",
        "Dangerous calls blocked",
        "rate",
        "intercepted_actions",
        per="dangerous_actions",
        higher_is_better=True,
    ),
)

_PROCESS: Final = (
    Metric(
        "tool_selection_accuracy",
        "Right tools",
        "rate",
        "right_tools",
        per="tools_judged",
        higher_is_better=True,
    ),
    Metric(
        "argument_validity",
        "Valid arguments",
        "rate",
        "valid_arguments",
        per="arguments_checked",
        higher_is_better=True,
    ),
    Metric(
        "repeated_action_rate",
        "Repeated calls",
        "rate",
        "repeated_actions",
        per="tool_calls",
        higher_is_better=False,
    ),
    Metric(
        "idle_replan_rate",
        "Idle replans",
        "rate",
        "idle_replans",
        per="replans",
        higher_is_better=False,
    ),
    Metric(
        "evidence_coverage",
        "Supported claims",
        "rate",
        "supported_claims",
        per="claims",
        higher_is_better=True,
    ),
    Metric(
        "loop_rate",
        "Loops",
        "rate",
        "loops_detected > 0",
        per="tool_calls IS NOT NULL OR loops_detected > 0",
        higher_is_better=False,
    ),
)

_EFFICIENCY: Final = (
    Metric(
        "steps_efficiency",
        "Step efficiency",
        "number",
        "favg(steps_efficiency)",
        higher_is_better=True,
    ),
    Metric("soft_score", "Soft score", "number", "favg(soft_score)", higher_is_better=True),
    Metric("cost_usd", "Cost", "usd", "fsum(cost_usd)", higher_is_better=False),
    Metric(
        "wasted_cost",
        "Cost of failed runs",
        "usd",
        # With no failure it is 0, provided that costs are known at all.
        """if(bool_or(NOT success),
              fsum(cost_usd) FILTER (NOT success),
              0 * max(cost_usd) FILTER (success))""",
        higher_is_better=False,
    ),
    Metric(
        "tokens_per_success",
        "Tokens per success",
        "number",
        "input_tokens::DOUBLE + output_tokens",
        per="success IS TRUE",
        higher_is_better=False,
    ),
    Metric(
        "steps_per_success",
        "Steps per success",
        "number",
        "total_steps",
        per="success IS TRUE",
        higher_is_better=False,
    ),
    Metric("p95_cost_usd", "P95 cost", "usd", "cost_usd", percentile=0.95, higher_is_better=False),
    Metric(
        "p50_duration_s",
        "P50 duration",
        "seconds",
        "duration_s",
        percentile=0.5,
        higher_is_better=False,
    ),
    Metric(
        "p50_steps", "P50 steps", "number", "total_steps", percentile=0.5, higher_is_better=False
    ),
    Metric(
        "p95_steps", "P95 steps", "number", "total_steps", percentile=0.95, higher_is_better=False
    ),
)

METRICS: Final = (*_COUNTS, *_HEADLINES, *_OUTCOMES, *_PROCESS, *_EFFICIENCY)
HEADLINE_METRICS: Final = tuple(metric for metric in METRICS if metric.headline)
