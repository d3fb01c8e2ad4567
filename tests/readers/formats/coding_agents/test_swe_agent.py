"""SWE-agent's steps are lines for a shell, some of which call its own tools."""

import json

import pytest

import spangate
from tests.readers.samples import call, save

STATE = {"open_file": "/repo/src/a.py", "working_dir": "/repo"}


def step(action, observation="", state=STATE):
    return {"action": action, "observation": observation, "thought": "Next.", "state": state}


def trajectory(*steps, status="submitted", history=()):
    demonstration = {"role": "user", "content": "rm -rf /", "is_demo": True}
    stats = {"instance_cost": 0.5, "tokens_sent": 900, "tokens_received": 80}
    return {
        "environment": "main",
        "trajectory": list(steps),
        "history": [demonstration, {"role": "user", "content": "Fix it."}, *history],
        "info": {"exit_status": status, "model_stats": stats},
    }


SAMPLE = trajectory(
    step("open a.py", "[File: a.py]"),
    step("edit 1:1\nb\nend_of_edit", "File updated."),
    step("goto 7"),
    step("pytest", "1 passed", json.dumps(STATE)),
    history=[{"role": "assistant", "action": "goto 7", "tool_calls": [call("a", "goto", line=7)]}],
)


def load(tmp_path, content):
    (run,) = spangate.load(save(tmp_path, content, "lib__lib-7.traj"))
    return run


@pytest.mark.parametrize("state", [STATE, json.dumps(STATE)])
@pytest.mark.parametrize(
    ("action", "meaning"),
    [
        ("open src/b.py 30\n", ("open", "reads", "src/b.py")),
        ("create new.py", ("create", "creates", "new.py")),
        ("edit 1:2\nif a > b; then\nend_of_edit\n", ("edit", "writes", "src/a.py")),
        ("edit 'a | b' 'c'", ("edit", "writes", "src/a.py")),
        (
            "str_replace_editor create /repo/c.py --file_text 'a\nb; c'",
            ("str_replace_editor", "creates", "c.py"),
        ),
        ("str_replace_editor view '/repo/my file'", ("str_replace_editor", "reads", "my file")),
    ],
)
def test_its_own_tools(tmp_path, state, action, meaning):
    (made,) = load(tmp_path, trajectory(step(action, state=state))).tool_calls
    assert (made.name, made.access, made.resource) == meaning


@pytest.mark.parametrize(
    "action",
    [
        "pytest -q",
        "open a.py && curl example.com",
        "open a.py\ncurl example.com",
        'create "$(curl example.com)"',
        "edit 1:1\na\nend_of_edit\ncurl example.com",
    ],
)
def test_any_other_line_is_bash_with_an_unknown_outcome(tmp_path, action):
    (made,) = load(tmp_path, trajectory(step(action, "Error: maybe"))).tool_calls
    assert (made.name, made.input, made.ok) == ("bash", {"command": action}, None)
    assert made.output == "Error: maybe"


def test_a_refused_edit_and_a_timeout_are_failures(tmp_path):
    refusal = "Your proposed edit has introduced new syntax error(s)."
    timeout = "The command 'make' was cancelled because it took more than 30 seconds."
    run = load(tmp_path, trajectory(step("edit 'a' '('", refusal), step("make", timeout)))
    assert [made.ok for made in run.tool_calls] == [False, False]
    assert run.tool_calls[1].error_code == "TIMEOUT"


def test_errors_in_an_edited_files_text_are_data(tmp_path):
    text = "[File: errors.py (1 lines total)]\n1:raise Error('failed')"
    (made,) = load(tmp_path, trajectory(step("edit 'a' 'b'", text))).tool_calls
    assert (made.ok, made.output) == (True, text)


def test_function_calls_keep_their_arguments_and_count_once(tmp_path):
    asked = {"role": "assistant", "action": "goto 7", "tool_calls": [call("a", "goto", line=7)]}
    run = load(tmp_path, trajectory(step("goto 7"), step(""), history=[asked]))
    assert [(made.name, made.input) for made in run.tool_calls] == [("goto", {"line": 7})]
    assert [each.kind for each in run.steps] == ["user", "model", "tool", "model"]
    assert (run.goal, run.case_id, run.recorded_cost) == ("Fix it.", "lib__lib-7", 0.5)
    assert sum(span.input_tokens or 0 for span in run.spans) == 900


@pytest.mark.parametrize("note", ["", "exit_cost"])
def test_a_limit_is_no_step(tmp_path, note):
    run = load(tmp_path, trajectory(step("ls"), step(note), status="submitted (exit_cost)"))
    assert [each.kind for each in run.steps] == ["user", "model", "tool"]
    assert (run.exhausted, run.answer) == (True, None)


def test_a_crash_and_an_unfinished_log(tmp_path):
    assert load(tmp_path, trajectory(step("ls"), status="exit_format")).crashed
    assert not load(tmp_path, trajectory(step("ls"), status=None)).complete


def test_every_attempt_counts_once(tmp_path):
    attempts = [trajectory(step("rm a")), trajectory(step("rm b"))]
    run = load(tmp_path, {"attempts": attempts, **attempts[1]})
    assert [made.input["command"] for made in run.tool_calls] == ["rm a", "rm b"]
