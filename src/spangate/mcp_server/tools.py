"""The tools, each of which returns text. Their docstrings are what the agent reads about them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Final, Literal

import click
from msgspec.structs import replace

from spangate.errors import InputError
from spangate.jsonutil import as_text
from spangate.report.commands.evaluation import describe_evaluation
from spangate.report.commands.find import describe_search
from spangate.report.commands.patterns import describe_patterns
from spangate.report.commands.timeline import describe_run
from spangate.report.commands.triage import describe_logs
from spangate.report.display import STYLE_MARK, clip
from spangate.report.document import Document
from spangate.report.renderers import render
from spangate.results.evaluation import Evaluation, evaluate_with
from spangate.results.patterns import find_patterns
from spangate.results.run_lists import NEWEST_FIRST_SQL
from spangate.rules.registry import explain_rule, load_rules
from spangate.scoring.card import Card
from spangate.scoring.grader import Grader
from spangate.sources.lookup import RunLookup
from spangate.sources.paths import resolve_paths
from spangate.sources.source_set import SourceSet, open_sources
from spangate.sources.text_search import TextQuery, find_text
from spangate.store import Store
from spangate.store.journal_format import list_journals
from spangate.suite import Suite
from spangate.text import pluralize
from spangate.trajectory import Run

_MAX_LISTED_RUNS: Final = 200
_MAX_FOUND_RUNS: Final = 30
_VERDICTS: Final = {True: "passed", False: "failed", None: "unknown"}


class RunTools:
    """Answers questions on some sources, and reads those again when they have changed."""

    def __init__(self, paths: Sequence[str], suite: Suite, *, join_sessions: bool) -> None:
        self._paths, self._join_sessions = paths, join_sessions
        # With no judge, as an agent's question must not spend money.
        self._grader = Grader(replace(suite, judge=None), lists_features=True)
        self._grader.load_code()
        self.is_read_only = not any(s.score.store for s in self._grader.scorers.by_name.values())
        self._cleanup, self._state = ExitStack(), _read_state(paths)
        self._sources: SourceSet | None = None
        self._evaluation: Evaluation | None = None

    def list_tools(self) -> list[Callable[..., str]]:
        """Return the methods that are offered."""
        return [
            self.summarize_runs,
            self.list_runs,
            self.find_runs,
            self.find_patterns,
            self.show_run,
            self.show_step,
        ]

    def close(self) -> None:
        """Delete what was read."""
        self._cleanup.close()
        self._sources = self._evaluation = None

    def summarize_runs(self) -> str:
        """Say how many runs passed, how they most often go wrong, and which to open first."""
        evaluation = self._evaluate()
        if evaluation.lacks_verdicts:
            return _to_text(describe_logs(evaluation, self._paths))
        return _to_text(describe_evaluation(evaluation))

    def list_runs(
        self,
        verdict: Literal["failed", "passed", "unknown", "any"] = "any",
        code: str | None = None,
        case: str | None = None,
        rated_bad: bool = False,
    ) -> str:
        """List runs, the newest first. `code` is a failure code, such as planning.loop."""
        table = self._evaluate().table
        if verdict != "any":
            passed = next(key for key, word in _VERDICTS.items() if word == verdict)
            table = table.where("passed IS NOT DISTINCT FROM ?", passed)
        if code:
            table = table.where("list_contains([found.code FOR found IN findings], ?)", code)
        if case:
            table = table.where("case_id = ?", case)
        if rated_bad:
            table = table.where("rating < 0")
        cards = table.order_by(NEWEST_FIRST_SQL)[:_MAX_LISTED_RUNS]
        shown = f", of which the newest {len(cards)}" if len(cards) < len(table) else ""
        return "\n".join([pluralize(len(table), "run") + shown, *map(_format_row, cards)])

    def find_runs(self, text: str) -> str:
        """Find runs whose goal, answer, ids or payloads hold a text, such as an order number."""
        search = find_text(self._open(), TextQuery(text), _MAX_FOUND_RUNS)
        return _to_text(describe_search(search, "search for a longer text"))

    def find_patterns(self, by: str | None = None) -> str:
        """Say what failing runs have in common. `by` is "rating", or a label such as "model"."""
        return _to_text(describe_patterns(find_patterns(self._evaluate().table, by)))

    def show_run(self, run_id: str, all_steps: bool = False) -> str:
        """Outline a run with a line for each step, and explain where it went wrong."""
        run, card = self._find_run(run_id)
        text, first = _to_text(describe_run(run, card, whole=all_steps)), card.first_deviation
        rule = load_rules(self._grader.suite).get(first.code) if first else None
        text = text.replace("--all shows", "all_steps=true shows")
        return f"{text}\n\n{rule.code}: {explain_rule(rule)}" if rule else text

    def show_step(self, run_id: str, step: int) -> str:
        """Show one step of a run whole: its findings, error, output and input."""
        run, card = self._find_run(run_id)
        if not 1 <= step <= len(run.steps):
            raise InputError(f"the run has {pluralize(len(run.steps), 'step')}, counted from 1")
        return "\n".join(_describe_step(run, card, step))

    def _open(self) -> SourceSet:
        if (state := _read_state(self._paths)) != self._state:
            self._state = state
            self.close()
        if self._sources is None:
            grouping = self._grader.suite.group_sessions(join=self._join_sessions)
            self._sources = self._cleanup.enter_context(open_sources(self._paths, None, grouping))
        return self._sources

    def _evaluate(self) -> Evaluation:
        sources = self._open()
        if self._evaluation is None:
            self._evaluation = evaluate_with(
                self._grader, sources, join_sessions=self._join_sessions
            )
        return self._evaluation

    def _find_run(self, run_id: str) -> tuple[Run, Card]:
        table = self._evaluate().table
        run = RunLookup(self._open()).find_run(run_id)
        cards = table.where("run_id = ?", run.run_id)[:1]
        return run, cards[0] if cards else self._grader.grade_run(run).card


def _read_state(paths: Sequence[str]) -> list[object]:
    """Return what changes whenever the sources do."""
    resolved = resolve_paths(paths)
    files: list[str | Path] = [*resolved.files, *resolved.parquet_files]
    state: list[object] = []
    for store in map(Store, resolved.stores):
        files += list_journals(store.folder.work_dir)
        state += store.segments()
    for file in files:
        with suppress(FileNotFoundError):  # a journal that has just been sealed
            status = Path(file).stat()
            state.append((file, status.st_size, status.st_mtime_ns))
    return state


def _to_text(document: Document) -> str:
    return click.unstyle("\n".join(render(document)).replace(STYLE_MARK, "m"))


def _format_row(card: Card) -> str:
    first = card.first_deviation
    cause = first and f"step {first.step or '?'} {first.code}: {first.message}"
    cells = (card.run_id, _VERDICTS[card.passed], card.case_id, card.goal, cause, card.comment)
    return " | ".join(clip(" ".join(cell.split()), 120) for cell in cells if cell)


def _describe_step(run: Run, card: Card, number: int) -> Iterator[str]:
    step = run.steps[number - 1]
    outcome = {True: "ok", False: step.error_code or "failed", None: "outcome unknown"}[step.ok]
    yield f"Step {number} of {len(run.steps)}: {step.kind} {step.name}, {outcome}"
    for finding in card.findings:
        if finding.step == number:
            yield f"Finding {finding.code} ({finding.severity}): {finding.message}"
    if step.error_message:
        yield f"Error: {step.error_message}"
    payloads = [
        ("Input", step.input, step.input_digest),
        ("Output", step.output, step.output_digest),
    ]
    # A model's input is the whole conversation so far, so its reply comes first.
    for title, value, digest in reversed(payloads) if step.kind == "model" else payloads:
        if value is not None or digest:
            yield f"{title}: {'(pruned)' if value is None else as_text(value)}"
