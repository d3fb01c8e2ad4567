"""No command lets users' data steer a terminal, in a pipe or on a real one."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import suppress

import pytest

from tests.alerts.traffic import NOW, as_json, run_spans
from tests.server.running import eventually, serving
from tests.support import cli, cli_json

# Colour, concealment, a window title, the clipboard, C1's CSI, overwriting and reversed text.
HOSTILE = "a\x1b[31m\x1b[8m\x1b]0;t\x07\x1b]52;c;eA==\x1b\\\x9b2J\r\x08\x7f\u202eb"
CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A suite, an agent and a store in which every name and text is hostile."""
    folder = tmp_path_factory.mktemp("hostile")
    case = {"id": HOSTILE, "goal": HOSTILE, "forbidden": [HOSTILE], "says": [HOSTILE + "c"]}
    (folder / "suite.json").write_text(json.dumps({"cases": [case]}))
    (folder / "agent.py").write_text(f"""
import contextlib, spangate

@spangate.tool(name={HOSTILE!a})
def act(text): raise OSError(text)

def run(task):
    print(task.goal)
    with contextlib.suppress(Exception):
        act(task.goal)
    return task.goal
""")
    traces = folder / "traces"
    traces.mkdir()
    spans = run_spans(NOW, tool=HOSTILE, error=HOSTILE, lies=True, task_type=HOSTILE)
    (traces / "good.json").write_bytes(as_json(spans))
    (traces / f"{HOSTILE}\nPASS.txt").write_text("no runs")
    cli(
        *["run", "suite.json", "--agent", "agent:run", "--trials", "2", "--store", "runs"],
        cwd=folder,
    )
    return folder


def on_a_terminal(arguments, folder):
    pty = pytest.importorskip("pty")
    ours, theirs = pty.openpty()
    command, shown = [sys.executable, "-m", "spangate", *arguments], b""
    env = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, cwd=folder, env=env) as child:
        os.close(theirs)
        with suppress(OSError):  # how a terminal says that the other side has closed it
            while data := os.read(ours, 65536):
                shown += data
    os.close(ours)
    return child.returncode, shown.decode().replace("\r\n", "\n")


QUERY = "SELECT name, error_message FROM spans"


@pytest.mark.parametrize(
    "arguments",
    [
        ["eval", "runs", "traces", "--by", "task_type"],
        ["eval", "runs", "--output", "json"],
        ["eval", HOSTILE],
        ["eval", f"--{HOSTILE}"],
        ["show", "traces"],
        ["alerts", "traces"],
        ["compare", "runs", "traces", "--by", "task_type"],
        ["check", "--suite", "suite.json", "--results", "runs"],
        ["check", "--suite", "suite.json", "--results", "runs", "--output", "markdown"],
        ["check", "--suite", "suite.json", "--results", "runs", "--output", "junit"],
        ["gate", "--baseline", "traces", "--candidate", "traces", "--output", "markdown"],
        ["run", "suite.json", "--agent", "agent:run", "--store", "more", "--verbose"],
        ["sql", "runs", QUERY],
        ["sql", "runs", QUERY, "--output", "csv"],
        ["sql", "runs", QUERY, "--output", "json"],
        ["sql", "runs", "SELECT CAST(name AS INT) FROM spans WHERE kind = 'tool'"],
    ],
    ids=lambda arguments: ascii(" ".join(arguments))[1:40],
)
def test_hostile_text_is_shown_and_not_obeyed(project, arguments):
    code, shown = on_a_terminal(arguments, project)
    assert code != 1, shown
    assert re.search(r"\\(x1b|u001b)", shown), shown  # or this case would test nothing
    progress = r"[\d, of]+ \w+( \w+)?\r|\x1b\[K"
    ours = r"\x1b\[(?:[01]|3[1-3])m(?!\x1b\[8m|\\+(x1b|u001b))"
    assert not CONTROL.search(re.sub(f"{progress}|{ours}", "", shown)), ascii(shown)
    assert not re.search("^PASS.txt", shown, re.M)


def test_our_own_colours_still_show(tmp_path):
    assert "\x1b[1m" in on_a_terminal(["gate", "--sample"], tmp_path)[1]
    assert "\x1b" not in cli("gate", "--sample").stdout


def test_json_keeps_the_exact_text(project):
    query = "SELECT DISTINCT name FROM spans WHERE kind = 'tool'"
    assert cli_json("sql", "runs", query, cwd=project) == [{"name": HOSTILE}]


def test_a_traceback_is_guarded_too():
    guard = "from spangate.cli import safe_streams; safe_streams.escape_standard_streams()"
    program = f"{guard}; raise OSError({HOSTILE!a})"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True)
    assert b"\\u001b[8m" in done.stderr
    assert not CONTROL.search(done.stderr.decode())


def test_the_servers_log(tmp_path):
    with serving(tmp_path) as server:
        server.send(run_spans(time.time(), lies=True, task_type=HOSTILE + "\nPASS"))
        eventually(lambda: b"ALERT" in server.log.read_bytes())
    log = server.log.read_bytes().decode()
    assert not CONTROL.search(log)
    assert "\nPASS" not in log
