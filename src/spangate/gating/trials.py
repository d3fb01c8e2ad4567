"""A trial, as much of a run as a verdict needs, and the results file that keeps trials."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from hashlib import blake2b
from typing import TYPE_CHECKING, Final

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from spangate.conventions import AGENT_LABELS, LABELS, VERSION_LABELS
from spangate.errors import InputError
from spangate.files import write_atomically
from spangate.jsonutil import Json, as_text

if TYPE_CHECKING:
    from spangate.readers.input_file import File
    from spangate.readers.result_rows import ResultRow
    from spangate.results.evaluation import Evaluation
    from spangate.scoring.card import Card
    from spangate.suite import Case, Suite

SETUP: Final = ("suite", "snapshot", "budget")
FORBIDDEN: Final = "policy.forbidden_action"
NO_CASE: Final = "(no case)"
MAX_VALUES_SHOWN: Final = 5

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
    setup: Mapping[str, str] = {}  # fingerprints of the SETUP that it ran under
    labels: Mapping[str, str] = {}
    doubt: str | None = None  # why `passed` is unknown; a results file does not keep it
    errored: str | None = None  # why the infrastructure lost it; `passed` is then None
    faults: tuple[str, ...] = ()  # the kinds of injected fault that hit a call

    @property
    def retried(self) -> bool:
        """Whether the infrastructure lost an earlier attempt at it."""
        return "retried" in self.labels

    @property
    def name(self) -> str:
        return self.case_id if self.trial is None else f"{self.case_id} trial {self.trial}"


def by_case(trials: Iterable[Trial]) -> dict[str, list[Trial]]:
    """Trials under their case ids, in the order of the ids."""
    cases: dict[str, list[Trial]] = {}
    for trial in trials:
        cases.setdefault(trial.case_id, []).append(trial)
    return dict(sorted(cases.items()))


def pooling_notes(trials: Sequence[Trial], side: str | None = None) -> list[str]:
    """A notice for each way in which these are trials of more than one agent."""
    option, whose = (f"--{side}-where", f"the {side}'s") if side else ("--where", "the")
    notes = []
    for label in AGENT_LABELS:
        values = sorted({trial.labels[label] for trial in trials if label in trial.labels})
        if len(values) > 1:
            shown = ", ".join(values[:MAX_VALUES_SHOWN]) + ", …" * (len(values) > MAX_VALUES_SHOWN)
            notes.append(
                f"{whose} trials are of {len(values)} {label.replace('_', ' ')}s ({shown}), and "
                f"are pooled as one agent's. Choose one with {option} {label}=VALUE"
            )
    return notes


def build_trial(card: Card, setup: Mapping[str, str] | None = None) -> Trial:
    """What the gate needs of a card."""
    failures = [finding for finding in card.findings if finding.severity == "error"]
    if card.first_deviation and not card.passed:
        failures.insert(0, card.first_deviation)
    # What a run recorded of its own set-up is truer than the suite that grades it now.
    recorded: dict[str, str] = {name: card.labels[name] for name in SETUP if name in card.labels}
    return Trial(
        card.case_id or NO_CASE,
        card.trial,
        card.passed,
        card.cost_usd,
        card.critical,
        card.run_id,
        {finding.code: finding.layer for finding in failures},
        {**(setup or {}), **recorded},
        card.labels,
        _doubt(card) if card.passed is None and not card.errored else None,
        card.errored if card.passed is None else None,
        tuple(dict.fromkeys(card.faults)),
    )


def _doubt(card: Card) -> str:
    if card.gaps:
        return f"the run is incomplete: {card.gaps[0]}"
    if undecided := [name for name, result in card.acceptance.items() if result is None]:
        return f"the check `{undecided[0]}` gave no result"
    if card.unchecked:
        first = min(card.unchecked, key=lambda finding: finding.severity != "error")
        return f"{first.code} could not be checked: {first.message}"
    return "nothing decides success: it takes a check, a verifier, a reward or `expected`"


def build_trials(cards: Sequence[Card], suite: Suite) -> list[Trial]:
    """A run of no case pairs with nothing, and is kept only if it did what is forbidden."""
    strays = sum(card.case_id is None for card in cards)
    if strays == len(cards):
        raise InputError(
            "no case was evaluated: no run has a case id",
            remedy="Name the case in `spangate.run(...)`, or give the suite a `case_attribute`",
        )
    if strays:
        _log.warning("Left out of the pass rates, for want of a case id: %d of the runs.", strays)
    setup_of = _setups(suite)
    setups = {name: setup_of(suite.case(name)) for name in {card.case_id for card in cards}}

    def setup(card: Card) -> dict[str, str]:
        if suite.is_empty and (stored := card.labels.get("fingerprints")):
            return dict(zip(SETUP, stored.split(","), strict=False))
        return setups[card.case_id]

    trials = (build_trial(card, setup(card)) for card in cards)
    return [trial for trial in trials if trial.case_id != NO_CASE or FORBIDDEN in trial.codes]


def trial_of_row(row: ResultRow, labels: Sequence[str] = ()) -> Trial:
    """Of a row that another tool wrote, only `labels`, a run id and `errored` are added."""
    extra = row.extra
    if not extra:
        return Trial(row.case_id, row.trial, row.passed, row.cost_usd, row.critical)
    setup, run_id = _texts(extra.get("setup")), extra.get("run_id")
    faults = extra.get("faults_hit")
    if ours := all(name in setup for name in SETUP):
        labels = (*labels, *VERSION_LABELS, "retried")
    return Trial(
        row.case_id,
        row.trial,
        None if row.errored else row.passed,
        row.cost_usd,
        row.critical,
        run_id if isinstance(run_id, str) else None,
        _texts(extra.get("codes")),
        setup if ours else {},
        {name: as_text(extra[name]) for name in (*labels, *AGENT_LABELS) if name in extra},
        errored=row.errored,
        faults=tuple(map(as_text, faults)) if isinstance(faults, list) else (),
    )


def write_results(evaluation: Evaluation, path: File) -> None:
    """Write a results file to keep as a baseline: verdicts, codes and fingerprints, no payload."""
    from spangate.results.dimensions import newest_version

    cards = newest_version(evaluation.runs)
    if len(cards) < len(evaluation.runs):
        chosen = ", ".join(f"{name} {cards[0].labels.get(name, 'none')}" for name in VERSION_LABELS)
        _log.warning(
            "The runs are of several versions; the results file has the newest: %s.", chosen
        )
    trials = build_trials(cards, evaluation.suite)
    refuse_repeats(trials)
    write_atomically(path, msgspec.json.Encoder().encode_lines(map(_row, trials)))


def refuse_repeats(trials: Iterable[Trial]) -> None:
    seen = Counter((trial.case_id, trial.trial) for trial in trials if trial.trial is not None)
    for (case_id, number), times in seen.items():
        if times > 1:
            raise InputError(
                f"{case_id} trial {number} is recorded {times} times",
                remedy="Number a case's trials apart, and keep each version's runs to themselves",
            )


def _row(trial: Trial) -> dict[str, Json]:
    row: dict[str, Json] = {"case_id": trial.case_id, "trial": trial.trial, "passed": trial.passed}
    if trial.cost_usd is not None:
        row["cost_usd"] = trial.cost_usd
    if trial.errored:
        row["errored"] = trial.errored
    if trial.faults:
        row["faults_hit"] = list(trial.faults)
    row |= {"critical": trial.critical, "run_id": trial.run_id, "codes": trial.codes}
    labels = {name: trial.labels[name] for name in LABELS if name in trial.labels}
    labels.pop("fingerprints", None)  # `setup` holds them
    return row | {"setup": trial.setup} | labels


def build_fingerprint_labels(suite: Suite, cases: Iterable[Case]) -> dict[str, str]:
    """By case id, the label from which a run's set-up is known when no suite is given."""
    setup_of = _setups(suite)
    return {case.id: ",".join(setup_of(case).values()) for case in cases}


def _setups(suite: Suite) -> Callable[[Case], dict[str, str]]:
    """By case, so that adding one case does not put the baseline of the others in doubt."""
    shared = replace(suite, cases=(), defaults=type(suite.defaults)()).fingerprint

    def setup_of(case: Case) -> dict[str, str]:
        content = msgspec.to_builtins(case)
        budget, snapshot = content.pop("budget", None), content.pop("initial_snapshot", None)
        parts = ([shared, content], snapshot, budget)
        return dict(zip(SETUP, map(_fingerprint, parts), strict=True))

    return setup_of


def _fingerprint(value: Json) -> str:
    if not value:
        return "none"
    return blake2b(msgspec.json.encode(value, order="sorted"), digest_size=6).hexdigest()


def _texts(value: Json) -> Mapping[str, str]:
    is_texts = isinstance(value, dict) and all(isinstance(item, str) for item in value.values())
    return value if is_texts else {}
