"""Reads mini-swe-agent's trajectories.

Version 2 lists each reply's commands under `extra.actions`. Without that, as in version 1, a
command is a block in the reply's text, and the user's next message is its result.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Final

import re2
from msgspec import Struct, field

from spangate.dialects.attributes import as_dict, as_name, decode_literal
from spangate.dialects.message_formats import to_genai
from spangate.json_record import JsonRecord
from spangate.jsonutil import Json, as_text, dump, extract_message_texts
from spangate.readers.coding_tools import Shell, declare_tools
from spangate.readers.conversation import MISSING_CALL
from spangate.readers.input_file import InputFile
from spangate.readers.registry import Reader
from spangate.readers.run_builder import Amount, RunBuilder, TrialNumber
from spangate.readers.timestamps import parse_timestamp
from spangate.text import lazy_regex
from spangate.trajectory import Span

FORMAT_NAME: Final = "mini_swe_agent"

# The ways to write a command that its own configurations have had.
_COMMAND_PATTERNS: Final = (
    r"```mswea_bash_command\s*\n(.*?)\n```",
    r"<mswea_bash_command>(.*?)</mswea_bash_command>",
    r"<bash_code>(.*?)</bash_code>",
    r"```bash\s*\n(.*?)\n```",
)
_RE2_OPTIONS: Final = re2.Options()
_RE2_OPTIONS.log_errors, _RE2_OPTIONS.dot_nl = False, True
_SUBMITS: Final = lazy_regex("COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT|MINI_SWE_AGENT_FINAL_OUTPUT")
_RETURN_CODE: Final = lazy_regex(r"<returncode>(-?\d{1,9})</returncode>\s*")
_TIMED_OUT: Final = lazy_regex(r"(?s)The last command <command>.*</command> timed out")
_USER_SPOKE: Final = ("Interrupted by user", "The user added a new task")
_LIMITS: Final = ("LimitsExceeded", "TimeExceeded", "ContextWindowExceededError")


class _Action(Struct, gc=False):
    command: Json
    tool_call_id: str | None = None


class _Response(Struct, gc=False):
    model: str | None = None
    usage: dict[str, Json] | None = None


class _Extra(Struct, gc=False):
    actions: list[_Action] | None = None
    response: _Response | str | None = None  # text, if it could not be serialized
    cost: Amount | None = None
    timestamp: Json = None
    raw_output: str | None = None
    returncode: int | None = None
    exception_info: str | None = None
    interrupt_type: str | None = None
    exit_status: str | None = None


class _Message(_Response, gc=False):
    """A chat message or, from the Responses API, a whole response or a call's output."""

    role: str | None = None
    content: Json = None
    output: Json = None
    tool_calls: Json = None
    tool_call_id: str | None = None
    call_id: str | None = None
    timestamp: Json = None
    extra: _Extra = field(default_factory=_Extra)

    @property
    def is_reply(self) -> bool:
        return self.role == "assistant" or (not self.role and not self.call_id)

    @property
    def text(self) -> str:
        content = self.output if self.content is None else self.content
        if isinstance(content, str):
            return content
        said = content if self.content is None else {"role": "assistant", "content": content}
        return "\n".join(extract_message_texts(to_genai(said), "assistant"))


class _Stats(Struct):
    instance_cost: Amount | None = None


class _Config(Struct):
    agent: dict[str, Json] = {}
    model: dict[str, Json] = {}
    environment: dict[str, Json] = {}


class _Info(Struct):
    exit_status: str | None = None
    submission: Json = None
    mini_version: str | None = None
    model_stats: _Stats = field(default_factory=_Stats)
    config: _Config = field(default_factory=_Config)


class _Trajectory(Struct):
    messages: list[_Message]
    info: _Info = field(default_factory=_Info)
    instance_id: str | int | None = None
    # What a harness may add.
    case_id: str | int | None = None
    trial: TrialNumber | None = None
    reward: bool | float | None = None
    passed: bool | None = None


class MiniSweAgentReader(Reader):
    """One trajectory per record. The transcript reader hands over bare lists of messages."""

    title = "mini-swe-agent"
    precedence = 45

    def matches_record(self, record: JsonRecord) -> bool:
        """Match `messages` beside its `trajectory_format`, or beside its version in `info`."""
        fields = record.fields()
        return "messages" in fields and (
            b"mini-swe-agent" in bytes(fields.get("trajectory_format", b""))
            or b'"mini_version"' in bytes(fields.get("info", b""))
        )

    def read(self, file: InputFile) -> Iterator[RunBuilder]:
        """Yield a run for each trajectory."""
        for record in file.records(allow_cut=True):
            log = record.decode(_Trajectory, "mini-swe-agent trajectory")
            info, model = log.info, as_name(log.info.config.model.get("model_name"))
            case_id = log.instance_id if log.case_id is None else log.case_id
            run = RunBuilder(FORMAT_NAME, log, case_id=case_id, trial=log.trial, model=model)
            run.root.name, run.root.version = self.title, info.mini_version
            run.root.cost_usd = info.model_stats.instance_cost or None
            run.describe(model=model, reward=log.reward, passed=log.passed)
            _StepAdder(run, info, file).add_messages(log.messages)
            yield run


def matches(messages: Sequence[Json]) -> bool:
    """Return whether a list of chat messages shows mini-swe-agent's way to run commands."""
    for message in map(as_dict, messages):
        extra, content = message.get("extra"), message.get("content")
        if isinstance(extra, dict) and ("actions" in extra or "returncode" in extra):
            return True
        if isinstance(content, list) and content:
            content = as_dict(content[0]).get("text")
        if isinstance(content, str) and (
            content.startswith(("<returncode>", "Observation: {'output'"))
            or ("_FINAL_OUTPUT" in content and _SUBMITS.search(content))
        ):
            return not any(_calls_other_tools(as_dict(each)) for each in messages)
    return False


def add_steps(
    run: RunBuilder, messages: Sequence[Json], record: JsonRecord, file: InputFile
) -> None:
    """Add the steps in a bare list of mini-swe-agent's messages to a run."""
    decoded = record.convert(messages, list[_Message], "list of mini-swe-agent messages")
    _StepAdder(run, _Info(), file).add_messages(decoded)


class _StepAdder:
    """Adds the replies, commands and results of one trajectory to its run."""

    def __init__(self, run: RunBuilder, info: _Info, file: InputFile) -> None:
        self._run, self._chat, self._info, self._file = run, run.conversation, info, file
        self._waiting: list[Span] = []  # the latest reply's commands that have no result yet
        self._last_words = ""

    def add_messages(self, messages: list[_Message]) -> None:
        config, status = self._info.config, self._info.exit_status
        ending = as_text(self._info.submission)
        replies = [each.text for each in messages if each.is_reply and each.extra.actions is None]
        pattern = _choose_pattern(replies, as_name(config.agent.get("action_regex")))
        for number, message in enumerate(messages, 1):
            self._chat.number, extra = number, message.extra
            time_ns = parse_timestamp(extra.timestamp or message.timestamp)
            if message.role == "exit":
                status, ending = extra.exit_status or status, message.text
                if status == "Submitted" and self._waiting:
                    self._waiting[-1].output_json = dump(ending)
            elif message.is_reply:
                self._add_reply(message, pattern, time_ns)
            elif extra.interrupt_type == "FormatError":  # the reply itself was not kept
                self._add_response(message, time_ns)
                self._chat.add_user_turn(message.text)
            elif messages[number - 2].role == "user" and messages[number - 2].extra.actions:
                continue  # the result of a command that the user typed
            elif message.role != "system":
                self._add_feedback(message, time_ns)
        last_call = next((span for span in reversed(self._run.spans) if span.kind == "tool"), None)
        if replies and not last_call:
            self._run.mark_incomplete("no command was found in its replies", self._file)
        self._end(status, ending, last_call)
        folder = as_name(config.environment.get("cwd"))
        declare_tools(self._run.spans, {"bash": Shell("command")}, folder)

    def _add_response(self, message: _Message, time_ns: int | None) -> None:
        kept = message.extra.response
        response = kept if isinstance(kept, _Response) else message
        model = as_name(self._info.config.model.get("model_name")) or response.model
        self._chat.add_response(time_ns, model=model, usage=response.usage, cost=message.extra.cost)
        self._waiting = []

    def _add_reply(self, message: _Message, pattern: Any, time_ns: int | None) -> None:
        self._add_response(message, time_ns)
        chat, actions, self._last_words = self._chat, message.extra.actions, message.text
        chat.add_text(self._last_words)
        if actions is not None:
            calls = [(each.tool_call_id, "bash", {"command": each.command}) for each in actions]
        elif message.tool_calls:
            (reply,) = to_genai({"role": "assistant", "tool_calls": message.tool_calls})
            calls = [(c["id"], c["name"] or "bash", c["arguments"]) for c in reply["parts"]]
        else:  # it runs nothing unless there is exactly one block
            found = pattern.findall(self._last_words)
            calls = [(None, "bash", {"command": found[0].strip()})] if len(found) == 1 else []
        self._waiting = [chat.add_call(*call) for call in calls]

    def _add_feedback(self, message: _Message, time_ns: int | None) -> None:
        """Add a message that is a command's result, or else something that the user said."""
        extra, call_id = message.extra, message.tool_call_id or message.call_id
        output, code = extra.raw_output, extra.returncode
        if code is None or output is None:
            output, code = _parse_observation(message.text)
        call = next((each for each in self._waiting if call_id in (None, each.call_id)), None)
        if not call or extra.actions or extra.interrupt_type or output.startswith(_USER_SPOKE):
            if code is not None:
                self._run.mark_incomplete(MISSING_CALL, self._file)
            elif output:
                self._chat.add_user_turn(output, time_ns)
            return
        self._waiting.remove(call)
        was_skipped = extra.exception_info == "action was not executed"
        if was_skipped and _SUBMITS.search(call.input_json or ""):
            self._waiting.append(call)  # it did run, and ended the loop before it had a result
        elif code is not None and not was_skipped:
            details = {"exit_code": code, "error": extra.exception_info or False}
            self._chat.add_result(call.call_id, output, details, time_ns)
        elif was_skipped or output.startswith("Command not executed.") or _TIMED_OUT.match(output):
            self._chat.set_result(call, output, {"is_error": True})
            call.error_code = "TIMEOUT" if _TIMED_OUT.match(output) else "CANCELLED"
        else:  # with no exit code, its outcome is unknown
            call.output_json = dump(output)

    def _end(self, status: str | None, ending: str, last_call: Span | None) -> None:
        run = self._run
        run.describe({"exit_status": status} if status else None, exhausted=status in _LIMITS)
        submit = last_call if last_call and _SUBMITS.search(last_call.input_json or "") else None
        if status == "Submitted" or (status is None and submit):
            words = self._last_words.partition("```")[0].partition("<mswea_")[0].strip()
            ending = ending or as_text(submit and submit.output)
            is_patch = ending.lstrip().startswith(("diff ", "--- "))
            run.set_answer(f"{words}\n\n{'' if is_patch else ending}".strip() or None)
        elif status == "":
            run.mark_incomplete("its log was saved before it ended", self._file)
        elif status and status not in _LIMITS:
            run.set_crashed(status if ending in ("", status) else f"{status}: {ending}")


def _calls_other_tools(message: dict[str, Json]) -> bool:
    """Return whether a message has calls that are not plain `tool_calls` of `bash`."""
    parts = (part for each in to_genai(message) for part in each["parts"])
    names = {part["name"] for part in parts if part["type"] == "tool_call"}
    return bool(names) and (names != {"bash"} or not message.get("tool_calls"))


def _choose_pattern(replies: list[str], own_pattern: str | None) -> Any:
    """Return the run's own pattern for a command, or else the one that fits most replies."""
    with suppress(re2.error):  # RE2 takes linear time, whatever pattern a log supplies
        if own_pattern and (compiled := re2.compile(own_pattern, _RE2_OPTIONS)).groups == 1:
            return compiled
    patterns = (re2.compile(pattern, _RE2_OPTIONS) for pattern in _COMMAND_PATTERNS)
    return max(patterns, key=lambda each: sum(len(each.findall(text)) == 1 for text in replies))


def _parse_observation(text: str) -> tuple[str, int | None]:
    """Return the output and the exit code in a result, in any of the templates that it ships."""
    if text.startswith(("<returncode>", "<exception>")) and (code := _RETURN_CODE.search(text)):
        output = text[code.end() :].removeprefix("<output>\n").removesuffix("</output>")
        return text[: code.start()] + output, int(code[1])
    result = as_dict(decode_literal(text.removeprefix("Observation: ")))
    if type(result.get("returncode")) is int:
        return as_text(result.get("output", text)), result["returncode"]
    return text, None
