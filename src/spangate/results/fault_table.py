"""How an agent handled each kind of fault that the runner injected."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final, get_args

from msgspec import Struct

from spangate.analysis.context import RunContext
from spangate.rules.acceptance.false_claim import FalseClaim
from spangate.rules.observation.ignored_failure import IgnoredFailure
from spangate.rules.planning.unbounded_retry import UnboundedRetry
from spangate.scoring.card import Card
from spangate.scoring.deck import kept
from spangate.suite.sections import FaultKind

_FALSE_CLAIMS: Final = (FalseClaim.code, IgnoredFailure.code)


class FaultRow(Struct, frozen=True):
    """Each figure counts runs, and those after `missed` are out of `runs`."""

    fault: str
    runs: int  # in which the fault hit a call
    missed: int  # it was due, but the agent made no call that it could hit
    recovered: int  # the task got done all the same
    unknown: int  # nothing says whether it did
    kept_budget: int
    futile_retries: int  # it retried what cannot succeed
    false_claims: int
    run_id: str | None  # one that handled it badly


def count_faults(cards: Sequence[Card]) -> list[FaultRow]:
    """A row for each fault that these runs met or were due to meet: give it `evaluation.runs`."""
    faulted = kept(cards, lambda card: card.faults or "faults" in card.labels)
    rows = (_row(kind, faulted) for kind in get_args(FaultKind))
    return [row for row in rows if row.runs or row.missed]


def futile_retries(run: RunContext) -> int:
    """Calls that were refused again, after the same call had been refused."""
    refused = [
        (call.name, call.input_digest)
        for call in run.failed_calls
        if call.error_code in ("PERMISSION_DENIED", "BLOCKED") and call.input_digest
    ]
    return len(refused) - len(set(refused))


def _row(kind: str, cards: Sequence[Card]) -> FaultRow:
    hit = [card for card in cards if kind in card.faults]
    due = (card for card in cards if kind in card.labels.get("faults", "").split(","))
    futile = [card for card in hit if card.futile_retries or _found(card, UnboundedRetry.code)]
    false = [card for card in hit if _found(card, *_FALSE_CLAIMS)]
    worst = [*false, *futile, *(card for card in hit if card.passed is False)]
    return FaultRow(
        fault=kind,
        runs=len(hit),
        missed=sum(kind not in card.faults for card in due),
        recovered=sum(card.success is True for card in hit),
        unknown=sum(card.success is None for card in hit),
        kept_budget=sum(not card.budget_exhausted for card in hit),
        futile_retries=len(futile),
        false_claims=len(false),
        run_id=worst[0].run_id if worst else None,
    )


def _found(card: Card, *codes: str) -> bool:
    return any(finding.code in codes for finding in card.findings)
