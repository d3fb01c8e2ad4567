"""A case's `initial_snapshot`, copied once, so that nothing that happens later can change it."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterable, Iterator
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple

from spangate.errors import InputError
from spangate.runner import workspace
from spangate.runner.protocol import SnapshotOrigin


class Snapshot(NamedTuple):
    folder: Path
    digest: str  # of its content, so that the gate can tell when two sides began differently
    source: Path  # the folder or repository that it was taken from

    def origin(self) -> SnapshotOrigin:
        """Find the ways in which this Python would import the source's code, and not a copy's."""

        def inside(paths: Iterable[str | Path]) -> list[str]:
            folders = (Path(path).resolve() for path in paths if path)
            roots = (
                str(folder.relative_to(self.source))
                for folder in folders
                if folder.is_relative_to(self.source) and "site-packages" not in folder.parts
            )
            return [root for root in dict.fromkeys(roots) if (self.folder / root).is_dir()]

        on_path = inside(os.environ.get("PYTHONPATH", "").split(os.pathsep))
        installed = inside(_installed_from(self.source))
        return SnapshotOrigin(str(self.source), on_path, [r for r in installed if r not in on_path])

    def linked_files(self) -> dict[str, tuple[int, int]]:
        """Return the size and time of change of each outside file that a link leads to."""
        found = {}
        for name, entry in workspace.entries(self.folder):
            if entry.is_symlink() and (link := Path(entry)).readlink().is_absolute():
                below = (Path(top, file) for top, _, files in os.walk(link) for file in files)
                for path in (link, *below):
                    inner = (name / path.relative_to(link)).as_posix()
                    if os.path.isfile(path) and not workspace.is_cache(inner):  # noqa: PTH113
                        found[inner] = (status := path.stat()).st_size, status.st_ctime_ns
        return found

    def is_intact(self) -> bool:
        """Whether the copy still is as it was taken. An agent outside the sandbox can reach it."""
        return self.folder.is_dir() and _digest(self.folder) == self.digest


def take_snapshot(name: str, suite_folder: Path, target: Path) -> Snapshot:
    """Of `fixture:NAME`, `git:REF` or a folder beside the suite."""
    if name.startswith("git:"):
        source = _check_out(name.removeprefix("git:"), suite_folder, target)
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
    return Snapshot(target, _digest(target), source)


def _installed_from(source: Path) -> Iterator[Path]:
    """The folders that installs lead to, by a `.pth` file, a finder or a copy of `source`."""
    from spangate.runner.launch.local_installs import local_installs, pth_lines

    yield from filter(Path.is_absolute, map(Path, pth_lines()))
    for distribution, project, _ in local_installs():
        if project.is_relative_to(source):
            names = (distribution.read_text("top_level.txt") or "").split()
            homes = [found.parent for name in names for found in project.glob(f"*/{name}")]
            if not homes or any((project / name).exists() for name in names):
                homes = [project / "src" if (project / "src").is_dir() else project]
            yield from homes


def _keep_links_inside(source: Path, target: Path) -> None:
    """Through an absolute link into the fixture, a trial would write to the original."""
    for name, entry in workspace.entries(target):
        link = Path(entry)
        if entry.is_symlink() and link.readlink().is_absolute():
            destination = Path(os.path.realpath(link))
            if destination.is_relative_to(source):
                link.unlink()
                link.symlink_to(os.path.relpath(destination, (source / name).parent))


def _check_out(ref: str, folder: Path, target: Path) -> Path:
    """Copy a commit's files, and return the repository's folder.

    Through an index of its own: the user's stays as it is, and `git archive` omits files.
    """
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
    return Path(top).resolve()


def _digest(folder: Path) -> str:
    digest = blake2b(digest_size=6)
    for name in sorted(workspace.files(folder)):
        if not workspace.is_cache(name):
            path = folder / name
            content = os.fsencode(path.readlink()) if path.is_symlink() else path.read_bytes()
            digest.update(os.fsencode(name) + b"\0" + blake2b(content).digest())
    return digest.hexdigest()
