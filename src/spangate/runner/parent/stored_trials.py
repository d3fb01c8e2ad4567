"""Finds the baseline's earlier trials in the store, for `--reuse-baseline`."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Final, NamedTuple

from spangate.dialects.attributes import as_dict
from spangate.gating.adaptive_thresholds import OPENING_ROUNDS
from spangate.gating.gate_label import is_retest
from spangate.gating.stored_baseline import MAX_STORED_TRIALS, StoredBaseline
from spangate.gating.trials import Trial, build_trial
from spangate.jsonutil import Json
from spangate.runner.parent.invocations import Invocation
from spangate.scoring.grader import Grader
from spangate.sources.source_set import SourceSet
from spangate.stored_names import PROVENANCE, SEED
from spangate.text import pluralize
from spangate.trajectory import Run

# Why a trial is left out, in the order in which that is checked.
_REASONS: Final = {
    "key": "stored under another redaction key. Give every job the same SPANGATE_KEY",
    "agent": "of another agent",
    "source": "of another source tree. New files count too, unless git ignores them",
    "packages": "run with other installed packages",
    "fingerprints": "of another version of the case or the suite",
    "checks": "run with other checks, replayed tools or another judge",
    "snapshot": "run on another snapshot",
    "params": "run with other values of --vary",
    "upstream": "sent to another provider's URL",
    "options": "run with other options, such as --proxy, --sandbox, --faults or --timeout",
    "age": "older than --reuse-baseline allows",
    "drift": "from before a fresh round showed that something had moved",
    "model": "run with another model",
    "chosen": "errored, or chosen by the gate for what it had seen",
    "seed": "run with the fresh round's seeds. Give each invocation its own --seed",
}


class _Origin(NamedTuple):
    """What a run says about how it was made."""

    case_id: str | None
    parts: dict[str, Json]  # its provenance, and the labels that describe its case
    seed: Json
    models: tuple[str, ...]  # in the order of their calls


class _Match(NamedTuple):
    trial: Trial
    origin: _Origin
    start_ns: int


class StoredTrials:
    """Chooses the stored trials that are independent draws from the fresh baseline's agent."""

    def __init__(self, grader: Grader, invocation: Invocation, max_age_s: float) -> None:
        self._grader, self._invocation, self._max_age_s = grader, invocation, max_age_s
        self._fresh: dict[str | None, _Origin] = {}  # by case
        self._left_out: Counter[str] = Counter()  # by reason
        self._repeated_seeds = 0
        self.notices: list[str] = []

    def record_fresh(self, run: Run) -> None:
        """Take note of a case's first trial of the baseline, which the stored ones must match."""
        self._fresh[run.case_id] = _read_origin(run)

    def find(self) -> StoredBaseline:
        """Return the trials. They are the same each time, and after a `--resume`."""
        return self._baseline

    @cached_property
    def _baseline(self) -> StoredBaseline:
        obstacle = self._find_obstacle()
        matches = [] if obstacle else self._drop_repeated_seeds(self._match_models())
        if not matches:
            self.notices.append(f"No stored trial was reused: {obstacle or self._explain()}.")
            return StoredBaseline([], 0)
        if self._repeated_seeds:
            self.notices.append(
                f"Left out of the stored baseline: {pluralize(self._repeated_seeds, 'trial')} with "
                "the seed of another. Give each invocation its own --seed."
            )
        age_s = (self._invocation.started_ns - matches[-1].start_ns) / 1e9
        return StoredBaseline([match.trial for match in matches], age_s)

    def _find_obstacle(self) -> str | None:
        plan = self._invocation.plan
        if plan.replay_model:
            return "with --replay-model they would repeat the same replies"
        if len(plan.faults) > 1:
            return "with several --faults they would have another mix of faults than the fresh ones"
        if any(None in map(o.parts.get, ("source", "packages")) for o in self._fresh.values()):
            return "too many files that git does not track would have to be compared"
        return None

    def _explain(self) -> str:
        """Say why those trials were left out that came closest to being used."""
        for reason in reversed(_REASONS):
            if count := self._left_out[reason]:
                return (
                    f"the closest {'was' if count == 1 else f'{count:,} were'} {_REASONS[reason]}"
                )
        return f"{self._invocation.store} has no earlier trial of these cases"

    def _iter_matches(self) -> Iterator[_Match]:
        started_ns, drifted_ns = self._invocation.started_ns, self._invocation.find_last_drift()
        with SourceSet([self._invocation.store]).open_partitions() as partitions:
            for run in (run for partition in partitions for run in partition.read_runs()):
                fresh, start_ns = self._fresh.get(run.case_id), run.start_ns or 0
                is_earlier = (run.spans[0].end_ns or started_ns) < started_ns
                if not (fresh and is_earlier and PROVENANCE in run.spans[0].attributes):
                    continue
                origin = _read_origin(run)
                reasons = [n for n in _REASONS if origin.parts.get(n) != fresh.parts.get(n)]
                reasons += ["age"] * (started_ns - start_ns > self._max_age_s * 1e9)
                reasons += ["drift"] * (start_ns < drifted_ns)
                if reasons:
                    self._left_out[reasons[0]] += 1
                else:
                    yield _Match(build_trial(self._grader.grade_run(run).card), origin, start_ns)

    def _match_models(self) -> Iterator[_Match]:
        """Compare whole invocations, since the models of one trial may depend on how it went."""
        groups: defaultdict[tuple[str | None, ...], list[_Match]] = defaultdict(list)
        for match in self._iter_matches():
            groups[tuple(map(match.trial.labels.get, ("invocation", "side")))].append(match)
        fresh_models = {model for origin in self._fresh.values() for model in origin.models}
        for group in groups.values():
            cases = {match.origin.case_id for match in group}
            needed = {model for case in cases for model in self._fresh[case].models}
            called = {model for match in group for model in match.origin.models}
            first = {model for match in group for model in match.origin.models[:1]}
            if needed <= called and first <= fresh_models:
                yield from group
            else:
                self._left_out["model"] += len(group)

    def _drop_repeated_seeds(self, matches: Iterator[_Match]) -> list[_Match]:
        """Keep the newest trial of each seed. The two of a pair have one, and may be copies."""
        seen = {origin.seed: "" for origin in self._fresh.values()}  # by which invocation
        kept, counts = [], Counter[str]()
        for match in sorted(matches, key=lambda match: -match.start_ns):
            trial, invocation = match.trial, match.trial.labels.get("invocation", "")
            if trial.errored or _was_chosen(trial):
                self._left_out["chosen"] += 1
            elif match.origin.seed in seen:
                self._left_out["seed"] += 1
                self._repeated_seeds += seen[match.origin.seed] != invocation
            elif counts[trial.case_id] < MAX_STORED_TRIALS:
                seen[match.origin.seed] = invocation
                counts[trial.case_id] += 1
                kept.append(match)
        return kept


def _read_origin(run: Run) -> _Origin:
    facts, labels = run.spans[0].attributes, run.labels
    parts = {name: labels.get(name) for name in ("fingerprints", "snapshot")}
    parts |= as_dict(facts.get(PROVENANCE))
    models = dict.fromkeys(step.model for step in run.steps if step.kind == "model" and step.ok)
    return _Origin(run.case_id, parts, facts.get(SEED), tuple(filter(None, models)))


def _was_chosen(trial: Trial) -> bool:
    """Return whether a gate asked for it after seeing outcomes, which would bias a case's rate."""
    return is_retest(trial) or ("gate" in trial.labels and (trial.trial or 0) > OPENING_ROUNDS)
