"""Gemini CLI's sessions, as one document and as lines.

The produced sample is from a scripted model. Each of its responses used 1,000 tokens of input, 15
of output and 5 of thoughts.
"""

import hashlib
import json
import shutil

import pytest

import spangate
from tests.readers.samples import PRODUCED, lines, outcomes, save, usage

SESSION = PRODUCED / "gemini-cli-0.72.0"
HEADER = {"sessionId": "s1", "projectHash": hashlib.sha256(b"/project").hexdigest()}
PROMPT = {"id": "u1", "type": "user", "content": "Go"}


def reply(id, *calls, content="", **keys):
    made = {"id": id, "type": "gemini", "content": content, "model": "gemini-2.5-pro"}
    return made | {"tokens": {"input": 10, "output": 1}, "toolCalls": list(calls), **keys}


def call(name="run_shell_command", status="success", args=None, **response):
    result = [{"functionResponse": {"response": response}}] if response else None
    return {"id": f"{name}{args}", "name": name, "args": args, "status": status, "result": result}


@pytest.fixture
def read(tmp_path):
    def read_one(*rows):
        (run,) = spangate.load(save(tmp_path, lines([HEADER, PROMPT, *rows])))
        return run

    return read_one


def test_a_session_with_a_sub_agent_that_was_resumed():
    (run,) = spangate.load(SESSION)
    assert outcomes(run) == [
        ("run_shell_command", False),
        ("run_shell_command", True),
        ("read_file", False),
        ("invoke_agent", True),
        ("run_shell_command", True),  # the sub-agent's
        ("complete_task", True),
        ("run_shell_command", None),  # in the background
        ("run_shell_command", True),
    ]
    assert [span.name for span in run.spans if span.kind == "agent"] == ["generalist"]
    assert (run.goal, run.answer, run.complete) == ("Fix it [g5]", "Again done.", True)
    assert usage(run) == (9, 9000, 180)


def test_a_missing_sub_agent_leaves_the_run_incomplete(tmp_path):
    (run,) = spangate.load(shutil.copy(SESSION / "session.jsonl", tmp_path))
    assert run.gaps == ["the log of one of its sub-agents is not beside it"]


def test_a_document_and_the_lines_that_it_was_migrated_to_are_one_run(tmp_path):
    messages = [PROMPT, reply("a", call(output="Output: x"))]
    save(tmp_path, json.dumps(HEADER | {"messages": messages}, indent=2), "session.json")
    save(tmp_path, lines([HEADER, *messages, reply("b", content="Done")]), "session.jsonl")
    (run,) = spangate.load(tmp_path)
    assert (usage(run), run.answer) == ((2, 20, 2), "Done")


def test_what_was_rewound_or_trimmed_still_happened(read):
    failed = reply("a", call(args={"command": "rm x"}, output="Output: no\nExit Code: 1"))
    copy = {
        "id": "c",
        "type": "gemini",
        "content": [{"functionCall": {"name": "run_shell_command"}}],
    }
    run = read(
        failed,
        {"$patch": {"id": "a", "toolCalls": []}},
        {"$rewindTo": "a"},
        {"$set": {"messages": [PROMPT, reply("a"), copy, reply("b", content="Done")]}},
    )
    assert (outcomes(run), usage(run)[0], run.answer) == ([("run_shell_command", False)], 2, "Done")


@pytest.mark.parametrize(
    ("made", "ok", "code"),
    [
        (call(output="Command: x\nOutput: Exit Code: 1\nExit Code: 0\nSignal: 0"), True, None),
        (call(output="Output: x\nExit Code: 2\nProcess Group PGID: 1"), False, "INTERNAL"),
        (call(output="Output: x\nSignal: 9\nProcess Group PGID: 1"), False, "INTERNAL"),
        (call(output="Output: x\nExit Code: (none)\nSignal: SIGKILL"), False, "INTERNAL"),
        (
            call(output="Command was cancelled by user before it could complete."),
            False,
            "CANCELLED",
        ),
        (call(status="cancelled", error="User denied execution."), False, "PERMISSION_DENIED"),
        (call(status="cancelled"), False, "CANCELLED"),
        (call(status="scheduled"), None, None),
        (call("read_file", output="Error: a line of a log"), True, None),
    ],
)
def test_how_a_call_ended(read, made, ok, code):
    (found,) = read(reply("a", made)).tool_calls
    assert (found.ok, found.error_code) == (ok, code)


def test_calls_that_follow_a_notice_are_part_of_the_response_before_it(read):
    notice = {"id": "n", "type": "info", "content": "Switched mode."}
    run = read(reply("a", content="Looking"), notice, reply("b", call(output="x"), tokens=None))
    assert (usage(run), len(run.tool_calls)) == ((1, 10, 1), 1)


def test_paths_are_relative_to_the_project_that_the_hash_names(read):
    paths = "/project/src/a.py", "src/a.py", "/other/a.py"
    run = read(reply("a", *(call("read_file", args={"file_path": path}) for path in paths)))
    assert [found.resource for found in run.tool_calls] == ["src/a.py", "src/a.py", "/other/a.py"]


def test_a_local_command_is_no_prompt(read):
    run = read(reply("a"), {"id": "q", "type": "user", "content": "/stats model"})
    assert [step.input for step in run.steps if step.kind == "user"] == ["Go"]


def test_an_api_error_and_an_unknown_message(read):
    assert read({"id": "e", "type": "error", "content": "[API Error: quota]"}).crashed
    assert not read(reply("a"), {"id": "x", "type": "action"}).path_known


@pytest.mark.parametrize(
    "odd", [{"tokens": {"cached": 5, "tool": 0, "output": 1}}, {"type": "gemini-next"}]
)
def test_tokens_that_cannot_be_read_make_the_total_unknown(tmp_path, odd):
    log = save(tmp_path, lines([HEADER, PROMPT, reply("a", content="A"), reply("b", **odd)]))
    assert spangate.evaluate(log).runs[0].input_tokens is None
