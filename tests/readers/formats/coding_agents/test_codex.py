"""Codex's rollouts, and the output of `codex exec --json`.

The produced samples are from a scripted model. Each of its responses used 1,000 tokens of input,
400 of them cached, and 20 of output.
"""

import json
import os
import shutil
from datetime import datetime

import pytest

import spangate
from spangate.errors import InputError
from tests.readers.samples import PRODUCED, cards_of, lines, outcomes, produced_lines, save, usage

NEW = PRODUCED / "codex-0.177.4"
EXEC = PRODUCED / "codex-exec"


def item(kind, **keys):
    return {"type": "response_item", "payload": {"type": kind, **keys}}


def event(kind, **keys):
    return {"type": "event_msg", "payload": {"type": kind, **keys}}


def say(role, text):
    return item("message", role=role, content=[{"type": "input_text", "text": text}])


def call(id, name="exec_command", **arguments):
    return item("function_call", call_id=id, name=name, arguments=json.dumps(arguments))


def output(id, text):
    return item("function_call_output", call_id=id, output=text)


def count(total, last):
    totals = {"total_token_usage": {"input_tokens": total, "output_tokens": 1}}
    last_usage = {"input_tokens": last, "output_tokens": 1 if last else 0}
    return event("token_count", info=totals | {"last_token_usage": last_usage})


@pytest.fixture
def read(tmp_path):
    def read_one(*rows):
        header = {"type": "session_meta", "payload": {"id": "t1"}}
        (run,) = spangate.load(save(tmp_path, lines([header, *rows])))
        return run

    return read_one


def test_a_rollout_that_was_resumed():
    (run,) = spangate.load(NEW / "session.jsonl")
    assert outcomes(run) == [
        ("exec_command", False),
        ("exec_command", True),
        ("exec_command", False),  # it ended in the poll that follows
        ("write_stdin", True),
        ("apply_patch", True),
        ("apply_patch", False),
        ("nosuch", False),
        ("exec_command", True),
    ]
    assert (run.tool_calls[2].output, run.tool_calls[4].resource) == ("begin\nend\n", "c.txt")
    assert (run.goal, run.answer, run.complete) == ("Fix it [x1]", "Again done.", True)
    assert (usage(run), run.labels["model"]) == ((9, 9000, 180), "gpt-5.5")
    assert sum(step.cached_tokens or 0 for step in run.steps) == 9 * 400


@pytest.mark.parametrize(("version", "tokens"), [("0.20.0", (0, 0)), ("0.44.0", (4000, 80))])
def test_early_versions(version, tokens):
    (run,) = spangate.load(PRODUCED / f"codex-{version}")
    assert [ok for _, ok in outcomes(run)] == [False, True, True, False]
    assert (usage(run), run.goal[:6], run.answer) == ((4, *tokens), "Fix it", "All done.")


def test_tokens_that_were_never_logged_are_unknown():
    (card,) = cards_of(PRODUCED / "codex-0.20.0")
    assert (card.input_tokens, card.cost_usd) == (None, None)


def test_a_folder_counts_each_response_once():
    found = {run.goal: (usage(run)[1], run.crashed) for run in spangate.load(NEW)}
    assert found == {
        "Fix it [x1]": (9000, False),
        "Fork [x3]": (2000, False),
        "Err [x4]": (0, True),
        "Code [x6]": (6000, False),
    }


def test_what_a_script_ran_and_what_a_sub_agent_did_are_steps():
    (run,) = spangate.load(NEW / "script.jsonl")
    commands = [(c.input["cmd"], c.ok) for c in run.tool_calls if c.name == "exec_command"]
    assert commands == [("echo 1 failed; exit 3", False), ("wc -l a.txt", True)]
    assert [c.resource for c in run.tool_calls if c.writes] == ["d.txt"]
    (agent,) = (span for span in run.spans if span.kind == "agent")
    (spawn,) = (c for c in run.tool_calls if c.name == "spawn_agent")
    assert (agent.parent_id, agent.output) == (spawn.span_id, "One line.")
    assert run.complete
    assert run.path_known


def test_a_script_whose_commands_are_not_logged_makes_the_path_unknown(tmp_path):
    rows = produced_lines("codex-0.177.4/script.jsonl")
    kept = [row for row in rows if row["payload"].get("type") != "item_completed"]
    (run,) = spangate.load(save(tmp_path, lines(kept)))
    assert not run.path_known
    assert run.gaps == ["the log of one of its sub-agents is not beside it"]


def test_a_sub_agent_of_a_later_day_joins_without_the_history_that_it_copied(tmp_path):
    for name, day in ("session", "2027/01/31"), ("sub-agent", "2027/02/02"):
        (tmp_path / day).mkdir(parents=True)
        copy = shutil.copy(PRODUCED / f"codex-0.120.0/{name}.jsonl", tmp_path / day)
        os.utime(copy, (0, datetime(2027, 2, 2, 12).timestamp()))
    (run,) = spangate.load(tmp_path)
    assert [c.input["cmd"] for c in run.tool_calls if "cmd" in c.input] == [
        "echo first",
        "wc -l a.txt",
    ]
    assert usage(run) == (6, 6000, 120)


def test_a_model_call_counts_when_the_total_changes(read):
    run = read(
        count(500, 50),  # a fork's inheritance
        say("user", "Go"),
        *(call("a"), event("token_count", info=None), count(600, 100), output("a", "")),
        *(count(600, 100), call("b"), output("b", ""), count(800, 200)),
        count(9999, 0),  # the context is full
        *(say("assistant", "Broken o"), event("turn_aborted")),
        *(say("user", "Again"), say("assistant", "Done"), count(30, 30)),
    )
    assert (usage(run), run.answer, run.complete) == ((3, 330, 3), "Done", True)


def test_a_rollout_that_stops_in_a_response_is_incomplete(read):
    run = read(say("user", "Go"), call("a"), count(5, 5), output("a", ""), call("b"))
    assert (len(run.tool_calls), run.complete) == (2, False)


@pytest.mark.parametrize(
    ("text", "ok", "code"),
    [
        ("Exit code: 0\nWall time: 1 seconds\nOutput:\nExit code: 1", True, None),
        ("Exit code: 2\nWall time: 1 seconds\nTotal output lines: 9\nOutput:\n", False, "INTERNAL"),
        ('{"output": "Error: x", "metadata": {"exit_code": 0}}', True, None),
        ("Chunk ID: 1\nProcess running with session ID 7\nOutput:\n3 passed", None, None),
        ("exec command rejected by user", False, "PERMISSION_DENIED"),
        ("Wall time: 2 seconds\naborted by user", False, "CANCELLED"),
        ("aborted", False, "CANCELLED"),
        ("in no known envelope", None, None),
    ],
)
def test_how_a_command_ended(read, text, ok, code):
    (found,) = read(call("a", cmd="make"), output("a", text)).tool_calls
    assert (found.ok, found.error_code) == (ok, code)


@pytest.mark.parametrize("code", [0, 1])
def test_a_poll_ends_a_command(read, code):
    running = "Process running with session ID 7\nOutput:\n"
    run = read(
        *(call("a", cmd="pytest"), output("a", running + "one ")),
        *(call("b", "write_stdin", session_id=7), output("b", running + "two ")),
        call("c", "write_stdin", session_id=7),
        output("c", f"Process exited with code {code}\nOutput:\nthree"),
    )
    assert [ok for _, ok in outcomes(run)] == [code == 0, True, True]
    assert run.tool_calls[0].output == "one two three"


@pytest.mark.parametrize("result", [{"Ok": {"content": [], "isError": True}}, {"Err": "down"}])
def test_an_event_says_that_an_mcp_call_failed(read, result):
    asked = item("function_call", call_id="a", name="find", namespace="mcp__db__", arguments="")
    ended = event("mcp_tool_call_end", call_id="a", result=result)
    (found,) = read(asked, ended, output("a", "nothing")).tool_calls
    assert (found.name, found.input, found.ok) == ("mcp__db__find", {}, False)


def test_other_kinds_of_call(read):
    action = {"type": "exec", "command": ["ls"]}
    run = read(
        item("local_shell_call", call_id="a", action=action),
        output("a", '{"output": "", "metadata": {"exit_code": 1}}'),
        item("web_search_call", status="completed", action={"query": "x"}),
        event("exec_command_end", call_id="u", source="user_shell", command=["ls"], exit_code=0),
    )
    assert outcomes(run) == [("local_shell", False), ("web_search", True)]


def test_a_prompt_that_looks_like_context_is_known_by_its_event(read):
    prompt = "<task_description>Go</task_description>"
    run = read(
        say("user", "<environment_context>x</environment_context>"),
        say("user", prompt),
        event("user_message", message=prompt),
    )
    assert [step.input for step in run.steps] == [prompt]


def test_an_unknown_item_makes_the_path_unknown(read):
    assert not read(say("assistant", "Hi"), item("action", run="rm")).path_known


def test_bookkeeping_may_have_any_keys_but_an_action_may_not(read):
    odd = [event("new_event", name=[1]), {"type": "new_line", "payload": [1]}]
    assert read(say("assistant", "Hi"), *odd).answer == "Hi"
    for line in item("function_call", name=[1]), event("exec_command_end", exit_code="x"):
        with pytest.raises(InputError, match="file:2: not a valid line"):
            read(line)


def test_a_rollout_without_its_header_is_refused(spans):
    with pytest.raises(InputError, match=r"file:1: .*`session_meta`"):
        spans(lines([say("user", "Go"), call("a")]))


def test_exec_json():
    (run,), (card,) = spangate.load(EXEC / "0.177.4.jsonl"), cards_of(EXEC / "0.177.4.jsonl")
    assert [ok for _, ok in outcomes(run)] == [True, False, False, True]
    assert (run.tool_calls[0].input, run.answer) == ({"cmd": "cat a.txt"}, "All done.")
    assert (card.model_calls, card.input_tokens, card.cost_usd) == (None, 7000, None)


def test_exec_json_that_was_resumed_into_the_same_file(tmp_path):
    rows = [produced_lines(f"codex-exec/0.177.4{part}.jsonl") for part in ("", "-resumed")]
    (card,) = cards_of(save(tmp_path, lines(rows[0] + rows[1])))
    assert (card.tool_calls, card.input_tokens) == (5, 9000)


def test_how_exec_json_ends(tmp_path):
    stopped = save(tmp_path, lines(produced_lines("codex-exec/0.177.4.jsonl")[:4]))
    (run,) = spangate.load(stopped)
    assert (outcomes(run), run.complete) == ([("exec_command", None)], False)
    assert next(iter(spangate.load(EXEC / "0.177.4-api-error.jsonl"))).crashed
    assert not next(iter(spangate.load(EXEC / "0.177.4-sub-agent.jsonl"))).complete
