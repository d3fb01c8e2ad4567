"""Runs the demo, and tells what happened."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Final

from spangate.demo.sample_project import BUGS, HEADER, write_project
from spangate.errors import InputError
from spangate.report.commands.gate import describe_gate
from spangate.report.commands.timeline import timeline_lines
from spangate.report.display import escape_controls, style
from spangate.report.html import write_report
from spangate.report.renderers import render
from spangate.rules.acceptance.false_claim import FalseClaim
from spangate.runner import workspace
from spangate.runner.parent.invocations import Invocation
from spangate.runner.parent.plan import RunPlan
from spangate.runner.parent.suite_runner import SuiteResults, SuiteRunner
from spangate.scoring.card import Card
from spangate.sources.runs import find_run
from spangate.store import Store
from spangate.suite import Suite

INTRODUCTION: Final = (
    f"An agent fixes {len(BUGS)} bugs in real files, and real tests decide whether it did.",
    "Its model is a seeded script that makes typical mistakes, so no key or network is needed.",
    "A candidate with a shorter prompt now runs against the baseline.",
)
_OURS: Final = ("runs", "fixtures", "report.html")


def run_demo(folder: Path, advance: Callable[[int], None]) -> SuiteResults:
    _clear(folder)
    suite = Suite.load(write_project(folder))
    plan = RunPlan(agent="spangate.demo.agent:candidate", against="spangate.demo.agent:baseline")
    invocation = Invocation.begin(Store(folder / "runs", create=True), plan)
    return SuiteRunner(suite, invocation, on_trial=lambda *_: advance(1)).run()


def story(folder: Path, results: SuiteResults) -> Iterator[str]:
    assert results.verdict is not None
    failed = min((card for card in results.candidate.runs if not card.passed), key=_dullness)
    yield from _heading("Where one of the candidate's runs went wrong")
    yield from timeline_lines(find_run([str(folder / "runs")], failed.run_id), failed)
    yield from _heading("Whether the candidate may ship")
    yield from render(describe_gate(results.verdict), "text")
    yield from _heading("Look closer")
    runs, suite = (escape_controls(str(folder / name)) for name in ("runs", "suite.yaml"))
    yield f"  spangate show {runs} {failed.run_id[:8]} --suite {suite}"
    yield f"  spangate compare {runs} --suite {suite} --by side"
    yield "  spangate init    (a suite, an agent and a CI job of your own)"


def report(folder: Path, results: SuiteResults) -> Path:
    runs, file = folder / "runs", folder / "report.html"
    suite, title = results.candidate.suite, "Demo: a repo-fix agent with a scripted model"
    return write_report(
        file, runs, suite=suite, baseline=runs, verdict=results.verdict, title=title
    )


def _clear(folder: Path) -> None:
    """Only what an earlier demo wrote, as the folder may be the user's own."""
    suite = folder / "suite.yaml"
    if suite.is_file() and suite.read_text("utf-8", "replace").startswith(HEADER):
        for name in _OURS:
            workspace.remove(folder / name)
    elif suite.exists() or any((folder / name).exists() for name in _OURS):
        raise InputError("holds files that are not the demo's", file=folder, remedy="Name another")


def _dullness(card: Card) -> tuple[bool, int]:
    first = card.first_deviation
    return first is None or first.code != FalseClaim.code, len(card.findings)


def _heading(text: str) -> list[str]:
    return ["", style(f"── {text} ".ljust(80, "─"), bold=True), ""]
