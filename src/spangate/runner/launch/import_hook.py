"""Keeps one side of `--against-in` to its own checkout, in every Python process that it starts.

The runner copies this file onto the side's PYTHONPATH as `sitecustomize.py`. A child process may
be another Python without spangate, so it uses only the standard library, and little of that.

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

SETTINGS = "settings.json"
REPORT = "report"
LIBRARY_FOLDERS = frozenset({"site-packages", "dist-packages", "node_modules"})
_AUDITED = frozenset({"exec", "open", "sqlite3.connect", "subprocess.Popen", "os.system"})
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg", ".git")
# Ways to start Python that leave this file out.
_WITHOUT_HOOK = (
    r"python[\d.]*\s+(-\w+\s+)*-[a-zA-Z]*[IE]|\benv\s+(-i|-u ?PYTHONPATH)|PYTHONPATH=(?!\S*\$)"
)


class CheckoutHook:
    """One side's files, and how to tell the other side's from them."""

    def __init__(self, folder: str) -> None:
        with open(join(folder, SETTINGS), encoding="utf-8") as file:
            settings = json.load(file)
        self.folder = folder
        self._paused: set[int] = set()  # by thread, as the others must stay held to this side
        self._roots: list[tuple[str, str, bool]] = settings["roots"]  # own, other's, is certain
        self._libraries: list[str] = settings["libraries"]
        # Packages and modules that differ between the sides, by file name: own path, other's.
        self._changed: dict[str, list[tuple[str, str]]] = settings["changed"]
        self._is_installed: bool = settings["is_installed"]
        self._redirected: dict[str, tuple[str, str]] = {}  # installed folder and other's, by name

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Let this thread import and read anything."""
        self._paused.add(get_ident())
        try:
            yield
        finally:
            self._paused.discard(get_ident())

    def own_copy(self, path: str) -> str | None:
        """Where this side has, or would have, a path of the other's. None for any other path."""
        real = realpath(path)
        if LIBRARY_FOLDERS.intersection(real.split(os.sep)) or _in_any(real, self._libraries):
            return None
        for own, other, is_certain in self._roots:
            if _in_any(real, [other]) and not (_in_any(real, [own]) and len(own) > len(other)):
                copy = os.path.normpath(join(own, os.path.relpath(real, other)))
                return copy if is_certain or exists(copy) else None
            if _in_any(real, [own]):
                break
        return None

    def own_paths(self, paths: Iterable[str]) -> list[str]:
        """A search path, with this side's folders in place of the other's."""
        copies = ((path, self.own_copy(path) if os.path.isabs(path) else None) for path in paths)
        # A folder that a build made has no counterpart. What is found in it is redirected later.
        return [copy if copy and exists(copy) else path for path, copy in copies]

    def add_to(self, environment: MutableMapping[str, str]) -> None:
        """Make a process that is started with this environment load the hook."""
        paths = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
        ordered = dict.fromkeys([self.folder, *self.own_paths(paths)])
        environment["PYTHONPATH"] = os.pathsep.join(ordered)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: Any = None
    ) -> ModuleSpec | None:
        """Ask the other finders, and swap what they find for this side's own copy."""
        if get_ident() in self._paused or name.partition(".")[0] == "spangate":
            return None
        path = None if path is None else self.own_paths(path)
        finders = [each for each in sys.meta_path if each is not self]
        with self.paused():  # a finder that wraps the others would come back here
            specs = (f.find_spec(name, path, target) for f in finders if hasattr(f, "find_spec"))
            spec = next(filter(None, specs), None)
            if spec is None:
                return self._generated(name)
            if not spec.has_location or not spec.origin:
                return spec
            if copy := self.own_copy(spec.origin):
                return self._own_spec(name, copy, spec.origin)
            return self._instead_of_installed(name, spec.origin) or spec

    def _own_spec(self, name: str, copy: str, found: str) -> ModuleSpec:
        folder = dirname(dirname(copy) if basename(copy) == "__init__.py" else copy)
        if isfile(copy):
            spec = spec_from_file_location(name, copy)
        else:  # a module on one side may be a package on the other
            spec = PathFinder.find_spec(name, [folder])
        if spec is None:
            raise self._report(f"imports `{name}`, which only the other side has: {found}")
        return spec

    def _instead_of_installed(self, name: str, found: str) -> ModuleSpec | None:
        """This side's source for a module that `pip install .`, or the like, put elsewhere."""
        installed = dirname(found) if basename(found) == "__init__.py" else found
        tail = os.sep + name.replace(".", os.sep) + ("" if installed != found else ".py")
        sources = [
            (own, other)
            for own, other in self._changed.get(basename(installed), ())
            if own.endswith(tail)
        ]
        if not sources or _in_any(realpath(found), [dirname(own) for own, _ in sources]):
            return None
        if dirname(installed) == dirname(os.__file__):
            return None
        for own, other in sources:
            if _is_source_folder(own[: -len(tail)]) or _share_a_file(installed, [own, other]):
                if exists(own):
                    self._redirected[name] = installed, other
                    return self._own_spec(name, own + found[len(installed) :], found)
                if _share_a_file(installed, [other]):
                    return self._own_spec(name, own + found[len(installed) :], found)
        return None

    def _generated(self, name: str) -> ModuleSpec | None:
        """A module that the build adds to the installed package, such as `_version`."""
        package = name.rpartition(".")[0]
        if package not in self._redirected:
            return None
        installed, other = self._redirected[package]
        if PathFinder.find_spec(name, [other]):
            return None
        return PathFinder.find_spec(name, [installed])

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Stop and report any use of the other side's files that no import led to."""
        if event not in _AUDITED or get_ident() in self._paused:
            return
        if event == "exec":
            file = getattr(arguments[0], "co_filename", "<")
            if not file.startswith("<") and self.own_copy(file) and isfile(file):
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
        """Shared data, such as a `.env` that only one side has, is no side's code."""
        for file in files:
            if (copy := self.own_copy(file)) and isfile(copy) and isfile(file):
                with self.paused():
                    is_same = _read(file) == _read(copy)
                if not is_same:
                    raise self._report(f"uses the other side's {file}, and not its own {copy}")

    def _check_command(self, given: Iterable[Any], environment: Mapping[str, str] | None) -> None:
        words = [os.fsdecode(word) for word in given]
        line = " ".join(words)
        paths = list(filter(os.path.isabs, [*words, *re.split(r"[\s'\"=:]+", line)]))
        self._check_files(paths)
        if environment is None or isinstance(environment, dict):
            self.add_to(os.environ if environment is None else environment)
        if re.search(_WITHOUT_HOOK, line) and (
            self._is_installed or any(map(self.own_copy, paths))
        ):
            raise self._report(
                f"starts `{basename(words[0])}` without its PYTHONPATH, "
                "so it could import the other side's code"
            )

    def _report(self, problem: str) -> ImportError:
        """In a file too, since the agent may catch the error and go on."""
        with open(join(self.folder, REPORT), "a", encoding="utf-8", errors="replace") as file:
            file.write(problem + "\n")
        return ImportError(f"this side of the comparison {problem}")


def _in_any(path: str, folders: Iterable[str]) -> bool:
    return any(join(path, "").startswith(join(folder, "")) for folder in folders)


def _is_source_folder(folder: str) -> bool:
    """Whether packages are built from it: a project's root, or a `src`."""
    return basename(folder) == "src" or any(exists(join(folder, name)) for name in _PROJECT_FILES)


def _share_a_file(installed: str, sources: Sequence[str]) -> bool:
    """Whether one of `sources` has a file of the installed package, which shows its origin."""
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
    sys.path[:] = dict.fromkeys([*checkout.own_paths(sys.path), *ours])
    sys.meta_path.insert(0, checkout)
    sys.addaudithook(checkout.audit)
    # This file hides the environment's own `sitecustomize`, which must still run.
    hidden = PathFinder.find_spec(__name__, [path for path in sys.path if path != checkout.folder])
    if hidden and hidden.loader:
        hidden.loader.exec_module(module_from_spec(hidden))
    return checkout


if __name__ == "sitecustomize":
    spangate_checkout = _install()
