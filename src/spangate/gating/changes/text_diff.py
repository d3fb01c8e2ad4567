"""Compares a text that each side sent several times, and leaves out what is only noise.

Noise is what varies between one side's trials too, and what is known to differ from run to run.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from difflib import SequenceMatcher
from itertools import takewhile
from operator import eq
from typing import Final

from spangate.redaction.replacement_markers import PSEUDONYM

MAX_DIFF_LINES: Final = 20
MAX_LINE_CHARS: Final = 160
MAX_ALIGNED_ITEMS: Final = 1000  # lines or words; aligning takes time that grows with the square

_CHARS_BEFORE_CHANGE: Final = 40
_WORD: Final = re.compile(r"\w+|[^\w\s]")
_SENTENCE_END: Final = re.compile(r"(?<=[.!?。]) +|(?<=。)")
_CLOCK: Final = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AP]M)?(?:Z|[+-]\d\d:?\d\d)?"
_MASKS: Final = {
    # The folders that the runner, `tempfile`, `mktemp` and pytest make.
    "<folder>": re.compile(
        r"(?<![\w.-])(?:/[\w.-]+){0,12}/(?:spangate-\w{8}(?:/[\w.-]+/workspace)?"
        r"|tmp\.?\w{8,10}|pytest-\d+)\b"
    ),
    "<time>": re.compile(r"\b\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[\d.,]*(?:Z|[+-]\d\d:?\d\d)?"),
    "<id>": re.compile(
        r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b0x[0-9a-f]{8,}\b"
        r"|(?<![^\W_])(?=[a-z]*\d)(?=\d*[a-z])(?:[0-9a-f]{12,}|[0-9a-z]{20,})\b",
        re.IGNORECASE,
    ),
}
_DATE_FORMATS: Final = (
    *("{0:%Y-%m-%d}", "{0:%Y/%m/%d}", "{0:%m/%d/%Y}", "{0:%d/%m/%Y}", "{0:%d.%m.%Y}"),
    *("{0.month}/{0.day}/{0.year}", "{0.day}/{0.month}/{0.year}"),
    r"{0:%b}[a-z]*\.? +0?{0.day}(?:st|nd|rd|th)?,? {0.year}",
    r"0?{0.day}(?:st|nd|rd|th)? {0:%b}[a-z]*\.?,? {0.year}",
    r"{0:%b} +0?{0.day}(?= \d\d:\d\d)",  # as `ls -l` and `date` write it
)
_WEEKDAY: Final = r"(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*"


def mask_noise(text: str, time_ns: int | None, *, pseudonyms: bool) -> str:
    """Replace temporary folders, timestamps, random ids and the date of `time_ns` by placeholders.

    Any other date stays, as it may be a deadline that someone changed.
    """
    if pseudonyms:
        text = PSEUDONYM.sub(lambda found: found[0].partition(":")[0] + ">", text)
    for placeholder, pattern in _MASKS.items():
        text = pattern.sub(placeholder, text)
    if time_ns:
        now = datetime.fromtimestamp(time_ns // 10**9)
        days = [now + timedelta(days=shift) for shift in (-1, 0, 1)]  # in any time zone
        dates = "|".join(form.format(day) for day in days for form in _DATE_FORMATS)
        today = (
            rf"\b(?:{_WEEKDAY},? \(?)?(?:{dates})(?:(?:T|,? | at ){_CLOCK})?(?: \({_WEEKDAY}\))?"
        )
        text = re.sub(today, "<today>", text)
    return text


def diff_texts(baseline: Sequence[str], candidate: Sequence[str]) -> list[str]:
    """Return the lines that really changed, each after "- " or "+ ". Empty if none did."""
    if not set(baseline).isdisjoint(candidate):
        return []
    noise = _find_noise(baseline, candidate)
    lines: list[str] = []
    for removed, added in _align(_split_lines(baseline[0]), _split_lines(candidate[0])):
        if noise and not _differs_beyond(noise, removed, added):
            continue
        lines += _format_change(
            _drop_noisy_lines(noise, removed, added), _drop_noisy_lines(noise, added, removed)
        )
    if (hidden := len(lines) - MAX_DIFF_LINES) > 1:
        lines[MAX_DIFF_LINES:] = [f"… and {hidden:,} more lines"]
    return lines


def _find_noise(baseline: Sequence[str], candidate: Sequence[str]) -> set[str]:
    """Return the words whose number, or else whose place, varies within a side."""
    sides = [[_WORD.findall(text) for text in set(side)] for side in (baseline, candidate)]
    counts = [[Counter(words) for words in side] for side in sides]
    noise = {
        word
        for first, *others in counts
        for other in others
        for word, _ in first.items() ^ other.items()
    }
    orders = [{tuple(word for word in words if word not in noise) for words in s} for s in sides]
    if any(len(side) > 1 for side in orders):
        noise.update(word for word, _ in counts[0][0].items() & counts[1][0].items())
    return noise


def _differs_beyond(noise: set[str], removed: Sequence[str], added: Sequence[str]) -> bool:
    """Return whether a steady word came or went. One in the place of a noisy word is noise too."""
    for old, new in _align(*(_WORD.findall("\n".join(lines)) for lines in (removed, added))):
        old_noise, new_noise = (sum(word in noise for word in words) for words in (old, new))
        if max(len(old), len(new)) > old_noise + new_noise:
            return True
    return False


def _drop_noisy_lines(noise: set[str], lines: list[str], others: list[str]) -> list[str]:
    """Leave out the lines that the other side has too, but for their noise."""

    def remove_noise(line: str) -> tuple[str, ...]:
        return tuple(word for word in _WORD.findall(line) if word not in noise)

    shared = {(), *map(remove_noise, others)}
    return [line for line in lines if not noise or remove_noise(line) not in shared]


def _align(old: list[str], new: list[str]) -> Iterator[tuple[list[str], list[str]]]:
    """Yield what was removed and what was added, at each place where two lists differ."""
    start = _count_shared(old, new)
    old, new = old[start:], new[start:]
    end = _count_shared(old[::-1], new[::-1])
    old, new = old[: len(old) - end], new[: len(new) - end]
    if max(len(old), len(new)) > MAX_ALIGNED_ITEMS:
        shared = set(old) & set(new)
        own_old, own_new = ([item for item in side if item not in shared] for side in (old, new))
        yield (own_old, own_new) if own_old or own_new else (old, new)
        return
    for tag, *ends in SequenceMatcher(None, old, new).get_opcodes():
        if tag != "equal":
            yield old[ends[0] : ends[1]], new[ends[2] : ends[3]]


def _count_shared(old: Sequence[str], new: Sequence[str]) -> int:
    return sum(takewhile(bool, map(eq, old, new)))


def _split_lines(text: str) -> list[str]:
    """Return the lines, and of a long line its sentences."""
    return [
        part
        for line in text.splitlines()
        for part in (_SENTENCE_END.split(line) if len(line) > MAX_LINE_CHARS else [line])
    ]


def _format_change(removed: Sequence[str], added: Sequence[str]) -> Iterator[str]:
    """Yield the lines with their signs. A long one is cut around the place where it changed."""
    for sign, lines, others in (("-", removed, added), ("+", added, removed)):
        for number, line in enumerate(lines):
            is_paired = len(line) > MAX_LINE_CHARS and number < len(others)
            shared = _count_shared(line, others[number]) if is_paired else 0
            start = max(shared - _CHARS_BEFORE_CHANGE, 0)
            end = start + MAX_LINE_CHARS
            yield f"{sign} {'…' if start else ''}{line[start:end]}{'…' if line[end:] else ''}"
