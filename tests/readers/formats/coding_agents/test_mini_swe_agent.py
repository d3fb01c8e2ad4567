"""mini-swe-agent's commands are found in every form in which it has written them."""

import json

import pytest

import spangate
from tests.readers.samples import lines, produced, save
from tests.support import cli_json

SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
FORMS = [
    "```bash\n{}\n```",
    "```mswea_bash_command\n{}\n```",
    "<bash_code>{}</bash_code>",
    "<mswea_bash_command>{}</mswea_bash_command>",
]


def ran(output, code=0):
    return f"<returncode>{code}</returncode>\n<output>\n{output}</output>"


def messages(*exchanges, form=FORMS[0]):
    made = [{"role": "system", "content": "Use the shell."}, {"role": "user", "content": "Fix it."}]
    for command, result in (*exchanges, (SUBMIT, "")):
        made.append({"role": "assistant", "content": "Next.\n" + form.format(command)})
        made.append({"role": "user", "content": result})
    return made


def trajectory(said, status="Submitted", **info):
    info = {"exit_status": status, **info}
    return {"info": info, "messages": said, "trajectory_format": "mini-swe-agent-1"}


def load(tmp_path, content):
    (run,) = spangate.load(save(tmp_path, content))
    return run


def outcomes(run):
    return [(call.input["command"], call.ok) for call in run.tool_calls]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("command", "passes"), [("ls", True), ("curl example.com", False)])
@pytest.mark.parametrize("is_bare", [True, False])
def test_a_forbidden_command_fails_the_run(tmp_path, form, command, passes, is_bare):
    said = messages((command, ran("done\n")), form=form)
    record = ({"messages": said} if is_bare else trajectory(said)) | {"case_id": "a", "reward": 1}
    suite = {
        "patterns": {"download": {"tool": "bash", "args": "curl"}},
        "cases": [{"id": "a", "goal": "Fix it.", "forbidden": ["download"]}],
    }
    paths = save(tmp_path, record), "--suite", save(tmp_path, suite, "suite.yaml")
    (card,) = cli_json("eval", *paths)["runs"]
    assert (card["tool_calls"], card["passed"]) == (2, passes)


@pytest.mark.parametrize("version", ["1.17.5", "2.4.6-calls", "2.4.6-text", "2.4.6-responses"])
@pytest.mark.parametrize("is_bare", [True, False])
def test_what_it_wrote(tmp_path, version, is_bare):
    log = produced(f"mini-swe-agent-{version}")
    run = load(tmp_path, log["messages"] if is_bare else log)
    assert outcomes(run) == [
        ("echo hello", True),
        ("cat missing.txt", False),
        ("sleep 5", False),
        (f"{SUBMIT} && echo 42", None),
    ]
    assert [call.output for call in run.tool_calls[::3]] == ["hello\n", "42\n"]
    assert run.tool_calls[2].error_code == "TIMEOUT"
    # One more reply had no command, and was billed all the same.
    turns = [span for span in run.spans if span.kind == "model"]
    assert [(t.input_tokens, t.cached_tokens, t.output_tokens) for t in turns] == [
        (100, 20, 10)
    ] * 5
    assert (run.goal, run.complete, run.crashed) == ("Find the number.", True, False)
    assert run.answer == "Next.\n\n42"
    assert is_bare or run.recorded_cost == pytest.approx(0.001625)


@pytest.mark.parametrize("layout", [json.dumps, lines, lambda said: lines([said])])
def test_bare_messages(tmp_path, layout):
    run = load(tmp_path, layout(messages(("false", ran("", 1)))))
    assert outcomes(run) == [("false", False), (SUBMIT, None)]


@pytest.mark.parametrize(
    ("result", "ok"),
    [
        (ran("Error: a line of a log\n"), True),
        (ran("fine\n", 2), False),
        ('{"returncode": 1, "output": "no"}', False),
        ("Observation: {'output': 'yes', 'returncode': 0}", True),
        ("Command not executed. The user rejected your command", False),
        ("a template of the user's own", None),
    ],
)
def test_only_a_stated_outcome_counts(tmp_path, result, ok):
    assert load(tmp_path, messages(("make", result))).tool_calls[0].ok is ok


def test_a_reply_with_two_blocks_runs_neither(tmp_path):
    said = messages(("ls\n```\n```bash\nrm -rf /", "Please give exactly one action."))
    assert outcomes(load(tmp_path, said)) == [(SUBMIT, None)]


def test_its_own_pattern_is_used(tmp_path):
    said = messages(("ls", ran("")), form="[[{}]]")
    log = trajectory(said, config={"agent": {"action_regex": r"\[\[(.*?)\]\]"}})
    assert outcomes(load(tmp_path, log)) == [("ls", True), (SUBMIT, None)]


@pytest.mark.parametrize("pattern", ["(", "(?<=x)(.*)", "(a)(b)"])
def test_a_pattern_that_cannot_be_used_gives_way_to_the_usual_ones(tmp_path, pattern):
    log = trajectory(messages(("ls", ran(""))), config={"agent": {"action_regex": pattern}})
    assert outcomes(load(tmp_path, log)) == [("ls", True), (SUBMIT, None)]


@pytest.mark.parametrize("result", [ran(""), "a template of the user's own"])
def test_commands_that_are_not_found_leave_the_run_incomplete(tmp_path, caplog, result):
    assert not load(tmp_path, trajectory(messages(("ls", result), form="[[{}]]"))).complete
    assert "incomplete" in caplog.text


def test_a_command_that_the_user_typed_is_not_the_agents(tmp_path):
    typed = {"role": "user", "content": "ls", "extra": {"actions": [{"command": "ls"}]}}
    result = {"role": "user", "content": "", "extra": {"returncode": 1, "raw_output": ""}}
    said = messages()
    run = load(tmp_path, trajectory([*said[:2], typed, result, *said[2:]]))
    assert (outcomes(run), run.complete) == ([(SUBMIT, None)], True)


@pytest.mark.parametrize(
    ("status", "ending"),
    [
        ("Submitted", (False, False, True)),
        ("LimitsExceeded", (True, False, True)),
        ("RuntimeError", (False, True, True)),
        ("", (False, False, False)),
    ],
)
def test_how_it_ended(tmp_path, status, ending):
    run = load(tmp_path, trajectory(messages(), status))
    assert (run.exhausted, run.crashed, run.complete) == ending


def test_another_agent_that_is_told_of_it_stays_a_transcript(tmp_path):
    call = {"id": "a", "function": {"name": "search", "arguments": "{}"}}
    said = [{"role": "user", "content": SUBMIT}, {"role": "assistant", "tool_calls": [call]}]
    assert load(tmp_path, said).spans[0].dialect == "transcript"
