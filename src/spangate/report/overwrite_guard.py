"""Keeps an output option from overwriting an input, or a file of another kind."""

from __future__ import annotations

import glob
import os
import re
from codecs import BOM_UTF8
from collections.abc import Iterable
from pathlib import Path
from typing import Final, Literal, TypeAlias

from spangate.errors import InputError
from spangate.files import StrPath
from spangate.gating.quarantine import read_quarantine
from spangate.readers.result_rows import is_results_file
from spangate.store import is_store

OutputKind: TypeAlias = Literal["results file", "report", "quarantine file"]

_MAX_HEAD_BYTES: Final = 65_536


def guard_output_file(file: StrPath, kind: OutputKind, inputs: Iterable[object]) -> None:
    """Raise `InputError` unless `file` is new, empty or an earlier output of this kind.

    Call it before the work starts. Any of the `inputs` that is not a path is ignored.
    """
    if problem := _find_problem(Path(file), kind, inputs):
        raise InputError(problem, file=file, remedy=f"Name another file for the {kind}")


def _find_problem(path: Path, kind: OutputKind, inputs: Iterable[object]) -> str | None:
    if path.is_dir():
        return "this is a folder"
    if any(map(is_store, path.resolve().parents)):
        return "this is inside a store"
    if not path.is_file():
        return None
    if any(_is_read_from(path, os.fspath(each)) for each in inputs if isinstance(each, str | Path)):
        return f"the {kind} would replace its own source"
    if path.stat().st_size and not _is_of_kind(path, kind):
        return f"this is not a {kind}, and what it holds would be lost"
    return None


def _is_read_from(path: Path, source: str) -> bool:
    """Return whether reading `source` reads `path`. In a folder or glob, only results would be."""
    if Path(source).is_file():
        return path.samefile(source)
    matches = glob.iglob(os.path.expanduser(source), recursive=True)  # noqa: PTH111, PTH207
    searched = {Path(each).resolve() for each in (source, *matches)}
    target = path.resolve()
    return not searched.isdisjoint([target, *target.parents]) and is_results_file(path)


def _is_of_kind(path: Path, kind: OutputKind) -> bool:
    if kind == "quarantine file":
        try:
            read_quarantine(path)
        except InputError:
            return False
        return not is_results_file(path)
    with path.open("rb") as file:
        head = file.read(_MAX_HEAD_BYTES)
    if kind == "report":
        return "· spangate</title>".encode() in head
    # A spreadsheet of results is the user's own: `eval --results` writes JSON.
    if not head.removeprefix(BOM_UTF8).lstrip().startswith((b"{", b"[", b"\x1f\x8b")):
        return False
    # Rows with trajectories are the only record of those runs: `eval --results` writes none.
    return is_results_file(path) and not re.search(rb'"trajectory"\s*:', head)
