"""Writes the command that opens a run, so that it can be pasted into a shell."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from pathlib import Path

from spangate.store import is_store


def choose_source(source_file: str | None, sources: Sequence[str]) -> str:
    """Name the run's own file where it was read from there, so that `show` reads nothing else."""
    if source_file and Path(source_file).is_file() and not any(map(is_store, sources)):
        return source_file
    is_reusable = len(sources) == 1 and sources[0] != "-" and not Path(sources[0]).is_fifo()
    return sources[0] if is_reusable else "SRC"


def format_command(name: str, source: str, run_id: str, options: Sequence[str] = ()) -> str:
    """Return the command `spangate NAME SOURCE RUN_ID`, quoted for a shell."""
    is_like_option = source.startswith("-") or run_id.startswith("-")
    words = [*options, "--", source, run_id] if is_like_option else [source, run_id, *options]
    return shlex.join(["spangate", name, *words])
