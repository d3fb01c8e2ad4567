"""For `--against-in`: sets up each side to run only its own checkout's code, or refuses."""

from __future__ import annotations

import filecmp
import json
import os
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Final, NamedTuple

import spangate
from spangate.errors import InputError
from spangate.redaction import get_default_redactor
from spangate.runner.launch import import_hook
from spangate.runner.launch.import_hook import LIBRARY_FOLDERS, REPORT, SETTINGS, CheckoutHook
from spangate.runner.launch.local_installs import local_installs, pth_lines

_NO_SOURCES: Final = LIBRARY_FOLDERS | {"__pycache__", "build", "dist", "fixtures"}
_SEPARATELY: Final = "run each version in its own environment and compare the stores with `gate`"


class _Roots(NamedTuple):
    """A folder of the candidate's, and the baseline's counterpart."""

    candidate: Path
    baseline: Path
    is_certain: bool  # otherwise a file in it is a side's only if both have one of that name


class ImportGuard(NamedTuple):
    """The runner's end of one side's import hook."""

    side: str
    folder: Path

    @property
    def report(self) -> Path:
        """The file in which the side's processes say what they could not keep apart."""
        return self.folder / REPORT

    def environment(self, shared: dict[str, str], home: Path) -> dict[str, str]:
        """The environment that loads the hook, with its paths led into the side's own checkout."""
        checkout, environment = CheckoutHook(str(self.folder)), {**shared, "PWD": str(home)}
        for name, value in shared.items():
            is_path = name == "PATH" or Path(value).is_absolute()
            if is_path and name not in ("HOME", "PWD") and not name.startswith("SPANGATE_"):
                environment[name] = os.pathsep.join(checkout.own_paths(value.split(os.pathsep)))
        checkout.add_to(environment)
        return environment

    def verify(self) -> None:
        """Raise `InputError` if the side has reached for the other side's code."""
        if problems := self.report.read_text(encoding="utf-8").splitlines():
            raise InputError(
                f"--against-in cannot keep the two versions apart: the {self.side} {problems[0]}",
                remedy=f"Find the project's files from `__file__`, or {_SEPARATELY}",
            )

    def verify_crash(self, error: str) -> None:
        """Raise `InputError` if the baseline lacks a module, which would only lower the bar."""
        if self.side == "baseline" and error.startswith("ModuleNotFoundError"):
            raise InputError(
                f"the baseline cannot run in its folder: {get_default_redactor().text(error)}",
                remedy=f"Generate or install what it imports, or {_SEPARATELY}",
            )


def import_guards(candidate: Path, baseline: Path, scratch: Path) -> dict[str, ImportGuard]:
    """Write each side's hook and its settings into `scratch`."""
    roots = list(_roots(candidate, baseline))
    libraries = _libraries(roots, scratch)
    widest = roots[-1]
    # Above the folder that is surely the project there may be a whole home directory.
    if not widest.is_certain and len(roots) > 2:
        widest = [each for each in roots if each.is_certain][-1]
    changed = _changed(widest)
    is_installed = _check_installs(widest)
    guards = {}
    for side, order in (("candidate", 1), ("baseline", -1)):
        guards[side] = guard = ImportGuard(side, scratch / f"imports-{side}")
        by_name = defaultdict(list)
        for pair in changed:
            by_name[pair[0].name].append(pair[::order])
        settings = {
            "roots": [(*each[:2][::order], each.is_certain) for each in roots],
            "libraries": libraries,
            "changed": by_name,
            "is_installed": is_installed or any(map(_is_in_a_library, by_name)),
        }
        guard.folder.mkdir()
        guard.report.touch()
        (guard.folder / SETTINGS).write_text(json.dumps(settings, default=str), encoding="utf-8")
        shutil.copyfile(import_hook.__file__, guard.folder / "sitecustomize.py")
    return guards


def _roots(candidate: Path, baseline: Path) -> Iterator[_Roots]:
    """The innermost first. The command may have been started in a folder inside the project."""
    tops = _repository(candidate), _repository(baseline)
    yield _Roots(candidate, baseline, True)
    while candidate.name == baseline.name and candidate != tops[0]:
        candidate, baseline = candidate.parent, baseline.parent
        yield _Roots(candidate, baseline, tops[0] is not None)
    if tops[0] and tops[1] and tops[0] not in (tops[1], candidate) and tops[1] != baseline:
        yield _Roots(tops[0], tops[1], True)


def _repository(folder: Path) -> Path | None:
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)


def _libraries(roots: Sequence[_Roots], scratch: Path) -> list[Path]:
    """Folders that are neither side's, though they may lie inside a checkout."""
    folders = [scratch, Path(spangate.__file__).parent, Path(os.__file__).parent, Path(sys.prefix)]
    folders += [Path(entry) for entry in sys.path if any(Path(entry).glob("*.dist-info"))]
    homes = [home for each in roots for home in each[:2]]
    resolved = (folder.resolve() for folder in folders)
    return [each for each in resolved if not any(home.is_relative_to(each) for home in homes)]


def _changed(roots: _Roots) -> list[tuple[Path, Path]]:
    """The top-level packages and modules that differ: the candidate's path, the baseline's."""
    before, after = (
        _modules(roots.baseline, roots.candidate),
        _modules(roots.candidate, roots.baseline),
    )
    return [
        (roots.candidate / name, roots.baseline / name)
        for name in sorted(before.keys() | after.keys())
        if before.get(name) != after.get(name)
        or filecmp.cmpfiles(roots.candidate, roots.baseline, after[name], shallow=False)[1]
    ]


def _modules(root: Path, other: Path) -> dict[str, set[str]]:
    """The files of each package or module that is in no package, by paths relative to `root`."""
    found = defaultdict[str, set[str]](set)
    packages: dict[Path, str] = {}
    for place, folders, names in os.walk(root):
        folder = Path(place)
        inside = folder.relative_to(root)
        package = packages.get(folder.parent)
        if package is None and "__init__.py" in names and folder != root and folder.name != "src":
            package = str(inside)
        if package:
            packages[folder] = package
        skipped = {"__pycache__"} if package else _NO_SOURCES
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


def _is_in_a_library(name: str) -> bool:
    return any(
        Path(entry, name).exists() for entry in sys.path if Path(entry).name in LIBRARY_FOLDERS
    )


def _check_installs(roots: _Roots) -> bool:
    """Whether a checkout is installed. Refuses an install that no source file can stand in for."""
    is_installed = False
    for distribution, source, is_editable in local_installs():
        if distribution.name == "spangate" or not any(map(source.is_relative_to, roots[:2])):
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
                remedy=f"Install it with `pip install -e`, or {_SEPARATELY}",
            )
    return is_installed or any(line.startswith(tuple(map(str, roots[:2]))) for line in pth_lines())


def require_hook() -> None:
    """In a trial's process: refuse to run an agent if the hook was not loaded."""
    if not hasattr(sys.modules.get("sitecustomize"), "spangate_checkout"):
        raise InputError(
            "--against-in cannot keep the two versions apart: Python did not load its import hook",
            remedy=_SEPARATELY.capitalize(),
        )


@contextmanager
def suite_imports() -> Iterator[None]:
    """In a trial's process: import the suite's code, which both sides share, and then hide it."""
    checkout: CheckoutHook = sys.modules["sitecustomize"].spangate_checkout
    paths, loaded = list(sys.path), set(sys.modules)
    try:
        with checkout.paused():
            yield
    finally:
        sys.path[:] = paths
        for name in sys.modules.keys() - loaded:
            if checkout.own_copy(getattr(sys.modules[name], "__file__", None) or os.__file__):
                del sys.modules[name]
