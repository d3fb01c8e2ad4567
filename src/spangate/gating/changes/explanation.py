"""Adds to a verdict what changed between the sides, and the commands to run next."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Final, NamedTuple, TypeAlias

from msgspec.structs import replace

from spangate.gating.trials import Trial, group_by_case
from spangate.gating.verdict_types import Change, Changes, Verdict
from spangate.rules import Trait
from spangate.sources.commands import choose_source, format_command
from spangate.stored_names import AGENT_LABELS
from spangate.text import abbreviate

if TYPE_CHECKING:
    from spangate.gating.changes.case_comparison import CaseComparison
    from spangate.results.evaluation import Evaluation
    from spangate.trajectory import Run

_Sample: TypeAlias = dict[str, list[list[str]]]  # by case, each side's run ids

MAX_CASES: Final = 3
MAX_RUNS_PER_CASE: Final = 3  # on each side
MAX_CHANGES: Final = 20
MAX_SUMMARY_CHARS: Final = 200


class GatedSide(NamedTuple):
    """One side's trials, with the evaluation that can read their runs again if there is one."""

    trials: Sequence[Trial]
    evaluation: Evaluation | None

    def read_runs(self, ids: Sequence[str]) -> dict[str, Run]:
        """Return those of these runs that can be read, by id."""
        runs = self.evaluation.read_runs(ids) if ids and self.evaluation is not None else ()
        return {run.run_id: run for run in runs}


def explain(
    verdict: Verdict,
    baseline: GatedSide,
    candidate: GatedSide,
    show_options: Sequence[str] = (),
    bisect_options: Sequence[str] = (),  # none unless the candidate's replies were recorded
) -> Verdict:
    """Return the verdict with its `changes` and `next_commands`. It reads only a few runs."""
    suspects = _list_suspects(verdict, candidate.trials)
    has_traces = baseline.evaluation is not None and candidate.evaluation is not None
    sample = _choose_runs(baseline.trials, candidate.trials, suspects) if has_traces else {}
    to_show = [str(trial.run_id) for trial in suspects[:1]]
    old = baseline.read_runs([run_id for ids, _ in sample.values() for run_id in ids])
    new = candidate.read_runs([*to_show, *(run_id for _, ids in sample.values() for run_id in ids)])
    changes = _collect_changes(
        _compare_cases(sample, old, new) if sample else {},
        _compare_labels(baseline.trials, candidate.trials),
        "the traces could not be read again" if has_traces else "a results file keeps none",
    )
    commands = []
    if to_show and (run := new.get(to_show[0])) and candidate.evaluation is not None:
        source = choose_source(run.source_file, candidate.evaluation.paths)
        commands.append(format_command("show", source, run.run_id, show_options))
        if bisect_options and suspects[0].passed is False:
            commands.append(format_command("bisect", source, run.run_id, bisect_options))
    return replace(verdict, changes=changes, next_commands=commands)


def _list_suspects(verdict: Verdict, trials: Sequence[Trial]) -> list[Trial]:
    """Return the candidate's trials that show best why it did not pass, the most telling first."""
    if verdict.verdict == "PASS":
        return []
    by_id = {trial.run_id: trial for trial in trials if trial.run_id}
    cases = group_by_case(by_id.values())
    forbidden = [trial for trial in by_id.values() if trial.has_trait(Trait.FORBIDDEN)]
    fallen = sorted(verdict.cases, key=lambda case: not case.critical)
    suspects = [*forbidden[:1], *(by_id[c.run_id] for c in fallen if c.run_id in by_id)]
    for name, score in verdict.scores.items():
        sign = 1 if score.higher_is_better else -1
        for case_id in score.worst_cases if sign * score.delta < 0 else ():
            known = [(t.scores.get(name), t) for t in cases.get(case_id, ())]
            ranked = [(sign * value, trial) for value, trial in known if value is not None]
            suspects += [min(ranked, key=lambda pair: pair[0])[1]] if ranked else []
    return suspects


def _compare_cases(
    sample: _Sample, old: Mapping[str, Run], new: Mapping[str, Run]
) -> dict[str, CaseComparison]:
    # The gate on results files has to start quickly, and these import the dialects.
    from spangate.gating.changes.case_comparison import CaseComparison
    from spangate.gating.changes.run_content import RunContent

    keys = {span.key_id for run in (*old.values(), *new.values()) for span in run.spans} - {None}
    comparisons = {}
    for case_id, sides in sample.items():
        contents = [
            [RunContent(runs[i], mask_pseudonyms=len(keys) > 1) for i in ids if i in runs]
            for ids, runs in zip(sides, (old, new), strict=True)
        ]
        if all(contents):
            comparisons[case_id] = CaseComparison(case_id, contents)
    return comparisons


def _collect_changes(
    cases: Mapping[str, CaseComparison], by_labels: Iterable[Change], why_no_cases: str
) -> Changes:
    """Return each change once, as the first case shows it."""
    changes: dict[tuple[str, str], Change] = {}
    for change in (*(each for case in cases.values() for each in case.changes), *by_labels):
        key = change.kind, "" if change.kind == "tool_result" else change.name
        changes.setdefault(key, replace(change, summary=change.summary[:MAX_SUMMARY_CHARS]))
    subjects: dict[str, dict[str, None]] = {}  # by the reason why they were not compared
    for case in cases.values():
        for subject, why in case.lost.items():
            subjects.setdefault(why, {})[subject] = None
    not_compared = [f"{', '.join(names)} ({why})" for why, names in subjects.items()]
    if not cases:
        not_compared.append(f"prompts, settings and tools ({why_no_cases})")
    found = list(changes.values())
    return Changes(found[:MAX_CHANGES], len(found[MAX_CHANGES:]), not_compared, list(cases))


def _compare_labels(baseline: Sequence[Trial], candidate: Sequence[Trial]) -> Iterator[Change]:
    """Yield a change of model or prompt version, which even a results file may name."""
    for label in AGENT_LABELS:
        old, new = (
            {t.labels[label] for t in s if label in t.labels} for s in (baseline, candidate)
        )
        if old and new and old.isdisjoint(new):
            values = " -> ".join(abbreviate(sorted(side)) for side in (old, new))
            summary = f"the {label.replace('_', ' ')}: {values}"
            yield Change("model" if label == "model" else "prompt_version", "", summary)


def _choose_runs(
    baseline: Sequence[Trial], candidate: Sequence[Trial], suspects: Sequence[Trial]
) -> _Sample:
    """Return each side's run ids for a few cases: the suspects', then those that were touched.

    The other runs are taken whatever their outcome, or a flaky tool would look like a change.
    """
    touched = [trial for trial in candidate if trial.same_requests is False]
    old, new = (
        group_by_case(trial for trial in side if trial.run_id and not trial.errored)
        for side in (baseline, [*suspects, *touched, *candidate])
    )
    ranked = dict.fromkeys([*(trial.case_id for trial in (*suspects, *touched)), *new])
    return {
        case_id: [
            [*dict.fromkeys(str(trial.run_id) for trial in side[case_id])][:MAX_RUNS_PER_CASE]
            for side in (old, new)
        ]
        for case_id in [name for name in ranked if name in old and name in new][:MAX_CASES]
    }
