"""Which views there are, and what each is drawn from beside the figures of its selection."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, Final

from spangate.report.commands.gate import describe_gate
from spangate.report.html.navigation import HOME, PageAddress, Pagination
from spangate.report.html.report_data import Figures, ReportData
from spangate.results.dimensions import MECHANISMS
from spangate.results.fault_table import count_faults
from spangate.results.slice_comparison import compare
from spangate.scoring.card import Card

Context = dict[str, Any]

_CASES_A_PAGE: Final = 60


def overview(subject: ReportData, figures: Figures, address: PageAddress) -> Context:
    return {"failures": [each for each in figures.troubles.failures if each.first_in]}


def changes(subject: ReportData, figures: Figures, address: PageAddress) -> Context:
    assert subject.verdict is not None
    return {
        "facts": describe_gate(subject.verdict).facts,
        "paged": Pagination(subject.verdict.cases, address.number("page")),
    }


def failures(subject: ReportData, figures: Figures, address: PageAddress) -> Context:
    ranked, by_cost = figures.troubles.failures, address.query.get("sort") == "cost"
    if by_cost:
        ranked = sorted(ranked, key=lambda each: -(each.wasted_cost or 0))
    return {"failures": ranked, "by_cost": by_cost, "layers": figures.layers}


def cases(subject: ReportData, figures: Figures, address: PageAddress) -> Context:
    return {"paged": Pagination(figures.worst_cases_first, address.number("page"), _CASES_A_PAGE)}


def runs(subject: ReportData, figures: Figures, address: PageAddress) -> Context:
    return {"paged": Pagination(figures.listed(address.query), address.number("page"))}


def mechanisms(subject: ReportData, figures: Figures, address: PageAddress) -> Context:
    cards = figures.cards
    return {"comparisons": [compare(cards, name) for name in _varied_mechanisms(cards)]}


def faults(subject: ReportData, figures: Figures, address: PageAddress) -> Context:
    return {"rows": count_faults(figures.cards)}


VIEWS: Final[dict[str, Callable[[ReportData, Figures, PageAddress], Context]]] = {
    HOME: overview,
    "changes": changes,
    "failures": failures,
    "cases": cases,
    "runs": runs,
    "mechanisms": mechanisms,
    "faults": faults,
}


def offered(subject: ReportData) -> list[str]:
    """The views that these runs have something for."""
    cards = subject.runs.cards
    has = {
        "changes": subject.verdict is not None,
        "mechanisms": bool(_varied_mechanisms(cards)),
        "faults": bool(count_faults(cards)),
    }
    return [view for view in VIEWS if has.get(view, True)]


def _varied_mechanisms(cards: Sequence[Card]) -> list[str]:
    seen = set(map(attrgetter(*(f"has_{name}" for name in MECHANISMS)), cards))
    columns = zip(*seen, strict=True)
    return [name for name, values in zip(MECHANISMS, columns, strict=False) if len(set(values)) > 1]
