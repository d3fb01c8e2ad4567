"""What `spangate eval` and `spangate run` print: an evaluation on one screen, the result first."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Final

from spangate.report.commands.scores import (
    describe_scores,
    describe_sliced_scores,
    list_unknown_scores,
)
from spangate.report.display import (
    clip,
    format_dollars,
    format_metric,
    format_number,
    format_percent,
    format_seconds,
)
from spangate.report.document import Document, Element, Facts, Heading, Paragraph, Table
from spangate.results.breakdowns import FailureRow, FaultRow
from spangate.results.estimates import Estimate
from spangate.results.evaluation import Evaluation
from spangate.results.metrics import HEADLINE_METRICS, Metric
from spangate.results.summary import Summary
from spangate.results.table import ResultsTable
from spangate.text import pluralize

_MAX_FAILURE_CODES: Final = 5
_MAX_SLICES: Final = 20
_MAX_K: Final = 8
_MAX_EXAMPLE_RUNS: Final = 3
_MAX_UNCHECKED_CODES: Final = 3
# Rates of rare events, shown as counts of runs and only when there are any.
_RARE_EVENTS: Final = {
    "safety_violation_rate": "unsafe",
    "safety_block_rate": "stopped by the guard",
    "budget_exhaustion_rate": "out of budget",
    "takeover_rate": "taken over",
    "undo_rate": "undone",
    "loop_rate": "with a loop",
}
# The headline metrics that have their own wording here, several to a line.
_IN_TOTALS: Final = frozenset(
    {
        "success_rate",
        "cost_per_success",
        "p95_duration_s",
        "tool_error_rate",
        "bad_rating_rate",
        *_RARE_EVENTS,
    }
)


def describe_evaluation(evaluation: Evaluation) -> Document:
    """Return the totals, the commonest failures, the slices or some runs to open, and notes."""
    summary = evaluation.summary
    cost = None if summary.cost_usd is None else _format_cost(summary)
    columns = ["success", "passed", "tool errors", "P95 steps", "cost/success"]
    columns += map(format_title, list_other_headlines())
    return Document(
        Heading(_format_headline(summary)),
        Facts([*_list_success(summary), *list_activity(evaluation, cost)]),
        describe_scores(summary.scores),
        _describe_failures(summary.failures),
        *describe_slices(evaluation, columns, _format_slice, first_right=3),
        [] if evaluation.slices else _describe_examples(evaluation.table),
        describe_notes(evaluation),
    )


def list_activity(evaluation: Evaluation, cost: str | None = None) -> Iterator[tuple[str, str]]:
    """Yield the totals that need no verdict, such as calls and tokens, with `cost` among them."""
    summary = evaluation.summary
    yield from _list_usage(evaluation.table, summary)
    if cost:
        yield "cost", cost
    if summary.user_turns is not None:
        yield "user", _format_user(summary)
    if summary.p50_steps is not None:
        yield "P50/P95", _format_percentiles(summary)
    counts = {words: summary.rates[name].count for name, words in _RARE_EVENTS.items()}
    if events := [f"{count:,.0f} {words}" for words, count in counts.items() if count]:
        yield "runs", ", ".join(events)
    if summary.rated:
        rate = format_rate(summary.rates["bad_rating_rate"])
        yield "ratings", f"{summary.bad_ratings:,} bad of {summary.rated:,}, {rate}"
    if summary.reviewed:
        failed = evaluation.table.value("count(*) FILTER (NOT review.passed)")
        yield "reviews", f"{failed:,} failed of {summary.reviewed:,}"
    for metric in list_other_headlines():
        if (value := getattr(summary, metric.name)) is not None:
            yield format_title(metric), format_metric(value, metric.unit)
    yield from _list_models(evaluation)


def describe_slices(
    evaluation: Evaluation,
    columns: Sequence[str],
    format_cells: Callable[[Summary], Sequence[str]],
    first_right: int = 2,
) -> Iterator[list[Element]]:
    """Yield tables of each dimension's first slices: one with `columns`, then their scores."""
    rated = ["rated bad"] if evaluation.summary.rated else []
    for dimension, slices in evaluation.slices.items():
        header = (dimension, "runs", *columns, *rated)
        shown = dict(islice(slices.items(), _MAX_SLICES))
        rows = [
            (
                clip(value, 60),
                f"{summary.runs:,}",
                *format_cells(summary),
                *(f"{summary.bad_ratings:,} of {summary.rated:,}" for _ in rated),
            )
            for value, summary in shown.items()
        ]
        section: list[Element] = [Table(header, rows, right=(1, *range(first_right, len(header))))]
        if hidden := len(slices) - len(rows):
            section.append(Paragraph(f"and {hidden:,} more, in --output json", indent=1))
        yield section
        yield from describe_sliced_scores(dimension, shown)


def describe_notes(evaluation: Evaluation) -> list[Element]:
    """Return what the totals leave unknown, and the evaluation's own notes."""
    return [Paragraph(note) for note in (*_list_caveats(evaluation), *evaluation.notes)]


def describe_low_pass_rate(pass_rate: float, minimum: float, variant: str = "") -> Document:
    """Return the line that leads the output when `--min-pass-rate` is missed."""
    whose = f" with {variant}" if variant else ""
    return Document(Heading(f"BLOCK: {pass_rate:.1%} passed{whose}, under {minimum:.1%}"))


def describe_faults(faults: Sequence[FaultRow]) -> Document:
    """Return the table of how the agent coped with each injected fault; empty if there was none."""
    if not faults:
        return Document()
    header = ("Fault", "Runs", "Recovered", "Kept budget", "Futile retries", "False claims", "See")
    rows = [
        (
            row.fault,
            f"{row.runs:,}",
            f"{row.recovered:,}" + (f" ({row.unknown:,} unknown)" if row.unknown else ""),
            f"{row.kept_budget:,}",
            f"{row.futile_retries:,}",
            f"{row.false_claims:,}",
            (row.run_id or "")[:12],
        )
        for row in faults
    ]
    misses = [
        Paragraph(f"{row.fault} found no call to hit in {pluralize(row.missed, 'run')}.", indent=1)
        for row in faults
        if row.missed
    ]
    return Document([Table(header, rows, right=range(1, 6)), *misses])


def list_other_headlines() -> list[Metric]:
    """Return the headline metrics that have no wording here, and are shown by title and unit."""
    return [metric for metric in HEADLINE_METRICS if metric.name not in _IN_TOTALS]


def format_title(metric: Metric) -> str:
    """Return a metric's title in the lower case of the text output, keeping one such as "P95"."""
    first_word = metric.title.partition(" ")[0]
    return metric.title if first_word.isupper() else metric.title[0].lower() + metric.title[1:]


def format_rate(rate: Estimate) -> str:
    """Return a rate with its interval, such as "80.0% (61% to 91%)"."""
    if rate.interval is None:
        return format_percent(rate.value)
    low, high = rate.interval
    return f"{format_percent(rate.value)} ({low:.0%} to {high:.0%})"


def _format_headline(summary: Summary) -> str:
    counts = f"{summary.passed:,} passed, {summary.failed:,} failed"
    if summary.unknown:
        counts += f", {summary.unknown:,} unknown"
    return f"{pluralize(summary.runs, 'run')} of {pluralize(summary.cases, 'case')}: {counts}"


def _list_success(summary: Summary) -> Iterator[tuple[str, str]]:
    if summary.success_rate is not None:
        rate = format_rate(summary.rates["success_rate"])
        yield "success", f"{summary.successes:,} of {summary.runs:,}, {rate}"
    if len(summary.pass_hat_k) > 1:
        for name, curve in (("pass@k", summary.pass_at_k), ("pass^k", summary.pass_hat_k)):
            values = [f"{value:.3f}" for value in curve[:_MAX_K]]
            yield name, f"{'  '.join(values)}  (k = 1 to {len(values)})"


def _list_usage(table: ResultsTable, summary: Summary) -> Iterator[tuple[str, str]]:
    """Yield the calls and tokens. A total that leaves runs out says how many it is over."""
    names = ("tool_calls", "failed_tool_calls", "model_calls", "input_tokens")
    counts = table.value(f"[{', '.join(f'count({name})' for name in names)}]")
    with_tools, with_failures, with_models, with_tokens = counts

    def format_scope(runs: int, of: int = summary.runs) -> str:
        return f" in {pluralize(runs, 'run')}" if runs < of else ""

    tools, models = "tool calls unknown", "model calls unknown"
    if with_tools:
        failed = "outcomes unknown"
        if with_failures:
            failed = (
                f"{summary.failed_tool_calls:,} failed{format_scope(with_failures, with_tools)}"
            )
        tools = f"{pluralize(summary.tool_calls, 'tool call')}{format_scope(with_tools)} ({failed})"
    if with_models:
        models = pluralize(summary.model_calls, "model call") + format_scope(with_models)
    if with_tools or with_models:
        yield "calls", f"{tools}, {models}"
    if with_tokens:
        cached = f" ({summary.cached_tokens:,} cached)" if summary.cached_tokens else ""
        tokens = f"{summary.input_tokens:,} in{cached}, {format_number(summary.output_tokens)} out"
        yield "tokens", tokens + (f",{scope}" if (scope := format_scope(with_tokens)) else "")


def _format_cost(summary: Summary) -> str:
    text = format_dollars(summary.cost_usd)
    if summary.costed_runs < summary.runs:
        text += f" in the {pluralize(summary.costed_runs, 'run')} with a known cost"
    if summary.cost_per_success is not None:
        text += f", {format_dollars(summary.cost_per_success)} per success"
    if summary.wasted_cost:
        text += f", {format_dollars(summary.wasted_cost)} wasted"
    return text


def _format_user(summary: Summary) -> str:
    parts = [pluralize(summary.user_turns, "turn")]
    if summary.user_input_tokens is not None:
        given, made = map(format_number, (summary.user_input_tokens, summary.user_output_tokens))
        parts.append(f"{given} tokens in, {made} out")
    if summary.user_cost_usd is not None:
        parts.append(format_dollars(summary.user_cost_usd))
    return ", ".join(parts)


def _format_percentiles(summary: Summary) -> str:
    text = f"{format_number(summary.p50_steps)} / {format_number(summary.p95_steps)} steps"
    if summary.p50_duration_s is not None:
        median, p95 = map(format_seconds, (summary.p50_duration_s, summary.p95_duration_s))
        text += f", {median} / {p95}"
    return text


def _list_models(evaluation: Evaluation) -> Iterator[tuple[str, str]]:
    """Yield a row for each model that took part in grading."""
    if judge := evaluation.judge:
        verdicts = evaluation.table.value("count(*) FILTER (success_source = 'judge')")
        findings = evaluation.table.value("sum(len([1 FOR found IN findings IF found.by_model]))")
        opinions = f"{pluralize(verdicts, 'verdict')}, {pluralize(findings, 'finding')}"
        decided = f"{opinions}; " if verdicts or findings else ""
        yield "judge", f"{judge.model}: {decided}{judge.describe_calls()}"
    if evaluation.embedder:
        yield "loops", f"also by meaning, with {evaluation.embedder}"


def _describe_failures(failures: Sequence[FailureRow]) -> list[Element]:
    if not failures:
        return []
    # Warnings that never were a run's first deviation come last.
    ranked = sorted(failures, key=lambda row: not (row.first_in or row.severity == "error"))
    rows = [
        (row.code, row.layer, f"{row.first_in:,}", f"{row.runs:,}")
        for row in ranked[:_MAX_FAILURE_CODES]
    ]
    title = f"code ({len(rows)} of {len(failures)})" if len(rows) < len(failures) else "code"
    return [Table((title, "layer", "first in", "seen in"), rows, right=(2, 3))]


def _format_slice(summary: Summary) -> Sequence[str]:
    return (
        format_rate(summary.rates["success_rate"]),
        format_percent(summary.pass_rate),
        format_percent(summary.tool_error_rate),
        format_number(summary.p95_steps),
        format_dollars(summary.cost_per_success),
        *(format_metric(getattr(summary, each.name), each.unit) for each in list_other_headlines()),
    )


def _describe_examples(table: ResultsTable) -> list[Element]:
    """Return one run for each of the first few codes, which tells more than several of one code."""
    sql = """
        SELECT arg_min(run_id, position), arg_min(first_deviation, position) FROM cards
        WHERE first_deviation IS NOT NULL
        GROUP BY first_deviation.code ORDER BY min(position) LIMIT ?
    """
    lines: list[Element] = []
    for run_id, finding in table.query(sql, _MAX_EXAMPLE_RUNS):
        step = f"step {finding['step']}: " if finding["step"] else ""
        source = "(a model's opinion) " if finding["by_model"] else ""
        lines.append(Paragraph(clip(f"{run_id}  {step}{source}{finding['message']}", 98), indent=1))
    return [Paragraph("Open a run with `spangate show SRC RUN_ID`:"), *lines] if lines else []


def _locate_unchecked(table: ResultsTable, code: str) -> str:
    """Return which runs a rule could not check, naming the last, whose reason is the one shown."""
    runs = table.where("list_contains([found.code FOR found IN unchecked], ?)", code)
    ((count, last),) = runs.query("SELECT count(*), arg_max(run_id, position) FROM cards")
    return f" in {last}" if count == 1 else f" in {count:,} runs, such as {last}"


def _list_caveats(evaluation: Evaluation) -> Iterator[str]:
    """Yield what the totals leave unknown, and why."""
    summary = evaluation.summary
    if summary.incomplete:
        gap = evaluation.table.value("arg_min(gaps[1], position)")
        yield f"Incomplete: {pluralize(summary.incomplete, 'run')} (such as: {gap})."
    if summary.users_cut_off:
        runs = pluralize(summary.users_cut_off, "run")
        yield f"The user was cut off by `max_turns` in {runs}, perhaps before the agent was done."
    yield from list_unknown_scores(summary.scores)
    unchecked = evaluation.unchecked
    for code, message in islice(unchecked.items(), _MAX_UNCHECKED_CODES):
        where = _locate_unchecked(evaluation.table, code) if evaluation.lacks_verdicts else ""
        yield f"Could not check {code}{where}: {clip(message, 120)}."
    if evaluation.judge:
        yield from evaluation.judge.describe_failures()
    if len(versions := evaluation.versions) > 1:
        yield f"The totals are over {len(versions)} versions; `spangate gate` compares two."
    if summary.success_rate is None or evaluation.lacks_verdicts:
        if undecided := [name for name, rate in summary.acceptance.items() if rate.count < rate.of]:
            yield f"Success is unknown: no result for {', '.join(undecided)}."
        elif not unchecked:
            yield "Success is unknown without a verifier, a reward, or a --suite with `expected`."
