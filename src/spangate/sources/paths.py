"""Resolves the paths that a user names: expands folders and globs, and says what each match is.

The gate resolves results files here too, and must start quickly. So the trace readers are only
imported once a file turns out to be something else.
"""

from __future__ import annotations

import glob
import logging
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, cached_property, partial
from hashlib import sha256
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Final

from spangate.errors import InputError
from spangate.files import StrPath
from spangate.readers.input_file import (
    STDIN,
    RepeatedFile,
    is_regular_file,
    limit_notices,
    open_input,
)
from spangate.readers.result_rows import is_results_file
from spangate.store import is_store, layout
from spangate.text import abbreviate

if TYPE_CHECKING:
    from spangate.parallel import ProcessPool

MAX_TRIAL_BYTES: Final = 2**24  # larger files with equal content are copies, not repeated trials
FILES_PER_TASK: Final = 1000
SPANS_PER_FILE: Final = 10  # opening a file takes as long as grading this many spans

_FIRST_BYTES: Final = 4096  # files of one size nearly always differ within these
_STORE_INTERNALS: Final = frozenset(
    {
        layout.MARKER,
        layout.FULL_FOLDER,
        layout.INDEX_FOLDER,
        layout.WORK_FOLDER,
        layout.CACHE_FOLDER,
    }
)


@dataclass(frozen=True)
class ResolvedPaths:
    """What some paths refer to, each store or file once."""

    given: Sequence[StrPath]  # as the user named them, for messages
    stores: list[str]
    parquet_files: list[str]  # a store's files, named without that store
    files: list[str]  # trace files, results files, pipes, and `-` for standard input

    @cached_property
    def results_files(self) -> list[str]:
        """Return the files that hold rows of results. A pipe counts only after `copy_pipes`."""
        return list(filter(is_results_file, self.files))

    @property
    def trace_paths(self) -> list[str]:
        """Return everything but the results files."""
        results = set(self.results_files)
        return [*self.stores, *self.parquet_files, *(f for f in self.files if f not in results)]


def resolve_paths(paths: Iterable[StrPath], workers: ProcessPool | None = None) -> ResolvedPaths:
    """Return the stores and files behind any mix of stores, files, folders and globs.

    A file that is named directly is kept, whatever it holds. In a folder or a glob, files that
    contain no runs are skipped with a notice. If there are very many, `workers` check them.
    """
    given = list(paths)
    stores, parquet_files, files = list[str](), list[str](), list[str]()
    for path in _drop_aliases(chain.from_iterable(_expand(os.fspath(p), workers) for p in given)):
        if not _find_storage(path):
            files.append(path)
        elif _is_parquet(path) and not is_store(path):
            parquet_files.append(path)
        else:
            stores.append(path)
    store_folders = set(map(_to_real_path, stores))
    parquet_files = [
        file
        for file in map(_to_real_path, parquet_files)
        if str(Path(file).parent) not in store_folders
    ]
    if len(given) > 1:  # those of one folder or glob have been dropped already
        files = _drop_linked_files(files)
    return ResolvedPaths(given, stores, parquet_files, _number_equal_files(files))


@contextmanager
def copy_pipes(paths: Iterable[StrPath]) -> Iterator[list[str]]:
    """Yield the paths, with a temporary copy in place of standard input and of each pipe.

    A pipe can be read only once, so this is for callers that must know what it holds before
    they read it. An InputError raised in the block names the pipe, not its copy.
    """
    pipe_names: dict[str, str] = {}  # by the path of the copy

    def copy(pipe: str) -> str:
        from tempfile import TemporaryDirectory

        file = Path(cleanup.enter_context(TemporaryDirectory()), "input")
        with open_input(pipe) as source, file.open("wb") as target:
            target.writelines(iter(lambda: source.read(2**20), b""))
        pipe_names[str(file)] = source.name
        return str(file)

    with ExitStack() as cleanup:
        try:
            unique = dict.fromkeys(os.fspath(path) for path in paths)
            yield [copy(path) if path == STDIN or Path(path).is_fifo() else path for path in unique]
        except InputError as error:
            for file, name in pipe_names.items():
                error.args = (str(error).replace(file, name),)
            raise


# The `noqa: PTH` lines below run once per file, where making a `Path` costs as much as the read.


def _expand(path: str, workers: ProcessPool | None) -> list[str]:
    """Return the stores and files that one path refers to."""
    exists = os.path.lexists(path)
    if (exists or "://" in path) and (storage := _find_storage(path)):
        return [storage]
    is_folder = os.path.isdir(path)  # noqa: PTH112
    if path == STDIN or (exists and not is_folder):
        return [path]
    pattern = glob.escape(path) if is_folder else os.path.expanduser(path)  # noqa: PTH111
    matches = sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207 - it may be absolute
    if not matches:
        problem = "no file matches" if glob.has_magic(path) else "no such file or folder"
        raise InputError(problem, file=path, remedy="Check the path.")

    found = dict(chain.from_iterable(map(_walk, matches)))
    files = [name for name, is_storage in found.items() if not is_storage]
    linked = set(files).difference(_drop_linked_files(files))
    files = [name for name in files if name not in linked]
    skipped = dict.fromkeys(_find_files_without_runs(files, workers))
    if len(skipped) + len(linked) == len(found):
        remedy = "Name one of its files to learn why it is not read." if skipped else None
        raise InputError("there are no traces, transcripts or results", file=path, remedy=remedy)
    if skipped:
        names = abbreviate([Path(file).name for file in skipped])
        logging.getLogger("spangate").warning(
            "%s: skipped files that contain no runs: %s", path, names
        )
    return [name for name in found if name not in skipped and name not in linked]


def _walk(top: str) -> Iterator[tuple[str, bool]]:
    """Yield each store and file at or below `top`, and whether it is a store or Parquet file."""
    if (storage := _find_storage(top)) or Path(top).is_file():
        yield storage or top, bool(storage)
        return
    visited = set()
    for folder, subfolders, names in os.walk(top, onerror=_raise_unreadable, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:
            subfolders.clear()
        elif storage := _find_storage(folder):
            subfolders.clear()
            yield storage, True
        else:
            visited.add(real)
            subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
            prefix = str(Path(folder, "_"))[:-1]  # the folder as `Path` spells it, and a separator
            for name in sorted(names):
                if not name.startswith(".") and is_regular_file(file := prefix + name):
                    storage = _find_storage(file)
                    yield storage or file, bool(storage)


def _raise_unreadable(error: OSError) -> None:
    raise InputError(f"cannot be read: {error.strerror}", file=error.filename)


def _find_storage(path: str) -> str | None:
    """Return the store or Parquet file that a path is or, as with `STORE/*`, is a part of."""
    if "://" in path or _is_parquet(path):
        return path
    if not _STORE_INTERNALS.isdisjoint(path.split(os.sep)):  # noqa: PTH206
        return next((str(folder) for folder in Path(path).parents if is_store(folder)), None)
    return path if not os.path.isfile(path) and is_store(path) else None  # noqa: PTH113


def _is_parquet(path: str) -> bool:
    return path.endswith(layout.SPANS_SUFFIX)


def _to_real_path(path: str) -> str:
    return path if "://" in path else os.path.realpath(Path(path).expanduser())


def _drop_linked_files(files: list[str]) -> list[str]:
    if len(files) < 2 or all(map(is_results_file, files)):
        return files
    from spangate.readers.registry import drop_linked_files

    with limit_notices(muted=True):
        return drop_linked_files(files)


def _find_files_without_runs(files: list[str], workers: ProcessPool | None) -> Iterable[str]:
    if all(map(is_results_file, files)):
        return []
    tasks = [files[at : at + FILES_PER_TASK] for at in range(0, len(files), FILES_PER_TASK)]
    if workers and workers.start_for(len(files) * SPANS_PER_FILE, len(tasks)):
        return chain.from_iterable(workers.map(_select_files_without_runs, tasks))
    return _select_files_without_runs(files)


def _select_files_without_runs(files: list[str]) -> list[str]:
    from spangate.readers.registry import may_hold_runs

    return [file for file in files if not may_hold_runs(file)]


def _drop_aliases(paths: Iterable[str]) -> list[str]:
    """Keep the first of several paths that lead to the same place."""
    by_real_path: dict[str, str] = {}
    resolve_folder = cache(os.path.realpath)
    for path in paths:
        folder, name = os.path.split(path)
        if name in ("", ".", "..") or os.path.islink(path):  # noqa: PTH114
            real = os.path.realpath(path)
        else:
            real = os.path.join(resolve_folder(folder), name)  # noqa: PTH118
        by_real_path.setdefault(real, path)
    return list(by_real_path.values())


def _number_equal_files(files: list[str]) -> list[str]:
    """Mark each file that has the same bytes as an earlier one, as it may be another trial."""
    groups = _group_equal([f for f in files if is_regular_file(f)], os.path.getsize)
    groups = [group for group in groups if os.path.getsize(group[0]) <= MAX_TRIAL_BYTES]  # noqa: PTH202
    for size in (_FIRST_BYTES, MAX_TRIAL_BYTES):
        groups = [equal for group in groups for equal in _group_equal(group, partial(_hash, size))]
    repeats: dict[str, str] = {}
    for group in groups:
        for number, file in enumerate(group[1:], 2):
            repeats[file] = repeat = RepeatedFile(file)
            repeat.number = number
    return [repeats.get(file, file) for file in files]


def _group_equal(files: list[str], key: Callable[[str], object]) -> list[list[str]]:
    """Return each group of several files that have the same key."""
    groups = defaultdict(list)
    for file in files:
        with suppress(OSError):
            groups[key(file)].append(file)
    return [group for group in groups.values() if len(group) > 1]


def _hash(size: int, file: str) -> bytes:
    with open(file, "rb") as stream:  # noqa: PTH123
        return sha256(stream.read(size)).digest()
