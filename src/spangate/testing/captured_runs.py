"""The runs that a block of code traced, and assertions whose failures show the timeline."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from spangate.analysis.context import ContextBuilder
from spangate.assembly.runs import assemble_runs
from spangate.gating.path_check import find_deviations
from spangate.gating.trial_sources import load_suite
from spangate.readers.input_file import File
from spangate.redaction import get_default_redactor
from spangate.report.commands.timeline import timeline_lines
from spangate.report.display import escape_controls
from spangate.results.evaluation import Evaluation, evaluate
from spangate.scoring.card import Card
from spangate.store import Store
from spangate.suite.sections import ArgsMatch, Case, Expected, Match, Suite
from spangate.tracing import propagation as threads
from spangate.tracing import state
from spangate.tracing.interop import global_provider as providers
from spangate.tracing.output.pipeline import Pipeline
from spangate.tracing.output.store_writer import StoreWriter
from spangate.trajectory import Run

__tracebackhide__ = True  # pytest points at the test's line, not at ours

Call = str | tuple[str, dict[str, Any]] | Expected

_SHOWN = 3  # timelines in one failure


class _Capturing(Pipeline):
    replaced = False

    def shutdown(self) -> None:
        self.replaced = True
        super().shutdown()


@contextmanager
def capture(store: File, *, suite: Suite | File | None = None) -> Iterator[Captured]:
    """Trace into a new `store` in place of the configured store and collector, for one block."""
    earlier = state.pipeline
    pipeline = _Capturing(
        earlier.redactor if earlier else get_default_redactor(), StoreWriter(store)
    )
    state.pipeline = pipeline
    providers.join_global_provider()
    threads.patch_threads()
    try:
        yield Captured(Path(store), suite, pipeline)
    finally:
        if not pipeline.replaced:
            state.pipeline = earlier
            pipeline.settle()


class Captured:
    """Each assertion holds for every run so far, and fails if there is none."""

    def __init__(self, store: Path, suite: Suite | File | None, pipeline: _Capturing) -> None:
        self.store = store
        self.suite = suite
        self._pipeline = pipeline

    @property
    def runs(self) -> list[Run]:
        if self._pipeline.replaced:
            raise AssertionError(
                "`spangate.configure` ended the capture, so runs may be missing. Call it earlier"
            )
        runs = list(assemble_runs(Store(self.store).spans()))
        if not runs:
            raise AssertionError(
                "no run was captured. Call the agent inside `with spangate.run(...)`"
            )
        return runs

    def evaluate(self) -> Evaluation:
        return evaluate(self.runs, suite=self.suite)

    def assert_passed(self) -> None:
        """The task was done and no invariant was broken. An unknown verdict fails."""

        def faults(run: Run, card: Card) -> list[str]:
            outcome = {
                False: ["the task was not done"],
                None: ["nothing shows whether the task was done: add a verifier or `expected`"],
            }
            return [] if card.passed else outcome.get(card.success, []) + _breaches(run, card)

        self._require(faults)

    def assert_invariants(self) -> None:
        """No finding is an error, and nothing that could be one went unchecked."""
        self._require(_breaches)

    def assert_no_findings(self, *codes: str) -> None:
        """No finding, warnings included; or none with one of these codes or categories."""
        from spangate.rules.registry import load_rules

        known = load_rules(self._suite())
        if strange := set(codes) - {*known, *(code.partition(".")[0] for code in known)}:
            raise ValueError(f"no such code or category: {', '.join(sorted(strange))}")

        def faults(_: Run, card: Card) -> list[str]:
            marked = [("", card.findings), ("could not check ", card.unchecked)]
            return [
                f"{mark}{each.code}: {each.message}"
                for mark, findings in marked
                for each in findings
                if not codes or each.code in codes or each.category in codes
            ] + _gaps(card)

        self._require(faults)

    def assert_path(
        self,
        *expected: Call,
        match: Match = "ordered",
        args_match: ArgsMatch = "subset",
        forbidden: str | Sequence[str] = (),
    ) -> None:
        """The calls fit `expected`: tool names, or pairs of a name and arguments."""
        case = Case(
            expected=tuple(map(_expected, expected)),
            match=match,
            args_match=args_match,
            forbidden=(forbidden,) if isinstance(forbidden, str) else tuple(forbidden),
        )
        # A constructor checks no types, and a misspelt mode must not pass for another.
        case = msgspec.convert(msgspec.to_builtins(case), Case)
        suite = replace(self._suite(), cases=(), defaults=case)
        build_context = ContextBuilder(suite).build_context
        self._require(
            lambda run, _: [
                f"{each.kind}: {each.detail}" for each in find_deviations(build_context(run))
            ],
            suite,
        )

    def _suite(self) -> Suite:
        return load_suite(self.suite) or Suite()

    def _require(
        self, faults: Callable[[Run, Card], list[str]], suite: Suite | None = None
    ) -> None:
        runs = {run.run_id: run for run in self.runs}
        reports = []
        for card in evaluate(runs.values(), suite=suite or self.suite).runs:
            run = runs[card.run_id]
            if found := faults(run, card):
                reports.append(
                    "\n".join([*map(escape_controls, found), "", *timeline_lines(run, card)])
                )
        if reports:
            footer = f"{len(reports)} of {len(runs)} runs failed this; all are in {self.store}"
            raise AssertionError("\n\n".join([*reports[:_SHOWN], footer]))


def _breaches(_: Run, card: Card) -> list[str]:
    errors = [f"{f.code}: {f.message}" for f in card.findings if f.severity == "error"]
    doubts = [f"could not check {f.code}" for f in card.unchecked if f.severity == "error"]
    return errors + doubts + _gaps(card)


def _gaps(card: Card) -> list[str]:
    return [f"the run is incomplete: {gap}" for gap in card.gaps]


def _expected(call: Call) -> Expected:
    if isinstance(call, Expected):
        return call
    return Expected(call) if isinstance(call, str) else Expected(*call)
