"""Masks what varies in an error's message, so that the same error reads the same in every run."""

from __future__ import annotations

from functools import lru_cache
from typing import Final

from spangate.analysis.shell.commands import name_failed_command
from spangate.redaction import CUT_MARKER, PSEUDONYM
from spangate.text import lazy_regex
from spangate.trajectory import Span, Step

MAX_MASKED_CHARS: Final = 100
_MAX_READ_CHARS: Final = 400

# Tried in this order at each place. Longer quotations are prose, and one before a colon is a key.
_QUOTED: Final = "|".join(
    rf"{left}(?:[^{right}\s]+ ){{0,2}}[^{right}\s]*{right}"
    for left, right in ("''", '""', "``", "“”")
)
_VARYING: Final = lazy_regex(
    rf"""(?x)
    (?P<status>(?i:\b(?:http|status|code|error)\W{{1,3}})[1-5]\d\d\b(?![.,]\d))
    | {PSEUDONYM.pattern}
    | (?<!\w)(?-x:{_QUOTED})(?![\w:])
    | \b[a-z]+://\S*[\w/]
    | (?<![\w/.~-])[\w.~-]*(?:/[\w.~-]*){{1,40}}\w
    | (?a:[$€£\#]?\b(?:[A-Za-z_]+-){{0,5}}[A-Za-z_]*\d\w*(?:[-.:,]\w+)*)
    """
)


def describe_error(span: Span) -> str:
    """Return a failed span's masked message, or else its error code. A command gives its name."""
    if isinstance(span, Step) and span.command_argument and (name := name_failed_command(span)):
        return f"$ {name}"  # its output is whatever the program printed
    message = (span.error_message or "").strip()
    if message.startswith("Traceback"):
        message = message.rpartition("\n")[2]
    return mask_message(message[:_MAX_READ_CHARS]) or span.error_code or "failed"


@lru_cache(maxsize=1024)
def mask_message(message: str) -> str:
    """Return the first line with `*` for each number, id, path and quoted value."""
    line = " ".join(CUT_MARKER.sub("", message).strip().partition("\n")[0].split())
    masked = _VARYING.sub(lambda found: found["status"] or "*", line)
    return masked if len(masked) <= MAX_MASKED_CHARS else masked[: MAX_MASKED_CHARS - 1] + "…"
