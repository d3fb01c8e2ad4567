"""`eval`, `show`, `explain` and `compare` as a user runs them."""

import json
import subprocess
import sys

import pytest

from tests.support import CAPTURES, cli, cli_json

TRACE = CAPTURES / "pydantic-ai" / "trace.otlp.jsonl"
CARD = """run_id case_id trial complete success success_source passed path_ok total_steps
model_calls tool_calls failed_tool_calls input_tokens cached_tokens output_tokens cost_usd
duration_s findings first_deviation node_count steps_efficiency tool_success_rate loops_detected
loop_nodes failure_attribution has_memory_recall has_reflection has_conflict_correction
has_code_execution"""


def chats(folder, *tools):
    """A transcript a tool, of which only the first earns its reward."""
    records = [
        {
            "task_id": 1,
            "trial": trial,
            "reward": float(trial == 0),
            "traj": [
                {"role": "user", "content": "Go"},
                {
                    "role": "assistant",
                    "tool_calls": [{"id": "1", "function": {"name": tool, "arguments": "{}"}}],
                },
                {"role": "tool", "tool_call_id": "1", "content": "ok"},
                {"role": "assistant", "content": tool},
            ],
        }
        for trial, tool in enumerate(tools)
    ]
    (folder / "chats.json").write_text(json.dumps(records))
    return folder / "chats.json"


def test_eval_json_has_the_documented_keys():
    result = cli_json("eval", TRACE)
    assert result["schema"] == 1
    assert set(CARD.split()) <= result["runs"][0].keys()
    assert result["runs"][0]["findings"][0]["layer"] == "tool"


def test_eval_text_puts_the_result_first_and_fits_a_screen(tmp_path):
    lines = cli("eval", chats(tmp_path, *"abcdefgh")).stdout.splitlines()
    assert lines[0] == "8 runs of 1 case: 1 passed, 7 failed"
    assert len(lines) <= 24


def test_the_minimum_pass_rate_decides_the_exit_code(tmp_path):
    file = chats(tmp_path, "a", "b")
    codes = [cli("eval", file, "--min-pass-rate", least).returncode for least in (0.5, 0.51)]
    assert codes == [0, 4]
    assert cli("eval", TRACE, "--min-pass-rate", 0.1).returncode == 4  # unknown is no pass


def test_show_marks_the_same_first_deviation_as_eval(tmp_path):
    file = chats(tmp_path, "pay", "cancel")
    card = cli_json("eval", file)["runs"][1]
    assert card["first_deviation"]["code"] == "planning.diverged"
    shown = cli_json("show", file, card["run_id"])
    assert shown["card"] == card
    assert shown["steps"][card["first_deviation"]["step"] - 1]["name"] == "cancel"
    assert "First deviation at step 3" in cli("show", file, card["run_id"]).stdout


def test_users_text_does_not_drive_the_terminal(tmp_path):
    file = chats(tmp_path, "ok", "\x1b]0;title\x07[red]\u202e")
    run_id = cli_json("eval", file)["runs"][1]["run_id"]
    for done in (
        cli("eval", file),
        cli("show", file, run_id),
        cli("compare", file, "--by", "trial"),
    ):
        assert done.returncode == 0
        assert not {"\x1b", "\x07", "\u202e"} & set(done.stdout)
    assert r"\x1b]0;title\x07[red]" in cli("show", file, run_id).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["eval", "absent.json"], "absent.json"),
        (["eval", "empty.json"], "empty.json"),
        (["eval", "cut.json"], "cut.json"),
        (["eval", "other.json"], "other.json"),
        (["eval", TRACE, "--suit", "x"], "--suite"),
        (["eval", TRACE, "--suite", "other.json"], "other.json:1: unknown key `hello`"),
        (["eval"], "SRC"),
        (["evaluate"], "No such command"),
        (["show", TRACE, "nope"], "nope"),
        (["explain", "planning.lop"], "Did you mean planning.loop"),
    ],
)
def test_bad_input_exits_3_without_a_traceback(tmp_path, arguments, message):
    files = {"empty": "", "cut": TRACE.read_text("utf-8")[:300], "other": '{"hello": 1}'}
    for name, text in files.items():
        (tmp_path / f"{name}.json").write_text(text)
    done = cli(*arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (3, "")
    assert done.stderr.startswith("error: ")
    assert message in done.stderr


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "spangate", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"msgspec", "pyarrow", "duckdb", "scipy", "opentelemetry", "yaml", "rich"}


@pytest.mark.parametrize(
    "arguments",
    [
        ["eval", TRACE, "--min-pass-rate"],
        ["run", "suite.yaml", "--min-pass-rate"],
        ["run", "suite.yaml", "--timeout"],
        ["prune", "runs", "--full-days"],
    ],
)
def test_nan_does_not_switch_a_limit_off(tmp_path, arguments):
    done = cli(*arguments, "nan", cwd=tmp_path)
    assert done.returncode == 3
    assert "nan is not a number" in done.stderr
