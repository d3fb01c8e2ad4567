"""Copies a case's `initial_snapshot` once, so that every trial starts from the same files."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Iterable, Iterator
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple

from spangate.errors import InputError
from spangate.runner import workspace
from spangate.runner.launch.local_installs import find_local_installs, read_pth_lines
from spangate.runner.protocol import SnapshotOrigin


class Snapshot(NamedTuple):
    """The runner's own copy of a snapshot, from which it makes each workspace."""

    folder: Path
    digest: str  # of its content, so that the gate can tell when two sides began differently
    source: Path  # the folder or repository that it was taken from

    def find_origin(self) -> SnapshotOrigin:
        """Return the source's folders from which this Python imports, as a check must not."""

        def select_inside(paths: Iterable[str | Path]) -> list[str]:
            folders = (Path(path).resolve() for path in paths if path)
            roots = (
                str(folder.relative_to(self.source))
                for folder in folders
                if folder.is_relative_to(self.source) and "site-packages" not in folder.parts
            )
            return [root for root in dict.fromkeys(roots) if (self.folder / root).is_dir()]

        on_path = select_inside(os.environ.get("PYTHONPATH", "").split(os.pathsep))
        installed = select_inside(_find_installed_folders(self.source))
        return SnapshotOrigin(str(self.source), on_path, [r for r in installed if r not in on_path])

    def stat_linked_files(self) -> dict[str, tuple[int, int]]:
        """Return the size and time of change of each outside file that a link leads to."""
        found = {}
        for name, entry in workspace.walk(self.folder):
            if entry.is_symlink() and (link := Path(entry)).readlink().is_absolute():
                below = (Path(top, file) for top, _, files in os.walk(link) for file in files)
                for path in (link, *below):
                    inner = (name / path.relative_to(link)).as_posix()
                    if os.path.isfile(path) and not workspace.is_cache(inner):  # noqa: PTH113
                        found[inner] = (status := path.stat()).st_size, status.st_ctime_ns
        return found

    def is_intact(self) -> bool:
        """Return whether the copy is unchanged. An agent outside the sandbox can reach it."""
        return self.folder.is_dir() and _digest_folder(self.folder) == self.digest


def take_snapshot(name: str, suite_folder: Path, target: Path, hidden: Iterable[str]) -> Snapshot:
    """Copy `fixture:NAME`, `git:REF` or a folder beside the suite to `target`.

    The `hidden` files are left out, wherever they lie in it.
    """
    if name.startswith("git:"):
        source = _check_out(name.removeprefix("git:"), suite_folder, target)
    else:
        relative = re.sub("^fixture:", "fixtures/", name)
        source = (suite_folder / relative).resolve()
        if not source.is_dir():
            raise InputError(
                f"the snapshot `{name}` is not a folder: {source}",
                remedy="Write `fixture:NAME` for fixtures/NAME beside the suite, or `git:REF`",
            )
        if target.is_relative_to(source):
            raise InputError(f"the snapshot `{name}` contains the folder for temporary files")
        workspace.copy(source, target)
        _make_inner_links_relative(source, target)
    for file in (Path(each).resolve() for each in hidden):
        copy = target / file.relative_to(source) if file.is_relative_to(source) else None
        if copy and copy.is_file() and copy.resolve() == copy:  # never through a link
            copy.unlink()
    return Snapshot(target, _digest_folder(target), source)


def _find_installed_folders(source: Path) -> Iterator[Path]:
    """Yield the folders that installs point to, by a `.pth` file, a finder or a copy."""
    yield from filter(Path.is_absolute, map(Path, read_pth_lines()))
    for distribution, project, _ in find_local_installs():
        if project.is_relative_to(source):
            names = (distribution.read_text("top_level.txt") or "").split()
            homes = [found.parent for name in names for found in project.glob(f"*/{name}")]
            if not homes or any((project / name).exists() for name in names):
                homes = [project / "src" if (project / "src").is_dir() else project]
            yield from homes


def _make_inner_links_relative(source: Path, target: Path) -> None:
    """Keep a trial from writing to the original through an absolute link into the fixture."""
    for name, entry in workspace.walk(target):
        link = Path(entry)
        if entry.is_symlink() and link.readlink().is_absolute():
            destination = Path(os.path.realpath(link))
            if destination.is_relative_to(source):
                link.unlink()
                link.symlink_to(os.path.relpath(destination, (source / name).parent))


def _check_out(ref: str, folder: Path, target: Path) -> Path:
    """Copy a commit's files, and return the repository's folder.

    It uses an index of its own, so the user's is untouched. `git archive` would omit files.
    """
    environment = {**os.environ, "GIT_INDEX_FILE": f"{target}.index"}

    def git(cwd: Path | str, *arguments: str) -> str:
        try:
            done = subprocess.run(
                ["git", "-C", cwd, *arguments], capture_output=True, text=True, env=environment
            )
        except FileNotFoundError:
            problem = f"the snapshot `git:{ref}` needs git, which is not installed"
            raise InputError(problem) from None
        if done.returncode:
            first_line = done.stderr.strip().partition("\n")[0]
            raise InputError(
                f"cannot check out `git:{ref}`: {first_line}",
                remedy="Name a commit, branch or tag of the repository that holds the suite",
            )
        return done.stdout.strip()

    top = git(folder, "rev-parse", "--show-toplevel")
    tree = git(top, "rev-parse", "--verify", "--end-of-options", ref)
    git(top, "read-tree", tree)
    target.mkdir()
    git(top, "checkout-index", "--all", f"--prefix={target.as_posix()}/")
    return Path(top).resolve()


def _digest_folder(folder: Path) -> str:
    digest = blake2b(digest_size=6)
    for name in sorted(workspace.list_files(folder)):
        if not workspace.is_cache(name):
            path = folder / name
            content = os.fsencode(path.readlink()) if path.is_symlink() else path.read_bytes()
            digest.update(os.fsencode(name) + b"\0" + blake2b(content).digest())
    return digest.hexdigest()
