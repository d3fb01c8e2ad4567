"""Recognizes words for failure in free text. They may leave an outcome unknown, and no more."""

from __future__ import annotations

from typing import Final

from spangate.text import lazy_regex

# Further into a text, a word such as "not" more likely belongs to the content than to a status.
MAX_STATUS_MESSAGE_CHARS: Final = 80

NEGATED_FAILURE: Final = lazy_regex(
    r"(?i)\b(?:no|0|zero|without(?: any)?) (?:\w+ )?"
    r"(?:errors?|fail\w+|issues?|problems?|warnings?|conflicts?)\b"  # `no new errors`
    r"|\b(?:errors?|fail\w+)\W{1,3}(?:0|none|null|false)\b"  # `failed: 0`
)

_WORD: Final = lazy_regex(r"[a-z'][\w/'-]*(?:\.\w+)*")  # so that `errors.py` is not `errors`
_FAILURE_WORDS: Final = frozenset(
    """
    abort aborted can't cannot conflict declined denied err errno errors exceeded exceeds expired
    fail failed failing fails failure fatal forbidden illegal insufficient invalid killed
    rate-limited refused rejected sorry timed-out timeout unable unauthorised unauthorized
    unavailable unknown unreachable unsuccessful unsupported
    """.split()  # noqa: SIM905
)
_FAILURE_ENDINGS: Final = ("error", "exception")
_FAILURE_PHRASES: Final = (
    *("timed out", "not found", "no such", "rolled back", "rate limit", "too many", "bad gateway"),
    *("bad request", "went wrong", "try again", "segmentation fault", "dry run", "dry-run"),
    *("失败", "错误", "拒绝", "无法", "不足", "超时", "不存在", "❌", "✗"),
)


def mentions_failure(text: str) -> bool:
    """Return whether a text has a word for failure that it does not negate, as "no errors" does."""
    text = text.lower()
    return has_failure_word(text) and has_failure_word(NEGATED_FAILURE.sub("", text))


def has_failure_word(text: str) -> bool:
    """Return whether a lower-case text has a word or phrase for failure, negated or not."""
    words = _WORD.findall(text)
    if not _FAILURE_WORDS.isdisjoint(words) or any(map(text.__contains__, _FAILURE_PHRASES)):
        return True
    if not any(map(text.__contains__, _FAILURE_ENDINGS)):  # quicker than looking at each word
        return False
    return any(word.endswith(_FAILURE_ENDINGS) for word in words)
