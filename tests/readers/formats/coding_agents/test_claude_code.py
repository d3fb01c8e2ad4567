"""Claude Code's session logs and stream-json.

The produced samples are from a scripted model. Each of its responses used 1,150 tokens of input,
1,000 of them cached, and 20 of output.
"""

import json
import shutil

import pytest

import spangate
from spangate.errors import InputError
from tests.readers.samples import PRODUCED, cards_of, lines, outcomes, produced_lines, save, usage

SESSION = PRODUCED / "claude-code-2.1.358"
STREAM = PRODUCED / "claude-code-stream"
SCRIPTED = [
    ("Bash", False),  # `exit 3`
    ("Bash", True),  # `grep` with no match, which Claude Code takes for no error
    ("Agent", True),
    ("Bash", True),  # the sub-agent's
    ("Write", False),  # not allowed
    ("Bash", False),  # `exit 4`, in the background
    ("Bash", True),
]


def user(content, **keys):
    return {"type": "user", "message": {"role": "user", "content": content}, **keys}


def reply(*blocks, id=None, model="claude-sonnet-4-5", tokens=10, **keys):
    content = [{"type": "text", "text": b} if isinstance(b, str) else b for b in blocks]
    used = {"input_tokens": 100, "output_tokens": tokens}
    message = {"id": id, "role": "assistant", "model": model, "content": content, "usage": used}
    return {"type": "assistant", "message": message, **keys}


def use(id, name="Bash", **arguments):
    return {"type": "tool_use", "id": id, "name": name, "input": arguments}


def result(id, content="", is_error=None, **keys):
    block = {"type": "tool_result", "tool_use_id": id, "content": content, "is_error": is_error}
    return user([block], **keys)


def session(*rows, id="s1"):
    return [
        {"sessionId": id, "uuid": f"u{n}", "parentUuid": f"u{n - 1}" if n else None}
        | {"timestamp": f"2027-01-01T10:00:{n:02}.000Z", **row}
        for n, row in enumerate(rows)
    ]


@pytest.fixture
def read(tmp_path):
    def read_one(*rows):
        (run,) = spangate.load(save(tmp_path, lines(session(*rows)), "log.jsonl"))
        return run

    return read_one


def callers(run):
    """The name of each sub-agent, with that of the span that started it."""
    names = {span.span_id: span.name for span in run.spans}
    return [(span.name, names[span.parent_id]) for span in run.spans if span.kind == "agent"]


def prompts(run):
    return [step.input for step in run.steps if step.kind == "user"]


def test_a_session_with_a_sub_agent_a_resumption_and_a_compaction():
    (run,) = spangate.load(SESSION / "session.jsonl")
    assert outcomes(run) == [*SCRIPTED, ("Bash", True)]
    assert usage(run) == (11, 11 * 1150, 11 * 20)
    assert prompts(run) == ["Fix it [c1]", "More [c2]", "Go [c6]"]
    assert callers(run) == [("general-purpose", "Agent")]
    assert (run.answer, run.complete, run.crashed) == ("After compaction.", True, False)
    denied = run.tool_calls[4]
    assert (denied.error_code, denied.resource) == ("PERMISSION_DENIED", "b.txt")


def test_the_cost_on_exit_counts_until_the_session_goes_on(tmp_path):
    rows = produced_lines("claude-code-2.1.358/session.jsonl")
    (ended,) = spangate.load(save(tmp_path, lines(rows)))
    (running,) = spangate.load(save(tmp_path, lines(rows[:-1])))
    assert (ended.recorded_cost, running.recorded_cost) == (pytest.approx(0.0141375), None)


@pytest.mark.parametrize(
    ("version", "model_calls"),
    [
        ("2.1.358", {"Fix it [c1]": [11], "Fork [c3]": [2, 1], "Err [c4]": [1]}),
        ("1.0.98", {"Fix it [c1a]": [9], "More [c2a]": [2]}),
        ("2.0.60", {"Fix it [c1b]": [12]}),
    ],
)
def test_a_folder_counts_each_response_once(version, model_calls):
    found = {}
    for run in spangate.load(PRODUCED / f"claude-code-{version}"):
        assert run.complete
        found.setdefault(run.goal, []).append(usage(run)[0])
    assert found == model_calls


def test_a_fork_without_its_original_keeps_what_it_copied(tmp_path):
    (run,) = spangate.load(shutil.copy(PRODUCED / "claude-code-1.0.98/resumed.jsonl", tmp_path))
    assert prompts(run) == ["Fix it [c1a]", "More [c2a]"]


def test_sessions_that_only_share_made_up_ids_are_no_forks(tmp_path):
    for name in "ab":
        rows = session(user(f"Do {name}"), reply(use(name, command=name)), id=name)
        save(tmp_path, lines(rows), f"{name}.jsonl")
    assert [len(run.steps) for run in spangate.load(tmp_path)] == [3, 3]


def test_lines_that_say_where_they_were_copied_from_are_skipped(read):
    origin = {"forkedFrom": {"sessionId": "s0"}}
    run = read(user("Old", **origin), reply("Old", **origin), user("New"), reply("Done"))
    assert (prompts(run), usage(run)[0]) == (["New"], 1)


def test_a_sub_agent_without_a_prompt_is_found_by_its_id():
    (run,) = spangate.load(PRODUCED / "claude-code-2.0.60")
    assert callers(run) == [("sub-agent", "Claude Code"), ("general-purpose", "Task")]


def test_a_missing_sub_agent_leaves_the_run_incomplete(tmp_path, caplog):
    (run,) = spangate.load(shutil.copy(SESSION / "session.jsonl", tmp_path))
    assert run.gaps == ["the log of one of its sub-agents is not beside it"]
    assert "incomplete" in caplog.text


def test_a_sub_agents_file_alone_is_a_run():
    (run,) = spangate.load(next(SESSION.glob("*/subagents/*.jsonl")))
    assert (run.goal, outcomes(run), run.answer) == (
        "Count lines [csub]",
        [("Bash", True)],
        "One line.",
    )


def test_a_session_id_leads_to_no_other_folder(tmp_path):
    shutil.copytree(next(SESSION.glob("*/subagents")), tmp_path / "subagents")
    (tmp_path / "logs").mkdir()
    rows = session(user("Hi"), reply("Hello"), id="..")
    (run,) = spangate.load(save(tmp_path / "logs", lines(rows)))
    assert outcomes(run) == []


def test_sub_agents_that_work_at_once_keep_their_own_steps(read):
    side = {"isSidechain": True}
    run = read(
        user("Go"),
        reply(*(use(n, "Task", prompt=n, subagent_type=f"{n}-agent") for n in "ab")),
        user("b", parentUuid=None, **side),
        user("a", parentUuid=None, **side),
        reply("From b", parentUuid="u2", **side),
        reply("From a", parentUuid="u3", **side),
        result("a"),
        result("b"),
        reply("Done"),
    )
    answers = {span.name: span.output for span in run.spans if span.kind == "agent"}
    assert answers == {"a-agent": "From a", "b-agent": "From b"}
    assert (run.answer, run.complete) == ("Done", True)


def test_a_response_in_several_lines_counts_once_with_its_last_usage(read):
    run = read(
        user("Go"),
        reply(use("a"), id="m", tokens=1),
        result("a"),
        reply(use("a"), use("b"), id="m", tokens=50),
        reply(use("c"), id="n", uuid="u3"),  # a line that is written again
    )
    assert (usage(run), outcomes(run)) == ((1, 100, 50), [("Bash", True), ("Bash", None)])


def test_only_what_the_user_said_is_a_prompt(read):
    def command(name, arguments=""):
        return user(f"<command-name>{name}</command-name><command-args>{arguments}</command-args>")

    opened = {"type": "text", "text": "<ide_opened_file>a.py</ide_opened_file>"}
    queued = {"type": "queued_command", "prompt": "Also b"}
    run = read(
        command("/model"),
        user("<local-command-stdout>Set</local-command-stdout>"),
        user("<bash-input>ls</bash-input>"),
        command("/review", "a < b"),
        user("The text of the command", isMeta=True),
        reply("Fine"),
        user([opened, {"type": "text", "text": "Fix a"}]),
        {"type": "attachment", "attachment": queued},
        reply("Done"),
        command("/exit"),
    )
    assert prompts(run) == ["/review a < b", "Fix a", "Also b"]


@pytest.mark.parametrize(
    ("line", "ok", "code"),
    [
        (result("a", "Error: a line of a log"), True, None),
        (result("a", '{"exit_code": 1}'), True, None),
        (result("a", "Exit code 2\nboom", True), False, "INTERNAL"),
        (result("a", "The user doesn't want to proceed.", True), False, "PERMISSION_DENIED"),
        (result("a", "No", True, toolDenialKind="permission-rule"), False, "PERMISSION_DENIED"),
        (result("a", "[Request interrupted by user for tool use]", True), False, "CANCELLED"),
        (result("a", "half", toolUseResult={"interrupted": True}), False, "CANCELLED"),
        (result("a", "Started", toolUseResult={"backgroundTaskId": "b1"}), None, None),
        (result("a", "Command running in background with ID: b1"), None, None),
    ],
)
def test_how_a_command_ended(read, line, ok, code):
    (call,) = read(user("Go"), reply(use("a", command="make")), line).tool_calls
    assert (call.ok, call.error_code) == (ok, code)


@pytest.mark.parametrize(
    ("output", "ok"),
    [
        ("<exit_code>0</exit_code>", True),
        ("<exit_code>1</exit_code>", False),
        ("<stdout><exit_code>0</exit_code></stdout>", None),
    ],
)
def test_a_poll_ends_a_command_in_the_background(read, output, ok):
    run = read(
        user("Go"),
        reply(use("a", command="pytest")),
        result("a", toolUseResult={"backgroundTaskId": "b1"}),
        reply(use("p", "TaskOutput", task_id="b1")),
        result("p", f"<status>x</status>\n{output}"),
    )
    assert outcomes(run) == [("Bash", ok), ("TaskOutput", True)]


def test_results_lose_their_wrapper_and_their_images(read):
    image = {"type": "image", "source": {"data": "AAAA"}}
    run = read(
        user("Go"),
        reply(use("a", "Edit"), use("b", "Read")),
        result("a", "<tool_use_error>Read it first.</tool_use_error>", True),
        result("b", [image]),
    )
    assert run.tool_calls[0].error_message == "Read it first."
    assert run.tool_calls[1].output == [{"type": "image"}]


def test_an_api_error_ends_the_run_only_if_nothing_follows(read):
    error = reply("API Error: 529 Overloaded", model="<synthetic>", isApiErrorMessage=True)
    filler = reply("No response requested.", model="<synthetic>")
    assert read(user("Go"), error, filler).crashed
    run = read(user("Go"), error, reply("Done"), filler)
    assert (run.crashed, run.answer, run.labels["model"]) == (False, "Done", "claude-sonnet-4-5")


@pytest.mark.parametrize(
    "line", [reply({"type": "action", "run": "rm"}), reply("x") | {"type": "act"}]
)
def test_an_unknown_kind_of_action_makes_the_path_unknown(read, line):
    assert not read(user("Go"), reply("Hi"), line).path_known


def test_what_is_missing_makes_a_run_incomplete(read, tmp_path):
    assert read(user("Go")).gaps == ["it has no response from a model"]
    assert not read(user("Go"), reply("Hi"), result("gone")).complete
    cut = lines(session(user("Go"), reply("Hi"), reply(use("a"))))[:-30]
    (run,) = spangate.load(save(tmp_path, cut))
    assert run.gaps == ["its last line is cut off"]


def test_a_log_that_only_resembles_it_is_refused(read):
    with pytest.raises(InputError, match=r"log\.jsonl:2: not a valid Claude Code line"):
        read(user("Go"), {"type": "assistant", "message": {"parts": [{"text": "Hi"}]}})


def test_bookkeeping_may_have_any_keys(read):
    assert read(user("Go"), reply("Hi"), {"type": "new-line", "timestamp": 5}).complete


def test_a_session_that_has_grown_is_still_one_run(tmp_path):
    rows = session(user("Go"), reply(use("a")), result("a"), reply("Done"))
    save(tmp_path, lines(rows[:2]), "earlier.jsonl")
    save(tmp_path, lines(rows), "later.jsonl")
    (run,) = spangate.load(tmp_path)
    assert (outcomes(run), run.answer) == ([("Bash", True)], "Done")


def test_sessions_in_one_file_stay_apart(tmp_path):
    rows = [row for id in "ab" for row in session(user("Go"), reply(id), id=id)]
    assert sorted(run.answer for run in spangate.load(save(tmp_path, lines(rows)))) == ["a", "b"]


def test_a_stream():
    (run,) = spangate.load(STREAM / "2.1.358.jsonl")
    assert (outcomes(run), run.answer, run.complete) == (SCRIPTED, "All done.", True)
    assert callers(run) == [("general-purpose", "Agent")]


@pytest.mark.parametrize(
    ("name", "input_tokens", "output_tokens", "cost"),
    [
        ("2.1.358.jsonl", 8 * 1150, 8 * 20, 0.0087),  # with a response that is not printed
        ("2.1.358-resumed.jsonl", 2 * 1150, 2 * 20, None),  # its cost includes the stream above
        ("2.1.358.json", 2 * 1150, 2 * 20, 0.002175),
        ("1.0.98.jsonl", 8 * 1150, None, 0.0126875),  # its result has only the last usage
    ],
)
def test_a_streams_totals(name, input_tokens, output_tokens, cost):
    (run,), (card,) = spangate.load(STREAM / name), cards_of(STREAM / name)
    assert (card.input_tokens, card.output_tokens) == (input_tokens, output_tokens)
    assert run.recorded_cost == cost


def test_a_result_alone_has_no_path():
    (run,) = spangate.load(STREAM / "2.1.358.json")
    assert (run.path_known, run.answer) == (False, "Json done.")


def test_how_a_stream_ends(tmp_path):
    *rows, last = produced_lines("claude-code-stream/2.1.358-resumed.jsonl")

    def end(*results):
        (run,) = spangate.load(save(tmp_path, json.dumps([*rows, *results])))
        return run.complete, run.crashed, run.exhausted

    assert end(last) == (True, False, False)
    assert end() == (False, False, False)
    assert end(last | {"subtype": "error_max_turns", "is_error": True}) == (True, False, True)
    assert end(last | {"subtype": "error_during_execution"}) == (True, True, False)
    (failed,) = spangate.load(STREAM / "2.1.358-api-error.jsonl")
    assert (failed.crashed, failed.answer) == (True, None)
