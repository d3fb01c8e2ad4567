"""What scoring says of one selection of runs: worked out when a page first asks, and then kept."""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Final

from spangate.alerts import Alert
from spangate.gating.flakes import CaseStability, FlakeReport, find_flakes
from spangate.gating.trials import Trial
from spangate.gating.verdict import Verdict
from spangate.report.html.formatters import VERDICTS
from spangate.results.breakdowns import Histogram, LayerRow, by_layer, layer_of, spread
from spangate.results.dimensions import Selector
from spangate.results.step_alignment import find_closest_pass
from spangate.results.summary import Summary, summarize
from spangate.results.trends import Columns, Overview
from spangate.scoring.card import Card
from spangate.scoring.deck import grouped, kept, ordered, pick
from spangate.suite import Suite
from spangate.trajectory import Run

_TASK_TYPES: Final = 30
_ORDER: Final = {"FLAKY": 0, "STABLE_FAIL": 1, "INSUFFICIENT_TRIALS": 2, "STABLE_PASS": 3}


@dataclass
class Figures:
    cards: Sequence[Card]

    @cached_property
    def summary(self) -> Summary:
        return summarize(self.cards)

    @cached_property
    def troubles(self) -> Summary:
        """Without the clean passes: the same failures and waste, at a fraction of the work."""
        return summarize(self._troubled)

    @cached_property
    def layers(self) -> list[LayerRow]:
        return by_layer(self._troubled)

    @cached_property
    def _troubled(self) -> Sequence[Card]:
        return kept(self.cards, lambda card: card.findings or not card.passed)

    @cached_property
    def all_costed(self) -> bool:
        return all(card.cost_usd is not None for card in self.cards)

    @cached_property
    def columns(self) -> Columns:
        return Columns(self.cards)

    @cached_property
    def vitals(self) -> Overview:
        return self.columns.whole()

    @cached_property
    def task_types(self) -> tuple[dict[str, Overview], int]:
        return self.columns.by("task_type", _TASK_TYPES)

    @cached_property
    def spreads(self) -> tuple[Histogram | None, Histogram | None]:
        """Of cost and of steps."""
        steps = spread([card.total_steps for card in self.cards], whole=True)
        return spread([card.cost_usd for card in self.cards]), steps

    @cached_property
    def by_case(self) -> dict[str | None, Sequence[Card]]:
        cases = grouped(self.cards, lambda card: card.case_id)
        return {case_id: cards for case_id, cards in cases.items() if case_id}

    @cached_property
    def flakes(self) -> FlakeReport | None:
        trials = [
            Trial(card.case_id, card.trial, card.passed, critical=card.critical)
            for card in self.cards
            if card.case_id
        ]
        return find_flakes(trials) if trials else None

    @cached_property
    def stability(self) -> dict[str, int]:
        return self.flakes.summary if self.flakes else {}

    @cached_property
    def strays(self) -> int:
        return len(self.cards) - sum(map(len, self.by_case.values()))

    @cached_property
    def worst_cases_first(self) -> list[CaseStability]:
        place = {case_id: number for number, case_id in enumerate(self.by_case)}

        def rank(case: CaseStability) -> tuple[bool, int, float, int]:
            urgent = case.critical and case.passed < case.trials
            return not urgent, _ORDER[case.stability], case.pass_rate, place[case.case_id]

        return sorted(self.flakes.cases if self.flakes else (), key=rank)

    @cached_property
    def newest_first(self) -> Sequence[Card]:
        return ordered(self.cards, lambda card: -(card.start_ns or 0))

    def listed(self, query: Mapping[str, str]) -> Sequence[Card]:
        """The runs of one case, code, layer or verdict, or else all."""
        if "case" in query:
            return self.by_case.get(query["case"], ())
        for name in ("code", "layer", "verdict"):
            if name in query:
                return self._lists.get((name, query[name]), ())
        return self.newest_first

    @cached_property
    def _lists(self) -> dict[tuple[str, str | None], Sequence[Card]]:
        """Under a code, the runs that went wrong with it come before those that only show it."""
        lists = defaultdict[tuple[str, str | None], "array[int]"](lambda: array("I"))
        later = []
        for position, card in enumerate(self.newest_first):
            lists["verdict", VERDICTS[card.passed]].append(position)
            if card.findings or card.passed is False:
                first = card.first_deviation.code if card.first_deviation else None
                for key in ("layer", layer_of(card)), ("code", first):
                    lists[key].append(position)
                later += [(code, position) for code in {f.code for f in card.findings} - {first}]
        for code, position in later:
            lists["code", code].append(position)
        return {key: pick(self.newest_first, each, ascending=False) for key, each in lists.items()}


# MERGED What the pages are about, and the look-ups that several of them share.


_KEPT: Final = 16  # selections
_TRIALS_WEIGHED: Final = 200  # the latest of a case, for the one most like a failed run


@dataclass
class ReportSide(Figures):
    """One version's runs, and the way to a run's steps, which may be out of reach."""

    find: Callable[[str], Run | None]

    def card(self, run_id: str) -> Card | None:
        position = self._positions.get(run_id)
        return None if position is None else self.cards[position]

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {card.run_id: position for position, card in enumerate(self.cards)}


@dataclass
class ReportData:
    title: str
    runs: ReportSide
    suite: Suite = field(default_factory=Suite)
    alerts: Sequence[Alert] = ()
    notes: Sequence[str] = ()
    baseline: ReportSide | None = None
    verdict: Verdict | None = None
    full_payloads: bool = False
    scope: str = ""  # says so where these are not all the runs
    loading: bool = False  # more runs are on their way from the store

    def __post_init__(self) -> None:
        self.selector = Selector(self.runs.cards)
        self._selection = lru_cache(_KEPT)(self._select)

    def select(self, filters: Mapping[str, str]) -> Figures:
        return self._selection(*filters.items()) if filters else self.runs

    def forget_selections(self) -> None:
        self._selection.cache_clear()

    def _select(self, *filters: tuple[str, str]) -> Figures:
        return Figures(self.selector.select(dict(filters)))

    def passing_trial(self, card: Card) -> tuple[ReportSide, Card] | None:
        """One to set beside a run that did not pass: the baseline's, if no trial passes now."""
        for side in () if card.passed else (self.runs, self.baseline):
            trials = side.by_case.get(card.case_id, ()) if side else ()
            if side and (other := find_closest_pass(card, trials[-_TRIALS_WEIGHED:])):
                return side, other
        return None
