"""Runs the demo's two agents against each other, and explains the result."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Final
from unittest.mock import patch

from msgspec.structs import replace

from spangate.demo.sample_project import BUGS, SUITE_HEADER, write_project
from spangate.demo.scripted_model import serve_scripted_model
from spangate.errors import InputError
from spangate.gating.suite_results import SuiteResults
from spangate.gating.verdict_types import Verdict
from spangate.report.commands.gate import describe_gate
from spangate.report.commands.timeline import describe_run
from spangate.report.display import style
from spangate.report.html import write_report
from spangate.report.renderers import render
from spangate.results.single_run import grade_single_run
from spangate.rules import Trait, has_trait
from spangate.runner import workspace
from spangate.runner.bisect.bisector import Bisector
from spangate.runner.bisect.failed_trial import FailedTrial
from spangate.runner.parent.invocations import Invocation
from spangate.runner.parent.plan import RunPlan
from spangate.runner.parent.suite_runner import SuiteRunner
from spangate.runner.protocol import exempt_loopback
from spangate.scoring.card import Card
from spangate.scoring.grader import Grader
from spangate.store import Store
from spangate.suite import Suite
from spangate.text import escape_controls

INTRODUCTION: Final = (
    f"An agent fixes {len(BUGS)} bugs in real files, and real tests decide whether it did.",
    "Its model is a seeded script behind the proxy, so no key or network is needed.",
    "A candidate with a shorter prompt now runs against the baseline.",
)
_CANDIDATE: Final = "spangate.demo.agent:candidate"
_OUTPUTS: Final = ("runs", "fixtures", "report.html")


def run_demo(folder: Path, advance: Callable[[int], None]) -> tuple[SuiteResults, str]:
    """Gate the candidate in a sample project, and bisect a failed run. Return that one's id too."""
    _remove_earlier_demo(folder)
    grader, store = Grader(Suite.load(write_project(folder))), Store(folder / "runs", create=True)
    plan = RunPlan(agent=_CANDIDATE, against="spangate.demo.agent:baseline", proxy=True)
    direct = exempt_loopback(os.environ)
    with serve_scripted_model() as url, patch.dict(os.environ, direct, OPENAI_BASE_URL=url):
        results = SuiteRunner(grader, Invocation.begin(store, plan)).run(advance)
        example = min((card for card in results.runs if not card.passed), key=_rank_as_example)
        failed = FailedTrial.find(store, example.run_id)
        reruns = failed.plan_reruns(failed.find_case(grader.suite), agent=_CANDIDATE)
        # One at a time, so that the script draws the same mistakes in every demo.
        Bisector(failed, grader, reruns, jobs=1).run(advance)
    return results, example.run_id


def explain_results(folder: Path, results: SuiteResults, run_id: str) -> Iterator[str]:
    """Yield lines that show the verdict, the bisected run and what to try next."""
    yield from _format_heading("Whether the candidate may ship")
    yield from render(describe_gate(_get_verdict(results)), "text")
    yield from _format_heading("Where one of its runs was lost, as `spangate bisect` found")
    run, card = grade_single_run([str(folder / "runs")], run_id, results.suite)
    yield from render(describe_run(run, card))
    yield from _format_heading("Look closer")
    runs, suite = (escape_controls(str(folder / name)) for name in ("runs", "suite.yaml"))
    yield f"  spangate show {runs} {run_id[:8]} --suite {suite}"
    yield f"  spangate compare {runs} --suite {suite} --by side"
    yield "  spangate init    (a suite, an agent and a CI job of your own)"


def write_demo_report(folder: Path, results: SuiteResults) -> Path:
    """Write the HTML report of both sides, and return its file."""
    runs, file = folder / "runs", folder / "report.html"
    suite, title = results.suite, "Demo: a repo-fix agent with a scripted model"
    return write_report(
        file, runs, suite=suite, baseline=runs, verdict=_get_verdict(results), title=title
    )


def _get_verdict(results: SuiteResults) -> Verdict:
    """Return it without commands to run next, as `bisect` would find the scripted model gone."""
    assert results.verdict is not None
    return replace(results.verdict, next_commands=[])


def _remove_earlier_demo(folder: Path) -> None:
    """Remove only what an earlier demo wrote, as the folder may be the user's own."""
    suite = folder / "suite.yaml"
    if suite.is_file() and suite.read_text("utf-8", "replace").startswith(SUITE_HEADER):
        for name in _OUTPUTS:
            workspace.remove(folder / name)
    elif suite.exists() or any((folder / name).exists() for name in _OUTPUTS):
        problem = "contains files that are not the demo's"
        raise InputError(problem, file=folder, remedy="Name another folder")


def _rank_as_example(card: Card) -> tuple[bool, int, str, int]:
    """Return a sort key that puts a false claim with few other findings first."""
    first = card.first_deviation
    is_false_claim = first and has_trait(first.code, Trait.FALSE_CLAIM)
    return not is_false_claim, len(card.findings), card.case_id or "", card.trial or 0


def _format_heading(text: str) -> list[str]:
    return ["", style(f"── {text} ".ljust(80, "─"), bold=True), ""]
