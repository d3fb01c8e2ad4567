"""Reads a project's settings: the `[tool.spangate]` tables at and above the working folder."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from spangate.errors import InputError


def iter_project_tables() -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yield each pyproject.toml that has spangate settings, with those settings, nearest first."""
    try:
        here = Path.cwd()
        files = [folder / "pyproject.toml" for folder in (here, *here.parents)]
        files = [file for file in files if file.is_file()]
    except (FileNotFoundError, PermissionError):  # the working folder is deleted or unreadable
        return
    for file in files:
        if settings := _read_settings(file):
            yield file, settings


def find_project_file() -> Path | None:
    """Return the nearest pyproject.toml that has spangate settings."""
    return next((file for file, _ in iter_project_tables()), None)


def load_project_settings() -> dict[str, Any]:
    """Return the nearest `[tool.spangate]` table, or an empty one."""
    return next((settings for _, settings in iter_project_tables()), {})


def _read_settings(file: Path) -> dict[str, Any]:
    try:
        text = file.read_text(encoding="utf-8-sig")
        if "spangate" not in text:  # saves most programs importing the TOML parser
            return {}
        if sys.version_info >= (3, 11):
            import tomllib
        else:
            import tomli as tomllib
        tools = tomllib.loads(text).get("tool")
    except (OSError, ValueError) as error:
        raise InputError(f"cannot be read as TOML: {error}", file=file) from None
    settings = tools.get("spangate", {}) if isinstance(tools, dict) else {}
    if not isinstance(settings, dict):
        raise InputError(
            "tool.spangate is not a table", file=file, remedy="Write it as [tool.spangate]"
        )
    return settings
