"""Checks that an agent said what its case's `says` lists, in whole words and whole numbers."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import Final

from spangate.analysis.equality import is_pseudonym_for, may_hide
from spangate.jsonutil import as_text
from spangate.redaction import PSEUDONYM, has_pseudonym
from spangate.text import lazy_regex
from spangate.trajectory import Run

_THOUSANDS: Final = lazy_regex(r"(?<=\d),(?=\d{3}(?!\d))")
# Some models write their reasoning into the reply, and applications take it out.
_REASONING: Final = lazy_regex(r"<(think|thinking|reasoning)>.*?(?:</\1>|\Z)", re.DOTALL)
_DATE_OR_TIME: Final = lazy_regex(r"\d{1,4}([-/.])\d\d?\1\d{1,4}|\d\d?:\d\d(?::\d\d)?")
_DENIAL: Final = lazy_regex(
    r"(?:(?:\b(?:not|never|cannot|no longer)|n't) (?:be |been |an? )?|不|没有?)$"
)
_PLAIN_PUNCTUATION: Final = str.maketrans({"−": "-", "’": "'", "‑": "-", "*": None, "`": None})
# Scripts that put no space around a word: Thai to Myanmar, Khmer, Japanese, Chinese and Korean.
_UNSPACED_SCRIPTS: Final = "\u0e00-\u109f\u1780-\u17ff\u2e80-\u9fff\uac00-\ud7af\uf900-\ufaff"
# A letter or digit of any other script, or the accent or vowel sign on one.
_WORD: Final = rf"(?:[^\W_{_UNSPACED_SCRIPTS}]|[\u0300-\u036f\u0900-\u0963\u0980-\u0dff])"
_CURRENCY: Final = "[$€£¥₹]"
# A minus after a letter or digit is a hyphen, as in "A-17" or "3-5 days".
_NOT_NEGATIVE: Final = rf"(?<!(?<!{_WORD})[-–])(?<!(?<!{_WORD})[-–]{_CURRENCY})"


def check_statements(run: Run, says: Sequence[str], key_id: str | None) -> dict[str, bool | None]:
    """Return for each text whether the agent told it to the user, or None if that is unknown."""
    replies = [step for step in run.steps if step.kind in ("model", "message", "finish")]
    finishes = [step for step in replies if step.kind != "model" and step.process]
    answers = [*(as_text(step.output) for step in finishes), run.answer or ""]
    everything = "\n".join([*run.said(), *answers])
    # If the agent hands in an answer, the user may never see what its model wrote on the way.
    has_answer = any(step.output_json or step.output_digest for step in finishes)
    told = "\n".join(answers) if has_answer else everything
    is_lost = run.answer_lost or any(step.output_cut for step in replies)
    is_lost |= any(step.kind == "message" and step.output_json is None for step in replies)
    is_lost |= run.answer is None and any(step.output_json is None for step in replies)
    has_other_key = any(step.key_id != key_id for step in replies)
    pseudonyms = set(PSEUDONYM.findall(everything))

    def was_said(text: str) -> bool | None:
        if _contains(told, text, unless_denied=True) or any(
            p in told and is_pseudonym_for(p, text) for p in pseudonyms
        ):
            return True
        if is_lost or _contains(everything, text):
            return None
        if has_pseudonym(text):
            return None if has_other_key and pseudonyms else False
        return None if any(may_hide(pseudonym, text) for pseudonym in pseudonyms) else False

    return {text: was_said(text) for text in says}


def _contains(speech: str, text: str, *, unless_denied: bool = False) -> bool:
    speech, text = _normalize(_REASONING.sub(" ", speech)), _normalize(text)
    if text.isdecimal() and len(text) <= 2:
        speech = _DATE_OR_TIME.sub("\0", speech)
    if not has_pseudonym(text):
        speech = PSEUDONYM.sub("\0", speech)  # or any <email:...> would contain "email"
    mentions = _compile_whole(text).finditer(speech) if text in speech else ()
    starts = (mention.start() for mention in mentions)
    return any(not (unless_denied and _DENIAL.search(speech, max(at - 20, 0), at)) for at in starts)


@lru_cache(maxsize=1024)
def _compile_whole(text: str) -> re.Pattern[str]:
    """Return a pattern that finds the text only as whole words or a whole number.

    4 is in "4.00" and "4kg", but not in 14, 4.50, -4 or 4k; "valid" is not in "non-valid".
    """
    before = after = ""
    if re.match(rf"{_CURRENCY}?\d", text):
        before = _NOT_NEGATIVE + (rf"(?<!{_WORD})(?<!\d[.,])(?<!\s\.)" if text[0].isdigit() else "")
    elif re.match(rf"{_WORD}|-\d", text):
        before = rf"(?<!{_WORD})(?<!{_WORD}[-_'])"
    if text[-1:].isdigit():
        zeros = "0*" if re.search(r"\.\d+$", text) else ""
        after = rf"{zeros}(?!\d|[.,]\d*[1-9]|[km]\b|bn?\b| (?:thousand|[mb]illion)|[a-z]+\d)"
    elif re.match(_WORD, text[-1:]):
        after = rf"(?!{_WORD}|[-_]{_WORD}|'t\b)"
    return re.compile(before + re.escape(text) + after)


def _normalize(text: str) -> str:
    text = unicodedata.normalize("NFKC", text.replace("，", ", ")).translate(_PLAIN_PUNCTUATION)
    return " ".join(_THOUSANDS.sub("", text).casefold().split())
