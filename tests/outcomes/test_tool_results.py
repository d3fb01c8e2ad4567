"""What a tool's result says about its call, for each kind of tool."""

import io
import subprocess
import sys
from concurrent.futures import Future

import pytest
import requests
from hypothesis import given, settings
from hypothesis import strategies as st

from spangate.jsonutil import dump
from spangate.outcomes import (
    read_approval,
    record_logged_result,
    record_result,
)
from spangate.redaction import to_jsonable
from spangate.trajectory import Span

LOG = "compiling and running ...\n" * 10


def read(result, name="act", flag=None, given=None, **declared):
    call = Span("", "", kind="tool", name=name, input_json=dump(given or {}), **declared)
    record_result(call, to_jsonable(result), flag)
    return call


def finished(code, out=""):
    return subprocess.CompletedProcess([], code, out, "")


def response(body):
    answer = requests.Response()
    answer.status_code, answer.raw = 200, io.BytesIO(body)
    assert answer.content == body
    return answer


ERRORS = [
    {"error": "boom"},
    {"error": {"code": 5, "message": "boom"}},
    {"error": True, "message": "boom"},
    {"order": 7, "error": "boom"},
    {"errors": [{"message": "boom"}], "data": None},
    {"isError": True, "content": [{"type": "text", "text": "boom"}]},
    {"status": "error", "error_message": "boom"},
    {"ok": False, "reason": "boom"},
    {"statusCode": 500, "body": "boom"},
    {"exit_code": 2, "stdout": "", "stderr": "boom", "took_ms": 4},
    {"result": "Error: boom"},
    [{"type": "text", "text": "Error: boom"}],
    '{"error": "boom"}',
    "{'error': 'boom', 'retry': None}",
    "Error: boom",
    "ValueError: boom",
    "Error executing tool pay: boom",
    "Error code: 429 - boom",
    "Exit code 1\nboom",
    "HTTP 503 boom",
    "404 Not Found: boom",
    "Failed to connect: boom timed out",
    "查询失败：boom",
]
DATA = [
    None,
    "",
    False,
    {"error": None, "data": 1},
    {"error": ""},
    {"error": 0.03},
    {"errors": 0, "failed": 0},
    {"status": "failed"},
    {"status": "failed", "job": 7},
    {"job": 7, "status": "failed", "error": "out of memory"},
    {"job": 7, "exit_code": 1, "owner": "data"},
    {"code": 415, "city": "San Francisco"},
    {"log": {"error": "old"}},
    [{"error": "a row of a log"}],
    "Error rates are down",
    "Failed jobs: 0",
    "ERROR: disk full\nINFO: retrying",
    "Failed to print labels since Monday",
    "404 Main Street",
    'Traceback (most recent call last):\n  File "a.py"\nKeyError: 1',
    "{not json",
]


@pytest.mark.parametrize("result", ERRORS)
@pytest.mark.parametrize("declared", [{}, {"access": "reads"}, {"access": "writes"}])
def test_a_result_that_is_an_error_fails_any_call(result, declared):
    call = read(result, **declared)
    assert call.ok is False
    assert "boom" in call.error_message


@pytest.mark.parametrize("result", DATA)
def test_what_a_call_fetched_is_data(result):
    assert read(result, access="reads").ok is True
    assert read(result, "get_job").ok is True


def test_a_flag_to_the_contrary_makes_an_error_text_data_unless_the_tool_writes():
    text = "ERROR: disk is 97% full"
    assert [read(text, name, False).ok for name in ("lookup", "journal")] == [True, True]
    assert read(text, "save", False).ok is None
    assert read(text, flag=False, access="writes").ok is False
    assert read({"exit_code": 1, "output": ""}, flag=False).ok is False
    assert read("all is well", "lookup", True).ok is False


@pytest.mark.parametrize(
    "result",
    [
        False,
        (False, "no funds"),
        "false",
        "(False, 'no funds')",
        {"id": "R1", "status": "failed"},
        {"id": "R1", "success": False},
        {"data": {"error": "gone"}, "ok": True},
        "Refund failed: card declined",
        "Could not reach the bank",
        finished(1),
        response(b'{"ok": false}'),
    ],
)
def test_a_write_that_reports_failure_has_failed(result):
    assert read(result, access="writes").ok is False
    assert read(result, "refund").ok is not True


@pytest.mark.parametrize(
    "result",
    [
        "Insufficient funds",
        "The refund was not processed.",
        "Order is already closed",
        "<html><title>502 Bad Gateway</title>",
        "Working...\nfatal: no route",
        "To origin\nerror: failed to push some refs\nhint: pull first",
        {"data": {"cancel": {"userErrors": [{"message": "Too late"}]}}},
        "UPDATE 0",
        "<?xml version='1.0'?>\n<s:Envelope><s:Body><s:Fault>No</s:Fault>",
        "deployment configured (dry run)",
        Future(),
        finished(None),
        {"bob": (550, b"No mailbox")},
        "<!DOCTYPE html>\n<p>Please log in.</p>\n</html>",
        -1,
        (1, "", "boom"),
        {"refunded": False, "id": 1, "amount": 2},
        {"accepted": False},
        {"status": "declined", "id": 3},
        {"detail": "Not found"},
        {"rows_affected": 0},
        {"ResponseMetadata": {"HTTPStatusCode": 400}},
        {"results": [{"id": 1, "ok": True}, {"id": 2, "ok": False}]},
    ],
)
def test_a_hint_of_failure_leaves_a_write_unknown(result):
    assert read(result, "refund", access="writes").ok is None


@pytest.mark.parametrize(
    "result",
    [
        None,
        True,
        404,
        "ok",
        "Refund R-17 issued. Do not reply to this message.",
        "Saved with no errors",
        "Wrote 12 lines to src/errors.py",
        "Created ticket: Login failed on Monday",
        {"id": 1, "title": "Login failed on Monday", "archived": False, "status": "cancelled"},
        {"ok": True, "error": None, "warnings": []},
        finished(0),
    ],
)
def test_a_write_that_worked(result):
    assert read(result, access="writes", given={"title": "Login failed on Monday"}).ok is True


def test_a_write_may_report_the_state_that_it_was_asked_for():
    assert read({"id": 1, "status": "rejected"}, "reject_claim", access="writes").ok is True
    assert read({"status": "rejected"}, access="writes", given={"choice": "reject"}).ok is True
    asked = {"status": "failed"}
    assert read({"id": 1, "status": "failed"}, access="writes", given=asked).ok is True


PASSES = [
    True,
    0,
    (0, "out", "err"),
    (True, "fine"),
    finished(0),
    {"passed": True},
    {"passed": 3, "failed": 0},
    "True",
    "exit code: 0",
    "3 passed",
    "ERROR:root:as expected\n.\nRan 1 test in 0.1s\n\nOK",
    LOG + "\x1b[32m===== 3 passed, 1 warning in 0.12s =====\x1b[0m",
    {"stdout": "", "stderr": "Ran 4 tests in 0.001s\n\nOK\n"},
    LOG + "test result: ok. 5 passed; 0 failed; 0 ignored; 0 filtered out; finished in 0.00s",
    "?   \tm/cmd\t[no test files]\nok  \tm/parse\t0.01s",
    "  ✓ reports 2 errors\nTest Suites: 1 passed, 1 total\nTests:       4 passed, 4 total",
    " Test Files  1 passed (1)\n      Tests  2 passed (2)",
    "  5 passing (12ms)",
    "# pass 3\n# fail 0",
    "6 examples, 0 failures",
    "[INFO] Tests run: 6, Failures: 0, Errors: 0, Skipped: 0\n[INFO] BUILD SUCCESS",
    "Passed!  - Failed:     0, Passed:     5, Skipped:     0, Total:     5",
    "100% tests passed, 0 tests failed out of 3",
    "OK (3 tests, 5 assertions)",
    "All checks passed!",
    {"content": [{"type": "text", "text": "2 passed in 0.1s"}]},
]
FAILURES = [
    False,
    1,
    (1, "out", "err"),
    {"rc": 1},
    {"status": "failed"},
    {"passed": 3, "failed": 1},
    finished(0, "1 failed, 2 passed in 0.1s"),
    "2 failed, 3 passed",
    "FAILED a.py",
    "tests failed",
    "exit code: 2",
    LOG + "Ran 4 tests in 0.001s\n\nFAILED (failures=1)",
    LOG + "test result: FAILED. 5 passed; 1 failed; 0 ignored; finished in 0.00s",
    LOG + "ok  \tm/a\t0.01s\nFAIL\tm/b\t0.02s",
    LOG + "Tests:       1 failed, 3 passed, 4 total",
    LOG + "  5 passing (12ms)\n  1 failing",
    LOG + "6 examples, 1 failure",
    LOG + "[ERROR] Tests run: 6, Failures: 1, Errors: 0, Skipped: 0",
    LOG + "!!!!!!! KeyboardInterrupt !!!!!!!\n2 passed in 3s",
]
NEITHER = [
    None,
    "",
    [],
    {},
    0.0,
    [3, 4],
    "No errors found",
    "Looks good",
    LOG,
    {"tests_passed": False},
    {"passed": 0, "failed": 0},
    {"ok": True, "result": {"valid": False}},
    {"ok": True, "data": {"conclusion": "failure"}},
    finished(None),
    finished(0, "no tests ran in 0.01s"),
    "3 skipped in 0.1s",
    finished(0, "1 test collected in 0.01s"),
    "ok  \tm/a\t0.01s\n... [output truncated]",
    "1 a 111 a" * 20 + "!",
    "Ran 0 tests in 0.000s\n\nOK",
    "0 examples, 0 failures",
    "3 passed in 0.1s\nSegmentation fault",
]


@pytest.mark.parametrize(
    ("result", "ok"),
    [(r, ok) for ok, some in {True: PASSES, False: FAILURES, None: NEITHER}.items() for r in some],
)
def test_a_checking_tool_passes_only_on_positive_evidence(result, ok):
    assert read(result, checks=True).ok is ok


@pytest.mark.parametrize("runner", ["pytest -p no:cacheprovider --color=yes", "unittest"])
@pytest.mark.parametrize("value", [1, 2])
def test_the_output_of_real_test_runners(tmp_path, runner, value):
    body = f"import unittest\nclass T(unittest.TestCase):\n def test(self): assert {value} == 1\n"
    (tmp_path / "test_a.py").write_text(body)
    command = [sys.executable, "-m", *runner.split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert read(done.stdout + done.stderr, checks=True).ok is (value == 1)


WORDS = st.sampled_from(["error", "ok", "status", "result", "passed", "Error: x", "1 failed", ""])
VALUES = st.recursive(
    WORDS | st.text(max_size=8) | st.none() | st.booleans() | st.integers(-2, 600),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
)


@settings(derandomize=True, max_examples=400)
@given(VALUES)
def test_any_result_is_read_and_a_write_is_held_to_more_than_a_read(result):
    assert read(result, checks=True).ok in (True, False, None)
    assert read_approval(result).ok in (True, False, None)
    assert read(result, access="reads").ok or not read(result, access="writes").ok


@pytest.mark.parametrize("key", ["status", "outcome"])
@pytest.mark.parametrize(
    ("status", "ok"),
    [
        *((word, False) for word in ("failed", "fail", "FAIL", "timed_out", "TimedOut", "Denied")),
        *((word, True) for word in ("ok", "success", "completed")),
    ],
)
def test_a_status_beside_a_result_decides_in_any_spelling(key, status, ok):
    call = Span("", "", name="send_refund")
    record_logged_result(call, {key: status}, None)
    assert call.ok is ok


def shell_output(code):
    return {"stdout": "", "stderr": "", "outcome": {"type": "exit", "exit_code": code}}


ENVELOPES = {
    "first line": lambda code: f"Exit code: {code}\nWall time: 0.1 seconds\nOutput:\nno errors",
    "tag": lambda code: f"<returncode>{code}</returncode>\n<output>\nerror.log\n</output>",
    "tag after an exception": lambda code: f"<exception>a\nb</exception>\n<returncode>{code}<",
    "header": lambda code: (
        f"Chunk ID: 3f\nWall time: 0.1 seconds\nProcess exited with code {code}\n"
        "Original token count: 2\nOutput:\nExit code: 9"
    ),
    "footer": lambda code: (
        f"Command: ls\nOutput: {LOG * 9}Exit Code: 9\nError: (none)\nExit Code: {code}\nSignal: 0"
    ),
    "brackets": lambda code: f"{LOG}[Command finished with exit code {code}]",
    "brackets before others": lambda code: (
        f"a\n[The command completed with exit code {code}.]\n[Current working directory: /a]"
    ),
    "metadata": lambda code: dump({"output": "a", "metadata": {"exit_code": code}}),
    "a record for each command": lambda code: [shell_output(0), shell_output(code)],
}


@pytest.mark.parametrize("envelope", ENVELOPES)
@pytest.mark.parametrize("code", [0, 2])
def test_an_exit_code_is_read_in_every_envelope(envelope, code):
    call = Span("", "", kind="tool", name="act")
    record_logged_result(call, {}, ENVELOPES[envelope](code))
    assert (call.ok, call.attributes) == (code == 0, {"spangate.log.exit_code": code})
    assert read(ENVELOPES[envelope](code)).ok is (code == 0)


@pytest.mark.parametrize(
    "keys",
    [
        {"isError": True},
        {"returncode": 1},
        {"content": "a", "extra": {"returncode": 1}},
        {"content": "a", "artifact": {"exit_code": 1}},
    ],
)
def test_a_failure_is_read_wherever_a_message_states_it(keys):
    call = Span("", "", kind="tool", name="act")
    record_logged_result(call, keys, "a")
    assert call.ok is False


@pytest.mark.parametrize(
    "text",
    [
        f"{LOG}Exit code: 1",
        f"{LOG}Process exited with code 1\nOutput:\n",
        "Chunk ID: 3f\nProcess running with session ID 4\nOutput:\nExit code: 1\nOutput:",
        f"{LOG}[Command finished with exit code -1]",
        f"[Command finished with exit code 0]\n{LOG}[Command finished with exit code 1]\n{LOG}",
    ],
)
def test_an_exit_code_that_a_command_only_printed_fails_nothing(text):
    assert read(text).ok is True


def test_exit_code_0_beside_the_output_passes_a_check_and_makes_the_output_data():
    check, other = Span("", "", kind="tool", checks=True), Span("", "", kind="tool", name="act")
    record_logged_result(check, {"exit_code": 0}, "")
    record_logged_result(other, {"exit_code": 0}, "Exit code: 1, says the log")
    assert (check.ok, other.ok) == (True, True)
