"""The label `gate`, which keeps with each run what it takes to repeat the adaptive gate."""

from __future__ import annotations

import re
from typing import Final, NamedTuple

from spangate.gating.trials import Trial

RUN_ID_DIGITS: Final = 8  # enough to tell the runs of one case apart

_FORMAT: Final = re.compile(
    r"max_trials=(\d{1,12})(,shared)?(,retest)?(?:,age_s=(\d{1,12}),stored=([^,]*))?"
)


class GateLabel(NamedTuple):
    """How the gate was set up when it asked for a trial. Stores keep its text."""

    max_trials: int
    shares_replies: bool = False
    is_retest: bool = False
    age_s: int | None = None  # of the stored baseline; None if none was asked for
    stored: tuple[str, ...] = ()  # how the ids of this case's stored runs start

    def __str__(self) -> str:
        text = f"max_trials={self.max_trials}"
        text += ",shared" * self.shares_replies + ",retest" * self.is_retest
        if self.age_s is not None:
            text += f",age_s={self.age_s},stored={'_'.join(self.stored)}"
        return text


def read_gate_label(trial: Trial) -> GateLabel | None:
    """Return a trial's label, or None if it has none, as in the first release."""
    if not (match := _FORMAT.fullmatch(trial.labels.get("gate", ""))):
        return None
    budget, shared, retest, age, stored = match.groups()
    run_ids = tuple(stored.split("_")) if stored else ()
    return GateLabel(int(budget), bool(shared), bool(retest), int(age) if age else None, run_ids)


def is_retest(trial: Trial) -> bool:
    """Return whether a trial ran because its case looked bad, so that it belongs in no rate."""
    label = read_gate_label(trial)
    return label is not None and label.is_retest
