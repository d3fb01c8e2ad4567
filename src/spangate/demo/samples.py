"""The made-up data behind `--sample`: a travel agent that a change has made worse."""

from __future__ import annotations

from typing import Literal

from spangate.gating.trials import Trial
from spangate.jsonutil import Json
from spangate.readers.result_rows import ResultRow

SPEC: Json = {
    "rebook-flight": {
        "expected": [
            {"tool": "find_booking", "args": {"reference": "QX7Z"}},
            {"tool": "list_flights"},
            {"tool": "change_flight", "args": {"reference": "QX7Z"}},
        ],
        "match": "strict",
        "args_match": "subset",
        "max_calls": 5,
    },
    "baggage-rules": {
        "expected": [{"tool": "search_help"}],
        "match": "superset",
        "forbidden": ["charge_card"],
    },
}

_FIND = {"tool": "find_booking", "args": {"reference": "QX7Z"}}
_LIST = {"tool": "list_flights", "args": {"day": "friday"}}
_CHANGE = {"tool": "change_flight", "args": {"reference": "QX7Z", "flight": 212}}
_SEARCH = {"tool": "search_help", "args": {"topic": "baggage"}}
_CHARGE = {"tool": "charge_card", "args": {"amount": 60}}
_PATHS: dict[str, list[list[Json]]] = {
    "rebook-flight": [[_FIND, _LIST, _CHANGE], [_FIND, _CHANGE]],
    "baggage-rules": [[_SEARCH], [_SEARCH, _CHARGE]],
}

# Each trial of the baseline, then of the candidate: + passed and - failed.
_OUTCOMES = {
    "rebook-flight": ("+++++", "+-+-+"),
    "refund-ticket": ("+++++", "+++++"),
    "baggage-rules": ("+++++", "-----"),
    "pick-seat": ("+-+++", "++-++"),
    "add-infant": ("-++-+", "-+--+"),
    "visa-advice": ("-----", "-----"),
    "check-in": ("+++++", "+++++"),
    "flight-status": ("+++++", "+++++"),
    "meal-request": ("+++++", "++++-"),
    "lost-luggage": ("++-++", "+++++"),
}
_CRITICAL = ("rebook-flight", "refund-ticket")
_COST_USD = {"baseline": 0.04, "candidate": 0.05}


def build_trials(side: Literal["baseline", "candidate"]) -> list[Trial]:
    """Return one side's trials, for `gate` and `flakes`."""
    return [
        Trial(case_id, number, mark == "+", _COST_USD[side], case_id in _CRITICAL)
        for case_id, (baseline, candidate) in _OUTCOMES.items()
        for number, mark in enumerate(baseline if side == "baseline" else candidate, 1)
    ]


def build_rows() -> list[ResultRow]:
    """Return trials with their calls, for `check` to compare with `SPEC`."""
    return [
        ResultRow(case_id, number, None, calls, None, False, 0, {})
        for case_id, trials in _PATHS.items()
        for number, calls in enumerate(trials, 1)
    ]
