"""Finds out in one linear scan which detectors and encodings are worth running on a text.

Each of them has a trigger, an RE2 pattern. All triggers are compiled into RE2 sets, which look for
all their patterns at once. A text that matches no trigger holds no secret.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Final, TypeAlias, cast
from weakref import WeakSet

import re2

from spangate.redaction.detectors.base import RE2_OPTIONS, WHITESPACE, Detector, Re2Pattern
from spangate.redaction.detectors.by_name.text_search import COMMON_NAME_DETECTORS, NAME_DETECTOR
from spangate.redaction.detectors.command_lines import COMMAND_LINE_DETECTORS
from spangate.redaction.detectors.credentials import CREDENTIAL_DETECTORS
from spangate.redaction.detectors.personal_data import PERSONAL_DATA_DETECTORS
from spangate.redaction.encodings import (
    ARGUMENT_LIST,
    BASE64_TEXT_START,
    PERCENT_ESCAPES,
    WHOLE_TEXT_ENCODINGS,
    TextEncoding,
)
from spangate.text import lazy_regex

# RE2 builds its states as it meets them, and far fewer for three small sets than for one of all
# triggers. That one takes a single pass, though, and so pays off once there have been many spans.
MIN_SPANS_FOR_SINGLE_SET: Final = 128
MAX_SINGLE_SET_BYTES: Final = 8192  # a longer text would make it build too many states
MAX_SHORT_TEXT_BYTES: Final = 256  # without that set, what is still cheap to scan twice

# What a text may hold: a detector's secret, an encoding, or one of the two things below.
Hit: TypeAlias = Detector | TextEncoding | str
BASE64: Final = "base64"
_STRING_LIST: Final = "string list"  # in JSON, across which a secret may be split

_STRING_LIST_TRIGGER: Final = (
    rf'",{WHITESPACE}*\\*"[^"]*'  # a second string,
    rf'(?:",{WHITESPACE}*\\*"|\d[^"]*"{WHITESPACE}*\])'  # and a third, or a digit in the second
)
_BETWEEN_STRINGS: Final = lazy_regex(rb'",(?:\s|\\+n)*\\*"')

_MatchSet: TypeAlias = Callable[[bytes], list[int] | None]


class Prefilter:
    """Matches a text against the triggers of the built-in detectors and those given."""

    def __init__(self, user_detectors: Iterable[Detector], exact_detectors: Iterable[Detector]):
        encodings = (*WHOLE_TEXT_ENCODINGS, PERCENT_ESCAPES, ARGUMENT_LIST)
        # Of two detectors that find the same text, the earlier one gives the pseudonym its kind.
        self._groups: tuple[dict[Hit, str], ...] = (
            {encoding: encoding.trigger for encoding in encodings}
            | {BASE64: BASE64_TEXT_START}
            | _get_triggers(*user_detectors, *PERSONAL_DATA_DETECTORS),
            _get_triggers(*CREDENTIAL_DETECTORS, *COMMAND_LINE_DETECTORS, *exact_detectors)
            | _get_triggers(*COMMON_NAME_DETECTORS),
            _get_triggers(NAME_DETECTOR) | {_STRING_LIST: _STRING_LIST_TRIGGER},
        )
        self._all_hits = [hit for group in self._groups for hit in group]
        self.reset()
        _PREFILTERS.add(self)

    def reset(self) -> None:
        """Forget all compiled sets."""
        self._group_sets: list[tuple[list[Hit], _MatchSet]] = []
        self._single_set: _MatchSet | None = None
        self._span_count = 0

    def match(self, text: bytes) -> list[Hit]:
        """Return what a text, or the JSON that it is, may hold. Detectors come in their order."""
        if self._single_set and len(text) <= MAX_SINGLE_SET_BYTES:
            return _select(self._all_hits, self._single_set(text))
        return self._match_groups(text, len(self._groups))

    def match_plain_text(self, text: bytes) -> list[Hit]:
        """Return what a text that is not JSON may hold.

        A long one is assumed to hold a sensitive name: to search costs no more than to ask.
        """
        if self.is_short(text):
            return self.match(text)
        return [*self._match_groups(text, len(self._groups) - 1), NAME_DETECTOR]

    def is_short(self, text: bytes) -> bool:
        """Return whether a text is short enough that one more scan of it costs little."""
        return len(text) <= (MAX_SINGLE_SET_BYTES if self._single_set else MAX_SHORT_TEXT_BYTES)

    def may_hold_secret(self, json_text: bytes) -> bool:
        """Return whether JSON may hold a secret, whole or split across a list of strings."""
        hits = self.match(json_text)
        if hits != [_STRING_LIST]:
            return bool(hits)
        strings = [string.rstrip(b"\\") for string in _BETWEEN_STRINGS.split(json_text)]
        joined = b"".join(strings) + b"\n" + b" ".join(strings)
        return self.match(joined) not in ([], [_STRING_LIST])

    def may_span_hold_secret(self, texts: bytes) -> bool:
        """Return whether a span's joined texts may hold a secret.

        Long ones always may, since they are better scanned field by field.
        """
        if len(texts) > MAX_SINGLE_SET_BYTES:
            return True
        if self._single_set:
            return self._single_set(texts) is not None and self.may_hold_secret(texts)
        self._span_count += 1
        if self._span_count >= MIN_SPANS_FOR_SINGLE_SET:
            self._single_set = _compile_set(*self._groups)
        return self.may_hold_secret(texts)

    def _match_groups(self, text: bytes, count: int) -> list[Hit]:
        if not self._group_sets:
            self._group_sets = [(list(group), _compile_set(group)) for group in self._groups]
        hits = []
        for group, match_set in self._group_sets[:count]:
            hits += _select(group, match_set(text))
        return hits


@lru_cache(maxsize=256)
def compile_re2(pattern: str) -> Re2Pattern:
    """Return an RE2 pattern, compiled for bytes."""
    return re2.compile(pattern.encode(), RE2_OPTIONS)


def _get_triggers(*detectors: Detector) -> dict[Hit, str]:
    return {each: each.pattern if each.trigger is None else each.trigger for each in detectors}


def _compile_set(*groups: Mapping[Hit, str]) -> _MatchSet:
    pattern_set = re2.Set.SearchSet(RE2_OPTIONS)
    for group in groups:
        for trigger in group.values():
            pattern_set.Add(trigger)
    pattern_set.Compile()
    return cast(_MatchSet, pattern_set.Match)


def _select(hits: list[Hit], indexes: list[int] | None) -> list[Hit]:
    return [hits[index] for index in sorted(indexes)] if indexes else []


# ---- Forking

_PREFILTERS: Final[WeakSet[Prefilter]] = WeakSet()
_had_threads = False


def _note_threads() -> None:
    global _had_threads
    _had_threads = len(sys._current_frames()) > 1  # also those that `threading` did not start


def _reset_after_fork() -> None:
    """Forget all that RE2 has compiled, if another thread may have held one of its locks."""
    if not _had_threads:
        return  # compiling again would be a third of a short trial's cost
    re2.purge()
    compile_re2.cache_clear()
    for prefilter in _PREFILTERS:
        prefilter.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_note_threads, after_in_child=_reset_after_fork)
