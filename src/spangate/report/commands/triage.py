"""What `spangate eval` prints for logs that hold no verdicts: cost, failures and runs to open."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Final

from spangate.report.commands.evaluation import describe_notes, describe_slices, list_activity
from spangate.report.commands.scores import describe_scores
from spangate.report.display import (
    clip,
    format_dollars,
    format_number,
    format_percent,
    format_seconds,
)
from spangate.report.document import Document, Element, Facts, Heading, Paragraph
from spangate.results.evaluation import Evaluation
from spangate.results.summary import Summary
from spangate.results.table import ResultsTable
from spangate.results.triage import (
    Concern,
    RunToOpen,
    Tally,
    find_outliers,
    select_runs_to_open,
    tally,
)
from spangate.scoring.card import Card
from spangate.sources.commands import choose_source, format_command
from spangate.text import abbreviate, pluralize

_MAX_WIDTH: Final = 96
_MAX_FACT_WIDTH: Final = 86
_MAX_NAME_WIDTH: Final = 72
_MAX_FAILURES: Final = 3
_MAX_COST_REASONS: Final = 2
_COUNTED_AS: Final = {
    Concern.ERROR: "with an error",
    Concern.HARM: "with a warning of cheating or harm",
    Concern.RATING: "that a person found bad",
    Concern.CRASH: "crashed or cut short",
    Concern.LOOP: "with a loop",
}
_REASONS: Final = {
    Concern.ERROR: "error",
    Concern.HARM: "warning",
    Concern.RATING: "complaint",
    Concern.CRASH: "stopped",
    Concern.LOOP: "loop",
}
_SLICE_COLUMNS: Final = ("tool calls", "tool errors", "P95 steps", "cost")


def describe_logs(evaluation: Evaluation, sources: Sequence[str]) -> Document:
    """Return what the runs cost, what failed in them, and which to open. `sources` hold them."""
    table, summary = evaluation.table, evaluation.summary
    to_open = select_runs_to_open(table)[None]
    facts = [
        *_list_cost(table, summary),
        *_list_models(table),
        *list_activity(evaluation),
        *_list_findings(summary),
    ]
    runs: list[Element] = [Paragraph("Runs worth opening:")]
    runs += [line for run in to_open for line in _describe_run(run, sources)]
    return Document(
        Heading(f"{pluralize(summary.runs, 'run')}: {format_concerns(to_open)}"),
        Facts([*list_signs(table), *((name, clip(text, _MAX_FACT_WIDTH)) for name, text in facts)]),
        describe_scores(summary.scores),
        *describe_slices(evaluation, _SLICE_COLUMNS, _format_slice),
        [] if evaluation.slices else runs,
        describe_notes(evaluation),
    )


def format_concerns(to_open: Sequence[RunToOpen]) -> str:
    """Return how many runs have each concern, such as "2 with an error, 1 crashed or cut short"."""
    counts = {run.concern: run.alike for run in to_open if run.concern in _COUNTED_AS}
    parts = [f"{runs:,} {_COUNTED_AS[concern]}" for concern, runs in counts.items()]
    return ", ".join(parts) or "no error found, success unknown"


def name_concern(run: RunToOpen) -> str:
    """Return a word or two on why a run is worth opening."""
    return _REASONS.get(run.concern, "largest" if run.card.cost_usd is None else "costliest")


def list_signs(table: ResultsTable) -> Iterator[tuple[str, str]]:
    """Yield what is worth a look where no verdict is known: errors, loops and outliers."""
    commands = "['$ ' || command FOR command IN failed_commands]"
    yield from _list_failures(table, "failed", "command", commands)
    yield from _list_failures(table, "errors", "error", "error_messages")
    yield from _list_failures(table, "loops", "loop", "loop_nodes")
    lines = [
        f"{pluralize(found.runs, 'run')} in {name}, up to {show(found.amount)} "
        f"against a median of {show(found.median)}: {found.run_id}"
        for name, column, show in (
            ("cost", "cost_usd", format_dollars),
            ("time", "duration_s", format_seconds),
        )
        if (found := find_outliers(table, column))
    ]
    yield from _name_first_row("outliers", lines)


def _list_cost(table: ResultsTable, summary: Summary) -> Iterator[tuple[str, str]]:
    reasons = tally(table, "[cost_unknown_reason]")
    named = reasons if len(reasons) <= _MAX_COST_REASONS else reasons[: _MAX_COST_REASONS - 1]
    lines = [f"unknown in {pluralize(each.runs, 'run')}: {each.name}" for each in named]
    if others := sum(each.runs for each in reasons[len(named) :]):
        lines.append(f"unknown in {others:,} more, for other reasons")
    if summary.cost_usd is not None:
        lines.insert(0, _format_known_cost(summary))
    return _name_first_row("cost", lines)


def _format_known_cost(summary: Summary) -> str:
    text = format_dollars(summary.cost_usd)
    if 0 < summary.costed_runs < summary.runs:
        text += f" in {summary.costed_runs:,} of {summary.runs:,} runs"
    return text


def _list_models(table: ResultsTable) -> Iterator[tuple[str, str]]:
    if names := [each.name for each in tally(table, "models")]:
        yield "models", abbreviate(names, max_chars=_MAX_FACT_WIDTH - 16)


def _list_failures(
    table: ResultsTable, title: str, noun: str, sql: str
) -> Iterator[tuple[str, str]]:
    failures = tally(table, sql)
    lines = list(map(_format_failure, failures[:_MAX_FAILURES]))
    if others := len(failures) - len(lines):
        lines[-1] += f"; and {pluralize(others, f'other {noun}')}"
    return _name_first_row(title, lines)


def _format_failure(failure: Tally) -> str:
    times = "once" if failure.times == 1 else f"{failure.times:,} times"
    return f"{clip(failure.name, _MAX_NAME_WIDTH)}: {times} in {pluralize(failure.runs, 'run')}"


def _list_findings(summary: Summary) -> Iterator[tuple[str, str]]:
    if ranked := sorted(summary.failures, key=lambda row: row.severity != "error"):
        codes = [f"{row.code} in {pluralize(row.runs, 'run')}" for row in ranked]
        yield "findings", abbreviate(codes, max_chars=_MAX_FACT_WIDTH - 16)


def _name_first_row(name: str, lines: Sequence[str]) -> Iterator[tuple[str, str]]:
    return (("" if number else name, line) for number, line in enumerate(lines))


def _format_slice(summary: Summary) -> Sequence[str]:
    return (
        format_number(summary.tool_calls),
        format_percent(summary.tool_error_rate),
        format_number(summary.p95_steps),
        _format_known_cost(summary),
    )


def _describe_run(run: RunToOpen, sources: Sequence[str]) -> Iterator[Paragraph]:
    card, finding = run.card, run.finding
    goal = " ".join((card.goal or "").split())
    known_as = ": ".join(filter(None, (card.case_id, goal))) or Path(card.source_file or "").name
    title = "  ".join(filter(None, (name_concern(run), _format_size(card), known_as)))
    yield Paragraph(clip(title, _MAX_WIDTH), indent=1)
    if run.concern is Concern.RATING and card.comment and not card.review:
        yield Paragraph(clip(f"The user said: {card.comment}", _MAX_WIDTH - 2), indent=2)
    elif finding:
        step = f"step {finding.step}: " if finding.step else ""
        source = "(a model's opinion) " if finding.by_model else ""
        yield Paragraph(clip(step + source + finding.message, _MAX_WIDTH - 2), indent=2)
    source = choose_source(card.source_file, sources)
    yield Paragraph(format_command("show", source, card.run_id), indent=2)


def _format_size(card: Card) -> str | None:
    if card.cost_usd is not None:
        return format_dollars(card.cost_usd)
    if card.input_tokens is not None:
        return pluralize(card.input_tokens + (card.output_tokens or 0), "token")
    return None if card.total_steps is None else pluralize(card.total_steps, "step")
