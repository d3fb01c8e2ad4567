"""`evaluate`, which grades the runs in some sources, and the `Evaluation` that it returns."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import fspath
from typing import Any, Final

import msgspec

from spangate.analysis.detectors.embedding_similarity import DEFAULT_MODEL, EmbeddingSimilarity
from spangate.displayable import Displayable
from spangate.errors import InputError
from spangate.files import StrPath
from spangate.parallel import ProcessPool
from spangate.results.card_cache import find_cached_store, grade_store
from spangate.results.dimensions import BY_VERSION, order_slices, select_newest_version
from spangate.results.grading import Source, grade_sources
from spangate.results.judging import judge_and_store, make_judge_runner
from spangate.results.summary import Summary, summarize, summarize_by, summarize_slices
from spangate.results.table import ResultsTable, as_table, collect_cards
from spangate.results.triage import lacks_verdicts
from spangate.rules import Rule
from spangate.scoring.card import Card
from spangate.scoring.grader import GradedRun, Grader
from spangate.scoring.judge import Judge, JudgeReport
from spangate.scoring.scores.declaration import ScoreFunction
from spangate.sources.lookup import RunLookup
from spangate.sources.source_set import SourceSet, open_sources
from spangate.store import Store
from spangate.stored_names import AGENT_LABELS
from spangate.suite import Suite, as_suite
from spangate.text import abbreviate, pluralize
from spangate.trajectory import Run

SCHEMA: Final = 1  # of the JSON document


@dataclass(frozen=True, repr=False)
class Evaluation(Displayable):
    """Graded runs, and the figures on them. Each figure is computed when it is first read."""

    runs: Sequence[Card] = field(repr=False)  # a list or, if they are many, a table on disk
    suite: Suite = field(default_factory=Suite, repr=False)
    by: Sequence[str] = ()
    judge: JudgeReport | None = field(default=None, repr=False)
    embedder: str | None = None  # the model that compared meanings to find loops
    sources: Sequence[StrPath | SourceSet] = field(default=(), repr=False, compare=False)

    @cached_property
    def table(self) -> ResultsTable:
        """The cards as a table to query."""
        return as_table(self.runs)

    @cached_property
    def summary(self) -> Summary:
        """Every metric, over all runs."""
        return summarize(self.table)

    @cached_property
    def slices(self) -> dict[str, dict[str, Summary]]:
        """A summary for each value of each dimension in `by`, or else for each of the versions."""
        if not self.by and len(self.versions) > 1:
            return {"version": order_slices(summarize_slices(self.table.slice_by(BY_VERSION)))}
        return {dimension: summarize_by(self.table, dimension) for dimension in self.by}

    @cached_property
    def versions(self) -> list[str]:
        """The invocations, sides and variants of `spangate run` that the runs come from."""
        return sorted(filter(None, self.table.value("list(DISTINCT version)") or ()))

    @cached_property
    def newest_pass_rate(self) -> float | None:
        """The pass rate of the newest version's worst variant, which no other passes can lift.

        It is for gates, so reviews do not count.
        """
        table = self.table
        if self.summary.reviewed:
            table = as_table(card.without_review() for card in self.runs)
        if len(self.versions) > 1:
            summaries = [*summarize_by(select_newest_version(table), "varied").values()]
        else:
            summaries = [self.summary if table is self.table else summarize(table)]
        rates: list[float | None] = [summary.pass_rate for summary in summaries]
        return min(rates, key=lambda rate: rate or 0)

    @cached_property
    def lacks_verdicts(self) -> bool:
        """Whether neither a suite nor the runs say what success is, as with an agent's own logs."""
        return lacks_verdicts(self.table, self.suite)

    @cached_property
    def unchecked(self) -> dict[str, str]:
        """The code of each rule that could not check some run, with the last reason given."""
        sql = """
            SELECT finding.code, arg_max(finding.message, (position, place)) FROM (
                SELECT position, unnest(unchecked) AS finding,
                    generate_subscripts(unchecked, 1) AS place
                FROM cards)
            GROUP BY ALL ORDER BY min((position, place))
        """
        return dict(self.table.query(sql))

    @cached_property
    def notes(self) -> list[str]:
        """Warnings that less was checked than it seems, or that unlike runs are pooled."""
        return [
            *self.suite_notes,
            *self._describe_unmatched_cases(),
            *self._describe_errored_runs(),
            *self._describe_mixed_agents(),
        ]

    @cached_property
    def suite_notes(self) -> list[str]:
        """Warnings that the suite may not be the one that was meant."""
        return [*self.regrading_notes, *self.forbidden_notes]

    @cached_property
    def regrading_notes(self) -> list[str]:
        """A warning if runs were graded by another suite than the one stored with them."""
        if not (regraded := self.table.value("count(*) FILTER (regraded)")):
            return []
        return [
            f"{pluralize(regraded, 'run')} got another suite than the one that `spangate run` "
            "stored, so verdicts may differ from then. Leave --suite out to grade by that one."
        ]

    @cached_property
    def forbidden_notes(self) -> list[str]:
        """A warning for each forbidden name that neither the suite nor any run has."""
        return self.suite.forbidden_notes(
            [
                *card.calls_by_tool,
                *(finding.subject for finding in card.findings if finding.subject),
            ]
            for card in self.runs
        )

    @property
    def paths(self) -> list[str]:
        """The sources as the user named them."""
        named = (each.paths if isinstance(each, SourceSet) else [each] for each in self.sources)
        return [fspath(path) for paths in named for path in paths]

    def read_runs(self, ids: Collection[str]) -> list[Run]:
        """Read these runs again from the sources, if they are still there."""
        source_sets = [each for each in self.sources if isinstance(each, SourceSet)]
        paths = [each for each in self.sources if not isinstance(each, SourceSet)]
        with ExitStack() as cleanup, suppress(InputError, OSError):
            if paths:
                source_sets.append(cleanup.enter_context(open_sources(paths)))
            return [run for each in source_sets for run in RunLookup(each).find_runs(ids)]
        return []

    def to_arrow(self) -> Any:
        """Return a `pyarrow.Table` with a row for each run. Labels and scores are columns."""
        from spangate.results.data_frames import build_arrow_table

        return build_arrow_table(self.table)

    def to_pandas(self) -> Any:
        """Return the table of `to_arrow` as a `pandas.DataFrame`."""
        from spangate.results.data_frames import build_data_frame

        return build_data_frame(self.table)

    def document(self) -> dict[str, Any]:
        """Return what `eval --output json` prints. `msgspec.to_builtins` makes it plain data."""
        return {**self.head(), "runs": list(self.runs)}

    def head(self) -> dict[str, Any]:
        """Return the document without its cards."""
        return {
            "schema": SCHEMA,
            "summary": self.summary,
            **({"by": self.slices} if self.slices else {}),
            "judge": self.judge,
            "embedder": self.embedder,
            "notes": self.notes,
        }

    def stream_json(self) -> Iterator[bytes]:
        """Yield the document as indented JSON, a few thousand cards at a time."""
        start, end = b'{\n  "runs": [', b"\n  ]\n}"
        head = msgspec.json.format(msgspec.json.encode(self.head()))
        yield head.removesuffix(b"\n}") + b"," + start.removeprefix(b"{")
        for number, cards in enumerate(self.table.read_json()):
            batch = msgspec.json.format(f'{{"runs":[{",".join(cards)}]}}'.encode())
            yield (b"," if number else b"") + batch[len(start) : -len(end)]
        yield end + b"\n"

    def __repr__(self) -> str:
        return f"<Evaluation {self.summary.passed:,} of {pluralize(len(self.runs), 'run')} passed>"

    def _describe_unmatched_cases(self) -> Iterator[str]:
        if not (listed := self.suite.by_id):
            return
        sql = """
            SELECT case_id, any_value(coalesce(nullif(case_id, ''), run_id)), count(*) FROM cards
            GROUP BY case_id, case_key ORDER BY min(position)
        """
        without_runs, unlisted, unlisted_runs = dict.fromkeys(listed), [], 0
        for case_id, name, runs in self.table.query(sql):
            if case_id in listed:
                del without_runs[case_id]
            else:
                unlisted.append(name)
                unlisted_runs += runs
        if without_runs:
            yield f"Cases without a run ({len(without_runs)}): {abbreviate([*without_runs])}."
        if unlisted:
            names = abbreviate(unlisted)
            yield f"Runs of no listed case, graded by `defaults` ({unlisted_runs}): {names}."

    def _describe_errored_runs(self) -> Iterator[str]:
        if not self.summary.errored:
            return
        sql = """
            SELECT errored, count(*) FROM cards WHERE errored IS NOT NULL
            GROUP BY errored ORDER BY count(*) DESC, min(position)
        """
        for reason, runs in self.table.query(sql):
            yield f"Errored, and counted as not passed ({runs:,}): {reason}."

    def _describe_mixed_agents(self) -> Iterator[str]:
        sql = """
            SELECT DISTINCT unnest(found) FROM (
                SELECT list(DISTINCT label) AS found
                FROM (SELECT case_id, version, labels[?] AS label FROM cards)
                WHERE case_id IS NOT NULL AND label IS NOT NULL
                GROUP BY case_id, version HAVING min(label) <> max(label))
        """
        for label in AGENT_LABELS:
            if values := sorted(value for (value,) in self.table.query(sql, label)):
                yield (
                    f"Runs with a different {label} are pooled as trials of one case "
                    f"({abbreviate(values)}). Use --by {label} to see each agent alone."
                )


def evaluate(
    *sources: Source | Iterable[StrPath | Run],
    suite: Suite | StrPath | None = None,
    by: str | Sequence[str] = (),
    rules: Sequence[Rule] = (),
    scores: Sequence[ScoreFunction] = (),
    judge: Judge | str | None = None,
    judge_where: Mapping[str, str] | None = None,
    join_sessions: bool = False,
    semantic: bool | StrPath = False,
    jobs: int | ProcessPool | None = None,
    ray: str | None = None,
    progress: Callable[[int], None] | None = None,
) -> Evaluation:
    """Grade the runs in stores, files, folders and globs, or runs that `load` returned.

    `rules` and `scores` are added to the suite's. `judge` names a model that grades rubrics and
    decides what rules cannot, for all runs or for those with the labels in `judge_where`. What it
    decides about a store's runs is kept in that store. `semantic` finds reworded loops too, with
    the default embedding model or with the one that it names. Large sources are graded by up to
    `jobs` processes, by default one per core, or on the Ray cluster at `ray`.
    `join_sessions` grades each session as one run.
    """
    suite, judge = as_suite(suite).choose_judge(judge)
    by = [by] if isinstance(by, str) else list(by)
    similarity = None
    if semantic:
        similarity = EmbeddingSimilarity(DEFAULT_MODEL if semantic is True else str(semantic))
    grader = Grader(suite, rules, by, similarity, scores, judge)
    return evaluate_with(
        grader,
        *sources,
        judge_where=judge_where,
        join_sessions=join_sessions,
        jobs=jobs,
        ray=ray,
        progress=progress,
    )


def evaluate_with(
    grader: Grader,
    *sources: Source | Iterable[StrPath | Run],
    judge_where: Mapping[str, str] | None = None,
    join_sessions: bool = False,
    jobs: int | ProcessPool | None = None,
    ray: str | None = None,
    progress: Callable[[int], None] | None = None,
) -> Evaluation:
    """Grade as `evaluate` does, with a grader that may have been asked for more."""
    suite, judge_runner = grader.suite, make_judge_runner(grader, judge_where)
    stores, read = list[Store](), list[StrPath | SourceSet]()
    grouping = suite.group_sessions(join=join_sessions)
    with ExitStack() as cleanup:
        pool = jobs if isinstance(jobs, ProcessPool) else cleanup.enter_context(ProcessPool(jobs))

        def judge(by_rules: Iterable[GradedRun]) -> Iterable[GradedRun]:
            graded = cleanup.enter_context(closing(judge_and_store(by_rules, judge_runner, stores)))
            return _report_progress(graded, progress) if progress else graded

        if ray is None and (cached := find_cached_store(sources, grader)):
            cached = replace(cached, grouping=grouping)
            stores, read = cached.stores, [cached]
            cards, table = grade_store(cached, grader, pool, judge)
        else:
            by_rules = grade_sources(sources, grouping, grader, pool, ray, stores, read)
            cleanup.callback(by_rules.close)
            cards = collect_cards(judge(by_rules))
            table = None
    if not cards:
        remedy = "A run needs at least one model or tool call"
        raise InputError("nothing to evaluate: no run was found", remedy=remedy)
    report = judge_runner.report if judge_runner else None
    embedder = (
        grader.similarity.model if isinstance(grader.similarity, EmbeddingSimilarity) else None
    )
    evaluation = Evaluation(cards, suite, grader.attributes, report, embedder, read)
    if table is not None:
        vars(evaluation)["table"] = table  # or the cards would be loaded into one again
    return evaluation


def _report_progress(
    graded: Iterable[GradedRun], progress: Callable[[int], None]
) -> Iterator[GradedRun]:
    for each in graded:
        progress(1)
        yield each
