"""The views, which are the tabs of the report, and what each passes to its template.

A view's template has the view's name. It also gets `site`, `data`, `address`, `links` and
`selection`. The page of a single run is in `run_view`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final, TypeAlias

from spangate.errors import InputError
from spangate.report.commands import patterns as pattern_text
from spangate.report.commands import variants as variant_text
from spangate.report.commands.review import QUEUE_REASONS, list_agreement
from spangate.report.commands.scores import list_unknown_scores
from spangate.report.commands.triage import format_concerns, name_concern
from spangate.report.html.navigation import HOME_VIEW, RUN_LIST_KINDS, PageAddress, Pagination
from spangate.report.html.page_queries import SPARE_METRICS, ReportData, Selection
from spangate.results.estimates import Estimate
from spangate.results.metrics import HEADLINE_METRICS, Metric
from spangate.results.slice_comparison import compare
from spangate.results.triage import Concern
from spangate.sources.text_search import MAX_QUERY_CHARS
from spangate.stored_names import USUAL_LABELS

_Context: TypeAlias = dict[str, Any]

_LATEST_RUNS: Final = 8
_TILES_PER_ROW: Final = 4
_RUNS_PER_PATTERN: Final = 5
_MIN_RUNS_FOR_PATTERNS: Final = 20
_MAX_DISAGREEMENTS: Final = 50
_CASES_PER_PAGE: Final = 60
MAX_TRIALS_SHOWN: Final = 30  # of one case


def _build_overview(data: ReportData, selection: Selection, address: PageAddress) -> _Context:
    to_open = selection.runs_to_open if data.lacks_verdicts else []
    series = selection.overview.overall.series
    # Without verdicts, a crash alone would make success read 0%.
    asked = [m for m in HEADLINE_METRICS if not (data.lacks_verdicts and "success" in m.name)]
    metrics = [metric for metric in asked if series[metric.name].value is not None]
    if selection.summary.runs <= _LATEST_RUNS:  # all are listed anyway, with their costs
        to_open = [run for run in to_open if run.concern is not Concern.COST]
    return {
        "to_open": [(name_concern(run), run) for run in to_open],
        "concerns": format_concerns(to_open),
        "metrics": metrics,
        "spare_tiles": _fill_tiles(selection, len(metrics)),
        "unknown_metrics": [metric for metric in asked if metric not in metrics],
        "unknown_scores": list(list_unknown_scores(selection.summary.scores)),
        "failures": [each for each in selection.summary.failures if each.first_in],
        "latest": data.table.read_cards(selection.list_runs()[:_LATEST_RUNS]),
    }


def _fill_tiles(selection: Selection, taken: int) -> list[tuple[Metric, Estimate]]:
    """Return other metrics that the source has, to fill two rows of tiles or the last one."""
    room = max(2 * _TILES_PER_ROW - taken, -taken % _TILES_PER_ROW)
    estimates = selection.spare_estimates if room else {}
    known = ((m, estimates[m.name]) for m in SPARE_METRICS if m.name in estimates)
    return [(metric, estimate) for metric, estimate in known if estimate.value is not None][:room]


def _build_changes(data: ReportData, selection: Selection, address: PageAddress) -> _Context:
    assert data.verdict is not None
    return {"page": Pagination(data.verdict.cases, address.get_number("page"))}


def _build_failures(data: ReportData, selection: Selection, address: PageAddress) -> _Context:
    failures, is_by_cost = selection.summary.failures, address.get("sort") == "cost"
    if is_by_cost:
        failures = sorted(failures, key=lambda each: -(each.wasted_cost or 0))
    return {"failures": failures, "is_by_cost": is_by_cost}


def _build_cases(data: ReportData, selection: Selection, address: PageAddress) -> _Context:
    cases = selection.ranked_cases
    page = Pagination(cases, address.get_number("page"), _CASES_PER_PAGE)
    shown = [selection.list_runs("case", case.case_id)[-MAX_TRIALS_SHOWN:] for case in page.items]
    return {
        "page": page,
        "trials_by_row": data.candidate.read_groups(shown),
        "runs_without_case": selection.summary.runs - sum(case.trials for case in cases),
    }


def _build_runs(data: ReportData, selection: Selection, address: PageAddress) -> _Context:
    kind, name = next((each for each in address.options if each[0] in RUN_LIST_KINDS), ("all", ""))
    positions = selection.list_runs(kind, name)
    if text := (address.get("q") or "").strip():
        found = data.candidate.search(text[:MAX_QUERY_CHARS])
        positions = [position for position in positions if position in found]
    positions = data.sort(positions, address.get("sort") or "")
    return {"kind": kind, "name": name, "page": Pagination(positions, address.get_number("page"))}


def _build_variants(data: ReportData, selection: Selection, address: PageAddress) -> _Context:
    comparison = data.variants
    measures = list(variant_text.list_measures(comparison.variants))
    means = {
        m: [variant_text.get_mean(row, m.name) for row in comparison.variants] for m in measures
    }
    means = {m: each for m, each in means.items() if any(e and e.mean is not None for e in each)}
    costs = [measure for measure in means if measure.name in ("cost_usd", "duration_s")]
    return {
        "comparison": comparison,
        "means": means,
        "points": {
            measure: [e.mean if e else None for e in each] for measure, each in means.items()
        },
        "cost": costs[0] if costs else None,
        "qualities": [measure for measure in means if measure not in costs],
        "differences": variant_text.describe_differences(comparison.differences, measures),
    }


def _build_patterns(data: ReportData, selection: Selection, address: PageAddress) -> _Context:
    groupings = _list_pattern_groupings(data)
    by = address.get("by") if address.get("by") in groupings else groupings[0]
    context = {"groupings": groupings, "by": by, "text": pattern_text}
    if isinstance(search := data.find_patterns(by), InputError):
        return context | {"search": None, "problem": str(search)}
    ids = (each.run_ids[: min(each.in_group, _RUNS_PER_PATTERN)] for each in search.patterns)
    examples = [list(map(data.candidate.find_card, each)) for each in ids]
    return context | {"search": search, "examples": examples}


def _list_pattern_groupings(data: ReportData) -> list[str | None]:
    """Return what patterns can be sought against. None is failure."""
    sql = "[count(features), count(*) FILTER (NOT passed), count(*) FILTER (rating < 0)]"
    runs, failed, rated_bad = data.table.value(sql)
    if runs < _MIN_RUNS_FOR_PATTERNS:
        return []
    versions = [name for name in USUAL_LABELS if name == "model" or name.endswith("version")]
    return [
        *([None] if 0 < failed < len(data.table) else []),
        *(["rating"] if rated_bad else []),
        *(name for name in versions if name in data.filters.choices),
    ]


def _build_review(data: ReportData, selection: Selection, address: PageAddress) -> _Context:
    disagreements = data.agreement.disagreements[:_MAX_DISAGREEMENTS]
    return {
        "queue": [(QUEUE_REASONS[each.reason], each) for each in data.queue],
        "figures": list(list_agreement(data.agreement)),
        "disagreements": disagreements,
    }


def _build_mechanisms(data: ReportData, selection: Selection, address: PageAddress) -> _Context:
    return {"comparisons": [compare(data.table, name) for name in data.mechanisms]}


def _build_faults(data: ReportData, selection: Selection, address: PageAddress) -> _Context:
    return {"rows": data.faults}


VIEWS: Final[dict[str, Callable[[ReportData, Selection, PageAddress], _Context]]] = {
    HOME_VIEW: _build_overview,
    "changes": _build_changes,
    "variants": _build_variants,
    "failures": _build_failures,
    "patterns": _build_patterns,
    "cases": _build_cases,
    "runs": _build_runs,
    "review": _build_review,
    "mechanisms": _build_mechanisms,
    "faults": _build_faults,
}


def list_views(data: ReportData) -> list[str]:
    """Return the views that have something to show for these runs."""
    is_empty = {
        "changes": data.verdict is None,
        "variants": data.varied_runs.value("count(DISTINCT labels['varied']) < 2"),
        "patterns": not _list_pattern_groupings(data),
        "review": not (data.store_draws or data.table.value("count(review)")),
        "mechanisms": not data.mechanisms,
        "faults": not data.faults,
    }
    return [view for view in VIEWS if not is_empty.get(view)]
