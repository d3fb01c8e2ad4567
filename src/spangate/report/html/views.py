"""The views, which are the tabs of the report, and what each passes to its template.

A view's template has the view's name. It also gets `site`, `data`, `address`, `links` and
`selection`. The page of a single run is in `run_view`.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import islice
from typing import Any, Final, TypeAlias

from spangate.gating.flakes import CaseStability
from spangate.report.commands.scores import list_unknown_scores
from spangate.report.commands.triage import format_concerns, name_concern
from spangate.report.html.navigation import HOME_VIEW, RUN_LIST_KINDS, PageAddress, Pagination
from spangate.report.html.page_queries import ReportData, Selection
from spangate.results.metrics import HEADLINE_METRICS
from spangate.results.slice_comparison import compare
from spangate.results.triage import Concern

_Context: TypeAlias = dict[str, Any]

_LATEST_RUNS: Final = 8
_CASES_PER_PAGE: Final = 60
MAX_TRIALS_SHOWN: Final = 30  # of one case
_WORST_FIRST: Final = ("FLAKY", "STABLE_FAIL", "INSUFFICIENT_TRIALS", "STABLE_PASS")


def _build_overview(data: ReportData, selection: Selection, address: PageAddress) -> _Context:
    to_open = selection.runs_to_open if data.lacks_verdicts else []
    metrics = list(HEADLINE_METRICS)
    if data.lacks_verdicts:  # a crash alone would make success read 0%
        known = (each for each in metrics if getattr(selection.summary, each.name) is not None)
        metrics = [each for each in known if "success" not in each.name]
    if selection.summary.runs <= _LATEST_RUNS:  # all are listed anyway, with their costs
        to_open = [run for run in to_open if run.concern is not Concern.COST]
    return {
        "to_open": [(name_concern(run), run) for run in to_open],
        "concerns": format_concerns(to_open),
        "metrics": metrics,
        "unknown_scores": list(list_unknown_scores(selection.summary.scores)),
        "failures": [each for each in selection.summary.failures if each.first_in],
        "latest": data.table.read_cards(selection.list_runs()[:_LATEST_RUNS]),
    }


def _build_changes(data: ReportData, selection: Selection, address: PageAddress) -> _Context:
    assert data.verdict is not None
    return {"page": Pagination(data.verdict.cases, address.get_number("page"))}


def _build_failures(data: ReportData, selection: Selection, address: PageAddress) -> _Context:
    failures, is_by_cost = selection.summary.failures, address.get("sort") == "cost"
    if is_by_cost:
        failures = sorted(failures, key=lambda each: -(each.wasted_cost or 0))
    return {"failures": failures, "is_by_cost": is_by_cost}


def _build_cases(data: ReportData, selection: Selection, address: PageAddress) -> _Context:
    def rank(case: CaseStability) -> tuple[bool, int, float, int]:
        is_urgent = case.critical and case.passed < case.trials
        position = selection.list_runs("case", case.case_id)[0]
        return not is_urgent, _WORST_FIRST.index(case.stability), case.pass_rate, position

    cases = sorted(selection.flakes.cases if selection.flakes else (), key=rank)
    page = Pagination(cases, address.get_number("page"), _CASES_PER_PAGE)
    shown = [selection.list_runs("case", case.case_id)[-MAX_TRIALS_SHOWN:] for case in page.items]
    # One read for the whole page, as the cards may be on disk.
    cards = iter(data.table.read_cards([position for each in shown for position in each]))
    return {
        "page": page,
        "trials_by_row": [list(islice(cards, len(each))) for each in shown],
        "runs_without_case": selection.summary.runs - sum(case.trials for case in cases),
    }


def _build_runs(data: ReportData, selection: Selection, address: PageAddress) -> _Context:
    kind, name = next((each for each in address.options if each[0] in RUN_LIST_KINDS), ("all", ""))
    page = Pagination(selection.list_runs(kind, name), address.get_number("page"))
    return {"kind": kind, "name": name, "page": page}


def _build_mechanisms(data: ReportData, selection: Selection, address: PageAddress) -> _Context:
    return {"comparisons": [compare(data.table, name) for name in data.mechanisms]}


def _build_faults(data: ReportData, selection: Selection, address: PageAddress) -> _Context:
    return {"rows": data.faults}


VIEWS: Final[dict[str, Callable[[ReportData, Selection, PageAddress], _Context]]] = {
    HOME_VIEW: _build_overview,
    "changes": _build_changes,
    "failures": _build_failures,
    "cases": _build_cases,
    "runs": _build_runs,
    "mechanisms": _build_mechanisms,
    "faults": _build_faults,
}


def list_views(data: ReportData) -> list[str]:
    """Return the views that have something to show for these runs."""
    is_empty = {
        "changes": data.verdict is None,
        "mechanisms": not data.mechanisms,
        "faults": not data.faults,
    }
    return [view for view in VIEWS if not is_empty.get(view)]
