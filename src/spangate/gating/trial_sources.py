"""Loads one version's trials from results files, stores, trace files or an `Evaluation`.

The gate on results files has to start quickly, so suites and grading are imported only if needed.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias, TypeVar

from msgspec.structs import replace

from spangate.errors import InputError
from spangate.files import StrPath
from spangate.gating.trials import Trial, build_trials, read_trial, refuse_duplicates
from spangate.gating.verdict_types import format_names
from spangate.readers.input_file import open_input
from spangate.readers.result_csv import read_result_records
from spangate.readers.result_rows import ResultRow, read_results
from spangate.sources.paths import copy_pipes, resolve_paths
from spangate.stored_names import VERSION_LABELS
from spangate.varied_label import parse_varied

if TYPE_CHECKING:
    from spangate.results.evaluation import Evaluation
    from spangate.scoring.judge import JudgeReport
    from spangate.suite import Suite

TrialSources: TypeAlias = "StrPath | Iterable[StrPath | Trial] | Evaluation"
LabelFilter: TypeAlias = Mapping[str, str]

_log = logging.getLogger("spangate")


class LoadedTrials(NamedTuple):
    """One version's trials, and the two kinds of note on the suite that graded them."""

    trials: list[Trial]
    regrading_notes: Sequence[str] = ()  # it is not the suite that was stored with the runs
    forbidden_notes: Sequence[str] = ()  # it forbids a name that nothing has
    judge: JudgeReport | None = None
    evaluation: Evaluation | None = None  # of those that were graded from traces
    unselected: Sequence[Trial] = ()  # the sources' trials of other versions

    @property
    def notes(self) -> list[str]:
        """The notes of both kinds."""
        return [*self.regrading_notes, *self.forbidden_notes]


class _Labeled(Protocol):
    @property
    def case_id(self) -> str | None: ...
    @property
    def labels(self) -> Mapping[str, str]: ...


_LabeledT = TypeVar("_LabeledT", bound=_Labeled)


def load_suite(suite: Suite | StrPath | None) -> Suite | None:
    """Return the suite at a path. A suite, or None, is returned as it is."""
    if not isinstance(suite, str | os.PathLike):
        return suite
    from spangate.suite import Suite

    return Suite.load(suite)


def load_trials(
    sources: TrialSources,
    suite: Suite | None,
    where: LabelFilter,
    side: str | None = None,
    keep_open: ExitStack | None = None,
    **grading: Any,
) -> LoadedTrials:
    """Load the trials that have the labels in `where`.

    `grading` has further options for `evaluate`. An `Evaluation` is not graded again. The
    sources stay open until `keep_open` closes, so that some runs can be read again cheaply.
    """
    if isinstance(sources, str | os.PathLike):
        sources = [sources]
    if isinstance(sources, Iterable):
        given = list(sources)
        paths = [each for each in given if not isinstance(each, Trial)]
        rows, evaluation = _read_paths(paths, suite, where, keep_open, grading)
        trials = [each for each in given if isinstance(each, Trial)] + rows
    else:
        trials, evaluation = [], sources
    if evaluation is not None:
        trials += build_trials(evaluation.runs, evaluation.suite)
    if suite:
        trials = [
            replace(t, critical=True) if suite.case(t.case_id).critical else t for t in trials
        ]
    selected = select_by_labels(trials, where, side)
    refuse_duplicates(selected)
    kept = set(map(id, selected))
    unselected = [trial for trial in trials if id(trial) not in kept]
    if evaluation is None:
        return LoadedTrials(selected, unselected=unselected)
    notes = evaluation.regrading_notes, evaluation.forbidden_notes
    return LoadedTrials(selected, *notes, evaluation.judge, evaluation, unselected)


def align_scores(
    baseline: list[Trial], candidate: list[Trial], suite: Suite | None
) -> tuple[list[Trial], list[Trial]]:
    """Return both sides with one spelling and one direction for each score.

    A CSV file's headings lose their capitals. The suite's direction wins over that in a file.
    """
    trials = [trial for trial in baseline + candidate if trial.scores]
    declared = suite.scores if suite else {}
    groups = {tuple(declared), *(tuple(trial.scores) for trial in trials)}
    spellings = {
        name.lower(): name
        for names in sorted(groups)
        for name in names
        if name.lower() not in names
    }
    directions = {
        name: score.higher_is_better
        for name, score in declared.items()
        if score.higher_is_better is not None
    }
    for name in {name for trial in trials for name in trial.lower_is_better}:
        directions.setdefault(spellings.get(name, name), False)
    lower_is_better = tuple(name for name, is_higher in directions.items() if not is_higher)

    def align(trial: Trial) -> Trial:
        if not trial.scores:
            return trial
        scores = {spellings.get(name, name): value for name, value in trial.scores.items()}
        return replace(trial, scores=scores, lower_is_better=lower_is_better)

    return [*map(align, baseline)], [*map(align, candidate)]


def select_by_labels(
    items: list[_LabeledT], where: LabelFilter, side: str | None = None
) -> list[_LabeledT]:
    """Return the runs or trials with the labels in `where`, and of this `side` if they have two.

    Raise `InputError` if a case is still there in several versions, which must not be pooled.
    """
    for label, value in where.items():
        values = _list_values(items, label)
        items = [item for item in items if item.labels.get(label) == value]
        if not items:
            remedy = f"There is {format_names(values)}" if values else None
            raise InputError(f"no case was evaluated: no run has {label}={value}", remedy=remedy)
    if side and side in _list_values(items, "side"):
        items = [item for item in items if item.labels.get("side") == side]
    option, whose = (f"--{side}-where", f"the {side}'s runs") if side else ("--where", "the runs")
    for label in VERSION_LABELS:
        versions = {(item.case_id, item.labels.get(label)) for item in items}
        if len({value for _, value in versions}) > 1:
            name, values = _list_differing(items, label)
            kinds = f"values of {name}" if label == "varied" else f"{label}s"
            mixed = f"{whose} are of several {kinds}: {format_names(values)}"
            if len(versions) > len({case_id for case_id, _ in versions}):
                raise InputError(mixed, remedy=f"Choose one with {option} {name}=VALUE")
            _log.warning("Note: %s. No case is in two of them.", mixed)
    return items


def _read_paths(
    paths: Sequence[StrPath],
    suite: Suite | None,
    where: LabelFilter,
    keep_open: ExitStack | None,
    grading: Mapping[str, Any],
) -> tuple[list[Trial], Evaluation | None]:
    """Return the trials in results files, and the evaluation of whatever needs grading."""
    labels = list(where)
    with copy_pipes(paths) as readable:
        found = resolve_paths(readable)
        trials, ungraded = list[Trial](), found.trace_paths
        for file in found.results_files:
            rows = read_results(file)
            if suite and any(row.trajectory is not None for row in rows):
                ungraded.append(file)
                continue
            _require_verdicts(file, rows)
            trials += [read_trial(row, labels) for row in rows]
            if suite and not trials[-1].setup:
                _log.warning("%s has no `trajectory`, so the suite cannot check its calls.", file)
        if not ungraded:
            return trials, None
        from spangate.parallel import ProcessPool
        from spangate.results.evaluation import evaluate
        from spangate.sources.source_set import SourceSet, open_sources

        with ProcessPool(None) as pool:
            sources: list[str] | SourceSet = ungraded
            if keep_open:
                sources = keep_open.enter_context(open_sources(ungraded, pool))
                sources.paths = paths
            options = {"by": labels, "judge_where": where, "jobs": pool, **grading}
            return trials, evaluate(sources, suite=suite, **options)


def _require_verdicts(file: str, rows: Sequence[ResultRow]) -> None:
    """Refuse a row without `passed`: null says that a verdict is unknown, but no key is a slip."""
    if all(row.passed is not None for row in rows):
        return
    if all(row.passed is None for row in rows) and any(row.scores for row in rows):
        return  # a file of scores alone
    with open_input(file) as source:
        for record in read_result_records(source):
            if "passed" not in record.fields():
                remedy = "Give true, false or null, or grade each `trajectory` with --suite."
                raise record.error("the row has no `passed`", remedy)


def _list_differing(items: Iterable[_Labeled], label: str) -> tuple[str, list[str]]:
    """Return the label with its values or, for `varied`, the first name in it that has several."""
    values = _list_values(items, label)
    variants = [parse_varied(value) for value in values] if label == "varied" else []
    for name in variants[0] if variants else ():
        if len(own := {variant[name] for variant in variants if name in variant}) > 1:
            return name, sorted(own)
    return label, values


def _list_values(items: Iterable[_Labeled], label: str) -> list[str]:
    return sorted({item.labels[label] for item in items if label in item.labels})
