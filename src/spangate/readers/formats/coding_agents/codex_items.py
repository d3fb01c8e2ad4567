"""Codex's tools, the envelopes around their results, and its reports of what they did."""

from __future__ import annotations

import shlex
from contextlib import suppress
from typing import Final, NamedTuple

from msgspec import Struct

from spangate.dialects.attributes import as_dict, as_list
from spangate.jsonutil import Json, as_text
from spangate.outcomes import find_exit_code, record_failure
from spangate.readers.coding_tools import Patch, Read, Shell
from spangate.readers.conversation import Conversation
from spangate.readers.formats.coding_agents import session_logs
from spangate.text import lazy_regex
from spangate.trajectory import Span

_SHELLS: Final = ("shell", "shell_command", "exec_command", "local_shell", "container.exec")
TOOLS: Final = {
    **dict.fromkeys(_SHELLS, Shell("command", "cmd", trusts_ok=True)),
    "apply_patch": Patch("input", "patch"),
    "read_file": Read("file_path"),
    "view_image": Read("path"),
    **dict.fromkeys(
        (
            *("list_dir", "grep_files", "web_search", "tool_search", "update_plan"),
            *("request_user_input", "write_stdin", "wait"),
            # What a script or a sub-agent changes shows in steps of its own.
            *("exec", "spawn_agent", "wait_agent", "close_agent", "send_input", "list_agents"),
        ),
        Read(),
    ),
}

_HEADER: Final = lazy_regex(
    r"(?:(?:Chunk ID|Wall time|Original token count|Total output lines)\b.*\n"
    r"|(?:Exit code:|Process exited with code) (?P<code>-?\d{1,10})\n"
    r"|Process running with session ID (?P<process>\S+)\n"
    r"|Script (?P<script>\w+).*\n){1,8}Output:\n{0,2}"
)
# Codex logs no error flag, so its own words for a call that did not run are all that shows it.
_DENIED: Final = lazy_regex(
    r".{0,2000}\b(?:rejected(?: by user|: | due to)|Rejected\()|patch rejected|approval policy is "
)
_INTERRUPTED: Final = lazy_regex(r"(?:Wall time.*\n)?(?:aborted$|[\w ]{0,30}aborted by user)")
_FAILED: Final = lazy_regex(
    r"(?:apply_patch verification|exec_command|write_stdin|collab \w+) failed|unable to locate"
    r"|failed (?:to parse|in sandbox)|(?:execution|sandbox|tool call) error|unsupported [\w ]*call"
)
_COMMANDS: Final = ("CommandExecution", "command_execution", "exec_command_end")
_PATCHES: Final = ("FileChange", "file_change", "patch_apply_end")
_MCP_CALLS: Final = ("McpToolCall", "mcp_tool_call", "mcp_tool_call_end")
_CALLS: Final = frozenset({*_COMMANDS, *_PATCHES, *_MCP_CALLS, "DynamicToolCall"})
_PATCH_VERBS: Final = {"add": "Add", "delete": "Delete"}


class Output(NamedTuple):
    """What a tool gave back, without the lines that Codex puts above it."""

    text: Json
    exit_code: int | None = None
    process: str | None = None  # the id of a command that is still running
    script: str | None = None  # such as "completed" or "failed"


class Item(Struct, gc=False):
    """Codex's report of something that it did. Rollouts and `exec --json` spell it differently."""

    type: str = ""
    id: str | None = None
    call_id: str | None = None
    status: Json = None
    content: Json = None
    source: Json = None
    command: Json = None
    aggregated_output: str | None = None
    exit_code: int | None = None
    changes: Json = None
    success: bool | None = None
    stdout: str | None = None
    stderr: str | None = None
    server: str | None = None
    tool: Json = None
    arguments: Json = None
    invocation: dict[str, Json] | None = None
    result: Json = None
    error: Json = None

    @property
    def is_call(self) -> bool:
        """Whether it reports a command, a patch or a call of a tool from outside Codex."""
        return self.type in _CALLS

    def read_call(self) -> tuple[str, Json]:
        """Return the name and the arguments of the call that it reports."""
        if self.type in _COMMANDS:
            return "exec_command", {"cmd": _unwrap_command(self.command)}
        if self.type in _PATCHES:
            return "apply_patch", _write_patch(self.changes)
        if self.type not in _MCP_CALLS:
            return as_text(self.tool) or self.type, self.arguments
        call = self.invocation or {"server": self.server, "tool": self.tool}
        name = f"mcp__{call.get('server')}__{call.get('tool')}"
        return name, call.get("arguments", self.arguments)

    def end_call(self, agent: Conversation, call: Span) -> None:
        """Give a call the result and the outcome that it reports."""
        wrapped = as_dict(self.result)
        reply = as_dict(wrapped.get("Ok", wrapped))
        error = self.error or wrapped.get("Err")
        text = self.aggregated_output or (self.stdout or "") + (self.stderr or "")
        has_failed = self.status == "failed" or self.success is False or reply.get("isError")
        details = {"exit_code": self.exit_code, "is_error": bool(has_failed), "error": error}
        agent.set_result(call, text or read_content(reply.get("content")), details)
        if self.status == "declined":
            session_logs.record_refusal(call, text or "declined")
        elif self.status == "in_progress":
            session_logs.record_unknown_outcome(call)
        elif call.name in TOOLS and not (has_failed or error or self.exit_code):
            session_logs.record_success(call)


def read_content(content: Json) -> Json:
    """Return text as it is, or the text of blocks without their images."""
    if not isinstance(content, list):
        return content or ""
    blocks = map(as_dict, content)
    return "\n".join(as_text(block.get("text", f"[{block.get('type')}]")) for block in blocks)


def read_output(output: Json) -> Output:
    """Return a result without its envelope, which is lines of text or, in older versions, JSON."""
    if isinstance(output, dict) and "content" in output:
        output = output["content"]
    text = read_content(output)
    if not isinstance(text, str):
        return Output(text)
    if header := _HEADER.match(text):
        code, process, script = header.groups()
        return Output(text[header.end() :], int(code) if code else None, process, script)
    if text.startswith('{"output"') and "metadata" in (record := as_dict(text)):
        return Output(record["output"], find_exit_code(record))
    return Output(text)


def record_output(call: Span, output: Output) -> None:
    """Decide how a call ended where no exit code says that it failed."""
    text = as_text(output.text)
    if output.process or output.script == "running":
        session_logs.record_unknown_outcome(call)
    elif output.script == "failed":
        record_failure(call, text.rpartition("Script error:")[2].strip())
    elif output.exit_code is not None or output.script:
        if not output.exit_code:
            session_logs.record_success(call)
    elif _INTERRUPTED.match(text):
        session_logs.record_refusal(call, text, was_interrupted=True)
    elif call.name in TOOLS and _DENIED.match(text):
        session_logs.record_refusal(call, text)
    elif _FAILED.match(text):
        record_failure(call, text)
    elif call.name in _SHELLS and call.ok:
        session_logs.record_unknown_outcome(call)


def _unwrap_command(command: Json) -> Json:
    """Return what the model wrote, without the `bash -lc` that Codex runs it in."""
    words = command
    if isinstance(command, str):
        with suppress(ValueError):
            words = shlex.split(command)
    match words:
        case [str(shell), "-lc" | "-c", str(script)] if shell.endswith("sh"):
            return script
    return command


def _write_patch(changes: Json) -> str:
    """Return changes to files as the patch that would make them."""
    if not isinstance(changes, dict):  # `exec --json` lists only the paths
        changes = {as_text(as_dict(each).get("path")): each for each in as_list(changes)}
    lines = ["*** Begin Patch"]
    for path, change in zip(changes, map(as_dict, changes.values()), strict=True):
        kind = as_text(change.get("type") or change.get("kind"))
        lines.append(f"*** {_PATCH_VERBS.get(kind, 'Update')} File: {path}")
        if change.get("move_path"):
            lines.append(f"*** Move to: {change['move_path']}")
        if kind == "add":
            lines += [f"+{line}" for line in as_text(change.get("content")).splitlines()]
        lines += as_text(change.get("unified_diff")).splitlines()
    return "\n".join([*lines, "*** End Patch"])
