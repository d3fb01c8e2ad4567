"""Checks that the numbers, ids and links in an answer come from a result or from the user."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Final

from msgspec import Struct

from spangate.assembly.sessions import EarlierTurns
from spangate.jsonutil import extract_message_texts
from spangate.redaction import PSEUDONYM
from spangate.text import lazy_regex
from spangate.trajectory import Run

MAX_CLAIMS: Final = 100
MAX_SEARCHED_TURNS: Final = 100  # of a session; a claim that none of them supports is unknown
_SOURCE_KINDS: Final = frozenset({"tool", "retrieval", "context", "user", "approval", "node"})

_CLAIM: Final = lazy_regex(
    rf"{PSEUDONYM.pattern}|https?://[^\s<>\"')\]，。]+[\w/]"
    r"|\b\d{1,3}(?:,\d{3})+(?:\.\d+)?\b|\b(?=[\w.-]{0,80}\d)\w+(?:[.-]\w+)*",
    re.ASCII,
)
_NUMBER: Final = lazy_regex(r"\d[\d,]*(?:\.\d+)?")
_WITH_UNIT: Final = lazy_regex(r"(\d+(?:\.\d+)?)(?:[a-z]{1,3}|(?:-[a-z]+)+)")  # 15th, 30kg, 24-hour
_CLAIM_SIGNS: Final = (*"0123456789", "<", "://")  # quicker to find than `_CLAIM`


class AnswerEvidence(Struct, frozen=True):
    """How many checkable claims an answer makes, and which of them nothing supports."""

    claims: int
    unsupported: Sequence[str]

    @property
    def unsupported_ids(self) -> list[str]:
        """The ids and links among them: a number may have been calculated, but an id cannot."""
        return [c for c in self.unsupported if len(c) > 3 and any(map(str.isalpha, c))]


def check_evidence(run: Run) -> AnswerEvidence | None:
    """Check the answer. Return None if it has no claims, or if their support may have been lost."""
    if not run.answer or not any(map(run.answer.__contains__, _CLAIM_SIGNS)):
        return None
    claims = dict.fromkeys(islice(_extract_claims(run.answer), MAX_CLAIMS))
    if not claims:
        return None
    corpus, is_whole = _collect_sources(run)
    unsupported = _find_unsupported(list(claims), corpus)
    if unsupported and (last := next((s for s in reversed(run.steps) if s.kind == "model"), None)):
        history = last.input
        prompts = extract_message_texts(history, "user") + extract_message_texts(history, "system")
        unsupported = _find_unsupported(unsupported, _make_corpus(prompts))
    for corpus, is_turn_whole in _read_earlier_sources(run) if unsupported else ():
        is_whole &= is_turn_whole
        if not (unsupported := _find_unsupported(unsupported, corpus)):
            break
    return AnswerEvidence(len(claims), unsupported) if is_whole or not unsupported else None


def _collect_sources(run: Run) -> tuple[str, bool]:
    """Return the text that can support a claim, and whether none of it is lost or hidden."""
    sources = [step for step in run.steps if step.kind in _SOURCE_KINDS]
    if sources and sources[-1].kind == "node":  # the answer cannot support itself
        sources = [step for step in sources if step.output != run.answer]
    texts = [step.input_json if step.kind == "user" else step.output_json for step in sources]
    # What a coding agent has written or run exists from then on.
    own_work = [call.input_json for call in run.tool_calls if call.coding_tool]
    is_lost = any(
        step.output_cut or (text is None and step.ok and step.kind != "context")
        for step, text in zip(sources, texts, strict=True)
    )
    return _make_corpus([run.goal, *texts, *own_work]), run.path_known and not is_lost


def _read_earlier_sources(run: Run) -> Iterator[tuple[str, bool]]:
    """Yield the same for each earlier turn, the latest first."""
    turns = run.earlier_turns
    memo = turns.session.memo if isinstance(turns, EarlierTurns) else {}
    by_run_id = memo.setdefault(_collect_sources, {})
    for turn in islice(reversed(turns), MAX_SEARCHED_TURNS):
        if turn.run_id not in by_run_id:
            corpus, is_whole = _collect_sources(turn)
            has_lost_goal = any(turn.goal is None and root.input_digest for root in turn.spans[:1])
            by_run_id[turn.run_id] = corpus, is_whole and turn.complete and not has_lost_goal
        yield by_run_id[turn.run_id]
    if len(turns) > MAX_SEARCHED_TURNS or run.may_lack_turns:
        yield "", False


def _extract_claims(answer: str) -> Iterator[str]:
    for found in _CLAIM.finditer(answer):
        claim = unit[1] if (unit := _WITH_UNIT.fullmatch(found[0])) else found[0]
        if _NUMBER.fullmatch(claim):
            claim = claim.replace(",", "")
            claim = claim.rstrip("0").rstrip(".") if "." in claim else claim
        if len(claim) > 1:  # a single digit numbers a list or counts, and is found anywhere
            yield claim


def _make_corpus(texts: Sequence[str | None]) -> str:
    return "\n".join(filter(None, texts)).lower()


def _find_unsupported(claims: list[str], corpus: str) -> list[str]:
    return [claim for claim in claims if not _is_found(claim.lower(), corpus)]


def _is_found(claim: str, corpus: str) -> bool:
    """Return whether the claim is in the corpus, other than as part of a longer number."""
    forms = [claim]
    if claim.isdigit() and 3 < len(claim) < 16:
        forms.append(f"{int(claim):,}")
    for form in forms:
        at = corpus.find(form)
        while at >= 0:
            before, after = corpus[at - 1 : at], corpus[at + len(form) : at + len(form) + 12]
            after = after.lstrip("0") if "." in form else after
            if not before.isdigit() and not after[:1].isdigit():
                return True
            at = corpus.find(form, at + 1)
    return False
