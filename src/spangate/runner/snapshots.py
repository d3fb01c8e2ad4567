"""A case's `initial_snapshot`, copied once, so that nothing that happens later can change it."""

from __future__ import annotations

import os
import subprocess
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple

from spangate.errors import InputError
from spangate.runner import workspace


class Snapshot(NamedTuple):
    folder: Path
    digest: str  # of its content, so that the gate can tell when two sides began differently

    def is_intact(self) -> bool:
        """Whether the copy still is as it was taken. An agent outside the sandbox can reach it."""
        return self.folder.is_dir() and _digest(self.folder) == self.digest


def take_snapshot(name: str, suite_folder: Path, target: Path) -> Snapshot:
    """Of `fixture:NAME`, `git:REF` or a folder beside the suite."""
    if name.startswith("git:"):
        _check_out(name.removeprefix("git:"), suite_folder, target)
    else:
        relative = f"fixtures/{name[8:]}" if name.startswith("fixture:") else name
        source = (suite_folder / relative).resolve()
        if not source.is_dir():
            raise InputError(
                f"the snapshot `{name}` is no folder: {source}",
                remedy="Write `fixture:NAME` for fixtures/NAME beside the suite, or `git:REF`",
            )
        if target.is_relative_to(source):
            raise InputError(f"the snapshot `{name}` holds the folder for temporary files")
        workspace.copy(source, target)
        _keep_links_inside(source, target)
    return Snapshot(target, _digest(target))


def _keep_links_inside(source: Path, target: Path) -> None:
    """Through an absolute link into the fixture, a trial would write to the original."""
    for name, entry in workspace.entries(target):
        link = Path(entry)
        if entry.is_symlink() and link.readlink().is_absolute():
            destination = Path(os.path.realpath(link))
            if destination.is_relative_to(source):
                link.unlink()
                link.symlink_to(os.path.relpath(destination, (source / name).parent))


def _check_out(ref: str, folder: Path, target: Path) -> None:
    """Through an index of its own: the user's stays as it is, and `git archive` omits files."""
    environment = {**os.environ, "GIT_INDEX_FILE": f"{target}.index"}

    def git(place: Path | str, *words: str) -> str:
        try:
            done = subprocess.run(
                ["git", "-C", place, *words], capture_output=True, text=True, env=environment
            )
        except FileNotFoundError:
            raise InputError(
                f"the snapshot `git:{ref}` needs git, which is not installed"
            ) from None
        if done.returncode:
            raise InputError(
                f"cannot check out `git:{ref}`: {done.stderr.strip().partition(chr(10))[0]}",
                remedy="Name a commit, branch or tag of the repository that holds the suite",
            )
        return done.stdout.strip()

    top = git(folder, "rev-parse", "--show-toplevel")
    tree = git(top, "rev-parse", "--verify", "--end-of-options", ref)
    git(top, "read-tree", tree)
    target.mkdir()
    git(top, "checkout-index", "--all", f"--prefix={target.as_posix()}/")


def _digest(folder: Path) -> str:
    digest = blake2b(digest_size=6)
    for name in sorted(workspace.files(folder)):
        if not workspace.is_cache(name):
            path = folder / name
            content = os.fsencode(path.readlink()) if path.is_symlink() else path.read_bytes()
            digest.update(os.fsencode(name) + b"\0" + blake2b(content).digest())
    return digest.hexdigest()
