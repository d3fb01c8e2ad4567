"""Finds the project's own modules that an agent or a check imports, without running them.

Their digests show whether the code has changed, as between an invocation and its `--resume`.
"""

from __future__ import annotations

import ast
import os
import re
import sys
import warnings
from collections.abc import Container, Iterable, Iterator
from hashlib import blake2b
from pathlib import Path
from typing import Final

SCRIPT_SUFFIXES: Final = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".php", ".pl", ".jar")


def digest_values(*values: object) -> str:
    """Return a digest of some values. Stores keep these, so the method must not change."""
    return blake2b(repr(values).encode(), digest_size=16).hexdigest()


def digest_modules(reference: str, home: Path) -> dict[str, str]:
    """Return digests, by path in `home`, of the module in MODULE:FUNCTION and all it imports."""
    roots = [home, home / "src", *_find_import_roots(home)]
    name = reference.rpartition(":")[0].removesuffix(".py").replace("/", ".")
    files = [file for root in roots for file in _find_module_files(root, name)]
    return _digest_with_imports(files, roots, home)


def digest_command_files(command: str, home: Path) -> dict[str, str]:
    """Return digests, by path, of the programs that a command names and what Python ones import."""
    digests: dict[str, str] = {}
    for module in re.findall(r"\s-m +([\w.]+)", command):
        digests |= digest_modules(f"{module}.__main__:", home)
    for parts in re.findall(r"""'([^']*)'|"([^"]*)"|([^\s'";&|<>()=]+)""", command):
        word = re.sub(r"\$\{?SPANGATE_HOME\}?", ".", "".join(parts))
        for name in {word, *word.split()}:  # quoted text may be one path, or a command of its own
            for file in (home / name, home / name.lstrip("/")):
                is_code = name.endswith(SCRIPT_SUFFIXES) or os.access(file, os.X_OK)
                if is_code and os.path.isfile(file):  # noqa: PTH113  (a word may be too long)
                    digests[name] = digest_values(file.read_bytes())
                    if file.suffix == ".py":
                        digests |= _digest_with_imports([file], [file.parent, home], home)
    return digests


def uses_tool_decorator(reference: str, home: Path) -> bool:
    """Return whether the module in MODULE:FUNCTION, or one that it imports, wraps any tools."""
    files = [home / name for name in digest_modules(reference, home)]
    return uses_names(files, ("tool", "wrap_tools"))


def uses_names(files: Iterable[Path], wanted: Container[str]) -> bool:
    """Return whether any of these Python files uses one of these names of `spangate`."""
    for file in files:
        nodes = list(_parse_nodes(file.read_bytes()))
        aliases = {
            n.asname or n.name for n in nodes if isinstance(n, ast.alias) and n.name == "spangate"
        }
        for node in nodes:
            match node:
                case ast.Attribute(ast.Name(owner), name) if owner in aliases and name in wanted:
                    return True
                case ast.ImportFrom("spangate", names):
                    if any(each.name in wanted for each in names):
                        return True
    return False


def _digest_with_imports(pending: list[Path], roots: list[Path], home: Path) -> dict[str, str]:
    digests: dict[str, str] = {}
    while pending:
        file = pending.pop()
        if not file.is_relative_to(home) or (key := file.relative_to(home).as_posix()) in digests:
            continue
        source = file.read_bytes()
        digests[key] = digest_values(source)
        for level, name in _find_imports(source):
            for root in file.parents[level - 1 : level] if level else roots:
                pending += _find_module_files(root, name)
    return digests


def _find_import_roots(home: Path) -> Iterator[Path]:
    """Yield the folders of `sys.path` that lie in the project, except a virtual environment's."""
    for folder in (Path(entry).resolve() for entry in sys.path):
        if home in folder.parents and not folder.is_relative_to(Path(sys.prefix).resolve()):
            yield folder


def _find_module_files(folder: Path, name: str) -> Iterator[Path]:
    """Yield a module's file, and those of the packages above it."""
    for part in filter(None, name.split(".")):
        folder /= part
        yield from filter(Path.is_file, (folder.with_suffix(".py"), folder / "__init__.py"))


def _find_imports(source: bytes) -> Iterator[tuple[int, str]]:
    """Yield each import, in functions too, as its number of leading dots and its name."""
    for node in _parse_nodes(source):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((node.level, f"{node.module or ''}.{alias.name}") for alias in node.names)


def _parse_nodes(source: bytes) -> Iterable[ast.AST]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.walk(ast.parse(source))
    except (SyntaxError, ValueError):  # the real import will report it
        return ()
