"""Formats values, calls and failures for the messages of findings."""

from __future__ import annotations

from typing import Final

from spangate.analysis.expectations.call_matcher import ExpectedCall
from spangate.analysis.shell.commands import ShellCommand, name_failed_command
from spangate.jsonutil import Json, dump
from spangate.redaction.truncation import truncate_text
from spangate.trajectory import Step

MAX_VALUE_CHARS: Final = 100
MAX_ERROR_CHARS: Final = 160


def format_value(value: Json) -> str:
    """Return a value as JSON, shortened if it is long."""
    return truncate_text(dump(value), MAX_VALUE_CHARS)


def format_error(message: str) -> str:
    """Return an error message, shortened if it is long."""
    return truncate_text(message, MAX_ERROR_CHARS)


def format_command(command: ShellCommand) -> str:
    """Return a command between backticks and on one line, shortened if it is long."""
    text = " ".join(" ".join((*command.variables, command.text)).split())
    return f"`{truncate_text(text, MAX_VALUE_CHARS)}`"


def format_expected_call(expected: ExpectedCall) -> str:
    """Return an expected call as `tool({"name": "value"})`."""
    return f"{expected.tool}({format_value(expected.arguments) if expected.arguments else ''})"


def format_step_name(step: Step) -> str:
    """Return a step's name or, for a shell call, that of its main command: "`git push`"."""
    command = name_failed_command(step)
    return f"`{command}`" if command else step.name


def format_failure(step: Step) -> str:
    """Return "tool failed with CODE: message", as far as those are known."""
    code = f" with {step.error_code}" if step.error_code else ""
    detail = f": {format_error(step.error_message)}" if step.error_message else ""
    return f"{format_step_name(step)} failed{code}{detail}"


def format_node_failure(node: Step) -> str:
    """Return the message for a node of a step log whose output shows a failure."""
    return f"{node.name} shows a failure: {format_value(node.output)}"
