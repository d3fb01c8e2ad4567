"""What the pages show. Every figure is a query from `results`, run on first use and then cached."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from itertools import chain, repeat
from typing import TYPE_CHECKING, Any, Final, NamedTuple, TypeVar

from spangate.alerts import Alert
from spangate.errors import InputError
from spangate.gating.flakes import CaseStability, FlakeReport, find_flakes
from spangate.gating.trials import Trial
from spangate.gating.variant_comparison import VariantComparison, compare_variants
from spangate.gating.verdict_types import Verdict
from spangate.report.html.navigation import OPTION_NAMES
from spangate.results.agreement import Agreement, measure_agreement
from spangate.results.breakdowns import (
    FaultRow,
    Histogram,
    LayerRow,
    build_histograms,
    count_faults,
    count_layers_by_slice,
)
from spangate.results.dimensions import list_varied_mechanisms, select_newest_version
from spangate.results.estimates import Estimate, estimate_metrics
from spangate.results.filters import Filters, TableFilters
from spangate.results.metrics import METRICS
from spangate.results.review_queue import QueuedRun, build_queue
from spangate.results.run_lists import (
    SORT_SQL,
    index_runs,
    list_runs,
    list_sessions,
    list_trials,
    rank_runs,
    search_runs,
)
from spangate.results.scores import find_score_quartiles
from spangate.results.step_alignment import find_closest_pass
from spangate.results.summary import Summary, summarize_slices
from spangate.results.table import ResultsTable
from spangate.results.trends import Overview, build_overviews
from spangate.results.triage import RunToOpen, lacks_verdicts, select_runs_to_open
from spangate.scoring.card import Card
from spangate.suite import Suite
from spangate.trajectory import Run, Span

if TYPE_CHECKING:
    from spangate.results.patterns import PatternSearch

T = TypeVar("T")

# They take the tiles of the headline metrics that a source cannot fill, in this order.
SPARE_METRICS: Final = tuple(
    next(metric for metric in METRICS if metric.name == name)
    for name in (
        *("p95_cost_usd", "p50_steps", "p95_steps", "tool_selection_accuracy", "loop_rate"),
        *("repeated_action_rate", "argument_validity", "evidence_coverage", "p50_duration_s"),
    )
)

_WORST_FIRST: Final = ("FLAKY", "STABLE_FAIL", "INSUFFICIENT_TRIALS", "STABLE_PASS")
_MAX_CACHED_SELECTIONS: Final = 16
_MAX_TRIALS_READ: Final = 200  # the latest of a case; it may have thousands


@dataclass
class ReportSide:
    """The cards of the candidate or of the baseline, and the way to read their runs again."""

    table: ResultsTable
    find_runs: Callable[[Sequence[str]], Iterable[Run]]  # by id; it may find fewer, or more

    find_text: Callable[[str], Iterable[str]] = lambda text: ()  # the runs whose payloads hold it

    def complete_id(self, start: str) -> str:
        """Return the id of the only run whose id starts like this, or else the text as it is."""
        if start in self._positions_by_run:
            return start
        found = [each for each in self._positions_by_run if each.startswith(start)]
        return found[0] if start and len(found) == 1 else start

    def search(self, text: str) -> set[int]:
        """Return the positions of the runs whose cards hold a text or, if none do, payloads."""
        positions = self._positions_by_run
        return search_runs(self.table, text) or {
            positions[run_id] for run_id in self.find_text(text) if run_id in positions
        }

    def find_card(self, run_id: str | None) -> Card | None:
        """Return the card of this run, if it is in the table."""
        position = self._positions_by_run.get(run_id or "")
        return None if position is None else self.table.read_cards([position])[0]

    def read_latest_trials(self, cards: Sequence[Card]) -> list[list[Card]]:
        """Return the trials of each card's case, or only the latest if it has very many."""
        cases = [self._positions_by_case.get(card.case_id or "", ()) for card in cards]
        return self.read_groups([each[-_MAX_TRIALS_READ:] for each in cases])

    def read_groups(self, groups: Sequence[Sequence[int]]) -> list[list[Card]]:
        """Return the cards of each group of positions, in one read, as they may be on disk."""
        positions = list(set(chain.from_iterable(groups)))
        cards = dict(zip(positions, self.table.read_cards(positions), strict=True))
        return [[cards[position] for position in group] for group in groups]

    @cached_property
    def _positions_by_run(self) -> dict[str, int]:
        return index_runs(self.table)

    @cached_property
    def _positions_by_case(self) -> dict[str, Sequence[int]]:
        return list_runs(self.table, "case").get(None, {})


class PassingTrial(NamedTuple):
    """A trial of the same case, to show beside a run that did not pass."""

    card: Card
    is_baseline: bool


class TurnPlace(NamedTuple):
    """A run's place in its session."""

    number: int  # from 1
    run_ids: Sequence[str]  # of all the session's turns


class Timeline(NamedTuple):
    """All that the page of one run shows."""

    card: Card
    run: Run
    trials: list[Card]  # the latest of its case
    passing_trial: PassingTrial | None
    passing_run: Run | None


class Selection:
    """The figures on the runs that pass one choice of filters: one numbered slice of a table.

    `query(function, *args)` must return `function(table, *args)`, a result for every slice.
    """

    def __init__(self, query: Callable[..., Mapping[int, Any]], number: int) -> None:
        self._query, self._number = query, number

    @property
    def summary(self) -> Summary:
        """Every metric, and the failures by code. The selection must have runs."""
        summary: Summary = self._query(summarize_slices)[self._number]
        return summary

    @property
    def overview(self) -> Overview:
        """The headline metrics with their trends. The selection must have runs."""
        overview: Overview = self._query(build_overviews)[self._number]
        return overview

    @property
    def spare_estimates(self) -> dict[str, Estimate]:
        """The values of `SPARE_METRICS`, by name."""
        return self._get(_estimate_spare_metrics) or {}

    @property
    def score_quartiles(self) -> dict[str, list[float]]:
        """How each score is spread over the runs."""
        return self._get(find_score_quartiles) or {}

    @property
    def layers(self) -> list[LayerRow]:
        """The layers in which runs first went wrong."""
        return self._get(count_layers_by_slice) or []

    @property
    def runs_to_open(self) -> list[RunToOpen]:
        """The few runs that are most worth opening, where none has a verdict."""
        return self._get(select_runs_to_open) or []

    @property
    def cost_histogram(self) -> Histogram | None:
        """The distribution of cost per run."""
        return self._get(build_histograms, "cost_usd")

    @property
    def steps_histogram(self) -> Histogram | None:
        """The distribution of steps per run."""
        return self._get(build_histograms, "total_steps")

    @cached_property
    def flakes(self) -> FlakeReport | None:
        """The stability of each case, or None if no run has a case."""
        trials = [
            Trial(each.case_id, each.trial, each.passed, critical=each.critical)
            for each in self._get(list_trials) or ()
        ]
        return find_flakes(trials) if trials else None

    @cached_property
    def ranked_cases(self) -> list[CaseStability]:
        """The cases, the worst first."""
        positions = self.get_lists("case")

        def rank(case: CaseStability) -> tuple[bool, int, float, int]:
            is_urgent = case.critical and case.passed < case.trials
            stability = _WORST_FIRST.index(case.stability)
            return not is_urgent, stability, case.pass_rate, positions[case.case_id][0]

        return sorted(self.flakes.cases if self.flakes else (), key=rank)

    def list_runs(self, kind: str = "all", name: str = "") -> Sequence[int]:
        """Return the positions of the runs in one list, such as that of a case or a code."""
        return self.get_lists(kind).get(name, ())

    def get_lists(self, kind: str) -> dict[str, Sequence[int]]:
        """Return every list of one kind, by name."""
        return self._get(list_runs, kind) or {}

    def _get(self, function: Callable[..., Mapping[int, T]], *args: str) -> T | None:
        return self._query(function, *args).get(self._number)


@dataclass
class ReportData:
    """The input of all pages: the runs, and the gate's verdict on them if there is a baseline."""

    title: str
    candidate: ReportSide
    suite: Suite = field(default_factory=Suite)
    alerts: Sequence[Alert] = ()
    notes: Sequence[str] = ()
    baseline: ReportSide | None = None
    verdict: Verdict | None = None
    full_payloads: bool = False
    scope_note: str = ""  # shown on top, if these are not all the runs
    # Only a live dashboard has these.
    is_loading: bool = False  # the server is still grading the store
    now_ns: int | None = None
    unfinished: Mapping[str, str] = field(default_factory=dict)  # the name of each run, by its id
    grade_unlisted: Callable[[Run], Card] | None = None  # a run that is too old, or still going
    store_draws: Callable[[list[Span]], object] | None = None  # for the review queue

    def __post_init__(self) -> None:
        self.table = self.candidate.table
        self.filters = TableFilters(self.table, OPTION_NAMES, self.now_ns)
        self._patterns: dict[str | None, PatternSearch | InputError] = {}
        self._select_cached = lru_cache(_MAX_CACHED_SELECTIONS)(
            lambda *filters: self.select_together([dict(filters)])[0]
        )

    @cached_property
    def faults(self) -> list[FaultRow]:
        """How the agent handled each kind of injected fault."""
        return count_faults(self.table)

    @cached_property
    def lacks_verdicts(self) -> bool:
        """Whether neither the suite nor the runs say what success is."""
        return lacks_verdicts(self.table, self.suite)

    @cached_property
    def mechanisms(self) -> list[str]:
        """The mechanisms that some runs used and others did not."""
        return list_varied_mechanisms(self.table)

    @cached_property
    def known_columns(self) -> set[str]:
        """The columns of a list of runs in which some run has a value."""
        counts = self.table.value(f"[{', '.join(f'count({sql})' for sql in SORT_SQL.values())}]")
        return {name for name, count in zip(SORT_SQL, counts, strict=True) if count}

    @cached_property
    def has_several_sources(self) -> bool:
        """Whether the file that a run was read from tells it from others."""
        return bool(self.table.value("count(DISTINCT coalesce(source_file, '')) > 1"))

    @cached_property
    def turns(self) -> dict[str, TurnPlace]:
        """The place of each run that is one of several in a session, by run id."""
        return {
            run_id: TurnPlace(number, run_ids)
            for run_ids in list_sessions(self.table)
            for number, run_id in enumerate(run_ids, 1)
        }

    @cached_property
    def varied_runs(self) -> ResultsTable:
        """The runs of the newest `run --vary`."""
        varied = self.table.where("labels['varied'] IS NOT NULL")
        return select_newest_version(varied) if varied else varied

    @cached_property
    def variants(self) -> VariantComparison:
        """The variants of the newest `run --vary`, compared."""
        return compare_variants(self.varied_runs)

    @cached_property
    def queue(self) -> list[QueuedRun]:
        """The runs to review next, where reviews can be stored."""
        if self.store_draws is None or self.is_loading:  # a sample needs all runs to draw from
            return []
        return build_queue(self.table, self.store_draws)

    @cached_property
    def agreement(self) -> Agreement:
        """How far the judge agrees with the reviews."""
        return measure_agreement(self.table)

    def find_patterns(self, by: str | None) -> PatternSearch | InputError:
        """Return what the runs of one outcome or version have in common, or why nothing can."""
        from spangate.results.patterns import find_patterns  # it needs SciPy

        if by not in self._patterns:
            try:
                self._patterns[by] = find_patterns(self.table, by)
            except InputError as error:
                self._patterns[by] = error
        return self._patterns[by]

    def sort(self, positions: Sequence[int], order: str) -> Sequence[int]:
        """Return runs by a column, such as "cost" or "-cost". Unknown values come last."""
        if (column := order.removeprefix("-")) not in SORT_SQL:
            return positions
        ranks, sign = rank_runs(self.table, column), 1 if column == order else -1
        return sorted(positions, key=lambda each: (each not in ranks, sign * ranks.get(each, 0)))

    def read_timeline(self, run_id: str) -> Timeline | None:
        """Return the timeline of the run that an id, its start or its trace's id names."""
        run_id = self.candidate.complete_id(run_id)
        runs = list(self.candidate.find_runs([run_id])) if run_id else []
        named = [run for run in runs if run.run_id == run_id] or runs
        if len(named) != 1:
            return None
        card = self.candidate.find_card(named[0].run_id)
        if card is None and self.grade_unlisted:
            card = self.grade_unlisted(named[0])
        return next(self.read_timelines([card], known=named)) if card else None

    def select(self, filters: Filters) -> Selection:
        """Return the runs that pass these filters. The latest few selections are cached."""
        return self._select_cached(*filters.items())

    def select_together(self, choices: Sequence[Filters]) -> list[Selection]:
        """Return a selection for each choice of filters. They share their queries."""
        slices = self.filters.select(choices)
        query = cache(lambda function, *args: function(slices, *args))
        return [Selection(query, number) for number in range(len(choices))]

    def read_timelines(
        self, cards: Sequence[Card], known: Sequence[Run] = ()
    ) -> Iterator[Timeline]:
        """Yield the timeline of each card whose run is `known` or can still be read.

        Each side is searched once, for these runs and their passing trials together.
        """
        trials = self.candidate.read_latest_trials(cards)
        earlier = self.baseline.read_latest_trials(cards) if self.baseline else repeat(())
        passing = list(map(_find_passing_trial, cards, trials, earlier))
        runs = {run.run_id: run for run in known}
        wanted = [*cards, *(each.card for each in passing if each and not each.is_baseline)]
        runs |= _read_runs(self.candidate, [card for card in wanted if card.run_id not in runs])
        wanted = [each.card for each in passing if each and each.is_baseline]
        baseline_runs = _read_runs(self.baseline, wanted)
        for card, own_trials, other in zip(cards, trials, passing, strict=True):
            if run := runs.get(card.run_id):
                side = baseline_runs if other and other.is_baseline else runs
                other_run = side.get(other.card.run_id) if other and run.steps else None
                yield Timeline(card, run, own_trials, other if other_run else None, other_run)


def _find_passing_trial(
    card: Card, trials: Sequence[Card], baseline_trials: Sequence[Card]
) -> PassingTrial | None:
    """Prefer the candidate's trials, and use the baseline's if none passes now."""
    for side, is_baseline in () if card.passed else ((trials, False), (baseline_trials, True)):
        if closest := find_closest_pass(card, side):
            return PassingTrial(closest, is_baseline)
    return None


def _estimate_spare_metrics(table: ResultsTable) -> Mapping[int, dict[str, Estimate]]:
    return estimate_metrics(table, SPARE_METRICS)


def _read_runs(side: ReportSide | None, cards: Sequence[Card]) -> dict[str, Run]:
    runs = side.find_runs([card.run_id for card in cards]) if side and cards else ()
    return {run.run_id: run for run in runs}
