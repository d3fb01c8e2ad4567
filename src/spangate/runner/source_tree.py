"""Digests all of a project's files, so that equal checkouts are recognised wherever they are."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Container, Iterable, Iterator
from hashlib import sha1
from pathlib import Path
from typing import Final

from spangate.runner import workspace
from spangate.runner.project_modules import digest_values
from spangate.store.layout import MARKER

# Of the files that have to be read, because git does not know their content.
MAX_FILES: Final = 5_000
MAX_BYTES: Final = 50 * 2**20

_SKIPPED_FOLDERS: Final = ("node_modules", "site-packages", ".config", ".local")
_SKIPPED_IF_HOLDING: Final = (MARKER, "pyvenv.cfg")  # a store, or a virtual environment


def digest_tree(root: Path, excluded: Container[Path] = ()) -> str | None:
    """Return a digest of the files under a folder, or None if too many would have to be read.

    It leaves out what git ignores, and of new files the caches, logs, stores and environments.
    """
    hashes, unknown = {}, [root]
    if staged := _list_files(root, "--stage"):
        hashes = {line.partition("\t")[2]: line.split()[1] for line in staged}
        changed = _list_files(root, "--modified", "--others", "--directory", "--exclude-standard")
        unknown = [root / name for name in changed]
        for name in changed:
            hashes.pop(name, None)
    size = 0
    try:
        for count, file in enumerate(_iter_files(unknown, excluded), 1):
            size += file.stat().st_size
            if count > MAX_FILES or size > MAX_BYTES:
                return None
            hashes[file.relative_to(root).as_posix()] = _hash_as_git(file.read_bytes())
    except OSError:
        return None
    return digest_values(sorted(hashes.items()))


def _list_files(root: Path, *options: str) -> list[str]:
    """Return the lines of `git ls-files`. There are none outside a repository, or without git."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("GIT_")}
    command = ["git", "ls-files", "-z", *options]
    try:
        listed = subprocess.run(command, cwd=root, env=environment, capture_output=True).stdout
    except OSError:
        return []
    return os.fsdecode(listed).split("\0")[:-1]


def _iter_files(paths: Iterable[Path], excluded: Container[Path]) -> Iterator[Path]:
    for path in paths:
        if path in excluded or workspace.is_cache(path.name) or path.suffix == ".log":
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and not (path.is_symlink() or _is_skipped(path)):
            yield from _iter_files(path.iterdir(), excluded)


def _is_skipped(folder: Path) -> bool:
    is_generated = folder.name in _SKIPPED_FOLDERS or folder.suffix == ".egg-info"
    return is_generated or any((folder / name).exists() for name in _SKIPPED_IF_HOLDING)


def _hash_as_git(content: bytes) -> str:
    """Return a file's id in git, so that committing it does not change the tree's digest."""
    return sha1(b"blob %d\0%b" % (len(content), content), usedforsecurity=False).hexdigest()
