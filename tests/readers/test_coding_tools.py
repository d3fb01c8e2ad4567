import pytest

from spangate.jsonutil import dump
from spangate.outcomes import record_failure
from spangate.readers.coding_tools import Edit, Editor, Patch, Read, Shell, Write, declare_tools
from spangate.store.parquet.tables import to_spans, to_table
from spangate.trajectory import Span

TOOLS = {
    "read": Read("path", "file"),
    "search": Read(),
    "edit": Edit("path"),
    "write": Write("path"),
    "patch": Patch("input"),
    "editor": Editor("command", {"view": Read("path"), "create": Write("path")}),
    "sh": Shell("command", "cmd"),
}
PATCH = "*** Begin Patch\n*** Update File: /repo/a.py\n@@\n-x\n+y\n*** Add File: b.py\n+z\n"
DIFF = "--- a/a.py\n+++ b/a.py\n@@ -1 +1 @@\n-x\n+y\n--- a/b.py\t2020\n+++ /dev/null\n"


def declare(name, arguments, result="ok"):
    span = Span("t", "s", kind="tool", name=name)
    span.input_json, span.output_json = dump(arguments), dump(result)
    declare_tools([span], TOOLS, folder="/repo/")
    return span


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("read", {"file": "/repo/src/../a.py"}, ("read", "reads", "a.py")),
        ("read", {"path": "/repository/a.py"}, ("read", "reads", "/repository/a.py")),
        ("read", {"path": ["/repo", "b.py"]}, ("read", "reads", '[".","b.py"]')),
        ("read", {"path": 7}, ("read", "reads", None)),
        ("search", {"path": "src"}, ("read", "reads", None)),
        ("edit", {"path": "src\\a.py"}, ("edit", "writes", "src/a.py")),
        ("write", {"path": "a.py"}, ("write", "creates", "a.py")),
        ("patch", {"input": PATCH}, ("edit", "writes", '["a.py","b.py"]')),
        ("patch", DIFF, ("edit", "writes", '["a.py","b.py"]')),
        ("patch", "*** Add File: b.py\n+z", ("edit", "creates", "b.py")),
        ("editor", {"command": "view", "path": "a.py"}, ("read", "reads", "a.py")),
        ("editor", {"command": ["view"]}, (None, None, None)),
        ("other", {"path": "a.py"}, (None, None, None)),
    ],
)
def test_a_call_says_what_it_did_to_which_files(name, arguments, expected):
    call = declare(name, arguments)
    assert (call.coding_tool, call.access, call.resource) == expected


def test_a_write_that_replaced_a_file_did_not_create_it():
    assert declare("write", {"path": "a.py"}, "Successfully overwrote a.py").access == "writes"


@pytest.mark.parametrize(
    ("output", "code"),
    [
        ("Traceback\n" + "x" * 300 + "\nin test_timeout", "INTERNAL"),
        ("Command timed out after 2m\n" + "x" * 300, "TIMEOUT"),
    ],
)
def test_only_the_first_line_of_a_long_output_says_why_a_command_failed(output, code):
    call = Span("t", "s", kind="tool", name="sh")
    record_failure(call, output)
    declare_tools([call], TOOLS)
    assert call.error_code == code


def test_a_shell_and_its_argument_survive_a_store():
    (call,) = to_spans(to_table([declare("sh", {"cmd": ["ls", "-l"]})]))
    assert (call.coding_tool, call.command_argument) == ("shell", "cmd")
