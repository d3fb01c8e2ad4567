"""From what the user names (files, folders, globs, `-`) to the files to read."""

from __future__ import annotations

import codecs
import glob
import logging
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path

from spangate.errors import InputError
from spangate.readers.input_file import STDIN, File, RepeatedFile, is_regular_file, open_input

_DATA_SUFFIXES = frozenset({".json", ".jsonl", ".ndjson", ".pb", ".binpb", ".otlp", ".atif"})
_NAMES_SHOWN = 3


Claim = Callable[[str], str | None]
Sift = Callable[[Sequence[str]], Iterable[bool]]

MAX_TRIAL_BYTES = 2**24  # larger files that are equal are copies, not trials


def may_hold_runs(files: Iterable[str]) -> list[bool]:
    return list(map(_may_hold_runs, files))


def expand(
    sources: Iterable[File], claim: Claim = lambda path: None, sift: Sift = may_hold_runs
) -> list[str]:
    """Each file once. One that is named outright is kept, whatever it holds.

    Where `claim` gives a name for a path, as for a store, that is kept and not looked into.
    """
    files: dict[str, str] = {}
    real_folder = cache(os.path.realpath)
    for source in sources:
        for file in _files(os.fspath(source), claim, sift):
            folder, name = os.path.split(file)
            is_plain = name not in ("", ".", "..") and not os.path.islink(file)  # noqa: PTH114
            real = os.path.join(real_folder(folder), name) if is_plain else os.path.realpath(file)  # noqa: PTH118
            files.setdefault(real, file)
    if len(files) == 1:
        return list(files.values())
    from spangate.readers.formats.atif import without_linked_files

    return _with_repeats_numbered(without_linked_files(list(files.values())))


def _with_repeats_numbered(files: list[str]) -> list[str]:
    by_size = defaultdict(list)
    for position, file in enumerate(files):
        if is_regular_file(file):
            by_size[os.stat(file).st_size].append(position)  # noqa: PTH116
    for size, positions in by_size.items():
        seen: Counter[bytes] = Counter()
        for position in positions if len(positions) > 1 and size <= MAX_TRIAL_BYTES else ():
            with suppress(OSError), open(files[position], "rb") as stream:  # noqa: PTH123
                seen[content := sha256(stream.read()).digest()] += 1
                if seen[content] > 1:
                    files[position] = repeat = RepeatedFile(files[position])
                    repeat.number = seen[content]
    return files


def _files(source: str, claim: Claim, sift: Sift) -> list[str]:
    if ("://" in source or os.path.lexists(source)) and (claimed := claim(source)):
        return [claimed]
    path = Path(source)
    if source == STDIN or (os.path.lexists(source) and not path.is_dir()):
        return [source]
    # `Path.glob` takes no absolute pattern.
    pattern = glob.escape(source) if source and path.is_dir() else os.path.expanduser(source)  # noqa: PTH111
    matches = sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207
    if not matches:
        problem = "no file matches" if glob.has_magic(source) else "no such file or folder"
        raise InputError(problem, file=source, remedy="Check the path.")
    found = dict(each for match in matches for each in _walk(match, claim))
    return _with_runs(source, found, sift)


def _walk(top: str, claim: Claim) -> Iterator[tuple[str, bool]]:
    """Each name, and whether it was claimed."""
    if (claimed := claim(top)) or Path(top).is_file():
        yield claimed or top, bool(claimed)
        return
    visited = set()
    for folder, folders, names in os.walk(top, onerror=_unreadable, followlinks=True):
        if (real := os.path.realpath(folder)) in visited or (claimed := claim(folder)):
            folders.clear()
            yield from [(claimed, True)] if claimed else ()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        prefix = str(Path(folder, "_"))[:-1]  # a `Path` for each file costs as much as reading it
        for path in (prefix + name for name in sorted(names) if not name.startswith(".")):
            if is_regular_file(path):
                claimed = claim(path)
                yield claimed or path, bool(claimed)


def _unreadable(error: OSError) -> None:
    raise InputError(f"cannot be read: {error.strerror}", file=error.filename)


def _with_runs(source: str, found: dict[str, bool], sift: Sift) -> list[str]:
    unclaimed = [file for file, claimed in found.items() if not claimed]
    kept = found | dict(zip(unclaimed, sift(unclaimed), strict=True))
    ours, others = ([file for file in kept if kept[file] is side] for side in (True, False))
    if not ours:
        remedy = "Name one of its files to learn why it is not read." if others else None
        raise InputError("there are no traces, transcripts or results", file=source, remedy=remedy)
    if others:
        names = ", ".join(Path(file).name for file in others[:_NAMES_SHOWN])
        more = f" and {len(others) - _NAMES_SHOWN} more" if len(others) > _NAMES_SHOWN else ""
        notice = "%s: passed over files that hold no runs: %s%s"
        logging.getLogger("spangate").warning(notice, source, names, more)
    return ours


def _may_hold_runs(file: str) -> bool:
    """A file too broken to tell counts if it looks like data: reading it will name the fault."""
    from spangate.readers.registry import UnknownFormatError, contents

    head = b""
    try:
        with open_input(file) as source:
            head = source.head.removeprefix(codecs.BOM_UTF8).lstrip()
            contents(source)
    except UnknownFormatError:
        if head.startswith((b"{", b"[")):
            return False
        return _is_named_as_data(file) and bool(head)
    except InputError:
        return _is_named_as_data(file) or not head or head.startswith(b'{"')
    return True


def _is_named_as_data(file: str) -> bool:
    return not _DATA_SUFFIXES.isdisjoint(Path(file.lower()).suffixes)
