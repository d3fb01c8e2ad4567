"""OpenHands' events in both forms: as a list, in an evaluation's row, and in a folder."""

import pytest

import spangate
from spangate.errors import InputError
from tests.readers.samples import call, lines, produced, save

SDK_FILES = produced("openhands-sdk-1.58.2")  # by their paths
SDK_EVENTS = [event for name, event in SDK_FILES.items() if name.startswith("events")]
TASK = {"source": "user", "action": "message", "args": {"content": "Fix it."}}


def action(kind, response=None, name="execute_bash", call_id="a", **args):
    event = {"source": "agent", "action": kind, "args": args}
    if response:
        reply = {"message": {"tool_calls": [call(call_id, name, **args)]}}
        usage = {"prompt_tokens": 100, "completion_tokens": 10}
        whole = {"id": response, "model": "gpt-4o", "usage": usage, "choices": [reply]}
        metadata = {"function_name": name, "tool_call_id": call_id, "model_response": whole}
        event["tool_call_metadata"] = metadata
    return event


def observation(cause, content="", kind="run", **extras):
    event = {"source": "agent", "observation": kind, "content": content, "extras": extras}
    return event | {"cause": cause}


def numbered(*events):
    return [
        {"id": number, "timestamp": f"2027-01-31T09:30:{number:02}", **event}
        for number, event in enumerate((TASK, *events))
    ]


EVENTS = numbered(
    action("run", "r1", command="ls"),
    observation(1, "Error: a file's name", metadata={"exit_code": 0}),
    action("run", "r1", call_id="b", command="make"),
    observation(3, metadata={"exit_code": 2}),
    action("edit", "r2", "str_replace_editor", command="insert", path="a.py"),
    observation(5, "ERROR:\nInvalid `insert_line`", "edit"),
    observation(None, "The response was rejected.", "error"),
    action("finish", "r3", "finish", final_thought="Fixed."),
)
METRICS = {"accumulated_cost": 0.5, "accumulated_token_usage": {"prompt_tokens": 450}}
ROW = {"instruction": "Fix it.", "test_result": {}, "history": EVENTS}
ROWS = [
    ROW | {"instance_id": "a", "report": {"resolved": True}, "metrics": METRICS},
    ROW | {"instance_id": "b", "error": "RuntimeError: Agent reached maximum iteration"},
    ROW | {"instance_id": "c", "error": "The sandbox did not start", "history": None},
]


def load(tmp_path, content):
    (run,) = spangate.load(save(tmp_path, content))
    return run


def outcomes(run):
    return [(made.name, made.ok) for made in run.tool_calls]


def input_tokens(run, kind="model"):
    return [span.input_tokens for span in run.spans if span.kind == kind]


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        save(folder, content, name)


def test_a_response_counts_once_and_stated_failures_decide(tmp_path):
    run = load(tmp_path, EVENTS)
    assert [ok for _, ok in outcomes(run)] == [True, False, False, None]
    assert input_tokens(run) == [100] * 3
    assert (run.goal, run.answer, run.tool_calls[2].resource) == ("Fix it.", "Fixed.", "a.py")
    assert run.tool_calls[0].end_ns - run.tool_calls[0].start_ns == 10**9


@pytest.mark.parametrize("command", ["view", "str_replace"])
def test_errors_in_a_files_text_are_data(tmp_path, command):
    text = "The file errors.py has been edited.\n1 raise Error('failed')"
    edit = action("edit", "r1", "str_replace_editor", command=command, path="errors.py")
    (made,) = load(tmp_path, numbered(edit, observation(1, text, "edit"))).tool_calls
    assert (made.ok, made.output) == (True, text)


def test_actions_from_before_function_calls(tmp_path):
    pairs = [
        [TASK, observation(None, kind="null")],
        [action("run", command="make"), observation(None, exit_code=1)],
        [action("teleport", to="prod"), observation(None, "There.", "teleport")],
    ]
    run = load(tmp_path, {"instance_id": "a", "history": pairs})
    assert outcomes(run) == [("execute_bash", False), ("teleport", True)]


@pytest.mark.parametrize(("codes", "oks"), [([-1], [None]), ([-1, -1, 1], [False, None, True])])
def test_a_running_command_ends_as_a_later_wait_says(tmp_path, codes, oks):
    events = []
    for number, code in enumerate(codes):
        events.append(action("run", f"r{number}", command="" if number else "pytest"))
        events.append(observation(len(events), metadata={"exit_code": code}))
    assert [ok for _, ok in outcomes(load(tmp_path, numbered(*events)))] == oks


@pytest.mark.parametrize(("decision", "ok"), [("confirmed", True), ("rejected", False)])
def test_an_action_that_awaited_the_user_counts_once(tmp_path, decision, ok):
    states = ("awaiting_confirmation", decision)
    asked = [action("run", "r1", command="rm a", confirmation_state=state) for state in states]
    run = load(tmp_path, numbered(*asked, observation(2, exit_code=0)))
    assert (outcomes(run), input_tokens(run)) == ([("execute_bash", ok)], [100])


def test_a_delegate_is_a_sub_agent_and_the_users_commands_are_no_calls(tmp_path):
    events = numbered(
        action("delegate", agent="Browser"),
        action("browse", url="https://example.com"),
        action("finish", outputs={"content": "Seen."}),
        observation(1, "Seen.", "delegate"),
        action("run", command="ls") | {"source": "user"},
        observation(5, exit_code=0) | {"source": "user"},
        action("message", content="It is up."),
    )
    run = load(tmp_path, events)
    assert [span.name for span in run.spans if span.kind == "agent"] == ["Browser"]
    assert [name for name, _ in outcomes(run)] == ["delegate", "browse"]
    assert (run.answer, run.complete) == ("It is up.", True)


def test_rows(tmp_path):
    a, b, c = sorted(spangate.load(save(tmp_path, lines(ROWS))), key=lambda run: run.case_id)
    assert (a.spans[0].attributes["spangate.passed"], a.recorded_cost) == (True, 0.5)
    assert input_tokens(a, "usage") == [450]  # more than its events show
    assert (b.exhausted, b.crashed) == (True, False)
    assert (c.crashed, c.path_known, c.goal) == (True, False, "Fix it.")


def test_events_that_are_sent_again_count_once(tmp_path):
    run = load(tmp_path, [*EVENTS[:5], *EVENTS])
    assert [step.kind for step in run.steps] == [step.kind for step in load(tmp_path, EVENTS).steps]


def test_a_conversation_that_has_grown_is_one_run(tmp_path):
    early, late = save(tmp_path, EVENTS[:3], "early"), save(tmp_path, EVENTS, "late")
    (run,) = spangate.load(early, late)
    assert len(run.tool_calls) == 4


@pytest.mark.parametrize(
    "content",
    [
        lines(EVENTS)[:-20],
        [*EVENTS, {"id": "x", "source": "agent", "timestamp": "", "kind": "TeleportEvent"}],
        [*EVENTS, {"id": 30, **observation(29, exit_code=0)}],
    ],
    ids=["cut off", "unknown kind", "result with no action"],
)
def test_what_is_not_read_leaves_the_run_incomplete(tmp_path, content):
    assert not load(tmp_path, content).complete


def test_a_folder_of_version_0(tmp_path):
    events = numbered(*[action("message", content=str(number)) for number in range(11)])
    files = {f"events/{event['id']}.json": event for event in events}
    write_files(tmp_path, files | {"event_cache/0-5.json": events[:5]})
    (run,) = spangate.load(tmp_path)
    assert (len(run.steps), run.answer) == (12, "10")
    with pytest.raises(InputError, match="Name its folder"):
        list(spangate.load(tmp_path / "events" / "3.json"))


def test_a_folder_that_the_sdk_wrote(tmp_path):
    write_files(tmp_path, SDK_FILES)
    (run,) = spangate.load(tmp_path)
    assert [(made.input.get("command", made.name), made.ok) for made in run.tool_calls] == [
        ("echo hello", True),
        ("cat missing.txt", False),
        ("create", True),
        ("str_replace", False),
        ("no_such_tool", False),
        ("sleep 3; false", False),
        ("", True),
        ("task", True),
        ("rm a.py", True),
        ("finish", True),
    ]
    assert input_tokens(run) == [100] * 10
    assert [span.name for span in run.spans if span.kind == "agent"] == ["helper"]
    assert (run.goal, run.answer, run.complete) == ("Tidy up.", "All done.", True)
    assert (run.recorded_cost, run.tool_calls[2].resource) == (pytest.approx(0.00325), "a.py")


def test_the_sdks_events_alone_lack_usage_and_sub_agents(tmp_path):
    run = load(tmp_path, SDK_EVENTS)
    assert (len(run.tool_calls), set(input_tokens(run)), run.complete) == (9, {None}, False)


@pytest.mark.parametrize(("extras", "ok"), [({}, None), ({"exit_code": 0}, True)])
def test_a_command_has_passed_only_by_its_exit_code(tmp_path, extras, ok):
    events = numbered(action("run", command="make"), observation(1, "It broke.", **extras))
    assert outcomes(load(tmp_path, events)) == [("execute_bash", ok)]
