"""Reads SWE-agent's `.traj` files.

`trajectory` has every step, each as a line for the shell, in which the agent's own tools are
programs. `history` repeats the steps, and is read only for the task and for function calls.
"""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from pathlib import PurePath
from typing import Final

from msgspec import Struct, field

from spangate.dialects.attributes import as_dict, as_name, decode_json
from spangate.dialects.message_formats import to_genai
from spangate.json_record import JsonRecord
from spangate.jsonutil import Json, as_text, dump, extract_message_texts
from spangate.readers.coding_tools import STR_REPLACE_EDITOR, Edit, Read, Shell, Write
from spangate.readers.conversation import Conversation
from spangate.readers.input_file import InputFile
from spangate.readers.registry import Reader
from spangate.readers.run_builder import Amount, RunBuilder
from spangate.text import lazy_regex
from spangate.trajectory import Span

_TOOLS: Final = {
    "bash": Shell("command"),
    "str_replace_editor": STR_REPLACE_EDITOR,
    "open": Read("path"),
    "filemap": Read("path"),
    "create": Write("path"),
    **dict.fromkeys(("edit", "insert", "append"), Edit("path")),
    **dict.fromkeys(("goto", "scroll_up", "scroll_down", "set_cursors"), Read()),
    **dict.fromkeys(("find_file", "search_dir", "search_file", "submit"), Read()),
}
_POSITIONAL_ARGUMENTS: Final = {
    "str_replace_editor": ("command", "path"),
    **dict.fromkeys(("open", "create", "filemap"), ("path",)),
}
_QUOTED: Final = lazy_regex(r"""(?s)'[^']*'|"[^"\\$`]*(?:\\.[^"\\$`]*)*"|\\.""")
_SHELL_SYNTAX: Final = lazy_regex(r"[;&|<>`\n]|\$\(")
_WORD: Final = lazy_regex(r"""'[^']*'|"[^"]*"|\S+""")
_EDIT_END: Final = lazy_regex(r"(?m)^end_of_\w+[ \t\r]*$")
_EXIT: Final = lazy_regex(r"\bexit_[a-z_]+")
_TIMED_OUT: Final = lazy_regex(r"(?s)The command .* was cancelled because it took more than")
_CONFIRMATION: Final = lazy_regex(
    r"\s*(?:\[File: |File updated|Text replaced|File created succ|The file .* has been edited)"
)
_REFUSALS: Final = (
    "Your proposed edit has introduced new syntax error",
    "Your edit was not applied",
    "No replacement was performed",
    "No file open",
    "File already exists at",
    "Usage: ",
)
_LIMITS: Final = ("exit_cost", "exit_context", "exit_total_execution_time")
_CRASHES: Final = ("exit_error", "exit_format", "exit_command_timeout")
_OUTAGES: Final = {
    "exit_api": "the provider kept failing",
    "exit_environment_error": "the agent's sandbox failed",
}


class _Step(Struct, gc=False):
    action: str
    observation: str | None = None
    response: str | None = None
    thought: str | None = None
    state: Json = None
    execution_time: Amount | None = None


class _Message(Struct, gc=False):
    role: str
    content: Json = None
    action: str | None = None
    tool_calls: Json = None
    is_demo: bool = False


class _Stats(Struct):
    instance_cost: Amount = 0
    tokens_sent: int = 0
    tokens_received: int = 0


class _Info(Struct):
    exit_status: str | None = None
    swe_agent_version: str | None = None
    model_stats: _Stats | None = None


class _Trajectory(Struct):
    trajectory: list[_Step] | None = None
    history: list[_Message] = []
    info: _Info = field(default_factory=_Info)
    replay_config: Json = None
    instance_id: str | None = None
    attempts: list[_Trajectory] = []  # of a retry loop, which copies the best to the top


class SweAgentReader(Reader):
    """One trajectory per record."""

    title = "SWE-agent"
    suffixes = (*Reader.suffixes, ".traj")
    precedence = 45

    def matches_record(self, record: JsonRecord) -> bool:
        """Match a `trajectory` with its `history` or `environment`, or a retry loop's attempts."""
        fields = record.fields()
        if "trajectory" in fields and not fields.keys().isdisjoint(("history", "environment")):
            has_actions = b'"action"' in bytes(fields["trajectory"])
            return has_actions or fields.keys() >= {"history", "info"}
        return fields.keys() == {"attempts"} and b'"trajectory"' in record.data

    def read(self, file: InputFile) -> Iterator[RunBuilder]:
        """Yield a run for each trajectory, with each of several attempts as a sub-agent."""
        for record in file.records(allow_cut=True):
            log = record.decode(_Trajectory, "SWE-agent trajectory")
            attempts = log.attempts or [log]
            if any(attempt.trajectory is None for attempt in attempts):
                raise record.error("this SWE-agent record has no `trajectory`")
            config = as_dict(decode_json(attempts[0].replay_config))
            problem = as_dict(config.get("problem_statement"))
            model = as_name(as_dict(as_dict(config.get("agent")).get("model")).get("name"))
            # Before version 1, only the file's name says which instance it ran.
            name = PurePath(file.name.removesuffix(".gz"))
            case_id = log.instance_id or as_name(problem.get("id"))
            case_id = case_id or (name.stem if name.suffix == ".traj" else None)
            content = [case_id, model, log.info, [attempt.trajectory for attempt in attempts]]
            run = RunBuilder("swe_agent", content, case_id=case_id, model=model)
            run.root.name, run.root.version = self.title, log.info.swe_agent_version
            run.describe(model=model)
            if goal := as_text(problem.get("text") or "") or _find_task(attempts[0].history):
                run.conversation.add_user_turn(goal)
            for number, attempt in enumerate(attempts, 1):
                is_alone = len(attempts) == 1
                chat = run.conversation if is_alone else run.start_subagent(f"attempt {number}")
                _add_steps(chat, attempt)
            _end(run, log, file)
            yield run


def _find_task(history: list[_Message]) -> str:
    task = next((each for each in history if each.role == "user" and not each.is_demo), None)
    said = to_genai({"role": "user", "content": task and task.content})
    return "\n".join(extract_message_texts(said, "user"))


def _add_steps(chat: Conversation, log: _Trajectory) -> None:
    function_calls = {
        message.action: call
        for message in log.history
        if message.tool_calls and not message.is_demo
        for call in to_genai({"role": "assistant", "tool_calls": message.tool_calls})[0]["parts"]
    }
    steps, folder = log.trajectory or [], None
    for number, step in enumerate(steps, 1):
        action, state = step.action.strip(), as_dict(decode_json(step.state))
        is_last = number == len(steps) and _EXIT.search(log.info.exit_status or "")
        if is_last and (not action or _EXIT.fullmatch(action)):
            break  # SWE-agent's own note on why it stopped
        chat.number = number
        chat.add_response()
        chat.add_text(step.thought or step.response or "")
        if not action:  # the reply could not be parsed
            continue
        name, arguments = _parse_action(action)
        working_dir = as_name(state.get("working_dir")) or ""
        folder = folder or working_dir
        path = as_name(arguments.get("path") or state.get("open_file"))
        target = arguments | {"path": path and path != "n/a" and posixpath.join(working_dir, path)}
        asked = function_calls.get(step.action)
        if asked and asked["name"] and (asked["name"] == name or asked["name"] not in _TOOLS):
            name, arguments = asked["name"], asked["arguments"]
        call = chat.add_call(None, name, arguments)
        if meaning := _TOOLS.get(name):
            meaning.declare(call, target, folder)
        if step.observation is not None:
            _add_result(chat, call, step.observation)


def _add_result(chat: Conversation, call: Span, output: str) -> None:
    if _TIMED_OUT.match(output) or "\nEXECUTION TIMED OUT" in output[-200:]:
        chat.set_result(call, output, {"is_error": True})
        call.error_code = "TIMEOUT"
    elif call.name == "bash":  # no exit code is logged, so its outcome is unknown
        call.output_json = dump(output)
    elif _CONFIRMATION.match(output):  # the rest is the file's text
        call.output_json, call.ok, call.result_clean = dump(output), True, True
    else:
        chat.set_result(call, output, {"is_error": output.lstrip().startswith(_REFUSALS) or None})


def _parse_action(action: str) -> tuple[str, dict[str, Json]]:
    """Return the tool that a line calls, with its arguments. With any more to it, that is bash."""
    name = action.split(None, 1)[0]
    rest = action[len(name) :].strip()
    if name in _TOOLS and name != "bash":
        if (end := _EDIT_END.search(rest)) and end.end() == len(rest):
            lines, _, text = rest[: end.start()].partition("\n")
            if not _SHELL_SYNTAX.search(lines):
                return name, {"arguments": lines, "text": text}
        elif not _SHELL_SYNTAX.search(_QUOTED.sub("", rest)):
            keys = _POSITIONAL_ARGUMENTS.get(name, ())
            arguments: dict[str, Json] = {}
            for key in keys:
                if word := _WORD.match(rest):
                    arguments[key], rest = word[0].strip("'\""), rest[word.end() :].lstrip()
            return name, arguments | ({"arguments": rest} if rest else {})
    return "bash", {"command": action}


def _end(run: RunBuilder, log: _Trajectory, file: InputFile) -> None:
    """Record how the run ended, and what it used."""
    status, stats = log.info.exit_status, log.info.model_stats
    cause = found[0] if (found := _EXIT.search(status or "")) else ""
    run.describe(
        {"exit_status": status} if status else None,
        exhausted=cause in _LIMITS,
        errored=_OUTAGES.get(cause),
    )
    if cause in _CRASHES:
        run.set_crashed(status)
    elif status == "submitted" and log.trajectory:
        run.set_answer((log.trajectory[-1].thought or "").strip() or None)
    elif not status and (stats or log.attempts):
        run.mark_incomplete("its log was saved before it ended", file)
    if stats:
        run.root.cost_usd = stats.instance_cost or None
        if stats.tokens_sent:  # zero where they were not counted
            usage = {"prompt_tokens": stats.tokens_sent, "completion_tokens": stats.tokens_received}
            run.add_usage_total(usage)
