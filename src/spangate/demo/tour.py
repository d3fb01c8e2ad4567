"""Runs the demo's two agents against each other, and explains the result."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Final

from spangate.demo.sample_project import BUGS, SUITE_HEADER, write_project
from spangate.errors import InputError
from spangate.gating.suite_results import SuiteResults
from spangate.report.commands.gate import describe_gate
from spangate.report.commands.timeline import describe_run
from spangate.report.display import style
from spangate.report.html import write_report
from spangate.report.renderers import render
from spangate.rules import Trait, has_trait
from spangate.runner import workspace
from spangate.runner.parent.invocations import Invocation
from spangate.runner.parent.plan import RunPlan
from spangate.runner.parent.suite_runner import SuiteRunner
from spangate.scoring.card import Card
from spangate.scoring.grader import Grader
from spangate.sources.run_loader import find_run
from spangate.store import Store
from spangate.suite import Suite
from spangate.text import escape_controls

INTRODUCTION: Final = (
    f"An agent fixes {len(BUGS)} bugs in real files, and real tests decide whether it did.",
    "Its model is a seeded script that makes typical mistakes, so no key or network is needed.",
    "A candidate with a shorter prompt now runs against the baseline.",
)
_OUTPUTS: Final = ("runs", "fixtures", "report.html")


def run_demo(folder: Path, advance: Callable[[int], None]) -> SuiteResults:
    """Write the sample project into `folder`, and gate its candidate against its baseline."""
    _remove_earlier_demo(folder)
    suite = Suite.load(write_project(folder))
    plan = RunPlan(agent="spangate.demo.agent:candidate", against="spangate.demo.agent:baseline")
    invocation = Invocation.begin(Store(folder / "runs", create=True), plan)
    return SuiteRunner(Grader(suite), invocation).run(advance)


def explain_results(folder: Path, results: SuiteResults) -> Iterator[str]:
    """Yield lines that show one failed run, the verdict and what to try next."""
    assert results.verdict is not None
    failed = min((card for card in results.runs if not card.passed), key=_rank_as_example)
    yield from _format_heading("Where one of the candidate's runs went wrong")
    yield from render(describe_run(find_run([str(folder / "runs")], failed.run_id), failed))
    yield from _format_heading("Whether the candidate may ship")
    yield from render(describe_gate(results.verdict), "text")
    yield from _format_heading("Look closer")
    runs, suite = (escape_controls(str(folder / name)) for name in ("runs", "suite.yaml"))
    yield f"  spangate show {runs} {failed.run_id[:8]} --suite {suite}"
    yield f"  spangate compare {runs} --suite {suite} --by side"
    yield "  spangate init    (a suite, an agent and a CI job of your own)"


def write_demo_report(folder: Path, results: SuiteResults) -> Path:
    """Write the HTML report of both sides, and return its file."""
    runs, file = folder / "runs", folder / "report.html"
    suite, title = results.suite, "Demo: a repo-fix agent with a scripted model"
    return write_report(
        file, runs, suite=suite, baseline=runs, verdict=results.verdict, title=title
    )


def _remove_earlier_demo(folder: Path) -> None:
    """Remove only what an earlier demo wrote, as the folder may be the user's own."""
    suite = folder / "suite.yaml"
    if suite.is_file() and suite.read_text("utf-8", "replace").startswith(SUITE_HEADER):
        for name in _OUTPUTS:
            workspace.remove(folder / name)
    elif suite.exists() or any((folder / name).exists() for name in _OUTPUTS):
        problem = "contains files that are not the demo's"
        raise InputError(problem, file=folder, remedy="Name another folder")


def _rank_as_example(card: Card) -> tuple[bool, int]:
    """Return a sort key that puts a false claim with few other findings first."""
    first = card.first_deviation
    return first is None or not has_trait(first.code, Trait.FALSE_CLAIM), len(card.findings)


def _format_heading(text: str) -> list[str]:
    return ["", style(f"── {text} ".ljust(80, "─"), bold=True), ""]
