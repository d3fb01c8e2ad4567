"""A trial's files: what the agent changed, and putting back what it must not change.

No link is ever followed here, as the agent may have planted it.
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
CACHES: Final = frozenset(
    {_BYTECODE, ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".cache", ".git"}
    | {".coverage", ".DS_Store", ".eslintcache"}
)


def entries(root: Path) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """All that is under a folder, by relative path, each folder before its content."""
    pending = [("", str(root))]
    while pending:
        prefix, folder = pending.pop()
        with os.scandir(folder) as listing:
            found = sorted(listing, key=lambda entry: entry.name)
        for entry in found:
            yield prefix + entry.name, entry
            if entry.is_dir(follow_symlinks=False) and os.path.lexists(entry.path):
                pending.append((f"{prefix}{entry.name}/", entry.path))


def files(root: Path) -> set[str]:
    return {name for name, entry in entries(root) if not entry.is_dir(follow_symlinks=False)}


def is_cache(name: str) -> bool:
    return not CACHES.isdisjoint(name.split("/"))


def copy(source: Path, target: Path) -> None:
    """Copy a folder. The copy is its owner's to change, even if the original is read-only."""
    target.mkdir()
    for name, entry in entries(source):
        if entry.is_dir(follow_symlinks=False):
            (target / name).mkdir()
        elif entry.is_symlink() or entry.is_file():
            _copy_file(source / name, target / name)


def reclaim(workspace: Path) -> None:
    """Make the workspace a folder that we can read, whatever the agent left in its place."""
    _make_folder(workspace)
    workspace.chmod(stat.S_IRWXU)
    for _, entry in entries(workspace):
        if entry.is_dir(follow_symlinks=False) and not os.access(
            entry, os.R_OK | os.W_OK | os.X_OK
        ):
            Path(entry).chmod(stat.S_IRWXU)


def changes(snapshot: Path | None, workspace: Path) -> list[str]:
    """The files that were added, changed or deleted."""
    now = files(workspace)
    if snapshot is None:
        return sorted(now)
    before = files(snapshot)
    changed = (name for name in before & now if not _same(snapshot / name, workspace / name))
    return sorted({*(before ^ now), *changed})


def ignored_additions(snapshot: Path | None, names: Sequence[str]) -> list[str]:
    """Of these changed files, the new ones that the snapshot's own `.gitignore` files cover.

    A new `.env` is never among them, and without git nothing is.
    """
    if snapshot is None or not names or not shutil.which("git"):
        return []
    added = [n for n in set(names) - files(snapshot) if not Path(n).name.startswith(".env")]
    environment = {k: v for k, v in os.environ.items() if not k.startswith("GIT_")}
    with TemporaryDirectory() as empty:  # a repository, so that no other rule of the user's counts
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
    """Undo every change under these globs. Bytecode goes too: it can stand in for any source."""
    _remove_bytecode(workspace)
    if globs:
        changed = (name for name in changes(snapshot, workspace) if not is_kept(name, globs))
        _undo(snapshot, workspace, [n for n in changed if any(matches_glob(n, g) for g in globs)])


def is_kept(name: str, globs: Sequence[str]) -> bool:
    """Whether a glob that starts with `!` exempts this file from being restored."""
    return any(matches_glob(name, glob[1:]) for glob in globs if glob.startswith("!"))


@contextmanager
def undone(snapshot: Path | None, workspace: Path, names: Sequence[str]) -> Iterator[None]:
    """Undo the changes to these files for a while. A later check may need to see them."""
    if not names:
        yield
        return
    reclaim(workspace)
    _remove_bytecode(workspace)
    aside = Path(mkdtemp(dir=workspace.parent))
    present = sorted(files(workspace).intersection(names))
    for place, name in enumerate(present):
        (workspace / name).rename(aside / str(place))
    _undo(snapshot, workspace, names)
    yield
    reclaim(workspace)
    _undo(None, workspace, names)
    for place, name in enumerate(present):
        _make_room(workspace, name)
        (aside / str(place)).rename(workspace / name)


@contextmanager
def fresh(snapshot: Path, workspace: Path, kept: Sequence[str]) -> Iterator[None]:
    """Put a new copy of the snapshot in the workspace's place for a while, with `kept` files."""
    reclaim(workspace)
    aside = workspace.rename(Path(mkdtemp(dir=workspace.parent), "workspace"))
    copy(snapshot, workspace)
    _undo(aside, workspace, kept)
    yield
    remove(workspace)
    aside.rename(workspace)


def _remove_bytecode(workspace: Path) -> None:
    for _, entry in entries(workspace):
        if entry.name == _BYTECODE:
            remove(Path(entry))


def _undo(snapshot: Path | None, workspace: Path, names: Sequence[str]) -> None:
    present, originals = files(workspace), files(snapshot) if snapshot else set()
    for name in present.intersection(names):
        (workspace / name).unlink()
    for name in originals.intersection(names):
        _make_room(workspace, name)
        _copy_file(Path(snapshot or "", name), workspace / name)


def _make_room(workspace: Path, name: str) -> None:
    for parent in reversed(Path(name).parents):
        _make_folder(workspace / parent)
    remove(workspace / name)  # a folder may have taken its place


def remove(path: Path) -> None:
    """As much as can be removed."""
    with suppress(OSError):
        if path.is_symlink() or not path.is_dir():
            path.unlink()
            return
        shutil.rmtree(path, ignore_errors=True)
        if path.exists():
            reclaim(path)
            shutil.rmtree(path, ignore_errors=True)


def _make_folder(path: Path) -> None:
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        path.mkdir(parents=True)


def _copy_file(source: Path, target: Path) -> None:
    shutil.copyfile(source, target, follow_symlinks=False)
    if not source.is_symlink() and source.stat().st_mode & stat.S_IXUSR:
        target.chmod(target.stat().st_mode | 0o111)


def _same(original: Path, current: Path) -> bool:
    before, now = original.lstat().st_mode, current.lstat().st_mode
    if stat.S_IFMT(before) != stat.S_IFMT(now):
        return False
    if stat.S_ISLNK(before):
        return original.readlink() == current.readlink()
    if (before ^ now) & stat.S_IXUSR or not os.access(current, os.R_OK):
        return False
    filecmp.clear_cache()  # it trusts sizes and times, which an agent can set
    return filecmp.cmp(original, current, shallow=False)
