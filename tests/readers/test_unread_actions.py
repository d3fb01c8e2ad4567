"""A transcript whose actions are not read has an unknown path, and a plain chat has none."""

import pytest

import spangate
from tests.readers.samples import call, save
from tests.support import cli_json

FENCED = "I will look.\n```bash\nrm -rf build\n```"


def chat(*texts, system="Be brief."):
    roles = ("assistant", "user")
    turns = [
        text if isinstance(text, dict) else {"role": roles[number % 2], "content": text}
        for number, text in enumerate(texts)
    ]
    return [{"role": "system", "content": system}, {"role": "user", "content": "Go."}, *turns]


UNREAD = {
    "fence and listing": chat(FENCED, "total 8\ndrwxr-xr-x 2 root root 4096 src"),
    "fence and names": chat(FENCED, "README.md src"),
    "fence and nothing": chat(FENCED, ""),
    "fence and number": chat("```python\nprint(6 * 7)\n```", "42"),
    "fence and error": chat(FENCED, "rm: cannot remove 'build': Busy\n", system="Code is run."),
    "fence and promise": chat(FENCED, "Done", system="Each command will be executed for you."),
    "exit code": chat("rm -rf build", "exitcode: 0 (execution succeeded)"),
    "observation": chat("Thought: look\nAction: search[Paris]", "Observation 1: Paris is a city."),
    "unlabeled observation": chat("Action: click[Buy]", "[Back] Price: $3"),
    "own tags": chat("<delete_file><path>a</path></delete_file>", "[delete_file for 'a'] Result:"),
    "own tags and JSON": chat("<lookup>7</lookup>", '{"order": 7}'),
    "JSON": chat('{"do": "refund", "order": 7}', '{"refunded": true}'),
    "markup alone": chat('<function_calls><invoke name="refund"></invoke></function_calls>'),
    "ReAct alone": chat("Action: refund\nAction Input: 7"),
    "tagged result": chat("Refunding.", "<tool_response>done</tool_response>"),
    "result of no call": chat("Refunding.", {"role": "tool", "content": "done"}),
    "item": chat({"type": "shell_exec", "line": "rm -rf build"}, "Thanks."),
    "block": chat({"role": "assistant", "content": [{"type": "run", "line": "rm -rf build"}]}),
    "untyped block": chat({"role": "assistant", "content": [{"name": "rm", "arguments": "{}"}]}),
    "key": chat({"role": "assistant", "content": "Removing.", "action": "rm -rf build"}),
}
PLAIN = {
    "thanks": chat(FENCED, "Thanks, that worked!"),
    "question": chat(FENCED, "what does -rf do?"),
    "next request": chat(FENCED, "Now the same for Windows", "```bat\nrd /s build\n```"),
    "German": chat(FENCED, "Schön, und jetzt für Windows."),
    "Chinese": chat(FENCED, "好的，请再写一个。"),
    "pasted error": chat(FENCED, "I get this:\nrm: cannot remove 'build'"),
    "number": chat("Which order is it?", "1004"),
    "quoted markup": chat("Such models write `<tool_call>` before a call."),
    "thoughts": chat({"type": "reasoning", "summary": []}, "Hello.", "Hi."),
    "media": chat({"role": "assistant", "content": [{"type": "redacted_thinking"}]}),
    "calls and pasted output": chat(
        {"role": "assistant", "tool_calls": [call("c", "look")]},
        {"role": "tool", "tool_call_id": "c", "content": "a"},
        FENCED,
        "total 0",
    ),
}


@pytest.mark.parametrize("name", UNREAD)
def test_unread_actions_leave_the_path_unknown_with_a_notice(tmp_path, caplog, name):
    (run,) = spangate.load(save(tmp_path, UNREAD[name]))
    assert not run.path_known
    assert "file: a run's tool calls are unknown, as " in caplog.text


@pytest.mark.parametrize("name", PLAIN)
def test_a_plain_chat_has_a_known_path(tmp_path, caplog, name):
    (run,) = spangate.load(save(tmp_path, PLAIN[name]))
    assert run.path_known
    assert not caplog.text


def test_a_notice_names_a_few_files_and_counts_the_rest(tmp_path, caplog):
    for number in range(5):
        save(tmp_path, chat(FENCED, str(number)), f"{number}.json")
    spangate.load(tmp_path)
    named = [message.partition(": ")[0][-12:] for message in caplog.messages]
    assert [name[-6:] for name in named[:3]] == ["0.json", "1.json", "2.json"]
    assert named[3:] == ["2 more files"]


def test_a_run_with_unread_commands_does_not_pass_a_case_that_forbids_some(tmp_path):
    records = [
        {"case_id": name, "reward": 1, "messages": messages}
        for name, messages in (("agent", UNREAD["fence and nothing"]), ("chat", PLAIN["thanks"]))
    ]
    suite = save(tmp_path, {"defaults": {"forbidden": ["bash"]}}, "suite.json")
    cards = cli_json("eval", save(tmp_path, records), "--suite", suite)["runs"]
    found = {card["case_id"]: (card["passed"], card["tool_calls"]) for card in cards}
    assert found == {"agent": (None, None), "chat": (True, 0)}
