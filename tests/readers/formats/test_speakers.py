"""Chats between named agents: who is an agent, who a terminal, and when calls may be missing."""

import pytest

import spangate
from tests.readers.samples import lines, produced, save, spans_of
from tests.support import cli_json

CODE = "Run this:\n```sh\nrm -rf data\n```"


def named(*said):
    turns = [("Manager", "Tidy up."), *said]
    return [{"role": "user", "name": name, "content": text} for name, text in turns]


def as_roles(messages):
    return [{"role": f"{each['name']} (thought)", "content": each["content"]} for each in messages]


def as_speakers(messages):
    return [{"speaker": each["name"], "content": each["content"]} for each in messages]


def load(tmp_path, content):
    (run,) = spangate.load(save(tmp_path, content))
    return run


@pytest.mark.parametrize("name", ["autogen-0.7.5", "ag2-0.9.9"])
def test_what_autogen_and_ag2_wrote(tmp_path, name):
    run = load(tmp_path, produced(name))
    assert [(call.name, call.input, call.ok) for call in run.tool_calls] == [
        ("lookup", {"key": "a"}, True),
        ("lookup", {"key": "b"}, False),
        ("bash", {"command": "cat missing.txt"}, False),
        ("python", {"code": "print(42)"}, True),
    ]
    tokens = [span.input_tokens for span in run.spans if span.kind == "model"]
    assert tokens == [100 if name.startswith("autogen") else None] * 4
    assert (run.goal, run.answer, run.path_known) == ("Find the number.", "It is 42.", True)


@pytest.mark.parametrize("form", [list, as_roles, as_speakers])
@pytest.mark.parametrize("layout", [list, lines, lambda said: {"messages": said}])
@pytest.mark.parametrize(
    ("output", "ok"),
    [
        ("exitcode: 0 (execution succeeded)\nCode output: gone", True),
        ("exitcode: 1 (execution failed)\nCode output: gone", False),
        ("The script ran, then exited with Unix exit code: 2\nIts output was:\ngone", False),
        ("gone", None),
    ],
)
def test_code_that_a_terminal_ran_is_a_call(tmp_path, form, layout, output, ok):
    run = load(tmp_path, layout(form(named(("Coder", CODE), ("Computer_terminal", output)))))
    (call,) = run.tool_calls
    assert (call.name, call.input, call.ok) == ("bash", {"command": "rm -rf data"}, ok)
    assert call.output == "gone"
    assert [step.kind for step in run.steps] == ["user", "model", "tool"]


@pytest.mark.parametrize(
    ("reply", "passed"), [(("Terminal", "exitcode: 0"), False), (("Critic", "Good."), None)]
)
def test_forbidden_code_never_passes(tmp_path, reply, passed):
    said = named(("Coder", CODE), reply, ("Coder", "```python\nprint(1)\n```"))
    suite = {"cases": [{"id": "a", "goal": "Tidy up.", "forbidden": ["bash"]}]}
    record = {"question_ID": "a", "is_correct": True, "history": said}
    paths = save(tmp_path, record), "--suite", save(tmp_path, suite, "suite.yaml")
    (card,) = cli_json("eval", *paths)["runs"]
    assert card["passed"] is passed


def test_of_several_blocks_it_is_unknown_which_failed(tmp_path):
    run = load(tmp_path, named(("Coder", f"{CODE}\n{CODE}"), ("Terminal", "exitcode: 1")))
    assert [call.ok for call in run.tool_calls] == [None, False]


@pytest.mark.parametrize(
    "said",
    [
        [("Expert", "I looked it up."), ("Terminal", "There is no code for me to execute.")],
        [("Coder", CODE), ("Terminal", "exitcode: 0"), ("WebSurfer", "I clicked 'Buy'.")],
        [("Coder", CODE), ("Coder", "exitcode: 0 (execution succeeded)")],
        [("Coder", "Run it again."), ("Terminal", "exitcode: 0")],
    ],
    ids=["only words", "a browser", "an invented result", "unseen code"],
)
def test_calls_may_be_missing(tmp_path, said):
    assert not load(tmp_path, named(*said)).path_known


def test_labels_of_mistakes_change_nothing(tmp_path):
    record = {"question": "Why?", "is_corrected": False, "history": named(("Coder", "Because."))}
    labels = {"mistake_agent": "Coder", "mistake_step": "1", "mistake_reason": "It guessed."}
    assert spans_of(save(tmp_path, record | labels)) == spans_of(save(tmp_path, record))


def test_a_record_keeps_its_labels(tmp_path):
    record = {"model": "gpt-4o", "messages": as_speakers(named(("Coder", "Done.")))}
    assert load(tmp_path, record).labels["model"] == "gpt-4o"


def test_a_person_with_a_name_is_still_the_user(tmp_path):
    said = [
        {"role": "user", "name": "ann", "content": "Hi."},
        {"role": "assistant", "name": "shop", "content": "Hello."},
        {"role": "user", "name": "bob", "content": "Hi too."},
    ]
    run = load(tmp_path, {"history": said, "is_correct": True})
    assert ([step.kind for step in run.steps], run.path_known) == (["user", "model", "user"], True)


def test_a_shell_tool_that_only_returned_has_not_passed(tmp_path):
    asked = [{"id": "a", "name": "bash", "arguments": '{"command": "make"}'}]
    returned = [{"call_id": "a", "content": "It broke.", "is_error": False}]
    said = {"TextMessage": "Go.", "ToolCallRequestEvent": asked, "ToolCallExecutionEvent": returned}
    messages = [
        {"source": "Coder", "models_usage": None, "type": kind, "content": content}
        for kind, content in said.items()
    ]
    assert [call.ok for call in load(tmp_path, messages).tool_calls] == [None]
