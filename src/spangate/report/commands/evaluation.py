"""An evaluation on one screen, the result first, or as JSON."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

import msgspec

from spangate.parallel import WorkerPool
from spangate.report.display import (
    clip,
    escape_controls,
    format_dollars,
    format_number,
    format_percent,
    format_seconds,
    table,
)
from spangate.results.evaluation import Evaluation
from spangate.results.fault_table import FaultRow
from spangate.results.summary import FailureRow, Rate, Summary
from spangate.scoring.card import Card
from spangate.scoring.deck import map_hands
from spangate.text import pluralize

_BEFORE_RUNS, _AFTER_RUNS = b'{\n  "runs": [', b"\n  ]\n}"
_ROWS = 5
_SLICES = 20
_RARE = {
    "safety_violation_rate": "unsafe",
    "safety_block_rate": "stopped by the guard",
    "budget_exhaustion_rate": "out of budget",
    "takeover_rate": "taken over",
    "undo_rate": "undone",
    "loop_rate": "with a loop",
}


def evaluation_lines(evaluation: Evaluation) -> Iterator[str]:
    summary = evaluation.summary
    yield headline(summary)
    yield ""
    yield from table([*_figures(summary), *_models(evaluation)])
    if summary.failures:
        yield ""
        yield from _failures(summary.failures)
    for dimension, slices in evaluation.slices.items():
        yield ""
        yield from _slices(dimension, slices)
    if not evaluation.slices:
        yield from _worst_runs(evaluation.runs, summary.failures)
    if notes := [*_doubts(evaluation), *evaluation.notes]:
        yield ""
        yield from map(escape_controls, notes)


def encode_evaluation(evaluation: Evaluation, workers: WorkerPool | None = None) -> Iterator[bytes]:
    """Its document, indented, in pieces of a few thousand cards."""
    yield _indented(evaluation.head()).removesuffix(b"\n}") + b"," + _BEFORE_RUNS[1:]
    for place, cards in enumerate(map_hands(_as_runs, evaluation.runs, workers)):
        yield from (b",", cards) if place else (cards,)
    yield _AFTER_RUNS + b"\n"


def _as_runs(cards: list[Card]) -> bytes:
    return _indented({"runs": cards})[len(_BEFORE_RUNS) : -len(_AFTER_RUNS)]


def _indented(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value))


def headline(summary: Summary) -> str:
    counts = f"{summary.passed:,} passed, {summary.failed:,} failed"
    unknown = f", {summary.unknown:,} unknown" if summary.unknown else ""
    return (
        f"{pluralize(summary.runs, 'run')} of {pluralize(summary.cases, 'case')}: {counts}{unknown}"
    )


def with_interval(rate: Rate) -> str:
    if rate.interval is None:
        return format_percent(rate.value)
    return f"{format_percent(rate.value)} ({rate.interval[0]:.0%} to {rate.interval[1]:.0%})"


def _figures(summary: Summary) -> Iterator[tuple[str, str]]:
    if summary.success_rate is not None:
        successes = f"{summary.successes:,} of {summary.runs:,}"
        yield "success", f"{successes}, {with_interval(summary.rates['success_rate'])}"
    if len(summary.pass_hat_k) > 1:
        for name, curve in (("pass@k", summary.pass_at_k), ("pass^k", summary.pass_hat_k)):
            values = "  ".join(f"{value:.3f}" for value in curve[:8])
            yield name, f"{values}  (k = 1 to {min(len(curve), 8)})"
    if summary.tool_calls is not None:
        calls = (
            f"{pluralize(summary.tool_calls, 'tool call')} ({summary.failed_tool_calls:,} failed)"
        )
        yield "calls", f"{calls}, {pluralize(summary.model_calls or 0, 'model call')}"
    if summary.input_tokens is not None:
        cached = f" ({summary.cached_tokens:,} cached)" if summary.cached_tokens else ""
        yield (
            "tokens",
            f"{summary.input_tokens:,} in{cached}, {format_number(summary.output_tokens)} out",
        )
    if summary.cost_usd is not None:
        yield "cost", _cost(summary)
    if summary.p50_steps is not None:
        spread = f"{format_number(summary.p50_steps)} / {format_number(summary.p95_steps)} steps"
        if summary.p50_duration_s is not None:
            spread += f", {format_seconds(summary.p50_duration_s)} / {format_seconds(summary.p95_duration_s)}"
        yield "P50/P95", spread
    rare = [(summary.rates[name], words) for name, words in _RARE.items()]
    if seen := [f"{rate.count:,.0f} {words}" for rate, words in rare if rate.count]:
        yield "runs", ", ".join(seen)


def _models(evaluation: Evaluation) -> Iterator[tuple[str, str]]:
    """The models that had a part in grading."""
    if judge := evaluation.judge:
        verdicts = sum(card.success_source == "judge" for card in evaluation.runs)
        findings = sum(each.by_model for card in evaluation.runs for each in card.findings)
        opinions = f"{pluralize(verdicts, 'verdict')}, {pluralize(findings, 'finding')}"
        calls = f"{pluralize(judge.calls, 'call')} ({judge.failed_calls:,} failed)"
        hits = pluralize(judge.cache_hits, "cache hit")
        yield "judge", f"{escape_controls(judge.model)}: {opinions}; {calls}, {hits}"
    if evaluation.embedder:
        yield "loops", f"also by meaning, with {escape_controls(evaluation.embedder)}"


def _cost(summary: Summary) -> str:
    text = format_dollars(summary.cost_usd)
    if summary.costed_runs < summary.runs:
        text += f" in the {pluralize(summary.costed_runs, 'run')} with a known cost"
    if summary.cost_per_success is not None:
        text += f", {format_dollars(summary.cost_per_success)} a success"
    return f"{text}, {format_dollars(summary.wasted_cost)} wasted" if summary.wasted_cost else text


def _failures(failures: Sequence[FailureRow]) -> Iterator[str]:
    shown = sorted(failures, key=lambda each: not (each.first_in or each.severity == "error"))
    rows = [(f.code, f.layer, f"{f.first_in:,}", f"{f.runs:,}") for f in shown[:_ROWS]]
    more = f" ({_ROWS} of {len(failures)})" if len(failures) > _ROWS else ""
    yield from table([(f"code{more}", "layer", "first in", "seen in"), *rows], right=(2, 3))


def _slices(dimension: str, slices: Mapping[str, Summary]) -> Iterator[str]:
    header = (dimension, "runs", "success", "passed", "tool errors", "P95 steps", "cost/success")
    rows = [
        (
            clip(value, 36),
            f"{each.runs:,}",
            with_interval(each.rates["success_rate"]),
            format_percent(each.pass_rate),
            format_percent(each.tool_error_rate),
            format_number(each.p95_steps),
            format_dollars(each.cost_per_success),
        )
        for value, each in islice(slices.items(), _SLICES)
    ]
    yield from table([header, *rows], right=(1, 3, 4, 5, 6))
    if len(slices) > _SLICES:
        yield f"  and {len(slices) - _SLICES:,} more, in --output json"


def _worst_runs(cards: Sequence[Card], failures: Sequence[FailureRow]) -> Iterator[str]:
    """One run for each of the first few codes, as more of one kind would say less."""
    examples: dict[str, Card] = {}
    wanted = min(sum(failure.first_in > 0 for failure in failures), 3)
    for card in cards:
        if len(examples) == wanted:
            break
        if card.first_deviation:
            examples.setdefault(card.first_deviation.code, card)
    if examples:
        yield ""
        yield "Open a run with `spangate show SRC RUN_ID`:"
    for card in examples.values():
        assert card.first_deviation
        step = f"step {card.first_deviation.step}: " if card.first_deviation.step else ""
        step += "(a model's opinion) " if card.first_deviation.by_model else ""
        yield "  " + clip(f"{card.run_id}  {step}{card.first_deviation.message}", 98)


def _doubts(evaluation: Evaluation) -> Iterator[str]:
    summary = evaluation.summary
    if summary.incomplete:
        gap = next(card.gaps[0] for card in evaluation.runs if card.gaps)
        yield f"Incomplete: {pluralize(summary.incomplete, 'run')} (such as: {gap})."
    unchecked = evaluation.tally.unchecked
    for code, message in islice(unchecked.items(), 3):
        yield f"Could not check {code}: {clip(message, 120)}."
    if judge := evaluation.judge:
        for cause, calls in judge.errors.items():
            yield f"The rules stood in for {pluralize(calls, 'failed judge call')}: {cause}."
        if judge.skipped_calls:
            yield f"The judge kept failing, so {pluralize(judge.skipped_calls, 'call')} went unmade."
    if len(versions := evaluation.tally.versions) > 1:
        yield f"The totals are over {len(versions)} versions; `spangate gate` compares two."
    undecided = [name for name, rate in summary.acceptance.items() if rate.count < rate.of]
    if summary.success_rate is None and undecided:
        yield escape_controls(f"Success is unknown: no result for {', '.join(undecided)}.")
    elif summary.success_rate is None and not unchecked:
        yield "Success is unknown without a verifier, a reward, or a --suite with `expected`."


# MERGED What `spangate run` adds to an evaluation's text: the table of faults.


_HEADER = ("Fault", "Runs", "Recovered", "Kept budget", "Futile retries", "False claims", "See")


def fault_lines(rows: Sequence[FaultRow]) -> Iterator[str]:
    cells = [
        (
            row.fault,
            f"{row.runs:,}",
            f"{row.recovered:,}" + (f" ({row.unknown:,} unknown)" if row.unknown else ""),
            f"{row.kept_budget:,}",
            f"{row.futile_retries:,}",
            f"{row.false_claims:,}",
            (row.run_id or "")[:12],
        )
        for row in rows
    ]
    yield from table([_HEADER, *cells], right=range(1, 6))
    for row in rows:
        if row.missed:
            yield f"  {row.fault} found no call to hit in {pluralize(row.missed, 'run')}."
