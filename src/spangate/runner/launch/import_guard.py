"""Sets up the import hook for each side of `--against-in`, and reads what the hook reports."""

from __future__ import annotations

import filecmp
import json
import os
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Final, NamedTuple

import spangate
from spangate.errors import InputError
from spangate.redaction import get_default_redactor
from spangate.runner.launch import import_hook
from spangate.runner.launch.import_hook import (
    LIBRARY_FOLDERS,
    REPORT_FILE,
    SETTINGS_FILE,
    CheckoutHook,
)
from spangate.runner.launch.local_installs import find_local_installs, read_pth_lines

_NON_SOURCE_FOLDERS: Final = LIBRARY_FOLDERS | {"__pycache__", "build", "dist", "fixtures"}
_RUN_APART: Final = "run each version in its own environment and compare the stores with `gate`"


class _FolderPair(NamedTuple):
    """A folder of the candidate's, and the baseline's counterpart."""

    candidate: Path
    baseline: Path
    is_certain: bool  # if not, a file in it belongs to a side only if both sides have that file

    @property
    def folders(self) -> tuple[Path, Path]:
        return self.candidate, self.baseline


class ImportGuard(NamedTuple):
    """The runner's end of one side's import hook."""

    side: str
    folder: Path

    @property
    def report(self) -> Path:
        """The file in which the hook lists each use of the other side's code."""
        return self.folder / REPORT_FILE

    def build_environment(self, shared: dict[str, str], home: Path) -> dict[str, str]:
        """Return an environment that loads the hook, with paths moved to this side's checkout."""
        hook, environment = CheckoutHook(str(self.folder)), {**shared, "PWD": str(home)}
        for name, value in shared.items():
            is_path = name == "PATH" or Path(value).is_absolute()
            if is_path and name not in ("HOME", "PWD") and not name.startswith("SPANGATE_"):
                environment[name] = os.pathsep.join(hook.to_own_paths(value.split(os.pathsep)))
        hook.add_to_environment(environment)
        return environment

    def verify(self) -> None:
        """Raise `InputError` if the side has tried to use the other side's code."""
        if problems := self.report.read_text(encoding="utf-8").splitlines():
            raise InputError(
                f"--against-in cannot keep the two versions apart: the {self.side} {problems[0]}",
                remedy=f"Find the project's files from `__file__`, or {_RUN_APART}",
            )

    def verify_error(self, error: str) -> None:
        """Raise `InputError` if the baseline lacks a module, as any candidate would beat it."""
        if self.side == "baseline" and error.startswith("ModuleNotFoundError"):
            raise InputError(
                f"the baseline cannot run in its folder: {get_default_redactor().text(error)}",
                remedy=f"Generate or install what it imports, or {_RUN_APART}",
            )


def create_import_guards(candidate: Path, baseline: Path, scratch: Path) -> dict[str, ImportGuard]:
    """Write each side's hook and its settings into `scratch`, and return the guards by side."""
    roots = list(_pair_folders(candidate, baseline))
    libraries = _find_libraries(roots, scratch)
    widest = roots[-1]
    # Do not search above what is surely the project: that may be a whole home directory.
    if not widest.is_certain and len(roots) > 2:
        widest = [each for each in roots if each.is_certain][-1]
    changed = _find_changed_modules(widest)
    is_installed = _check_installs(widest) or any(_is_in_library(path.name) for path, _ in changed)
    guards = {}
    for side in ("candidate", "baseline"):
        changed_by_name = defaultdict(list)
        for paths in changed:
            changed_by_name[paths[0].name].append(_put_own_first(side, paths))
        settings = {
            "roots": [(*_put_own_first(side, each.folders), each.is_certain) for each in roots],
            "libraries": libraries,
            "changed": changed_by_name,
            "is_installed": is_installed,
        }
        guards[side] = guard = ImportGuard(side, scratch / f"imports-{side}")
        guard.folder.mkdir()
        guard.report.touch()
        (guard.folder / SETTINGS_FILE).write_text(json.dumps(settings, default=str), "utf-8")
        shutil.copyfile(import_hook.__file__, guard.folder / "sitecustomize.py")
    return guards


def _put_own_first(side: str, paths: tuple[Path, Path]) -> tuple[Path, Path]:
    candidate, baseline = paths
    return (candidate, baseline) if side == "candidate" else (baseline, candidate)


def _pair_folders(candidate: Path, baseline: Path) -> Iterator[_FolderPair]:
    """Yield corresponding folders, innermost first, as we may be in a subfolder of the project."""
    candidate_top, baseline_top = _find_repository(candidate), _find_repository(baseline)
    yield _FolderPair(candidate, baseline, True)
    while candidate.name == baseline.name and candidate != candidate_top:
        candidate, baseline = candidate.parent, baseline.parent
        yield _FolderPair(candidate, baseline, candidate_top is not None)
    is_below_both = candidate_top != candidate and baseline_top != baseline
    if candidate_top and baseline_top and candidate_top != baseline_top and is_below_both:
        yield _FolderPair(candidate_top, baseline_top, True)


def _find_repository(folder: Path) -> Path | None:
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)


def _find_libraries(roots: Sequence[_FolderPair], scratch: Path) -> list[Path]:
    """Return the folders that belong to neither side, though they may lie inside a checkout."""
    folders = [scratch, Path(spangate.__file__).parent, Path(os.__file__).parent, Path(sys.prefix)]
    folders += [Path(entry) for entry in sys.path if any(Path(entry).glob("*.dist-info"))]
    homes = [home for each in roots for home in each.folders]
    resolved = (folder.resolve() for folder in folders)
    return [each for each in resolved if not any(home.is_relative_to(each) for home in homes)]


def _find_changed_modules(roots: _FolderPair) -> list[tuple[Path, Path]]:
    """Return the candidate's and the baseline's path of each top-level module that differs."""
    before = _list_modules(roots.baseline, roots.candidate)
    after = _list_modules(roots.candidate, roots.baseline)
    return [
        (roots.candidate / name, roots.baseline / name)
        for name in sorted(before.keys() | after.keys())
        if before.get(name) != after.get(name)
        or filecmp.cmpfiles(roots.candidate, roots.baseline, after[name], shallow=False)[1]
    ]


def _list_modules(root: Path, other: Path) -> dict[str, set[str]]:
    """Return the files of each top-level package or module, with paths relative to `root`."""
    found = defaultdict[str, set[str]](set)
    packages: dict[Path, str] = {}
    for path, folders, names in os.walk(root):
        folder = Path(path)
        inside = folder.relative_to(root)
        package = packages.get(folder.parent)
        if package is None and "__init__.py" in names and folder != root and folder.name != "src":
            package = str(inside)
        if package:
            packages[folder] = package
        skipped = {"__pycache__"} if package else _NON_SOURCE_FOLDERS
        folders[:] = [
            name
            for name in folders
            if not (name.startswith(".") or name in skipped or folder / name == other)
            and not (folder / name / "pyvenv.cfg").exists()
        ]
        for name in names:
            if package or name.endswith(".py"):
                found[package or str(inside / name)].add(str(inside / name))
    return dict(found)


def _is_in_library(name: str) -> bool:
    return any(
        Path(entry, name).exists() for entry in sys.path if Path(entry).name in LIBRARY_FOLDERS
    )


def _check_installs(roots: _FolderPair) -> bool:
    """Return whether a checkout is installed. Raise if its sources cannot replace the install."""
    is_installed = False
    for distribution, source, is_editable in find_local_installs():
        if distribution.name == "spangate" or not any(map(source.is_relative_to, roots.folders)):
            continue
        is_installed = True
        if is_editable:
            continue
        files = [file for file in distribution.files or () if file.parts[0] != ".."]
        names = {file.parts[0] for file in files if file.suffix == ".py"}
        is_compiled = any(file.suffix in (".so", ".pyd") for file in files)
        if is_compiled or not all(any(source.rglob(name)) for name in names):
            raise InputError(
                f"--against-in cannot keep the two versions apart: `{distribution.name}` was built "
                f"from {source}, and its build compiles or renames the sources",
                remedy=f"Install it with `pip install -e`, or {_RUN_APART}",
            )
    prefixes = tuple(map(str, roots.folders))
    return is_installed or any(line.startswith(prefixes) for line in read_pth_lines())
