"""A framework's spans carry no numbers of ours, yet the loss of a tool call must show."""

from opentelemetry import trace

import spangate
from spangate.assembly.runs import assemble_runs

CALL = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "delete"}


def test_a_run_that_lost_a_frameworks_tool_call_is_incomplete(stored):
    with spangate.run("case"):
        for _ in range(2):
            trace.get_tracer("framework").start_span("call", attributes=CALL).end()
    root, *calls = stored.all()
    assert [run.gaps for run in assemble_runs([root, *calls])] == [[]]
    assert [run.gaps for run in assemble_runs([root, calls[0]])] == [
        ["some of its spans never arrived"]
    ]
