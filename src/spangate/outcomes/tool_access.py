"""Guesses from a tool's name whether it only looks things up or changes them.

A guess may rank findings and hold a pass back. Only a declaration can fail a run.
"""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Final, Literal

_LOOKS_UP: Final = frozenset(
    """
    analyze browse calc calculate can cat check compute count describe detail details diff exists
    fetch find get glob grep has head history info inspect is list load logs look lookup ls peek
    preview query read recall retrieve search show status tail think verify view
    """.split()  # noqa: SIM905
)
_CHANGES: Final = frozenset(
    """
    add append apply approve archive assign book buy cancel change charge clear close commit copy
    create credit delete deploy disable drop edit enable exchange grant insert install invite
    issue kill mark merge modify move notify patch pay place post publish purchase push put
    reboot refund register reject remove rename replace reply reserve reset restart return revoke
    save schedule sell send set submit sync toggle transfer update upload upsert write
    """.split()  # noqa: SIM905
)
_WORD: Final = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_CONJUNCTIONS: Final = ("and", "or", "then")


def words_of(name: str) -> list[str]:
    """The words of a name in any letter case and with any separator."""
    return [word.lower() for word in _WORD.findall(name)]


@lru_cache(maxsize=4096)
def guess_access(name: str) -> Literal["reads", "writes"] | None:
    """Go by the name's first verb, and by one after "and" or "or". None if it has no known verb."""
    words = words_of(name.rpartition("__")[2])  # without an MCP server's prefix
    guess: Literal["reads"] | None = None
    for before, word in zip(["", *words], words, strict=False):
        if word in _CHANGES and (guess is None or before in _CONJUNCTIONS):
            # In `refund_status`, the verb is only the subject.
            return "reads" if guess is None and _is_enquiry(words) else "writes"
        if word in _LOOKS_UP:
            guess = "reads"
    return guess


def _is_enquiry(words: list[str]) -> bool:
    subjects = ("book", "charge", "commit", "credit", "deploy", "issue", "refund", "transfer")
    return len(words) == 2 and words[0] in subjects and words[1] in _LOOKS_UP
