"""Counts what tracing could not keep, since it may never raise into the application."""

from __future__ import annotations

import logging
import os
from collections import Counter

_counts: Counter[str] = Counter()


def count(what: str, cause: BaseException | str, number: int = 1) -> None:
    """Count a loss, such as "spans not stored", and log a warning the first time."""
    if isinstance(cause, BaseException):
        # An exception's text may quote a payload; the name of an errno cannot.
        errno = cause.errno if isinstance(cause, OSError) else None
        cause = os.strerror(errno) if errno else type(cause).__name__
    kind = f"{what} ({cause})"
    first = kind not in _counts
    _counts[kind] += number
    if first:
        logging.getLogger("spangate").warning("Tracing is losing data: %s.", kind)


def total() -> int:
    """Return the number of losses so far."""
    return _counts.total()


def report() -> None:
    """Log the totals and reset them. This runs at exit."""
    if _counts:
        totals = ", ".join(f"{number:,} {kind}" for kind, number in _counts.items())
        logging.getLogger("spangate").warning("Tracing lost in total: %s.", totals)
        _counts.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_counts.clear)
