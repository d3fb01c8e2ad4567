"""Which checkable claims of an answer an earlier result, or the user's own words, support."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Final

from msgspec import Struct

from spangate.jsonutil import extract_message_texts
from spangate.redaction import PSEUDONYM
from spangate.text import lazy_regex
from spangate.trajectory import Run

_MOST_CLAIMS: Final = 100
_SOURCES: Final = frozenset({"tool", "retrieval", "context", "user", "approval"})

_CLAIM = lazy_regex(
    rf"{PSEUDONYM.pattern}|https?://[^\s<>\"')\]，。]+[\w/]"
    r"|\b\d{1,3}(?:,\d{3})+(?:\.\d+)?\b|\b(?=[\w.-]{0,80}\d)\w+(?:[.-]\w+)*",
    re.ASCII,
)
_NUMBER = lazy_regex(r"\d[\d,]*(?:\.\d+)?")
_WITH_UNIT = lazy_regex(r"(\d+(?:\.\d+)?)(?:[a-z]{1,3}|(?:-[a-z]+)+)")  # 15th, 30kg, 24-hour
_CLAIM_SIGNS: Final = (*"0123456789", "<", "://")  # sooner found than by a pattern


class AnswerEvidence(Struct, frozen=True):
    claims: int
    unsupported: Sequence[str]

    @property
    def unsupported_ids(self) -> list[str]:
        """A number may have been worked out, but an id has to come from somewhere."""
        return [c for c in self.unsupported if len(c) > 3 and any(map(str.isalpha, c))]


def check_evidence(run: Run) -> AnswerEvidence | None:
    """None if there is nothing to check, or if support may lie in text that is not at hand."""
    if not run.answer or not _may_hold_claims(run.answer):
        return None
    claims = dict.fromkeys(islice(_claims(run.answer), _MOST_CLAIMS))
    if not claims:
        return None
    sources = [step for step in run.steps if step.kind in _SOURCES or step.kind == "node"]
    if sources and sources[-1].kind == "node":  # the answer, or a review of it, is no support
        sources = [step for step in sources if step.output != run.answer]
    texts = [step.input_json if step.kind == "user" else step.output_json for step in sources]
    unsupported = _absent(list(claims), [run.goal, *texts])
    if unsupported and (last := next((s for s in reversed(run.steps) if s.kind == "model"), None)):
        history = last.input
        told = extract_message_texts(history, "user") + extract_message_texts(history, "system")
        unsupported = _absent(unsupported, told)
    lost = any(
        step.output_cut or (text is None and step.ok and step.kind != "context")
        for step, text in zip(sources, texts, strict=True)
    )
    return None if unsupported and lost else AnswerEvidence(len(claims), unsupported)


def _may_hold_claims(answer: str) -> bool:
    return any(map(answer.__contains__, _CLAIM_SIGNS))


def _claims(answer: str) -> Iterator[str]:
    for found in _CLAIM.finditer(answer):
        claim = unit[1] if (unit := _WITH_UNIT.fullmatch(found[0])) else found[0]
        if _NUMBER.fullmatch(claim):
            claim = claim.replace(",", "")
            claim = claim.rstrip("0").rstrip(".") if "." in claim else claim
        if len(claim) > 1:  # one digit is a list's numbering or a count, and stands anywhere
            yield claim


def _absent(claims: list[str], texts: Sequence[str | None]) -> list[str]:
    corpus = "\n".join(filter(None, texts)).lower()
    return [claim for claim in claims if not _stands_in(claim.lower(), corpus)]


def _stands_in(claim: str, corpus: str) -> bool:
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
