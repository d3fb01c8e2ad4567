"""Captures the runs that a block of code traces, with assertions that show their timelines."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Final, TypeAlias

import msgspec
from msgspec.structs import replace

from spangate.analysis.context import RunContext
from spangate.assembly.session_grouping import BY_SESSION
from spangate.files import StrPath
from spangate.gating.path_check import find_deviations
from spangate.report.commands.timeline import describe_run
from spangate.report.renderers import render
from spangate.results.evaluation import Evaluation, evaluate
from spangate.rules.registry import load_rules
from spangate.scoring.card import Card
from spangate.store import Store
from spangate.suite import ArgsMatch, Case, Expected, Match, Suite, as_suite
from spangate.text import escape_controls
from spangate.tracing import state
from spangate.tracing.interop.global_provider import join_global_provider
from spangate.tracing.lifecycle import get_redactor
from spangate.tracing.output.pipeline import Pipeline
from spangate.tracing.output.store_writer import StoreWriter
from spangate.tracing.propagation import patch_threads
from spangate.trajectory import Run

__tracebackhide__ = True  # pytest points at the test's line, not at ours

MAX_SHOWN_RUNS: Final = 3  # in one failed assertion

_ExpectedCall: TypeAlias = str | tuple[str, dict[str, Any]] | Expected


class _CapturePipeline(Pipeline):
    """Notices when `spangate.configure` replaces it."""

    is_replaced = False

    def shutdown(self) -> None:
        self.is_replaced = True
        super().shutdown()


@contextmanager
def capture(store: StrPath, *, suite: Suite | StrPath | None = None) -> Iterator[Captured]:
    """Trace into a new `store` in place of the configured store and collector, for one block."""
    earlier = state.pipeline
    state.pipeline = pipeline = _CapturePipeline(get_redactor(), StoreWriter(store))
    join_global_provider()
    patch_threads()
    try:
        yield Captured(Path(store), suite, pipeline)
    finally:
        if not pipeline.is_replaced:
            state.pipeline = earlier
            pipeline.flush_at_exit()


class Captured:
    """The runs traced so far. Each assertion is about all of them, and fails if there is none."""

    def __init__(
        self, store: Path, suite: Suite | StrPath | None, pipeline: _CapturePipeline
    ) -> None:
        self.store = store
        self.suite = suite
        self._pipeline = pipeline

    @property
    def runs(self) -> list[Run]:
        """The captured runs."""
        if self._pipeline.is_replaced:
            raise AssertionError(
                "`spangate.configure` ended the capture, so runs may be missing. Call it earlier"
            )
        runs = list(BY_SESSION.assemble(list(Store(self.store).spans())))
        if not runs:
            raise AssertionError(
                "no run was captured. Call the agent inside `with spangate.run(...)`"
            )
        return runs

    def evaluate(self) -> Evaluation:
        """Grade the captured runs by the suite."""
        return evaluate(self.runs, suite=self.suite)

    def assert_passed(self) -> None:
        """Assert that the task was done and no invariant was broken. An unknown verdict fails."""

        def find_problems(run: Run, card: Card) -> list[str]:
            outcome = {
                False: ["the task was not done"],
                None: ["nothing shows whether the task was done: add a verifier or `expected`"],
            }
            if card.passed:
                return []
            return outcome.get(card.success, []) + _list_broken_invariants(run, card)

        self._assert_none(find_problems)

    def assert_invariants(self) -> None:
        """Assert that no finding is an error, and that no error rule went unchecked."""
        self._assert_none(_list_broken_invariants)

    def assert_no_findings(self, *codes: str) -> None:
        """Assert that there is no finding, even a warning, or none of these codes or categories."""
        known = load_rules(as_suite(self.suite))
        if unknown := set(codes) - {*known, *(code.partition(".")[0] for code in known)}:
            raise ValueError(f"no such code or category: {', '.join(sorted(unknown))}")

        def find_problems(_: Run, card: Card) -> list[str]:
            marked = [("", card.findings), ("could not check ", card.unchecked)]
            return [
                f"{mark}{each.code}: {each.message}"
                for mark, findings in marked
                for each in findings
                if not codes or each.code in codes or each.category in codes
            ] + _list_gaps(card)

        self._assert_none(find_problems)

    def assert_path(
        self,
        *expected: _ExpectedCall,
        match: Match = "ordered",
        args_match: ArgsMatch = "subset",
        forbidden: str | Sequence[str] = (),
    ) -> None:
        """Assert that the calls fit `expected`: tool names, or pairs of a name and arguments."""
        case = Case(
            expected=tuple(map(_to_expected, expected)),
            match=match,
            args_match=args_match,
            forbidden=(forbidden,) if isinstance(forbidden, str) else tuple(forbidden),
        )
        # A constructor checks no types, and a misspelled mode must not pass for another.
        case = msgspec.convert(msgspec.to_builtins(case), Case)
        suite = replace(as_suite(self.suite), cases=(), defaults=case)

        def find_problems(run: Run, _: Card) -> list[str]:
            deviations = find_deviations(RunContext.build(run, suite))
            return [f"{each.kind}: {each.detail}" for each in deviations]

        self._assert_none(find_problems, suite)

    def _assert_none(
        self, find_problems: Callable[[Run, Card], list[str]], suite: Suite | None = None
    ) -> None:
        """Fail with the problems and the timelines of the runs that have any."""
        runs = {run.run_id: run for run in self.runs}
        reports = []
        for card in evaluate(runs.values(), suite=suite or self.suite).runs:
            run = runs[card.run_id]
            if problems := find_problems(run, card):
                timeline = render(describe_run(run, card))
                reports.append("\n".join([*map(escape_controls, problems), "", *timeline]))
        if reports:
            footer = f"{len(reports)} of {len(runs)} runs failed this; all are in {self.store}"
            raise AssertionError("\n\n".join([*reports[:MAX_SHOWN_RUNS], footer]))


def _list_broken_invariants(_: Run, card: Card) -> list[str]:
    errors = [f"{f.code}: {f.message}" for f in card.findings if f.severity == "error"]
    unchecked = [f"could not check {f.code}" for f in card.unchecked if f.severity == "error"]
    return errors + unchecked + _list_gaps(card)


def _list_gaps(card: Card) -> list[str]:
    return [f"the run is incomplete: {gap}" for gap in card.gaps]


def _to_expected(call: _ExpectedCall) -> Expected:
    if isinstance(call, Expected):
        return call
    return Expected(call) if isinstance(call, str) else Expected(*call)
