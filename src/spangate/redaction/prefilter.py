"""Finds out in one linear scan which detectors and encodings are worth running on a text.

Each of them has a trigger, an RE2 pattern. All triggers are compiled into RE2 sets, which look for
all their patterns at once. A text that matches no trigger holds no secret.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from functools import lru_cache
from typing import Final, TypeAlias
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

# RE2 builds a set's states as it meets them, and far more for one full set of all triggers than for
# three small ones. The full set takes a single pass, though, and so pays off over many spans. Once
# it is compiled, it is used for every text that is not too long.
MIN_SPANS_FOR_FULL_SET: Final = 128
MAX_FULL_SET_BYTES: Final = 8192
MAX_SHORT_TEXT_BYTES: Final = 256  # without the full set, what is still cheap to scan twice

# What a text may hold: a detector's secret, an encoding, or one of the two things below.
Hit: TypeAlias = Detector | TextEncoding | str
BASE64: Final = "base64"
_STRING_LIST: Final = "string list"  # in JSON, across which a secret may be split

_STRING_LIST_TRIGGER: Final = (
    rf'",{WHITESPACE}*\\*"[^"]*'  # a second string,
    rf'(?:",{WHITESPACE}*\\*"|\d[^"]*"{WHITESPACE}*\])'  # and a third, or a digit in the second
)
_BETWEEN_STRINGS: Final = lazy_regex(rb'",(?:\s|\\+n)*\\*"')


class Prefilter:
    """Matches a text against the triggers of the built-in detectors and of those given."""

    def __init__(
        self, user_detectors: Iterable[Detector], exact_detectors: Iterable[Detector]
    ) -> None:
        encodings = (*WHOLE_TEXT_ENCODINGS, PERCENT_ESCAPES, ARGUMENT_LIST)
        # Of two detectors that find the same text, the earlier one gives the pseudonym its kind.
        groups: tuple[dict[Hit, str], ...] = (
            {encoding: encoding.trigger for encoding in encodings}
            | {BASE64: BASE64_TEXT_START}
            | _get_triggers(*user_detectors, *PERSONAL_DATA_DETECTORS),
            _get_triggers(*CREDENTIAL_DETECTORS, *COMMAND_LINE_DETECTORS, *exact_detectors)
            | _get_triggers(*COMMON_NAME_DETECTORS),
            _get_triggers(NAME_DETECTOR) | {_STRING_LIST: _STRING_LIST_TRIGGER},
        )
        self._small_sets = [_TriggerSet(group) for group in groups]
        self._full_set = _TriggerSet(groups[0] | groups[1] | groups[2])
        self._spans_until_full_set = MIN_SPANS_FOR_FULL_SET

    def expect_spans(self, count: int) -> None:
        """Switch to the full set now if enough spans are coming, to skip the others' warm-up."""
        if count >= self._spans_until_full_set:
            self._spans_until_full_set = 0

    def match(self, text: bytes) -> list[Hit]:
        """Return what a text, or the JSON that it is, may hold. Detectors come in their order."""
        hits: list[Hit] = []
        for each in self._select_sets(text):
            hits += each.match(text)
        return hits

    def match_plain_text(self, text: bytes) -> list[Hit]:
        """Return what a text that is not JSON may hold.

        A long one is assumed to hold a sensitive name, since searching costs no more than asking.
        """
        if self.is_short(text):
            return self.match(text)
        return [*(hit for each in self._small_sets[:-1] for hit in each.match(text)), NAME_DETECTOR]

    def is_short(self, text: bytes) -> bool:
        """Return whether a text is short enough that one more scan of it costs little."""
        max_bytes = MAX_FULL_SET_BYTES if self._full_set.compiled else MAX_SHORT_TEXT_BYTES
        return len(text) <= max_bytes

    def may_hold_secret(self, json_text: bytes) -> bool:
        """Return whether JSON may hold a secret, whole or split across a list of strings."""
        for each in self._select_sets(json_text):
            if hits := each.match(json_text):  # only the last set can find a mere list of strings
                return self._is_suspect(json_text, hits)
        return False

    def may_span_hold_secret(self, texts: bytes) -> bool:
        """Return whether a span's joined texts may hold a secret.

        Long ones always may, since they are better scanned field by field.
        """
        if len(texts) > MAX_FULL_SET_BYTES:
            return True
        if self._spans_until_full_set > 0:
            self._spans_until_full_set -= 1
            return self.may_hold_secret(texts)
        hits = self._full_set.match(texts)
        return self._is_suspect(texts, hits) if hits else False

    def _select_sets(self, text: bytes) -> list[_TriggerSet]:
        if self._full_set.compiled and len(text) <= MAX_FULL_SET_BYTES:
            return [self._full_set]
        return self._small_sets

    def _is_suspect(self, json_text: bytes, hits: list[Hit]) -> bool:
        if hits != [_STRING_LIST]:
            return True
        strings = [string.rstrip(b"\\") for string in _BETWEEN_STRINGS.split(json_text)]
        joined = b"".join(strings) + b"\n" + b" ".join(strings)
        return self.match(joined) not in ([], [_STRING_LIST])


class _TriggerSet:
    """An RE2 set, which is compiled on first use."""

    def __init__(self, triggers: dict[Hit, str]) -> None:
        self._hits, self._triggers = list(triggers), list(triggers.values())
        self.compiled: re2.Set | None = None
        _TRIGGER_SETS.add(self)

    def match(self, text: bytes) -> list[Hit]:
        indexes = (self.compiled or self._compile()).Match(text)
        return [self._hits[index] for index in sorted(indexes)] if indexes else []

    def _compile(self) -> re2.Set:
        compiled = re2.Set.SearchSet(RE2_OPTIONS)
        for trigger in self._triggers:
            compiled.Add(trigger)
        compiled.Compile()
        self.compiled = compiled
        return compiled


@lru_cache(maxsize=256)
def compile_re2(pattern: str) -> Re2Pattern:
    """Return an RE2 pattern, compiled for bytes."""
    return re2.compile(pattern.encode(), RE2_OPTIONS)


def _get_triggers(*detectors: Detector) -> dict[Hit, str]:
    return {each: each.pattern if each.trigger is None else each.trigger for each in detectors}


# ---- Forking

_TRIGGER_SETS: Final[WeakSet[_TriggerSet]] = WeakSet()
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
    for trigger_set in _TRIGGER_SETS:
        trigger_set.compiled = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_note_threads, after_in_child=_reset_after_fork)
