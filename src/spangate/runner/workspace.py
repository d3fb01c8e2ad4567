"""Copies a trial's files, finds what the agent changed, and undoes changes for a check.

No function here follows a symbolic link, since the agent may have planted it.
"""

from __future__ import annotations

import filecmp
import os
import shutil
import stat
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Final

from spangate.suite.patterns import matches_glob

_BYTECODE: Final = "__pycache__"
_CACHES: Final = frozenset(
    {_BYTECODE, ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".cache", ".git"}
    | {".coverage", ".DS_Store", ".eslintcache"}
)


def walk(root: Path) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Yield everything under a folder with its relative path, each folder before its content."""
    pending = [("", str(root))]
    while pending:
        prefix, folder = pending.pop()
        with os.scandir(folder) as listing:
            found = sorted(listing, key=lambda entry: entry.name)
        for entry in found:
            yield prefix + entry.name, entry
            if entry.is_dir(follow_symlinks=False) and os.path.lexists(entry.path):
                pending.append((f"{prefix}{entry.name}/", entry.path))


def list_files(root: Path) -> set[str]:
    """Return the relative paths of everything under a folder that is not a folder."""
    return {name for name, entry in walk(root) if not entry.is_dir(follow_symlinks=False)}


def is_cache(name: str) -> bool:
    """Return whether a relative path is in a cache or in `.git`, where changes do not count."""
    return not _CACHES.isdisjoint(name.split("/"))


def copy(source: Path, target: Path) -> None:
    """Copy a folder. The copy is writable, even if the original is read-only."""
    target.mkdir()
    for name, entry in walk(source):
        if entry.is_dir(follow_symlinks=False):
            (target / name).mkdir()
        elif entry.is_symlink() or entry.is_file():
            _copy_file(source / name, target / name)


def remove(path: Path) -> None:
    """Remove a file or a folder, as far as possible."""
    with suppress(OSError):
        if path.is_symlink() or not path.is_dir():
            path.unlink()
            return
        shutil.rmtree(path, ignore_errors=True)
        if path.exists():
            make_accessible(path)
            shutil.rmtree(path, ignore_errors=True)


def make_accessible(workspace: Path) -> None:
    """Make the workspace a folder that we can read and write, whatever the agent left there."""
    _make_folder(workspace)
    workspace.chmod(stat.S_IRWXU)
    for _, entry in walk(workspace):
        is_folder = entry.is_dir(follow_symlinks=False)
        if is_folder and not os.access(entry, os.R_OK | os.W_OK | os.X_OK):
            Path(entry).chmod(stat.S_IRWXU)


def find_changes(snapshot: Path | None, workspace: Path) -> list[str]:
    """Return the files that were added, changed or deleted."""
    now = list_files(workspace)
    if snapshot is None:
        return sorted(now)
    before = list_files(snapshot)
    changed = (name for name in before & now if not _is_same(snapshot / name, workspace / name))
    return sorted({*(before ^ now), *changed})


def find_ignored_additions(snapshot: Path | None, names: Sequence[str]) -> list[str]:
    """Return those of these files that are new and that the snapshot's `.gitignore` files cover.

    A new `.env` is never among them, and without git nothing is.
    """
    if snapshot is None or not names or not shutil.which("git"):
        return []
    added = [n for n in set(names) - list_files(snapshot) if not Path(n).name.startswith(".env")]
    environment = {k: v for k, v in os.environ.items() if not k.startswith("GIT_")}
    with TemporaryDirectory() as empty:  # a new repository has no ignore rules of its own
        git = ["git", "-c", f"core.excludesFile={os.devnull}", f"--git-dir={empty}"]
        subprocess.run([*git, "init", "--template="], env=environment, capture_output=True)
        listed = subprocess.run(
            [*git, "--work-tree=.", "check-ignore", "--no-index", "--stdin", "-z"],
            input=b"".join(os.fsencode(f"./{name}\0") for name in added),
            cwd=snapshot,
            env=environment,
            capture_output=True,
        )
    return sorted(name[2:] for name in os.fsdecode(listed.stdout).split("\0") if name)


def restore(snapshot: Path | None, workspace: Path, globs: Sequence[str]) -> None:
    """Undo every change under these globs. Bytecode goes too, as it can replace any source."""
    _remove_bytecode(workspace)
    if globs:
        changed = (name for name in find_changes(snapshot, workspace) if not is_kept(name, globs))
        _undo(snapshot, workspace, [n for n in changed if any(matches_glob(n, g) for g in globs)])


def is_kept(name: str, globs: Sequence[str]) -> bool:
    """Return whether a glob that starts with `!` exempts this file from being restored."""
    return any(matches_glob(name, glob[1:]) for glob in globs if glob.startswith("!"))


@contextmanager
def undo_temporarily(
    snapshot: Path | None, workspace: Path, names: Sequence[str]
) -> Iterator[None]:
    """Undo the changes to these files, and redo them on exit, since a later check may need them."""
    if not names:
        yield
        return
    make_accessible(workspace)
    _remove_bytecode(workspace)
    aside = Path(mkdtemp(dir=workspace.parent))
    present = sorted(list_files(workspace).intersection(names))
    for index, name in enumerate(present):
        (workspace / name).rename(aside / str(index))
    _undo(snapshot, workspace, names)
    yield
    make_accessible(workspace)
    _undo(None, workspace, names)
    for index, name in enumerate(present):
        _make_room(workspace, name)
        (aside / str(index)).rename(workspace / name)


@contextmanager
def reset_temporarily(snapshot: Path, workspace: Path, kept: Sequence[str]) -> Iterator[None]:
    """Replace the workspace, until exit, by a copy of the snapshot with the `kept` changes."""
    make_accessible(workspace)
    aside = workspace.rename(Path(mkdtemp(dir=workspace.parent), "workspace"))
    copy(snapshot, workspace)
    _undo(aside, workspace, kept)
    yield
    remove(workspace)
    aside.rename(workspace)


def _remove_bytecode(workspace: Path) -> None:
    for _, entry in walk(workspace):
        if entry.name == _BYTECODE:
            remove(Path(entry))


def _undo(snapshot: Path | None, workspace: Path, names: Sequence[str]) -> None:
    """Make these files as they are in the snapshot, or delete those that it lacks."""
    present, originals = list_files(workspace), list_files(snapshot) if snapshot else set()
    for name in present.intersection(names):
        (workspace / name).unlink()
    for name in originals.intersection(names):
        _make_room(workspace, name)
        _copy_file(Path(snapshot or "", name), workspace / name)


def _make_room(workspace: Path, name: str) -> None:
    """Clear the way for a file: make its folders, and remove whatever has its name."""
    for parent in reversed(Path(name).parents):
        _make_folder(workspace / parent)
    remove(workspace / name)


def _make_folder(path: Path) -> None:
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        path.mkdir(parents=True)


def _copy_file(source: Path, target: Path) -> None:
    shutil.copyfile(source, target, follow_symlinks=False)
    if not source.is_symlink() and source.stat().st_mode & stat.S_IXUSR:
        target.chmod(target.stat().st_mode | 0o111)


def _is_same(original: Path, current: Path) -> bool:
    before, now = original.lstat().st_mode, current.lstat().st_mode
    if stat.S_IFMT(before) != stat.S_IFMT(now):
        return False
    if stat.S_ISLNK(before):
        return original.readlink() == current.readlink()
    if (before ^ now) & stat.S_IXUSR or not os.access(current, os.R_OK):
        return False
    filecmp.clear_cache()  # it trusts sizes and times, which an agent can set
    return filecmp.cmp(original, current, shallow=False)
