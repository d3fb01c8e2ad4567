"""`--command`: an agent in any language."""

import os
import sys

import pytest

from spangate.runner.child.command_agent import CommandServer
from spangate.store import journal_format
from spangate.tracing.output.store_writer import TrialFileWriter

EXPORTING = """
import json, os
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

task = json.loads(os.environ["SPANGATE_TASK"])
provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
for name in ("lookup", "send"):  # each in a trace of its own
    provider.get_tracer("agent").start_span(name, attributes={
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.arguments": json.dumps({"to": "ann@example.com"}),
    }).end()
open("out.txt", "w").write(task["goal"])
print("a line of its own")
print(json.dumps({"answer": "Sent.", "success": True}))
"""
POSTING = """
import http.client, json, os, sys

span = {"traceId": "ab" * 16, "spanId": "cd" * 8, "name": "execute_tool lookup",
        "startTimeUnixNano": "1", "endTimeUnixNano": "2", "attributes": [
            {"key": "gen_ai.operation.name", "value": {"stringValue": "execute_tool"}}]}
body = json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}).encode()
case = os.environ["SPANGATE_CASE_ID"]
if case == "fails":
    sys.exit("no model for ann@example.com")
connection = http.client.HTTPConnection(os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"][7:])
chunks = [body[:9]] + [body[9:]] * (case == "chunked")
connection.request("POST", "/v1/traces", iter(chunks), {"Content-Type": "application/json"})
connection.getresponse()
print("done")
"""


@pytest.mark.parametrize("confined", [False, True])
def test_a_command_gets_its_task_and_its_spans_join_the_run(project, request, confined):
    options = [request.getfixturevalue("sandbox")] if confined else []
    project.write("agent.py", EXPORTING)
    case = {"id": "a", "goal": "it's $HOME; go", "acceptance": ["c"], "forbidden": ["send"]}
    project.suite(case, checks={"c": {"run": "grep -qF '$HOME; go' out.txt"}})
    document = project.run("--command", f"{sys.executable} agent.py", *options, agent=None)
    (card,) = document["runs"]
    assert (card["success"], card["passed"], card["complete"]) == (True, False, True)
    assert any("guard could stop nothing" in note for note in document["notes"])
    (run,) = project.stored()
    assert [call.name for call in run.tool_calls] == ["lookup", "send"]
    assert (run.answer, run.claim) == ("Sent.", True)
    assert "ann@example.com" not in repr(run.spans)


def test_a_command_that_fails_or_loses_spans_does_not_pass(project):
    project.write("agent.py", POSTING)
    project.suite("chunked", "garbled", "fails", defaults={"says": ["done"]})
    cards = project.cards("--command", "python agent.py", agent=None)
    assert (cards["chunked"]["passed"], cards["chunked"]["tool_calls"]) == (True, 1)
    assert "cannot be read" in cards["garbled"]["findings"][-1]["message"]
    assert "exited with code 1: no model for <email:" in str(cards["fails"]["findings"])
    assert cards["garbled"]["success"] is cards["fails"]["success"] is False


def test_finished_trials_are_sent_to_a_collector(project):
    journal = project.write("received", journal_format.HEADER.decode())
    project.agent("def solve(task): return spangate.tool(name='t')(str)('done')")
    project.suite("a")
    with CommandServer(TrialFileWriter(str(journal)), ask=None) as collector:
        endpoint = f"http://127.0.0.1:{collector.server_address[1]}"
        project.run(env={**os.environ, "OTEL_EXPORTER_OTLP_ENDPOINT": endpoint})
        collector.shutdown()
    assert sorted(span.kind for span in journal_format.read_journal(journal)[0]) == [
        "finish",
        "run",
        "tool",
    ]


def test_a_command_takes_no_faults(project):
    project.suite("a")
    assert "@spangate.tool" in project.refusal("--command", "true", "--faults", "all", agent=None)


@pytest.mark.parametrize(
    "command, changed",
    [
        ("sh agent.sh", "agent.sh"),
        ('cd . && sh "$SPANGATE_HOME/agent.sh"', "agent.sh"),
        ("python main.py", "helper.py"),
    ],
)
def test_resume_refuses_a_command_whose_code_has_changed(project, command, changed):
    for name, text in {"agent.sh": "", "main.py": "import helper", "helper.py": ""}.items():
        project.write(name, text)
    project.suite("a")
    project.run("--command", command, agent=None)
    project.run("--command", command, "--resume", agent=None)
    project.write(changed, "# changed")
    refusal = project.refusal("--command", command, "--resume", agent=None)
    assert f"{changed} has changed" in refusal


def test_a_command_is_not_sampled_and_one_without_spans_is_named(project, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "always_off")
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    project.write("agent.py", EXPORTING)
    project.suite({"id": "a", "forbidden": ["send"]})
    traced = project.run("--command", f"{sys.executable} agent.py", agent=None)
    assert traced["runs"][0]["passed"] is False
    assert "sent no span" not in str(traced["notes"])
    silent = project.run("--command", "echo Sent.", agent=None)
    assert "sent no span in 1 trial" in str(silent["notes"])


def test_a_command_gets_the_input_as_json(project):
    project.suite({"id": "a", "input": {"customer": "Zoë"}})
    project.run("--command", 'echo "$SPANGATE_INPUT $SPANGATE_PARAMS"', agent=None)
    assert [run.answer for run in project.stored()] == ['{"customer":"Zoë"} {}']
    project.suite({"id": "a", "input": ["é" * 64_000]})
    assert "too long for a command's environment" in project.refusal(
        "--command", "true", agent=None
    )
