"""Reads defaults for options from `[tool.spangate]` in the nearest pyproject.toml that has it."""

from __future__ import annotations

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

import click

from spangate.errors import InputError
from spangate.settings import find_project_file, load_project_settings


def load_option_defaults(group: click.Group, ctx: click.Context, name: str) -> dict[str, Any]:
    """Return one command's defaults by parameter name. Its own table overrides shared keys."""
    settings = {key: value for key, value in load_project_settings().items() if key != "redaction"}
    if not settings:
        return {}
    options = {each: _options(group.get_command(ctx, each)) for each in group.list_commands(ctx)}
    tables = {key: value for key, value in settings.items() if isinstance(value, dict)}
    shared = {key: value for key, value in settings.items() if key not in tables}
    _reject_unknown_keys(tables, options, "tool.spangate")
    _reject_unknown_keys(
        shared, {key: None for each in options.values() for key in each}, "tool.spangate"
    )
    for command, table in tables.items():
        _reject_unknown_keys(table, options[command], f"tool.spangate.{command}")
    given = {_as_flag(key): value for key, value in (shared | tables.get(name, {})).items()}
    return {
        str(option.name): _to_argument(option, given[key])
        for key, option in options[name].items()
        if key in given
    }


def _options(command: click.Command | None) -> dict[str, click.Parameter]:
    parameters = command.params if command else []
    return {flag[2:]: each for each in parameters for flag in each.opts if flag.startswith("--")}


def _as_flag(key: str) -> str:
    return key.replace("_", "-")


def _reject_unknown_keys(given: Mapping[str, Any], known: Mapping[str, Any], table: str) -> None:
    for key in given:
        if _as_flag(key) not in known:
            close = get_close_matches(key, known, n=1)
            remedy = f"Did you mean `{close[0]}`?" if close else "Keys are the commands' options"
            raise InputError(
                f"unknown key `{key}` in [{table}]", file=find_project_file(), remedy=remedy
            )


def _to_argument(option: click.Parameter, value: Any) -> Any:
    """Convert a value to command-line text, so that the option's own type validates it."""
    values = value if isinstance(value, list) and option.multiple else [value]
    texts = [str(each) for each in values]
    if isinstance(option.type, click.Path) and (file := find_project_file()):
        texts = [text if "://" in text else str(file.parent / text) for text in texts]
    return texts if option.multiple else texts[0]
