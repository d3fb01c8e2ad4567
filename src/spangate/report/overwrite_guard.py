"""Refuses to write a results file, a report or a quarantine file over anything else."""

from __future__ import annotations

import glob
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Final, Literal

from spangate.errors import InputError
from spangate.gating.quarantine import read_quarantine
from spangate.readers.input_file import File
from spangate.readers.result_rows import is_results_file
from spangate.store import is_store

Kind = Literal["results file", "report", "quarantine file"]

_HEAD: Final = 65_536


def guard_output_file(file: File, kind: Kind, inputs: Iterable[object]) -> None:
    """Call it before the work. Of `inputs`, only paths count."""
    path = Path(file)

    def refuse(problem: str) -> InputError:
        return InputError(problem, file=file, remedy=f"Name another file for the {kind}")

    if path.is_dir():
        raise refuse("this is a folder")
    if any(map(is_store, path.resolve().parents)):
        raise refuse("this lies inside a store")
    if not path.is_file():
        return
    if any(_is_read(path, os.fspath(each)) for each in inputs if isinstance(each, str | Path)):
        raise refuse(f"the {kind} would replace its own source")
    if path.stat().st_size and not _RECOGNISERS[kind](path):
        raise refuse(f"this is no {kind} to replace, and what it holds would be lost")


def _is_read(path: Path, source: str) -> bool:
    """Of a folder or a glob, reports and quarantine files are passed over."""
    if Path(source).is_file():
        return path.samefile(source)
    matches = glob.iglob(os.path.expanduser(source), recursive=True)  # noqa: PTH111, PTH207
    places = {Path(each).resolve() for each in (source, *matches)}
    real = path.resolve()
    return not places.isdisjoint([real, *real.parents]) and is_results_file(path)


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD)


def _is_quarantine(path: Path) -> bool:
    try:
        read_quarantine(path)
    except InputError:
        return False
    return not is_results_file(path)


_RECOGNISERS: Final[dict[Kind, Callable[[Path], bool]]] = {
    # Trajectories are a record of runs, which no evaluation writes back.
    "results file": lambda path: is_results_file(path) and b'"trajectory"' not in _head(path),
    "report": lambda path: "· spangate</title>".encode() in _head(path),
    "quarantine file": _is_quarantine,
}
