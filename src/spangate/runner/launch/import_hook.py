"""The hook that keeps each Python process of one side of `--against-in` in that side's checkout.

`import_guard` copies this file onto the side's PYTHONPATH as `sitecustomize.py`. A child process
may be another Python without spangate, so this uses only the standard library, and little of that.

Imports that lead to the other checkout, or to an installed copy of the project, are redirected.
An audit hook reports what still gets through, and the runner then refuses to give a verdict.
"""
# ruff: noqa: PTH110, PTH113, PTH117, PTH118, PTH119, PTH120, PTH123, PTH206

from __future__ import annotations

import json
import os
import re
import sys
from _thread import get_ident
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec, spec_from_file_location
from os.path import basename, dirname, exists, isfile, join, realpath

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
    from typing import Any

SETTINGS_FILE = "settings.json"
REPORT_FILE = "report"
LIBRARY_FOLDERS = frozenset({"site-packages", "dist-packages", "node_modules"})
_AUDITED_EVENTS = frozenset({"exec", "open", "sqlite3.connect", "subprocess.Popen", "os.system"})
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg", ".git")
# Ways to start Python that do not load this file.
_WITHOUT_HOOK = (
    r"python[\d.]*\s+(-\w+\s+)*-[a-zA-Z]*[IE]|\benv\s+(-i|-u ?PYTHONPATH)|PYTHONPATH=(?!\S*\$)"
)


class CheckoutHook:
    """An import finder and audit hook that tells one side's files from the other side's."""

    def __init__(self, folder: str) -> None:
        with open(join(folder, SETTINGS_FILE), encoding="utf-8") as file:
            settings = json.load(file)
        self.folder = folder
        self._paused_threads: set[int] = set()
        # Each has this side's folder, the other side's, and whether they surely correspond.
        self._roots: list[tuple[str, str, bool]] = settings["roots"]
        self._libraries: list[str] = settings["libraries"]
        # Packages and modules that differ between the sides, by file name: our path and theirs.
        self._changed: dict[str, list[tuple[str, str]]] = settings["changed"]
        self._is_installed: bool = settings["is_installed"]
        # Installed packages that were redirected, by name: the installed folder, and theirs.
        self._redirected: dict[str, tuple[str, str]] = {}

    @contextmanager
    def pause(self) -> Iterator[None]:
        """Let this thread import and read anything until exit. Other threads stay confined."""
        self._paused_threads.add(get_ident())
        try:
            yield
        finally:
            self._paused_threads.discard(get_ident())

    def to_own_path(self, path: str) -> str | None:
        """Return this side's counterpart of a path of the other side, or None for other paths."""
        real = realpath(path)
        if LIBRARY_FOLDERS.intersection(real.split(os.sep)) or _is_inside(real, self._libraries):
            return None
        for own, other, is_certain in self._roots:
            if _is_inside(real, [other]) and not (
                _is_inside(real, [own]) and len(own) > len(other)
            ):
                copy = os.path.normpath(join(own, os.path.relpath(real, other)))
                return copy if is_certain or exists(copy) else None
            if _is_inside(real, [own]):
                break
        return None

    def to_own_paths(self, paths: Iterable[str]) -> list[str]:
        """Return a search path with this side's folders in place of the other side's."""
        copies = ((path, self.to_own_path(path) if os.path.isabs(path) else None) for path in paths)
        # A folder that a build made has no counterpart. What is found in it is redirected later.
        return [copy if copy and exists(copy) else path for path, copy in copies]

    def add_to_environment(self, environment: MutableMapping[str, str]) -> None:
        """Make a process that is started with this environment load the hook."""
        paths = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
        ordered = dict.fromkeys([self.folder, *self.to_own_paths(paths)])
        environment["PYTHONPATH"] = os.pathsep.join(ordered)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: Any = None
    ) -> ModuleSpec | None:
        """Ask the other finders, and swap what they find for this side's own copy."""
        if get_ident() in self._paused_threads or name.partition(".")[0] == "spangate":
            return None
        path = None if path is None else self.to_own_paths(path)
        finders = [each for each in sys.meta_path if each is not self]
        with self.pause():  # a finder that wraps the others would come back here
            specs = (f.find_spec(name, path, target) for f in finders if hasattr(f, "find_spec"))
            spec = next(filter(None, specs), None)
            if spec is None:
                return self._find_generated_module(name)
            if not spec.has_location or not spec.origin:
                return spec
            if copy := self.to_own_path(spec.origin):
                return self._find_own_spec(name, copy, spec.origin)
            return self._redirect_installed(name, spec.origin) or spec

    def _find_own_spec(self, name: str, copy: str, found: str) -> ModuleSpec:
        folder = dirname(dirname(copy) if basename(copy) == "__init__.py" else copy)
        if isfile(copy):
            spec = spec_from_file_location(name, copy)
        else:  # a module on one side may be a package on the other
            spec = PathFinder.find_spec(name, [folder])
        if spec is None:
            raise self._report(f"imports `{name}`, which only the other side has: {found}")
        return spec

    def _redirect_installed(self, name: str, found: str) -> ModuleSpec | None:
        """Return this side's source for a module that `pip install .` or the like copied."""
        installed = dirname(found) if basename(found) == "__init__.py" else found
        tail = os.sep + name.replace(".", os.sep) + ("" if installed != found else ".py")
        sources = [
            (own, other)
            for own, other in self._changed.get(basename(installed), ())
            if own.endswith(tail)
        ]
        if not sources or _is_inside(realpath(found), [dirname(own) for own, _ in sources]):
            return None
        if dirname(installed) == dirname(os.__file__):
            return None
        for own, other in sources:
            if _is_source_folder(own[: -len(tail)]) or _has_same_file(installed, [own, other]):
                if exists(own):
                    self._redirected[name] = installed, other
                if exists(own) or _has_same_file(installed, [other]):
                    return self._find_own_spec(name, own + found[len(installed) :], found)
        return None

    def _find_generated_module(self, name: str) -> ModuleSpec | None:
        """Find a module that the build added to the installed package, such as `_version`."""
        package = name.rpartition(".")[0]
        if package not in self._redirected:
            return None
        installed, other = self._redirected[package]
        if PathFinder.find_spec(name, [other]):
            return None
        return PathFinder.find_spec(name, [installed])

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Stop and report any use of the other side's files that no import led to."""
        if event not in _AUDITED_EVENTS or get_ident() in self._paused_threads:
            return
        if event == "exec":
            file = getattr(arguments[0], "co_filename", "<")
            if not file.startswith("<") and self.to_own_path(file) and isfile(file):
                raise self._report(f"runs the other side's {file}")
        elif event == "open":
            if not isinstance(arguments[0], int) and not arguments[2] & os.O_WRONLY:
                self._check_files([os.fsdecode(arguments[0])])
        elif event == "sqlite3.connect":
            self._check_files([os.fsdecode(arguments[0]).removeprefix("file:").partition("?")[0]])
        elif event == "os.system":
            self._check_command([arguments[0]], None)
        else:
            words = arguments[1]
            self._check_command([words] if isinstance(words, str) else words, arguments[3])

    def _check_files(self, files: Iterable[str]) -> None:
        """Report the other side's files that differ from ours. One that we lack is shared data."""
        for file in files:
            if (copy := self.to_own_path(file)) and isfile(copy) and isfile(file):
                with self.pause():
                    is_same = _read(file) == _read(copy)
                if not is_same:
                    raise self._report(f"uses the other side's {file}, and not its own {copy}")

    def _check_command(self, given: Iterable[Any], environment: Mapping[str, str] | None) -> None:
        words = [os.fsdecode(word) for word in given]
        line = " ".join(words)
        paths = list(filter(os.path.isabs, [*words, *re.split(r"[\s'\"=:]+", line)]))
        self._check_files(paths)
        if environment is None or isinstance(environment, dict):
            self.add_to_environment(os.environ if environment is None else environment)
        if re.search(_WITHOUT_HOOK, line) and (
            self._is_installed or any(map(self.to_own_path, paths))
        ):
            raise self._report(
                f"starts `{basename(words[0])}` without its PYTHONPATH, "
                "so it could import the other side's code"
            )

    def _report(self, problem: str) -> ImportError:
        """Return the error to raise, and write it to a file, since the agent may catch it."""
        with open(join(self.folder, REPORT_FILE), "a", encoding="utf-8", errors="replace") as file:
            file.write(problem + "\n")
        return ImportError(f"this side of the comparison {problem}")


def _is_inside(path: str, folders: Iterable[str]) -> bool:
    return any(join(path, "").startswith(join(folder, "")) for folder in folders)


def _is_source_folder(folder: str) -> bool:
    """Return whether packages are built from this folder: a project's root, or a `src`."""
    return basename(folder) == "src" or any(exists(join(folder, name)) for name in _PROJECT_FILES)


def _has_same_file(installed: str, sources: Sequence[str]) -> bool:
    """Return whether a source has a file equal to the installed one, which shows its origin."""
    files = [join(folder, name) for folder, _, names in os.walk(installed) for name in names]
    return any(
        isfile(copy := source + file[len(installed) :]) and _read(copy) == _read(file) != b""
        for file in files or [installed]
        for source in sources
    )


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _install() -> CheckoutHook:
    checkout = CheckoutHook(dirname(__file__))
    ours = (path for path in sys.path if isfile(join(path, "spangate", "__init__.py")))
    sys.path[:] = dict.fromkeys([*checkout.to_own_paths(sys.path), *ours])
    sys.meta_path.insert(0, checkout)
    sys.addaudithook(checkout.audit)
    # This file hides the environment's own `sitecustomize`, which must still run.
    hidden = PathFinder.find_spec(__name__, [path for path in sys.path if path != checkout.folder])
    if hidden and hidden.loader:
        hidden.loader.exec_module(module_from_spec(hidden))
    return checkout


if __name__ == "sitecustomize":
    spangate_checkout = _install()
