"""A `Trial` is what the gate needs of a run. It comes from a card or a row of a results file."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Final

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from spangate.errors import InputError
from spangate.files import StrPath, write_atomically
from spangate.jsonutil import Json, as_text, digest_json
from spangate.readers.result_rows import SETUP_PARTS, ResultRow, is_row_key
from spangate.results.comparison import Outcome, classify_trial
from spangate.rules import Trait, has_trait
from spangate.stored_names import AGENT_LABELS, LABELS, PREFIX, VERSION_LABELS
from spangate.text import abbreviate

if TYPE_CHECKING:
    from spangate.results.evaluation import Evaluation
    from spangate.scoring.card import Card
    from spangate.suite import Case, Suite

NO_CASE: Final = "(no case)"
MODEL_CALLS_KEY: Final = PREFIX + "model_calls"  # in the rows of a `run --against`
NOTHING_DECIDES: Final = (
    "nothing decides success: it takes a check, a verifier, a reward or `expected`"
)

_log = logging.getLogger("spangate")


class Trial(Struct, frozen=True, gc=False):
    """One attempt at one case. It holds no payload."""

    case_id: str
    trial: int | None
    passed: bool | None  # None is unknown
    cost_usd: float | None = None
    critical: bool = False
    run_id: str | None = None
    codes: Mapping[str, str] = {}  # each failure code with its layer, the first deviation first
    setup: Mapping[str, str] = {}  # fingerprints of its suite, snapshot and budget
    labels: Mapping[str, str] = {}
    unknown_reason: str | None = None  # why `passed` is None; a results file does not keep it
    errored: str | None = None  # why the infrastructure lost it; `passed` is then None
    faults: tuple[str, ...] = ()  # the kinds of injected fault that hit a call
    scores: Mapping[str, float | None] = {}
    lower_is_better: Sequence[str] = ()  # the names of such scores
    total_steps: int | None = None
    duration_s: float | None = None
    model_calls: int | None = None
    shared_model_calls: int = 0  # those that got the reply of the paired baseline trial
    same_requests: bool | None = None  # as that trial made; None if replies were not shared
    untouched: bool = False  # it and its pair agree in their requests, verdicts and scores

    @property
    def name(self) -> str:
        """Its case and number, such as "refund trial 2"."""
        return self.case_id if self.trial is None else f"{self.case_id} trial {self.trial}"

    @property
    def outcome(self) -> Outcome:
        """Its first failure, or None if it passed."""
        if self.passed:
            return None
        return classify_trial(self.passed, next(iter(self.codes.items()), None))

    @property
    def retried(self) -> bool:
        """Whether the infrastructure lost an earlier attempt at it."""
        return "retried" in self.labels

    def has_trait(self, trait: Trait) -> bool:
        """Return whether it broke a rule that has this trait."""
        return bool(self.codes) and any(has_trait(code, trait) for code in self.codes)


def group_by_case(trials: Iterable[Trial]) -> dict[str, list[Trial]]:
    """Return the trials under their case ids, sorted by id."""
    cases: dict[str, list[Trial]] = {}
    for trial in trials:
        cases.setdefault(trial.case_id, []).append(trial)
    return dict(sorted(cases.items()))


def refuse_duplicates(trials: Iterable[Trial]) -> None:
    """Raise `InputError` if two trials have the same case, number and variant."""
    numbered = (trial for trial in trials if trial.trial is not None)
    seen = Counter((each.case_id, each.trial, each.labels.get("varied")) for each in numbered)
    for (case_id, number, _), times in seen.items():
        if times > 1:
            raise InputError(
                f"{case_id} trial {number} is recorded {times} times",
                remedy="Give each trial of a case its own number, and keep versions' runs apart",
            )


def note_pooled_agents(trials: Sequence[Trial], side: str | None = None) -> list[str]:
    """Return a note for each label that shows these trials to be of more than one agent."""
    option, whose = (f"--{side}-where", f"the {side}'s") if side else ("--where", "the")
    notes = []
    for label in AGENT_LABELS:
        values = sorted({trial.labels[label] for trial in trials if label in trial.labels})
        if len(values) > 1:
            notes.append(
                f"{whose} trials are of {len(values)} {label.replace('_', ' ')}s "
                f"({abbreviate(values, max_items=5)}), and are pooled as one agent's. "
                f"Choose one with {option} {label}=VALUE"
            )
    return notes


# From cards


def build_trial(card: Card, setup: Mapping[str, str] | None = None) -> Trial:
    """Return the trial that a card describes, without any review or other tools' scores.

    People review one side more than the other, and nothing says which way such a score is better.
    """
    card = card.without_review()
    failures = [finding for finding in card.findings if finding.severity == "error"]
    if card.first_deviation and not card.passed:
        failures.insert(0, card.first_deviation)
    setup = setup or {}
    if "snapshot" in card.labels:  # the files that it ran on, which a suite only names
        setup = {**setup, "snapshot": card.labels["snapshot"]}
    is_unknown = card.passed is None
    return Trial(
        case_id=card.case_id or NO_CASE,
        trial=card.trial,
        passed=card.passed,
        cost_usd=card.cost_usd,
        critical=card.critical,
        run_id=card.run_id,
        codes={finding.code: finding.layer for finding in failures},
        setup=setup,
        labels=card.labels,
        unknown_reason=_explain_unknown(card) if is_unknown and not card.errored else None,
        errored=card.errored if is_unknown else None,
        faults=tuple(dict.fromkeys(card.faults)),
        scores={k: v for k, v in card.scores.items() if k not in card.imported_scores},
        lower_is_better=card.lower_is_better,
        total_steps=card.total_steps,
        duration_s=card.duration_s,
        model_calls=card.model_calls,
        shared_model_calls=card.shared_model_calls,
        same_requests=card.same_requests,
    )


def build_trials(cards: Sequence[Card], suite: Suite) -> list[Trial]:
    """Return the cards' trials, each with its setup.

    A run without a case pairs with nothing, so it is kept only if it did something forbidden.
    """
    runs_by_case = Counter(_list_case_ids(cards))
    if runs_by_case[None] == len(cards):
        raise InputError(
            "no case was evaluated: no run has a case id",
            remedy="Name the case in `spangate.run(...)`, or give the suite a `case_attribute`",
        )
    if runs_by_case[None]:
        _log.warning("Excluded from pass rates: no case id in %d of the runs.", runs_by_case[None])
    fingerprints = _fingerprint_setups(suite, map(suite.case, runs_by_case))
    setups = dict(zip(runs_by_case, fingerprints, strict=True))

    def find_setup(card: Card) -> dict[str, str]:
        if suite.is_empty and (stored := card.labels.get("fingerprints")):
            return dict(zip(SETUP_PARTS, stored.split(","), strict=False))
        return setups[card.case_id]

    trials = (build_trial(card, find_setup(card)) for card in cards)
    return [t for t in trials if t.case_id != NO_CASE or t.has_trait(Trait.FORBIDDEN)]


def build_fingerprint_labels(suite: Suite, cases: Sequence[Case]) -> dict[str, str]:
    """Return each case's `fingerprints` label, which gives a run's setup without its suite."""
    setups = zip(cases, _fingerprint_setups(suite, cases), strict=True)
    return {case.id: ",".join(setup.values()) for case, setup in setups}


def _list_case_ids(cards: Sequence[Card]) -> Iterable[str | None]:
    if isinstance(cards, list):
        return (card.case_id for card in cards)
    from spangate.results.table import as_table

    return (case_id for (case_id,) in as_table(cards).query("SELECT case_id FROM cards"))


def _explain_unknown(card: Card) -> str:
    if card.gaps:
        return f"the run is incomplete: {card.gaps[0]}"
    if undecided := [name for name, result in card.acceptance.items() if result is None]:
        return f"the check `{undecided[0]}` gave no result"
    first = min(card.unchecked, key=lambda finding: finding.severity != "error", default=None)
    if first and (first.severity == "error" or not card.scores):
        return f"{first.code} could not be checked: {first.message}"
    return NOTHING_DECIDES


def _fingerprint_setups(suite: Suite, cases: Iterable[Case]) -> list[dict[str, str]]:
    """Return a setup for each case, which adding another case to the suite does not change.

    Users keep these in results files, so the same suite must always give the same fingerprints.
    """
    shared = replace(suite, cases=(), defaults=type(suite.defaults)()).fingerprint
    setups = []
    for content in map(msgspec.to_builtins, cases):
        budget, snapshot = content.pop("budget", None), content.pop("initial_snapshot", None)
        parts = ([shared, content], snapshot, budget)
        setups.append(dict(zip(SETUP_PARTS, map(_fingerprint, parts), strict=True)))
    return setups


def _fingerprint(value: Json) -> str:
    return digest_json(value, 6) if value else "none"


# From and to results files


def read_trial(row: ResultRow, labels: Sequence[str] = ()) -> Trial:
    """Return the trial in a row, with these `labels` and those that the gate itself reads.

    Another tool's `setup`, `side` or `retried` may mean anything, so only ours are taken.
    """
    if not (extra := row.extra):
        return Trial(row.case_id, row.trial, row.passed, row.cost_usd, row.critical)
    run_id, faults = extra.get("run_id"), extra.get("faults_hit")
    is_ours = row.is_ours
    calls = extra.get(MODEL_CALLS_KEY) if is_ours else None
    calls = calls if isinstance(calls, dict) else {}
    total, shared, same = map(calls.get, ("total", "shared", "same_requests"))
    names = (*labels, *AGENT_LABELS, *((*VERSION_LABELS, "retried", "gate") if is_ours else ()))
    keys = {name: PREFIX + name if PREFIX + name in extra else name for name in names}
    return Trial(
        case_id=row.case_id,
        trial=row.trial,
        passed=None if row.errored else row.passed,
        cost_usd=row.cost_usd,
        critical=row.critical,
        run_id=run_id if isinstance(run_id, str) else None,
        codes=_as_text_mapping(extra.get("codes")),
        setup=_as_text_mapping(extra["setup"]) if is_ours else {},
        labels={name: as_text(extra[key]) for name, key in keys.items() if key in extra},
        errored=row.errored,
        faults=tuple(map(as_text, faults)) if isinstance(faults, list) else (),
        scores=row.scores,
        lower_is_better=row.lower_is_better,
        total_steps=row.total_steps,
        duration_s=row.duration_s,
        model_calls=total if isinstance(total, int) else None,
        shared_model_calls=shared if isinstance(shared, int) else 0,
        same_requests=same if isinstance(same, bool) else None,
    )


def write_results(evaluation: Evaluation, path: StrPath) -> None:
    """Write a results file to keep as a baseline: verdicts, scores and labels, but no payload."""
    from spangate.results.dimensions import select_newest_version  # the gate needs no table

    cards = select_newest_version(evaluation.table)
    if len(cards) < len(evaluation.runs):
        labels = cards[0].labels
        newest = ", ".join(f"{name} {labels.get(name, 'none')}" for name in ("invocation", "side"))
        _log.warning(
            "The runs are of several versions; the results file has the newest: %s.", newest
        )
    trials = build_trials(cards, evaluation.suite)
    refuse_duplicates(trials)
    write_atomically(path, msgspec.json.Encoder().encode_lines(map(_build_row, trials)))


def _build_row(trial: Trial) -> dict[str, Json]:
    row: dict[str, Json] = {"case_id": trial.case_id, "trial": trial.trial, "passed": trial.passed}
    if trial.cost_usd is not None:
        row["cost_usd"] = trial.cost_usd
    if trial.total_steps is not None:
        row["total_steps"] = trial.total_steps
    if trial.duration_s is not None:
        row["duration_s"] = trial.duration_s
    if trial.scores:
        row["scores"] = trial.scores
    if trial.lower_is_better:
        row["lower_is_better"] = trial.lower_is_better
    if trial.errored:
        row["errored"] = trial.errored
    if trial.faults:
        row["faults_hit"] = list(trial.faults)
    if "gate" in trial.labels:
        row[MODEL_CALLS_KEY] = {
            "total": trial.model_calls,
            "shared": trial.shared_model_calls,
            "same_requests": trial.same_requests,
        }
    row.update(critical=trial.critical, run_id=trial.run_id, codes=trial.codes, setup=trial.setup)
    # In a fixed order, so that a committed baseline changes only where its runs do.
    for name in (*LABELS, *sorted(trial.labels)):
        if name in trial.labels and name != "fingerprints":  # `setup` holds those
            row[PREFIX + name if is_row_key(name) else name] = trial.labels[name]
    return row


def _as_text_mapping(value: Json) -> Mapping[str, str]:
    is_valid = isinstance(value, dict) and all(isinstance(item, str) for item in value.values())
    return value if is_valid else {}
