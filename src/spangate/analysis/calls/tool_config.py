"""Applies the suite's `tools` section to a traced call, and says what kind of call it is."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain

from msgspec.structs import replace

from spangate.analysis.calls.arguments import parse_arguments
from spangate.analysis.calls.command_coverage import is_command_argument
from spangate.analysis.calls.resources import resolve_resource
from spangate.analysis.shell.commands import list_commands, parse_commands
from spangate.dialects.attributes import decode_literal
from spangate.jsonutil import Json, as_text, dump, parse
from spangate.outcomes import CHECK_FORMS, guess_access, record_failure, record_result
from spangate.suite import Tool
from spangate.suite.patterns import compile_pattern
from spangate.trajectory import ACCESSES, Step


def apply_tool_config(traced: Step, tool: Tool) -> Step:
    """Return a copy of the call with the suite's settings, and the outcome that they imply."""
    call = replace(traced)
    if tool.shell is not None:
        call.coding_tool, call.command_argument = "shell", tool.shell
    if tool.has_conditions:
        tool = _apply_conditions(call, tool)
    for access in ACCESSES:
        if declared := getattr(tool, access):
            if isinstance(declared, str):
                call.resource = resolve_resource(call, declared)
            call.access = access
            break
        if declared is False and call.access == access:
            call.access = call.resource = None
    call.risk = tool.risk or call.risk
    call.tags = call.tags if tool.tags is None else tool.tags
    call.schema_json = call.schema_json if tool.schema is None else dump(tool.schema)
    call.checks = call.checks if tool.checks is None else tool.checks
    if call.ok is False and call.result_clean is None:
        return call  # a stated failure is final
    changed_access = call.access != traced.access
    if call.checks != traced.checks or (
        changed_access and (not call.ok or call.writes != traced.writes)
    ):
        _reread_result(call)
    if tool.fails_when is not None or tool.passes_when is not None:
        _apply_result_patterns(call, tool)
    return call


def _apply_conditions(call: Step, tool: Tool) -> Tool:
    """Return the tool's settings as they are for this call, by the patterns on its arguments."""

    def matches(pattern: str) -> bool:
        return has_pattern(call.input_json or "null", pattern)

    if tool.reads_when is not None:
        tool = replace(tool, reads=matches(tool.reads_when) and (tool.reads or True))
    if tool.writes_when is not None:
        writes = matches(tool.writes_when)
        declared = tool.writes or not tool.creates
        tool = replace(tool, writes=writes and declared, creates=writes and tool.creates)
    if tool.checks_when is not None and not matches(tool.checks_when):
        return replace(tool, checks=False, passes_when=None)
    if tool.checks_when is not None and call.command_argument is None:
        return replace(tool, checks=True)  # in a shell, it is each command that matches
    return tool


def _reread_result(call: Step) -> None:
    """Decide the outcome again, since the trace did not know what kind of tool this is."""
    if call.result_clean and call.writes and not call.checks:
        return
    if call.output_json is None:
        if call.checks or (call.ok and call.writes and is_result_lost(call)):
            _mark_unknown(call)
        return
    call.error_code = call.error_message = None
    record_result(call, call.output)
    if call.ok and call.output_cut and (call.checks or call.writes):
        _mark_unknown(call)


def _apply_result_patterns(call: Step, tool: Tool) -> None:
    if call.output_json is None:
        _mark_unknown(call)
        return
    fails, passes = (
        pattern is not None and has_pattern(call.output_json, pattern)
        for pattern in (tool.fails_when, tool.passes_when)
    )
    if fails:
        record_failure(call, as_text(call.output))
    elif call.output_cut and not (passes and tool.fails_when is None):
        _mark_unknown(call)
    elif tool.passes_when is not None and not passes:
        record_failure(call, f"its result does not match `passes_when`: {as_text(call.output)}")
    elif passes or (call.ok is None and not call.checks):
        call.ok, call.error_code, call.error_message = True, None, None


def _mark_unknown(call: Step) -> None:
    if call.ok is not False:
        call.ok, call.result_clean = None, False


def has_pattern(json_text: str, pattern: str) -> bool:
    """Return whether an RE2 pattern is found in a payload's JSON, or in any string inside it."""
    search = compile_pattern(pattern)
    value = parse(json_text)
    texts = _iter_texts(value) if isinstance(value, str) else chain([json_text], _iter_texts(value))
    return any(search(text.encode()) for text in texts)


def _iter_texts(value: Json) -> Iterator[str]:
    """Yield each string, in embedded JSON too, and each list of strings as one command line."""
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            yield item
            if (inner := decode_literal(item)) is not item:
                pending.append(inner)
        elif isinstance(item, dict | list):
            parts = list(item.values() if isinstance(item, dict) else item)
            pending += parts
            if isinstance(item, list) or any(type(part) is list for part in parts):
                words = chain.from_iterable(p if type(p) is list else [p] for p in parts)
                yield " ".join(word for word in words if isinstance(word, str))


def may_write(call: Step) -> bool:
    """Return whether the call is declared to write or, if undeclared, is named like a write."""
    if call.access is not None or call.checks:
        return call.writes
    if call.command_argument is not None:
        return any(command.writes or command.deletes for command in list_commands(call))
    return guess_access(call.name) == "writes"


def may_edit_files(call: Step) -> bool:
    """Return whether a shell, or an undeclared tool, ran a command that may have changed files."""
    if call.access is not None or is_read_only(call):
        return False
    if call.command_argument is not None:
        return any(command.may_edit for command in list_commands(call))
    if (arguments := parse_arguments(call)) is None:
        return call.input_digest is not None
    lines = (value for name, value in arguments.items() if is_command_argument(name))
    commands = (
        each for line in lines if isinstance(line, str | list) for each in parse_commands(line)
    )
    return any(command.may_edit for command in commands)


def is_read_only(call: Step) -> bool:
    """Return whether the call is declared to change nothing or, if undeclared, is named so."""
    if call.command_argument is not None and call.access is None and not call.checks:
        return all(command.is_read_only for command in list_commands(call))
    return (call.access or ("reads" if call.checks else guess_access(call.name))) == "reads"


def is_failed_check(call: Step) -> bool:
    """Return whether a checking tool ran and said no, as opposed to timing out or being down."""
    return call.checks and call.ok is False and call.error_code in (None, "INTERNAL")


def is_result_lost(call: Step) -> bool:
    """Return whether the call had a result of which no text is left."""
    had_result = call.output_digest is not None or call.result_clean is not None
    return call.output_json is None and had_result


def is_inconclusive(call: Step) -> bool:
    """Return whether the call returned a result that does not show whether it worked."""
    return call.ok is None and call.result_clean is False


def explain_unknown_outcome(call: Step) -> str:
    """Say why the outcome of a call is unknown, and what would decide it."""
    name = f"{call.name} at step {call.number}"
    if call.output_json is None:
        return f"{name} has no known outcome"
    if call.output_cut:
        return f"the result of {name} was not captured in full"
    if call.checks:
        return f"the result of {name} is neither a pass nor a failure; {CHECK_FORMS}"
    keys = "`fails_when` or `passes_when`" if call.access else "`reads`, `writes` or `fails_when`"
    return f"the result of {name} hints at a failure; give the tool {keys} in the suite"
