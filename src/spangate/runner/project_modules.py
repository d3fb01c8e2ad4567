"""Finds the project's own modules that an agent imports, by reading them and running none."""

from __future__ import annotations

import ast
import os
import re
import sys
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Final

from spangate.runner.parent.plan import digest

SCRIPTS: Final = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".php", ".pl", ".jar")


def source_digests(reference: str, home: Path) -> dict[str, str]:
    """By path within `home`: the module that `reference` names, and all that it leads to."""
    roots = [home, home / "src", *_import_roots(home)]
    name = reference.rpartition(":")[0].removesuffix(".py").replace("/", ".")
    return _digests([file for root in roots for file in _files(root, name)], roots, home)


def command_digests(command: str, home: Path) -> dict[str, str]:
    """By path: the scripts and programs that a command names, and what Python ones import."""
    digests: dict[str, str] = {}
    for module in re.findall(r"\s-m +([\w.]+)", command):
        digests |= source_digests(f"{module}.__main__:", home)
    for parts in re.findall(r"""'([^']*)'|"([^"]*)"|([^\s'";&|<>()=]+)""", command):
        word = re.sub(r"\$\{?SPANGATE_HOME\}?", ".", "".join(parts))
        for name in {word, *word.split()}:  # a quoted text is one path, or a command of its own
            for file in (home / name, home / name.lstrip("/")):
                is_code = name.endswith(SCRIPTS) or os.access(file, os.X_OK)
                if is_code and os.path.isfile(file):  # noqa: PTH113  (a word may be too long)
                    digests[name] = digest(file.read_bytes())
                    if file.suffix == ".py":
                        digests |= _digests([file], [file.parent, home], home)
    return digests


def _digests(waiting: list[Path], roots: list[Path], home: Path) -> dict[str, str]:
    digests: dict[str, str] = {}
    while waiting:
        file = waiting.pop()
        if not file.is_relative_to(home) or (key := file.relative_to(home).as_posix()) in digests:
            continue
        source = file.read_bytes()
        digests[key] = digest(source)
        for level, name in _imports(source):
            for root in file.parents[level - 1 : level] if level else roots:
                waiting += _files(root, name)
    return digests


def wraps_tools(reference: str, home: Path) -> bool:
    """Whether any of those modules uses `spangate.tool`, perhaps only once the agent runs."""
    for name in source_digests(reference, home):
        nodes = list(_nodes((home / name).read_bytes()))
        aliases = {
            n.asname or n.name for n in nodes if isinstance(n, ast.alias) and n.name == "spangate"
        }
        for node in nodes:
            match node:
                case ast.Attribute(ast.Name(owner), "tool") if owner in aliases:
                    return True
                case ast.ImportFrom("spangate", names) if "tool" in [each.name for each in names]:
                    return True
    return False


def _import_roots(home: Path) -> Iterator[Path]:
    """Such as the `src` of an editable install, but not a virtual environment."""
    for folder in (Path(entry).resolve() for entry in sys.path):
        if home in folder.parents and not folder.is_relative_to(Path(sys.prefix).resolve()):
            yield folder


def _files(folder: Path, name: str) -> Iterator[Path]:
    """A module's file, and those of the packages above it."""
    for part in filter(None, name.split(".")):
        folder /= part
        yield from filter(Path.is_file, (folder.with_suffix(".py"), folder / "__init__.py"))


def _imports(source: bytes) -> Iterator[tuple[int, str]]:
    """Each with its number of leading dots. Those inside functions count too."""
    for node in _nodes(source):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((node.level, f"{node.module or ''}.{alias.name}") for alias in node.names)


def _nodes(source: bytes) -> Iterable[ast.AST]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.walk(ast.parse(source))
    except (SyntaxError, ValueError):  # whoever imports it reports that
        return ()
