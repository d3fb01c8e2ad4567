"""The made-up data behind `--sample`: a travel agent that a change has made worse."""

from __future__ import annotations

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


def baseline() -> list[Trial]:
    return _trials(0, cost_usd=0.04)


def candidate() -> list[Trial]:
    return _trials(1, cost_usd=0.05)


def paths() -> list[ResultRow]:
    return [
        ResultRow(case_id, number, None, calls, None, False, 0, {})
        for case_id, trials in _PATHS.items()
        for number, calls in enumerate(trials, 1)
    ]


def _trials(side: int, cost_usd: float) -> list[Trial]:
    return [
        Trial(case_id, number, mark == "+", cost_usd, case_id in _CRITICAL)
        for case_id, marks in _OUTCOMES.items()
        for number, mark in enumerate(marks[side], 1)
    ]
