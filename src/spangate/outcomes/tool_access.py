"""Guesses from a tool's name whether it only reads or also writes.

A guess may rank findings and hold a pass back. Only a declaration can fail a run.
"""

from __future__ import annotations

from functools import lru_cache
from itertools import pairwise
from typing import Final, Literal

from spangate.text import lazy_regex

_READ_WORDS: Final = frozenset(
    """
    analyze browse calc calculate can cat check compute count describe detail details diff exists
    fetch find get glob grep has head history info inspect is list load logs look lookup ls peek
    preview query read recall retrieve search show status tail think verify view
    """.split()  # noqa: SIM905
)
_WRITE_WORDS: Final = frozenset(
    """
    add append apply approve archive assign book buy cancel change charge clear close commit copy
    create credit delete deploy disable drop edit enable exchange grant insert install invite
    issue kill mark merge modify move notify patch pay place post publish purchase push put
    reboot refund register reject remove rename replace reply reserve reset restart return revoke
    save schedule sell send set submit sync toggle transfer update upload upsert write
    """.split()  # noqa: SIM905
)
# Write words that are nouns too, as in `refund_status`.
_NOUNS: Final = ("book", "charge", "commit", "credit", "deploy", "issue", "refund", "transfer")
_CONJUNCTIONS: Final = ("and", "or", "then")
_WORD: Final = lazy_regex(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


@lru_cache(maxsize=4096)
def split_tool_name(name: str) -> tuple[str, ...]:
    """Return the words of a tool's name in lower case, whatever joins them."""
    return tuple(word.lower() for word in _WORD.findall(name))


@lru_cache(maxsize=4096)
def guess_access(name: str) -> Literal["reads", "writes"] | None:
    """Guess by a name's first verb, and by one after "and" or "or". None if no verb is known."""
    words = split_tool_name(name.rpartition("__")[2])  # without an MCP server's prefix
    if len(words) == 2 and words[0] in _NOUNS and words[1] in _READ_WORDS:
        return "reads"
    reads = False
    for previous, word in pairwise(("", *words)):
        if word in _WRITE_WORDS and (not reads or previous in _CONJUNCTIONS):
            return "writes"
        reads = reads or word in _READ_WORDS
    return "reads" if reads else None
